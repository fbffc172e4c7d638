"""Room held back for when the disk is full. Starting takes some room, and so does deleting rows."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MOST_BYTES = 8 << 20
_STEP_BYTES = 64 << 10


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / ".reserve"

    @property
    def is_needed(self) -> bool:
        return shutil.disk_usage(self._path.parent).free < self.size_bytes

    def take(self) -> None:
        """As much of it as there is room for."""
        with suppress(OSError):
            self._path.touch(mode=0o600)
            with self._path.open("ab", buffering=0) as file:
                for at in range(file.tell(), self.size_bytes, _STEP_BYTES):
                    if hasattr(os, "posix_fallocate"):  # it does not wear a card
                        os.posix_fallocate(file.fileno(), at, _STEP_BYTES)
                    else:
                        file.write(bytes(_STEP_BYTES))

    def release(self) -> None:
        with suppress(OSError):
            os.truncate(self._path, 0)

    @contextmanager
    def released(self) -> Iterator[None]:
        """It is taken back afterwards, so that new rows never get it."""
        self.release()
        try:
            yield
        finally:
            if self._path.exists():
                self.take()

    @property
    def size_bytes(self) -> int:
        return min(_MOST_BYTES, shutil.disk_usage(self._path.parent).total // 4)
