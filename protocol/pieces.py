"""Messages that are too large for the broker, cut into ones that fit. Boards never import this."""

import json
import struct
from collections import Counter
from collections.abc import Iterator

from wellhead.protocol.envelope import MAX_BYTES
from wellhead.protocol.topics import PREFIX

LEAST_LIMIT_BYTES = 4096
LARGEST_LIMIT_BYTES = MAX_BYTES + 1024  # a whole envelope, with its topic
MARK = b"\xf0"  # where an envelope has its format
_HEAD = struct.Struct(">cHH")  # the mark, the piece's index, and how many there are
_PACKET_BYTES = 8  # that MQTT adds to a topic and a payload
_MAX_HELD_BYTES = 32 << 20


def room_bytes(topic: str, limit_bytes: int) -> int:
    return limit_bytes - len(topic.encode()) - _PACKET_BYTES


def fit(topic: str, payload: bytes, limit_bytes: int) -> list[bytes | None]:
    """Payloads whose packets are within the limit. None stands for something that cannot be."""
    room = room_bytes(topic, limit_bytes)
    if len(payload) <= room:
        return [payload]
    if topic.startswith((PREFIX + "up/", PREFIX + "blocks/")):
        step = room - _HEAD.size
        starts = range(0, len(payload), step)
        return [
            _HEAD.pack(MARK, at // step, len(starts)) + payload[at : at + step] for at in starts
        ]
    try:
        return list(_arrays(payload, room)) if payload.startswith(b"[") else [None]
    except (ValueError, RecursionError):
        return [None]


def _arrays(payload: bytes, room: int) -> Iterator[bytes | None]:
    """A JSON array as shorter ones. Rows are cut from its text, so they keep their spelling."""
    text, decoder = payload.decode(), json.JSONDecoder()
    at, size, rows = 1, 1, list[bytes]()
    while at < len(text):
        end = decoder.raw_decode(text, at)[1]
        row, at = text[at:end].encode(), end + 1
        if len(row) + 2 > room:
            yield None
            continue
        if size + len(row) + 1 > room:
            yield b"[%s]" % b",".join(rows)
            size, rows = 1, []
        rows.append(row)
        size += len(row) + 1
    if rows:
        yield b"[%s]" % b",".join(rows)


class Joiner:
    """Puts envelopes together again. Pieces are not signed, but what they make up is."""

    def __init__(self, counters: Counter[str]) -> None:
        self._counters = counters
        self._open: dict[str, tuple[int, bytearray]] = {}  # the next index, and the bytes so far
        self._held_bytes = 0

    def add(self, topic: str, piece: bytes) -> bytes | None:
        """The whole envelope, with its last piece."""
        if len(piece) <= _HEAD.size:
            return piece  # to be refused like any other damaged message
        _, index, count = _HEAD.unpack_from(piece)
        expected, data = self._open.pop(topic, (0, bytearray()))
        self._held_bytes -= len(data) + bool(data) * len(topic)
        if index != expected or len(data) > MAX_BYTES:
            self._counters["not read: a piece of the message is missing"] += 1
            if index:
                return None
            data.clear()
        data += piece[_HEAD.size :]
        if index + 1 >= count:
            return bytes(data)
        self._open[topic] = index + 1, data
        self._held_bytes += len(data) + len(topic)
        while self._held_bytes + 400 * len(self._open) > _MAX_HELD_BYTES:
            oldest = next(iter(self._open))
            self._held_bytes -= len(self._open.pop(oldest)[1]) + len(oldest)
            self._counters["not read: a piece of the message is missing"] += 1
        return None
