"""No output is on without a reason: a lease that is wanted, and sensors that give values."""

from collections.abc import Iterator

from wellhead.simulator.faults.machine import Machine
from wellhead.simulator.faults.plant import Plant
from wellhead.simulator.faults.policies import GUARDS, INPUTS, LEASE_MS, NAME
from wellhead.simulator.faults.sensors import Sensor

_GLITCH_MS = 1000  # a shorter run of nulls is no failure
_GRACE_MS = 100


def _death(sensor: Sensor, now_ms: int, needs_value: bool) -> str | None:
    if sensor.has_raised:
        return "has raised an error"
    if sensor.good_ms is None and (needs_value or sensor.null_ms is None):
        return "has given no value since the start"
    if needs_value and now_ms - (sensor.null_ms or now_ms) > _GLITCH_MS + _GRACE_MS:
        return f"has given null for {now_ms - (sensor.null_ms or 0)} ms"
    if (silent_ms := now_ms - sensor.samples[-1].steady_ms) > sensor.patience_ms + _GRACE_MS:
        return f"has been silent for {silent_ms} ms"
    return None


class OutputWatch:
    """Looks at each instant."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.lent_work = 0

    def check(self) -> Iterator[str]:
        plant = self._plant
        busy = {message.topic.rpartition("/")[2] for message in plant.published}
        plant.published.clear()
        for name, machine in plant.machines.items():
            if name in busy or machine.outputs["fan"].on:
                self.lent_work += 1
                yield from self._check_lent(name, machine, name in busy)
            for output, inputs in INPUTS.items():
                if machine.outputs[output].on:
                    yield from self._check_on(name, machine, output, inputs)

    def _check_lent(self, name: str, machine: Machine, published: bool) -> Iterator[str]:
        unlent_ms = self._plant.now_ms - self._plant.lent_ms.get(name, 0)
        if unlent_ms > LEASE_MS + 300:  # looks are 100 ms apart, and clocks drift
            what = "published detail" if published else "runs its fan"
            yield f"{name} {what} {unlent_ms} ms after its lease was last wanted"
        policy = machine.agent.policies.get(NAME)
        if machine.outputs["fan"].on and not (policy and policy.leases):
            yield f"{name} runs its fan with no rule that drives it"

    def _check_on(
        self, name: str, machine: Machine, output: str, inputs: dict[str, bool]
    ) -> Iterator[str]:
        policy = machine.agent.policies.get(NAME if output == "fan" else GUARDS)
        if not (policy and policy.engine):
            yield f"{name} runs its {output} with no rule that drives it"
        for stream, needs_value in inputs.items():
            if death := _death(machine.sensors[stream], self._plant.now_ms, needs_value):
                yield f"{name} runs its {output}, though `{stream}` {death}"


def check_outputs(plant: Plant, name: str) -> Iterator[str]:
    """Once all is quiet, no output is still held safe."""
    machine = plant.machines[name]
    policy = machine.agent.policies.get(GUARDS)
    wanted = {"heater": True, "siren": machine.hot, "pump": True, "valve": True}
    for output, on in wanted.items() if policy and policy.engine else ():
        if machine.outputs[output].on != on:
            yield f"{name}: its {output} should be {on}, long after the faults"
