"""Makes outputs safe on time while the loop is held up. Only a board with outputs imports this.

An output's deadline is the end of a lease that it rests on, or the time by which one of its sensors
must be heard again. A timer looks at the deadlines, and runs between any two lines of Python and
whenever the firmware waits. Before a call in which it cannot run, the caller asks `expect`.
"""

import sys
import time

from machine import Timer

from wellhead.edge.micropython.ctrl_c import caught

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.core import Agent

_PERIOD_MS = 20
_LATE_MS = 40  # until a turn has lasted this long, the deadlines are left to the agent
# A turn that lasts longer may be compiling or writing to flash, which keeps the timer waiting too.
_HELD_UP_MS, _LEAD_MS = 150, 300
_STALLED_MS = 2000  # no rule's word stands through a turn this long


class Guard:
    def __init__(self, agent: "Agent", outputs: "dict[str, Any]", timer: int) -> None:
        """`timer` is the number of a free one, for a port that numbers them."""
        self._all = [(agent.actuators.named(name), pair[0]) for name, pair in outputs.items()]
        self._began: Any = None  # the raw ticks at the start of this turn
        self._tick_ms = 0
        self._first_ms = _STALLED_MS  # from then to the earliest deadline
        self._earliest_ms: int | None = None
        self._timer = Timer(timer if sys.platform == "esp32" else -1)
        self._timer.init(mode=Timer.PERIODIC, period=_PERIOD_MS, callback=self._look)

    def begin_turn(self, tick_ms: int) -> None:
        if self._began is None:  # a turn that failed has not ended
            self._tick_ms, self._first_ms = tick_ms, _STALLED_MS
            if self._earliest_ms is not None:
                self._first_ms = min(self._earliest_ms - tick_ms, _STALLED_MS)
            self._began = time.ticks_ms()

    def _look(self, _: "Any") -> None:
        """It may come on top of the deepest stack, so it calls nothing until a deadline is near."""
        try:
            if self._began is not None:
                busy_ms = time.ticks_diff(time.ticks_ms(), self._began)
                lead_ms = _LEAD_MS if busy_ms > _HELD_UP_MS else 0
                if busy_ms > _LATE_MS and busy_ms + lead_ms >= self._first_ms:
                    self.expect(lead_ms, 0)
            return
        except KeyboardInterrupt:
            caught[0] = 1

    def expect(self, lead_ms: int, stall_ms: int) -> None:
        """Holds safe each output whose deadline is within `lead_ms`; all, for too long a stall."""
        busy_ms = time.ticks_diff(time.ticks_ms(), self._began)
        now_ms = self._tick_ms + busy_ms
        for _, output in self._all:
            is_due = output.deadline_ms is not None and output.deadline_ms <= now_ms + lead_ms
            if is_due:
                output.missed_ms = output.deadline_ms
            if is_due or busy_ms + stall_ms >= _STALLED_MS:
                output.held_ms = now_ms
                if output.is_away:
                    try:
                        output.put(output.safe_level)
                        output.is_away = False
                    except Exception:  # the timer comes here again
                        pass

    def end_turn(self, polled_ms: int, wait_ms: int) -> int:
        """The rules have run up to `polled_ms`. Gives how long the loop may sleep."""
        earliest_ms = None
        for actuator, output in self._all:
            output.deadline_ms = deadline_ms = actuator.deadline_ms()
            if deadline_ms is not None and (earliest_ms is None or deadline_ms < earliest_ms):
                earliest_ms = deadline_ms
            if output.held_ms is not None:
                # A deadline that has not moved would soon hold it again.
                is_met = deadline_ms is None or deadline_ms > max(polled_ms, output.missed_ms)
                if is_met and polled_ms > output.held_ms:
                    actuator.went_safe(output.held_ms)
                    output.held_ms, output.missed_ms = None, 0
                wait_ms = min(wait_ms, _PERIOD_MS)
        self._earliest_ms, self._began = earliest_ms, None
        return wait_ms

    def stop(self) -> None:
        self._timer.deinit()
