"""More than the aggregator can read, with real agents in virtual time."""

from collections import Counter
from contextlib import closing

from tests.trials.crowded import CrowdedSite, drain_backlog
from wellhead.cloud.aggregator.inbox import MAX_DEVICE_BYTES, Inbox
from wellhead.protocol import cbor, topics

POLICY = """
stream visit = posted
r = tick |> store
while fresh(visit, 1h) lease 3s {
  detail = tick |> store
}
"""


def test_a_backlog_drains_beside_live_traffic(tmp_path):
    assert drain_backlog(tmp_path, 20, 20, 100)["seconds"] > 3


def test_at_ten_times_too_much_leases_hold_and_every_loss_is_reported(tmp_path):
    with closing(CrowdedSite(tmp_path, 1000)) as site:
        loud = [site.add(f"d{number}", 10) for number in range(15)]
        site.add("quiet", 0.1)
        site.push(POLICY)
        site.run(1000)
        site.aggregator.post("visit", {"device": "d0"}, site.now)
        site.run(1000)
        for device in loud:
            device.settings.outbox_bytes = 20_000
        counters = site.aggregator.state.counters
        site.frame_cost_s, taken = 1 / 7.5, counters["frames"]  # they make 75 frames a second
        site.run(30_000)
        assert counters["frames"] - taken > 7.5 * 30 * 0.8, "its time went on repeats"
        assert all(len(device.agent.outbox.frames) > 32 for device in loud)
        assert site.most_bytes < 1 << 20
        assert site.lag_ms("quiet") < 6000 < 15_000 < site.lag_ms("d1")
        assert all(device.online for device in site.aggregator.state.devices.values())
        assert "leases_expired" not in loud[0].agent.counters
        assert loud[0].agent.policies["p"].leases
        site.frame_cost_s = 0
        site.run(10_000)
        assert site.arrived == site.read + len(site.inbox) + site.dropped.total()
        rows = [(t, row["value"]) for t, row in site.history.rows("p", "r", device="d1")]
        missing = set(range(rows[-1][1])) - {value for _, value in rows}
        gaps = site.history.gaps("d1")
        assert missing and len(rows) == len(set(rows))
        for value in missing:
            assert any(gap[2] <= rows[0][0] + value * 100_000 <= gap[3] for gap in gaps)


def test_an_alarm_behind_a_backlog_goes_first_and_devices_slow_down(tmp_path):
    with closing(CrowdedSite(tmp_path, 1000)) as site:
        for number in range(15):
            site.add(f"d{number}", 10)
        alarm = 'high = tick |> filter value >= 100 and device == "d7" |> alarm when value > 0'
        site.push(f"r = tick |> store\n{alarm} |> store")
        site.run(1000)
        site.frame_cost_s, arrived = 1 / 7.5, site.arrived
        site.run(9000)
        assert site.lag_ms("d7") > 7000
        site.run(11_000)
        assert any(row["active"] for _, row in site.history.rows("p", "high", device="d7"))
        assert site.lag_ms("d6") > 15_000
        assert site.arrived - arrived < 75 * 20 / 2


def test_a_flooding_device_loses_only_its_own_messages(tmp_path):
    with closing(CrowdedSite(tmp_path, 100)) as site:
        site.add("live", 10)
        site.add("broken", 10)
        sent = site.broker.capture(topics.up("broken"))
        site.push(POLICY)
        site.run(2000)
        again = sent[-1]
        for _ in range(50):
            for _ in range(200):
                site.broker.publish(again.topic, again.payload, site.now_ms)
            site.run(100)
            assert site.lag_ms("live") < 500
        assert not site.inbox.behind and site.most_bytes < 2.1 * MAX_DEVICE_BYTES
        assert site.dropped.keys() == {"not read: a device sends too much"}
        assert site.arrived == site.read + len(site.inbox) + site.dropped.total()


def order(inbox, count):
    read = []
    for _ in range(count):
        inbox.read_one(lambda topic, payload: read.append((topic, cbor.loads(payload))) or 0.001)
    return read


def test_a_full_inbox_reads_an_alarm_and_a_heartbeat_first():
    inbox = Inbox(dropped := Counter(), max_bytes=200_000)
    frame, alarm, beat = {"type": "frame"}, {"parts": ["active"]}, {"type": "heartbeat"}
    for name in [f"d{number}" for number in range(100)] * 10:
        inbox.put(name, name, cbor.dumps(frame), 0)
    assert dropped["not read: the aggregator is behind"] == 1000 - len(inbox) > 500
    inbox.put("d99", "d99", cbor.dumps(alarm), 1)
    inbox.put("d98", "d98", cbor.dumps(beat), 1)
    assert order(inbox, 5) == [("d99", frame), ("d98", beat), *[("d99", frame)] * 2, ("d99", alarm)]


def test_a_fleet_that_returns_at_once_does_not_go_before_a_live_device():
    inbox = Inbox(Counter())
    inbox.put("live", "live", cbor.dumps({}), 0)
    order(inbox, 1)
    for name in [f"d{number}" for number in range(1000)]:
        inbox.put(name, name, cbor.dumps({"backlog": 60}), 0)
    for sent_again in [0, 3] * 10:
        inbox.put("live", "live", cbor.dumps({"backlog": sent_again}), 0)
        assert order(inbox, 10)[0][0] == "live"


def test_endless_alarms_leave_the_others_a_share():
    inbox = Inbox(Counter())
    for _ in range(1000):
        inbox.put("loud", "loud", cbor.dumps({"active": True}), 0)
        inbox.put("other", "other", cbor.dumps({}), 0)
    assert 50 < sum(topic == "other" for topic, _ in order(inbox, 800)) < 400
