"""The job's functions: what joins the sequencer and the buckets to Flink's state and timers."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import cbor2
from pyflink.common import Types
from pyflink.common.watermark_strategy import TimestampAssigner
from pyflink.datastream import KeyedProcessFunction, RuntimeContext
from pyflink.datastream.state import ListStateDescriptor, MapStateDescriptor, ValueStateDescriptor

from wellhead.cloud.scale.flink.bucket import Bucket
from wellhead.cloud.scale.flink.folder import SharedFolder
from wellhead.cloud.scale.flink.sequencer import Message, Sequencer
from wellhead.cloud.storage.postgres import PostgresStore

BYTES = Types.PICKLED_BYTE_ARRAY()  # an array of bytes would be converted one by one
# A Message, and the cluster's clock in milliseconds. One for no hop carries only the clock.
RECORD = Types.TUPLE([Types.STRING(), Types.INT(), BYTES, Types.LONG()])
Record = tuple[str, int, bytes, int]

_REPORT_S = 1.0
_JOURNAL_BYTES = 64 << 10


class Sequence(KeyedProcessFunction):
    def __init__(self, folder: str, run: str, firsts: dict[str, int], without: list[str]) -> None:
        self._folder, self._run, self._firsts, self._without = folder, run, firsts, without

    def open(self, runtime_context: RuntimeContext) -> None:
        self._saved = runtime_context.get_state(ValueStateDescriptor("sequencer", BYTES))
        shelf = MapStateDescriptor("shelf", Types.STRING(), Types.STRING())
        self._shelf = runtime_context.get_map_state(shelf)
        self._sequencer: Sequencer | None = None
        self._reported_s = 0.0

    def process_element(self, value: str, ctx: Any) -> Iterator[Record]:
        if self._sequencer is None:
            saved = self._saved.value()
            self._sequencer = Sequencer(self._shelf, saved and cbor2.loads(saved))
            self._sequencer.expect(self._firsts)
            for aggregator in self._without:
                self._sequencer.excuse(aggregator)
        sequencer = self._sequencer
        for message in sequencer.take(value):
            yield (*message, 0)
        self._saved.update(cbor2.dumps(sequencer.state))
        yield "", -1, b"", sequencer.mark // 1000
        if time.monotonic() - self._reported_s >= _REPORT_S:
            self._reported_s = time.monotonic()
            facts = sequencer.state | {"run": self._run, "time": time.time()}
            SharedFolder(self._folder).report("job", **facts)


class Clock(TimestampAssigner):
    def extract_timestamp(self, value: Record, record_timestamp: int) -> int:
        return value[3] + 1  # Flink's watermark is one less than the highest timestamp


@dataclass
class _Live:
    bucket: Bucket
    saved_bytes: int = 0
    journal_bytes: int = 0
    reported: tuple[Any, ...] = field(default_factory=lambda: ({}, None))


class Hop(KeyedProcessFunction):
    """A bucket's keyed state is a snapshot and the entries since, so a batch costs one append."""

    def __init__(self, hop: int, folder: str, store: str) -> None:
        self._hop, self._folder, self._url = hop, folder, store

    def open(self, runtime_context: RuntimeContext) -> None:
        self._snapshot = runtime_context.get_state(ValueStateDescriptor("snapshot", BYTES))
        self._journal = runtime_context.get_list_state(ListStateDescriptor("journal", BYTES))
        self._live: dict[str, _Live] = {}  # a restart or a rescaling opens the function anew
        self._store: PostgresStore | None = None

    def close(self) -> None:
        if self._store:
            self._store.close()

    def process_element(self, value: Record, ctx: Any) -> Iterator[Record]:
        if value[1] > self._hop:
            yield value
        elif value[1] == self._hop:
            yield from self._apply(self._bucket(value[0]), value[2], ctx)

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[Record]:
        live = self._bucket(ctx.get_current_key())
        # Not the timer's own time: all that is due by the watermark is then done in one go.
        until = ctx.timer_service().current_watermark() * 1000
        due = live.bucket.due()
        if due is not None and due <= until:
            yield from self._apply(live, Bucket.release(until), ctx)
            self._report(live)

    def _apply(self, live: _Live, entry: bytes, ctx: Any) -> Iterator[Record]:
        due, results = live.bucket.apply(entry)
        if results.rows:  # before the next checkpoint, and harmless if a replay does it again
            self._store = self._store or PostgresStore(self._url)
            self._store.add(results.rows)
        live.journal_bytes += len(entry)
        if live.journal_bytes > max(_JOURNAL_BYTES, 2 * live.saved_bytes):
            self._snapshot.update(saved := live.bucket.snapshot())
            self._journal.clear()
            live.saved_bytes, live.journal_bytes = len(saved), 0
        else:
            self._journal.add(entry)
        if due is not None:
            ctx.timer_service().register_event_time_timer(-(-due // 1000))
        for batch in results.batches:
            yield (*Message.of(batch), 0)

    def _bucket(self, key: str) -> _Live:
        if key not in self._live:
            number, _, policy = key.partition("/")
            live = _Live(Bucket(self._folder, policy, self._hop, int(number)))
            if saved := self._snapshot.value():
                live.bucket.restore(saved)
                live.saved_bytes = len(saved)
            for entry in self._journal.get() or ():
                live.bucket.apply(entry)  # what it gives was given before the checkpoint
                live.journal_bytes += len(entry)
            self._live[key] = live
        return self._live[key]

    def _report(self, live: _Live) -> None:
        bucket = live.bucket
        if (facts := (bucket.counters, bucket.failure)) != live.reported:
            live.reported = facts
            name = f"bucket-{sha256(bucket.policy.encode()).hexdigest()[:16]}-{bucket.name}"
            SharedFolder(self._folder).report(
                name, policy=bucket.policy, counters=facts[0], failure=facts[1]
            )
