"""A simulated machine: a real agent, its sensors and outputs, and a failing disk."""

import random
from collections.abc import Callable, Mapping
from typing import Any

from wellhead.edge.agent.core import Agent
from wellhead.edge.agent.driver import Driver
from wellhead.edge.agent.outbox import SHIFT
from wellhead.edge.agent.output import Output
from wellhead.edge.agent.settings import Settings
from wellhead.simulator.faults.disks import Crash
from wellhead.simulator.faults.policies import INPUTS
from wellhead.simulator.faults.sensors import BITS, Sample, Sensor
from wellhead.simulator.virtual.devices import Device, Send
from wellhead.simulator.virtual.disk import DeviceDisk

_LIMITS = {"safe": False, "min": None, "max": None, "min_interval_ms": None}


class Switch(Output):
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
        period_us: int,
        settings: Settings,
        send: Send,
        chance: random.Random,
        true_ms: Callable[[], int],
    ) -> None:
        self.settings, self._send, self._chance, self.true_ms = settings, send, chance, true_ms
        self.disk = _Disk(chance, atomic=not settings.board)
        self.connected = False
        self.now_ms = 0
        self.hot = False
        self.drift = 1 + chance.uniform(-0.002, 0.002)
        self.clock_errors_ms = [0]  # what its clock may be off by after a restart
        self.period_us = period_us
        self.first_bit = 1 << number * (BITS + 3)
        self.bits = self.first_bit * ((1 << BITS) - 1)
        self.stretch = 0
        self.stepped_to_us: list[int] = []
        self.sensors = {
            "s": Sensor(self, self.period_us, ["v"]),
            "t": Sensor(self, 1_000_000, ["n", "v", "bit"]),
        }
        self.samples = self.sensors["s"].samples
        self._just_redated: list[Sample] = []

    def start(self, boot: int, now_ms: int, clock_error_ms: int = 0) -> None:
        self._started_ms = self.now_ms = now_ms
        self.stretch += 1
        self.outputs = {name: Switch() for name in INPUTS}
        for sensor in self.sensors.values():
            sensor.power_on()
        wall_us = (self.true_ms() + clock_error_ms) * 1000
        drivers: dict[str, Driver] = dict(self.sensors)
        outputs = {name: (switch, _LIMITS) for name, switch in self.outputs.items()}
        self.agent = Agent(self.settings, drivers, boot, wall_us, dict(self.disk.records), outputs)
        self._watch_clock()
        if self.connected:
            self.agent.connect()

    def crash(self, now_ms: int) -> None:
        self.start(self._chance.getrandbits(63), now_ms, self._chance.choice(self.clock_errors_ms))
        shifts = {frame[SHIFT] for frame in self.agent.outbox.frames}
        for sample in self._just_redated:
            if sample.redated_us not in shifts:  # it died before it had saved the correction
                sample.unsaved_us, sample.redated_us = sample.redated_us, 0
        self._just_redated.clear()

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
                    if sample.stretch == self.stretch:
                        sample.redated_us = delta_us
                        self._just_redated.append(sample)
                self.stretch += 1
                self.stepped_to_us.append(clock.now_us)
            return delta_us

        vars(clock)["correct"] = watched

    def take_turn(self, now_ms: int) -> int:
        self.now_ms = now_ms
        self.agent.poll(self._tick_ms(now_ms))
        try:
            self._commit_and_send()
        except Crash:
            self.crash(now_ms)
        if self.settings.board or not self.disk.full:
            self._just_redated.clear()
        return now_ms + max(1, self.agent.wait_ms())
