"""TLS for a board's link, and the memory that the next connection will need.

mbedTLS takes 16.7 KB and 4.4 KB, each in one piece, when a socket is wrapped. A heap that has been
in use has no such stretch. So whenever they are freed, the next socket is wrapped at once, and gets
the same room. Nothing here may be paged, as loading it would take some of that room.
"""

import gc
import socket
import sys

import tls

from wellhead.protocol.cost import HANDSHAKE_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LEAST_BYTES = 400
_SEAT_WORDS = 160  # more than a wrapped socket's own object takes
_MOST_PIECES = 8


class Secure:
    def __init__(self, host: str, ca: bytes) -> None:
        self._host, self._ca = host, ca
        self._context: Any = None
        self._family: int = socket.AF_INET
        self._socket: Any = None
        self._stream: Any = None
        # Lists, as `clear` frees one at once, whatever still points to it.
        self._scraps: list[Any] = [None] * _MOST_PIECES
        # That object is allocated just before the buffers, in the lowest place that fits. A stale
        # pointer may keep the last one, so it is given room below them. The last seat is a fence.
        self._seats: list[Any] = [[None] * _SEAT_WORDS for _ in range(3)]

    def renew(self, family: int) -> "tuple[Any, Any]":
        """Closes the last socket. Gives one that has yet to connect, and its stream."""
        if not self._context:
            context = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
            context.verify_mode = tls.CERT_REQUIRED  # type: ignore[attr-defined]  # not in the stubs
            context.load_verify_locations(self._ca)
            self._context = context
        self._free_scraps()
        seats = range(2 if self._stream else 0)
        try:
            for index in seats:
                if self._seats[index]:
                    self._seats[index].clear()
            if self._stream:
                self._stream.close()
            if self._socket:
                self._socket.close()  # a failed handshake leaves it open
            self._family, self._socket, self._stream = family, None, None
            gc.collect()
            self._socket = socket.socket(family, socket.SOCK_STREAM)
            self._stream = self._context.wrap_socket(
                self._socket, server_hostname=self._host, do_handshake_on_connect=False
            )
            try:
                for index in seats:
                    self._seats[index] = [None] * _SEAT_WORDS
            except MemoryError:
                pass
        finally:
            self._take_scraps()
        return self._socket, self._stream

    def greet(self, data: bytes) -> "int | None":
        """Takes the handshake as far as it can go now, and after its end writes `data`."""
        # mbedTLS frees what it allocates, but each allocation would count towards a collection.
        threshold = gc.threshold()
        gc.threshold(-1)
        self._free_scraps()
        try:
            count = self._stream.write(data)
        except (OSError, ValueError):
            self.renew(self._family)  # a failed handshake has freed its buffers
            raise
        finally:
            gc.threshold(threshold)
        self._take_scraps()
        return count

    def _free_scraps(self) -> None:
        for index in range(_MOST_PIECES):
            if self._scraps[index]:
                self._scraps[index].clear()
                self._scraps[index] = None

    def _take_scraps(self) -> None:
        # Only on rp2 does mbedTLS allocate from Python's heap.
        left = size = HANDSHAKE_BYTES if sys.platform == "rp2" else 0
        index = 0
        while size >= _LEAST_BYTES and index < _MOST_PIECES:
            try:
                self._scraps[index] = [None] * (size // 4)
                index, left = index + 1, left - size
                size = min(size, left)
            except MemoryError:
                size = size * 3 // 4
