"""What a device saves: all that a restart needs, at a cost that follows what has changed."""

import random
from collections import Counter as Tally

import pytest

from tests.edge.agent.bench import Bench
from tests.edge.agent.works import Works
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.protocol import alarms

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
