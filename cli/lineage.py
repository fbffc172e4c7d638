"""A policy's versions across aggregators. Each numbers its own, so they are matched by id."""

from typing import TYPE_CHECKING, Any

from wellhead.cloud.model.errors import ConflictError, RefusedError

if TYPE_CHECKING:
    from wellhead.cloud.client.group import Group, Member

Version = dict[str, Any]
Lineages = dict["Member", list[Version]]  # newest first


def version_number(group: "Group", policy: str, given: str) -> tuple["Member", int]:
    """An aggregator that keeps the version, and its number there."""
    from wellhead.cloud.client.merging import lineages

    if not group.is_several and _is_number(given):
        return group.members[0], int(given)
    kept = lineages(group, policy)
    wanted = named_id(kept, policy, given)
    return next((m, v["number"]) for m, each in kept.items() for v in each if v["id"] == wanted)


def named_id(kept: Lineages, policy: str, given: str) -> str:
    field, value = ("number", int(given)) if _is_number(given) else ("id", given)
    ids = {each["id"] for versions in kept.values() for each in versions if each[field] == value}
    if len(ids) > 1:
        raise ConflictError(
            f"the aggregators mean different things by version {given} of `{policy}`; "
            f"give the id that `wellhead versions {policy}` shows"
        )
    if not ids:
        raise RefusedError(
            f"version {given} of `{policy}` is not kept; "
            f"`wellhead versions {policy}` lists those that are"
        )
    return str(ids.pop())


def id_before(kept: Lineages, policy: str) -> str:
    """Where a rollback goes: back from the fleet's last change, unless that was a rollback.

    Then it is that rollback again, since nothing tells a repeat from a wish to go further.
    """
    versions = max(filter(None, kept.values()), key=lambda each: each[0]["at"])
    last = versions[0]
    removed = [each[0]["id"] for each in kept.values() if each and not each[0]["current"]]
    if last["is_rollback"] or last["id"] in removed:
        return str(last["id"])
    for each in versions:
        if each["number"] == last["earlier"]:
            return str(each["id"])
    raise ConflictError(f"`{policy}` has no earlier version; `wellhead remove` stops it")


def _is_number(given: str) -> bool:
    return given.isascii() and given.isdigit() and len(given) < 12  # an id may be all digits
