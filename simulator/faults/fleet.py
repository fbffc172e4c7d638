"""A fleet-wide window counts no sample twice or in the wrong place, and leaves none out unsaid."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from wellhead.cloud.model.rows import EVERY_DEVICE
from wellhead.simulator.faults.gaps import Gaps
from wellhead.simulator.faults.machine import Machine
from wellhead.simulator.faults.plant import Plant
from wellhead.simulator.faults.policies import NAME
from wellhead.simulator.faults.sensors import Sample

_WINDOW_US = 2_000_000
# Each sample has a bit, so a sum says which of them a window took. Devices send their own totals
# for the first rule, and every event for the second.
RULES = (
    "fleet = s |> by all |> window 2s {k: count(), bits: sum(bit)} |> store",
    "fleet = s |> by all |> window 2s {k: count(), bits: sum(bit), middle: median(n)} |> store",
)


def _window(sample: Sample, earlier_us: int = 0) -> int:
    t = sample.stamped_us + sample.redated_us - earlier_us
    return t - t % _WINDOW_US + _WINDOW_US


def _cut_into(machine: Machine, stored: set[int]) -> set[int]:
    """The windows that it made on another clock, or had open at a restart or a step."""
    found = {_window(s, by) for s in machine.samples if s.redated_us for by in (0, -_WINDOW_US)}
    unsaved = [sample for sample in machine.samples if sample.unsaved_us]
    found |= {
        _window(s, by) for s in unsaved for by in (0, -s.unsaved_us, -s.unsaved_us - _WINDOW_US)
    }
    # An open window moves with a step, which no later sample shows if the sensor is silent.
    found |= {t - t % _WINDOW_US + _WINDOW_US for t in machine.stepped_to_us}
    saved = None  # the last sample of which its saved state knows
    for before, after in pairwise(machine.samples):
        saved = before if before.n in stored else saved
        if before.stretch != after.stretch:
            found |= {_window(before), _window(after), _window(after, machine.period_us)}
            passed_us = 1000 * (after.steady_ms - before.steady_ms)
            step_us = after.stamped_us - before.stamped_us - passed_us
            found |= {_window(before, by - step_us) for by in (-_WINDOW_US, 0)}  # it moved along
            # A window that was saved is dated anew with the others.
            for last in (before, saved or before) if after.redated_us else ():
                found |= {
                    _window(last, by - after.redated_us) for by in (-_WINDOW_US, 0, _WINDOW_US)
                }
    return found


def check_fleet(plant: Plant, settled: Mapping[str, int]) -> Iterator[str]:
    rows = list(plant.history.rows(NAME, "fleet"))
    found = {t: int(row["bits"]) for t, row in rows}
    unsure, missing = set(), []
    moved_back = {  # with the aggregator's clock, as a gap says
        t
        for gap in plant.history.gaps(EVERY_DEVICE, NAME, rule="fleet")
        for t in found
        if (gap.device, gap.reason) == (EVERY_DEVICE, "clock")
        if gap.from_t <= t <= gap.to_t + _WINDOW_US
    }
    if twice := {t for t, n in Counter(t for t, _ in rows).items() if n > 1} - moved_back:
        yield f"`fleet` has windows twice: {sorted(twice)[:3]}"
    for name, machine in plant.machines.items():
        raw = list(plant.history.rows(NAME, "raw", device=name))
        gaps = Gaps(plant, name, "fleet")
        cut = _cut_into(machine, {row["lo"] for _, row in raw}) | moved_back
        windows: dict[int, list[Sample]] = defaultdict(list)
        estimates = {row["lo"]: t for t, row in raw if gaps.call_an_estimate(t)}
        for sample in machine.samples:
            if sample.n not in estimates:
                windows[_window(sample)].append(sample)
                continue
            # It counts where its row was put. A device's own totals are moved off the grid whole.
            moved = replace(sample, stamped_us=estimates[sample.n], redated_us=0)
            windows[_window(moved)].append(moved)
            if not any("middle" in row for _, row in rows[:1]):
                cut |= {_window(moved, by) for by in (-_WINDOW_US, 0, _WINDOW_US)}
        for t in sorted(windows.keys() | found.keys() | cut):
            samples, taken = windows[t], found.get(t, 0) & machine.bits
            bits = {sample.bit for sample in samples}
            if t in cut or len(bits) < len(samples):  # or its clock went over this time twice
                unsure.add(t)
            elif taken & ~sum(bits):
                yield f"{name}: `fleet` at {t} counts a sample that is not of that window"
            elif any(s.n < settled[name] and not taken & s.bit for s in samples):
                missing += [] if any(map(gaps.hold, samples)) else [(name, t)]
    for t, row in rows:
        if t not in unsure and found[t].bit_count() != row["k"]:
            yield f"`fleet` at {t} counts a sample twice: {row}"
    if missing:
        yield f"`fleet` lacks {len(missing)} parts, from {missing[:9]}, and no gap says why"
