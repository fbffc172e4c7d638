"""The tables that a checkpoint writes: what people have decided, and the streams' state."""

import json
import sqlite3
from typing import Any

from wellhead.cloud.model.checkpoints import Checkpoint, Row, Rows

_TABLES = {
    "devices": (
        "name TEXT PRIMARY KEY, tags JSON TEXT, salt BLOB, mask BLOB, revoked INTEGER, "
        "enrolled_by TEXT, enrolled_us INTEGER"
    ),
    "policies": (
        "name TEXT PRIMARY KEY, text TEXT, pushes INTEGER, pushed_by TEXT, pushed_us INTEGER, "
        "removed INTEGER, expires_us INTEGER, failure TEXT, canary JSON TEXT, live_texts JSON TEXT"
    ),
    "versions": (
        "policy TEXT, number INTEGER, digest TEXT, pushed_by TEXT, pushed_us INTEGER, note TEXT, "
        "earlier INTEGER, text TEXT, tables JSON TEXT"
    ),
    "table_rows": "digest TEXT PRIMARY KEY, data BLOB",
    "params": "policy TEXT, device TEXT, name TEXT, value JSON TEXT",
    "acknowledgements": "alarm TEXT PRIMARY KEY, acknowledged JSON TEXT, shelved JSON TEXT",
    "stream_state": "name TEXT PRIMARY KEY, state BLOB",
}
_COLUMNS = {table: [c.split()[0] for c in spec.split(",")] for table, spec in _TABLES.items()}
_IS_JSON = {table: ["JSON" in c for c in spec.split(",")] for table, spec in _TABLES.items()}


def create_tables(db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE checkpoint (id INTEGER PRIMARY KEY, position INTEGER NOT NULL)")
    for table, spec in _TABLES.items():
        db.execute(f"CREATE TABLE {table} ({spec})")
        if "PRIMARY KEY" not in spec:
            db.execute(f"CREATE INDEX {table}_by_key ON {table} ({_COLUMNS[table][0]})")


def write_checkpoint(db: sqlite3.Connection, checkpoint: Checkpoint) -> None:
    """Inside the caller's transaction. A row that is changed keeps its place in its table."""
    inserts = {table: _insert(table) for table in _TABLES}
    for (table, key), rows in checkpoint.changes.items():
        if not rows or "PRIMARY KEY" not in _TABLES[table]:
            db.execute(f"DELETE FROM {table} WHERE {_COLUMNS[table][0]} = ?", (key,))
        db.executemany(inserts[table], [_convert(table, row, json.dumps) for row in rows])
    db.execute("REPLACE INTO checkpoint VALUES (1, ?)", (checkpoint.position,))


def read_checkpoint(db: sqlite3.Connection) -> tuple[int, Rows] | None:
    if not (found := db.execute("SELECT position FROM checkpoint").fetchone()):
        return None
    return found[0], {
        table: [
            _convert(table, row, json.loads)
            for row in db.execute(f"SELECT * FROM {table} ORDER BY rowid")
        ]
        for table in _TABLES
    }


def _insert(table: str) -> str:
    columns = _COLUMNS[table]
    changed = ", ".join(f"{column} = excluded.{column}" for column in columns[1:])
    values = ", ".join("?" * len(columns))
    return f"INSERT INTO {table} VALUES ({values}) ON CONFLICT DO UPDATE SET {changed}"


def _convert(table: str, row: Row, of_json: Any) -> Row:
    cells = zip(row, _IS_JSON[table], strict=True)
    return tuple(of_json(cell) if is_json else cell for cell, is_json in cells)
