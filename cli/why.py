"""`wellhead why`: why a rule is silent, and where a stored row came from."""

from typing import TYPE_CHECKING, Annotated

import typer

from wellhead.cli.connect import (
    DataOptions,
    JsonOption,
    connect_group,
    split_name,
)
from wellhead.cli.output import fail, print_json, print_table, printable, wants_json
from wellhead.cli.times import time_ms

if TYPE_CHECKING:
    from wellhead.cloud.client.group import Group


def why(
    name: Annotated[str, typer.Argument(metavar="POLICY.RULE")],
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed unless the policy has only one.")
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, max=75, metavar="SECONDS", help="How long to watch the rule.")
    ] = 2,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Explain the stored row of this time, or the one before."
        ),
    ] = None,
    stages: Annotated[
        bool, typer.Option("--stages", help="Also show the counts of every stage.")
    ] = False,
    data: DataOptions = None,
    as_json: JsonOption = False,
) -> None:
    """Say in a sentence why a rule is silent on a device, or what made its stored row."""
    policy, rule = split_name(name)
    at_ms = time_ms("--at", at)
    with connect_group(data, device=device) as group:
        if group.is_several and device is None:
            device = _only_device(group, policy)
            group.narrow_to_owner(device)
        found = group.members[0].client.get(
            "policies", policy, "rules", rule, "why", device=device, wait_s=wait, at=at_ms
        )
    if wants_json(as_json):
        return print_json(found)
    print(printable(found["sentence"]))
    if found["result"] and found["cause"] not in ("working", "result"):
        print(printable(f"Its newest row, {found['result']['text']}."))
    if stages:
        print()
        print_table(found["stages"], empty="No stage was counted.")


def _only_device(group: "Group", policy: str) -> str:
    placed = [each for view in group.get("policies", policy).values() for each in view["devices"]]
    names = sorted(each["device"] for each in placed if each["state"] != "not selected")
    if len(names) != 1 or group.missed:
        some = f", such as {', '.join(names[:4])}" if names else ""
        fail(printable(f"say which device with --device{some}"))
    return str(names[0])
