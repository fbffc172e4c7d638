"""TLS for a board's link, in steps that leave the rules their turns.

Nothing here may be paged, as loading it could take the room that the next connection needs.
"""

import gc
import io
import socket
import time

import tls

from wellhead.edge.micropython.tls_room import Room

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STEP_MS = 50
_USUAL_STEP_MS = 2000  # a Pico checks a P-256 or an RSA signature, and agrees on a key, in this


class _Wire(io.IOBase):
    """Stands between TLS and the socket, whose own methods it is given."""

    readinto: "Any"
    write: "Any"

    def ioctl(self, request: int, flags: int) -> int:
        return 0


class Secure:
    def __init__(self, host: str, ca: bytes) -> None:
        self._host, self._ca = host, ca
        self._context: Any = None
        self._family: int = socket.AF_INET
        self._socket: Any = None
        self._stream: Any = None
        self._began: Any = 0
        self._wire = _Wire()
        self._room = Room()
        self.took_ms = 0  # by the last step
        self.step_ms = _USUAL_STEP_MS  # the longest that `greet` is expected to take

    def renew(self, family: int) -> "tuple[Any, Any]":
        """Closes the last socket. Gives one that has yet to connect, and its stream.

        The new stream is made at once, so that nothing else takes the room of the old one.
        """
        if not self._context:
            context = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
            context.verify_mode = tls.CERT_REQUIRED  # type: ignore[attr-defined]  # not in the stubs
            context.load_verify_locations(self._ca)
            self._context = context
        room, wire = self._room, self._wire
        room.lend()
        try:
            if self._stream:
                self._stream.close()
            if self._socket:
                self._socket.close()
            self._family, self._socket, self._stream = family, None, None
            gc.collect()
            self._socket = socket.socket(family, socket.SOCK_STREAM)
            wire.readinto, wire.write = self._read_briefly, self._socket.write
            room.leave_only_top()
            while not self._stream:
                try:
                    self._stream = self._context.wrap_socket(
                        wire, server_hostname=self._host, do_handshake_on_connect=False
                    )
                except (OSError, MemoryError):
                    if not room.widen():
                        raise
        finally:
            room.take_back()
        return self._socket, self._stream

    def _read_briefly(self, buffer: "Any") -> "Any":
        """After each piece of arithmetic, the handshake is told that no more has arrived."""
        if time.ticks_diff(time.ticks_ms(), self._began) > _STEP_MS:
            return None
        return self._socket.readinto(buffer)

    def greet(self, data: bytes) -> "int | None":
        """Takes the handshake one step on, and after its end writes `data`."""
        self._room.lend()
        self._began = time.ticks_ms()
        try:
            count = self._stream.write(data)
        except (OSError, ValueError):
            self.renew(self._family)  # a failed handshake has freed its buffers
            raise
        finally:
            self._room.take_back()
            self.took_ms = time.ticks_diff(time.ticks_ms(), self._began)
            self.step_ms = max(self.step_ms, self.took_ms * 9 // 8)
        if count:
            self._wire.readinto = self._socket.readinto
        return count
