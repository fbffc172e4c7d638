"""Nothing old, hidden or overruled keeps an output away from its safe value."""

import pytest

from tests.edge.agent.test_dead_sensors import raw_gaps
from tests.edge.agent.works import Works

pytestmark = pytest.mark.parametrize("heap", [None, 1 << 20], ids=["pi", "board"])
MAX = "m = s |> window 8s {m: max(value)}"
ROUTES = {
    "lookup": MAX + "\nr = c |> actuate out = m.m < 20",
    "default": MAX + "\nr = c |> actuate out = (m.m ?? 0) < 20",
    "while": MAX + "\nwhile m.m < 20 {\n r = c |> actuate out = true\n}",
    "report": MAX + " |> report when changed(m) |> actuate out = m < 20",
    "report's lookup": MAX + " |> report when changed(m)\nr = c |> actuate out = m.m < 20",
    "report and lookup": MAX + "\nr = c |> report when changed(value)"
    " |> actuate out = (m.m ?? 0) < 20",
    "alarm's gate": MAX + " |> alarm when m < 20\n"
    "while m.active {\n r = c |> actuate out = true\n}",
    "slow to clear": "r = s |> alarm when value < 20 clear value > 30 for 5s"
    " |> actuate out = active",
    "alarm's field": "r = s |> alarm when value > 0 |> actuate out = value < 20",
    "sample": MAX + " |> sample 1s expire 2h |> actuate out = m < 20",
    "pace": "r = s |> pace 200ms rank 0 |> actuate out = value < 20",
    "count": "r = s |> window 30 every 1 {m: median(value)} |> actuate out = m < 20",
    "zip": "x = c at 5Hz\nr = x |> zip s |> actuate out = s.value < 20",
    "ewma": "r = s |> set {x: ewma(value, 0.01)} |> actuate out = x < 20",
}
ALARM = "r = s |> alarm when value < 20 |> actuate out = active"


class Quick(Works):
    def run(self, ms, step_ms=10):
        super().run(ms, 100 if ms >= 1000 else step_ms)

    def restart(self, value, off_ms=3_600_000):
        self.set(value, 0)
        self.now_us += off_ms * 1000
        self.start()


def started(text, heap, ms=2000):
    works = Quick(heap)
    works.push(text)
    assert "refused" not in works.status()
    works.run(ms)
    return works


def interrupt(works, how, value):
    if how == "restart":
        works.restart(value, 500)
    else:
        works.fail(how, 3000)
    assert works.values[-1] is False or value == 10
    works.log.clear()
    works.set(value, 18_000)
    assert "failed" not in works.status()


@pytest.mark.parametrize("how", ["hangs", "nan", "restart"])
@pytest.mark.parametrize("route", ROUTES)
def test_only_what_was_measured_since_a_break_counts(route, how, heap):
    works = started(ROUTES[route], heap, 9000)
    assert works.values[-1] is True
    interrupt(works, how, 10)
    assert works.agent.actuators.status()["out"]["value"] is True
    if "??" in ROUTES[route] and heap and how == "restart":
        return  # a board starts empty, and then the default is the rule's own word
    interrupt(works, how, 99)
    assert True not in works.values


@pytest.mark.parametrize("how", ["hangs", "restart"])
def test_an_alarm_between_its_limits_stands_but_drives_nothing(how, heap):
    text = "r = s |> alarm when value < 20 clear value > 30 |> store |> actuate out = active"
    works = started(text, heap)
    interrupt(works, how, 25)
    assert True not in works.values and set(works.column("active")) == {True}
    works.set(10, 300)
    assert works.values[-1] is True


def test_a_window_that_forgets_says_so_and_one_that_feeds_no_output_keeps_all(heap):
    text = "r = s |> window 10s {n: count()} |> store |> actuate out = n > 0\n"
    works = started(text + "q = s |> window 10s {k: count()} |> store", heap, 3000)
    gaps = raw_gaps(works)
    works.fail("hangs", 3000)
    works.set(10, 5000)
    assert works.column("k")[0] - works.column("n")[0] == 30
    (gap,) = [gap for gap in gaps if gap.get("rules")]
    assert (gap["rules"], gap["from"] % 10_000_000) == (["r"], 0)


@pytest.mark.parametrize(
    "use",
    [
        "r = c |> actuate out = not q.active and s.value < 20",
        "while not q.active {\n r = s |> alarm when value < 20 |> actuate out = active\n}",
        "r = c |> actuate out = fresh(s, 1h) and s.value < 20",
    ],
)
def test_silent_and_fresh_excuse_only_their_own_path(use, heap):
    works = started("stream s\nq = s |> silent 10min\n" + use, heap)
    works.fail("hangs", 3000)
    assert works.values == [False, True, False]


@pytest.mark.parametrize("how", ["hangs", "raises"])
@pytest.mark.parametrize(
    "text",
    [
        "stream s\nr = c |> actuate out = not fresh(s, 3s)",
        "stream s\nwhile not fresh(s, 3s) {\n r = c |> actuate out = true\n}",
        "q = s |> silent 3s\nr = c |> actuate out = q.active",
    ],
)
def test_a_siren_for_a_dead_sensor_sounds(text, how, heap):
    works = started(text, heap)
    works.log.clear()
    works.fail(how, 4000)
    assert works.values == [True]
    works.set(10, 6000)
    assert works.values == [True, False]


def test_an_event_from_before_a_restart_is_not_fresh(heap):
    works = started("stream s\nwhile fresh(s, 2h) {\n r = c |> actuate out = true\n}", heap)
    works.fail("hangs", 0)
    works.start()
    works.run(5000)
    assert works.values == [False, True, False]


@pytest.mark.parametrize("before", ["", "|> window 1s {value: max(value)}", "|> sample 1s"])
@pytest.mark.parametrize("how", ["hangs", "raises", "nan", "restart"])
def test_a_wait_counts_no_time_in_which_nothing_was_measured(how, before, heap):
    works = started(f"r = s {before} |> alarm when value < 20 for 8s |> store", heap, 3500)
    if how == "restart":
        works.restart(10)
    else:
        works.fail(how, 10_000)
    works.set(10, 7000)
    assert works.column("active") == []
    works.run(4000)
    assert works.column("active") == [True]


@pytest.mark.parametrize(
    ("how", "text"),
    [
        ("none", "r = s |> alarm when (value ?? -1) < 0 for 4s |> store"),
        ("hangs", "r = s |> window 1s fill {n: count()} |> alarm when n == 0 for 3s |> store"),
    ],
)
def test_an_alarm_about_the_failure_itself_still_waits(how, text, heap):
    works = started(text, heap)
    works.fail(how, 6000)
    assert works.column("active") == [False, True]


@pytest.mark.parametrize(
    "use",
    [
        "r = a |> actuate out = value < 20",
        "r = c |> actuate out = a.value < 20",
        "r = a |> sample 100ms expire 1h |> actuate out = value < 20",
    ],
)
def test_a_closed_while_upstream_makes_it_safe(use, heap):
    gated = "stream c\nwhile c.value < 20 {\n a = s |> window 1s {value: max(value)}\n}\n"
    works = started(gated + use + "\nraw = s |> store", heap)
    works.set(99, 200, "c")
    assert works.values == [False, True, False]
    works.set(99, 1000)
    works.set(10, 3000, "c")
    assert works.values == [False, True, False]
    works.set(10, 3000)
    assert works.values[-1] is True


def test_two_whiles_may_take_turns_at_one_output(heap):
    text = "stream c\nwhile c.value < 20 {\n a = s |> map {on: true}\n}\n"
    text += "while c.value > 50 {\n b = s |> map {on: true}\n}\n"
    works = started(text + "r = a |> merge b |> actuate out = on", heap)
    for value, expected in (30, False), (99, True), (30, False), (10, True):
        works.set(value, 500, "c")
        assert works.values[-1] is expected


@pytest.mark.parametrize(
    "text",
    [
        ALARM + " and ON",
        "r = s |> report when changed(value) |> actuate out = ON",
        "r = s |> silent 5s |> actuate out = not active and ON",
        "r = s |> window 3s {n: count()} |> actuate out = ON",
        "a = s |> alarm when value < 20 |> set {go: ON}\nr = c |> actuate out = a.go",
    ],
)
@pytest.mark.parametrize("by", ["edit", "param"])
def test_an_edit_or_a_param_switches_it_off_and_on(text, by, heap):
    works = Quick(heap)
    for on, ms in (True, 3200), (False, 1200), (True, 3200):
        if by == "edit":
            works.push(text.replace("ON", str(on).lower()))
        else:
            works.push("param on = true\n" + text.replace("ON", "on"), on=on)
        works.run(ms)
        assert works.values[-1] is on
    assert works.values == [False, True, False, True]


@pytest.mark.parametrize("rule", [ALARM.replace("20", "k"), "r = s |> actuate out = value < k"])
def test_a_change_that_leaves_its_value_alone_makes_no_glitch(rule, heap):
    text = "param k = 20\nparam other = 1\n"
    works = started(text + rule, heap)
    works.push(text + rule, k=30, other=2)
    works.push(text + "q = c |> filter value > other |> store\n" + rule, k=30)
    works.run(2000)
    assert works.values == [False, True]


def test_a_large_state_replays_no_wait_that_a_failure_held_back(heap):
    text = "r = s |> sample 1s expire 1h |> alarm when value < 20 for 8s |> store\n"
    works = started(text + "big = c |> window 3000 {m: median(value * 1.1)} |> store", heap, 0)
    works.set(99, 200_000)
    works.set(10, 2000)
    works.fail("hangs", 12_000)
    assert heap or works.agent.policies["p"].journaled
    works.restart(10)
    works.run(3000)
    assert True not in works.column("active") and works.status()["alarms"] == {"r": 0}


@pytest.mark.parametrize("how", ["hangs", "restart"])
def test_an_output_that_an_edit_adds_gets_nothing_from_before_a_break(how, heap):
    text = "m = s |> window 10s {m: max(value)}\nq = c |> map {x: m.m} |> store"
    works = started(text, heap, 11_000)
    if how == "restart":
        works.restart(99, 500)
    else:
        works.fail(how, 3000)
    works.set(99, 1000)
    works.push(text + "\nr = c |> actuate out = m.m < 20")
    works.run(10_000)
    assert True not in works.values
