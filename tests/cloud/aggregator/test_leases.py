"""Leases and presence: no false state, and no lent work that context has not asked for."""

import pytest

POLICY = """
stream operator = posted
hot = s |> alarm when value > 5 |> store
while hot.active and fresh(operator, 3s) {
  detail = s |> publish "live/{device}"
}
"""


@pytest.fixture
def press(site):
    device = site.join("a")
    site.join("b")
    site.run(POLICY)
    device.frame(9)
    return device


def lent(device):
    """Whether each `leases` message lent anything. The device takes them and confirms the last."""
    found = [message["leases"] for message in device.got("leases")]
    if found:
        device.plans["p"]["leases"] = found[-1]
    return [bool(leases) for leases in found]


def check_in(site, press):
    site.post("operator", device="a")
    site.deliver()
    assert lent(press) == [True]
    press.heartbeat()
    lent(press)


def test_a_check_in_is_a_lease_at_once_for_that_device_alone(site, press):
    site.devices["b"].frame(9)
    site.post("operator", device="a")
    site.deliver()  # no tick and no commit
    assert (lent(press), lent(site.devices["b"])) == ([True], [])


def test_heartbeats_renew_it_until_the_check_in_is_old(site, press):
    check_in(site, press)
    site.wait(2900)
    press.heartbeat()
    assert lent(press) == [True]
    site.wait(100)
    assert lent(press) == [False]
    press.heartbeat()
    assert lent(press) == []


def test_it_is_recalled_as_soon_as_the_alarm_clears(site, press):
    check_in(site, press)
    press.frame(1, commit=False)
    assert lent(press) == [False]


def test_a_lost_recall_is_repeated(site, press):
    check_in(site, press)
    press.frame(1)
    press.inbox.clear()
    site.wait(250)
    press.frame()
    assert lent(press) == [False]


def test_a_quiet_device_is_asked_for_a_fresh_tick_to_count_the_lease_from(site, press):
    site.wait(4000)
    site.post("operator", device="a")
    site.deliver()
    [first] = press.got("leases")
    assert press.got("flush")
    press.frame()
    [second] = press.got("leases")
    assert second["tick"] - first["tick"] > 3900


def test_a_backlog_starts_nothing_that_is_over(site, press):
    press.frame(1)
    raised, cleared = press.make_frame(9, backlog=1), press.make_frame(1)
    site.wait(20_000)
    site.post("operator", device="a")
    press.heartbeat(backlog=2)
    press.send_frame(raised)
    press.send_frame(cleared)
    assert not any(lent(press))


def test_a_restart_renews_nothing_for_an_operator_who_has_left(site, press):
    check_in(site, press)
    site.ms += 4000
    site.restart()
    press.heartbeat()
    assert lent(press) == [False]


def test_a_silent_device_goes_offline_and_what_it_said_is_stale(site, press):
    site.wait(14_900)
    assert site.doubts("hot") == [None]
    site.wait(100)
    site.post("operator", device="a")
    site.deliver()
    assert site.view("a")["status"] == "offline"
    assert site.doubts("hot") == ["offline: a is not connected"]
    assert site.aggregator.leases.granted == {}


def test_a_device_that_died_just_before_a_restart_is_never_shown_online(site, press):
    last_words = press.heartbeat()
    site.commit(checkpoint=True)
    site.restart()
    press.send(last_words)
    assert (site.view("a")["status"], site.view("a")["stale"]) == ("unknown", True)
    site.wait(15_000)
    assert site.view("a")["status"] == "offline"


def test_losing_the_broker_is_not_the_devices_silence(site, press):
    site.run("seen = presence |> store", "watch")
    before = site.values("seen", "online", "watch")
    site.aggregator.set_connected(False, site.now)
    site.wait(60_000)
    assert site.view("a")["status"] == "unknown"
    site.aggregator.set_connected(True, site.now)
    press.heartbeat()
    assert site.view("a")["status"] == "online"
    assert site.values("seen", "online", "watch") == before


def test_a_will_is_only_a_hint(site, press):
    press.send(press.sealed("will"))
    assert press.got("flush")
    press.frame()
    site.wait(2000)
    assert site.view("a")["online"]
    press.send(press.sealed("will"))
    site.wait(1000)
    assert site.view("a")["status"] == "offline"


def test_old_messages_are_no_sign_of_life(site, press):
    of_earlier_boot = press.heartbeat()
    press.boot = 2
    of_this_boot = press.heartbeat()
    for _ in range(4):
        site.wait(4000)
        press.send(of_earlier_boot)
        press.send(of_this_boot)
    assert site.view("a")["status"] == "offline"


def test_a_stray_message_from_an_unheard_boot_does_not_lock_the_device_out(site, press):
    press.boot = 77
    press.heartbeat()
    press.boot = 1
    site.wait(15_000)
    press.frame(1)
    assert site.values("hot", "active") == [True, False]


def test_the_aggregators_own_outage_makes_no_device_silent(site):
    device = site.join("a")
    site.run("quiet = s |> silent 2s |> store")
    for _ in range(8):
        site.wait(1000)
        device.frame(1)
    backlog = []
    for _ in range(12):  # the aggregator is down
        site.ms += 1000
        backlog.append(device.make_frame(1))
    site.restart()
    site.wait(500)
    for number, frame in enumerate(backlog, 1):
        device.send_frame(frame | {"backlog": len(backlog) - number})
    for _ in range(8):
        device.frame(1)
        site.wait(1000)
    assert site.values("quiet", "active") == [False]
    site.wait(8000)
    assert site.values("quiet", "active") == [False, True]
