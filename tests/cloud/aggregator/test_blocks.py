"""Packed blocks become JSON arrays, once, and only where the device's plan could publish."""

import json
from collections import Counter
from contextlib import closing

import pytest

from tests.protocol.test_blocks import START_US, message
from wellhead.cloud.aggregator.unpacker import MAX_AGE_MS, MAX_ROWS_A_SECOND
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.shards import ALL
from wellhead.protocol import envelope, topics
from wellhead.simulator.virtual.site import Site

POLICY = """
fast = s |> publish "live/{device}" every 50ms
single = s |> publish "live/single/{device}"
"""


@pytest.fixture
def board(site):
    device = site.join("a")
    site.run(POLICY)
    return device


def sealed(device, values=(1, 2), key=None, **changes):
    usual = {"boot": device.boot, "tick": device.site.ms, "topic": f"live/{device.name}"}
    said = message(values, **usual | changes)
    return envelope.seal(key or device.key, topics.blocks(device.name), said)


def send(device, payload):
    site = device.site
    return site.aggregator.unpacker.receive(topics.blocks(device.name), payload, site.now)


def refusals(site):
    prefix = "packed blocks refused: "
    return {name.removeprefix(prefix): n for name, n in site.counters.items() if prefix in name}


def test_a_block_becomes_an_array_and_is_not_logged(site, board):
    ((topic, payload),) = send(board, sealed(board, scale=0.5))
    assert topic == "live/a"
    assert json.loads(payload) == [
        {"ts": START_US / 1000, "device": "a", "value": 0.5},
        {"ts": (START_US + 100) / 1000, "device": "a", "value": 1.0},
    ]
    assert site.counters["packed blocks"] == 1 and not site.aggregator.has_commit


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"key": bytes(32)}, "signature"),
        ({"boot": 2}, "superseded"),
        ({"period": 0}, "malformed"),
        ({"more": bytes(30_000)}, "oversize"),
        *[
            ({"topic": topic}, "topic not allowed")
            for topic in ("live/b", "live/single/a", "live/#", topics.down("a"))
        ],
    ],
)
def test_a_wrong_block_is_counted_for_the_site_and_the_device(site, board, changes, reason):
    assert send(board, sealed(board, **changes)) == []
    assert refusals(site) == {reason: 1}
    assert site.view("a")["refused"] == {f"block: {reason}": 1}


def test_each_block_of_one_tick_is_published_once(site, board):
    first, second = sealed(board), sealed(board, start=START_US + 200)
    assert [len(send(board, each)) for each in (first, second, first, second)] == [1, 1, 0, 0]
    site.wait(50)
    assert send(board, sealed(board)) and not send(board, first)
    assert refusals(site) == {"repeated": 3}


def test_a_delayed_block_is_not_live(site, board):
    delayed = sealed(board)
    site.wait(MAX_AGE_MS + 1000)
    assert not send(board, delayed) and send(board, sealed(board))
    assert refusals(site) == {"stale": 1}


def test_a_block_that_overtakes_a_heartbeat_does_not_outdate_it(site, board):
    assert send(board, sealed(board, tick=900))
    board.heartbeat()
    assert site.view("a")["refused"] == {}


def test_blocks_end_with_the_policy_the_key_and_the_enrolment(site, board):
    site.aggregator.remove("p", "test", site.now)
    site.commit()
    board.obey()
    board.frame()
    assert not send(board, sealed(board))
    site.aggregator.revoke_key("a", "test", site.now)
    assert not send(board, sealed(board))
    site.aggregator.unenroll("a", "test", site.now)
    assert not send(board, sealed(board))
    assert refusals(site) == {"topic not allowed": 1, "revoked": 1, "not enrolled": 1}


def test_after_a_restart_blocks_wait_for_a_sign_of_life(site, board):
    site.restart()
    assert not send(board, sealed(board))
    board.heartbeat()
    site.wait(50)
    assert send(board, sealed(board))
    assert refusals(site) == {"offline": 1}


def test_a_loud_device_leaves_the_others_their_share(site, board):
    quiet = site.join("b")
    quiet.obey()
    heard = Counter()
    for _ in range(20):
        for number in range(5):
            heard["loud"] += 4000 * len(send(board, sealed(board, bytes(4000), start=number)))
        heard["quiet"] += 500 * len(send(quiet, sealed(quiet, bytes(500))))
        site.wait(50)
    assert heard["quiet"] == 10_000
    assert heard["loud"] == pytest.approx(MAX_ROWS_A_SECOND / 2, abs=4000)
    assert refusals(site) == {"too many rows": 100 - heard["loud"] // 4000}


def test_of_two_aggregators_only_the_owner_publishes(tmp_path):
    own = frozenset([topics.shard("a")])
    for name in "12":
        (tmp_path / name).mkdir()
    with (
        closing(Site(tmp_path / "1", config=Config(shards=ALL - own))) as other,
        closing(Site(tmp_path / "2", config=Config(shards=own), beside=other)) as site,
    ):
        key = site.aggregator.enroll("a", {}, "test", site.now)
        site.aggregator.push("p", POLICY, {}, "test", site.now)
        beat = {"type": "heartbeat", "boot": 1, "tick": 1, "every": 5000, "generation": 0}
        beat |= {"streams": {"s": {"fields": ["value"], "units": {}}}, "plans": {}, "counters": {}}
        heard = site.broker.capture("live/#")
        for topic, said in (topics.up("a"), beat), (topics.blocks("a"), message()):
            site.broker.publish(topic, envelope.seal(key, topic, said), site.now_ms)
            site.run(100)
        assert [(each.topic, len(json.loads(each.payload))) for each in heard] == [("live/a", 2)]
        assert not [name for name in other.aggregator.state.counters if "blocks" in name]
