"""Whatever interrupts a handover, two aggregators together store what one would have."""

from collections import Counter
from contextlib import closing

import pytest

from tests.cloud.shards.fleet import RULES, UPPER, Fleet, interrupted
from wellhead.cloud.model.shards import ALL
from wellhead.cloud.scale import migration as handover

END_MS = 20_000
STEPS = ("hold", "release", "adopt", "delivered")


def results(fleet):
    fleet.run_until(END_MS + 4000)
    found = {rule: fleet.rows(rule, END_MS) for rule in RULES}
    return found | {"posts": Counter(fleet.hooked)}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("alone"), aggregators=1)) as fleet:
        found = results(fleet)
    assert all(any('"b"' in str(each) for each in rows) for rows in found.values())
    return found


def check(fleet, alone):
    for name, rows in results(fleet).items():
        assert (rows - alone[name], alone[name] - rows) == ({}, {}), name
    assert fleet.owned() == ALL
    for site in fleet.sites:
        assert site.handover.view()["released"] is None
        assert not any(device.gaps for device in site.aggregator.state.devices.values())


def test_there_and_back_and_everything_over(fleet, alone):
    fleet.hand_over(UPPER, fleet.last)
    assert fleet.owner("b") is fleet.last
    fleet.run(3000)
    fleet.hand_over(UPPER, fleet.first)
    fleet.run(1000)
    fleet.hand_over(ALL, fleet.last)
    assert not fleet.first.aggregator.state.devices
    check(fleet, alone)
    assert all(len(list(site.history.rows("p", "detail"))) > 20 for site in fleet.sites)


def test_shard_by_shard(fleet, alone, monkeypatch):
    monkeypatch.setattr(handover, "BUNDLE_DEVICES", 1)
    assert len([line for line in fleet.hand_over(ALL, fleet.last) if "Handed" in line]) == 4
    check(fleet, alone)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("phase", "crash"), [("applied", "this"), ("durable", "both")])
def test_interrupted_and_repeated(fleet, alone, step, phase, crash):
    for target in fleet.last, fleet.first:
        interrupted(fleet, UPPER, target, step, phase, crash)
        fleet.run(1300)
        for site in fleet.sites:  # again, this time from a checkpoint
            site.disk.write(site.aggregator.take_commit(site.now, checkpoint=True))
            site.restart()
        fleet.hand_over(UPPER, target)
        assert fleet.owner("b") is target
        fleet.run(2000)
    check(fleet, alone)


def test_a_bundle_that_comes_again_is_not_unpacked(fleet, alone):
    interrupted(fleet, UPPER, fleet.last, "adopt", "durable")
    copy = fleet.first.handover.bundle()
    fleet.hand_over(UPPER, fleet.first)
    fleet.last.handover.adopt(copy, "me", fleet.last.now)
    assert not fleet.last.aggregator.state.shards
    check(fleet, alone)
