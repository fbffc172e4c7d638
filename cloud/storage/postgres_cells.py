"""A record as PostgreSQL's columns hold it, and back again with nothing changed."""

import json
import math
import re
from typing import Any, NamedTuple

import cbor2

from wellhead.cloud.model.rows import Record

MAX_ROW_BYTES = 64 << 20
_DEVICE_CHARS = 200  # an index entry has 2,700 bytes
_NOT_IN_TEXT = re.compile("[\0\ud800-\udfff]")
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_to_key = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Cells(NamedTuple):
    device: str | None
    key: str
    fields: str
    exact: bytes | None


def to_cells(key: list[str], record: Record) -> tuple[str, Cells]:
    """With the text that tells its key from others. ValueError if it cannot be stored.

    As in a chunk, the key's fields come first, and in them 7.0 is 7.
    """
    shared = {}
    for name in key:
        value = record.get(name)
        shared[name] = int(value) if type(value) is float and value.is_integer() else value
    whole = {**shared, **record, **shared}
    device = whole.get("device")
    device = device_cell(device) if type(device) is str else None
    try:
        key_text = _to_key(shared)
        if (fields := _faithful_json(whole)) is not None:
            cells = Cells(device, key_text, fields, None)
        else:
            rest = {name: value for name, value in record.items() if name not in shared}
            exact = cbor2.dumps([key_text, rest])
            cells = Cells(device, _to_json(_shown(shared)), _to_json(_shown(whole)), exact)
    except (TypeError, RecursionError, cbor2.CBOREncodeError) as error:
        raise ValueError(error) from None
    if len(cells.fields) > MAX_ROW_BYTES:
        raise ValueError("the row is too large")
    return key_text, cells


def record_of(fields: str, exact: bytes | None) -> Record:
    if exact is None:
        return dict(json.loads(fields))
    key, rest = cbor2.loads(exact)
    return dict(json.loads(key) | rest)


def key_of(key: str, exact: bytes | None) -> str:
    return key if exact is None else str(cbor2.loads(exact)[0])


def device_cell(name: str) -> str:
    """Two odd names may share one, so a reader also checks the record."""
    return text_cell(name[:_DEVICE_CHARS])


def text_cell(text: str) -> str:
    return _NOT_IN_TEXT.sub("\ufffd", text)


def _faithful_json(record: Record) -> str | None:
    try:
        text = _to_json(record)
    except (TypeError, ValueError):
        return None
    is_doubtful = "\\u0000" in text or "\\ud" in text or text.find("{", 1) > 0
    return None if is_doubtful and _shown(record) != record else text


def _shown(value: Any) -> Any:
    """The nearest that `jsonb` can hold."""
    if isinstance(value, str):
        return text_cell(value)
    if isinstance(value, dict):
        return {text_cell(str(name)): _shown(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shown(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, int) else None
