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

from wellhead.cloud.model.entries import Logged, SetTokens, decode, encode
from wellhead.cloud.model.errors import ConflictError, RefusedError, check_format
from wellhead.cloud.server.backup import FORMAT, MANIFEST, SET_ASIDE
from wellhead.cloud.server.succession import succession
from wellhead.cloud.storage.files import sync_folder, write_private
from wellhead.cloud.storage.folder import DataFolder, new_token
from wellhead.cloud.storage.log import FileLog
from wellhead.cloud.storage.migration import tokens_of_format_1
from wellhead.cloud.storage.store import SqliteStore

_MANIFEST_BYTES = 16 << 20
_REVIEW = (
    "wait for an admin: start `wellhead serve`, revoke the keys of any that were lost or stolen, "
    "and run `wellhead approve --all`."
)
_UNKNOWN = (
    "There is no record here of what was revoked after the backup. So its tokens are void, "
    f"admin.token is new, and the devices {_REVIEW}"
)
_SOME_UNKNOWN = f"The folder that was replaced had been damaged. Devices that it had lost {_REVIEW}"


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
            position, now_us = _check(staged)
            entry, is_known = succession(folder, staged.root_key(), position)
            _note_restore(staged, position, Logged(entry, now_us))
            has_token = is_known and folder.token_file.exists()
            token = folder.token_file.read_bytes() if has_token else new_token().encode()
            write_private(staged.token_file, token)
            aside = _swap(folder, staged, before, path)
    warning = None if entry.knows_all else _SOME_UNKNOWN if is_known else _UNKNOWN
    done = {"folder": str(folder.path), "made_at": manifest["made_at"], "set_aside": aside}
    return done | {"warning": warning}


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


def _check(staged: DataFolder) -> tuple[int, int]:
    """Returns the position and the time of its last entry."""
    if not staged.store.exists():
        raise ValueError("it has no store")
    staged.root_key()
    staged.remember(url=None)
    with closing(SqliteStore(staged.store)) as store, closing(FileLog(staged.log)) as log:
        position, now_us = 0, 0
        if found := store.checkpoint():
            saved: dict[str, bytes] = dict(found[1]["stream_state"])
            position, now_us = found[0], cbor2.loads(saved["aggregator"])["now"]
        for following, data in log.recover(position):
            if following != position + 1:
                raise ValueError("its log lacks entries")
            position, now_us = following, decode(data).now_us
        if store.position() > position:
            raise ValueError("its store holds rows that its log does not")
    return position, now_us


def _note_restore(staged: DataFolder, position: int, logged: Logged) -> None:
    tokens = SetTokens(list(tokens_of_format_1(staged.tokens) or ()), [])
    staged.tokens.unlink(missing_ok=True)
    with closing(FileLog(staged.log)) as log:
        deque(log.recover(position), maxlen=0)
        log.append(position + 1, [encode(logged._replace(entry=tokens)), encode(logged)])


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
