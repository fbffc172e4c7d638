"""The aggregator's clock: wall time that never goes back, beside a steady time for timeouts."""

import time
from collections.abc import Callable

from wellhead.cloud.aggregator.state import State
from wellhead.cloud.model.moment import Moment


class Clock:
    """When the wall clock is set back, this one runs a tenth slow until the two meet.

    Standing still would keep every `fresh` true, and its lease renewed, for that long.
    """

    def __init__(
        self,
        not_before_us: int = 0,
        wall_ns: Callable[[], int] = time.time_ns,
        steady_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self._wall_ns = wall_ns
        self._steady_ns = steady_ns
        self._last_ns = not_before_us * 1000
        self._last_steady_ns = steady_ns()

    @classmethod
    def resuming(cls, state: State) -> "Clock":
        """Only a policy's state can be hurt by an earlier time, so with none it starts afresh."""
        return cls(state.now_us if state.deployments else 0)

    def ahead_s(self) -> float:
        """How far it is ahead of the wall clock."""
        return max(0, self._last_ns - self._wall_ns()) / 1e9

    def __call__(self) -> Moment:
        steady_ns = self._steady_ns()
        slowest_ns = self._last_ns + (steady_ns - self._last_steady_ns) * 9 // 10
        self._last_ns = max(self._wall_ns(), slowest_ns)
        self._last_steady_ns = steady_ns
        return Moment(self._last_ns // 1000, steady_ns // 1_000_000)
