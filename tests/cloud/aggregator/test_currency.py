"""Nothing dead looks alive: whether a value is current, in views and in conditions."""

import pytest

from wellhead.cloud.model.pacing import at_once
from wellhead.cloud.views.alarms import alarm_views

FAILING = "sensor failing: t (no answer)"
LENT = "stream t\nwhile t.value > 1 lease 3s {\nr = s |> store\n}"


@pytest.fixture
def device(site):
    return site.join("a", ("s", "t"))


def leases(site):
    site.wait(100)
    return sorted(device for device, _ in site.aggregator.leases.granted)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("r = t |> store", FAILING),
        ("r = s |> store\nother = t |> store", None),
        ("x = t |> map {v: value}\nr = x |> window 1 {n: count()} |> store", FAILING),
        ("stream t\nr = s |> filter value >= t.value |> store", FAILING),
        ("stream t\nr = s |> store |> filter value >= t.value", None),
        ("stream t\nwhile t.value > 1 {\nr = s |> store\n}", FAILING),
        ("stream t\nr = s |> hold while t.value > 9 |> store", FAILING),
        ("stream t\nr = s |> merge t |> store", FAILING),
        ("stream t\nr = s |> set {ok: fresh(t, 1s)} |> store", None),
        ("r = t |> silent 1s |> store", None),
        ("r = t |> by all |> window 1 {n: count()} |> store", f"no source: a, {FAILING}"),
        ('stream t\nr = s |> set {v: t["a"].value} |> store', f"lookup of t: a, {FAILING}"),
    ],
    ids=range(12),
)
def test_a_failed_sensor_reaches_all_that_depends_on_it(site, device, text, doubt):
    site.run(text)
    for stream in "tsts":
        site.wait(3000)
        device.read(stream, value=5)
    site.wait(100)
    device.frame()
    site.wait(100)
    assert site.doubts("r") == [None]
    device.fail("t")
    assert site.doubts("r") == [doubt]


def test_a_dead_field_reaches_only_the_rules_that_name_it(site, device):
    device.streams["t"]["fields"] = ["x", "y"]
    device.heartbeat()
    site.run("a = t |> set {z: 1}\nrx = a |> map {x, z} |> store\nry = a |> map {y} |> store")
    device.read("t", x=1, y=2)
    device.fail("t", dead=["y"])
    assert (site.doubts("rx"), site.doubts("ry")) == ([None], ["sensor failing: t.y (no answer)"])


def test_a_lease_that_rests_on_a_dead_sensor_ends_and_waits_for_a_new_reading(site, device):
    site.run("stream go = posted\n" + LENT.replace("> 1", "> 1 and go.on"))
    site.post("go", device="a", on=True)
    device.read("t", value=5)
    assert leases(site) == ["a"]
    device.fail("t")
    assert leases(site) == []
    site.commit(checkpoint=True)
    site.restart()
    device.heartbeat()
    assert leases(site) == []
    device.mend("t")
    assert leases(site) == []  # the 5 is from before the fault
    device.read("t", value=7)
    assert leases(site) == ["a"]


@pytest.mark.parametrize("source", ['t["b"].value', "top.value"])
@pytest.mark.parametrize("death", ["sensor", "offline", "unenrolled", "disk"])
def test_a_lease_ends_with_another_devices_sensor(site, device, source, death):
    other = site.join("b", ("s", "t"))
    site.run(LENT.replace("t.value", source).replace("while", "top = t |> by all\nwhile"))
    site.wait(6000)
    other.read("t", value=5)
    device.fail("t")
    assert "a" in leases(site)
    if death == "sensor":
        other.fail("t")
    elif death == "disk":
        other.heartbeat(disk="no space left")
    elif death == "unenrolled":
        site.aggregator.unenroll("b", "ana", site.now)
    else:
        other.send(other.sealed("will"))
        site.wait(1500)
    assert leases(site) == []


def test_a_lookup_at_the_aggregator_is_null_from_the_fault_on(site, device):
    other = site.join("b", ("s", "t"))
    site.run('stream t\nr = s |> map {value: t["b"].value} |> store')
    other.read("t", value=5)
    site.wait(100)
    before = device.make_frame(1)
    site.wait(100)
    other.fail("t")
    device.send_frame(before)
    device.frame(1)
    assert site.values("r") == [5, None]


def test_a_device_that_holds_its_frames_back_is_not_current(site, device):
    site.run("r = s |> store")
    device.frame(1)
    device.heartbeat(disk="no space left", backlog=3)
    assert site.doubts("r") == ["disk: no space left"] and site.view("a")["stale"]
    assert site.view("a")["backlog"] == 3
    device.heartbeat()
    device.frame(2)
    assert site.doubts("r") == [None]
    for _ in range(4):  # an agent that does not say why
        site.wait(5000)
        device.heartbeat(backlog=9)
    assert site.doubts("r")[0].startswith("behind") and "backlog" in site.health("a")
    device.frame(3)
    assert site.doubts("r") == [None]


def test_what_can_never_change_again_is_not_current(site, device):
    site.run("old = s |> store\nr = s |> store")
    device.frame(1)
    site.push("new = s |> store\nr = s |> store")
    assert site.doubts("old") == [None]  # the device still runs it
    device.obey()
    assert site.doubts("old")[0].startswith("rule gone") and site.doubts("r") == [None]
    site.run("r = s |> set {k: 1} |> by device, k |> store")
    site.wait(100)
    device.frame(1)
    assert sorted(site.doubts("r"), key=bool) == [None, "rule gone: the rule has another key now"]
    site.run("r = s |> filter value > 0")
    assert site.doubts("r")[0].startswith("rule gone")
    site.run("old = s |> store")
    site.aggregator.unenroll("a", "ana", site.now)
    assert site.doubts("old")[0].startswith("device forgotten")
    site.aggregator.enroll("a", {}, "ana", site.now)
    assert site.doubts("old")[0].startswith("offline")


def test_a_rule_or_a_plan_that_has_stopped_is_not_current(site, device):
    site.run("x = s |> set {v: 1}\nr = x |> store\nother = s |> store")
    device.frame(1)
    device.plans["p"]["slow"] = {"x": "it cannot keep up"}
    device.heartbeat()
    assert site.doubts("r") == ["rule stopped: x (it cannot keep up)"]
    assert site.doubts("other") == [None]
    device.plans["p"]["failed"] = "out of memory"
    device.heartbeat()
    assert site.doubts("other") == ["policy failed: out of memory"]


def test_a_rule_whose_while_has_ended_is_not_current(site, device):
    site.run("stream go = posted\nstream n = posted\nwhile go.on {\nr = n |> store\n}")
    site.post("go", device="a", on=True)
    site.post("n", device="a", value=1)
    site.wait(20_000)  # the device's being offline does not matter to what is posted
    assert site.doubts("r") == [None]
    site.post("go", device="a", on=False)
    assert site.doubts("r")[0].startswith("not running")
    site.post("go", device="a", on=True)
    assert site.doubts("r") == ["not running: its `while` has ended since this row"]
    site.post("n", device="a", value=2)
    site.wait(100)
    assert site.doubts("r") == [None]


def test_every_view_finds_a_device_behind_at_one_moment_and_with_no_more_heartbeats(site, device):
    site.run("r = s |> store")
    device.frame(1)
    site.wait(9000)
    device.heartbeat(backlog=2)
    for ms, is_behind in (5900, False), (200, True):
        site.wait(ms)
        said = bool(site.doubts("r")[0]), "backlog" in site.health("a"), site.view("a")["stale"]
        assert said == (is_behind,) * 3


def test_a_by_after_the_store_is_not_the_key_of_its_rows(site, device):
    site.run("r = s |> store |> by value")
    device.frame(1)
    assert site.doubts("r") == [None]
    assert site.aggregator.state.deployments["p"].policy.rules["r"].stored_key == ["device"]


def test_a_group_whose_devices_have_died_is_not_current(site):
    devices = [site.join(name, line=name) for name in "ab"]
    site.run("r = s |> set {line: tags.line} |> by line |> window 2s {n: count()} |> store")
    for second in range(40):
        site.wait(1000)
        for each in devices[: 1 + (second < 10)]:
            each.frame(1)
    assert [bool(doubt) for doubt in site.doubts("r")] == [False, True]


def test_a_row_from_before_lost_frames_is_not_current(site, device):
    site.run("r = s |> report when value != sent.value |> store")
    device.frame(1)
    site.wait(1000)
    device.make_frame(2)
    site.wait(1000)
    device.frame(2, oldest=3)
    assert site.doubts("r")[0].startswith("not restated")
    site.wait(1000)
    device.frame(3)
    assert site.doubts("r") == [None]


def test_a_query_marks_rows_that_are_not_current(site, device):
    site.run("r = t |> store\nquery q() = r |> map {value}")
    device.read("t", value=5)
    assert "_stale" not in site.aggregator.query("p", "q", {})[0]
    device.fail("t")
    [row] = site.aggregator.query("p", "q", {})
    assert (row["value"], row["_stale"], row["_stale_reason"]) == (5, True, FAILING)


def test_an_alarm_gives_the_reason(site, device):
    site.run("hot = t |> alarm when value > 60 |> store")
    device.read("t", value=5)
    device.fail("t")
    [alarm] = at_once(alarm_views(site.aggregator, site.now.us, None, True))
    assert (alarm["state"], alarm["stale"], alarm["stale_reason"]) == ("normal", True, FAILING)
