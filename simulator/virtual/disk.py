"""Disks that outlive a simulated crash and never wait for a sync.

A write that raises OSError is a failing disk to its caller, so faults can be added by subclassing.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wellhead.cloud.model.checkpoints import Checkpoint
from wellhead.cloud.storage.checkpoints import write_checkpoint
from wellhead.cloud.storage.store import SqliteStore


class DeviceDisk:
    def __init__(self) -> None:
        self.records: dict[str, bytes] = {}

    def commit(self, changes: Mapping[str, list[bytes] | None]) -> None:
        for name, pieces in changes.items():
            if pieces is None:
                self.records.pop(name, None)
            else:
                self.records[name] = b"".join(pieces)


class MemoryLog:
    path = Path("memory")

    def __init__(self) -> None:
        self.entries: dict[int, bytes] = {}

    def recover(self, after: int) -> Iterator[tuple[int, bytes]]:
        return iter([entry for entry in self.entries.items() if entry[0] > after])

    def append(self, first: int, entries: Sequence[bytes]) -> None:
        self.entries.update(enumerate(entries, first))

    def trim(self, through: int) -> None:
        self.entries = {at: entry for at, entry in self.entries.items() if at > through}


class UnsyncedStore(SqliteStore):
    def save(self, checkpoint: Checkpoint) -> None:
        with self._transaction():
            write_checkpoint(self._db, checkpoint)
