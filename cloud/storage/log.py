"""The ordered log of inputs: append-only files, synced before anything is acknowledged.

A segment is named after the position of its first entry. After its header come commits, each
with a checksum, so a write that a power cut tore is found and is all or nothing.
"""

import os
import shutil
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from wellhead.cloud.model.errors import check_format
from wellhead.cloud.storage.files import sync_folder, write_private

FORMAT = 1
_SEGMENT = struct.Struct("<12sI")
_SEGMENT_MARK = b"wellhead log"
_COMMIT = struct.Struct("<4sII")  # mark, length of the body, its checksum
_COMMIT_MARK = b"\xf7WH\n"
_POSITION = struct.Struct("<Q")
_LENGTH = struct.Struct("<I")


class FileLog:
    """Positions count from 1. Read it with `recover` before appending."""

    def __init__(self, folder: Path, segment_bytes: int = 4 << 20) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self.path = folder
        self._segment_bytes = self._usual_bytes = segment_bytes
        self._starts = sorted(int(path.stem) for path in folder.glob("[0-9]" * 20 + ".log"))
        for path in map(self._path, self._starts):
            with path.open("rb") as file:
                mark, found = _SEGMENT.unpack(file.read(_SEGMENT.size).ljust(_SEGMENT.size))
            if mark == _SEGMENT_MARK:  # else it is damaged, and its commits may still be whole
                check_format(path, found, FORMAT)
        self._file: int | None = None
        self._size = 0
        self._last = 0

    def recover(self, after: int) -> Iterator[tuple[int, bytes]]:
        """Every entry past position `after` that can be read. A torn last commit is cut off."""
        self._last = after
        for start in self._starts:
            path = self._path(start)
            data = path.read_bytes()
            offset = _SEGMENT.size
            while found := _next_commit(data, offset):
                body, offset = found
                for position, entry in _entries(body):
                    if position > self._last:
                        self._last = position
                        yield position, entry
            if start == self._starts[-1]:
                self._open(path, offset)

    def append(self, first: int, entries: Sequence[bytes]) -> None:
        """Make the entries durable. After an OSError the same call may be tried again."""
        if first + len(entries) - 1 <= self._last:
            return
        if self._file is None or self._size >= self._segment_bytes:
            self._begin_segment(first)
        assert self._file is not None
        body = _POSITION.pack(first) + b"".join(_LENGTH.pack(len(e)) + e for e in entries)
        data = memoryview(_COMMIT.pack(_COMMIT_MARK, len(body), zlib.crc32(body)) + body)
        # Always from the last good byte: a failed attempt may have left part of itself behind.
        os.lseek(self._file, self._size, os.SEEK_SET)
        written = 0
        while written < len(data):
            written += os.write(self._file, data[written:])
        os.fsync(self._file)
        self._size += written
        self._last = first + len(entries) - 1

    def trim(self, through: int) -> None:
        """Delete the segments that a durable checkpoint at `through` has made needless."""
        while len(self._starts) > 1 and self._starts[1] <= through + 1:
            self._path(self._starts[0]).unlink(missing_ok=True)
            del self._starts[0]
        # On a disk that is nearly full, a long segment would keep room that rows need.
        is_tight = shutil.disk_usage(self.path).free < 2 * self._usual_bytes
        self._segment_bytes = self._usual_bytes // 64 if is_tight else self._usual_bytes

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _begin_segment(self, first: int) -> None:
        write_private(self._path(first), _SEGMENT.pack(_SEGMENT_MARK, FORMAT))
        self._open(self._path(first), _SEGMENT.size)
        if first not in self._starts[-1:]:
            self._starts.append(first)

    def _open(self, path: Path, size: int) -> None:
        self.close()
        self._file = os.open(path, os.O_WRONLY | getattr(os, "O_BINARY", 0))
        self._size = size
        os.ftruncate(self._file, size)
        # A killed process may have written a whole commit without syncing it. It has now been
        # read and will be acknowledged, so it must be durable.
        os.fsync(self._file)
        sync_folder(self.path)

    def _path(self, start: int) -> Path:
        return self.path / f"{start:020}.log"


def _commit_at(data: bytes, offset: int) -> bytes | None:
    start = offset + _COMMIT.size
    if start > len(data):
        return None
    mark, length, checksum = _COMMIT.unpack_from(data, offset)
    if mark != _COMMIT_MARK or not _POSITION.size <= length <= len(data) - start:
        return None
    body = data[start : start + length]
    return body if zlib.crc32(body) == checksum else None


def _next_commit(data: bytes, offset: int) -> tuple[bytes, int] | None:
    """The first that is whole, and where it ends."""
    while (offset := data.find(_COMMIT_MARK, offset)) >= 0:
        if (body := _commit_at(data, offset)) is not None:
            return body, offset + _COMMIT.size + len(body)
        offset += 1
    return None


def _entries(body: bytes) -> Iterator[tuple[int, bytes]]:
    (position,) = _POSITION.unpack_from(body)
    offset = _POSITION.size
    while offset < len(body):
        start = offset + _LENGTH.size
        offset = start + _LENGTH.unpack_from(body, offset)[0]
        yield position, body[start:offset]
        position += 1
