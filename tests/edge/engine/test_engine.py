"""The engine by itself: bounds, updates, clock steps, and plans that are not to be trusted."""

import pytest

from wellhead.cloud.language import compile_policy
from wellhead.cloud.language.planner import Mode
from wellhead.edge.engine import tracing, writer
from wellhead.edge.engine.core import Engine
from wellhead.protocol import cbor
from wellhead.protocol.plan import PlanError

SECOND = 1_000_000
DAY = 86_400 * SECOND


def start(text, limits=None, **params):
    policy = compile_policy(text, mode=Mode.WHOLE)
    values = {"params": {name: param.default for name, param in policy.params.items()} | params}
    return Engine(policy.device_plan, lambda *_: None, values, limits=limits)


def feed(engine, *events):
    engine.push("s", [t for t, _ in events], [{"device": "a"} | fields for _, fields in events])


@pytest.mark.parametrize(
    "stage",
    [
        "window 1h {x: collect(v)}",
        "window 1h {x: top(v, 2)}",
        "window 1h every 1 {x: max(v)}",
        "by v |> window 1h {x: count()}",
        "by v |> take 1",
        "by v |> map {x: prev(v)}",
        "pace 1h rank v",
        "hold while true",
        "capture when v < 0 before 1h after 1s",
        "dedupe v within 1h",
        "zip t",
        "match a(v >= 0) then b(v < 0) within 1h {}",
    ],
)
def test_state_stops_growing_at_its_bound_and_drops_are_counted(stage):
    engine = start(f"out = s |> {stage} |> store", limits=(16, 16))
    sizes = []
    for first in 1000, 2000:
        feed(engine, *[(v, {"v": v}) for v in range(first, first + 1000)])
        sizes.append(len(cbor.dumps(engine.snapshot())))
    assert sizes[1] < 3000
    assert engine.counters["dropped:out"] > 1900


def test_a_pattern_with_a_huge_number_of_candidates_is_cut_short():
    engine = start(
        "out = s |> match 12 a(v > 0) then b(v < 0) within 1h where sum(a.v) < 0 {} |> store"
    )
    feed(engine, *[(t, {"v": 1}) for t in range(400)], (400, {"v": -1}))
    assert engine.counters == {"searches_cut:out": 1}


def test_idle_keys_expire_but_an_active_alarm_does_not():
    engine = start("out = s |> by id |> alarm when v > 5 |> store")
    feed(engine, (0, {"id": 1, "v": 1}), (0, {"id": 2, "v": 9}))
    engine.advance(59 * DAY)
    assert engine.counters == {}
    feed(engine, (61 * DAY, {"id": 1, "v": 1}), (61 * DAY, {"id": 2, "v": 9}))
    assert engine.counters == {"idle_keys_forgotten": 1}
    assert [row["id"] for row in engine.rows] == [1, 2, 1]


def test_an_edit_elsewhere_keeps_a_window_and_a_wait():
    rules = "m = s |> window 3 {n: sum(v)} |> store\nhot = s |> alarm when v > 5 for 60s |> store"
    old = start(rules)
    feed(old, (0, {"v": 9}), (SECOND, {"v": 9}))
    new = start("extra = s |> take 1\n" + rules)
    new.restore(cbor.loads(cbor.dumps(old.snapshot())))
    feed(new, (61 * SECOND, {"v": 9}))
    assert [(row["ts"], row.get("n")) for row in new.rows] == [(60_000, None), (61_000, 27)]


def test_state_does_not_outlast_the_unit_that_it_was_made_in():
    text = """stream s {v: float "UNIT", w: float "m/s"}
    a = s |> map {x: v, y: w}
    m = a |> window 2 {n: sum(x)} |> store
    p = a |> map {n: prev(x)} |> store
    q = a |> window 2 {n: sum(y)} |> store"""
    before, after = (text.replace("UNIT", unit) for unit in ("degC", "degF"))
    old, new = start(before), start(after)
    feed(old, (0, {"v": 20, "w": 1}))
    new.inherit(old)
    feed(new, (1, {"v": 68, "w": 1}), (2, {"v": 70, "w": 1}))
    assert [row["n"] for row in new.rows] == [None, 2, 138, 68]
    resets = compile_policy(after).resets(compile_policy(before))
    assert [line.partition(":")[0] for line in resets] == ["m", "p"]


def test_a_top_of_many_values_is_exact():
    engine = start("out = s |> window 24000 {x: top(v, 1)} |> store")
    feed(engine, *[(t, {"v": -1 if t in (6000, 12000, 18000) else t}) for t in range(24_000)])
    assert engine.rows[0]["x"] == [[-1, 3]]


def test_a_param_resizes_a_window_with_its_state_kept():
    engine = start("param n = 4\nout = s |> window n every 1 {m: min(v)} |> store")
    feed(engine, *[(v, {"v": v}) for v in range(5)])
    engine.set_values({"params": {"n": 2}})
    feed(engine, (5, {"v": 5}))
    with pytest.raises(PlanError):
        engine.set_values({"params": {"n": 0}})
    feed(engine, (6, {"v": 6}))
    assert [row["m"] for row in engine.rows] == [0, 1, 4, 5]


def test_a_board_keeps_only_its_alarms_and_tells_them_again():
    text = "m = s |> window 9 {n: count()}\nhot = s |> alarm when v > 5 |> store"
    old, new = start(text), start(text)
    feed(old, (0, {"v": 9}))
    saved = old.snapshot(durable_only=True)
    assert len(saved["state"]) == 1
    new.restore(saved)
    feed(new, (SECOND, {"v": 9}), (2 * SECOND, {"v": 9}))
    assert [(row["ts"], row["active"]) for row in new.rows] == [(1000, True)]


@pytest.mark.parametrize("hours", [6, -1])
def test_a_clock_step_brings_no_flood_and_no_early_alarm(hours):
    engine = start(
        "n = s |> window 1s fill {n: count()} |> store\nh = s |> alarm when v > 5 for 3s |> store"
    )
    now, step = DAY, hours * 3600 * SECOND
    feed(engine, (now, {"v": 9}))
    engine.step_clock(step)
    engine.advance(now + step + 3 * SECOND)
    seconds = [(row["_rule"], (row["ts"] * 1000 - now - step) / SECOND) for row in engine.rows]
    assert seconds == [("n", 1), ("n", 2), ("n", 3), ("h", 3)]


def test_no_text_of_a_policy_reaches_generated_code(monkeypatch):
    sources, build = [], writer.Writer.build
    monkeypatch.setattr(
        writer.Writer, "build", lambda w: sources.append(repr(w.head + w.lines)) or build(w)
    )
    engine = start(
        'param zz1 = "zz2"\nzz3 = s |> filter `zz4\'` != "zz5\\"" and v > 0 |> set {`zz6)`: zz1}'
        " |> by zz7 |> window 2 {zz8: last(`zz6)`)} |> store"
    )
    feed(engine, *[(t, {"v": 1}) for t in range(8)])
    assert engine.rows[0]["zz8"] == "zz2"
    assert len(sources) > 1
    assert "zz" not in "".join(sources)


def leaves(node):
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        yield from leaves(item) if isinstance(item, dict | list) else [(node, key)]


def test_no_part_of_a_plan_can_become_code(monkeypatch):
    sources, build = [], writer.Writer.build
    monkeypatch.setattr(
        writer.Writer, "build", lambda w: sources.append(repr(w.head + w.lines)) or build(w)
    )
    text = "o = s at 1Hz |> filter v * 2 > 1 |> report when changed(v) |> window 3 every 1 {m: mean(v)} |> window 1s {m: max(m)} |> take 2 |> store"  # noqa: E501
    plan = cbor.loads(cbor.dumps(compile_policy(text).device_plan))
    refused = 0
    for holder, key in list(leaves(plan)):
        holder[key], original = "zz", holder[key]
        try:
            Engine(plan, lambda *_: print, {"params": {}})
        except PlanError:
            refused += 1
        holder[key] = original
    assert refused > 30
    assert "zz" not in "".join(sources)


def test_a_trace_keeps_private_fields_on_the_device():
    plan = compile_policy("private lat\no = s |> filter lat > 5 |> map {v} |> store").device_plan
    engine = Engine(plan, lambda *_: print, {"params": {}})
    tracing.watch(engine, "o")
    feed(engine, (0, {"lat": 1.25}))
    report = tracing.report(engine, "o", "a")
    assert report["probes"][0]["count"] == 1
    assert "1.25" not in repr(report)
