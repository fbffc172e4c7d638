"""What a board and its bridge say over a serial port: lines of base64, each with a CRC-32.

Text passes through any console, holds no Ctrl-C, and finds its feet again at the next newline.
"""

import struct
from binascii import a2b_base64, b2a_base64, crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
MARK = b"+wh/"  # how every line starts, which tells it from the console's text
_MAGIC = b"\xfb\x08\x7f"  # the mark, decoded
HEAD_BYTES = 5  # the mark, a kind and a number
CHECK_BYTES = 4
UP_BYTES = 372  # of a body, so that a line fills eight USB packets
DOWN_BYTES = 180  # so that a line fits the 259 bytes that an ESP32's console holds

HELLO, GOT, UP, UP_MORE = 1, 2, 3, 4  # from a board
WHO, STATE, DOWN, DOWN_MORE, BYE = 5, 6, 7, 8, 9  # from a bridge


def pack_in(view: memoryview, kind: int, number: int, end: int) -> bytes:
    """The line for the body at `view[HEAD_BYTES:end]`. It needs CHECK_BYTES of room after that."""
    struct.pack_into("3sBB", view, 0, _MAGIC, kind, number)
    struct.pack_into(">I", view, end, crc32(view[:end]))
    return b2a_base64(view[: end + CHECK_BYTES])


def pack(kind: int, number: int, body: bytes = b"") -> bytes:
    view = memoryview(bytearray(HEAD_BYTES + len(body) + CHECK_BYTES))
    view[HEAD_BYTES:-CHECK_BYTES] = body
    return pack_in(view, kind, number, HEAD_BYTES + len(body))


def unpack(line: bytes) -> "tuple[int, int, Any] | None":
    """The kind, number and body of a line that starts with the mark. None if it is damaged."""
    try:
        data = a2b_base64(line)
    except ValueError:
        return None
    view = memoryview(data)[:-CHECK_BYTES]
    if len(view) < HEAD_BYTES or struct.pack(">I", crc32(view)) != data[-CHECK_BYTES:]:
        return None
    return data[3], data[4], view[HEAD_BYTES:]


def find(text: bytes) -> "tuple[int, Any]":
    """Where a sound line starts in `text`, and what `unpack` makes of it. Else (-1, None).

    Noise or a prompt may come before it, and its own body may spell the mark.
    """
    at = text.find(MARK)
    while at >= 0:
        parts = unpack(text[at:])
        if parts:
            return at, parts
        at = text.find(MARK, at + 1)
    return -1, None
