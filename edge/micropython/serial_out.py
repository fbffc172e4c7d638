"""What waits for a board's serial port, written a packet at a time and no faster than the wire."""

import struct

from wellhead.protocol.packets import CHECK_BYTES, HEAD_BYTES, UP, UP_BYTES, UP_MORE, pack_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.payload import Payload

_FULL = UP_BYTES - CHECK_BYTES
_PACKETS = 6  # in one turn
_NOTES = 12
_URGENT = 40


class Writer:
    """An answer to the bridge goes first, then the console's text, then messages."""

    def __init__(self, port: "Any") -> None:
        self._port = port
        self._view = memoryview(bytearray(UP_BYTES))
        self._at = self._end = 0  # what the port has yet to take of it
        self._answer: Any = None
        self._notes: list[bytes] = []
        self._queue: list[tuple[str, Payload]] = []
        self._urgent = 0  # how many at its front stay there
        self._pieces: Any = None  # of its first message, once that is begun
        self._rest: Any = None  # of a piece
        self._number = self._credit = self._credit_ms = 0
        self.held_bytes = self.moved_ms = 0
        self.is_busy = False

    def answer(self, kind: int, number: int, body: bytes = b"") -> None:
        self._answer, self.is_busy = (kind, number, body), True

    def note(self, text: str) -> int:
        """Returns how many older lines have made way for it."""
        self._notes.append(text[:200].encode() + b"\r\n")
        self.is_busy = True
        if len(self._notes) <= _NOTES:
            return 0
        self._notes.pop(0)
        return 1

    def add(self, message: "tuple[str, Payload]", is_urgent: bool) -> bool:
        """On a slow wire, an alarm must not wait behind what is published."""
        if not is_urgent:
            self._queue.append(message)
        elif self._urgent < _URGENT:
            self._queue.insert(self._urgent, message)
            self._urgent += 1
        else:
            return False
        self.held_bytes += message[1].held
        self.is_busy = True
        return True

    def clear(self) -> "list[tuple[str, Payload]]":
        """Returns the messages that will now not be sent."""
        unsent, self._queue = self._queue, []
        self._pieces = self._rest = None
        self._urgent = self.held_bytes = 0
        return unsent

    def write(self, tick_ms: int) -> None:
        port = self._port
        if port.baud:
            # In thousandths of a byte. A little under the wire's speed, for a clock that is slow.
            self._credit += min(tick_ms - self._credit_ms, 1000) * (port.baud * 97 // 1000)
            self._credit, self._credit_ms = min(self._credit, port.burst_bytes * 1000), tick_ms
        for _ in range(_PACKETS):
            if self._at >= self._end:
                self._at = self._end = 0
                if self._answer or self._notes:
                    self._end = self._fill_aside()
                elif self._queue:
                    self._end = self._fill()
                else:
                    self.is_busy = False
                    return
            at, end = self._at, self._end
            if port.baud:
                end = min(end, at + self._credit // 1000)
            if end > at:
                self._at = port.write(self._view, at, end, tick_ms)
            if self._at > at:
                self.moved_ms = tick_ms
                self._credit -= (self._at - at) * 1000 if port.baud else 0
            if self._at < self._end:
                return

    def _fill_aside(self) -> int:
        if not self._answer:
            text = self._notes.pop(0)
            self._view[: len(text)] = text
            return len(text)
        (kind, number, body), self._answer = self._answer, None
        # The number of the last whole message, by which the bridge counts those that it missed.
        body = body or bytes(((self._number - (self._pieces is not None)) & 255,))
        end = HEAD_BYTES + len(body)
        self._view[HEAD_BYTES:end] = body
        return pack_in(self._view, kind, number, end)

    def _fill(self) -> int:
        """Makes the next packet of the first message."""
        view, end, kind, rest = self._view, HEAD_BYTES, UP_MORE, self._rest
        if self._pieces is None:
            topic, payload = self._queue[0]
            name = topic.encode()
            rest = struct.pack(">IH", payload.size, len(name)) + name
            self._pieces, kind, self._number = iter(payload), UP, (self._number + 1) & 255
            self._urgent = max(self._urgent, 1)
        while end + len(rest) <= _FULL:
            view[end : end + len(rest)] = rest
            end += len(rest)
            for piece in self._pieces:  # `next` would raise, and not every port has its default
                rest = piece
                break
            else:
                self._pieces = self._rest = None
                self.held_bytes -= self._queue.pop(0)[1].held
                self._urgent -= 1
                return pack_in(view, kind, self._number, end)
        rest = memoryview(rest)
        view[end:_FULL], self._rest = rest[: _FULL - end], rest[_FULL - end :]
        return pack_in(view, kind, self._number, _FULL)
