"""The native functions of a board's kernels. They are fixed: an ESP32 never frees native code."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    micropython: Any
    ptr16: Any
    ptr32: Any


@micropython.viper  # type: ignore[untyped-decorator]  # noqa: F821
def scan(samples: object, job: object):  # type: ignore[no-untyped-def]
    """Totals 16-bit samples until enough have passed.

    The job is: first, stop, stride, how many may pass, sign flip, and the lowest and the width of
    the range that passes, and the centre. It gets back the next index in the place of the first,
    and at its end, of the centred samples: count, sum, squares (low, high), least and most.
    Squares are kept in two halves, so that nothing overflows 32 bits in up to 8,192 samples.
    """
    data = ptr16(samples)  # noqa: F821
    asked = ptr32(job)  # noqa: F821
    i = asked[0]
    stop = asked[1]
    stride = asked[2]
    size = asked[3]
    flip = asked[4]
    lowest = asked[5]
    width = asked[6]
    centre = asked[7]
    n = 0
    total = 0
    low = 0
    high = 0
    least = 65535
    most = 0
    while i < stop:
        u = data[i] ^ flip
        i += stride
        if (u - lowest) & 0xFFFF < width:  # counting round from 65535 to 0
            if u < least:
                least = u
            if u > most:
                most = u
            u -= centre
            total += u
            u *= u
            low += u & 0xFFFF
            high += (u >> 16) & 0xFFFF
            n += 1
            if n >= size:
                break
    asked[0] = i
    asked[8] = n
    asked[9] = total
    asked[10] = low
    asked[11] = high
    asked[12] = least - centre
    asked[13] = most - centre


@micropython.viper  # type: ignore[untyped-decorator]  # noqa: F821
def slide(samples: object, job: object, sums: object):  # type: ignore[no-untyped-def]
    """Writes the sum of each sample and those just before it.

    The job is: first, how many sums, stride, samples in a sum, and sign flip. Items 8 and 9 are
    the index of the first sum, and its bytes.
    """
    data = ptr16(samples)  # noqa: F821
    asked = ptr32(job)  # noqa: F821
    i = asked[0]
    stride = asked[2]
    flip = asked[4]
    at = asked[8]
    stop = at + asked[1]
    wide = asked[9] - 2
    oldest = i - (asked[3] - 1) * stride
    total = 0
    before = oldest
    while before < i:
        total += data[before] ^ flip
        before += stride
    short = ptr16(sums)  # noqa: F821
    long = ptr32(sums)  # noqa: F821
    while at < stop:
        total += data[i] ^ flip
        if wide:
            long[at] = total
        else:
            short[at] = total
        total -= data[oldest] ^ flip
        i += stride
        oldest += stride
        at += 1
