"""Puts each aggregator's segments back in order, and works out how far the cluster may run.

Flink's file source reads files in any order.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import cbor2

from wellhead.cloud.model.errors import RefusedError, check_format
from wellhead.cloud.model.segments import FORMAT, Batch, Segment
from wellhead.cloud.model.shards import ALL
from wellhead.cloud.runtime.cutting import HOPS
from wellhead.cloud.runtime.shuffle import BUCKETS

MAX_HELD_BYTES = 1 << 30
_AHEAD_US = 10_000_000  # further ahead of the slowest aggregator, segments wait here, still packed


class Message(NamedTuple):
    key: str  # BUCKET/POLICY
    hop: int
    entry: bytes  # for `Bucket.apply`

    @classmethod
    def of(cls, batch: Batch) -> "Message":
        entry = cbor2.dumps(["events", batch.digest, batch.source, batch.events])
        return cls(f"{batch.bucket}/{batch.policy}", batch.hop, entry)


class Shelf(Protocol):
    """Segments that wait, as lines: a dict, or Flink's map state."""

    def __contains__(self, key: str, /) -> bool: ...
    def __getitem__(self, key: str, /) -> str: ...
    def __setitem__(self, key: str, line: str, /) -> None: ...
    def __delitem__(self, key: str, /) -> None: ...


class Sequencer:
    def __init__(self, shelf: Shelf, saved: dict[str, Any] | None = None) -> None:
        new: dict[str, Any] = {"format": FORMAT, "mark": 0, "held_bytes": 0, "aggregators": {}}
        self.state: dict[str, Any] = saved or new
        check_format("the job's saved state", self.state["format"], FORMAT)
        self._known: dict[str, dict[str, Any]] = self.state["aggregators"]
        self._shelf = shelf

    @property
    def mark(self) -> int:
        """Every event up to this clock has been given out."""
        return int(self.state["mark"])

    def expect(self, firsts: Mapping[str, int]) -> None:
        """The first segment of each aggregator that is still in the folder."""
        for aggregator, first in firsts.items():
            known = self._aggregator(aggregator, first)
            if known["segment"] + 1 < first:
                raise RefusedError(
                    f"segments {known['segment'] + 1} to {first - 1} of the aggregator "
                    f"{aggregator} are gone: this state is too old to go on from"
                )

    def excuse(self, aggregator: str) -> None:
        """It is gone for good, and another has its shards."""
        self._aggregator(aggregator)["shards"] = []

    def take(self, line: str) -> Iterator[Message]:
        segment = Segment.load(line)
        key = f"{segment.aggregator}/{segment.number}"
        if segment.number > self._aggregator(segment.aggregator)["segment"] and (
            key not in self._shelf
        ):
            self._shelf[key] = line
            self.state["held_bytes"] += len(line)
        while ready := self._next():
            waiting = self._shelf[ready]
            del self._shelf[ready]
            self.state["held_bytes"] -= len(waiting)
            yield from self._give(segment if ready == key else Segment.load(waiting))
        if self.state["held_bytes"] > MAX_HELD_BYTES:
            raise RefusedError(
                f"over {MAX_HELD_BYTES >> 20} MiB of segments wait for a slower aggregator; "
                "nothing is lost, and `wellhead cluster status` says which it is"
            )

    def _aggregator(self, name: str, first: int = 1) -> dict[str, Any]:
        new: dict[str, Any] = {"segment": first - 1, "mark": 0, "shards": None, "settings": {}}
        return self._known.setdefault(name, new)

    def _awaited(self) -> list[dict[str, Any]]:
        """Those that own shards, or have not yet said."""
        return [known for known in self._known.values() if known["shards"] != []]

    def _next(self) -> str | None:
        slowest = min((known["mark"] for known in self._awaited()), default=0)
        for name, known in sorted(self._known.items(), key=lambda pair: pair[1]["mark"]):
            key = f"{name}/{known['segment'] + 1}"
            is_wanted = not known["shards"] or known["mark"] <= slowest + _AHEAD_US
            if is_wanted and key in self._shelf:
                return key
        return None

    def _give(self, segment: Segment) -> Iterator[Message]:
        known = self._known[segment.aggregator]
        known.update(segment=segment.number, mark=segment.mark, shards=segment.shards)
        given, known["settings"] = known["settings"], {}
        for policy, clock, setup in segment.settings:
            known["settings"][policy] = [clock, setup]
            if given.get(policy) != [clock, setup]:
                entry = cbor2.dumps(["setting", clock, segment.aggregator, setup])
                for hop in range(HOPS):
                    for bucket in range(BUCKETS):
                        yield Message(f"{bucket}/{policy}", hop, entry)
        yield from map(Message.of, segment.batches)
        awaited = self._awaited()
        # During a handover nobody has the shards, and the clock waits for their new owner.
        if {shard for known in awaited for shard in known["shards"] or ()} == ALL:
            self.state["mark"] = max(self.mark, min(known["mark"] for known in awaited))
