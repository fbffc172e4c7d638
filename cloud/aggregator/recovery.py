"""The order in which a commit reaches the disk, and how an aggregator is rebuilt from there.

The log and the store are given, so a simulation can pass ones that fail at any write.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from wellhead.cloud.aggregator.apply import replay
from wellhead.cloud.aggregator.checkpoints import Checkpoints
from wellhead.cloud.aggregator.commit import Commit
from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.aggregator.deployment import Compiler
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.model.checkpoints import Checkpoint, Rows
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.effects import Outcome
from wellhead.cloud.model.entries import decode
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.moment import Jump

_REPLAY_BATCH = 500


class Log(Protocol):
    def recover(self, after: int) -> Iterator[tuple[int, bytes]]: ...
    def append(self, first: int, entries: Sequence[bytes]) -> None: ...
    def trim(self, through: int) -> None: ...


class Store(Protocol):
    def checkpoint(self) -> tuple[int, Rows] | None: ...
    def position(self) -> int: ...
    def write(self, outcomes: Sequence[Outcome]) -> None: ...
    def save(self, checkpoint: Checkpoint) -> None: ...
    def expire(self, now_us: int, jumps: Sequence[Jump]) -> None: ...


@dataclass
class Disk:
    log: Log
    store: Store

    def write(self, commit: Commit) -> None:
        """Log first, so the store is never ahead of it. After an OSError, call it again."""
        if commit.entries:
            self.log.append(commit.first, commit.entries)
        if commit.outcomes:
            self.store.write(commit.outcomes)
        if commit.checkpoint:
            self.store.save(commit.checkpoint)
            self.log.trim(commit.checkpoint.position)

    def recover(self, config: Config, compiler: Compiler, root_key: bytes) -> Aggregator:
        state = State(compiler, config.wait_ms)
        checkpoints = Checkpoints(state)
        if saved := self.store.checkpoint():
            checkpoints.restore(saved[1])
        outcomes = []
        for _, entry in self.log.recover(state.position):
            # What it published is dropped here: that went out before the crash, or is stale.
            if not (outcome := replay(state, decode(entry))).is_empty:
                outcomes.append(outcome)
            if len(outcomes) == _REPLAY_BATCH:
                self.store.write(outcomes)
                outcomes = []
        if outcomes:
            self.store.write(outcomes)
        if self.store.position() > state.position:
            raise RefusedError(
                "the store holds rows that the log does not; restore the data folder from a backup"
            )
        for name in checkpoints.seen.keys() - state.devices.keys():
            del checkpoints.seen[name]
        return Aggregator(state, checkpoints, config, compiler, root_key)
