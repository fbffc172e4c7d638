"""The bridge's halves of the serial framing: reading packets and messages, and sending in turn."""

import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from wellhead.protocol import packets
from wellhead.protocol.envelope import MAX_BYTES

_LONGEST_TEXT = 2048
_WAITING_MESSAGES = 64


@dataclass(frozen=True)
class Packet:
    kind: int
    number: int
    body: bytes


class Reader:
    """Splits a port's bytes into sound packets and the console's text. The rest is `damaged`."""

    def __init__(self) -> None:
        self._data = b""
        self.damaged = 0

    def feed(self, data: bytes) -> Iterator[Packet | str]:
        data, done, at = self._data + data, 0, -1
        unfinished: int | None = None  # where the first packet starts that may yet be completed
        # A packet that was cut short must not hold up those after it, so every mark is tried.
        while (at := data.find(packets.MARK, max(at + 1, done))) >= 0:
            size = int.from_bytes(data[at + 5 : at + 7]) + packets.HEAD_BYTES + packets.CHECK_BYTES
            if size > packets.UP_BYTES:
                continue
            if at + size > len(data):
                unfinished = at if unfinished is None else unfinished
            elif parts := packets.unpack(data[at : at + size]):
                yield from self._text(data[done:at])
                yield Packet(parts[0], parts[1], bytes(parts[2]))
                done, unfinished = at + size, None
        end = data.rfind(b"\n", done, unfinished) + 1
        if end:
            yield from self._text(data[done:end])
        self._data = data[end or done :][-_LONGEST_TEXT:]

    def _text(self, data: bytes) -> Iterator[Packet | str]:
        for line in data.split(b"\n"):
            text = line.strip(b"\r").decode(errors="replace").expandtabs().rstrip()
            if parts := packets.unpack_line(line):  # our own, echoed
                yield Packet(parts[0], parts[1], bytes(parts[2]))
            elif packets.LINE_MARK in line or "\ufffd" in text or not text.isprintable():
                self.damaged += 1
            elif text.strip("#> "):  # more than a prompt
                yield text[:500]


class Assembler:
    """Joins a board's packets into messages. One that lacks a part is dropped, and counted."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._number: int | None = None  # of the message in `_data`
        self._last: int | None = None  # of the last whole one
        self.lost = 0

    def restart(self) -> None:
        """The board has dropped what it was sending, and has counted that itself."""
        self._number = self._last = None

    def count_to(self, number: int) -> None:
        """The board has sent all of its messages up to this one."""
        if self._last is not None:
            self.lost += (number - self._last) % 256
        self._last = number

    def add(self, packet: Packet) -> tuple[bytes, bytes] | None:
        """The topic and the payload, once they are whole."""
        if packet.kind == packets.UP and len(packet.body) >= 6:
            self._data, self._number = bytearray(), packet.number
        if packet.number != self._number:
            return None
        self._data += packet.body
        size, topic_bytes = struct.unpack_from(">IH", self._data)
        if size <= MAX_BYTES and len(self._data) < 6 + topic_bytes + size:
            return None
        self._number = None
        if len(self._data) != 6 + topic_bytes + size:
            return None
        self.count_to(packet.number - 1)
        self._last = packet.number
        return bytes(self._data[6 : 6 + topic_bytes]), bytes(self._data[6 + topic_bytes :])


class Sender:
    """Has one line on its way at a time, and repeats it until the board has answered it.

    So a plan never overruns the board's small buffer, however long the board is busy.
    """

    def __init__(self) -> None:
        self._messages: deque[bytes] = deque()
        self._size_limit = 0
        self._at = 0  # how much of the first message has been answered
        self._number = 0
        self._next_at: int | None = None  # what `_at` will be, if `line` is of a message
        self.line = b""

    def restart(self, size_limit: int) -> None:
        """The board has forgotten the message that it was receiving."""
        self._size_limit, self._at, self.line = size_limit, 0, b""

    def clear(self) -> int:
        """Drops the waiting messages, and says how many there were."""
        count = len(self._messages)
        self._messages.clear()
        if self._next_at is not None:
            self.line = b""
        self._at = 0
        return count

    def add(self, payload: bytes) -> bool:
        if len(self._messages) >= _WAITING_MESSAGES:
            return False
        # The board refuses a message by its size, so the rest of it would only fill the wire.
        body = payload if len(payload) <= self._size_limit else b""
        self._messages.append(struct.pack(">I", len(payload)) + body)
        return True

    def start(self, kind: int, body: bytes) -> None:
        self._number = (self._number + 1) % 256
        self.line, self._next_at = packets.pack_line(kind, self._number, body), None

    def start_message_line(self) -> bool:
        if not self._messages:
            return False
        end = self._at + packets.DOWN_BYTES
        self.start(
            packets.DOWN_MORE if self._at else packets.DOWN, self._messages[0][self._at : end]
        )
        self._next_at = end
        return True

    def answered(self, number: int) -> None:
        if not self.line or number != self._number:
            return
        self.line = b""
        if self._next_at is not None:
            self._at = self._next_at
            if self._at >= len(self._messages[0]):
                self._messages.popleft()
                self._at = 0
