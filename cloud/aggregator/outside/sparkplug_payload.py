"""Reading the Protocol Buffers payload of Sparkplug B 3.0.

Five small messages do not justify a compiled dependency, and the log must replay with no extra.
"""

import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from wellhead.cloud.aggregator.outside.payloads import PayloadError

_BROKEN = "not Sparkplug B"
_MAX_DEPTH = 6
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by datatype
_ARRAYS = dict(zip((*range(22, 32), 34), "bhiqBHIQfdq", strict=True))
_BOOLEAN_ARRAY, _STRING_ARRAY = 32, 33
# A value's kind is its field's number, less that of the first value field in its message.
_INT, _LONG, _FLOAT, _DOUBLE, _BOOLEAN, _STRING, _BYTES, _DATA_SET, _TEMPLATE = range(9)

Fields = dict[int, Any]


class Metric(NamedTuple):
    name: str | None
    alias: int | None
    ms: int | None
    datatype: int | None  # only a birth must give it
    is_historical: bool
    raw: tuple[int, Any] | None  # the value's kind and its wire form; None for null


class Payload(NamedTuple):
    ms: int | None
    seq: int | None
    metrics: list[Metric]


def read_payload(data: bytes) -> Payload:
    fields = dict(_fields(data))
    metrics = [_metric(each) for each in _repeated(data, 2)]
    return Payload(_number(fields, 1), _number(fields, 3), metrics)


def value_of(metric: Metric, datatype: int | None, depth: int = 0) -> Any:
    return None if metric.raw is None else _value(*metric.raw, datatype, depth)


def _metric(data: bytes) -> Metric:
    fields = dict(_fields(data))
    raw = next(((n - 10, fields[n]) for n in range(10, 19) if n in fields), None)
    return Metric(
        _text(fields[1]) if fields.get(1) else None,
        _number(fields, 2),
        _number(fields, 3),
        _number(fields, 4),
        bool(_number(fields, 5)),
        None if _number(fields, 7) else raw,
    )


def _value(kind: int, raw: Any, datatype: int | None, depth: int) -> Any:
    if isinstance(raw, int) != (kind in (_INT, _LONG, _BOOLEAN)) or depth > _MAX_DEPTH:
        raise PayloadError(_BROKEN)
    if kind == _BOOLEAN:
        return bool(raw)
    if kind in (_INT, _LONG):
        if bits := _SIGNED_BITS.get(datatype or 0):
            # Senders differ on how far they extend the sign.
            return (raw + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
        return _plain(raw, "Q")
    if kind in (_FLOAT, _DOUBLE):
        numbers = _unpack(raw, "f" if kind == _FLOAT else "d")
        if len(numbers) != 1:
            raise PayloadError(_BROKEN)
        return numbers[0]
    if kind == _STRING:
        return _text(raw)
    if kind == _DATA_SET:
        return _data_set(raw, depth)
    if kind == _TEMPLATE:
        members = [_metric(each) for each in _repeated(raw, 2)]
        return {m.name: value_of(m, m.datatype, depth + 1) for m in members if m.name}
    return _bytes(raw, datatype)


def _bytes(raw: bytes, datatype: int | None) -> Any:
    if datatype in _ARRAYS:
        return _unpack(raw, _ARRAYS[datatype])
    if datatype == _STRING_ARRAY:
        return _text(raw).split("\0")[:-1]
    if datatype == _BOOLEAN_ARRAY:
        bits = [bool(byte & 0x80 >> bit) for byte in raw[4:] for bit in range(8)]
        return bits[: int.from_bytes(raw[:4], "little")]
    return raw.hex()


def _data_set(data: bytes, depth: int) -> list[dict[str, Any]]:
    columns = [_text(name) for name in _repeated(data, 2)]
    types: list[int] = []
    for number, value in _fields(data):
        if number == 3:  # packed or not; every datatype fits in one byte
            types += [value] if isinstance(value, int) else value
    rows = []
    for row in _repeated(data, 4):
        cells = {}
        for column, datatype, cell in zip(columns, types, _repeated(row, 1), strict=False):
            number, raw = next(_fields(cell), (0, None))
            cells[column] = _value(number - 1, raw, datatype, depth) if 1 <= number <= 6 else None
        rows.append(cells)
    return rows


def _unpack(raw: bytes, code: str) -> list[Any]:
    if len(raw) % struct.calcsize("<" + code):
        raise PayloadError(_BROKEN)
    return [_plain(number, code) for (number,) in struct.iter_unpack("<" + code, raw)]


def _plain(number: Any, code: str) -> Any:
    if code not in "fd":
        return number if number < 1 << 63 else str(number)
    if not math.isfinite(number):
        return None
    if code == "f":  # 21.3 was meant, not 21.299999237060547
        for digits in (6, 7, 8):
            short = float(f"{number:.{digits}g}")
            if abs(short) < 3.4e38 and struct.pack("<f", short) == struct.pack("<f", number):
                return short
    return number


def _text(raw: Any) -> str:
    if not isinstance(raw, bytes):
        raise PayloadError(_BROKEN)
    return raw.decode(errors="replace")


def _number(fields: Fields, number: int) -> int | None:
    value = fields.get(number)
    if isinstance(value, bytes):
        raise PayloadError(_BROKEN)
    return value


def _repeated(data: bytes, wanted: int) -> Iterator[bytes]:
    for number, value in _fields(data):
        if number == wanted:
            if not isinstance(value, bytes):
                raise PayloadError(_BROKEN)
            yield value


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, wire_type = tag >> 3, tag & 7
        if not number or wire_type not in (0, 1, 2, 5):
            raise PayloadError(_BROKEN)
        if wire_type == 0:
            value, at = _varint(data, at)
            yield number, value
            continue
        length, at = _varint(data, at) if wire_type == 2 else (8 if wire_type == 1 else 4, at)
        if at + length > len(data):
            raise PayloadError(_BROKEN)
        yield number, data[at : at + length]
        at += length


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value & (1 << 64) - 1, at + index + 1
    raise PayloadError(_BROKEN)
