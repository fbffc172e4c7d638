"""The SQLite tables that hold history: rows, gaps and changes."""

import sqlite3

# A chunk's width is the number of digits in its length of time. A search for a range looks back
# only so far among the chunks of each width, so a few long ones slow nothing.
WIDTH = "length(min(last_t - first_t, 9000000000000000000))"
WIDTHS = range(1, 20)

_BY_TIME = f"CREATE INDEX chunks_by_time ON chunks (rule, {WIDTH}, first_t)"
_BY_MARK = "CREATE UNIQUE INDEX gaps_by_mark ON gaps (mark) WHERE mark IS NOT NULL"

HISTORY = f"""
CREATE TABLE progress (
    position INTEGER NOT NULL, serial INTEGER NOT NULL,
    -- The last run of serials that no row has.
    skipped_to INTEGER NOT NULL DEFAULT 0, skipped INTEGER NOT NULL DEFAULT 0);
INSERT INTO progress VALUES (0, 0, 0, 0);
CREATE TABLE shipped (serial INTEGER);  -- it has a row once PostgreSQL has been used
CREATE TABLE rules (
    id INTEGER PRIMARY KEY, policy TEXT NOT NULL, name TEXT NOT NULL,
    latest_only INTEGER NOT NULL, keep_ms INTEGER NOT NULL,
    expired INTEGER NOT NULL DEFAULT 0,  -- the serial of the last chunk that was deleted
    UNIQUE (policy, name));
CREATE TABLE chunks (
    serial INTEGER PRIMARY KEY,  -- of its last row; rows are numbered as they arrive
    rule INTEGER NOT NULL, key TEXT NOT NULL, first_t INTEGER NOT NULL, last_t INTEGER NOT NULL,
    stored_us INTEGER NOT NULL, data BLOB NOT NULL, version TEXT NOT NULL);
CREATE INDEX chunks_by_arrival ON chunks (rule);
{_BY_TIME};
CREATE TABLE latest (
    rule INTEGER NOT NULL, key TEXT NOT NULL, t INTEGER NOT NULL,
    stored_us INTEGER NOT NULL, data BLOB NOT NULL, version TEXT NOT NULL,
    PRIMARY KEY (rule, key)) WITHOUT ROWID;
CREATE TABLE gaps (
    id INTEGER PRIMARY KEY, device TEXT NOT NULL, policy TEXT,
    from_t INTEGER NOT NULL, to_t INTEGER NOT NULL, results INTEGER, reason TEXT NOT NULL,
    hit TEXT, detail TEXT, is_open INTEGER NOT NULL DEFAULT 0, mark TEXT);
{_BY_MARK};
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, t INTEGER NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
    summary TEXT NOT NULL, policy TEXT, device TEXT);
"""

_FROM_FORMAT_1 = f"""
ALTER TABLE progress ADD skipped_to INTEGER NOT NULL DEFAULT 0
ALTER TABLE progress ADD skipped INTEGER NOT NULL DEFAULT 0
CREATE TABLE IF NOT EXISTS shipped (serial INTEGER)
ALTER TABLE rules DROP span_us
DROP INDEX chunks_by_time
{_BY_TIME}
ALTER TABLE gaps ADD hit TEXT
ALTER TABLE gaps ADD detail TEXT
ALTER TABLE gaps ADD is_open INTEGER NOT NULL DEFAULT 0
ALTER TABLE gaps ADD mark TEXT
{_BY_MARK}
"""


def upgrade_history(db: sqlite3.Connection) -> None:
    """From format 1, inside the caller's transaction."""
    for statement in _FROM_FORMAT_1.strip().splitlines():
        db.execute(statement)
