"""The recent versions of each policy, whole enough to go back to."""

from hashlib import sha256
from typing import Any, NamedTuple

import cbor2

from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.rows import Record

MAX_VERSIONS = 50
MAX_BYTES = 4 << 20  # of one policy's versions; they are part of every checkpoint
_ALWAYS_KEPT = 3  # the newest, the one before it, and where a rollback goes

Tables = dict[str, list[Record]]


class Version(NamedTuple):
    number: int
    digest: str | None
    by: str
    at_us: int
    note: str
    earlier: int | None  # where a rollback from here goes
    text: str
    tables: dict[str, str]  # name -> the hash of its rows


class Versions:
    """One policy's. They outlive it, so a removal can be undone too."""

    def __init__(self, policy: str) -> None:
        self.policy = policy
        self.kept: list[Version] = []
        self._rows: dict[str, bytes] = {}  # by hash: most pushes leave the tables alone

    @property
    def newest(self) -> Version:
        return self.kept[-1]

    def add(
        self,
        text: str,
        tables: Tables,
        digest: str | None,
        by: str,
        at_us: int,
        note: str,
        restores: int | None,
    ) -> None:
        packed = {name: cbor2.dumps(rows) for name, rows in tables.items()}
        hashes = {name: sha256(data).hexdigest() for name, data in packed.items()}
        self._rows |= {hashes[name]: data for name, data in packed.items()}
        last = self.kept[-1] if self.kept else None
        if restores is not None:  # so that a second rollback goes further back, and not forward
            earlier = self.find(restores).earlier
        elif last and (last.text, last.tables) == (text, hashes):
            earlier = last.earlier
        else:
            earlier = last.number if last else None
        number = last.number + 1 if last else 1
        self.kept.append(Version(number, digest, by, at_us, note, earlier, text, hashes))
        while len(self.kept) > _ALWAYS_KEPT and (
            len(self.kept) > MAX_VERSIONS or self._size_bytes() > MAX_BYTES
        ):
            del self.kept[1 if self.kept[0].number == earlier else 0]
            used = {found for version in self.kept for found in version.tables.values()}
            self._rows = {found: data for found, data in self._rows.items() if found in used}

    def find(self, number: int) -> Version:
        for version in self.kept:
            if version.number == number:
                return version
        raise RefusedError(
            f"version {number} of `{self.policy}` is not kept; "
            f"`wellhead versions {self.policy}` lists those that are"
        )

    def tables(self, version: Version) -> Tables:
        return {name: cbor2.loads(self._rows[found]) for name, found in version.tables.items()}

    def snapshot(self) -> dict[str, Any]:
        return {"kept": [list(version) for version in self.kept], "rows": self._rows}

    def restore(self, saved: dict[str, Any]) -> None:
        self.kept, self._rows = [Version(*fields) for fields in saved["kept"]], saved["rows"]

    def _size_bytes(self) -> int:
        return sum(len(each.text) for each in self.kept) + sum(map(len, self._rows.values()))
