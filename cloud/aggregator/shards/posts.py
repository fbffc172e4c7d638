"""Posted and outside events during a handover, which must run on exactly one of its two sides.

Each side gets its own copy of such an event, at its own moment, and for a while neither owns the
device. So the source notes those that it has run, and the target keeps those that it may not run
yet. On adoption, it runs the ones with no note, and skips later copies of the other notes.
That goes by fields and times. A post's key, where it has one, settles it whatever the times.
"""

from collections import Counter, defaultdict, deque
from hashlib import sha256
from typing import Any

import cbor2

from wellhead.cloud.aggregator.shards.post_keys import PostKeys
from wellhead.cloud.model.rows import Record
from wellhead.cloud.runtime.moving import Posted
from wellhead.edge.engine.saving import freeze, thaw
from wellhead.protocol.topics import shard

SKEW_US = 1_000_000  # how far apart an event's copies may come when a handover begins
MAX_EVENTS = 5000  # of one shard
MAX_BYTES = 2 << 20
_SKIP_US = 60_000_000


class Watch:
    """All of one shard's events from `since_us` on: (when, fingerprint, the event or nothing)."""

    def __init__(self, since_us: int, events: list[Any] | None = None) -> None:
        self.since_us = since_us
        self.events: deque[Any] = deque(events or ())
        self._size_bytes = sum(len(event[2]) for event in self.events)

    def add(self, now_us: int, fingerprint: bytes, event: bytes) -> None:
        self.events.append((now_us, fingerprint, event))
        self._size_bytes += len(event)
        while len(self.events) > MAX_EVENTS or self._size_bytes > MAX_BYTES:
            came_us, _, dropped = self.events.popleft()
            self.since_us = came_us + 1
            self._size_bytes -= len(dropped)

    def save(self) -> list[Any]:
        return [self.since_us, list(self.events)]


class PostsInTransit:
    """Changed only by entries of the log."""

    def __init__(self) -> None:
        self.leaving: dict[int, Watch] = {}
        self.coming: dict[int, Watch] = {}
        self.keys = PostKeys()
        self._ran: Counter[bytes] = Counter()  # at the source, and not yet seen here
        self._ran_until_us = 0

    @property
    def is_watching(self) -> bool:
        return bool(self.leaving or self.coming or self._ran)

    def see(
        self, policy: str, stream: str, t: int, record: Record, now_us: int, key: int | None
    ) -> bool:
        """Returns whether the event has run at its device's last owner."""
        number = shard(record["device"])
        # Without its time, which each side sets for itself if the event names none.
        keyed = [] if key is None else [key]
        fields = cbor2.dumps([policy, stream, record, *keyed], canonical=True)
        fingerprint = sha256(fields).digest()[:12]
        if number in self.leaving:
            self.leaving[number].add(now_us, fingerprint, b"")
        elif number in self.coming:
            event = cbor2.dumps([policy, stream, t, freeze(record), *keyed])
            self.coming[number].add(now_us, fingerprint, event)
        if now_us > self._ran_until_us:
            self._ran.clear()
        if has_run := self._ran[fingerprint] > 0:
            self._ran[fingerprint] -= 1
        return has_run

    def hand_on(self, shards: list[int]) -> dict[int, list[Any]]:
        return {number: self.leaving.pop(number).save() for number in shards}

    def take_over(
        self, notes: dict[int, list[Any]], cut_us: int, now_us: int
    ) -> tuple[dict[str, list[Posted]], int]:
        """Each policy's events that have run nowhere, and the time from which none is missing."""
        found, whole_us = [], cut_us
        if now_us > self._ran_until_us:
            self._ran.clear()
        for number, saved in notes.items():
            kept = self.coming.pop(number, None) or Watch(now_us)
            whole_us = max(whole_us, kept.since_us)
            found += self._without_note(kept, Watch(*saved), cut_us)
        self._ran_until_us = now_us + _SKIP_US
        posted: dict[str, list[Posted]] = {}
        run: dict[int, set[int]] = defaultdict(set)  # the shards of each key
        for came_us, event in sorted(found, key=lambda pair: pair[0]):
            policy, stream, t, frozen, *keyed = cbor2.loads(event)
            record = thaw(frozen)
            if not any(self.keys.of(key).has_run(record["device"]) for key in keyed):
                posted.setdefault(policy, []).append(Posted(came_us, stream, t, record))
                for key in keyed:
                    run[key].add(shard(record["device"]))
        for key, shards in run.items():
            self.keys.note(key, shards)
        return posted, whole_us

    def snapshot(self) -> list[Any]:
        watches = [{n: w.save() for n, w in each.items()} for each in (self.leaving, self.coming)]
        return [*watches, dict(self._ran), self._ran_until_us]

    def restore(self, saved: list[Any]) -> None:
        self.leaving, self.coming = ({n: Watch(*w) for n, w in each.items()} for each in saved[:2])
        self._ran, self._ran_until_us = Counter(saved[2]), saved[3]

    def _without_note(self, kept: Watch, notes: Watch, cut_us: int) -> list[tuple[int, bytes]]:
        """Before `sure_us`, an event's other copy may have come before that side was watching."""
        start_us = max(kept.since_us, notes.since_us)
        sure_us = min(start_us + SKEW_US, cut_us)
        noted: dict[bytes, deque[int]] = defaultdict(deque)
        for came_us, fingerprint, _ in notes.events:
            if came_us >= start_us:
                noted[fingerprint].append(came_us)
        found = []
        for came_us, fingerprint, event in kept.events:
            times = noted[fingerprint]
            while times and times[0] < min(sure_us, came_us - SKEW_US):
                times.popleft()
            if came_us < min(start_us, cut_us):
                continue
            if times and (came_us >= sure_us or times[0] <= came_us + SKEW_US):
                times.popleft()
            elif came_us >= sure_us:
                found.append((came_us, event))
        self._ran.update(mark for mark, times in noted.items() for t in times if t >= sure_us)
        return found
