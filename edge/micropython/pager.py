"""Loads seldom-used functions from flash when they are called, and lets them go again.

A board runs its code from the heap, and a small heap cannot hold all of the agent. In an image
for one, `edge.flash.paging` has moved such functions into one file, each as a module of its own,
and reaches them through the built-in `_page`. Only `import` can load bytecode, so that
file is mounted as a folder which holds one module: the page that is wanted now.
"""

import builtins
import errno
import gc
import io
import struct
import sys

import vfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = "/.page"
_MODULE = "_paged"
_ROOMY_BYTES = 12_000 * struct.calcsize("P")  # with this much free, pages stay
_LEAST_BYTES = 2500  # of pages that are loaded between looks at the heap


class _Pager:
    def __init__(self, path: str) -> None:
        self._file = open(path, "rb")  # noqa: SIM115
        self._page: Any = None  # the one that is wanted
        self._held_bytes = 0
        self._room_bytes = _LEAST_BYTES
        self._loaded: dict[int, Any] = {}

    def mount(self, read_only: bool, make: bool) -> None:
        pass

    def umount(self) -> None:
        pass

    def stat(self, path: str) -> "tuple[int, ...]":
        if not path.endswith(_MODULE + ".mpy"):
            raise OSError(errno.ENOENT)
        return 0x8000, 0, 0, 0, 0, 0, 0, 0, 0, 0

    def open(self, path: str, mode: str) -> "Any":
        return self._page

    def release(self) -> None:
        """Functions that are running go on: their callers hold them."""
        self._loaded.clear()
        self._held_bytes = 0

    def page(self, number: int) -> "Any":
        """All in one function, since it is called where the stack is deepest."""
        if number in self._loaded:
            return self._loaded[number]
        if self._held_bytes > self._room_bytes:
            gc.collect()
            free = gc.mem_free()
            if free < _ROOMY_BYTES:
                self.release()
            self._held_bytes, self._room_bytes = 0, max(_LEAST_BYTES, free // 4)
        file = self._file
        file.seek(4 * number)
        start, end = struct.unpack("<II", file.read(8))
        for last_try in False, True:
            sys.path.insert(0, _FOLDER)
            try:
                file.seek(start)
                self._page = io.BytesIO(file.read(end - start))
                function = self._loaded[number] = __import__(_MODULE).__dict__.pop("_f")
                break
            except MemoryError:
                if last_try:
                    raise
                self.release()
            finally:
                sys.path.pop(0)
                sys.modules.pop(_MODULE, None)
                self._page = None
        self._held_bytes += end - start
        return function


_pager = _Pager(__file__[: __file__.rfind("/")] + "/pages.bin")
vfs.mount(_pager, _FOLDER)
setattr(builtins, "_page", _pager.page)  # noqa: B010
setattr(builtins, "_drop_pages", _pager.release)  # noqa: B010
