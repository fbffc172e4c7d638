"""Each device's one health, and its reasons."""

from copy import copy

import pytest

from wellhead.cloud.model.pacing import at_once
from wellhead.cloud.views.health import fleet_health, twin_warnings


@pytest.fixture
def device(site):
    joined = site.join("a")
    site.run("hot = s |> alarm when value > 5 |> store")
    joined.frame(1)
    return joined


def test_a_sound_device(site, device):
    assert site.view("a")["health"] == {"state": "ok", "reasons": []}
    site.aggregator.enroll("b", {}, "ana", site.now)
    assert list(site.health("b")) == ["never seen"]
    assert at_once(fleet_health(site.aggregator))[0][0] == {"ok": 1, "warning": 1, "fault": 0}


@pytest.mark.parametrize(
    ("said", "kind", "words"),
    [
        ({"streams": {"s": {"units": {}, "fault": "EIO"}}}, "failing stream", "stream s: EIO"),
        ({"outputs": {"fan": {"fault": "EIO"}}}, "failed output", "output fan: EIO"),
        ({"disk": "no space left"}, "disk", "no space left"),
        ({"counters": {"out_of_heap": 2}}, "out of heap", "run out of heap 2 times"),
        ({"counters": {"out_of_stack": 1}}, "out of stack", "run out of stack once"),
    ],
)
def test_what_a_heartbeat_says(site, device, said, kind, words):
    device.heartbeat(**said)
    assert words in site.health("a")[kind]
    assert at_once(fleet_health(site.aggregator))[0][1][kind] == {"count": 1, "devices": ["a"]}
    site.wait(20_000)
    assert list(site.health("a")) == ["offline"]


@pytest.mark.parametrize(
    "said",
    [
        {"streams": {"s": {"units": {}, "fault": "x", "dead": "value"}}},
        {"streams": {"s": {"units": {}, "fault": "x", "since": "now"}}},
        {"plans": {"p": {"generation": 1, "leases": {}, "counters": {}, "slow": ["r"]}}},
        {"plans": {"p": {"generation": 1, "leases": {}, "counters": {}, "alarms": {"r": "x"}}}},
        {"outputs": {"fan": 1}},
        {"disk": 1},
    ],
)
def test_a_heartbeat_of_the_wrong_shape_is_refused(site, device, said):
    device.heartbeat(**said)
    assert site.view("a")["refused"] == {"malformed": 1}


def test_an_alarm_a_backlog_and_a_refused_plan(site, device):
    device.frame(9, backlog=4)
    site.push("r = s |> store", "q")
    [order] = device.got("plan")
    refused = {"generation": order["generation"], "reason": "it has no room"}
    device.plans["q"] = {"generation": 0, "leases": {}, "counters": {}, "refused": refused}
    device.heartbeat(backlog=4)
    assert list(site.health("a")) == ["refused plan", "alarm", "backlog"]
    assert site.view("a")["health"]["state"] == "fault"


def test_a_wrong_key_until_the_right_one_is_heard(site, device):
    key = site.aggregator.rotate_key("a", "ana", site.now)
    device.heartbeat()
    assert list(site.health("a")) == ["wrong key"]
    device.key = key
    site.wait(100)
    device.heartbeat()
    site.wait(20_000)
    assert list(site.health("a")) == ["offline"]


def test_two_machines_with_one_file_are_noticed_until_one_stops(site, device):
    twin = copy(device)
    twin.boot = 2
    for _ in range(5):
        for each in device, twin:
            site.wait(2000)
            each.heartbeat()
    assert "twins" in site.health("a") and site.doubts("hot")[0].startswith("twins")
    assert "of a," in twin_warnings(site.aggregator)[0] and site.view("a")["stale"]
    for _ in range(30):
        site.wait(5000)
        twin.heartbeat()
    assert site.health("a") == {}


def test_quick_restarts_and_their_delayed_messages_are_not_twins(site, device):
    for _ in range(8):
        usual = {"every": 5000, "counters": {}, "generation": 0, "streams": {}, "plans": {}}
        delayed = [device.sealed("heartbeat", **usual) for _ in range(6)]
        device.start_again()
        for payload in delayed * 2:
            site.wait(500)
            device.heartbeat()
            device.send(payload)
            assert "twins" not in site.health("a")


def test_an_offline_devices_outputs_and_alarms_are_not_current(site, device):
    device.frame(9)
    device.heartbeat(outputs={"fan": {"value": True, "safe": False}})
    assert site.view("a")["outputs"]["fan"]["value"] is True
    assert "stale" not in site.health("a")["alarm"]
    site.wait(20_000)
    fan = site.view("a")["outputs"]["fan"]
    assert (fan["value"], fan["last_value"], fan["stale"]) == (None, True, True)
    assert "stale" in site.health("a")["alarm"]


@pytest.mark.parametrize(
    ("value", "stream", "is_held"),
    [
        (False, {"fault": "EIO"}, True),
        (False, {"fault": "null", "dead": ["value"]}, True),
        (False, {"fault": "null", "dead": ["other"]}, False),
        (True, {"fault": "EIO"}, False),
        (False, {}, False),
    ],
)
def test_an_output_that_is_held_safe_says_why(site, device, value, stream, is_held):
    site.push("r = s |> actuate fan = value > 5", "q")
    fan = {"value": value, "safe": False, "policy": "q", "rule": "r"}
    device.heartbeat(outputs={"fan": fan}, streams={"s": {"units": {}} | stream})
    why = site.view("a")["outputs"]["fan"].get("held_safe")
    assert why == ("stream s is failing" if is_held else None)
