"""A rule's stages from its source on, each with the events that went in and came out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from wellhead.cloud.language import Policy
from wellhead.cloud.language.layout import Place
from wellhead.cloud.language.model import Flow, Step
from wellhead.edge.engine.values import NEVER

Report = Mapping[str, Any]  # of `edge.engine.tracing`


class Watched(NamedTuple):
    """What one engine said at the start of an inquiry, and says now."""

    first: Report
    last: Report


class Count(NamedTuple):
    total: int
    new: int  # during the inquiry
    t: int | None  # of the last event
    record: Mapping[str, Any] | None


@dataclass(frozen=True)
class Passage:
    rule: str
    step: Step
    on_device: bool
    written: bool  # the policy spells it out; the planner adds others
    taken: Count
    passed: Count
    report: Report

    @property
    def counted_us(self) -> int | None:
        """For how long the counts have run, if that is known."""
        since = self.report["since"]
        return None if since is None or since <= -NEVER else int(self.report["now"] - since)


def rule_to_watch(policy: Policy, chain: list[Flow]) -> str | None:
    """A device counts in the rule that it is asked about, and in those that feed it."""
    there = {piece["rule"] for piece in (policy.device_plan or {}).get("pieces", ())}
    wanted = [flow.label for flow in reversed(chain)]
    if any(f.gate and f.gate.step.on_device for f in chain):
        wanted.append("while")
    return next((name for name in wanted if name in there), None)


def passages(
    policy: Policy, chain: list[Flow], device: Watched | None, runtime: Watched
) -> list[Passage]:
    """Only those with counts: an action that takes a stream as it is has no probe."""
    written = {id(placed.step) for placed in policy.placements}
    found = []
    for flow in chain:
        for piece in policy.pieces:
            on_device = piece.place is Place.DEVICE
            watched = device if on_device else runtime
            if piece.rule != flow.label or not watched or (piece.to or "").endswith("side"):
                continue
            names = [(piece.rule, step.spec["at"], step.op) for step in piece.steps]
            names += [(piece.rule, at, "end") for _, at, _ in names[-1:]]
            counts = [_count(watched, name) for name in names]
            for step, taken, passed in zip(piece.steps, counts, counts[1:], strict=False):
                if taken and passed and step.op != "remember":
                    is_written = id(step) in written
                    found.append(
                        Passage(
                            piece.rule, step, on_device, is_written, taken, passed, watched.last
                        )
                    )
    return found


def _count(watched: Watched, name: tuple[str, int, str]) -> Count | None:
    first, last = (
        next((p for p in report["probes"] if (p["rule"], p["at"], p["op"]) == name), None)
        for report in watched
    )
    if last is None:
        return None
    before = first["count"] if first and first["count"] <= last["count"] else 0
    return Count(last["count"], last["count"] - before, last["t"], last["record"])
