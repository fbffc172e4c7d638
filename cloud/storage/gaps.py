"""Gaps in the SQLite store."""

import json
import sqlite3

from wellhead.cloud.model.rows import EVERY_DEVICE, Gap

_OLDER = "older gaps"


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


def older_gaps(from_t: int, to_t: int) -> Gap:
    """What stands for the gaps past a store's bound, whose rows may still be kept."""
    return Gap(EVERY_DEVICE, None, from_t, to_t, None, _OLDER, mark=_OLDER)


def trim_gaps(db: sqlite3.Connection, most: int, shipped: int) -> None:
    """Merge the oldest into one, but for open ones. PostgreSQL has those up to the id `shipped`."""
    last = db.execute("SELECT id FROM gaps ORDER BY id DESC LIMIT 1 OFFSET ?", (most,)).fetchone()
    if last is None:
        return
    spans = db.execute(
        "SELECT from_t, to_t FROM gaps WHERE id > ? AND id <= ? AND NOT is_open", (shipped, *last)
    ).fetchall()
    if spans:
        spans += db.execute("SELECT from_t, to_t FROM gaps WHERE mark = ?", (_OLDER,))
        add_gap(db, older_gaps(min(span[0] for span in spans), max(span[1] for span in spans)))
    db.execute("DELETE FROM gaps WHERE id <= ? AND NOT is_open", last)
