"""What seeds have found, as short stories: a seed's own changes whenever the product does."""

from contextlib import closing
from functools import partial

import pytest

from tests.edge.agent.bench import Bench
from wellhead.edge.agent.clock import Clock
from wellhead.edge.agent.settings import Settings
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.simulator.virtual.site import Site


def test_an_alarm_that_a_step_back_hides_is_told_again():
    text = "a = tick |> alarm when value > 1000 and value < 1800 |> store"
    bench = Bench()
    bench.push(text)
    bench.run(10_500)
    bench.now_us -= 20_000_000
    bench.run(6000)
    bench.push(f"{text}\nother = tick |> filter value < 0 |> store")
    bench.run(20_000)
    told = [(t, record["active"]) for _, t, record in bench.results if "active" in record]
    assert [active for _, active in told] == [False, True, False, False]
    assert told[2][0] < told[1][0] <= told[3][0]


@pytest.mark.parametrize("undo", ["push", "remove"])
def test_a_change_undone_before_the_device_has_reported_it(tmp_path, undo):
    text = "r = tick |> store"
    with closing(Site(tmp_path)) as site:
        agent = site.add_device("a", {}, lambda: {"tick": Counter(1)}).agent
        digest = site.aggregator.push("p", text, {}, "test", site.now)["version"]
        site.run(2000)
        if undo == "push":
            site.aggregator.push("p", "other = tick |> store", {}, "test", site.now)
        else:
            site.aggregator.remove("p", "test", site.now)
        site.run(1)
        site.aggregator.push("p", text, {}, "test", site.now)
        site.run(12_000)
        assert agent.policies["p"].digest == digest and agent.policies["p"].engine


def test_a_restart_on_a_clock_that_is_ahead_and_then_set_back():
    bench = Bench()
    bench.push("a = tick |> alarm when value < 700 |> store")
    bench.run(8000)
    bench.start(connected=False)
    bench.run(500)
    bench.now_us -= 5_000_000
    bench.agent.connect()
    bench.run(400)
    [gap] = bench.gaps
    assert gap.from_us < gap.to_us
    bench.run(5500)
    assert max((t, record["active"]) for _, t, record in bench.results)[1] is True


@pytest.mark.parametrize("damaged", [None, "clock"])
def test_a_start_is_told_in_its_first_frame_though_a_window_closes_as_plans_load(damaged):
    bench = Bench()
    bench.push("a = tick |> window 2s {n: count()} |> store")
    bench.push("b = tick |> window 2s {n: count()} |> store", name="q")
    bench.run(6500)
    if damaged:
        bench.disk[damaged] = bench.disk[damaged][:-3]
    bench.now_us += 5_000_000
    bench.start()
    bench.run(1000)
    first = next(frame for frame in bench.frames if frame.origin == 2)
    assert [gap.reason for gap in first.gaps] == ["damaged" if damaged else "restart"]
    assert first.gaps[0].plans == (None if damaged else ["p", "q"])


def test_a_clock_that_is_set_back_after_a_silence_is_not_left_ahead():
    clock = Clock(3_600_000_000)
    clock.run_to(9000)
    assert clock.correct(sent_us=9_000_000, echoed_tick_ms=1000) == -3_600_000_000


def test_a_state_from_a_clock_that_was_ahead_is_not_used_without_the_saved_time():
    bench = Bench()
    bench.push("a = tick |> window 2s {n: count()} |> store")
    bench.run(6500)
    bench.disk["clock"] = bench.disk["clock"][:-3]
    bench.now_us -= 3_600_000_000
    bench.start()
    bench.run(5000)
    assert bench.now_us - 2_500_000 < bench.results[-1][1] <= bench.now_us


def test_a_real_agents_gap_at_a_bound_is_stored_once(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "wellhead.simulator.virtual.site.Settings", partial(Settings, heap_bytes=1 << 20)
    )
    with closing(Site(tmp_path)) as site:
        site.add_device("a", {}, lambda: {"tick": Counter(100)})
        text = "r = tick |> dedupe value within 10s |> store"
        site.aggregator.push("p", text, {}, "test", site.now)
        site.run(12_000)
        assert [(gap.reason, gap.is_open) for gap in site.history.gaps()] == [("bound", True)]
