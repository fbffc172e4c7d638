"""The plan: a policy's part for one place, as plain data, and the checks it must pass.

A plan's `pieces` each read a stream (`from`) and run `stages`. They write a stream (`to`), or
feed a stage's second input (`into`). A stage's `at` is its place in the order of the policy's
text, and its `id` names its state. An expression is a list: an operation, then its operands.

A board gets a *lowered* plan, of format 2. It has the same outline, with flat lists of operations
(`code`) and their `constants` in the place of expressions; see `edge.engine.operations`.
"""

from wellhead.protocol.platform import ON_BOARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
LOWERED = 2
NOT_LOWERED = "the plan is not lowered: upgrade the aggregator"
MAX_DEPTH = 160
MAX_VALUES = 5_000_000
MAX_OVERLAP = 10_000  # windows that hold one event
EARLY = "\0early"  # the field that marks a window's result, in a stream merged with other events

_SHAPE = (
    ("policy", str),
    ("digest", str),
    ("streams", dict),
    ("gates", list),
    ("outputs", list),
    ("pieces", list),
)


class PlanError(ValueError):
    """A plan that this device cannot run."""


def check(plan: "Any") -> None:
    """Checks a plan's outline and size. Each stage checks its own part as it is compiled."""
    if type(plan) is not dict or type(plan.get("format")) is not int:
        raise PlanError("this is not a plan")
    if ON_BOARD and plan["format"] == FORMAT:
        raise PlanError(NOT_LOWERED)
    if plan["format"] not in (FORMAT, LOWERED):
        raise PlanError(f"the plan has format {plan['format']}; this agent reads up to {LOWERED}")
    for name, kind in _SHAPE:
        if type(plan.get(name)) is not kind:
            raise PlanError("the plan has no valid " + name)
    if not ON_BOARD:  # where a message is small, and nothing recurses
        _check_size(plan)


def _check_size(plan: "Any") -> None:
    level: list[Any] = [plan]
    seen = 0
    for _ in range(MAX_DEPTH):
        inner = []
        for node in level:
            seen += len(node)
            for item in node.values() if type(node) is dict else node:
                if type(item) is dict or type(item) is list:
                    inner.append(item)
        if seen > MAX_VALUES:
            break
        if not inner:
            return
        level = inner
    raise PlanError("the plan is too large or too deeply nested")
