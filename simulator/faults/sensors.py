"""Sensors that fail, hang and give null, and remember the truth of what they gave."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wellhead.edge.agent.driver import Driver

if TYPE_CHECKING:
    from wellhead.simulator.faults.machine import Machine

RAISES, HANGS, NULL = "raises", "hangs", "gives null"
BITS = 14  # for each machine, and three spare for carries: a sum holds 53 exactly
_WAIT_MS = 1000  # the `for` of an alarm


@dataclass
class Sample:
    n: int  # numbers the sensor's samples, across restarts
    v: int | None
    bit: int  # differs from those of the other machines, and of this one's recent samples
    stamped_us: int  # by the device's clock
    true_us: int
    steady_ms: int
    stretch: int  # changes at each restart and each step of the device's clock
    redated_us: int = 0  # the correction that the first setting of that clock brought
    unsaved_us: int = 0  # such a correction that was lost, though its frame may have left with it


class Sensor(Driver):
    """It outlives the agents that read it. Times in ms are the plant's steady ones."""

    fields = ["n", "v", "bit"]  # noqa: RUF012

    def __init__(self, machine: "Machine", period_us: int, nulls: list[str]) -> None:
        """`nulls` are the fields that it can lose."""
        self._machine, self.period_us, self._nulls = machine, period_us, nulls
        self.rate = 1e6 / period_us
        self.patience_ms = max(2000, 3 * period_us // 1000)  # as documented
        self.samples: list[Sample] = []
        self.starts_ms: list[int] = []  # of an agent's reading it
        self.trouble: str | None = None
        self.has_failed = False
        self.was_ms = {False: 0, True: 0}  # when an alarm on it last had reason for each state
        self.power_on()

    def power_on(self) -> None:
        self._due: int | None = None
        self._is_hung = self.has_raised = False
        self.good_ms: int | None = None  # of its last value since the agent started
        self.null_ms: int | None = None  # of the first of a run of nulls
        self._steady_ms = 0  # since when it has given values without a break

    def start(self, t: int, rates_uhz: list[int] | None, fields: list[str] | None) -> None:
        if self._due is None:
            self._due = t
            if not self.has_raised:  # a retry knows of the failure
                self.starts_ms.append(self._machine.now_ms)

    def stop(self) -> None:
        self._due = None

    def due(self) -> int | None:
        was_hung, self._is_hung = self._is_hung, self.trouble == HANGS
        if self._is_hung or self._due is None:
            return None
        if was_hung:
            self._due = max(self._due, self._machine.agent.clock.now_us)
        return self._due

    def read(self, device: str, until: int, limit: int) -> Any:
        self.has_raised = self.trouble == RAISES
        if self.has_raised:
            raise OSError("no answer")
        t = self._due or 0
        self._due = t + self.period_us
        sample = self._sense(t)
        record: dict[str, Any] = {"device": device, "n": sample.n, "v": sample.v, "bit": sample.bit}
        return [t], [record | dict.fromkeys(self._nulls if sample.v is None else ())]

    def shift(self, delta_us: int) -> None:
        if self._due is not None:
            self._due += delta_us

    def _sense(self, t: int) -> Sample:
        machine, n = self._machine, len(self.samples)
        now_ms, v = machine.now_ms, None if self.trouble == NULL else 9 * machine.hot
        if v is None:
            self.null_ms = self.null_ms or now_ms
        else:
            if self.null_ms or now_ms - (self.good_ms or 0) > self.patience_ms:
                self._steady_ms = now_ms
            self.good_ms = self.was_ms[machine.hot] = now_ms
            self.null_ms = None
            if now_ms - self._steady_ms <= _WAIT_MS:
                self.was_ms[False] = now_ms
        true_us = machine.true_ms() * 1000 - (machine.agent.clock.now_us - t)
        bit = machine.first_bit << n % BITS
        self.samples.append(Sample(n, v, bit, t, true_us, now_ms, machine.stretch))
        return self.samples[-1]
