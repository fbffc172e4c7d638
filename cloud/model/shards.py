"""Sets of shards, as people write them: `0-31`, `0,5,8-11`, `all` or `none`."""

import re
from collections.abc import Iterable
from itertools import groupby

from wellhead.cloud.model.errors import RefusedError
from wellhead.protocol.topics import SHARDS

ALL = frozenset(range(SHARDS))


def parse_shards(text: str) -> frozenset[int]:
    word = text.strip().lower()
    if word in ("all", "none"):
        return ALL if word == "all" else frozenset()
    shards: set[int] = set()
    for part in word.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,2})\s*(?:[-–]\s*([0-9]{1,2})\s*)?", part)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < SHARDS:
            raise RefusedError(
                f"`{part.strip()[:40]}` is not a shard or a rising range of them: they go from 0 "
                f"to {SHARDS - 1}, as in 0-31 or 0,5,8-11; `none` and `all` will do too"
            )
        shards.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return frozenset(shards)


def show_shards(shards: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(shards)), lambda pair: pair[1] - pair[0])
    ranges = [[shard for _, shard in run] for _, run in runs]
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in ranges) or "none"
