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
def scan_all(data: ptr16, total: int, squares: int, job: ptr32):  # type: ignore[no-untyped-def, valid-type, unused-ignore]  # noqa: F821
    """`scan` in a fifth of the time, for 12-bit samples that all pass. It finds no extremes.

    `total` and `squares` are given as 0: only the first three arguments get registers.
    """
    left = (job[1] - job[0] + job[2] - 1) // job[2]
    if left > job[3]:
        left = job[3]
    data = ptr16(int(data) + (job[0] << 1))  # noqa: F821
    step = job[2] << 1
    centre = job[7]
    job[0] = job[0] + left * job[2]
    job[8] = left
    job[10] = 0
    job[11] = 0
    while left > 0:
        count = left
        if count > 128:  # whose squares fit in 31 bits
            count = 128
        left -= count
        while count:
            u = data[0] - centre
            total += u
            squares += u * u
            data = ptr16(int(data) + step)  # noqa: F821
            count -= 1
        job[10] = job[10] + (squares & 0xFFFF)
        job[11] = job[11] + (squares >> 16)
        squares = 0
    job[9] = total


@micropython.viper  # type: ignore[untyped-decorator]  # noqa: F821
def slide(samples: object, job: object, sums: object, recent: object):  # type: ignore[no-untyped-def]
    """Writes the sum of each sample and those just before it, which it keeps in the ring `recent`.

    The job is: first, how many sums, stride, samples in a sum, and sign flip. Items 8 to 11 are
    the index of the first sum, its bytes (0 writes none), and the ring's oldest place and its sum.
    """
    asked = ptr32(job)  # noqa: F821
    data = ptr16(samples)  # noqa: F821
    ring = ptr16(recent)  # noqa: F821
    i = asked[0]
    stride = asked[2]
    size = asked[3]
    flip = asked[4]
    left = asked[1]
    width = asked[9]
    wide = width & 4
    oldest = asked[10]
    total = asked[11]
    out = int(ptr16(sums)) + asked[8] * width  # noqa: F821
    while left:
        u = data[i] ^ flip
        total += u - ring[oldest]
        ring[oldest] = u
        if wide:
            ptr32(out)[0] = total  # noqa: F821
        elif width:
            ptr16(out)[0] = total  # noqa: F821
        out += width
        i += stride
        left -= 1
        oldest += 1
        if oldest == size:
            oldest = 0
    asked[10] = oldest
    asked[11] = total
