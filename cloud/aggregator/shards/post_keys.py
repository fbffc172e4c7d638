"""Idempotency keys: a post that has one runs once, however often and wherever it is sent."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

import cbor2

from wellhead.cloud.model.shards import ALL
from wellhead.protocol.topics import shard

MAX_KEYS = 10_000
_SEEN = 1 << len(ALL)


def post_key(given: str, stream: str, body: bytes) -> int:
    """A sender that uses one key for different posts loses none of them."""
    return int.from_bytes(sha256(cbor2.dumps([given, stream, body])).digest()[:8])


class Taken(NamedTuple):
    """A bit for each shard whose devices' events have run, here or at an earlier owner."""

    bits: int = 0

    @property
    def was_seen_here(self) -> bool:
        return bool(self.bits & _SEEN)

    def has_run(self, device: str) -> bool:
        return bool(self.bits and self.bits >> shard(device) & 1)


class PostKeys:
    """Changed only by entries of the log."""

    def __init__(self, saved: Iterable[tuple[int, int]] = ()) -> None:
        self._bits = dict(saved)  # the oldest first

    def of(self, key: int | None) -> Taken:
        return Taken() if key is None else Taken(self._bits.get(key, 0))

    def note(self, key: int, shards: Iterable[int]) -> None:
        self._add(key, _bits_of(shards) | _SEEN)

    def hand_on(self, shards: Iterable[int]) -> list[list[int]]:
        wanted = _bits_of(shards)
        return [[key, bits & wanted] for key, bits in self._bits.items() if bits & wanted]

    def take_over(self, given: Iterable[list[int]]) -> None:
        for key, bits in given:
            self._add(key, bits)

    def snapshot(self) -> list[tuple[int, int]]:
        return list(self._bits.items())

    def _add(self, key: int, bits: int) -> None:
        self._bits[key] = self._bits.pop(key, 0) | bits
        if len(self._bits) > MAX_KEYS:
            del self._bits[next(iter(self._bits))]


def _bits_of(shards: Iterable[int]) -> int:
    return sum(1 << number for number in shards)
