"""Writing gaps to PostgreSQL, each once, however often it is shipped."""

import json
from hashlib import sha256
from typing import Any

from wellhead.cloud.model.rows import Gap
from wellhead.cloud.storage.postgres_cells import text_cell
from wellhead.cloud.storage.postgres_link import Connection
from wellhead.cloud.storage.postgres_schema import has_gap_details

_LARGEST = (1 << 63) - 1
_PLAIN = ["digest", "source", *Gap._fields[:6]]
_ADD = """
INSERT INTO wellhead._gaps ({}) SELECT {}
WHERE NOT EXISTS (SELECT FROM wellhead._gaps WHERE digest = %(digest)s) ON CONFLICT DO NOTHING
"""
# An older copy, as from a restored folder, neither shortens a gap nor opens it again.
_EXTEND = """
UPDATE wellhead._gaps
SET from_t = least(from_t, %(from_t)s), to_t = greatest(to_t, %(to_t)s), more = %(more)s::jsonb
WHERE digest = %(digest)s AND (to_t < %(to_t)s OR from_t > %(from_t)s OR more -> 'is_open' = 'true')
"""
_EXTEND_PLAIN = """
UPDATE wellhead._gaps SET from_t = least(from_t, %(from_t)s), to_t = greatest(to_t, %(to_t)s)
WHERE digest = %(digest)s
"""


def add_gaps(db: Connection, gaps: list[tuple[str, Gap, object]]) -> None:
    """Each with its source, and whatever else tells it from its like."""
    if not gaps:
        return
    has_details = has_gap_details(db)
    values = [_cells(*each) for each in gaps if has_details or not each[1].is_open]
    names, cells = ", ".join(_PLAIN), ", ".join(f"%({name})s" for name in _PLAIN)
    if has_details:
        names, cells = names + ", more", cells + ", %(more)s::jsonb"
    db.cursor().executemany(_ADD.format(names, cells), values)
    ended = [each for each in values if each["mark"] and not each["is_open"]]
    update = _EXTEND if has_details else _EXTEND_PLAIN
    db.cursor().executemany(update, ended)


def _cells(source: str, gap: Gap, mark: object) -> dict[str, Any]:
    cells = {name: _cell(value) for name, value in gap._asdict().items()}
    more = {name: cells[name] for name in Gap._fields[6:]}
    # One with no details is known as the release before knew it.
    identity = gap.mark or (gap[:6] if gap == Gap(*gap[:6]) else gap)
    digest = sha256(json.dumps([source, identity, mark]).encode()).digest()
    return cells | {"source": source, "digest": digest, "more": json.dumps(more)}


def _cell(value: object) -> object:
    if type(value) is int:
        return max(-_LARGEST, min(value, _LARGEST))
    return text_cell(value) if isinstance(value, str) else value
