"""Finds the rule that keeps a device from keeping up, and pauses that rule alone.

It is made when samples have cost more processor time than they span, and times the rules until
the device has caught up. Time that the processor gave to other programs is not counted.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.framer import Framer
    from wellhead.edge.agent.policy import Policy
    from wellhead.edge.agent.settings import Settings

_STRIKES = 3  # so that one long step, such as a large window's close, stops nothing
_FIRST_PAUSE_MS = 10_000
_LONGEST_PAUSE_MS = 600_000
# How far behind a device may fall. A board's time includes loading code and collecting garbage.
_BOARD_US = 400_000
_HOST_US = 1_000_000
_DRIVING_US = 80_000  # a Pi that drives an output


class Overload:
    def __init__(self, settings: "Settings", framer: "Framer", policies: "list[Policy]") -> None:
        self._busy_ms: Any = settings.busy_ms
        self._steady_ms: Any = settings.steady_ms
        self._framer = framer
        self._engines = {policy: policy.engine for policy in policies if policy.engine}
        self._limit_us = _BOARD_US if settings.board else _HOST_US
        self._costs: dict[tuple[Policy, str], int] = {}
        self.strikes = 0
        self._mark_ms = self._action_ms = 0
        for policy, engine in self._engines.items():
            engine.on_action = self._timer(policy, engine)
            kinds = [output["kind"] for output in engine.plan["outputs"]]
            if "actuate" in kinds and not settings.board:
                self._limit_us = _DRIVING_US

    def _timer(self, policy: "Policy", engine: "Any") -> "Any":
        """The engine's `on_action`, which notes what each rule takes."""
        rules = [(p.position, p.rule) for p in engine.program.pieces]
        rules += [(s.position, p.rule) for p in engine.program.pieces for s in p.stages]

        def note(position: "int | None") -> None:
            began_ms, self._action_ms = self._action_ms, self._busy_ms()
            cost_ms = self._action_ms - began_ms
            if cost_ms and position is not None:
                position = max(position, -1 - position)
                rule = max([pair for pair in rules if pair[0] <= position] or rules)[1]
                self._costs[policy, rule] = self._costs.get((policy, rule), 0) + cost_ms
                self._mark_ms += cost_ms

        return note

    def begin(self) -> None:
        self._mark_ms = self._busy_ms()

    def fed(self, policy: "Policy", stream: str) -> None:
        """What was not on the agenda was a loop or a kernel of a rule that reads the stream."""
        cost_ms = self._busy_ms() - self._mark_ms
        self._mark_ms += cost_ms
        pieces = policy.engine.running(stream) if policy.engine else ()
        slow = [piece for piece in pieces if not piece.shortcuts.get("kernel")] or pieces
        for piece in slow:
            key = policy, piece.rule
            self._costs[key] = self._costs.get(key, 0) + cost_ms // len(slow)

    def weigh(self, streams: "list[Any]", fell_further: bool) -> bool:
        """After each read. True once the device has caught up, or a rule has been paused."""
        self.strikes += fell_further
        debt_us = sum([stream.debt_us for stream in streams])
        if debt_us and (debt_us < self._limit_us or self.strikes < _STRIKES or not self._costs):
            return False
        for engine in self._engines.values():
            engine.on_action = None
        if debt_us:
            self._pause(*max(self._costs, key=lambda key: self._costs[key]))
        return True

    def _pause(self, policy: "Policy", rule: str) -> None:
        if policy.engine is not self._engines.get(policy, self):
            return
        pause_ms = min(2 * policy.pauses_ms.get(rule, 0) or _FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
        reason = "it cannot keep up with its samples, and is paused"
        policy.pauses_ms[rule], policy.slow[rule] = pause_ms, (reason, self._steady_ms() + pause_ms)
        t = policy.engine.home.now
        about = {"policy": policy.name, "rules": [rule], "detail": reason}
        policy.call("pause", rule, True)
        self._framer.open_gap((policy.name, rule, "slow"), "slow", t, t, about)
