"""A rule that ends on Flink, where stages keep no counts that could be asked for."""

from typing import Any

from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.language import Policy
from wellhead.cloud.language.model import Flow, Step
from wellhead.cloud.views.why.wording import Finding, line_of, quoted, span_text, time_text


def steps_on_flink(policy: Policy, chain: list[Flow]) -> list[Step]:
    pieces = (policy.cluster_plan or {}).get("pieces", ())
    there = {(piece["rule"], stage["at"]) for piece in pieces for stage in piece["stages"]}
    return [step for flow in chain for step in flow.steps if (flow.label, step.spec["at"]) in there]


def trouble(aggregator: Aggregator, policy: Policy, now_us: int) -> Finding | None:
    why = aggregator.cluster.doubt(policy.name, now_us - aggregator.state.wait_ms * 1000)
    return Finding("flink", why.partition(": ")[2]) if why else None


def describe(
    aggregator: Aggregator, policy: Policy, first: Step, now_us: int
) -> tuple[str, dict[str, Any]]:
    """A sentence, and the same for programs."""
    clock_us, line = aggregator.cluster.clock_us, line_of(policy, first.node)
    sentence = f"From {quoted(policy, first.node)} (line {line}) on, it runs on Flink, which has "
    reached = f"reached {time_text(clock_us)}, {span_text(now_us - clock_us)} ago."
    facts = {"from_line": line, "reached": clock_us // 1000 or None}
    return sentence + (reached if clock_us else "not started."), facts
