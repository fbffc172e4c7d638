"""`wellhead shards` and `wellhead handover`: who owns which devices, and moving them."""

import os
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wellhead.cli.connect import DataOptions, JsonOption, connect_group, refusals
from wellhead.cli.output import fail, print_rows, printable, warn
from wellhead.cloud.model.errors import RefusedError

if TYPE_CHECKING:
    from wellhead.cloud.client.naming import Named

_REPEAT = "Nothing is lost. Put that right, and run the same command again."


def shards(data: DataOptions = None, as_json: JsonOption = False) -> None:
    """Show which aggregator owns which shards, with any gap or overlap."""
    from wellhead.cloud.model.shards import show_shards

    with connect_group(data) as group:
        views = group.get("shards")
        rows: list[dict[str, Any]] = []
        heard: dict[str, list[int]] = {}
        for member, view in views.items():
            heard |= view["others"]
            rows.append(member.heading() | {"id": view["id"], "devices": view["devices"]})
            if released := view["released"]:
                warn(
                    f"{member.named.label} has released shards {show_shards(released['shards'])} "
                    f"to {released['to']}; repeat `wellhead handover` to finish that"
                )
        for name in sorted(heard.keys() - {view["id"] for view in views.values()}):
            owned = show_shards(heard[name])
            rows.append({"aggregator": None, "shards": owned, "id": name, "devices": None})
            if twice := {n for view in views.values() for n in view["shards"] if n in heard[name]}:
                warn(f"{name}, which is heard on the broker, owns shards {show_shards(twice)} too")
        print_rows(rows, as_json)


def handover(
    shards: Annotated[str, typer.Argument(help="Such as 32-63, or 0,5,8-11.")],
    to: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER|URL",
            help="The aggregator that gets them: its data folder, or one of WELLHEAD_URL.",
        ),
    ] = None,
    take_back: Annotated[
        bool,
        typer.Option(
            "--take-back", help="Undo a release whose target is gone for good, with its folder."
        ),
    ] = False,
    data: DataOptions = None,
) -> None:
    """Move shards to another aggregator, with their devices and state. It can be repeated."""
    from wellhead.cloud.client.group import Member
    from wellhead.cloud.client.migration import Leader, RemoteSide
    from wellhead.cloud.client.naming import named
    from wellhead.cloud.model.shards import parse_shards, show_shards

    if take_back == (to is not None):
        fail("name the aggregator that gets the shards with --to, or else use --take-back")
    with refusals(), ExitStack() as stack:
        wanted, places = parse_shards(shards), named(data)
        if not wanted:
            fail("name at least one shard")
        sides: dict[str, RemoteSide] = {}
        for place in [*places, *([_target(to, places)] if to is not None else [])]:
            member = Member.greet(place)
            stack.enter_context(closing(member.client))
            target = sides.setdefault(member.id, RemoteSide(member.client, place.label))
        leader = Leader(list(sides.values()), lambda text: print(printable(text)), time.sleep)
        if take_back:
            return leader.take_back(wanted)
        try:
            leader.hand_over(wanted, target)
        except RefusedError as error:
            fail(f"{error}\n{_REPEAT}")
        print(printable(f"{target.label} owns shards {show_shards(target.view()['shards'])}."))
    return None


def _target(to: str, places: "list[Named]") -> "Named":
    from wellhead.cloud.client.naming import Named

    if "://" not in to:
        if not os.path.isdir(to):
            fail(f"{to} is neither a data folder nor an address such as http://HOST:8470")
        return Named(Path(to), "", "")
    for place in places:
        if place.url == to.rstrip("/"):
            return place
    fail(f"list {to} in WELLHEAD_URL too, with its token in WELLHEAD_TOKEN")
