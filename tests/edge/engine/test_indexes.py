"""Indexes of long windows and patterns: they change no result, and the work grows with the rows."""

import json
import sys
import weakref
from random import Random

import pytest

from tests.edge.engine.test_engine import SECOND, feed, start
from wellhead.edge.engine import matching, ranked
from wellhead.edge.engine.indexes import Indexed
from wellhead.protocol import cbor

NO_INDEX = 10**9
ODD = [None, True, "3", "03", "x", "y", 3.0, -0.0, 0.1, 2**60, 2**60 + 1, 2.0**60, -1e300, [3]]
LINKS = [
    "v > @.v + 3",
    "v <= @.v * -2",
    "v < @.v",
    "v - @.v >= k",
    "abs(v - @.v) > 6",
    "abs(v - @.v) < 1",
    "v / @.v > 2",
    "v * @.w < -9",
    "w == @.w",
    "v == @.w + 1",
    "w != @.w",
    "w == @.w and v > @.v",
    "(v > @.v + 7 or w < @.w - 1)",
    "(v > @.v + 7 or w == @.w)",
    "not (v > @.v)",
    "(v + @.v) % 5 == 0",
    "ts - @.ts > 20",
    "ts <= @.ts + 3",
    "ts != @.ts",
    "@.v > 2",
]


def a_pattern(rng):
    ordered, steps, single, fields = rng.random() < 0.75, [], [], []

    def condition(readable):
        parts = [rng.choice(["true", "e != 0", "e == 1", "e == 2", "e < 2"])]
        if readable and rng.random() < 0.75:
            parts.append(rng.choice(LINKS).replace("@", rng.choice(readable)))
        return " and ".join(parts)

    for name in "abc"[: rng.randint(2 - ordered, 3)]:
        repeats = rng.random() < 0.15
        steps.append(f"{'2 ' * repeats}{name}({condition(single if ordered else [])})")
        single += [name] * (not repeats)
        fields.append(f"{name}: collect({name}.n)")
        if ordered and rng.random() < 0.25:
            steps.append(f"no ({condition(single)})")
    text = f"match {(' then ' if ordered else ' and ').join(steps)} within 40ms"
    every = rng.choice(["", "", " every 40ms", " every 15ms", " every 50ms"])
    text += every
    if len(single) > 1 and rng.random() < 0.5:
        one, other = rng.sample(single, 2)
        words = rng.choice([link for link in LINKS if link[0] in "vw"]).split()
        where = " ".join(f"{one}.{word}" if word in ("v", "w") else word for word in words)
        text += " where " + where.replace("@", other)
    options = [rng.choice(["first", "last", "each"]), "reuse", "override w"]
    options += ["once"] * bool(every) + ["deferred"] * bool(every and steps[-1][:2] != "no")
    chosen = " ".join(option for option in options if rng.random() < 0.35)
    return f"{text} {chosen} {{{', '.join(fields)}}}"


def a_window(rng):
    size = rng.choice(["all", "40ms every 1", "size every 1", "size every 2"])
    fields = ["median(v)", "quantile(v, 0.9)", "quantile(w, last(w))", "distinct(v)", "top(w, k)"]
    fields = rng.sample([*fields, "top(v, 99)", "max(v)"], rng.randint(1, 3))
    return f"window {size} {{{', '.join(f'f{n}: {each}' for n, each in enumerate(fields))}}}"


def outcome(stage, seed, count=90):
    """Rows, counts and states, through late events, odd values, restarts and changes."""
    rng = Random(seed)
    text = f"param k = 2\nparam size = 20\nout = s |> by g |> {stage} |> store"
    limits, oddness = (2, rng.choice([9, 1000, 1000])), rng.choice([0, 0.05, 0.4])
    engine, seen, t = start(text, limits), [], 1_700_000_000 * SECOND

    def value(most):
        return rng.choice(ODD) if rng.random() < oddness else rng.randint(-most, most)

    for n in range(count):
        t += rng.choice([0, 1000, 1000, 2500, 4001])
        late = rng.randrange(60_000) * (rng.random() < 0.1)
        key = rng.randrange(3) * (rng.random() < 0.05)
        fields = {"n": n, "g": key, "e": rng.randrange(3), "v": value(5), "w": value(2)}
        feed(engine, (t - late, fields))
        change = rng.randrange(120)
        if change < 2:
            old, engine = engine, start(text, limits)
            seen += [old.rows, dict(old.counters)]
            if change:
                engine.inherit(old)
            else:
                engine.restore(cbor.loads(cbor.dumps(old.snapshot())))
        elif change == 2:
            engine.set_values({"params": {"k": rng.randrange(5), "size": rng.randint(16, 30)}})
        elif change == 3:
            engine.step_clock(SECOND)
            t += SECOND
    seen.append(engine.snapshot())
    engine.advance(t + SECOND)
    seen += [engine.rows, engine.counters]
    for part in seen:
        if type(part) is dict:
            part.pop("wrong_type", None)  # it counts evaluations, and an index saves some
    return json.dumps(seen)  # as text, in which 1 is not 1.0


@pytest.mark.parametrize(("make", "seeds"), [(a_pattern, 40), (a_window, 20)])
def test_an_index_changes_no_row_count_or_saved_state(make, seeds, monkeypatch):
    monkeypatch.setattr(ranked, "BLOCK", 2)
    for seed in range(seeds):
        stage = make(Random(seed))
        monkeypatch.setattr(matching, "_MOST_VISITS", 1000 if seed % 3 else 1)
        monkeypatch.setattr(Indexed, "least", NO_INDEX)
        wanted = outcome(stage, seed)
        monkeypatch.setattr(Indexed, "least", seed % 2 * 6)
        assert outcome(stage, seed) == wanted, f"seed {seed}: {stage}"


def test_ranked_is_a_stable_sort(monkeypatch):
    monkeypatch.setattr(ranked, "BLOCK", 2)
    rng, items, held = Random(1), [], ranked.Ranked([])
    for turn in range(900):
        if items and rng.random() < (0.2, 0.9)[turn // 150 % 2]:
            held.remove(items.pop(0))
        else:
            items.append(rng.choice([int, float])(rng.randrange(30)))
            held.add(items[-1])
        assert repr([held.at(rank) for rank in range(held.size)]) == repr(sorted(items))


def lines_of(work):
    """How many lines of Python it runs."""
    lines = 0

    def trace(*_):
        nonlocal lines
        lines += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return lines


def lines_run(stage, count):
    """For so many rows and then the time for all of them to expire."""
    engine, rng = start(f"out = s |> {stage} |> store"), Random(1)
    events = [(n * 1000, {"id": n, "v": rng.random(), "e": n % 3}) for n in range(count)]
    lines = lines_of(lambda: (feed(engine, *events), engine.advance(9000 * SECOND)))
    assert engine.counters == {}
    return lines


@pytest.mark.parametrize(
    "stage",
    [
        "window 1h every 1 {m: median(v), q: quantile(v, 0.9)}",
        "window 1h every 1 {d: distinct(id), t: top(id, 2)}",
        "window all {t: top(id, 2)}",
        "match a(true) then b(v > a.v + 1) within 1h {}",
        "match a(true) then b(id == a.id) within 1h last {}",
        "match a(true) then b(device != a.device) within 1h each {}",
        "match a(true) and b(true) within 1h where abs(a.v - b.v) > 1 {}",
        "match a(true) then b(id == a.id) then c(true) within 1h {}",
        "match a(true) then b(true) then c(v > b.v + 1) within 1h {}",
        "match a(e == 0) then no (e == 1) then b(e == 2) within 1h {}",
        "match a(true) then no (id == a.id) within 1h {}",
        "match a(true) then b(v < 0) within 1h override id {}",
        "match a(true) then b(id == a.id) within 1h every 1h deferred {}",
        "match a(e == 0) then no (e < 0) then b(e == 1) within 1h every 1h deferred {}",
    ],
)
def test_four_times_the_rows_take_about_four_times_the_work(stage, monkeypatch):
    monkeypatch.setattr(Indexed, "least", 4)
    assert lines_run(stage, 320) < 5.5 * lines_run(stage, 80)


def test_a_search_that_boxes_cannot_help_is_still_cut_short(monkeypatch):
    monkeypatch.setattr("wellhead.edge.engine.candidates.BUDGET", 500)
    steps = "a(e == 0) then b(e == 0) then c(e == 1) within 1h"
    engine = start(f"out = s |> match {steps} where abs(b.v - a.v - c.v) < 0.1 {{}} |> store")
    feed(engine, *[(n, {"e": 0, "v": n % 2}) for n in range(100)], (100, {"e": 1, "v": 0.5}))
    assert engine.counters == {"searches_cut:out": 1}


@pytest.mark.parametrize(
    "middle",
    [
        "6 b(e == 0 and w == a.w) then c(e == 1) within 1h where (a.w + c.w) % 1 > 2 last",
        "no (w == a.w and (w + a.w) % 1 > 2) then b(e == 0) then c(e == 1) within 1h"
        " where (a.w + b.w + c.w) % 1 > 2",
    ],
)
def test_a_search_that_is_cut_short_takes_little_longer_with_an_index(middle, monkeypatch):
    monkeypatch.setattr("wellhead.edge.engine.candidates.BUDGET", 3000)
    monkeypatch.setattr(matching, "_MOST_VISITS", 300)

    def lines(least):
        monkeypatch.setattr(Indexed, "least", least)
        engine = start(f"out = s |> match a(e == 0) then {middle} {{}} |> store")
        feed(engine, *[(n, {"e": 0, "w": n % 9}) for n in range(900)])
        last = 900, {"e": 1, "w": 0}
        feed(engine, last)  # builds the index
        found = lines_of(lambda: feed(engine, last))
        assert engine.counters == {"searches_cut:out": 2}
        return found

    assert lines(64) < 1.5 * lines(NO_INDEX)


def test_an_index_does_not_outlast_its_key(monkeypatch):
    monkeypatch.setattr(Indexed, "least", 1)
    engine = start("out = s |> by id |> window 1h every 1 {m: median(v)} |> store", (8, 8))
    feed(engine, *[(n, {"id": n, "v": n}) for n in range(100)])
    (stage,) = engine.program.stages.values()
    assert len(stage._tables[engine.home].by_key) <= 10
    engine.advance(90 * 86_400 * SECOND)
    assert not stage._tables[engine.home].by_key


def test_nothing_keeps_the_events_of_a_device_that_is_forgotten(monkeypatch):
    monkeypatch.setattr(Indexed, "least", 1)
    engine = start("out = s |> match a(true) then b(v > a.v) within 1h {} |> store")
    feed(engine, (0, {"v": 1}), (1, {"v": 1}))
    (stage,) = engine.program.stages.values()
    index = weakref.ref(stage.index_of("a", stage.entry("a")))
    stage.forget("a")
    assert index() is None
