"""Runs the drivers that running rules read, and feeds the engines in time order."""

from heapq import heapify, heappop, heappush

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from wellhead.edge.agent.driver import Driver
    from wellhead.edge.agent.policy import Policy

_OVERRUN_US = 10_000_000
_RETRY_US = 5_000_000
_BLOCK_COST = 5  # of a turn's budget of samples


class Sampler:
    def __init__(
        self,
        device: str,
        drivers: "dict[str, Driver]",
        t: int,
        lose: "Callable[[str, int, int], None]",
        shortcut: "Callable[[Policy, str, Any], bool] | None" = None,
    ) -> None:
        self._device = device
        self.drivers = drivers
        self._lose = lose
        self._shortcut = shortcut  # may take a block in the engine's place
        self.progress_us = t  # every sample up to here has been fed
        self.faults: dict[str, str] = {}  # of the drivers that have raised
        self.reads: dict[str, int] = {}
        self._failed_us: dict[str, int] = {}
        self._demands: dict[str, Any] = {}
        self._readers: dict[str, list[Policy]] = {}
        self._asked: dict[Policy, dict[str, Any]] = {}
        self._wanted: dict[str, Any] = {}
        self._unhurried = False
        self.patience_ms: dict[str, int] = {}  # how long samples wait, to make a long block

    def _gather(self, policies: "Iterable[Policy]") -> None:
        self._asked = {policy: policy.demands() for policy in policies}
        self._unhurried = all(policy.is_unhurried() for policy in self._asked)
        self._readers, self._wanted = {}, {}
        demands = self._wanted
        for policy in policies:
            streams = self._asked[policy]
            for stream, asked in streams.items():
                self._readers.setdefault(stream, []).append(policy)
                others = demands.get(stream, asked)
                demands[stream] = [
                    None if a is None or b is None else sorted(set(a + b))
                    for a, b in zip(asked, others)
                ]

    def adjust(self, policies: "dict[str, Policy]") -> None:
        """Sample what the running rules ask for now."""
        changed = len(policies) != len(self._asked)
        for policy in policies.values():
            changed = changed or policy.demands() is not self._asked.get(policy)
        if changed:
            self._gather(policies.values())
        for stream, driver in self.drivers.items():
            if driver.lost:
                self._lose("overrun", *driver.lost)
                driver.lost = None
            demand = self._wanted.get(stream)
            if stream in self._failed_us:
                if self.progress_us < self._failed_us[stream] + _RETRY_US:
                    continue
                self._lose("overrun", self._failed_us.pop(stream), self.progress_us)
            if demand != self._demands.get(stream):
                self._demands[stream], changed = demand, True
                try:
                    if demand:
                        driver.start(self.progress_us + 1, demand[0], demand[1])
                    else:
                        driver.stop()
                except Exception as error:
                    self._fail(stream, error)
            if changed:
                self._judge_patience(stream, driver)

    def _judge_patience(self, stream: str, driver: "Driver") -> None:
        """Without kernels, a long block would make too many rows in one turn."""
        wait_ms = 0
        if driver.block_samples and self._demands.get(stream):
            wait_ms = 1000 * driver.block_samples // int(driver.rate or 1)
            for policy in self._readers[stream]:
                wait_ms = min(wait_ms, policy.patience_ms(stream, self._unhurried))
        self.patience_ms[stream] = wait_ms

    def fault(self, stream: str) -> "str | None":
        return self.faults.get(stream) or self.drivers[stream].fault

    def _fail(self, stream: str, error: Exception) -> None:
        self.faults[stream] = repr(error)[:200]
        self._failed_us[stream] = self.progress_us
        self._demands[stream] = None
        try:
            self.drivers[stream].stop()
        except Exception:  # the first fault is the one to report
            pass

    def _dues(self, streams: "Any" = None) -> "dict[str, int]":
        dues = {}
        for stream in streams or self._readers:
            if self._demands.get(stream):
                try:
                    due = self.drivers[stream].due()
                    if due is not None:
                        dues[stream] = due
                except Exception as error:
                    self._fail(stream, error)
        return dues

    def due_us(self) -> "int | None":
        dues = self._dues()
        return min(dues.values()) if dues else None

    def wake_us(self, linger_us: int) -> "int | None":
        """When to read next. Where nothing is in a hurry, longer blocks cost far less."""
        linger_us = linger_us if self._shortcut and self._unhurried else 0
        times = [
            due + linger_us * self.drivers[stream].buffers + 1000 * self.patience_ms.get(stream, 0)
            for stream, due in self._dues().items()
        ]
        return min(times) if times else None

    def _turn_ends(self, stream: str, waiting: "list[tuple[int, str]]", t: int) -> int:
        """Only streams that meet in one engine need to take turns."""
        for index, (due, other) in enumerate(waiting):
            if due < t and any(other in self._asked[p] for p in self._readers[stream]):
                t = due
                if not index:  # the top of the heap is the earliest
                    break
        return t

    def _read(self, stream: str, until: int, budget: int) -> int:
        try:
            samples = self.drivers[stream].read(self._device, until, budget)
            count = len(samples[0] if type(samples) is tuple else samples.samples) or 1
        except Exception as error:
            self._fail(stream, error)
            return 0
        self.faults.pop(stream, None)
        self.reads[stream] = self.reads.get(stream, 0) + 1
        for policy in self._readers[stream]:
            if type(samples) is tuple:
                policy.call("push", stream, samples[0], samples[1])
            elif not (self._shortcut and self._shortcut(policy, stream, samples)):
                policy.call("push_block", stream, samples)
        return count

    def run_to(self, t: int, budget: int) -> None:
        """Feed up to `budget` samples. The rest wait, so that the network gets its turn."""
        waiting = [(due, stream) for stream, due in self._dues().items() if due <= t]
        heapify(waiting)
        while waiting and budget > 0:
            stream = heappop(waiting)[1]
            until = self._turn_ends(stream, waiting, t)
            if self.patience_ms.get(stream):
                budget -= _BLOCK_COST
                self._read(stream, until, 2 * self.drivers[stream].block_samples)
            else:
                budget -= self._read(stream, until, budget)
            due = self._dues((stream,)).get(stream, t + 1)
            if due <= t:
                heappush(waiting, (due, stream))
        due = waiting[0][0] if waiting else t + 1
        if t - due > _OVERRUN_US:
            self._lose("overrun", due, t)
            for due, stream in waiting:
                self.drivers[stream].shift(t + 1 - due)
            due = t + 1
        self.progress_us = max(self.progress_us, min(t, due - 1))

    def shift(self, delta_us: int) -> None:
        self.progress_us += delta_us
        for stream, driver in self.drivers.items():
            if stream in self._failed_us:
                self._failed_us[stream] += delta_us
            elif self._demands.get(stream):
                driver.shift(delta_us)
