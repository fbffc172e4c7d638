"""What a rule on a device looks up, or waits for, dies with its sensor."""

import pytest

from tests.edge.agent.test_old_inputs import started
from tests.edge.agent.works import FAILURES

pytestmark = pytest.mark.parametrize("heap", [None, 1 << 20], ids=["pi", "board"])
ALARM = "r = s |> alarm when value < 20"
STANDING = [
    ALARM + " |> store |> actuate out = active and c.value < 20",
    "r = s |> report when changed(value) |> actuate out = value < 20 and c.value < 20",
    "r = s |> silent 1h |> actuate out = not active and c.value < 20",
    "m = c |> window 200ms {v: max(value)}\n" + ALARM + " |> actuate out = active and m.v < 20",
]


def fail(works, stream, how, ms):
    works.set(FAILURES[how], ms, stream, FAILURES[how])


@pytest.mark.parametrize("text", STANDING)
def test_an_output_follows_its_interlock_while_the_rule_is_quiet(text, heap):
    works = started("stream c\n" + text, heap)
    for value, on in (99, False), (10, True), (99, False), (10, True):
        works.set(value, 500, "c")
        assert works.values[-1] is on
    assert works.values == [False, True] * 3 and len(works.column("active")) <= 2


@pytest.mark.parametrize("how", ["hangs", "raises", "nan"])
@pytest.mark.parametrize("text", STANDING)
def test_it_comes_back_only_from_a_new_value_of_the_interlock(text, how, heap):
    works = started("stream c\n" + text, heap)
    fail(works, "c", how, 3000)
    works.set(99, 7000, "c")
    assert works.values == [False, True, False]
    works.set(10, 1000, "c")
    assert works.values[-1] is True


def test_an_event_that_has_passed_is_taken_back_but_never_acted_on_again(heap):
    text = "stream c\nr = s |> filter value == 1 |> actuate out = c.value < 20"
    works = started(text, heap)
    works.set(1, 100)
    works.set(10, 300)
    works.set(99, 300, "c")
    works.set(10, 1000, "c")
    assert works.values == [False, True, False]


@pytest.mark.parametrize(
    "text",
    [
        ALARM + " |> actuate out = active and fresh(c, 3s)",
        ALARM + " |> set {ok: fresh(c, 3s)} |> actuate out = active and ok",
        "q = c |> silent 3s\n" + ALARM + " |> actuate out = active and not q.active",
        "q = c |> silent 3s\n" + ALARM + " |> map {on: not q.active} |> actuate out = on",
        "r = s |> window 5s {n: count()} |> actuate out = fresh(c, 3s)",
    ],
)
def test_a_check_for_silence_is_not_left_waiting_for_the_rule(text, heap):
    works = started("stream c\n" + text.replace("< 20", "< 20 for 500ms"), heap, 5000)
    assert works.values[-1] is True
    fail(works, "c", "hangs", 3100)
    assert works.values[-1] is False
    works.set(10, 5000, "c")
    assert works.values[-1] is True


LOOKUPS = {
    "stream": "stream s\nr = c |> map {x: s.value}",
    "row": "stream s\nr = c |> map {x: s[device]} |> map {x: x.value}",
    "window": "m = s |> window 4s {v: max(value)}\nr = c |> map {x: m.v}",
    "count": "m = s |> window 20 {v: max(value)}\nr = c |> map {x: m.v}",
    "echo": "m = s |> filter value > 0 |> sample 1s expire 1h\nr = c |> map {x: m.value}",
    "report": "m = s |> window 4s {v: max(value)} |> report when changed(v)\nr = c |> map {x: m.v}",
    "alarm": "m = s |> window 4s {v: max(value)} |> alarm when v > 50\n"
    "r = c |> map {x: if m.active then 99 else if m.active == false then 10 else null}",
    "second hand": "stream s\nm = c |> map {v: s.value}\nr = c |> map {x: m.v}",
}


@pytest.mark.parametrize("how", ["hangs", "raises", "nan"])
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_stored_lookup_is_null_from_the_failure_until_it_is_measured_again(lookup, how, heap):
    works = started(LOOKUPS[lookup] + " |> store", heap, 5000)
    for value in 10, 99:
        assert works.column("x")[-1] == 10
        works.fail(how, 3000)
        works.results.clear()
        works.run(8000)
        assert set(works.column("x")) == {None}
        works.set(value, 10_000)
        assert set(works.column("x")) - {None} == {value} == {works.column("x")[-1]}


def test_a_short_failure_costs_no_lookup_that_is_still_the_latest(heap):
    text = "tare = s |> take 1\nm = s |> window 1min {v: max(value)}\na = s |> alarm when value > 0"
    text += "\nr = c |> map {x: [tare.value, m.v, a.active], f: fresh(m, 1h)} |> store"
    works = started(text, heap, 61_000)
    works.fail("hangs", 4000)
    assert (works.column("x")[-1], works.column("f")[-1]) == ([None] * 3, True)
    works.set(99, 1000)
    assert works.column("x")[-1] == [10, 10, True]


def test_a_dead_field_empties_only_what_is_made_from_it(heap):
    text = (
        "m = s |> window 5s {a: max(value), b: max(other)}\nr = c |> map {x: [m.a, m.b]} |> store"
    )
    works = started(text, heap, 6000)
    works.set(10, 2000, other=None)
    assert works.column("x")[-1] == [10, None]


def test_a_while_ends_with_the_sensor_that_it_looks_up(heap):
    works = started("stream s\nwhile s.value < 20 {\n r = c |> store\n}", heap)
    works.fail("hangs", 3000)
    works.results.clear()
    works.set(99, 2000)
    assert works.results == []
    works.set(10, 1000)
    assert works.results


WAITS = {
    "lookup": "stream s\nr = c at 0.1Hz |> alarm when s.value < 20",
    "earlier lookup": "stream s\nr = c at 0.1Hz |> set {v: s.value} |> alarm when v < 20",
    "filter": "r = s |> filter value > 0 |> alarm when value < 20",
    "echo": "r = s |> filter value > 0 |> sample 1s expire 1h |> alarm when value < 20",
    "window": "r = s |> window 10s {v: max(value), w: max(other)} |> alarm when v < 20",
}


@pytest.mark.parametrize("whole", [True, False], ids=["stream", "field"])
@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_is_dropped_when_what_it_reads_has_died(wait, whole, heap):
    works = started(WAITS[wait] + " for 12s |> store\nraw = s |> store", heap, 0)
    works.set(99, 10_500)
    works.set(10, 10_000 if "0.1Hz" in WAITS[wait] else 0)
    works.run(20_000 if wait == "window" else 1000)
    works.fail("hangs", 20_000) if whole else works.set(None, 20_000)
    assert True not in works.column("active")
    works.set(10, 35_000)
    assert works.column("active")[-1] is True


@pytest.mark.parametrize(
    "text",
    [
        "r = s |> window 1s {v: max(value), w: max(other)} |> alarm when v < 20",
        "r = s |> alarm when value < 20 or other > 20",
        "r = s |> map {bad: other == null or value < 20} |> alarm when bad",
        "stream s\nr = c at 0.1Hz |> alarm when value < 20 or s.other > 20",
    ],
)
def test_a_wait_goes_on_when_it_does_not_need_the_dead_field(text, heap):
    works = started(text + " for 6s |> store", heap)
    works.set(10, 5500, other=None)
    assert works.column("active") == [True]


@pytest.mark.parametrize("window", ["1s", "10"])
def test_an_alarm_may_count_the_nulls(window, heap):
    works = started(
        f"r = s |> window {window} {{n: count(value)}} |> alarm when n == 0 for 3s |> store", heap
    )
    works.fail("nan", 6000)
    assert works.column("active") == [False, True]


@pytest.mark.parametrize("paused", ["m", "r"])
def test_a_pause_drops_waits_and_hides_lookups_until_it_ends(paused, heap):
    text = "m = s |> map {value}\nr = m |> alarm when value < 20 for 5s |> store\n"
    text += "a = m |> alarm when value > 0\nq = c |> map {x: a.active} |> store"
    works = started(text, heap)
    policy = works.agent.policies["p"]
    policy.call("pause", paused, True)
    works.run(10_000)
    assert works.column("active") == [] and works.column("x")[-1] is (paused == "r" or None)
    policy.call("pause", paused, False)
    works.run(6000)
    assert works.column("active") == [True] and works.column("x")[-1] is True
