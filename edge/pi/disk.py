"""A Pi's plans, state and outbox, in one SQLite file so that they change together."""

import contextlib
import os
import sqlite3
from pathlib import Path

from wellhead.edge.pi.table import ConfigError

FORMAT = 1
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

Changes = dict[str, list[bytes] | None]


class _DamagedError(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def _is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF in _DAMAGE or isinstance(error, UnicodeError)


class Disk:
    """A damaged file is set aside, and `damage` then says so until someone clears it."""

    def __init__(self, folder: Path, device: str) -> None:
        self.path, self._device = folder / "agent.db", device
        self.damage: str | None = None
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._inode: int | None = None
        # All that the file holds, from which another can be written with nothing lost.
        self.records: dict[str, list[bytes]] = {}
        self._whole = True
        try:
            try:
                if self.path.exists() and not self.path.stat().st_size:
                    raise _DamagedError("it is empty")
                self._open()
                self._read()
            except (sqlite3.Error, UnicodeError) as error:
                if not _is_damage(error):
                    raise
                self.set_aside(str(error))
        except (OSError, ValueError, sqlite3.Error) as error:
            self.close()
            if "locked" in str(error):
                cause = "another agent is running as this device, or a program has locked its state"
                raise ConfigError(f"{folder}: {cause}") from None
            raise ConfigError(f"{self.path}: cannot keep the state here: {error}") from None

    def _open(self) -> None:
        self._db.close()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = self._db = sqlite3.connect(self.path, timeout=2, check_same_thread=False)
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            db.close()
            raise ConfigError(f"{self.path} has format {version}; this release reads {FORMAT}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        with db:
            db.execute("CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, data BLOB)")
            db.execute("CREATE TABLE IF NOT EXISTS owner (one PRIMARY KEY, device TEXT)")
            db.execute("INSERT OR IGNORE INTO owner VALUES (1, ?)", (self._device,))
            if version != FORMAT:  # it writes, and a record may yet turn out to be newer
                db.execute(f"PRAGMA user_version = {FORMAT}")
        (owner,) = db.execute("SELECT device FROM owner").fetchone()
        if owner != self._device:
            db.close()
            raise ConfigError(
                f"{self.path} holds the state of `{owner}`, not of `{self._device}`; "
                "move it away, or name another folder with `state`"
            )
        self._inode = self.path.stat().st_ino

    def _read(self) -> None:
        if self._db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise _DamagedError("its pages do not fit together")
        rows = self._db.execute("SELECT CAST(name AS BLOB), CAST(data AS BLOB) FROM records")
        self.records = {(name or b"").decode(): [data or b""] for name, data in rows}

    def load(self) -> dict[str, bytes]:
        return {name: b"".join(pieces) for name, pieces in self.records.items()}

    def set_aside(self, why: str) -> None:
        """Go on with an empty file. Only the last damaged one is kept, so that none pile up."""
        self._inode = None
        self._db.close()
        for suffix in ("-shm", "-wal", "-journal", ""):
            aside = Path(f"{self.path}.damaged{suffix}")
            aside.unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.replace(f"{self.path}{suffix}", aside)
        self.damage = f"{self.path} was damaged ({why[:100]}), and is set aside as {aside.name}"
        self._open()

    def commit(self, changes: Changes) -> None:
        """Make all of the changes or, raising sqlite3.Error, OSError or ConfigError, none."""
        if self._inode is None or not self.path.exists() or self.path.stat().st_ino != self._inode:
            # SQLite would go on writing to a file that no start will find.
            self.damage = self.damage or f"{self.path} was removed or replaced"
            self._whole, self._inode = False, None
            self._open()
        try:
            self._write(changes)
        except sqlite3.Error as error:
            if not _is_damage(error):
                raise
            self._whole = False
            self.set_aside(str(error))
            self._write(changes)
        self._whole = True
        for name, data in changes.items():
            if data is None:
                self.records.pop(name, None)
            else:
                self.records[name] = data

    def _write(self, changes: Changes) -> None:
        with self._db as db:
            if not self._whole:
                db.execute("DELETE FROM records")
            for name, data in (changes if self._whole else self.records | changes).items():
                if data is None:
                    db.execute("DELETE FROM records WHERE name = ?", (name,))
                else:
                    row = name, b"".join(data)
                    db.execute("INSERT OR REPLACE INTO records VALUES (?, ?)", row)

    def close(self) -> None:
        self._db.close()
