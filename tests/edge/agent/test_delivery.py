"""Nothing is lost in silence and nothing arrives twice, whatever the link, disk and clock do."""

import random
from itertools import pairwise

import pytest

from tests.edge.agent.bench import START_US, Bench
from wellhead.edge.agent.saves import NewerFormat
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.protocol import cbor

ALL = "r = tick |> store"
ALARM = "a = tick |> alarm when value >= 0 for 3s |> store"


def unbroken(values, at_least):
    return len(values) >= at_least and values == list(range(len(values)))


@pytest.mark.parametrize("heap", [None, 2_000_000])
@pytest.mark.parametrize("seed", range(3))
def test_a_lossy_link_loses_and_repeats_nothing(seed, heap):
    bench, chance = Bench(heap=heap), random.Random(seed)
    bench.push(ALL)
    bench.lost = lambda: chance.random() < 0.3
    bench.run(15_000)
    bench.lost = lambda: False
    bench.run(10_000)
    assert unbroken(bench.column(), 2450)
    assert bench.gaps == []
    assert bench.agent.counters["resends"] > 0


def test_a_result_leaves_within_250_ms():
    bench = Bench(lambda: {"tick": Counter(1)})
    bench.push(ALL)
    while not bench.results:
        bench.run(10)
    assert bench.now_us - bench.results[0][1] <= 250_000


def test_a_full_outbox_reports_what_it_dropped_and_keeps_the_alarm():
    bench = Bench(outbox_bytes=4000)
    bench.agent.disconnect()
    bench.push(ALL + "\n" + ALARM)
    bench.run(20_000)
    bench.agent.connect()
    bench.run(1000)
    values = bench.column()
    assert bench.column("active") == [True]
    assert {gap.reason for gap in bench.gaps} == {"outbox"}
    assert len(values) - 1 + sum(gap.results for gap in bench.gaps) == values[-1] + 1
    first_us = bench.results[-1][1] - values[-1] * 10_000
    for value in set(range(values[-1])) - set(values):
        assert any(g.from_us <= first_us + value * 10_000 <= g.to_us for g in bench.gaps)


def test_a_pi_drains_the_frames_of_earlier_boots_first():
    bench = Bench()
    bench.push(ALL)
    bench.agent.disconnect()
    bench.run(3000)
    bench.now_us += 5_000_000
    bench.start(connected=False)
    bench.run(1000)
    bench.agent.connect()
    bench.run(1000)
    values = bench.column()
    second = values.index(0, 1)
    assert unbroken(values[:second], 280) and unbroken(values[second:], 170)
    (gap,) = bench.gaps
    assert gap.reason == "restart"
    assert bench.results[second - 1][1] <= gap.from_us < gap.to_us <= bench.results[second][1]
    assert not [name for name in bench.disk if name.startswith("frame")][2:]


def test_a_pi_sends_no_frame_that_is_not_on_disk():
    bench = Bench()
    bench.push(ALL)
    bench.disk_full, before = True, list(bench.results)
    bench.run(2000)
    assert bench.results == before
    bench.disk_full = False
    bench.run(500)
    assert unbroken(bench.column(), 200)


def test_an_update_and_a_restart_during_the_wait_give_one_alarm_on_time():
    bench = Bench()
    bench.push("a = tick |> alarm when value >= 0 for 20s |> store")
    bench.run(3000)
    bench.push("a = tick |> alarm when value >= 0 for 20s |> store\nb = tick |> take 1 |> store")
    bench.run(7000)
    bench.start()
    bench.run(20_000)
    ((t,),) = [(t,) for _, t, record in bench.results if "active" in record]
    assert t - START_US == pytest.approx(20_000_000, abs=30_000)


def test_a_board_tells_an_alarm_that_a_power_cut_kept_from_leaving():
    bench = Bench(heap=240_000)
    bench.push("a = tick |> alarm when value > 50 clear value < 0 |> store")
    bench.agent.disconnect()
    bench.run(2000)
    bench.start()
    bench.run(300)
    assert bench.column("active") == [True]
    assert [(gap.reason, gap.from_us) for gap in bench.gaps] == [("restart", None)]


def test_a_chattering_alarm_does_not_wear_the_flash():
    bench = Bench(heap=2_000_000)
    bench.push("a = tick |> alarm when value % 14 < 7 |> store")
    bench.run(30_000)
    assert len(bench.column("active")) > 400
    assert 1 <= sum(name.startswith("state") for name in bench.writes) <= 8


def test_results_from_before_the_clock_was_set_are_dated_afterwards():
    bench = Bench(heap=2_000_000)
    bench.push(ALL)
    bench.run(500)
    booted_us = bench.now_us
    bench.start(wall_us=0, connected=False)
    bench.results.clear()
    bench.run(5000)
    bench.agent.connect()
    bench.run(2000)
    assert unbroken(bench.column(), 650)
    for _, t, record in bench.results:
        assert t == pytest.approx(booted_us + record["value"] * 10_000, abs=25_000)


def test_output_goes_on_through_steps_of_the_clock():
    bench = Bench()
    bench.push("r = tick |> window 1s fill {n: count()} |> store")
    for hours in (6, -1):
        bench.now_us += hours * 3_600_000_000
        bench.run(10_000)
        assert bench.now_us - bench.results[-1][1] < 1_300_000
    assert 18 <= len(bench.results) <= 22
    assert bench.agent.counters["clock_steps"] == 2


def test_drift_is_corrected_without_a_jump():
    bench = Bench()
    bench.push(ALL)
    bench.now_us -= 30_000
    bench.run(10_000)
    assert abs(bench.agent.clock.now_us - bench.now_us) <= 2000
    assert {b[1] - a[1] for a, b in pairwise(bench.results)} == {10_000}


def test_flush_brings_an_empty_frame_once_progress_is_there():
    bench = Bench()
    bench.push("r = tick |> filter value < 0 |> store")
    until = bench.now_us + 500_000
    bench.send("flush", until=until)
    bench.run(520)
    assert bench.frames[-1].progress_us == until
    assert [part.results for part in bench.frames[-1].parts] == [[]]


def test_a_long_stall_is_a_reported_gap():
    bench = Bench(lambda: {"tick": Counter(10_000)}, poll_samples=1000)
    bench.push("r = tick |> window 1s {n: count()} |> store")
    bench.run(60_000, step_ms=60_000)
    bench.run(3000)
    (gap,) = bench.gaps
    assert gap.reason == "overrun" and gap.to_us - gap.from_us > 59_000_000
    assert bench.column("n")[-1] == 10_000


def test_a_newer_saved_format_is_refused_and_a_damaged_one_counted():
    bench = Bench()
    bench.disk["plan-0"] = b"\xff"
    bench.start()
    assert bench.agent.counters["damaged_files"] == 1
    bench.disk["plan-0"] = cbor.dumps({"format": 2})
    with pytest.raises(NewerFormat, match="format 2"):
        bench.start()
