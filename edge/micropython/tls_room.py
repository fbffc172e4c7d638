"""Keeps the heap that the next TLS connection will need. Only on rp2 does TLS use Python's heap.

mbedTLS takes 16.7 KB and 4.4 KB, each in one piece, and a heap that has been in use has no such
stretch but the one that the last connection leaves. MicroPython puts each object in the lowest
place that fits. A stretch with no free place below it would therefore be cut short by the new
stream's own object, or by the exception of a failed handshake. So the buffers are steered to the
top of the heap, and room for the small things is kept below them.

A `BytesIO` serves as a plain allocation: closing it frees it at once, whatever still points to it.
"""

import gc
import io
import sys

from wellhead.protocol.cost import HANDSHAKE_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PLUG_BYTES = 2208  # the hole that one leaves is too short for either buffer
_FEWEST_PLUGS = 9  # that the two buffers can take the place of
_LEAST_BYTES = 400
_MOST_PIECES = 8


def _allocate(size: int) -> "Any":
    try:
        return io.BytesIO(size)  # type: ignore[arg-type]
    except MemoryError:
        return None


class Room:
    def __init__(self) -> None:
        self._is_shared = sys.platform == "rp2"
        self._pieces: list[Any] = [None] * _MOST_PIECES
        self._plugs: list[Any] = []
        self._count = 0  # of plugs, or of pieces
        self._threshold: Any = None  # the collector's, while the room is lent

    def lend(self) -> None:
        """Until `take_back`, the room is TLS's."""
        if self._threshold is None:
            # mbedTLS frees what it allocates, but each allocation would count towards a collection.
            self._threshold = gc.threshold()
            gc.threshold(-1)
        while self.widen():
            pass

    def leave_only_top(self) -> None:
        """Fills each long stretch of the heap, except the top of the highest."""
        if self._is_shared:
            self._plugs = plugs = [None] * (gc.mem_free() // _PLUG_BYTES + 1)
            while self._count < len(plugs):
                plugs[self._count] = _allocate(_PLUG_BYTES)
                if plugs[self._count] is None:
                    break
                self._count += 1
            for _ in range(_FEWEST_PLUGS):
                self.widen()

    def widen(self) -> bool:
        """Frees the last piece that it took. False if it holds none."""
        if not self._count:
            return False
        self._count -= 1
        self._plugs[self._count].close()
        return True

    def take_back(self) -> None:
        """Holds the longest free stretches, each to its very end, so that none wears away."""
        if self._threshold is None:
            return
        while self.widen():
            pass
        self._plugs = self._pieces
        left = HANDSHAKE_BYTES if self._is_shared else 0
        gc.collect()
        gc.disable()  # or each try that fails would collect again
        try:
            while left >= _LEAST_BYTES and self._count < _MOST_PIECES:
                size, too_long = 0, left + 16
                trial = left
                while too_long - size > 16:
                    piece = _allocate(trial)
                    if piece is None:
                        too_long = trial
                    else:
                        piece.close()
                        size = trial
                    trial = (size + too_long) // 32 * 16
                piece = _allocate(size) if size >= _LEAST_BYTES else None
                if piece is None:
                    break
                self._pieces[self._count] = piece
                self._count += 1
                left -= size
        finally:
            gc.enable()
            gc.threshold(self._threshold)
            self._threshold = None
