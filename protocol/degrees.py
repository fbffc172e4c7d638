"""Positions on a board, whose float32 is only good to a metre or two.

There a coordinate is `Degrees`: a float that also holds its exact value, in 1e-7 degrees.
Arithmetic uses the float. `distance`, equality, frames and JSON use the exact value.
"""

import struct

from wellhead.protocol.platform import NARROW

_E7 = 10_000_000


class Degrees(float):
    e7: int

    def __repr__(self) -> str:
        whole, fraction = divmod(abs(self.e7), _E7)
        digits = str(fraction + _E7)[1:].rstrip("0") or "0"
        return ("-" if self.e7 < 0 else "") + str(whole) + "." + digits

    def __str__(self) -> str:
        return self.__repr__()

    def as_double(self) -> bytes:
        """The nearest 64-bit float, big-endian, worked out in integers."""
        size, exponent = abs(self.e7), 0
        while size >= _E7 << exponent + 1:
            exponent += 1
        mantissa = ((size << 52 - exponent) + _E7 // 2) // _E7
        bits = ((1022 + exponent) << 52) + mantissa
        return struct.pack(">Q", bits | (self.e7 < 0) << 63)


def from_e7(e7: int) -> float:
    """A plain float where that is exact enough: below 2, or with at most six digits."""
    if not NARROW or abs(e7) < 2 * _E7 or len(str(abs(e7)).rstrip("0")) <= 6:
        return e7 / _E7
    degrees = Degrees(e7 / _E7)
    degrees.e7 = e7
    return degrees


def from_double(bits: int) -> "float | None":
    """The coordinate that these bits of a 64-bit float spell; None if a float32 will do."""
    exponent = (bits >> 52 & 2047) - 1023
    scaled = (bits & (1 << 52) - 1 | 1 << 52) * _E7
    e7 = (scaled >> 51 - exponent) + 1 >> 1
    degrees = from_e7(-e7 if bits >> 63 else e7)
    return degrees if type(degrees) is Degrees else None


def to_e7(degrees: float) -> int:
    if isinstance(degrees, Degrees):
        return degrees.e7
    if type(degrees) is int:
        return degrees * _E7
    whole = int(degrees)
    short = round(degrees * 10_000)
    if short / 10_000 == degrees:  # as it was most likely written
        return short * 1000
    return whole * _E7 + round((degrees - whole) * _E7)
