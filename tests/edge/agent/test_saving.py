"""What a device saves: all that a restart needs, at a cost that follows what has changed."""

import random
from collections import Counter as Tally

import pytest

from tests.edge.agent.bench import Bench, planned
from tests.edge.agent.works import Works
from wellhead.cloud.language import compile_policy
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.protocol import alarms, cbor
from wellhead.protocol.plugins import Plugins

LARGE = {
    "session": "m = tick |> window session 1h {m: median(value)} |> store",
    "sliding": "m = tick |> window 1h every 1 {m: max(value)} |> filter m < 0 |> store",
    "keys": "m = tick |> by device, value |> window all {n: count()} |> filter n < 0 |> store",
}


class Measured(Bench):
    written = 0

    def run(self, ms, step_ms=50):
        for _ in range(-(-ms // step_ms)):
            self.writes.clear()
            super().run(step_ms, step_ms)
            self.written += sum(len(self.disk[name]) for name in self.writes)


@pytest.mark.parametrize("rule", LARGE)
def test_a_pi_writes_little_more_than_its_new_data(rule):
    bench = Measured(lambda: {"tick": Counter(500)})
    bench.push("now = tick at 10Hz |> store\n" + LARGE[rule])
    bench.run(30_000)
    state_bytes = max(len(data) for name, data in bench.disk.items() if name.startswith("state"))
    assert bench.written < 1_000_000 + 8 * state_bytes < 150 * state_bytes
    bench.send("remove", policy="p")
    bench.run(1000)
    assert {name.split("-")[0] for name in bench.disk} <= {"clock", "frame"}


@pytest.mark.parametrize("seed", range(6))
def test_a_large_state_comes_back_as_of_the_last_frame(seed):
    chance = random.Random(seed)
    bench = Bench(lambda: {"tick": Counter(200)})
    text = "param k = 1\nraw = tick |> store\nr = tick |> window 1500 {all: collect(value * k)}"
    fields = bench.push(text + " |> store")
    for turn in range(8):
        bench.run(chance.randrange(100, 6000))
        if turn == 3:
            values = fields["values"] | {"params": {"k": 1.0}}
            bench.send("values", policy="p", digest=fields["plan"]["digest"], values=values)
            bench.run(chance.randrange(10, 900))
        bench.start()
    bench.run(9000)
    collected = [value for window in bench.column("all") for value in window]
    assert len(collected) >= 3000 and collected == bench.column()[: len(collected)]


ALARM = "hot = s |> alarm when value > 60 clear value < 50 |> store"


def test_a_board_that_loses_power_just_after_a_raise_keeps_it():
    works = Works(240_000)
    works.push(ALARM)
    for value, ms in (10, 3000), (99, 200), (55, 100):
        works.set(value, ms)
    works.start()
    works.run(6000)
    assert works.column("active") == [False, True, True]
    assert works.status()["alarms"] == {"hot": alarms.digest([["press-1"]])}


@pytest.mark.parametrize("flaps", range(20, 26))
def test_one_that_keeps_changing_spares_the_flash_and_never_comes_back_wrong(flaps):
    works = Works(240_000)
    works.push(ALARM)
    for flap in range(flaps):
        works.set(99 if flap % 2 else 10, 1000)
    works.set(55, 100)
    last = works.column("active")[-1]
    assert Tally(name[:5] for name in works.writes)["state"] <= 8
    works.start()
    works.run(3000)
    assert works.column("active")[-1] == last


def test_alarms_are_told_again_when_the_aggregator_asks():
    works = Works()
    works.push(ALARM)
    works.run(200)
    works.set(99, 500)
    works.send("ask", id=1, question="restate", policy="p")
    works.run(500)
    assert works.column("active") == [False, True, True]


def test_a_record_that_cannot_be_read_is_a_gap():
    bench = Bench()
    bench.push("r = tick |> window all {n: count()} |> store")
    bench.run(500)
    bench.disk |= {name: b"\xff" for name in bench.disk if name.startswith("state")}
    bench.start()
    bench.run(500)
    assert [gap.reason for gap in bench.gaps] == ["damaged"]


def journaled(bench):
    """Runs until a large state has some records of events behind it, and gives their names."""
    bench.run(11_000, 100)
    while len(names := sorted(name for name in bench.disk if name.startswith("events"))) < 4:
        bench.run(100, 100)
    return names


def test_a_missing_plug_in_stops_one_policy_and_its_state_waits_for_it():
    plugins = Plugins(functions={"twice": lambda x: 2 * x}, on_device={"twice"})
    bench = Bench(plugins=plugins)
    bench.push("raw = tick |> store", "q")
    text = "w = tick |> set {v: twice(value)} |> window 1500 {all: collect(v)} |> store"
    plan = compile_policy(text, name="p", plugins=plugins).device_plan
    bench.send("plan", **planned("r = tick |> store") | {"plan": plan})
    journaled(bench)
    bench.settings.plugins = Plugins()
    bench.start()
    bench.run(6000, 100)
    assert "twice" in bench.status()["refused"]["reason"] and bench.status("q")["digest"]
    assert [(gap.reason, gap.policy) for gap in bench.gaps] == [("failed", "p"), ("restart", None)]
    bench.settings.plugins = plugins
    bench.start()
    bench.run(5000, 100)
    (values,) = bench.column("all")
    assert values[:1100] == list(range(values[0], values[0] + 2200, 2))


@pytest.mark.parametrize("which", [0, 2, -1])
@pytest.mark.parametrize("damage", [b"\xff", cbor.dumps({"format": 1, "calls": [b"\x05"]})])
def test_a_damaged_record_of_events_takes_the_state_with_it_and_repeats_nothing(which, damage):
    bench = Bench()
    bench.push(LARGE["session"] + "\nr = tick |> window 100ms {n: count()} |> store")
    name = journaled(bench)[which]
    bench.disk[name] = damage
    bench.start()
    assert not [name for name in bench.disk if name.startswith("events")]
    bench.run(1000, 50)
    times = [t for _, t, _ in bench.results]
    assert len(times) == len(set(times)) and [gap.reason for gap in bench.gaps] == ["damaged"]


def test_a_damaged_plan_leaves_no_events_for_its_next_state():
    bench = Bench()
    bench.push(LARGE["session"] + "\nr = tick |> store")
    journaled(bench)
    bench.disk |= {name: b"\xff" for name in bench.disk if name.startswith("plan")}
    bench.start()
    assert not [name for name in bench.disk if name.startswith(("events", "state"))]
