"""What a restored folder takes over from the one that it replaces, so that revocations hold."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing

from wellhead.cloud.aggregator.recovery import Disk
from wellhead.cloud.language import compile_policy
from wellhead.cloud.model.checkpoints import Checkpoint
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.effects import Outcome
from wellhead.cloud.model.entries import Restored
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.history import History
from wellhead.cloud.storage.log import FileLog
from wellhead.cloud.storage.migration import tokens_of_format_1
from wellhead.cloud.storage.store import DAMAGED_COPY, SqliteStore


class _ReadStore(SqliteStore):
    """A replay without the folder's plug-ins must leave no trace in it."""

    def write(self, outcomes: Sequence[Outcome]) -> None:
        pass

    def save(self, checkpoint: Checkpoint) -> None:
        pass


class _ReadLog(FileLog):
    def append(self, first: int, entries: Sequence[bytes]) -> None:
        pass

    def trim(self, through: int) -> None:
        pass


def succession(old: DataFolder, root_key: bytes, position: int) -> tuple[Restored, bool]:
    """Also whether the old folder could tell.

    It cannot if it is gone, damaged, another aggregator's, or behind the backup's `position`.
    """
    # No aggregator stores a million rows a second, so this is past every position given out.
    serial = time.time_ns() // 1000
    try:
        if not old.store.exists() or old.root_key() != root_key:
            return Restored([], {}, False, serial), False
        tokens = tokens_of_format_1(old.tokens) or []
        with closing(_ReadStore(old.store)) as store, closing(_ReadLog(old.log)) as log:
            aggregator = Disk(log, store).recover(Config(), compile_policy, root_key)
            serial = max(serial, History(old.store).end("", ""))
    except (RefusedError, OSError, sqlite3.Error):
        return Restored([], {}, False, serial), False
    if aggregator.damage or aggregator.state.position < position:
        return Restored([], {}, False, serial), False
    state = aggregator.state
    tokens += [caller.row(digest) for digest, caller in state.tokens.items()]
    keys = {n: [d.salt, d.mask, d.revoked, d.in_review] for n, d in state.devices.items()}
    is_whole = not (old.path / DAMAGED_COPY).exists()
    return Restored([*tokens], {**keys}, is_whole, serial), True
