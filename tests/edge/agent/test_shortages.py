"""A board that runs out of heap or stack says so, keeps its plans, and goes on."""

from itertools import pairwise

import pytest

from tests.edge.agent.bench import DEVICE, Bench
from wellhead.edge.agent.health import Health
from wellhead.edge.agent.keeper import Keeper
from wellhead.edge.engine.core import Engine

SHORTAGES = [(MemoryError(), "heap"), (RuntimeError("maximum recursion depth exceeded"), "stack")]
COUNT = "r = tick |> window all {n: count()} |> store"


def short_of(monkeypatch, error, fits=0):
    """Only plans of `fits` outputs or fewer find room."""

    def cramped(plan, *rest):
        if len(plan["outputs"]) > fits:
            raise error
        return Engine(plan, *rest)

    monkeypatch.setattr("wellhead.edge.agent.plans.Engine", cramped)


@pytest.mark.parametrize(("error", "lack"), SHORTAGES)
def test_a_plan_that_finds_no_room_says_so_and_starts_later(monkeypatch, error, lack):
    bench = Bench(heap=240_000)
    bench.push(COUNT)
    short_of(monkeypatch, error, fits=1)
    bench.push(COUNT + "\nq = tick |> take 1 |> store")
    bench.run(2500)
    assert f"ran out of {lack}" in bench.status()["refused"]["reason"]
    assert bench.heartbeat["counters"][f"out_of_{lack}"] == 2
    monkeypatch.undo()
    bench.run(2000)
    assert "refused" not in bench.status() and bench.status()["generation"] == 2
    assert len(bench.column()) == 1 and bench.column("n")[:400] == list(range(1, 401))


@pytest.mark.parametrize(("error", "lack"), SHORTAGES)
def test_a_saved_plan_that_finds_no_room_is_kept_and_is_no_damage(monkeypatch, error, lack):
    bench = Bench(heap=240_000)
    bench.push(COUNT)
    saved = dict(bench.disk)
    short_of(monkeypatch, error)
    bench.start()
    bench.run(500)
    assert f"ran out of {lack}" in bench.status()["refused"]["reason"]
    assert bench.disk == saved and "damaged_files" not in bench.heartbeat["counters"]
    monkeypatch.undo()
    bench.results.clear()
    bench.run(2000)
    assert bench.column("n")[:3] == [1, 2, 3] and "refused" not in bench.status()


@pytest.mark.parametrize(("error", "lack"), SHORTAGES)
def test_a_plan_that_runs_out_of_room_starts_again_after_a_gap(monkeypatch, error, lack):
    bench = Bench(heap=240_000)
    bench.push("r = tick |> store")
    bench.run(500)
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "push_block", lambda *_: (_ for _ in ()).throw(error))
        bench.run(100)
    assert f"ran out of {lack}" in bench.status()["failed"]
    bench.run(2000)
    times = [t for _, t, _ in bench.results]
    ((before, after),) = [(a, b) for a, b in pairwise(times) if b - a > 10_000]
    assert "failed" not in bench.status() and {gap.reason for gap in bench.gaps} == {"failed"}
    assert before <= bench.gaps[0].from_us < before + 10_000
    assert after - 10_000 <= bench.gaps[-1].to_us <= after


def no_heap(*_):
    raise MemoryError


def run_short(bench, monkeypatch, owner, method, ms=20):
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, no_heap)
        bench.run(ms)


def test_values_that_wait_for_room_bring_their_stopped_plan_back(monkeypatch):
    bench = Bench(heap=240_000)
    plan = bench.push("param k = 1\nr = tick |> map {value: k} |> store")["plan"]
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "set_values", no_heap)
        values = {"params": {"k": 2}, "devices": {DEVICE: {}}}
        bench.send("values", policy="p", digest=plan["digest"], values=values, revision="r2")
        bench.run(50)
    bench.run(6000)
    assert bench.column()[-1] == 2 and bench.status()["revision"] == "r2"
    assert not {"refused", "failed"} & set(bench.status())


def test_an_alarm_outlasts_its_policy_running_out_of_heap(monkeypatch):
    bench = Bench(heap=240_000)
    bench.push("a = tick |> alarm when value > 5 and value < 20 clear value < 0 |> store")
    bench.run(6000)
    digests, saved = bench.status()["alarms"], dict(bench.disk)
    run_short(bench, monkeypatch, Engine, "advance")
    bench.run(6000)
    assert digests["a"] and bench.status()["alarms"] == digests and bench.disk == saved


def test_the_pause_grows_only_while_shortages_follow_each_other(monkeypatch):
    bench = Bench(heap=240_000)
    bench.push(COUNT)
    pauses_ms = []
    for calm_ms in 1500, 2500, 40_000, 0:
        run_short(bench, monkeypatch, Engine, "advance")
        pauses_ms.append(bench.agent.policies["p"].pause_ms)
        bench.run(calm_ms, 100)
    assert pauses_ms == [1000, 2000, 4000, 1000]


def test_samples_reach_the_rules_though_their_health_found_no_heap(monkeypatch):
    bench = Bench(heap=240_000)
    bench.push("r = tick |> store")
    bench.run(200)
    run_short(bench, monkeypatch, Health, "saw", 50)
    bench.run(1000)
    assert bench.column()[:100] == list(range(100))


def test_a_plan_that_cannot_be_saved_yet_holds_up_one_turn_only(monkeypatch):
    bench = Bench(heap=240_000)
    with monkeypatch.context() as patch:
        patch.setattr(Keeper, "record_of", no_heap)
        with pytest.raises(MemoryError):
            bench.push(COUNT)
            bench.run(100)
        bench.run(2000)
    assert bench.column("n") and not bench.disk
    bench.run(4000)
    assert [name[:5] for name in bench.disk] == ["plan-"]


def test_turns_that_keep_finding_no_heap_stop_the_largest_policy_for_a_while():
    bench = Bench(heap=240_000)
    bench.push(COUNT)
    bench.push("big = tick |> window 100 every 1 {value: median(value)} |> store", "q")
    for pause_ms in [3000] * 5 + [20] * 4:
        assert "failed" not in bench.status("q")
        bench.run(pause_ms)
        bench.agent.plans.make_room()
    bench.run(100)
    assert "out of heap" in bench.status("q")["failed"] and "failed" not in bench.status()
