"""One seed's story: a quiet start, faults and changes at random, a quiet end, and the checks."""

import random
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from wellhead.cloud.model.errors import UnavailableError
from wellhead.cloud.runtime.version import AHEAD_US
from wellhead.simulator.faults import checks, fleet, gaps, policies, troubles
from wellhead.simulator.faults.freshness import ViewWatch
from wellhead.simulator.faults.machine import Machine
from wellhead.simulator.faults.plant import TICK_MS, Plant
from wellhead.simulator.faults.safety import OutputWatch

FAULTY_MS = 40_000
SETTLING_MS = 25_000  # at most
_LAST_MS = 5000  # for the last windows to close
_FAULTS_A_SECOND = 0.5
_QUICK_DISK = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Broken(AssertionError):
    """A promise was not kept. The message has the seed and what happened."""


class Story:
    def __init__(self, seed: int, plant: Plant) -> None:
        self.seed = seed
        self.plant = plant
        self.chance = plant.chance
        self.told: list[str] = []
        self.faulty_ms = FAULTY_MS
        self.outputs, self.views = OutputWatch(plant), ViewWatch(plant)
        self._mends: list[tuple[int, Callable[[], object]]] = []
        self._visited: str | None = None
        self._began_ms = plant.now_ms
        # Each seed leaves some kinds out, so that the others get room to do their worst.
        self._faults = [
            fault for fault in troubles.FAULTS if self.chance.random() < 0.6
        ] or troubles.FAULTS
        self._fleet_rule = self.chance.choice(fleet.RULES)

    def tell(self, what: str) -> None:
        self.told.append(f"{(self.plant.now_ms - self._began_ms) / 1000:6.1f}s {what}")

    def machine(self) -> tuple[str, Machine]:
        name, machine = self.chance.choice(list(self.plant.machines.items()))
        self.told[-1] += f": {name}"
        return name, machine

    def require(self, problems: Iterable[str]) -> None:
        if found := list(problems):
            self.tell("this is found")
            raise Broken("\n".join([f"seed {self.seed}:", *found, "after:", *self.told]))

    def play(self) -> None:
        plant = self.plant
        for name in "pi-1", "pi-2", "board":
            plant.add_machine(name, board=name == "board")
        self.push(0)
        self.push_guards(0)
        self._pass(3000, faulty=False)
        plant.volume.back_up()
        self._pass(FAULTY_MS, faulty=True)
        self.tell("the faults end")
        self._mend(everything=True)
        plant.volume.writes_left, self._visited = None, None
        for machine in plant.machines.values():
            machine.disk.doomed = False
        for _ in range(SETTLING_MS // 1000):
            self._pass(1000, faulty=False)
            if checks.is_quiet(plant):
                break
        settled = {name: len(machine.samples) for name, machine in plant.machines.items()}
        stamps = [s.stamped_us + s.redated_us for m in plant.machines.values() for s in m.samples]
        # After a step back, fleet-wide windows wait for the aggregator's clock to reach them.
        last_us = max(t for t in [0, *stamps] if t <= plant.now.us + AHEAD_US)
        while plant.now.us < last_us:
            self._pass(TICK_MS, faulty=False)
        self._pass(_LAST_MS, faulty=False)
        for name, count in settled.items():
            self.require(
                [*checks.check_settled(plant, name), *checks.check_rows(plant, name, count)]
            )
            self.require(gaps.check_gaps(plant, name))
        self.require(fleet.check_fleet(plant, settled))

    def _pass(self, ms: int, faulty: bool) -> None:
        plant, chance = self.plant, self.chance
        for step in range(ms // TICK_MS):
            if faulty and chance.random() < _FAULTS_A_SECOND * TICK_MS / 1000:
                fault = chance.choice(self._faults)
                self.tell(fault.__name__.strip("_").replace("_", " "))
                if mend := fault(self):
                    lasts_ms = chance.choice([300, 2000, 8000, 30_000])
                    self.told[-1] += f", for {lasts_ms} ms"
                    self._mends.append((plant.now_ms + lasts_ms, mend))
            if faulty and step % 10 == 0:
                self._live()
            self._mend()
            if plant.aggregator is None and chance.random() < 0.05 + (not faulty):
                lost_power = chance.random() < 0.5
                self.tell("the aggregator starts" + " after a power cut" * lost_power)
                plant.start_aggregator(lost_power)
            plant.hand_out_keys()
            plant.run(TICK_MS)
            self.require([*self.outputs.check(), *self.views.check()])

    def _live(self) -> None:
        """Machines heat up and cool down, and an operator goes from one to another."""
        plant, chance = self.plant, self.chance
        for machine in plant.machines.values():
            machine.hot ^= chance.random() < 0.15
        if chance.random() < 0.25:
            hot = [name for name, machine in plant.machines.items() if machine.hot]
            self._visited = chance.choice([None, *plant.machines, *hot * 4])
        if self._visited and plant.aggregator:
            with suppress(UnavailableError):
                plant.aggregator.post("operator", {"device": self._visited}, plant.now)

    def _mend(self, everything: bool = False) -> None:
        due = [mend for mend in self._mends if everything or mend[0] <= self.plant.now_ms]
        for entry in due:
            self._mends.remove(entry)
            entry[1]()

    def push(self, version: int) -> None:
        if self.plant.aggregator:
            text = policies.policy_text(version, self._fleet_rule)
            self.plant.aggregator.push(policies.NAME, text, {}, "simulator", self.plant.now)

    def push_guards(self, version: int) -> None:
        if self.plant.aggregator:
            text = policies.guards_text(version)
            self.plant.aggregator.push(policies.GUARDS, text, {}, "simulator", self.plant.now)


def run_seed(seed: int) -> list[str]:
    """Returns what happened. Raises Broken if a promise was not kept, or anything crashed."""
    with tempfile.TemporaryDirectory(prefix="wellhead-", dir=_QUICK_DISK) as folder:
        story = Story(seed, Plant(Path(folder), random.Random(seed)))
        try:
            story.play()
        except Broken:
            raise
        except Exception as error:
            raise Broken("\n".join([f"seed {seed}: {error!r}", *story.told])) from error
        finally:
            story.plant.volume.unmount()
            story.plant.volume.synced.close()
        return [
            *story.told,
            f"lent work was seen {story.outputs.lent_work} times",
            f"old rows were seen {story.views.stale_rows} times",
        ]
