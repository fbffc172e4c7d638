"""A base for sensors that speak when they like.

They cost little while they are silent. One wakes the agent's loop through the shell's poller, or
asks to be looked at by a time. The agent calls `due` in every turn, and again before it sleeps.
"""

import time

from wellhead.edge.agent.driver import Driver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_WAITING = 32


class Watched(Driver):
    watched = True
    wake_us: "int | None" = None  # when to look, even if nothing has stirred

    def __init__(self, options: "dict[str, Any]") -> None:
        self.options = options
        self.now_us = options["now_us"]
        self.counters: dict[str, int] = {}
        self._waiting: list[tuple[int, dict[str, Any]]] = []
        self._earliest_us: int | None = None  # that an event may have; None while it is stopped
        self._quiet_ms = time.ticks_ms()  # when it last had nothing to say

    def open(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def is_stirred(self) -> bool:
        return False

    def look(self, now_us: int) -> None:
        """Call `give` for whatever has happened since the last look, and set `wake_us` anew."""
        raise NotImplementedError

    def count(self, name: str, amount: int = 1) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount

    def lose(self, from_us: int, to_us: int, events: int) -> None:
        self.lost = self.lost[0] if self.lost else from_us, to_us
        self.count("overruns", events)

    def give(self, t: int, record: "dict[str, Any]") -> None:
        if len(self._waiting) >= _MOST_WAITING:
            oldest = self._waiting.pop(0)[0]
            self.lose(oldest, oldest, 1)
        self._earliest_us = t = max(t, self._earliest_us or 0)
        self._waiting.append((t, record))

    def start(self, t: int, rates_uhz: "list[int] | None", fields: "list[str] | None") -> None:
        if self._earliest_us is None:
            self._earliest_us = self.wake_us = t
            self.open()

    def stop(self) -> None:
        self._earliest_us, self._waiting = None, []
        self.close()

    def _catch_up(self) -> None:
        ticks = time.ticks_ms()
        now_us = self.now_us()
        # The rules may have run up to when it was last quiet, and must get no event before that.
        # The clock may also have been nudged back by a millisecond.
        ran_to_us = now_us - 1000 * time.ticks_diff(ticks, self._quiet_ms) + 1001
        self._earliest_us = max(self._earliest_us or 0, min(ran_to_us, self.wake_us or ran_to_us))
        self._quiet_ms = ticks
        self.look(now_us)

    def due(self) -> "int | None":
        ticks = time.ticks_ms()
        if self.is_stirred():
            self._catch_up()
        self._quiet_ms = ticks
        if not self._waiting:
            return self.wake_us
        return min(self._waiting[0][0], self.wake_us or self._waiting[0][0])

    def read(self, device: str, until: int, limit: int) -> "Any":
        if self.wake_us and self.wake_us <= until:
            self._catch_up()
        if not self._waiting or self._waiting[0][0] > until:
            return [], []
        t, record = self._waiting.pop(0)
        record["device"] = device
        return [t], [record]

    def shift(self, delta_us: int) -> None:
        self._waiting = [(t + delta_us, record) for t, record in self._waiting]
        self._earliest_us = (self._earliest_us or 0) + delta_us
        self.wake_us = self.wake_us and self.wake_us + delta_us
