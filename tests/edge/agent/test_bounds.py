"""A window holds all of its samples, or is refused, or gives null."""

import math

import pytest

from tests.edge.agent.bench import Bench
from wellhead.edge.agent.driver import Even
from wellhead.edge.micropython.drivers.counter import Counter


class Sine(Even):
    fields = ("value",)

    def take(self, field, number, count, stride):
        return [math.sin(math.tau * n / 16) * 0.5**0.5 for n in range(number, number + count)]


def test_a_window_is_sized_by_its_streams_rate():
    bench = Bench(lambda: {"s": Sine(1024)}, heap=3 << 20)
    bench.push("a = s |> set {x: value}\nr = a |> window 1s {b: band(x, 10, 500)} |> store")
    bench.run(3500)
    assert bench.column("b")[1:] == [pytest.approx(0.5, abs=1e-3)] * 2
    assert bench.status()["counters"] == {}


@pytest.mark.parametrize("window", ["1s {m: median(value)}", "1s every 1 {m: mean(value)}"])
def test_one_that_does_not_fit_is_refused_with_the_figures(window):
    bench = Bench(lambda: {"tick": Counter(5000)}, heap=800_000)
    bench.push(f"r = tick |> window {window} |> store")
    assert "a window of `r` holds 5007 samples" in bench.status()["refused"]["reason"]


def test_nor_may_a_param_make_it_too_long():
    bench = Bench(lambda: {"tick": Counter(1000)}, heap=400_000)
    text = "param span = 200ms\nr = tick |> window span {m: median(value)} |> store"
    fields = bench.push(text)
    values = fields["values"] | {"params": {"span": 60_000}}
    bench.send("values", policy="p", digest=fields["plan"]["digest"], values=values)
    bench.run(1000)
    assert "holds 60003 samples" in bench.status()["refused"]["reason"]
    assert len(bench.column("m")) >= 3


@pytest.mark.parametrize(
    "aggregate",
    [
        "median(value)",
        "quantile(value, 0.9)",
        "collect(value)",
        "band(value, 1, 9)",
        "distinct(value)",
        "top(value, 2)",
    ],
)
def test_an_aggregate_that_lost_values_is_null_and_the_others_stand(aggregate):
    bench = Bench(lambda: {"tick": Counter(500)}, heap=1 << 20)
    rule = f"window 1s {{x: {aggregate}, n: count()}}"
    bench.push(f"r = tick |> filter value < 1000 or value % 5 == 0 |> {rule} |> store")
    bench.run(4500)
    rows = [record for _, _, record in bench.results]
    assert [(row["n"], row["x"] is None) for row in (rows[1], rows[3])] == [
        (500, True),
        (100, False),
    ]


def test_a_sliding_window_is_null_until_what_it_dropped_has_slid_out():
    bench = Bench(lambda: {"tick": Counter(500)}, heap=1 << 20)
    rule = "window 1s every 1 {n: count()}"
    bench.push(f"r = tick |> filter value < 400 or value % 5 == 0 |> {rule} |> store")
    bench.run(3000)
    times = [t for _, t, _ in bench.results]
    for _, t, record in bench.results:
        true = sum(t - 1_000_000 < other <= t for other in times)
        assert record["n"] == (true if true <= 256 else None)
    assert None in bench.column("n")
