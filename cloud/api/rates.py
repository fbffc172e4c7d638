"""Allowances that refill with time: so many at once, then so many a second."""

import time
from collections.abc import Callable, Hashable

MAX_CALLERS = 20_000  # past this, the one that has been quiet longest starts afresh


class Allowance:
    def __init__(
        self, burst: int, per_s: float, now_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._burst = burst
        self._per_s = per_s
        self._now_s = now_s
        self._left: dict[Hashable, tuple[float, float]] = {}  # and when; the latest caller last

    def take(self, caller: Hashable) -> float:
        """0 if the caller may go on; otherwise the seconds until it may."""
        now_s = self._now_s()
        left, then_s = self._left.pop(caller, (self._burst, now_s))
        left = min(self._burst, left + (now_s - then_s) * self._per_s)
        if len(self._left) >= MAX_CALLERS:
            del self._left[next(iter(self._left))]
        self._left[caller] = left - 1 if left >= 1 else left, now_s
        return max(0, 1 - left) / self._per_s

    def give_back(self, caller: Hashable) -> None:
        if caller in self._left:
            left, then_s = self._left[caller]
            self._left[caller] = left + 1, then_s
