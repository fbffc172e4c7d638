"""The bridge's halves of the serial framing: reading lines and messages, and sending in turn."""

import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from wellhead.protocol import lines
from wellhead.protocol.envelope import MAX_BYTES

_LONGEST_TEXT = 2048
_WAITING_MESSAGES = 64


@dataclass(frozen=True)
class Line:
    kind: int
    number: int
    body: bytes


class Reader:
    """Splits a port's bytes into sound lines and the console's text. The rest is `damaged`."""

    def __init__(self) -> None:
        self._rest = b""
        self.damaged = 0

    def feed(self, data: bytes) -> Iterator[Line | str]:
        *whole, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-_LONGEST_TEXT:]
        for text in whole:
            text = text[-_LONGEST_TEXT:]
            at, parts = lines.find(text)
            yield from self._words(text[:at] if parts else text)
            if parts:
                yield Line(parts[0], parts[1], bytes(parts[2]))

    def _words(self, data: bytes) -> Iterator[str]:
        text = data.strip(b"\r").decode(errors="replace").expandtabs().rstrip()
        # What is left of a line that has lost its mark is one long word.
        is_debris = len(text) > 100 and " " not in text and "," not in text
        if lines.MARK in data or is_debris or "\ufffd" in text or not text.isprintable():
            self.damaged += 1
        elif text.strip("#> "):  # more than a prompt
            yield text


class Assembler:
    """Joins a board's lines into messages. One that lacks a line is dropped whole, and counted."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._number: int | None = None  # of the message in `_data`
        self._last: int | None = None  # of the last whole one
        self.lost = 0

    def restart(self) -> None:
        """The board has dropped what it was sending, and has counted that itself."""
        self._number = self._last = None

    def add(self, line: Line) -> tuple[bytes, bytes] | None:
        """The topic and the payload, once they are whole."""
        if self._last is None:
            self._last = line.number - (line.kind == lines.UP)
        if line.kind == lines.UP and len(line.body) >= 6:
            self._data, self._number = bytearray(), line.number
        if line.number != self._number:
            return None
        self._data += line.body
        size, topic_bytes = struct.unpack_from(">IH", self._data)
        if size <= MAX_BYTES and len(self._data) < 6 + topic_bytes + size:
            return None
        self._number = None
        if len(self._data) != 6 + topic_bytes + size:
            return None
        self.lost += (line.number - self._last - 1) % 256
        self._last = line.number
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
        self.line, self._next_at = to_board(kind, self._number, body), None

    def start_message_line(self) -> bool:
        if not self._messages:
            return False
        end = self._at + lines.DOWN_BYTES
        self.start(lines.DOWN_MORE if self._at else lines.DOWN, self._messages[0][self._at : end])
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


def to_board(kind: int, number: int = 0, body: bytes = b"") -> bytes:
    """A comment, to a board that is at Python's prompt."""
    return b"#" + lines.pack(kind, number, body)[:-1] + b"\r\n"
