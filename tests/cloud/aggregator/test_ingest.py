"""Frames: committed before they are acknowledged, taken once, and never lost in silence."""

import json
import random

import pytest

from wellhead.cloud.aggregator import commit as journal
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.views.policies import policy_view
from wellhead.protocol import cbor, columns, envelope, topics

RAW = "raw = s |> store"
# `by all` puts the running total at the aggregator.
TOTAL = "total = s |> by all |> window all {value: sum(value)} |> store"


def acks(device):
    return [message["seq"] for message in device.got("ack")]


def test_one_ack_covers_a_commit_and_comes_only_after_it(site):
    device = site.join("a")
    site.run(RAW)
    for value in (1, 2, 3):
        device.frame(value, commit=False)
    commit = site.aggregator.take_commit(site.now)
    site.deliver()
    assert acks(device) == []
    site.disk.write(commit)
    site.aggregator.committed(commit, site.now)
    site.deliver()
    assert acks(device) == [3]
    assert site.values("raw") == [1, 2, 3]


def test_repeated_and_early_frames_are_answered_and_not_taken(site):
    device = site.join("a")
    site.run(RAW)
    one, two, three = (device.make_frame(value) for value in (1, 2, 3))
    for frame in (one, one, three, two, three, one):
        device.send_frame(frame)
    assert acks(device) == [1, 1, 1, 2, 3, 3]
    assert site.values("raw") == [1, 2, 3]


@pytest.mark.parametrize("seed", range(8))
def test_crashes_at_any_write_lose_no_row_and_repeat_none(site, seed):
    chance = random.Random(seed)
    device = site.join("a")
    site.run(f"{RAW}\n{TOTAL}")
    outbox = []
    for value in range(1, 41):
        site.ms += 100
        outbox.append(device.make_frame(value))
        for frame in outbox:
            device.send_frame(frame, commit=False)
        commit = site.aggregator.take_commit(site.now, checkpoint=chance.random() < 0.3)
        writes_done = chance.choice([0, 1, 2, 3, 4, 4]) if value < 40 else 4
        if writes_done in (1, 2):
            site.disk.log.append(commit.first, commit.entries)
        if writes_done == 2:
            site.disk.store.write(commit.outcomes)
        if writes_done >= 3:
            site.disk.write(commit)
        if writes_done == 4:
            site.aggregator.committed(commit, site.now)
            site.deliver()
            done = max(acks(device))
            outbox = [frame for frame in outbox if frame["seq"] > done]
        else:
            site.restart()
    site.wait(6000)
    assert site.values("raw") == list(range(1, 41))
    assert site.values("total") == [n * (n + 1) // 2 for n in range(1, 41)]
    assert site.history.gaps() == []


def test_the_log_is_trimmed_behind_checkpoints(site):
    device = site.join("a")
    site.run(RAW)
    for n in range(14):
        device.frame(str(n % 10) * 1_000_000)
        site.wait(2000)
    assert sum(path.stat().st_size for path in site.folder.log.iterdir()) < 9_000_000
    site.restart()
    assert len(site.values("raw")) == 14


def test_gaps_are_recorded_once_with_their_range(site):
    device = site.join("a")
    site.run(RAW)
    device.frame(1)
    before = site.now.us
    site.wait(1000)
    device.make_frame(2)
    lost = {"reason": "outbox", "from": None, "to": site.now.us, "results": 1}
    device.send(device.frame(3, after=1, gaps=[lost]))
    site.restart()
    assert [gap[:6] for gap in site.history.gaps()] == [
        ("a", None, before, site.now.us, 1, "outbox")
    ]
    assert site.values("raw") == [1, 3]
    assert site.view("a")["gaps"] == 1


def test_a_restarted_pi_drains_its_earlier_boot(site):
    device = site.join("a")
    site.run(RAW)
    sent, unsent = device.make_frame(1), device.make_frame(2)
    device.send_frame(sent)
    device.boot, device.seq = 2, 0
    device.heartbeat()
    device.send_frame(sent | {"origin": 1})
    device.send_frame(unsent | {"origin": 1})
    device.frame(3)
    assert site.values("raw") == [1, 2, 3]


def test_a_delayed_message_of_a_dead_boot_locks_the_living_one_out_only_briefly(site):
    device = site.join("a")
    site.run(RAW)
    device.boot = 7
    device.heartbeat()
    device.boot = 1
    for value in range(5):
        site.wait(2000)
        device.seq = 0
        device.frame(value)
    assert site.values("raw") == [3]


def test_bad_messages_are_counted_and_change_nothing(site):
    device, other = site.join("a"), site.join("b")
    site.run(RAW)
    good = device.sealed("frame", **device.make_frame(1))
    position = site.aggregator.state.position
    for payload in (
        good[:-1] + bytes([good[-1] ^ 1]),
        envelope.seal(other.key, topics.up("a"), envelope.unseal(device.key, topics.up("a"), good)),
        b"",
        device.sealed("frame", seq=1, oldest=1, progress=0, parts=b"\xff"),
        device.sealed("gossip"),
    ):
        device.send(payload)
    other.send(good)
    device.heartbeat(free=b"bytes")
    site.aggregator.receive(topics.up("stranger"), good, site.now)
    assert site.aggregator.state.position == position
    assert site.view("a")["refused"] == {"signature": 2, "malformed": 3, "unknown": 1}
    assert site.counters["refused: not enrolled"] == 1
    device.send(good)
    assert site.values("raw") == [1]


@pytest.mark.parametrize(("channel", "speaks_for"), [(99, "a"), (0, "b")])
def test_a_faulty_device_harms_neither_the_policy_nor_another_device(site, channel, speaks_for):
    device, other = site.join("a"), site.join("b")
    digest = site.run(RAW)["version"]
    writer = columns.Writer()
    writer.add(channel, site.now.us, site.now.us, 1, {"device": speaks_for, "value": 666})
    device.frame(parts=cbor.dumps([["p", digest, writer.take()]]))
    other.frame(1)
    assert [record["value"] for _, record in site.history.rows("p", "raw", device="b")] == [1]


def test_a_policy_that_raises_stops_alone_and_a_push_starts_it_again(site, monkeypatch):
    device = site.join("a")
    site.run(RAW, "good")
    bad = site.run("other = s |> store", "bad")["version"]
    take = PolicyRuntime.frame

    def frame(runtime, name, digest, *rest):
        return 1 / 0 if digest == bad else take(runtime, name, digest, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(PolicyRuntime, "frame", frame)
        device.frame(1)
        site.commit(checkpoint=True)
    site.restart()
    device.frame(2)
    assert site.values("raw", policy="good") == [1, 2]
    view = policy_view(site.aggregator, "bad")
    assert (view["state"], view["reason"]) == ("failed", "ZeroDivisionError: division by zero")
    lost = site.history.gaps(policy="bad")
    assert {gap.reason for gap in lost} == {"policy stopped"}
    assert [(gap.results, gap.is_open) for gap in lost] == [(None, True), (2, False)]
    site.run("other = s |> store", "bad")
    device.frame(3)
    assert site.values("other", policy="bad") == [3]


def test_with_no_commit_the_waiting_inputs_are_bounded(site, monkeypatch):
    device = site.join("a")
    site.run(RAW)
    monkeypatch.setattr(journal, "MAX_WAITING_BYTES", 2000)
    frames = [device.make_frame(value) for value in range(20)]
    for frame in frames:
        device.send_frame(frame, commit=False)
    site.commit()
    [taken] = acks(device)
    assert site.counters["refused: overload"] == 20 - taken > 0
    for frame in frames[taken:]:
        device.send_frame(frame)
    assert site.values("raw") == list(range(20))


def test_publishing_happens_once_after_the_commit_with_values_escaped(site):
    site.run('stream note = posted\necho = note |> publish "live/{to}"')
    site.post("note", device="a", to="../wellhead/#")
    site.deliver()
    assert site.published == []
    site.commit()
    site.restart()
    site.wait(100)
    [(topic, payload)] = site.published
    assert topic.count("/") == 1 and "#" not in topic
    assert json.loads(payload)["to"] == "../wellhead/#"


def test_publish_every_sends_an_array(site):
    site.run('stream note = posted\necho = note |> publish "live/all" every 1s')
    for n in (1, 2):
        site.post("note", device="a", n=n)
        site.wait(100)
    assert site.published == []
    site.wait(800)
    assert [[event["n"] for event in json.loads(p)] for _, p in site.published] == [[1, 2]]


def test_a_backlog_is_stored_and_not_published(site):
    device = site.join("a")
    site.run('stream note = posted\nr = s |> set {n: note.n} |> store |> publish "live/r"')
    old = device.make_frame(1)
    site.wait(60_000)
    device.send_frame(old)
    device.frame(2)
    assert site.values("r") == [1, 2]
    assert [json.loads(payload)["value"] for _, payload in site.published] == [2]


def test_a_fleet_wide_window_asks_a_quiet_device_for_its_progress(site):
    busy, quiet = site.join("a"), site.join("b")
    site.run("all = s |> by all |> window 1s {value: sum(value)} |> store")
    busy.frame(1)
    quiet.frame(2)
    site.wait(1100)
    busy.frame()
    site.wait(50)
    assert site.values("all") == []
    assert any(message["until"] for message in quiet.got("flush"))
    quiet.frame()
    site.wait(50)
    assert site.values("all") == [3]
