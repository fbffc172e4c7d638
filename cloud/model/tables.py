"""A table's rows as bytes, so that a large one is logged, kept and compared without being read."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO

import cbor2

from wellhead.cloud.model.rows import Record


@dataclass(frozen=True)
class PackedRows:
    data: bytes  # a CBOR array
    digest: str

    @classmethod
    def of(cls, rows: list[Record]) -> "PackedRows":
        data = cbor2.dumps(rows)
        return cls(data, sha256(data).hexdigest())

    def __len__(self) -> int:
        return self._head()[0]

    def __iter__(self) -> Iterator[Record]:
        """One at a time: a single call for all of them could not be interrupted."""
        count, stream = self._head()
        decoder = cbor2.CBORDecoder(stream)
        return (decoder.decode() for _ in range(count))

    def _head(self) -> tuple[int, BytesIO]:
        stream = BytesIO(self.data)
        short = stream.read(1)[0] & 31
        return short if short < 24 else int.from_bytes(stream.read(1 << short - 24)), stream


Tables = dict[str, PackedRows]
