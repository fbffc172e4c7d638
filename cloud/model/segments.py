"""Segments: what an aggregator's log holds for the cluster, a second at a time.

A segment is one line of text in a file that never changes. Its batches are already sorted into
buckets, so that nothing on the way to a bucket looks at single events.
"""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple

import cbor2

from wellhead.cloud.model.errors import RefusedError, check_format

FORMAT = 1
_MARK = "wellhead-segment"


class Setting(NamedTuple):
    """From `clock` on, an aggregator runs a policy as the setup with this name says."""

    policy: str
    clock: int
    setup: str | None  # None: it was removed


class Batch(NamedTuple):
    """`events` is CBOR: [[clock, is_input, serial, port, t, record], ...]."""

    policy: str
    digest: str
    hop: int
    bucket: int
    source: str  # with `serial`, it orders events of the same time
    events: bytes


class Segment(NamedTuple):
    aggregator: str
    number: int
    mark: int  # every event up to this clock is in this segment or an earlier one
    shards: list[int]
    settings: list[Setting]
    batches: list[Batch]

    def dump(self) -> bytes:
        return b"%s %d %s\n" % (_MARK.encode(), FORMAT, b64encode(cbor2.dumps(self)))

    @classmethod
    def load(cls, line: str) -> "Segment":
        words = line.split()
        if len(words) != 3 or words[0] != _MARK or not words[1].isdecimal():
            raise RefusedError(f"the cluster's log holds something else: {line[:40]!r}")
        check_format("a segment of the cluster's log", int(words[1]), FORMAT)
        try:
            *head, settings, batches = cbor2.loads(b64decode(words[2], validate=True))
            tail = [Setting(*each) for each in settings], [Batch(*each) for each in batches]
            return cls._make([*head, *tail])
        except (ValueError, TypeError, cbor2.CBORError) as error:
            raise RefusedError(f"a segment of the cluster's log is damaged: {error}") from None


def load_setup(data: bytes) -> dict[str, Any]:
    """`versions` (digests and texts, the newest last), `plugins`, and the engine's `values`."""
    setup: dict[str, Any] = cbor2.loads(data)
    check_format("a policy's setup in the cluster's folder", setup.get("format"), FORMAT)
    return setup


def segment_file(aggregator: str, number: int) -> str:
    return f"log/{aggregator}/{number:012}.log"


def setup_file(name: str) -> str:
    return f"setups/{name}.cbor"
