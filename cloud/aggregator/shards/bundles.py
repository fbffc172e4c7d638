"""What travels in a handover: packed, checked and numbered, so that none is misread."""

import zlib
from typing import Any, NamedTuple

import cbor2

from wellhead.cloud.model.errors import RefusedError, check_format

FORMAT = 1
MAX_BYTES = 1 << 30


class ShardBundle(NamedTuple):
    """Released shards. The source keeps it until the target has them on disk."""

    serial: int
    to: str
    shards: list[int]
    data: bytes


def pack(kind: str, fields: dict[str, Any]) -> bytes:
    return zlib.compress(cbor2.dumps({"format": FORMAT, "kind": kind, **fields}), 1)


def unpack(kind: str, data: bytes) -> dict[str, Any]:
    inflater = zlib.decompressobj()
    try:
        packed = inflater.decompress(data, MAX_BYTES)
        found = cbor2.loads(packed) if inflater.eof else None
    except (zlib.error, cbor2.CBORDecodeError):
        found = None
    fields: dict[str, Any] = found if isinstance(found, dict) else {}
    check_format(f"the handover's {kind}", fields.get("format"), FORMAT)
    if fields.get("kind") != kind:
        raise RefusedError(f"this is not a handover's {kind}")
    return fields
