"""Backups: one consistent ZIP file of a data folder, taken while the aggregator runs or not.

The store is read in one transaction, and the log after it. The log is always ahead of the store,
so the two together are what a crash at that moment would have left, and recovery does the rest.
"""

import json
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

from wellhead.cloud.model.errors import RefusedError, UnavailableError
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.store import DAMAGED_COPY

FORMAT = 1
MANIFEST = "wellhead-backup.json"
SET_ASIDE = "before-restore-"
_SQLITE = b"SQLite format 3\0"
_ATTEMPTS = 20
_NOT_POSTGRES = (
    "It has this aggregator's own rows, but not those that Flink or other aggregators put in "
    "PostgreSQL: save those with pg_dump."
)


def temporary_backup(folder: DataFolder) -> IO[bytes]:
    """A file with no name, which the caller closes."""
    file = tempfile.TemporaryFile(dir=folder.path)  # noqa: SIM115
    try:
        write_backup(folder, file)
    except BaseException:
        file.close()
        raise
    return file


def write_backup(folder: DataFolder, out: IO[bytes]) -> dict[str, Any]:
    """Returns the manifest."""
    if not folder.store.exists():
        raise RefusedError(
            f"there is nothing to back up in {folder.path}; name the data folder with --data"
        )
    folder.root_key()  # without it, a backup would get no device back
    with (
        # Not in /tmp, which may be memory. Like all that starts with a dot, it is not backed up.
        tempfile.TemporaryDirectory(prefix=".backup-", dir=folder.path) as scratch,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        copy = Path(scratch, "copy")
        try:
            not_covered = _not_covered(folder)
            made_ms = _add_store_and_log(folder, archive, copy)
            for path in _other_files(folder, folder.path):
                with suppress(FileNotFoundError):
                    _add_file(archive, path, path.relative_to(folder.path).as_posix(), copy)
        except sqlite3.Error as error:
            raise RefusedError(f"cannot copy the databases in {folder.path}: {error}") from None
        manifest = {
            "format": FORMAT,
            "wellhead": version("wellhead"),
            "made_at": made_ms,
            "files": archive.namelist(),
            "not_covered": not_covered,
        }
        archive.writestr(MANIFEST, json.dumps(manifest, indent=2))
    return manifest


def _not_covered(folder: DataFolder) -> list[str]:
    with closing(_open(folder.store)) as store:  # the settings do not know of `serve --store`
        try:
            return [_NOT_POSTGRES for _ in store.execute("SELECT 1 FROM shipped")]
        except sqlite3.OperationalError:  # format 1 has that table only once it is needed
            return []


def _add_store_and_log(folder: DataFolder, archive: zipfile.ZipFile, copy: Path) -> int:
    """Returns the time, in Unix milliseconds, up to which they hold everything."""
    for _ in range(_ATTEMPTS):
        with ExitStack() as stack:
            store = stack.enter_context(closing(_open(folder.store)))
            store.execute("BEGIN")
            saved = store.execute("SELECT coalesce(max(position), 0) FROM checkpoint").fetchone()[0]
            made_ms = time.time_ns() // 1_000_000
            # An open segment stays readable when a later checkpoint deletes it.
            paths = sorted(folder.log.glob("[0-9]*.log"))
            try:
                segments = [stack.enter_context(path.open("rb")) for path in paths]
            except FileNotFoundError:
                continue
            if paths and int(paths[0].stem) > saved + 1:
                continue
            for path, segment in zip(paths, segments, strict=True):
                # The last may end in part of a commit, which recovery cuts off.
                archive.writestr(f"{folder.log.name}/{path.name}", segment.read())
            _add_database(archive, store, folder.store.name, copy)
            return made_ms
    raise UnavailableError(f"the log in {folder.log} does not reach back to the checkpoint")


def _other_files(folder: DataFolder, under: Path) -> Iterator[Path]:
    left_out = {folder.store, folder.log, folder.path / "lock", folder.path / "broker" / "run"}
    for path in sorted(under.iterdir()):
        name = path.name
        if (
            path in left_out
            or name.startswith((".", SET_ASIDE))
            or name in ("lost+found", DAMAGED_COPY)
        ):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _other_files(folder, path)
        elif path.is_file() and not name.endswith(("-wal", "-shm", "-journal")):
            yield path


def _add_file(archive: zipfile.ZipFile, path: Path, name: str, copy: Path) -> None:
    # Closing any handle of a file drops this process's locks on it, so a live database must be
    # known by its name or its WAL, and opened by SQLite alone.
    if path.suffix != ".sqlite" and not Path(f"{path}-wal").exists():
        with path.open("rb") as file:
            if file.read(len(_SQLITE)) != _SQLITE:
                file.seek(0)
                with archive.open(name, "w", force_zip64=True) as member:
                    shutil.copyfileobj(file, member, 1 << 20)
                return
    with closing(_open(path)) as database:
        _add_database(archive, database, name, copy)


def _add_database(archive: zipfile.ZipFile, db: sqlite3.Connection, name: str, copy: Path) -> None:
    with closing(sqlite3.connect(copy)) as target:
        target.execute("PRAGMA synchronous = OFF")
        db.backup(target)
    db.rollback()  # the writer's WAL grows for as long as we read
    with copy.open("rb") as file, archive.open(name, "w", force_zip64=True) as member:
        shutil.copyfileobj(file, member, 1 << 20)
    os.unlink(copy)


def _open(path: Path) -> sqlite3.Connection:
    # Not read-only: such a connection leaves WAL files behind, owned by whoever made the backup.
    return sqlite3.connect(path.resolve().as_uri() + "?mode=rw", uri=True, isolation_level=None)
