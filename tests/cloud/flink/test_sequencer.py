"""The order of segments, the cluster's clock, and when segments are deleted."""

import pytest

from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.segments import Batch, Segment, segment_file
from wellhead.cloud.scale.flink import sequencer as module
from wellhead.cloud.scale.flink.attaching import KEEP_S, Trimmer
from wellhead.cloud.scale.flink.folder import SharedFolder
from wellhead.cloud.scale.flink.sequencer import Sequencer
from wellhead.cloud.storage.files import write_shared

LOW, HIGH, ALL = list(range(32)), list(range(32, 64)), list(range(64))
S = 1_000_000


def line(aggregator, number, mark_s, shards):
    batch = Batch(f"{aggregator}{number}", "", 0, 0, aggregator, b"")
    return Segment(aggregator, number, mark_s * S, shards, [], [batch]).dump().decode()


def take(sequencer, *segment):
    return [message.key.removeprefix("0/") for message in sequencer.take(line(*segment))]


def test_segments_come_out_in_order_and_once():
    sequencer = Sequencer(shelf := {})
    assert take(sequencer, "a", 2, 2, ALL) == take(sequencer, "a", 2, 2, ALL) == []
    assert take(sequencer, "a", 1, 1, ALL) == ["a1", "a2"]
    assert take(sequencer, "a", 1, 1, ALL) == []
    assert (sequencer.mark, shelf, sequencer.state["held_bytes"]) == (2 * S, {}, 0)


def test_the_clock_waits_for_the_slowest_and_through_a_handover():
    sequencer = Sequencer({})
    for segment, mark_s in [
        (("b", 1, 9, []), 0),
        (("a", 1, 1, ALL), 1),
        (("a", 2, 2, LOW), 1),
        (("a", 3, 5, LOW), 1),
        (("b", 2, 3, HIGH), 3),
        (("b", 3, 7, HIGH), 5),
        (("a", 4, 6, []), 5),
        (("b", 4, 8, ALL), 8),
    ]:
        take(sequencer, *segment)
        assert sequencer.mark == mark_s * S, segment


def test_segments_far_ahead_wait_within_a_bound(monkeypatch):
    sequencer = Sequencer({})
    sequencer.expect({"a": 1, "b": 1})
    assert take(sequencer, "a", 1, 20, LOW) == ["a1"]
    assert take(sequencer, "a", 2, 21, LOW) == []
    assert take(sequencer, "b", 1, 20, HIGH) == ["b1", "a2"]
    monkeypatch.setattr(module, "MAX_HELD_BYTES", 10)
    with pytest.raises(RefusedError, match="slower aggregator"):
        take(sequencer, "a", 9, 90, LOW)


def test_an_aggregator_that_is_gone_can_be_done_without():
    sequencer = Sequencer({})
    take(sequencer, "old", 1, 1, ALL)
    take(sequencer, "new", 1, 4, ALL)
    assert sequencer.mark == S
    sequencer.excuse("old")
    take(sequencer, "new", 2, 5, ALL)
    assert sequencer.mark == 5 * S


def test_state_from_before_the_oldest_segment_is_refused():
    sequencer = Sequencer({})
    take(sequencer, "a", 1, 1, ALL)
    with pytest.raises(RefusedError, match=r"segments 2 to 6 .* are gone"):
        sequencer.expect({"a": 7})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line("a", 1, 1, ALL).replace(" 1 ", " 2 ", 1), "upgrade Wellhead"),
        (line("a", 1, 1, ALL)[:-9], "damaged"),
        ("ts,value", "something else"),
    ],
)
def test_a_newer_or_damaged_segment_is_refused(text, cause):
    with pytest.raises(RefusedError, match=cause):
        Segment.load(text)


def test_segments_are_deleted_only_after_the_job_has_gone_on_for_an_hour(tmp_path):
    folder = SharedFolder(tmp_path)
    for number in range(1, 10):
        write_shared(tmp_path / segment_file("a", number), b"", durable=False)
    trimmer = Trimmer(folder, "a")
    for run, time, read, oldest in [
        ("x", 0, 3, 1),
        ("x", 5 * KEEP_S, 3, 1),  # it has stood still
        ("y", 6 * KEEP_S, 4, 1),  # a new run reads every file again
        ("y", 6.5 * KEEP_S, 6, 1),
        ("y", 7.1 * KEEP_S, 8, 4),
    ]:
        folder.report("job", run=run, time=time, aggregators={"a": {"segment": read}})
        trimmer.trim()
        assert min(folder.segments("a")) == oldest
