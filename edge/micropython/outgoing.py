"""MQTT packets on their way to a socket, gathered into few and large writes.

On rp2, a write that finds lwIP short of memory waits up to 10 s, even on a socket that must not
block. Many small segments that the peer has not acknowledged bring that about, and the socket does
not show it. So there, what is under way is kept within a window, and the answer to a ping shows
that all before it has arrived.
"""

import sys

from wellhead.edge.micropython.mqtt import PING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.payload import Payload

_WRITE_BYTES = 1500  # as a TLS record, this fills two of lwIP's segments
# lwIP has 8,000 bytes and 32 segments. Each takes 100 bytes beside its data, and TLS up to 85.
_WINDOW_BYTES = 7000
_PACKET_BYTES = 256
_FEW_BYTES = 1024  # after so little, even a packet that fills the socket leaves lwIP enough


class Outgoing:
    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(_WRITE_BYTES))
        self._windowed = sys.platform == "rp2"
        self.clear()

    def clear(self) -> None:
        self.queue: list[tuple[bytes, Payload]] = []  # each packet's head and payload
        self.held_bytes = 0
        self.ping_wanted = False
        self.under_way_bytes = 0  # of lwIP's memory, at most
        self._unpinged_bytes = 0
        self._pings: list[int] = []  # what the answer to each will take off `under_way_bytes`
        self._pieces: Any = None  # of the first packet, once it is begun
        self._rest: Any = None  # of a piece that did not fit
        self.refused: Any = None  # what the socket has not taken yet

    def add(self, head: bytes, payload: "Payload") -> None:
        self.queue.append((head, payload))
        self.held_bytes += payload.held

    def ping_answered(self) -> None:
        if self._pings:
            self.under_way_bytes -= self._pings.pop(0)

    def write(self, stream: "Any") -> bool:
        """As much as can go at once. False if the socket has refused all that was offered."""
        moved = False
        while True:
            # TLS must be offered the same bytes again.
            data = self.refused or self._fill()
            if not data:
                return True
            count = stream.write(data) or 0
            if count < len(data):
                self.refused = data[count:]
                return moved or count > 0
            self.refused, moved = None, True

    def _fill(self) -> "Any":
        buffer, end, piece = self._buffer, 0, self._rest
        while True:
            if piece is None and self._pieces:
                piece = next(self._pieces, None)
                if piece is None:
                    self._pieces = None
                    self.held_bytes -= self.queue.pop(0)[1].held
            if piece is None:
                piece = self._begin()
                if piece is None:
                    self._rest = None
                    return buffer[:end] if end else None
            start, end = end, end + len(piece)
            if end > _WRITE_BYTES:
                piece = memoryview(piece)
                buffer[start:] = piece[: _WRITE_BYTES - start]
                self._rest = piece[_WRITE_BYTES - start :]
                return buffer
            buffer[start:end] = piece
            piece = None

    def _begin(self) -> "bytes | None":
        """The head of the packet that may go next."""
        ping = (self.ping_wanted and not self._pings) or self._unpinged_bytes > _WINDOW_BYTES // 2
        if self.queue and not ping:
            head, payload = self.queue[0]
            cost = (len(head) + payload.size) * 6 // 5 + _PACKET_BYTES if self._windowed else 0
            if self.under_way_bytes <= max(_FEW_BYTES, _WINDOW_BYTES - cost):
                self.under_way_bytes += cost
                self._unpinged_bytes += cost
                self._pieces = iter(payload)
                return head
            ping = self._unpinged_bytes > 0
        if not ping:
            return None
        self._pings.append(self._unpinged_bytes + _PACKET_BYTES)
        self.under_way_bytes += _PACKET_BYTES
        self.ping_wanted, self._unpinged_bytes = False, 0
        return PING
