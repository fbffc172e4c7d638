"""A simulated machine: a real agent, a sensor that remembers the truth, a fan, a failing disk."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wellhead.edge.agent.core import Agent
from wellhead.edge.agent.driver import Driver
from wellhead.edge.agent.outbox import SHIFT
from wellhead.edge.agent.output import Output
from wellhead.edge.agent.settings import Settings
from wellhead.simulator.faults.disks import Crash
from wellhead.simulator.virtual.devices import Device, Send
from wellhead.simulator.virtual.disk import DeviceDisk

_PERIODS_US = 250_000, 500_000, 1_000_000, 1_000_000
_BITS = 14  # for each machine, and three spare for carries: a sum holds 53 exactly
_FAN_LIMITS = {"safe": False, "min": None, "max": None, "min_interval_ms": None}


@dataclass
class Sample:
    n: int  # numbers the machine's samples, across restarts
    v: int
    bit: int  # differs from those of the other machines, and of this one's recent samples
    stamped_us: int  # by the device's clock
    true_us: int
    stretch: int  # changes at each restart and each step of the device's clock
    redated_us: int = 0  # the correction that the first setting of that clock brought


class _Sensor(Driver):
    fields = ["n", "v", "bit"]  # noqa: RUF012

    def __init__(self, machine: "Machine") -> None:
        self._machine = machine
        self._due: int | None = None

    def start(self, t: int, rates_uhz: list[int] | None, fields: list[str] | None) -> None:
        self._due = t if self._due is None else self._due

    def stop(self) -> None:
        self._due = None

    def due(self) -> int | None:
        return self._due

    def read(self, device: str, until: int, limit: int) -> Any:
        t = self._due or 0
        self._due = t + self._machine.period_us
        sample = self._machine.sense(t)
        return [t], [{"device": device, "n": sample.n, "v": sample.v, "bit": sample.bit}]

    def shift(self, delta_us: int) -> None:
        self._due = (self._due or 0) + delta_us


class Fan(Output):
    on = False

    def write(self, value: Any) -> None:
        self.on = value


class _Disk(DeviceDisk):
    """A Pi's commit is all or nothing. A board's is so only for each record."""

    def __init__(self, chance: random.Random, atomic: bool) -> None:
        super().__init__()
        self._chance, self._atomic = chance, atomic
        self.full = self.doomed = False

    def commit(self, changes: Mapping[str, list[bytes] | None]) -> None:
        if self.full:
            raise OSError("no space left")
        if not self.doomed:
            super().commit(changes)
            return
        self.doomed = False
        count = self._chance.choice([0, len(changes)] if self._atomic else range(len(changes) + 1))
        super().commit(dict(list(changes.items())[:count]))
        raise Crash


class Machine(Device):
    disk: _Disk

    def __init__(
        self,
        number: int,
        settings: Settings,
        send: Send,
        chance: random.Random,
        true_ms: Callable[[], int],
    ) -> None:
        self.settings, self._send, self._chance, self._true_ms = settings, send, chance, true_ms
        self.disk = _Disk(chance, atomic=not settings.board)
        self.connected = False
        self.samples: list[Sample] = []
        self.hot = False
        self.drift = 1 + chance.uniform(-0.002, 0.002)
        self.clock_errors_ms = [0]  # what its clock may be off by after a restart
        self.period_us = chance.choice(_PERIODS_US)
        self._first_bit = 1 << number * (_BITS + 3)
        self.bits = self._first_bit * ((1 << _BITS) - 1)
        self._stretch = 0
        self._just_redated: list[Sample] = []

    def sense(self, t: int) -> Sample:
        late_us = self.agent.clock.now_us - t
        true_us = self._true_ms() * 1000 - late_us
        n = len(self.samples)
        bit = self._first_bit << n % _BITS
        self.samples.append(Sample(n, 9 * self.hot, bit, t, true_us, self._stretch))
        return self.samples[-1]

    def start(self, boot: int, now_ms: int, clock_error_ms: int = 0) -> None:
        self._started_ms = now_ms
        self._stretch += 1
        self.fan = Fan()
        wall_us = (self._true_ms() + clock_error_ms) * 1000
        drivers: dict[str, Driver] = {"s": _Sensor(self)}
        outputs = {"fan": (self.fan, _FAN_LIMITS)}
        self.agent = Agent(self.settings, drivers, boot, wall_us, dict(self.disk.records), outputs)
        self._watch_clock()
        if self.connected:
            self.agent.connect()

    def crash(self, now_ms: int) -> None:
        self.start(self._chance.getrandbits(63), now_ms, self._chance.choice(self.clock_errors_ms))

    def _tick_ms(self, now_ms: int) -> int:
        return round((now_ms - self._started_ms) * self.drift)

    def receive(self, topic: str, payload: bytes, now_ms: int) -> None:
        if self.connected:
            self.agent.receive(topic, payload, self._tick_ms(now_ms))

    def _watch_clock(self) -> None:
        """A Pi sets its clock as a message comes, and a board in its next turn."""
        clock = self.agent.clock
        correct = clock.correct

        def watched(sent_us: int, echoed_tick_ms: int) -> int:
            was_set = clock.is_set
            if delta_us := correct(sent_us, echoed_tick_ms):
                for sample in self.samples if not was_set else ():
                    if sample.stretch == self._stretch:
                        sample.redated_us = delta_us
                        self._just_redated.append(sample)
                self._stretch += 1
            return delta_us

        vars(clock)["correct"] = watched

    def take_turn(self, now_ms: int) -> int:
        self.agent.poll(self._tick_ms(now_ms))
        try:
            self._commit_and_send()
        except Crash:
            self.crash(now_ms)
            shifts = {frame[SHIFT] for frame in self.agent.outbox.frames}
            for sample in self._just_redated:
                if sample.redated_us not in shifts:  # it died before it had saved the correction
                    sample.redated_us = 0
        self._just_redated.clear()
        return now_ms + max(1, self.agent.wait_ms())
