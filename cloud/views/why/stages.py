"""Reading the counts: where on its way through a rule the flow of events ends."""

from dataclasses import replace
from typing import Any

from wellhead.cloud.language.model import Flow
from wellhead.cloud.language.tree import Node
from wellhead.cloud.model.rows import Record
from wellhead.cloud.views.why import conditions
from wellhead.cloud.views.why.conditions import Scene
from wellhead.cloud.views.why.passages import Passage
from wellhead.cloud.views.why.wording import (
    Finding,
    event_text,
    events_text,
    line_of,
    quoted,
    span_text,
)

_QUIET_US = 10_000_000
_LONGER = "; --wait watches for longer"


def no_input(source: Flow, rate_hz: Any, first: Passage, watched_us: int) -> Finding | None:
    """If the first stage has had nothing, or nothing for far longer than is usual for it."""
    taken, counted_us = first.taken, first.counted_us
    lacks = f"there is no input, since `{source.name}` has given"
    if not taken.total or taken.t is None:
        counted_us = counted_us or watched_us
        span = f"in the last {span_text(counted_us)}" if first.on_device else "yet"
        if type(rate_hz) in (int, float) and 0 < rate_hz * counted_us < 2e6:
            every = span_text(round(1e6 / rate_hz))
            return Finding("waiting", f"`{source.name}` is read every {every}, not {span}{_LONGER}")
        return Finding("no input", f"{lacks} no event {span}")
    age_us = first.report["now"] - taken.t
    usual_us = ((counted_us or age_us) - age_us) // taken.total
    if not taken.new and age_us > max(_QUIET_US, 5 * usual_us):
        return Finding("no input", f"{lacks} nothing for {span_text(age_us)}")
    return None


def culprit(passages: list[Passage]) -> Passage | None:
    """The stage that best explains a silence, if any has held events back."""
    fed = [p for p in passages if p.written and p.taken.total and p.step.op != "heard"]
    choosy = [p for p in reversed(fed) if p.step.kind.choosy is not None]
    never = [p for p in choosy if not p.passed.total]
    now = [p for p in choosy if p.taken.new and not p.passed.new]
    lately = [p for p in choosy if (p.taken.t or 0) > (p.passed.t or 0) and not p.passed.new]
    unfinished = [p for i, p in enumerate(fed) if not any(later.passed.total for later in fed[i:])]
    return next(iter(never + now + lately + unfinished), None)


def blame(passage: Passage, scene: Scene, rule: str, row: Record | None) -> Finding:
    """`row` is the rule's newest stored one."""
    policy, step, taken, passed = scene.runtime.policy, passage.step, passage.taken, passage.passed
    where = f"line {line_of(policy, step.node)}"
    where += "" if passage.rule == rule else f", in `{passage.rule}`"
    where += ", on the device" if passage.on_device else ", at the aggregator"
    counts = f"{events_text(taken.total)} in and {passed.total:,} out"
    if passage.counted_us is not None:
        counts += f" in {span_text(passage.counted_us)}"
    verb = "passes nothing"
    if passed.t is not None:
        verb = f"has passed nothing for {span_text(passage.report['now'] - passed.t)}"
    text = f"{quoted(policy, step.node)} ({where}) {verb}, with {counts}"
    if taken.record is not None:
        text += f", the last in being {event_text(taken.record)}"
    scene = replace(
        scene,
        record=taken.record,
        sent=passed.record,
        lookups=passage.report["lookups"],
        now_us=passage.report["now"],
    )
    choosy = step.kind.choosy
    reasons = [step.kind.waiting if choosy is None else choosy]
    if step.condition:
        reasons.append(
            _condition(passage, step.condition, scene, row if passage.rule == rule else None)
        )
    reason = ", and ".join(filter(None, reasons))
    cause = "condition" if step.condition else "waiting" if choosy is None else "stage"
    text += f"; {reason}" if reason else ""
    return Finding(cause, text + _LONGER * (cause == "waiting"))


def _condition(passage: Passage, node: Node, scene: Scene, row: Record | None) -> str:
    step, when = passage.step, passage.step.spec["when"]
    if step.kind.choosy == "":
        return conditions.failure(scene, node, when)
    holds = conditions.holds(scene, when)
    if holds is False:
        text = conditions.failure(scene, node, when)
    else:
        text = conditions.statement(
            scene, node, when, "holds" if "watches" in step.spec else "decides"
        )
    # A row tells the state only if no later stage can have dropped or changed one.
    steps = scene.runtime.policy.flows["=" + passage.rule].steps
    is_last = all(later.action for later in steps if later.node.start > step.node.start)
    last = passage.passed.record or (row if is_last else None) or {}
    state = last.get("active") if step.op == "alarm" else None
    if state and not holds and (clear := step.node.clause("clear")):
        text += (
            f" and `clear` {conditions.statement(scene, clear[0], step.spec['clear'], 'ends it')}"
        )
    return text if state is None else f"{text}; the alarm is {'active' if state else 'not active'}"
