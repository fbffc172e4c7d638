"""`band`: the rms of the part of a signal between two frequencies."""

import math

from wellhead.edge.engine.values import checked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def band(samples: "list[Any]", low_hz: "Any", high_hz: "Any") -> "Any":
    """`samples` are [time in microseconds, value]."""
    if samples and samples[-1] is None:  # some were dropped
        return None
    n = len(samples)
    span_us = samples[-1][0] - samples[0][0] if samples else 0
    if span_us <= 0 or type(low_hz) not in (int, float) or type(high_hz) not in (int, float):
        return None
    # Bin k is at k * (n - 1) / (n * span) Hz; multiplied out so that an edge is not rounded.
    step, low, high = (n - 1) * 1_000_000, low_hz * n * span_us, high_hz * n * span_us
    real, imaginary = _spectrum([float(sample[1]) for sample in samples])
    power = 0.0
    for k in range(n // 2 + 1):
        if low <= k * step < high:
            mirrored = 2 if 0 < 2 * k < n else 1
            power += mirrored * (real[k] * real[k] + imaginary[k] * imaginary[k])
    return None if checked(power) is None else math.sqrt(power) / n


def _spectrum(values: "list[float]") -> "tuple[list[float], list[float]]":
    """The transform's magnitudes, as real and imaginary parts, for any length (Bluestein)."""
    n = len(values)
    if n & (n - 1) == 0:
        return _fft(values, [0.0] * n)
    size = 1
    while size < 2 * n - 1:
        size *= 2
    a_re, a_im, b_re, b_im = ([0.0] * size for _ in range(4))
    for k in range(n):
        angle = math.pi * (k * k % (2 * n)) / n
        cos, sin = math.cos(angle), math.sin(angle)
        a_re[k], a_im[k] = values[k] * cos, -values[k] * sin
        b_re[k] = b_re[-k] = cos
        b_im[k] = b_im[-k] = sin
    _fft(a_re, a_im)
    _fft(b_re, b_im)
    for k in range(size):
        re, im = a_re[k] / size, a_im[k] / size
        a_re[k], a_im[k] = re * b_re[k] - im * b_im[k], -(re * b_im[k] + im * b_re[k])
    # The last chirp of the method only turns each bin, so it is left out.
    return _fft(a_re, a_im)


def _fft(real: "list[float]", imaginary: "list[float]") -> "tuple[list[float], list[float]]":
    """In place; the length is a power of two."""
    n = len(real)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j |= bit
        if i < j:
            real[i], real[j] = real[j], real[i]
            imaginary[i], imaginary[j] = imaginary[j], imaginary[i]
    half = 1
    while half < n:
        for k in range(half):
            cos, sin = math.cos(math.pi * k / half), -math.sin(math.pi * k / half)
            for i in range(k, n, 2 * half):
                j = i + half
                re = real[j] * cos - imaginary[j] * sin
                im = real[j] * sin + imaginary[j] * cos
                real[j], imaginary[j] = real[i] - re, imaginary[i] - im
                real[i] += re
                imaginary[i] += im
        half *= 2
    return real, imaginary


HELPERS = {"band": band}
