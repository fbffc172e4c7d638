"""The stages of a query that order and cut, over rows that several aggregators have given."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from wellhead.cloud.model.errors import ConflictError, check_format

FORMAT = 1

Step = list[Any]  # ["filter"], ["sort", descending], ["take", count] or ["nearest", count]


class Candidate(NamedTuple):
    key: list[str]
    marks: list[Any]  # for each step that it passes: true, its sort key, null or its distance
    row: Any


def apply_steps(steps: Sequence[Step], candidates: Iterable[Candidate]) -> list[Candidate]:
    """A candidate's marks end at the step that leaves it out."""
    found = sorted(candidates, key=lambda each: each.key)
    for index, step in enumerate(steps):
        found = _apply(step, index, [each for each in found if len(each.marks) > index])
    return found


def _apply(step: Step, index: int, found: list[Candidate]) -> list[Candidate]:
    if step[0] in ("sort", "nearest"):
        known = [each for each in found if each.marks[index] is not None]
        known.sort(key=lambda each: each.marks[index], reverse=step[0] == "sort" and step[1])
        found = known + [each for each in found if each.marks[index] is None]
    return found[: step[1]] if step[0] in ("take", "nearest") else found


def join_parts(parts: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The answer, from each aggregator's part of it."""
    for part in parts:
        check_format("an aggregator's part of the answer", part.get("format"), FORMAT)
        if (part["version"], part["steps"]) != (parts[0]["version"], parts[0]["steps"]):
            raise ConflictError(
                "the aggregators differ in this policy's version or params, so their answers "
                "cannot be joined; see `wellhead policies`, and repeat the last push or set"
            )
    whole = [part for part in parts if part["whole"]]
    # A key that is no device's, or a shard with two owners, can come from more than one.
    given = (Candidate(*each) for part in whole[:1] or parts for each in part["candidates"])
    newest = {tuple(each.key): each for each in sorted(given, key=_time)}
    return [each.row for each in apply_steps(parts[0]["steps"], newest.values())]


def _time(candidate: Candidate) -> float:
    return float(candidate.row["ts"]) if candidate.row else 0
