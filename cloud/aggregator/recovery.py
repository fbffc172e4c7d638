"""The order in which a commit reaches the disk, and how an aggregator is rebuilt from there.

The log and the store are given, so a simulation can pass ones that fail at any write.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import cbor2

from wellhead.cloud.aggregator.commit import Commit
from wellhead.cloud.aggregator.core import CHECKPOINT_FORMAT, Aggregator
from wellhead.cloud.aggregator.deployment import Compiler
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.control.devices import LastSeen
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import RefusedError, check_format
from wellhead.cloud.model.rows import Outcome
from wellhead.cloud.scale.flink.folder import SharedFolder

_REPLAY_BATCH = 500


class Log(Protocol):
    def recover(self, after: int) -> Iterator[tuple[int, bytes]]: ...
    def append(self, first: int, entries: Sequence[bytes]) -> None: ...
    def trim(self, through: int) -> None: ...


class Store(Protocol):
    def checkpoint(self) -> tuple[int, bytes] | None: ...
    def position(self) -> int: ...
    def write(self, outcomes: Sequence[Outcome]) -> None: ...
    def save(self, position: int, state: bytes) -> None: ...


@dataclass
class Disk:
    log: Log
    store: Store

    def write(self, commit: Commit) -> None:
        """Log first, so the store is never ahead of it. After an OSError, call it again."""
        if commit.entries:
            self.log.append(commit.first, commit.entries)
        if commit.outcomes:
            self._keep(commit.outcomes)
        if commit.checkpoint is not None:
            self.store.save(commit.last, commit.checkpoint)
            self.log.trim(commit.last)

    def _keep(self, outcomes: Sequence[Outcome]) -> None:
        self.store.write(outcomes)
        for outcome in outcomes:
            for folder, name, data in outcome.shared:
                SharedFolder(folder).add(name, data)

    def recover(self, config: Config, compiler: Compiler, root_key: bytes) -> Aggregator:
        state = State(compiler, config.wait_ms)
        seen = {}
        if checkpoint := self.store.checkpoint():
            saved = cbor2.loads(checkpoint[1])
            check_format("the store's checkpoint", saved.get("format"), CHECKPOINT_FORMAT)
            state.restore(saved["ledger"])
            seen = {name: LastSeen(**heard) for name, heard in saved["heard"].items()}
        outcomes = []
        for _, entry in self.log.recover(state.position):
            # What it published is dropped here: that went out before the crash, or is stale.
            outcome, _ = state.apply(*cbor2.loads(entry))
            if not outcome.is_empty:
                outcomes.append(outcome)
            if len(outcomes) == _REPLAY_BATCH:
                self._keep(outcomes)
                outcomes = []
        self._keep(outcomes)
        if self.store.position() > state.position:
            raise RefusedError(
                "the store holds rows that the log does not; restore the data folder from a backup"
            )
        seen = {name: heard for name, heard in seen.items() if name in state.devices}
        return Aggregator(state, seen, config, compiler, root_key)
