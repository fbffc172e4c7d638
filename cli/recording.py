"""`wellhead record`: live data, saved as a file that `run` replays."""

import json
import re
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from wellhead.cli.connect import (
    DataOptions,
    connect_group,
    split_name,
)
from wellhead.cli.output import fail, print_gap, printable
from wellhead.cli.sending import settled
from wellhead.cloud.connectors.spreadsheet import csv_pages
from wellhead.cloud.model.errors import RefusedError

if TYPE_CHECKING:
    from wellhead.cloud.client.group import Group, Member

_NAME = re.compile(r"[^\W\d]\w*")
_RATE = re.compile(r"\d+(\.\d+)?(k?Hz)?", re.ASCII)
_SETTLE_S = 15

Row = dict[str, Any]


class _Source(NamedTuple):
    policy: str
    rule: str
    stream: str | None  # what the file calls its rows


def record(
    names: Annotated[
        list[str], typer.Argument(metavar="STREAM...", help="Streams, or one stored POLICY.RULE.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="JSON Lines, or CSV if it ends in .csv. Default: print."),
    ] = None,
    device: Annotated[str | None, typer.Option(help="Default: all that have the streams.")] = None,
    seconds: Annotated[float, typer.Option(min=0, max=604_800, help="Ctrl-C ends it sooner.")] = 60,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many rows.")] = None,
    rate: Annotated[str | None, typer.Option(help="Sample at this rate, such as 1kHz.")] = None,
    private: Annotated[
        bool, typer.Option("--private", help="Also record fields that a policy calls private.")
    ] = False,
    data: DataOptions = None,
) -> None:
    """Save a live stream as a file for `wellhead run`."""
    from wellhead.cloud.client import merging

    is_rule = any("." in name for name in names)
    if is_rule and (len(names) > 1 or rate):
        fail("a POLICY.RULE is recorded alone, and at its own rate")
    if out and out.is_file() and out.stat().st_size:
        fail(f"{out} already exists; choose another --out")
    stop: list[bool] = []
    saved = 0
    with ExitStack() as stack:
        group = stack.enter_context(connect_group(data, device=device))
        group.need_all()
        file = stack.enter_context(out.open("w", encoding="utf-8")) if out else sys.stdout
        stack.enter_context(_on_signals(stop))
        started_ms = time.time() * 1000
        if is_rule:
            sources = [_Source(*split_name(names[0]), None)]
        else:
            sources = stack.enter_context(_tapped(group, names, device, rate, seconds, private))

        def rows() -> Iterator[Row]:
            nonlocal saved
            for row in islice(_rows(group, sources, device, seconds, stop), count):
                saved += 1
                yield row

        if out and out.suffix.lower() == ".csv":
            file.writelines(csv_pages(rows()))
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows())
        for gap in merging.gaps(group, policy=sources[0].policy, device=device, since=started_ms):
            print_gap(gap)
    print(f"Recorded {saved:,} rows" + (f" in {out}." if out else "."), file=sys.stderr)
    if not saved:
        raise SystemExit(1)


@contextmanager
def _on_signals(stop: list[bool]) -> Iterator[None]:
    """Ctrl-C ends the recording, and leaves a whole file."""
    numbers = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(number, lambda *_: stop.append(True)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@contextmanager
def _tapped(
    group: "Group",
    streams: list[str],
    device: str | None,
    rate: str | None,
    seconds: float,
    with_private: bool,
) -> Iterator[list[_Source]]:
    """A policy that stores the streams. It removes itself, should this command be killed."""
    name, life_s = f"record-{secrets.token_hex(3)}", round(seconds) + 4 * _SETTLE_S
    streams = list(dict.fromkeys(streams))
    policies = list(group.listed("policies"))
    declared = {k: text for each in policies for k, text in each["declared"].items()}
    hidden = {stream: [] if with_private else _private(policies, stream) for stream in streams}
    body = {"text": _policy_text(hidden, declared, device, rate, life_s), "expires_s": life_s}
    try:
        group.ask(lambda member: member.client.call("PUT", "policies", name, body=body))
        found = group.ask(lambda member: settled(member.client, name, _SETTLE_S))
        group.need_all()
        views = [view for view in found.values() if view]
        devices = [d for view in views for d in view["devices"] if device in (None, d["device"])]
        if views and views[0]["runs_on_devices"] and all(d["state"] != "running" for d in devices):
            causes = [f"\n  {d['device']}: {d['reason'] or d['state']}" for d in devices[:10]]
            wanted = "no device" if device is None else f"no device called `{device}`"
            fail(f"{wanted} can send {', '.join(streams)} now" + "".join(causes))
        yield [_Source(name, f"recorded_{stream}", stream) for stream in streams]
    finally:
        for member in group.members:
            with suppress(RefusedError):
                member.client.call("DELETE", "policies", name)


def _private(policies: list[Row], stream: str) -> list[str]:
    fields = sorted({name for each in policies for name in each["private"].get(stream, ())})
    if fields:
        note = f"{', '.join(fields)} of {stream}: private, so null here. --private records them."
        print(printable(note), file=sys.stderr)
    return fields


def _policy_text(
    streams: dict[str, list[str]],
    declared: dict[str, str],
    device: str | None,
    rate: str | None,
    life_s: int,
) -> str:
    if rate and not _RATE.fullmatch(rate):
        fail(f"--rate {rate}: give a rate such as 100Hz or 1kHz")
    at = f" at {rate.removesuffix('Hz')}Hz" if rate else ""
    lines = [f"devices device == {json.dumps(device)}"] if device else []
    for stream, private in streams.items():
        if not _NAME.fullmatch(stream):
            fail(printable(f"`{stream}` cannot be the name of a stream"))
        lines += [declared[stream]] if stream in declared else []
        nulls = ", ".join(f"`{name}`: null" for name in private)
        blank = f" |> set {{{nulls}}}" if private else ""
        lines.append(f"recorded_{stream} = {stream}{at}{blank} |> store keep {life_s}s")
    return "\n".join(lines)


def _rows(
    group: "Group", sources: list[_Source], device: str | None, seconds: float, stop: list[bool]
) -> Iterator[Row]:
    """What has reached the store by the end is read too, however far behind this has fallen."""

    def tail(member: "Member", source: _Source, **options: Any) -> Any:
        path = "policies", source.policy, "rules", source.rule, "tail"
        return member.client.get(*path, device=device, **options)

    positions = {
        (member, source): 0 if source.stream else tail(member, source)["position"]
        for source in sources
        for member in group.readers()
    }
    deadline = time.monotonic() + seconds
    ends: dict[Member, int] = {}
    while positions:
        if not ends and (stop or time.monotonic() >= deadline):
            ends = {member: tail(member, sources[0])["position"] for member in group.readers()}
        for (member, source), after in list(positions.items()):
            page = tail(member, source, after=after, wait_s=0 if ends else 0.2)
            positions[member, source] = page["position"]
            if ends and (page["position"] >= ends[member] or page["position"] == after):
                del positions[member, source]
            for row in page["rows"]:
                del row["_rule"]
                yield {"_stream": source.stream, **row} if source.stream else row
