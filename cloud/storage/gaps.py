"""Gaps in the SQLite store."""

import json
import sqlite3

from wellhead.cloud.model.rows import Gap


def add_gap(db: sqlite3.Connection, gap: Gap) -> None:
    """One that takes another's place gets a new id, so that it is shipped too."""
    hit = None if gap.hit is None else json.dumps(gap.hit)
    db.execute(f"REPLACE INTO gaps VALUES (NULL{', ?' * len(gap)})", (*gap[:6], hit, *gap[7:]))


def read_gaps(db: sqlite3.Connection, where: str, *values: object) -> list[tuple[int, Gap]]:
    """Each with its id."""
    found = db.execute(f"SELECT * FROM gaps WHERE {where}", values)
    return [
        (number, Gap._make([*plain, hit and json.loads(hit), detail, bool(is_open), mark]))
        for number, *plain, hit, detail, is_open, mark in found
    ]


def trim_gaps(db: sqlite3.Connection, most: int) -> None:
    """Delete the oldest, but for those that are open."""
    last = "SELECT id FROM gaps ORDER BY id DESC LIMIT 1 OFFSET ?"
    db.execute(f"DELETE FROM gaps WHERE id <= ({last}) AND NOT is_open", (most,))
