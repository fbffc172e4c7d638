"""Gaps cover what a sensor did not give, have a cause, and leave good readings alone."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from wellhead.simulator.faults.plant import Plant
from wellhead.simulator.faults.policies import NAME
from wellhead.simulator.faults.sensors import Sample

_SLACK_US = 1_300_000  # a device corrects its clock only when it is over a second out


class Gaps:
    """Those that name one rule of a device."""

    def __init__(self, plant: Plant, name: str, rule: str) -> None:
        # A device that restarts on an earlier clock cannot know how far the other one had come.
        found = plant.history.gaps(name, NAME, rule=rule)
        self._spans = [
            (gap.from_t, gap.to_t + (plant.set_back_us if gap.reason == "restart" else 0))
            for gap in found
        ]
        self._estimates = [(gap.from_t, gap.to_t) for gap in found if gap.reason == "clock"]
        self._offsets_us = plant.earlier_offsets_us

    def call_an_estimate(self, t: int) -> bool:
        return any(a <= t <= b for a, b in self._estimates)

    def hold(self, sample: Sample) -> bool:
        times = [sample.stamped_us + sample.redated_us, sample.true_us]
        times += [1000 * sample.steady_ms + offset_us for offset_us in self._offsets_us]
        return any(a - _SLACK_US <= t <= b + _SLACK_US for a, b in self._spans for t in times)


def check_gaps(plant: Plant, name: str) -> Iterator[str]:
    yield from _check_causes(plant, name)
    yield from _check_holes(plant, name)
    if "clock" not in plant.happened:  # else one time may have come twice
        yield from _check_extent(plant, name)


def _check_causes(plant: Plant, name: str) -> Iterator[str]:
    sensors, has_lost_state = plant.machines[name].sensors, f"{name} lost state" in plant.happened
    for gap in plant.history.gaps(device=name):
        has_cause = {
            "missing": has_lost_state or "restore" in plant.happened,
            "damaged": has_lost_state,
            "clock": "clock" in plant.happened,
            "sensor": sensors["s"].has_failed
            or (sensors["t"].has_failed and not gap.concerns(NAME)),
        }
        if not has_cause.get(gap.reason, True):
            yield f"{name} has a gap with no cause: {gap}"
        elif gap.is_open:
            yield f"{name} has a gap that is still open: {gap}"


def _check_holes(plant: Plant, name: str) -> Iterator[str]:
    """A silence that is long enough to be a failure is in a gap from its start to its end."""
    machine, gaps = plant.machines[name], Gaps(plant, name, "raw")
    sensor = machine.sensors["s"]
    for before, after in pairwise(sensor.samples):
        hole_us = 1000 * (after.steady_ms - before.steady_ms)
        is_one_clock = before.stretch == after.stretch or "clock" not in plant.happened
        if is_one_clock and hole_us > 1000 * sensor.patience_ms + _SLACK_US:
            for us in range(sensor.period_us, hole_us, sensor.period_us):
                lost = replace(before, stamped_us=before.stamped_us + us)
                lost.true_us, lost.steady_ms = before.true_us + us, before.steady_ms + us // 1000
                # A new start knows of no earlier silence, and waits as long again.
                is_new = any(
                    0 <= lost.steady_ms - at <= sensor.patience_ms for at in machine.starts_ms
                )
                if not (is_new or gaps.hold(lost)):
                    yield f"{name} had no sample {us} µs after {before}, and no gap says why"
                    break


def _check_extent(plant: Plant, name: str) -> Iterator[str]:
    """No row lies well inside a gap which says that its readings were never made or sent."""
    times = [t for t, _ in plant.history.rows(NAME, "raw", device=name)]
    for gap in plant.history.gaps(name, NAME, rule="raw"):
        inside = [t for t in times if gap.from_t + _SLACK_US < t < gap.to_t - _SLACK_US]
        if inside and gap.reason in ("sensor", "outbox"):
            yield f"{name} has {len(inside)} good rows inside {gap}"
