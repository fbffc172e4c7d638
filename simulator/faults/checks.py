"""The promises, as checks of a plant against the truth that its machines remember."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from wellhead.cloud.aggregator import views
from wellhead.simulator.faults.machine import Machine, Sample
from wellhead.simulator.faults.plant import Plant
from wellhead.simulator.reference import Reference

NAME = "plant"
LEASE_MS = 2000
# Every version has these rules, so they keep their state through pushes. Each row says which
# samples it came from. `local` is cut after its filter, and so runs on the aggregator.
STEADY_RULES = """
raw = s |> map {lo: n, hi: n} |> store
each = s |> window 2s {lo: min(n), hi: max(n), k: count(), v: sum(v)} |> store
local = s |> filter hour(ts, "UTC") >= 0 |> window 3s {lo: min(n), hi: max(n), k: count()} |> store
hot = s |> alarm when v > 5 for 1s |> store
"""
_RULES = ("raw", "each", "local")
_LOCAL_US = 3_000_000
_SLACK_US = 1_300_000  # a device corrects its clock only when it is over a second out

Row = tuple[int, dict[str, Any]]


def policy_text(version: int, fleet_rule: str) -> str:
    return f"""param gain = {version % 2 + 1}
stream operator = posted
{STEADY_RULES}{fleet_rule}
mark = s |> window {version + 4} {{version: {version}, gain: gain}} |> store latest
while hot.active and fresh(operator, 3s) lease {LEASE_MS}ms {{
  detail = s |> publish "live/{{device}}" |> actuate fan = true
}}
"""


def _by_reference(name: str, rule: str, stretch: list[Sample]) -> list[Row]:
    # The device makes its windows before they are dated anew, and the aggregator after.
    before = stretch[0].redated_us if rule == "local" else 0
    after = stretch[0].redated_us - before
    rows: list[Row] = []
    text = next(line for line in STEADY_RULES.splitlines() if line.startswith(rule))
    reference = Reference(text, lambda _, t, record: rows.append((t + after, record)))
    records = [{"device": name, "n": sample.n, "v": sample.v} for sample in stretch]
    reference.push("s", [sample.stamped_us + before for sample in stretch], records)
    return rows


def _expected(name: str, samples: list[Sample], period_us: int) -> dict[str, list[Row]]:
    """The reference's rows, without the windows that a restart or a clock step cut into."""
    stretches = [list(part) for _, part in groupby(samples, lambda sample: sample.stretch)]
    expected: dict[str, list[Row]] = {rule: [] for rule in _RULES}
    reached_us = 0  # after a step back, the aggregator's windows up to here have closed
    for stretch in stretches:
        for rule, rows in expected.items():
            rows += [
                (t, record)
                for t, record in _by_reference(name, rule, stretch)
                if rule == "raw" or record["lo"] > stretch[0].n
                if rule != "local" or t - _LOCAL_US > reached_us
            ]
        reached_us = max(reached_us, stretch[-1].stamped_us + stretch[-1].redated_us + period_us)
    return expected


class Gaps:
    def __init__(self, plant: Plant, name: str) -> None:
        # A device that restarts on an earlier clock cannot know how far the other one had come.
        self._spans = [
            (gap.from_t, gap.to_t + (plant.set_back_us if gap.reason == "restart" else 0))
            for gap in plant.history.gaps(device=name)
        ]

    def hold(self, sample: Sample) -> bool:
        times = sample.stamped_us + sample.redated_us, sample.true_us
        return any(a - _SLACK_US <= t <= b + _SLACK_US for a, b in self._spans for t in times)


def check_rows(plant: Plant, name: str, settled: int) -> Iterator[str]:
    """No row is wrong or there twice, and the first `settled` samples are accounted for."""
    samples, gaps = plant.machines[name].samples, Gaps(plant, name)
    if any(gap.reason == "missing" for gap in plant.history.gaps(device=name)):
        yield f"{name}: frames that were acknowledged are missing, though nothing was restored"
    for rule, rows in _expected(name, samples, plant.machines[name].period_us).items():
        stored = list(plant.history.rows(NAME, rule, device=name))
        twice = [lo for lo, count in Counter(r["lo"] for _, r in stored).items() if count > 1]
        if twice:
            yield f"{name}: `{rule}` has the rows of samples {twice[:5]} twice"
        found = {record["lo"]: (t, record) for t, record in stored}
        for t, record in rows:
            span = samples[record["lo"] : record["hi"] + 2]
            got = found.get(record["lo"])
            if got == (t, record) or record["hi"] >= settled:
                continue
            if (got and rule == "raw") or not any(map(gaps.hold, span)):
                yield f"{name}: `{rule}` needs {(t, record)} but has {got}, and no gap says why"
                break


def is_quiet(plant: Plant) -> bool:
    """Nothing is delayed or unsent and all looks right, so that the last checks need not wait."""
    return plant.now_ms > plant.delayed_until_ms and not any(
        len(machine.agent.outbox.frames) > 1 or any(check_settled(plant, name))
        for name, machine in plant.machines.items()
    )


def check_settled(plant: Plant, name: str) -> Iterator[str]:
    aggregator, machine = plant.aggregator, plant.machines[name]
    assert aggregator
    desired = aggregator.deployment(NAME)
    running = machine.agent.policies.get(NAME)
    if not (desired.policy and running and running.digest == desired.policy.digest):
        yield f"{name} does not run the desired version"
    elif desired.hub and running.engine.values != desired.hub.values(name):
        yield f"{name} does not have the desired params"
    shown = views.latest(aggregator, NAME, "hot", plant.history.latest(NAME, "hot", None, name))
    if [record["active"] for record in shown] != [machine.hot]:
        yield f"{name}: its alarm is {machine.hot}, but is shown as {shown}"
    elif shown[0]["_stale"]:
        yield f"{name} is shown as stale, long after the faults: {shown[0]['_stale_reason']}"


class LeaseWatch:
    """Looks at each instant for work that has outlived its lease."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.lent_work = 0

    def check(self) -> Iterator[str]:
        plant = self._plant
        busy = {message.topic.rpartition("/")[2] for message in plant.published}
        plant.published.clear()
        for name, machine in plant.machines.items():
            if name in busy or machine.fan.on:
                self.lent_work += 1
                yield from self._check_busy(name, machine, name in busy)

    def _check_busy(self, name: str, machine: Machine, published: bool) -> Iterator[str]:
        unlent_ms = self._plant.now_ms - self._plant.lent_ms.get(name, 0)
        if unlent_ms > LEASE_MS + 300:  # looks are 100 ms apart, and clocks drift
            what = "published detail" if published else "runs its fan"
            yield f"{name} {what} {unlent_ms} ms after its lease was last wanted"
        policy = machine.agent.policies.get(NAME)
        if machine.fan.on and not (policy and policy.leases):
            yield f"{name} runs its fan with no rule that drives it"
