"""Gaps in the SQLite store.

What a gap hit is in a table apart, made when it is first needed, so that a store of format 1
opens unchanged and stays one.
"""

import json
import sqlite3

from wellhead.cloud.model.rows import Gap

_DETAILS = """
CREATE TABLE IF NOT EXISTS gap_details (
    id INTEGER PRIMARY KEY, hit TEXT, detail TEXT, is_open INTEGER NOT NULL, mark TEXT UNIQUE)
"""
_NO_DETAILS = "(SELECT 0 AS id, NULL AS hit, NULL AS detail, NULL AS is_open, NULL AS mark)"


def add_gap(db: sqlite3.Connection, gap: Gap) -> None:
    """One that takes another's place gets a new id, so that it is shipped too."""
    number = db.execute("INSERT INTO gaps VALUES (NULL, ?, ?, ?, ?, ?, ?)", gap[:6]).lastrowid
    if gap != Gap(*gap[:6]):
        db.execute(_DETAILS)
        db.execute(
            "DELETE FROM gaps WHERE id = (SELECT id FROM gap_details WHERE mark = ?)", (gap.mark,)
        )
        hit = None if gap.hit is None else json.dumps(gap.hit)
        db.execute("REPLACE INTO gap_details VALUES (?, ?, ?, ?, ?)", (number, hit, *gap[7:]))


def read_gaps(db: sqlite3.Connection, where: str, *values: object) -> list[tuple[int, Gap]]:
    """Each with its id."""
    details = "gap_details" if _has_details(db) else _NO_DETAILS
    found = db.execute(
        "SELECT id, device, policy, from_t, to_t, results, reason, hit, detail, is_open, mark "
        f"FROM gaps LEFT JOIN {details} USING (id) WHERE {where}",
        values,
    )
    return [
        (number, Gap._make([*plain, hit and json.loads(hit), detail, bool(is_open), mark]))
        for number, *plain, hit, detail, is_open, mark in found
    ]


def trim_gaps(db: sqlite3.Connection, most: int) -> None:
    """Delete the oldest, but for those that are open."""
    last = db.execute("SELECT id FROM gaps ORDER BY id DESC LIMIT 1 OFFSET ?", (most,)).fetchone()
    if last and _has_details(db):
        db.execute("DELETE FROM gap_details WHERE id <= ? AND NOT is_open", last)
        db.execute(
            "DELETE FROM gaps WHERE id <= ?1 "
            "AND id NOT IN (SELECT id FROM gap_details WHERE id <= ?1)",
            last,
        )
    elif last:
        db.execute("DELETE FROM gaps WHERE id <= ?", last)


def _has_details(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'gap_details'").fetchone())
