"""A small CBOR codec (RFC 8949) for boards: definite lengths, no tags.

Each direction is one loop with a list for a stack, so nesting costs none of the board's own.
"""

import struct

from wellhead.protocol.platform import NARROW

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_DEPTH = 64
_PIECE_BYTES = 160
_FORMATS = ">B", ">H", ">I", ">Q"  # making a text would search all the names that a board knows


def dumps(value: "Any") -> bytes:
    return b"".join(dump_pieces(value))


def dump_pieces(value: "Any") -> "list[bytes]":
    """The encoding in short pieces, which fit a splintered heap."""
    pieces: list[bytes] = []
    out = bytearray()
    pack = struct.pack
    stack = [iter((value,))]
    while stack:
        for value in stack[-1]:
            kind, data, inner = type(value), None, None
            if kind is str:
                data = value.encode()
                major, number = 0x60, len(data)
            elif kind is int and value >= 0:
                major, number = 0, value
            elif kind is int:
                major, number = 0x20, -1 - value
            elif kind is dict:
                major, number, inner = 0xA0, len(value), []
                for key in value:
                    inner.append(key)
                    inner.append(value[key])
            elif kind is list or kind is tuple:
                major, number, inner = 0x80, len(value), value
            elif value is None or kind is bool:
                major, number = 0xE0, 22 if value is None else 20 + value
            elif kind is bytes:
                major, number, data = 0x40, len(value), value
            else:
                out.extend(_float(value))
                continue
            if number < 24:
                out.append(major | number)
            elif number < 0x100:
                out.extend(pack(">BB", major | 24, number))
            elif number < 0x10000:
                out.extend(pack(">BH", major | 25, number))
            elif number <= 0xFFFFFFFF:
                out.extend(pack(">BI", major | 26, number))
            elif number <= 0xFFFFFFFFFFFFFFFF:
                out.extend(pack(">BQ", major | 27, number))
            else:
                raise ValueError("an integer is wider than 64 bits")
            if len(out) + len(data or "") > _PIECE_BYTES:
                pieces.append(bytes(out))
                out = bytearray()
                if data:
                    pieces.append(data)
            elif data:
                out.extend(data)
            if inner:
                if len(stack) > MAX_DEPTH:
                    raise ValueError("data is nested too deeply")
                stack.append(iter(inner))
                break
        else:
            stack.pop()
    pieces.append(bytes(out))
    return pieces


def _float(value: "Any") -> bytes:
    if not isinstance(value, float):
        raise ValueError("not plain data: " + type(value).__name__)
    if type(value) is not float:  # `Degrees`
        return b"\xfb" + value.as_double()  # type: ignore[attr-defined, no-any-return]
    if abs(value) < 3e38 and (NARROW or struct.unpack(">f", struct.pack(">f", value))[0] == value):
        return struct.pack(">Bf", 0xFA, value)
    return struct.pack(">Bd", 0xFB, value)


def loads(data: "bytes | memoryview") -> "Any":
    at, end = 0, len(data)
    stack: list[Any] = []
    # The list or map being filled, how many of its keys and values are to come, and the last key.
    holder: Any = [None]
    left, key = 1, None
    while left:
        first = data[at] if at < end else 0
        major, number = first >> 5, first & 31
        if major == 6 or number > 27:
            raise ValueError("tags and indefinite lengths are not plain data")
        start = at + 1
        at = start + (1 << number - 24 if number >= 24 else 0)
        if at > end:
            raise ValueError("data is cut short")
        if number >= 24 and major < 7:
            number = struct.unpack_from(_FORMATS[number - 24], data, start)[0]
        value: Any
        if major < 2:
            value = -1 - number if major else number
        elif major == 7:
            value = _simple(number, data, start)
        elif number > end - at:  # every item takes a byte, so a false count cannot make us allocate
            raise ValueError("data is cut short")
        elif major < 4:
            piece = data[at : at + number]
            value = str(piece, "utf-8") if major == 3 else bytes(piece)
            at += number
        else:
            value = [None] * number if major == 4 else {}
        if type(holder) is list:
            holder[-left] = value
        elif left & 1:
            holder[key] = value
        elif major == 3 or major < 2:
            key = value
        else:
            raise ValueError("a key is neither text nor an integer")
        left -= 1
        if number and 4 <= major <= 5:
            if len(stack) >= MAX_DEPTH:
                raise ValueError("data is nested too deeply")
            stack.append((holder, left))
            holder, left = value, number << major - 4
        while stack and not left:
            holder, left = stack.pop()
    if at != end:
        raise ValueError("bytes follow the data")
    return holder[0]


def _simple(number: int, data: "bytes | memoryview", start: int) -> "Any":
    if 20 <= number <= 22:
        return (False, True, None)[number - 20]
    if number < 25:
        raise ValueError("not plain data")
    value = struct.unpack_from(">" + "efd"[number - 25], data, start)[0]
    if number == 27 and NARROW and 2 <= abs(value) <= 180:  # perhaps a coordinate
        from wellhead.protocol.degrees import from_double

        return from_double(struct.unpack_from(">Q", data, start)[0]) or value
    return value
