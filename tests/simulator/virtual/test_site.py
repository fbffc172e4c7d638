import random
import socket
import time
from contextlib import closing

import pytest

from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.simulator.virtual.broker import Broker
from wellhead.simulator.virtual.site import Site


def counting(folder, seed=1, rate=10, **device):
    folder.mkdir(exist_ok=True)
    site = Site(folder, seed)
    site.add_device("a", {}, lambda: {"tick": Counter(rate)}, **device)
    site.aggregator.push("p", "r = tick |> store", {}, "test", site.now)
    return site


def values(site):
    return [record["value"] for _, record in site.history.rows("p", "r")]


def test_a_minute_passes_with_no_socket_and_no_sleep(tmp_path, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(time, "sleep")
    with closing(counting(tmp_path)) as site:
        site.run(60_000)
        found = values(site)
    assert found == list(range(len(found)))
    assert 595 <= len(found) <= 600


def test_a_seed_gives_the_same_traffic(tmp_path):
    def traffic(name, seed):
        with closing(counting(tmp_path / name, seed)) as site:
            heard = site.broker.capture()
            site.run(8000)
        # Keys are random, so signatures differ.
        return [(sent_ms, topic, payload[:-32]) for sent_ms, topic, payload in heard]

    assert traffic("a", 1) == traffic("b", 1) != traffic("c", 2)


@pytest.mark.parametrize("seed", range(3))
def test_rows_come_once_through_a_bad_network_and_restarts_of_the_aggregator(tmp_path, seed):
    dice = random.Random(seed)
    with closing(counting(tmp_path, seed)) as site:
        site.run(1000)
        sound = site.broker.route
        site.broker.route = lambda _: [dice.randrange(400) for _ in range(dice.randrange(3))]
        for _ in range(4):
            site.run(dice.randrange(2000, 9000))
            site.restart()
        site.broker.route = sound
        site.run(30_000)
        found = values(site)
        assert found == list(range(len(found)))
        assert len(found) >= (site.now.steady_ms - 500) // 100
        assert site.aggregator.state.counters["frames repeated"]


def test_a_restarted_device_sends_what_its_disk_held(tmp_path):
    with closing(counting(tmp_path)) as site:
        site.run(1000)
        site.crowd.set_connected("a", False, site.now_ms)
        site.run(10_000)
        assert len(values(site)) < 10
        site.restart_device("a")
        site.crowd.set_connected("a", True, site.now_ms)
        site.run(2000)
        assert values(site)[:100] == list(range(100))
        assert [gap.reason for gap in site.history.gaps()] == ["restart"]


def test_a_device_with_a_slow_heartbeat_still_wakes_for_each_sample(tmp_path):
    with closing(counting(tmp_path, rate=0.1, heartbeat_ms=600_000)) as site:
        site.run(61_000)
        assert values(site) == list(range(6))


def test_the_broker_matches_patterns_and_delivers_in_order_of_arrival():
    broker = Broker()
    broker.route = lambda message: {b"slow": [9], b"twice": [1, 2], b"lost": []}[message.payload]
    heard, other = broker.capture("a/+"), broker.capture("b")
    for payload in (b"slow", b"twice", b"lost"):
        broker.publish("a/x", payload, 0)
    broker.deliver(8)
    assert broker.due_ms() == 9
    broker.deliver(9)
    assert [message.payload for message in heard] == [b"twice", b"twice", b"slow"]
    assert other == []
