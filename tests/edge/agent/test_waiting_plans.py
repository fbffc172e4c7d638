"""A plan that waits for heap is not forgotten, and a board restarts only while one is stuck."""

import pytest

from tests.edge.agent.bench import Bench, planned

FIRST, LARGE = (f"a = tick |> window {n}00ms {{n: count()}} |> store" for n in (1, 3))


@pytest.fixture
def bench():
    bench = Bench(heap=160_000)
    bench.push(FIRST)
    plans, engine = bench.agent.plans, bench.agent.plans._engine
    bench.too_large = planned(LARGE)["plan"]["digest"]

    def fitted(plan, *rest):
        if plan["digest"] == bench.too_large:
            raise MemoryError
        return engine(plan, *rest)

    plans._engine = fitted
    return bench


def gives_rows(bench):
    bench.run(20_000, 100)
    count = len(bench.results)
    bench.run(1000, 100)
    return len(bench.results) > count


def test_a_refused_push_leaves_the_plan_that_was_waiting(bench):
    bench.agent.policies["p"].fail(MemoryError())
    bench.push("a = tick |> actuate nothing = true")
    assert gives_rows(bench)


def test_a_plan_that_stops_while_a_larger_one_waits_runs_again(bench):
    bench.push(LARGE)
    bench.agent.policies["p"].fail(MemoryError())
    assert gives_rows(bench)


@pytest.mark.parametrize("had_another", [False, True])
def test_a_restart_is_wanted_only_after_other_plans_and_while_it_is_stuck(bench, had_another):
    if had_another:
        bench.send("remove", policy="p")
        bench.run(100)
    bench.push(LARGE)
    bench.run(10_000, 100)
    assert bench.agent.plans.wants_restart == had_another
    bench.too_large = None
    assert gives_rows(bench) and not bench.agent.plans.wants_restart
