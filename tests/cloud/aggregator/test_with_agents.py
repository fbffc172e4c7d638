"""Faults under real agents, in virtual time: what the aggregator then shows is what is so."""

from contextlib import closing
from functools import partial

import pytest

from tests.edge.agent.works import HANG, Sensor
from wellhead.cloud.model.pacing import at_once
from wellhead.cloud.views.alarms import alarm_views
from wellhead.cloud.views.rows import latest_rows
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.simulator.virtual import site as virtual

POLICY = """
raw = temp |> store
other = flow |> store
hot = temp |> alarm when value > 60 clear value < 50 |> store
"""


class Probe(Counter):
    def __init__(self, plant):
        super().__init__(10)
        self.plant = plant

    def take(self, field, number, count, stride):
        if self.plant.reading == "raise":
            raise OSError("no answer")
        return [self.plant.reading] * count


class Plant(virtual.Site):
    reading = 10

    def read(self, reading, ms):
        self.reading = reading
        self.run(ms)

    def alarm(self):
        [found] = at_once(alarm_views(self.aggregator, self.now.us, None, True))
        return found["active"], found["stale"]

    def doubt(self, rule):
        [row] = at_once(latest_rows(self.aggregator, "p", rule, self.history.latest("p", rule)))
        return row.get("_stale_reason")

    def gaps(self, rule):
        return self.history.gaps(policy="p", rule=rule)

    def longest_hole_us(self, rule):
        """Between two rows, apart from what a gap covers."""
        spans = [(t, t) for t, _ in self.history.rows("p", rule)]
        spans += [(gap.from_t, gap.to_t) for gap in self.gaps(rule)]
        longest, reached = 0, min(spans)[0]
        for start, end in sorted(spans):
            longest, reached = max(longest, start - reached), max(reached, end)
        return longest


@pytest.fixture(params=["pi", "board"])
def plant(request, tmp_path, monkeypatch):
    if request.param == "board":
        monkeypatch.setattr(virtual, "Settings", partial(virtual.Settings, heap_bytes=240 << 10))
    with closing(Plant(tmp_path)) as site:
        site.device = site.add_device("a", {}, lambda: {"temp": Probe(site), "flow": Counter(10)})
        site.aggregator.push("p", POLICY, {}, "me", site.now)
        site.run(3000)
        assert site.alarm() == (False, False)
        yield site


def test_lost_state_is_a_gap_and_the_alarm_is_told_again(plant):
    plant.read(99, 1000)
    plant.device.disk.records.clear()
    plant.reading = 10
    plant.restart_device("a")
    plant.run(8000)
    assert [(gap.reason, gap.is_open) for gap in plant.gaps("raw")] == [("state lost", False)]
    assert plant.longest_hole_us("raw") <= 100_000
    assert plant.alarm() == (False, False) and plant.doubt("raw") is None


@pytest.mark.parametrize("death", ["raise", None])
def test_a_dead_sensor_is_stale_and_an_open_gap_of_its_own_rules(plant, death):
    plant.read(death, 8000)
    assert plant.doubt("raw").startswith("sensor failing: temp") and plant.doubt("other") is None
    assert plant.alarm() == (False, True)
    assert [(gap.reason, gap.is_open) for gap in plant.gaps("raw")] == [("sensor", True)]
    plant.read(10, 70_000 if death else 3000)
    assert plant.doubt("raw") is None and plant.gaps("other") == []
    assert [(gap.reason, gap.is_open) for gap in plant.gaps("raw")] == [("sensor", False)]
    assert plant.longest_hole_us("raw") <= 100_000


def test_an_alarm_outlives_a_power_cut_just_after_its_raise(plant):
    plant.read(99, 1000)
    plant.read(55, 2000)
    plant.restart_device("a")
    plant.run(12_000)
    assert plant.alarm() == (True, False)


def test_a_standing_alarm_is_restated_once_after_a_new_enrolment(plant):
    plant.read(99, 1000)
    plant.aggregator.unenroll("a", "me", plant.now)
    plant.device.settings.key = plant.aggregator.enroll("a", {}, "me", plant.now)
    plant.run(30_000)
    assert plant.alarm() == (True, False)
    assert [row["active"] for _, row in plant.history.rows("p", "hot")] == [False, True, True]
    assert plant.gaps("raw") == []


@pytest.fixture(params=["pi", "board"])
def running(request, tmp_path, monkeypatch):
    """Starts a policy on a device whose `s` and `c` give 10."""
    if request.param == "board":
        monkeypatch.setattr(virtual, "Settings", partial(virtual.Settings, heap_bytes=1 << 20))
    with closing(Plant(tmp_path, tick_ms=250)) as site:

        def start(text):
            site.s, site.c = Sensor(5), Sensor(5)
            site.add_device("a", {}, lambda: {"s": site.s, "c": site.c})
            site.aggregator.push("p", text, {}, "me", site.now)
            site.run(3000)
            return site

        yield start


def revive(plant, value):
    """`s` dies in one window of 20 s, and is back early in the one after the next."""
    plant.run(19_000)
    plant.s.value = HANG
    plant.run(39_000)
    plant.s.value = value
    plant.run(7000)


@pytest.mark.parametrize("value", [10, 99])
@pytest.mark.parametrize("window", ["20s", "100"])
def test_what_a_window_gave_before_its_sensor_died_is_stale_until_the_next(running, window, value):
    plant = running(
        f"m = s |> window {window} {{m: max(value)}} |> store\n"
        "hot = m |> alarm when m > 50 |> store\n"
        "raw = s |> store\n"
        "told = s |> report when changed(value) |> store"
    )
    revive(plant, value)
    assert plant.doubt("m").startswith("not restated") and plant.alarm() == (False, True)
    assert plant.doubt("raw") is None and plant.doubt("told") is None
    plant.run(25_000)
    assert plant.doubt("m") is None and plant.alarm() == (value > 50, False)


def test_that_outlasts_a_restart_of_the_aggregator(running):
    plant = running("m = s |> window 20s {m: max(value)} |> alarm when m > 50 |> store")
    revive(plant, 10)
    plant.restart()
    plant.run(7000)
    assert plant.doubt("m").startswith("not restated")
    plant.run(20_000)
    assert plant.doubt("m") is None


def test_nor_is_it_looked_up_as_current(running):
    plant = running(
        "m = s |> window 20s {m: max(value)}\n"
        'there = c |> map {x: m["a"].m} |> store\n'
        "here = c |> map {x: m.m} |> store"
    )
    revive(plant, 99)
    assert plant.history.latest("p", "there")[0][1]["x"] is None
    assert plant.doubt("there") and plant.doubt("here")
    plant.run(20_000)
    assert plant.history.latest("p", "there")[0][1]["x"] == 99
    assert plant.doubt("there") is None and plant.doubt("here") is None


def test_rules_in_a_while_that_the_device_has_closed_are_not_current(running):
    plant = running(
        "stream c\nwhile c.value < 20 {\n r = s |> window 20 {n: count()} |> store\n"
        " hot = s |> alarm when value > 5 |> store\n}"
    )
    plant.run(3000)
    assert plant.doubt("r") is None and not plant.alarm()[1]
    plant.c.value = 99
    plant.run(1000)
    assert plant.doubt("r").startswith("not running") and plant.alarm()[1]
    plant.c.value = 10
    plant.run(1500)
    assert "has ended since" in plant.doubt("r") and not plant.alarm()[1]
    plant.run(4000)
    assert plant.doubt("r") is None


def test_a_sensors_gap_is_theirs_only_while_they_might_have_run(running):
    plant = running(
        "stream c\nstream s\nraw = s |> store\nwhile c.value > 20 {\n r = s |> store\n}\n"
        "while s.value > 20 {\n q = c |> store\n}\n"
        "stream op = posted\nwhile fresh(op, 3s) {\n lent = s |> store\n}"
    )
    plant.s.value = HANG
    plant.run(8000)
    assert plant.gaps("raw") and plant.gaps("q") and plant.gaps("r") == plant.gaps("lent") == []
    plant.c.value = 99
    plant.run(8000)
    assert [gap.is_open for gap in plant.gaps("r")] == [True]


def test_drops_at_a_bound_of_the_aggregator_are_one_gap(running):
    plant = running("stream op = posted\nr = s |> hold while not fresh(op, 1h) |> store")
    for stage in plant.aggregator.deployment("p").runtime.newest.program.stages.values():
        stage.capacity = 20
    plant.run(10_000)
    assert [gap.reason for gap in plant.gaps("r")] == ["bound"]


def test_a_restart_does_not_mend_a_sensor_that_still_hangs(plant, monkeypatch):
    monkeypatch.setattr(Probe, "due", lambda self: None)
    plant.run(4000)
    plant.restart_device("a")
    for _ in range(40):
        plant.run(100)
        assert plant.alarm() == (False, True)


def test_a_row_from_before_its_policy_was_removed_is_not_current_again(plant):
    text = "raw = temp |> filter value < 50 |> store"
    plant.aggregator.remove("p", "me", plant.now)
    plant.read(99, 8000)
    plant.aggregator.push("p", text, {}, "me", plant.now)
    plant.run(8000)
    assert plant.doubt("raw").startswith("not restated")
    plant.read(10, 1000)
    assert plant.doubt("raw") is None


@pytest.mark.parametrize("meanwhile", ["nothing", "a new enrolment"])
def test_a_row_from_before_its_rule_was_renamed_is_not_current_again(plant, meanwhile):
    plant.aggregator.push("p", "new = temp |> store", {}, "me", plant.now)
    plant.read(99, 8000)
    if meanwhile != "nothing":
        plant.aggregator.unenroll("a", "me", plant.now)
        plant.device.settings.key = plant.aggregator.enroll("a", {}, "me", plant.now)
    plant.aggregator.push("p", "raw = temp |> filter value < 50 |> store", {}, "me", plant.now)
    plant.run(8000)
    assert plant.doubt("raw").startswith("not restated")
    plant.read(10, 1000)
    assert plant.doubt("raw") is None


def test_a_row_is_not_current_between_a_restart_and_the_rows_after_it(plant):
    plant.crowd.set_connected("a", False, plant.now_ms)
    plant.run(20_000)
    plant.device.connected = True
    plant.restart_device("a")
    for _ in range(300):
        plant.run(5)
        [(t, _)] = plant.history.latest("p", "raw")
        assert plant.doubt("raw") or plant.now.us - t < 2_000_000
    assert plant.doubt("raw") is None


def test_a_row_from_before_a_device_was_off_is_not_current_again(plant, monkeypatch):
    text = POLICY + "cool = temp |> filter value < 50 |> store"
    plant.aggregator.push("p", text, {}, "me", plant.now)
    plant.run(8000)
    plant.crowd.set_connected("a", False, plant.now_ms)
    with monkeypatch.context() as patch:
        patch.setattr(plant.device, "take_turn", lambda now_ms: now_ms + 1000)
        plant.read(55, 60_000)
    plant.device.connected = True
    plant.restart_device("a")
    plant.run(8000)
    assert (plant.doubt("raw"), plant.alarm()) == (None, (False, False))
    assert str(plant.doubt("cool")).startswith("not restated")
    plant.read(10, 1000)
    assert plant.doubt("cool") is None


def test_what_a_device_lost_before_it_was_enrolled_again_is_a_gap_of_its_rules(plant):
    plant.aggregator.unenroll("a", "me", plant.now)
    plant.run(5000)
    plant.device.disk.records.clear()
    plant.device.settings.lost_state = "unreadable"
    plant.device.settings.key = plant.aggregator.enroll("a", {}, "me", plant.now)
    plant.restart_device("a")
    plant.run(8000)
    assert plant.longest_hole_us("raw") <= 1_000_000


@pytest.mark.parametrize("how", ["unenrolled", "replaced"])
@pytest.mark.parametrize("size", ["20s", "1000"])
def test_a_window_that_a_new_enrolment_discards_is_a_gap(running, how, size):
    here = 's |> filter hour(ts, "UTC") >= 0'
    plant = running(f"raw = {here} |> store\nr = {here} |> window {size} {{k: count()}} |> store")
    plant.run(5000)
    if how == "unenrolled":
        plant.aggregator.unenroll("a", "me", plant.now)
    else:
        plant.aggregator.enroll("a", {}, "me", plant.now, replace=True)
    plant.run(100)
    [gap] = plant.gaps("r")
    assert (gap.device, gap.reason) == ("a", "unenrolled") and plant.gaps("raw") == []
    assert plant.now.us - 1_000_000 < gap.to_t <= plant.now.us
    assert size == "1000" or gap.from_t == (virtual.START_MS + 1000) * 1000


def test_a_restart_does_not_end_the_gap_of_plans_that_are_still_lost(plant):
    plant.aggregator.push("q", "z = flow |> store", {}, "me", plant.now)
    plant.run(1000)
    plant.broker.route = lambda sent: (
        () if "/down/" in sent.topic and b"temp" in sent.payload else (5,)
    )
    plant.device.disk.records.clear()
    for _ in range(2):
        plant.restart_device("a")
        plant.run(4000)
    assert [gap.is_open for gap in plant.gaps("raw") if gap.reason == "state lost"] == [True]
    plant.broker.route = lambda message: (5,)
    plant.run(12_000)
    assert plant.longest_hole_us("raw") <= 100_000
    assert not any(gap.is_open for gap in plant.gaps("raw"))


def test_a_digest_does_not_confirm_an_alarm_that_was_lost_with_the_state(plant):
    plant.device.disk.records.clear()
    plant.reading = None
    plant.restart_device("a")
    for _ in range(40):
        plant.run(100)
        assert plant.alarm() == (False, True)
    plant.read(10, 8000)
    assert plant.alarm() == (False, False)


def test_state_that_was_lost_without_trace_before_a_new_enrolment_is_a_gap(plant):
    plant.aggregator.unenroll("a", "me", plant.now)
    plant.run(5000)
    plant.device.disk.records.clear()
    plant.device.settings.key = plant.aggregator.enroll("a", {}, "me", plant.now)
    plant.restart_device("a")
    plant.run(8000)
    assert plant.longest_hole_us("raw") <= 1_000_000


def test_a_heartbeat_does_not_keep_rows_current_whose_successors_are_held_up(plant):
    plant.broker.route = lambda sent: () if b"parts" in sent.payload else (5,)
    plant.run(9000)
    plant.broker.route = lambda sent: ()
    plant.run(7000)
    assert plant.doubt("raw").startswith("behind")


@pytest.mark.parametrize("reading", ["raise", None])
def test_a_wait_at_the_aggregator_counts_no_time_without_readings(plant, reading):
    here = 'temp |> filter hour(ts, "UTC") >= 0'
    text = f"hot = {here} and value > 0 |> alarm when value > 60 for 4s |> store\n"
    plant.aggregator.push("p", text + "other = flow |> store", {}, "ana", plant.now)
    plant.read(10, 1000)
    plant.read(99, 1000)
    plant.read(reading, 4500)
    plant.read(99, 3000)
    assert plant.alarm()[0] is False
    plant.run(2500)
    assert plant.alarm()[0] is True
