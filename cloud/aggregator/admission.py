"""Checking a pushed policy or a new device, so that a bad one changes nothing."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from wellhead.cloud.aggregator.deployment import Compiler
from wellhead.cloud.aggregator.outside import rdf, reach
from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.aggregator.worker import Output
from wellhead.cloud.control.devices import Device
from wellhead.cloud.language import Policy, PolicyError
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.posts import plain
from wellhead.cloud.model.tables import PackedRows, Tables
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.edge.formats import FormatError, read_table
from wellhead.protocol import topics

MAX_TAGS_BYTES = 4096
# No dot: rules are named POLICY.RULE.
_POLICY_NAME = re.compile(r"\w[\w\- ]{0,63}")


class MissingFilesError(RefusedError):
    def __init__(self, files: list[str]) -> None:
        super().__init__(f"the policy's tables need these files sent along: {', '.join(files)}")
        self.files = files


class Admitted(NamedTuple):
    policy: Policy
    tables: Tables


def admit_policy(
    name: str,
    text: str,
    filename: str,
    files: Mapping[str, bytes],
    compiler: Compiler,
    config: Config,
    devices: Iterable[Device],
    kept: Callable[[Policy], Tables] = lambda policy: {},
) -> Admitted:
    """`kept` gives rows for the tables whose files need not be sent."""
    if not _POLICY_NAME.fullmatch(name):
        raise RefusedError(
            f"`{name}` cannot be a policy's name: use up to 64 letters, digits, `_` and `-`"
        )
    try:
        policy = compiler(plain(text), name=name, filename=filename)
        if refusal := topic_refusal(policy.outputs, config) or reach.refusal(policy, config):
            raise RefusedError(f"{filename}: {refusal}")
        tables = _read_tables(policy, files, kept(policy))
        trial = PolicyRuntime(policy, lambda output, t, record: None)
        for table, rows in tables.items():
            try:
                trial.set_table(table, rows)
            except ValueError as error:
                raise RefusedError(f"{policy.tables[table].args[0]}: {error}") from None
        if fields := _announced_fields(trial, devices):
            compiler(text, name=name, filename=filename, fields=fields)
    except (PolicyError, FormatError) as error:
        raise RefusedError(str(error)) from error
    return Admitted(policy, tables)


def admit_device(name: str, tags: dict[str, Any]) -> dict[str, Any]:
    try:
        topics.check_device(name)
    except ValueError as error:
        raise RefusedError(str(error)) from None
    if name != name.strip() or not name.strip("."):
        raise RefusedError("a device's name cannot be only dots, or start or end with a space")
    checked: dict[str, Any] = plain(tags)
    if len(repr(checked).encode()) > MAX_TAGS_BYTES:
        raise RefusedError(f"a device's tags may take at most {MAX_TAGS_BYTES} bytes")
    return checked


def topic_refusal(outputs: Iterable[Output], config: Config) -> str | None:
    for output in outputs:
        if output["kind"] == "publish" and (refusal := config.topic_refusal(output["topic"])):
            return f"rule `{output['rule']}`: {refusal}"
    return None


def _read_tables(policy: Policy, files: Mapping[str, bytes], kept: Tables) -> Tables:
    wanted = {name: table for name, table in policy.tables.items() if table.is_pushed}
    tables = {n: kept[n] for n, table in wanted.items() if n in kept and table.args[0] not in files}
    wanted = {name: table for name, table in wanted.items() if name not in tables}
    if missing := sorted({table.args[0] for table in wanted.values()} - files.keys()):
        raise MissingFilesError(missing)
    for name, table in wanted.items():
        read = [*table.key, *sorted(policy.table_fields.get(name, ()))]
        filename = table.args[0]
        try:
            if table.kind == "sparql":
                rows = rdf.query_file(files[filename], filename, table.args[1], read)
            else:
                rows = read_table(files[filename], filename, read, keys=table.key)
        except SourceError as error:
            raise RefusedError(f"{filename}: {error}") from None
        tables[name] = PackedRows.of(plain(rows))
    return tables


def _announced_fields(trial: PolicyRuntime, devices: Iterable[Device]) -> dict[str, list[str]]:
    """For each stream, the fields that any selected device has; left out if one does not know."""
    fields: dict[str, dict[str, None]] = {}
    unknown = set()
    for device in devices:
        trial.set_device(device.name, device.tags)
        if device.streams is None or not trial.selects(device.name):
            continue
        for stream, announced in device.streams.items():
            if announced["fields"] is None:
                unknown.add(stream)
            else:
                fields.setdefault(stream, {}).update(dict.fromkeys(announced["fields"]))
    return {stream: list(names) for stream, names in fields.items() if stream not in unknown}
