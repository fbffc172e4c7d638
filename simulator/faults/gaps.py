"""Gaps cover what a sensor did not give, have a cause, and leave good readings alone."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from wellhead.simulator.faults.plant import Plant
from wellhead.simulator.faults.policies import NAME
from wellhead.simulator.faults.sensors import Sample

_SLACK_US = 1_300_000  # a device corrects its clock only when it is over a second out
_JITTER_PERIODS = 2.5  # as documented


class Gaps:
    """Those that name one rule of a device."""

    def __init__(self, plant: Plant, name: str, rule: str) -> None:
        found = plant.history.gaps(name, NAME, rule=rule)
        self._spans = [(gap.from_t, gap.to_t) for gap in found]
        self._losses = [(gap.from_t, gap.to_t) for gap in found if gap.reason != "clock"]
        self._estimates = [(gap.from_t, gap.to_t) for gap in found if gap.reason == "clock"]
        self._plant, self._name = plant, name
        self._offsets_us = [*plant.set_backs_us, plant.now.us - 1000 * plant.now_ms]
        self._jumps = plant.aggregator.state.jumps if plant.aggregator else []

    def call_an_estimate(self, t: int) -> bool:
        return any(a <= t <= b for a, b in self._estimates)

    def hold(self, sample: Sample) -> bool:
        """By the clock that it had, or by one that has since been found to be right."""
        times = [sample.stamped_us + sample.redated_us, sample.true_us]
        times += [1000 * sample.steady_ms + offset_us for offset_us in self._offsets_us]
        times += [times[0] + jump.by_us for jump in self._jumps if jump.by_us < 0]
        return any(_covers(self._spans, t) for t in times) or self._mark_its_place(sample)

    def _mark_its_place(self, sample: Sample) -> bool:
        """Where a clock went back, the hole between two stored rows is shorter than the loss.

        A gap must not lie in the future or over good rows, so it can cover only what hole is left.
        """
        index = bisect(self._stored, (sample.steady_ms,))
        if not 0 < index < len(self._stored):
            return False
        (before_ms, before_t), (after_ms, after_t) = self._stored[index - 1 : index + 1]
        if after_ms == sample.steady_ms:  # its own row is there, perhaps at another time
            return _covers(self._losses, after_t)
        for ms, t in (before_ms, before_t), (after_ms, after_t):  # as its neighbours were dated
            moved_us = t + 1000 * (sample.steady_ms - ms)
            if self.call_an_estimate(t) and _covers(self._losses, moved_us):
                return True
        period_us = self._plant.machines[self._name].period_us
        ends = [_covers(self._losses, t, period_us) for t in (before_t, after_t)]
        if after_t - before_t > 1000 * (after_ms - before_ms) - _SLACK_US // 2:
            return False
        return all(ends) if after_t > before_t else any(ends)

    @cached_property
    def _stored(self) -> list[tuple[int, int]]:
        """When each sample that has a row was taken, and the time of that row."""
        samples = self._plant.machines[self._name].samples
        rows = self._plant.history.rows(NAME, "raw", device=self._name)
        return sorted((samples[row["lo"]].steady_ms, t) for t, row in rows)


def _covers(spans: list[tuple[int, int]], t: int, more_us: int = 0) -> bool:
    return any(a - _SLACK_US - more_us <= t <= b + _SLACK_US + more_us for a, b in spans)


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
                lost = _later(before, us)
                # A new start knows of no earlier silence, and waits as long again.
                is_new = any(
                    0 <= lost.steady_ms - at <= sensor.patience_ms for at in sensor.starts_ms
                )
                # A reading may be this late, so a loss that begins by then need not reach back.
                jitter_us = _JITTER_PERIODS * sensor.period_us
                is_early = us < jitter_us and gaps.hold(_later(before, int(jitter_us)))
                if not (
                    is_new or gaps.hold(lost) or (is_early and before.stretch != after.stretch)
                ):
                    yield f"{name} had no sample {us} µs after {before}, and no gap says why"
                    break


def _later(sample: Sample, us: int) -> Sample:
    moved = replace(sample, stamped_us=sample.stamped_us + us, true_us=sample.true_us + us)
    return replace(moved, steady_ms=sample.steady_ms + us // 1000)


def _check_extent(plant: Plant, name: str) -> Iterator[str]:
    """No row lies well inside a gap which says that its readings were never made or sent."""
    times = [t for t, _ in plant.history.rows(NAME, "raw", device=name)]
    for gap in plant.history.gaps(name, NAME, rule="raw"):
        inside = [t for t in times if gap.from_t + _SLACK_US < t < gap.to_t - _SLACK_US]
        if inside and gap.reason in ("sensor", "outbox"):
            yield f"{name} has {len(inside)} good rows inside {gap}"
