"""Restoring a backup. Nothing in the folder changes until all of the backup has been checked."""

import json
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import cbor2

from wellhead.cloud.model.entries import Logged, Restored, decode, encode
from wellhead.cloud.model.errors import ConflictError, RefusedError, check_format
from wellhead.cloud.server.backup import FORMAT, MANIFEST, SET_ASIDE
from wellhead.cloud.storage.files import sync_folder
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.log import FileLog
from wellhead.cloud.storage.store import SqliteStore

_MANIFEST_BYTES = 16 << 20


@contextmanager
def open_backup(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """The archive and its manifest. Damage that is met while reading it becomes a refusal."""
    try:
        with zipfile.ZipFile(path) as archive:
            with archive.open(MANIFEST) as member:
                manifest = dict(json.loads(member.read(_MANIFEST_BYTES)))
            check_format(path, manifest.get("format"), FORMAT)
            if {*manifest["files"], MANIFEST} != set(archive.namelist()):
                raise ValueError("it does not hold the files that it lists")
            manifest["made_at"] = int(manifest["made_at"])
            yield archive, manifest
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        sqlite3.Error,
        cbor2.CBORDecodeError,
    ) as error:
        raise RefusedError(f"{path} is not a whole Wellhead backup: {error}") from None


def restore(path: Path, folder: DataFolder, replace: bool = False) -> dict[str, Any]:
    """With `replace`, what the folder holds is moved into a folder inside it, and not deleted."""
    if folder.is_held():
        raise ConflictError(f"an aggregator is using {folder.path}; stop it first")
    before = _contents(folder, path)
    if before and not {"wellhead.toml", folder.store.name} & {each.name for each in before}:
        raise ConflictError(f"{folder.path} holds other files; restore to an empty folder")
    if before and not replace:
        raise ConflictError(
            f"{folder.path} is not empty; restore to another with --data, or add --replace to "
            "set aside what it holds"
        )
    with open_backup(path) as (archive, manifest):
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        needed = sum(member.file_size for member in archive.infolist())
        if needed > (free := shutil.disk_usage(folder.path).free):
            raise RefusedError(
                f"the backup needs {needed >> 20:,} MiB, and {free >> 20:,} are free"
            )
        # Inside the folder: it may be a mount point, or its parent may not be ours.
        with tempfile.TemporaryDirectory(prefix=".restore-", dir=folder.path) as scratch:
            staged = DataFolder(Path(scratch))
            for name in manifest["files"]:
                _unpack(archive, name, staged.path)
            _check(staged)
            aside = _swap(folder, staged, before, path)
    return {"folder": str(folder.path), "made_at": manifest["made_at"], "set_aside": aside}


def _contents(folder: DataFolder, backup: Path) -> list[Path]:
    found = sorted(folder.path.iterdir()) if folder.path.is_dir() else []
    return [
        path
        for path in found
        if path.name not in ("lock", "lost+found")
        and not path.name.startswith((".", SET_ASIDE))
        and path.resolve() != backup.resolve()
    ]


def _unpack(archive: zipfile.ZipFile, name: str, into: Path) -> None:
    parts = PurePosixPath(name).parts
    if not parts or parts[0] == "lock" or any(p.startswith((".", "/")) or "\\" in p for p in parts):
        raise ValueError(f"no backup holds a file called {name!r}")
    for part in parts[:-1]:
        into = into / part
        into.mkdir(mode=0o700, exist_ok=True)
    (into / parts[-1]).touch(mode=0o600, exist_ok=False)
    with archive.open(name) as member, (into / parts[-1]).open("wb") as file:
        shutil.copyfileobj(member, file, 1 << 20)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(into)


def _check(staged: DataFolder) -> None:
    if not staged.store.exists():
        raise ValueError("it has no store")
    staged.root_key()
    with closing(SqliteStore(staged.store)) as store, closing(FileLog(staged.log)) as log:
        found = store.checkpoint()
        position = found[0] if found else 0
        last = deque(log.recover(position), maxlen=1)
        position = last[0][0] if last else position
        if store.position() > position:
            raise ValueError("its store holds rows that its log does not")
        if position:  # so that it knows that devices may have sent more than it has
            if last:
                now_us = decode(last[0][1]).now_us
            elif found:
                saved: dict[str, bytes] = dict(found[1]["stream_state"])
                now_us = cbor2.loads(saved["aggregator"])["now"]
            log.append(position + 1, [encode(Logged(Restored(), now_us))])
    staged.remember(url=None)


def _swap(folder: DataFolder, staged: DataFolder, before: list[Path], backup: Path) -> str | None:
    try:
        folder.addresses()
    except RefusedError:  # damaged, which would stop the folder from being held
        (folder.path / "addresses.json").rename(folder.path / "addresses.damaged")
    with folder.hold():
        if folder.store.exists() and folder.store not in before:
            raise ConflictError(f"something else has begun to use {folder.path}")
        aside = None
        if before:
            prefix = SET_ASIDE + time.strftime("%Y%m%d-%H%M%S-")
            aside = Path(tempfile.mkdtemp(prefix=prefix, dir=folder.path))
        for path in _contents(folder, backup):
            if aside:
                path.rename(aside / path.name)
            else:
                path.unlink()  # the new token, key and settings that `hold` has just written
        for path in sorted(staged.path.iterdir()):
            path.rename(folder.path / path.name)
        with suppress(OSError):  # it may be a volume that someone else owns
            folder.path.chmod(0o700)
        sync_folder(folder.path)
    return str(aside) if aside else None
