"""`opcua`: the values of nodes on an OPC UA server, read at a rate or as they change."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.client.client import Client

from wellhead.edge.pi.feed import Feed, Run, polling_rate
from wellhead.edge.pi.table import Table

_POLICIES = ("Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss")
_PUBLISH_MS = 50
_QUEUED_CHANGES = 100  # for each node, on the server
_PROBE_S = 0.5


def prepare(table: Table, scratch: Path) -> dict[str, Any]:
    url = table.get("url", str, required=True)
    if not url.startswith("opc.tcp://") or "@" in url:
        raise table.error('`url` must look like "opc.tcp://HOST:4840"')
    nodes = {}
    for name, text in table.get("fields", dict, required=True).items():
        try:
            nodes[name] = ua.NodeId.from_string(text)
        except Exception:  # the parser raises many kinds
            raise table.error(f'`fields.{name}` must be a node id such as "ns=2;s=Level"') from None
    if not nodes:
        raise table.error("`fields` is empty")
    options = {key: table.get(key, str) for key in ("username", "password", "application_uri")}
    if table.get("security", str):
        keys = ("certificate", "private_key", "server_certificate")
        files = [table.folder / table.get(key, str, required=True) for key in keys]
        for file in files:
            if not file.is_file() or "," in str(file):
                raise table.error(f"{file} is not a file, or has a comma in its name")
        policy = table.choice("security", _POLICIES)
        options["security"] = ",".join([policy, "SignAndEncrypt", *map(str, files)])
    return options | {"url": url, "nodes": nodes, "rate": polling_rate(table, required=False)}


def make(options: dict[str, Any]) -> Feed:
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # the driver reports faults, once
    return Feed(partial(_read, options), list(options["nodes"]), options["rate"])


@contextmanager
def _session(options: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """A connected client, and the function that runs its coroutines."""
    with asyncio.Runner() as runner:
        client = Client(options["url"])
        client.application_uri = options["application_uri"] or client.application_uri
        if options["username"]:
            client.set_user(options["username"])
            client.set_password(options["password"] or "")
        runner.run(client.set_security_string(options.get("security", "")))
        try:
            runner.run(client.connect())
        except OSError as error:
            raise OSError(f"cannot connect to {options['url']}: {error or 'no answer'}") from None
        try:
            yield client, runner.run
        finally:
            with suppress(Exception):
                runner.run(client.disconnect())


class _Values:
    """The newest value of each node. One whose status is not good is null."""

    def __init__(self, nodes: dict[str, Any], run: Run) -> None:
        self._nodes, self._run = nodes, run
        self._record = dict.fromkeys(nodes)
        self._faults: dict[str, str] = {}
        self._ended = False

    def take(self, name: str, data: Any) -> None:
        value = data.Value.Value if data.Value else None
        self._faults.pop(name, None)
        if not data.StatusCode.is_good():
            value, self._faults[name] = None, f"`{name}` is {data.StatusCode.name}"
            self._run.count("bad_values")
        elif isinstance(value, datetime):
            value = value.replace(tzinfo=value.tzinfo or UTC).timestamp() * 1000
        elif isinstance(value, float) and data.Value.VariantType == ua.VariantType.Float:
            value = float(f"{value:.7g}")
        self._record[name] = value.Text if isinstance(value, ua.LocalizedText) else value

    def emit(self) -> None:
        self._run.emit(self._record, next(iter(self._faults.values()), None))

    def confirm(self, state: int) -> None:
        """A subscription is silent both when nothing changes and when it is dead."""
        if state != ua.ServerState.Running:
            raise OSError(f"the server is not running: its state is {ua.ServerState(state).name}")
        if self._ended:
            raise OSError("the server has ended the subscription")
        if not self._faults:
            self._run.well()

    def status_change_notification(self, status: Any) -> None:
        self._ended = True

    def datachange_notification(self, node: Any, value: Any, data: Any) -> None:
        before = dict(self._record), dict(self._faults)
        for name, wanted in self._nodes.items():
            if wanted == node.nodeid:
                self.take(name, data.monitored_item.Value)
        if (self._record, self._faults) != before:
            self.emit()


def _read(options: dict[str, Any], run: Run) -> None:
    values = _Values(options["nodes"], run)
    with _session(options) as (client, call):
        nodes = [client.get_node(node) for node in options["nodes"].values()]

        def wait(seconds: float) -> None:
            call(asyncio.sleep(min(seconds, _PROBE_S)))  # the client keeps its session alive here

        for _ in run.beats(wait):
            for name, data in zip(
                options["nodes"], call(client.read_attributes(nodes)), strict=True
            ):
                values.take(name, data)
            values.emit()
            if not options["rate"]:
                subscription = call(client.create_subscription(_PUBLISH_MS, values))
                call(subscription.subscribe_data_change(nodes, queuesize=_QUEUED_CHANGES))
                while run.running():
                    wait(_PROBE_S)
                    values.confirm(call(client.nodes.server_state.read_value()))
