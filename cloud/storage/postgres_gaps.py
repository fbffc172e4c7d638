"""Writing gaps to PostgreSQL, each once, however often it is shipped."""

import json
from hashlib import sha256
from typing import Any

from wellhead.cloud.model.rows import Gap
from wellhead.cloud.storage.gaps import older_gaps
from wellhead.cloud.storage.postgres_cells import text_cell
from wellhead.cloud.storage.postgres_link import Connection

_LARGEST = (1 << 63) - 1
_COLUMNS = ["digest", "source", *Gap._fields]
_ADD = f"""
INSERT INTO wellhead._gaps ({", ".join(_COLUMNS)})
SELECT {", ".join(f"%({name})s" for name in _COLUMNS)}
WHERE NOT EXISTS (SELECT FROM wellhead._gaps WHERE digest = %(digest)s) ON CONFLICT DO NOTHING
"""
# An older copy, as from a restored folder, neither shortens a gap nor opens it again.
_EXTEND = """
UPDATE wellhead._gaps SET from_t = least(from_t, %(from_t)s), to_t = greatest(to_t, %(to_t)s),
    results = greatest(results, %(results)s), hit = %(hit)s, detail = %(detail)s, is_open = false
WHERE digest = %(digest)s
    AND (to_t < %(to_t)s OR from_t > %(from_t)s OR results < %(results)s OR is_open)
"""
_TRIM = """
WITH gone AS (
    DELETE FROM wellhead._gaps WHERE id <= (SELECT max(id) FROM wellhead._gaps) - %s AND NOT is_open
    RETURNING from_t, to_t)
SELECT min(from_t), max(to_t) FROM gone
"""


def add_gaps(db: Connection, gaps: list[tuple[str, Gap, object]]) -> None:
    """Each with its source, and whatever else tells it from its like."""
    if values := [_cells(*each) for each in gaps]:
        db.cursor().executemany(_ADD, values)
        db.cursor().executemany(_EXTEND, [v for v in values if v["mark"] and not v["is_open"]])


def trim_gaps(db: Connection, most: int) -> None:
    """Merge the oldest into one, but for those that are open."""
    with db.transaction():
        [(from_t, to_t)] = db.execute(_TRIM, [most])
        if from_t is not None:
            add_gaps(db, [("wellhead", older_gaps(from_t, to_t), "")])


def _cells(source: str, gap: Gap, mark: object) -> dict[str, Any]:
    cells = {name: _cell(value) for name, value in gap._asdict().items()}
    # A gap of format 1 has six fields, and is known by those.
    identity = gap.mark or (gap[:6] if gap == Gap(*gap[:6]) else gap)
    digest = sha256(json.dumps([source, identity, mark]).encode()).digest()
    hit = None if gap.hit is None else json.dumps(gap.hit)
    return cells | {"source": source, "digest": digest, "hit": hit}


def _cell(value: object) -> object:
    if type(value) is int:
        return max(-_LARGEST, min(value, _LARGEST))
    return text_cell(value) if isinstance(value, str) else value
