"""Packed blocks: evenly spaced samples that stand for one JSON array. Boards never import this."""

import json
import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from wellhead.protocol import messages, rows
from wellhead.protocol.envelope import Refused

MAX_ROWS = 4096
MAX_BYTES = 20 << 10  # of the envelope
_MAX_FIELD_CHARACTERS = 255
_LARGEST_FLOAT = 3.5e38
_DIGITS = 7  # that a board's float holds
_KEYS = (
    ("type", str),
    ("boot", int),
    ("tick", int),
    ("topic", str),
    ("start", int),
    ("period", int),
    ("field", str),
    ("width", int),
    ("samples", bytes),
)
_FORMATS = {2: "H", 4: "I"}
_FRACTIONS = [rows.to_json(us, {})[len('{"ts":0') : -1] for us in range(1000)]


class Block(NamedTuple):
    boot: int
    tick: int
    topic: str
    start_us: int
    period_us: int
    field: str
    scale: int | float
    offset: int | float
    samples: Sequence[int]

    def to_json(self, device: str) -> bytes:
        """The array, with each row spelled as `rows.to_json` would."""
        middle = f',"device":{json.dumps(device)},{json.dumps(self.field)}:'
        end_us = self.start_us + len(self.samples) * self.period_us
        times, scale, offset = range(self.start_us, end_us, self.period_us), self.scale, self.offset
        texts = [
            f'{{"ts":{t // 1000}{_FRACTIONS[t % 1000]}{middle}{_spell(sample, scale, offset)}}}'
            for t, sample in zip(times, self.samples, strict=True)
        ]
        return f"[{','.join(texts)}]".encode()


def read_block(message: dict[str, Any]) -> Block:
    """From an unsealed message. Raises Refused unless it is a block, within the bounds."""
    messages.require(message, _KEYS[:1])
    if message["type"] != "block":
        raise Refused("unknown", f"a message has the unknown type {message['type'][:32]!r}")
    messages.require(message, _KEYS)
    field, width, packed = message["field"], message["width"], message["samples"]
    if width not in _FORMATS or not packed or len(packed) % width:
        raise Refused("malformed", "a block must hold whole samples, of 2 or 4 bytes each")
    count = len(packed) // width
    if count > MAX_ROWS:
        raise Refused("oversize", f"a block of {count} rows; the limit is {MAX_ROWS}")
    start_us, period_us = message["start"], message["period"]
    if start_us < 0 or period_us < 1 or start_us + count * period_us >= 1 << 63:
        raise Refused("malformed", "a block's start or period is out of range")
    if field in ("ts", "device") or not 0 < len(field) <= _MAX_FIELD_CHARACTERS:
        raise Refused("malformed", "a block's field has a name that a row cannot take")
    return Block(
        message["boot"],
        message["tick"],
        message["topic"],
        start_us,
        period_us,
        field,
        _number(message, "scale"),
        _number(message, "offset"),
        struct.unpack(f"<{count}{_FORMATS[width]}", packed),
    )


def _number(message: dict[str, Any], key: str) -> int | float:
    value: int | float = message.get(key, math.nan)
    if type(value) not in (int, float) or not abs(value) < _LARGEST_FLOAT:
        raise Refused("malformed", f"a block's `{key}` is not a number that a board can hold")
    return value


@lru_cache(maxsize=1 << 15, typed=True)  # a converter has a few thousand levels
def _spell(sample: int, scale: int | float, offset: int | float) -> str:
    value = sample * scale + offset
    if isinstance(value, int):
        return str(value)
    # Where the offset cancels most of the reading, what is left is no finer than the offset.
    if abs(value) < abs(offset):
        return repr(round(value, _DIGITS - 1 - math.floor(math.log10(abs(offset)))) + 0.0)
    return repr(float(f"{value:.{_DIGITS}g}") + 0.0)
