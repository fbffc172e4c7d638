"""Faults under real agents, in virtual time: what the aggregator then shows is what is so."""

from contextlib import closing
from functools import partial

import pytest

from wellhead.cloud.aggregator import views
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
        [found] = views.alarms(self.aggregator, self.now.us, None, True)
        return found["active"], found["stale"]

    def doubt(self, rule):
        [row] = views.latest(self.aggregator, "p", rule, self.history.latest("p", rule))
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
