"""The digest by which a device and the aggregator compare their active alarms."""

from hashlib import sha256

from wellhead.protocol.rows import text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


def digest(keys: "Iterable[Iterable[Any]]") -> int:
    """The same for the same keys in any order, and 0 for none. A board holds 30 bits unboxed."""
    found = 0
    for key in keys:
        # Value by value: inside a list, CPython escapes `ü` and MicroPython does not.
        a, b, c, d = sha256("\0".join([text(value) for value in key]).encode()).digest()[:4]
        found ^= (a & 63) << 24 | b << 16 | c << 8 | d
    return found
