"""Inputs that have been applied and wait for the next commit, with all that must wait for it."""

from dataclasses import dataclass, field
from typing import Any

import cbor2

from wellhead.cloud.aggregator.deployment import Publication
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.model.rows import Outcome
from wellhead.cloud.runtime.version import AHEAD_US
from wellhead.protocol.reader import Frame

MAX_WAITING_BYTES = 48 << 20
_OVERHEAD_BYTES = 200
_STALE_US = 10_000_000


@dataclass
class Commit:
    """Entries for the log, from position `first`, and what follows once they are durable."""

    first: int
    entries: list[bytes] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    publications: list[Publication] = field(default_factory=list)
    acks: dict[tuple[str, int], int] = field(default_factory=dict)  # (device, origin) -> seq
    assignments: set[tuple[str, str]] = field(default_factory=set)  # (device, policy)
    checkpoint: bytes | None = None
    size_bytes: int = 0
    has_news: bool = False  # idle ticks alone are not worth a sync

    @property
    def last(self) -> int:
        return self.first + len(self.entries) - 1


class PendingCommit:
    def __init__(self, state: State) -> None:
        self.state = state
        self.next = Commit(state.position + 1)

    @property
    def full(self) -> bool:
        return self.next.size_bytes > MAX_WAITING_BYTES

    def record(self, kind: str, now: Moment, *details: Any, frame: Frame | None = None) -> None:
        entry = cbor2.dumps([kind, now.us, *details])
        unpacked = [frame] if frame else []
        posts_before = self.state.outside.posts_queued
        outcome, publications = self.state.apply(kind, now.us, *details, *unpacked)
        commit = self.next
        if overran := self.state.steps.overran:
            entry = cbor2.dumps(["overran", now.us, overran, kind, *details])
            commit.has_news = True
        commit.entries.append(entry)
        commit.size_bytes += len(entry) + _OVERHEAD_BYTES * (1 + len(publications))
        commit.has_news |= kind != "tick" or bool(outcome.chunks or outcome.gaps or publications)
        commit.has_news |= self.state.outside.posts_queued != posts_before
        if not outcome.is_empty:
            commit.outcomes.append(outcome)
            commit.size_bytes += sum(len(c.data) + _OVERHEAD_BYTES for c in outcome.chunks)
        if publications and frame and not -AHEAD_US <= now.us - frame.progress_us <= _STALE_US:
            self.state.counters["not published: from a backlog"] += len(publications)
        else:
            commit.publications += publications

    def take(self) -> Commit:
        commit, self.next = self.next, Commit(self.state.position + 1)
        return commit
