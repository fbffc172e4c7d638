"""One SELECT on SQLite or PostgreSQL, read-only, within bounds of time and size."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from wellhead.cloud.aggregator.outside.errors import SourceError, check_columns
from wellhead.cloud.aggregator.outside.intake import MAX_TABLE_BYTES, MAX_TABLE_ROWS, too_large
from wellhead.cloud.model.rows import Record

TIMEOUT_S = 60.0
_CONNECT_S = 10
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)


async def select(url: str, query: str, read: list[str], folder: Path) -> list[Record]:
    """`read` are the columns that the policy reads. An SQLite path starts from `folder`."""
    if url.startswith(("postgresql://", "postgres://")):
        return await _postgres(url, query, read)
    path = folder / Path(url.removeprefix("sqlite:///")).expanduser()
    abandoned = threading.Event()
    try:
        return await asyncio.to_thread(_sqlite, path, query, read, abandoned)
    finally:
        abandoned.set()


class _Collector:
    def __init__(self, columns: list[str], read: list[str]) -> None:
        check_columns(columns, read)
        self.rows: list[Record] = []
        self._columns = columns
        self._size_bytes = 0

    def add(self, found: Iterable[Sequence[Any]]) -> None:
        for cells in found:
            values = [_value(cell) for cell in cells]
            self.rows.append(dict(zip(self._columns, values, strict=True)))
            self._size_bytes += len(str(values))
            if len(self.rows) > MAX_TABLE_ROWS or self._size_bytes > MAX_TABLE_BYTES:
                raise too_large()


def _sqlite(path: Path, query: str, read: list[str], abandoned: threading.Event) -> list[Record]:
    deadline = time.monotonic() + TIMEOUT_S

    def authorize(action: int, table: str | None, *_: str | None) -> int:
        # Read-only mode alone would let ATTACH and VACUUM INTO reach other files. The first use
        # of a function such as json_each asks to update the schema, which that mode prevents.
        is_schema = (action, table) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
        return sqlite3.SQLITE_OK if action in _READING or is_schema else sqlite3.SQLITE_DENY

    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.text_factory = lambda data: data.decode(errors="replace")
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_TABLE_BYTES)
            db.set_authorizer(authorize)
            db.set_progress_handler(lambda: abandoned.is_set() or time.monotonic() > deadline, 9999)
            cursor = db.execute(query)
            collector = _Collector([column[0] for column in cursor.description or ()], read)
            collector.add(cursor)
            return collector.rows
    except (sqlite3.Error, ValueError) as error:
        if time.monotonic() > deadline:
            raise _too_slow() from None
        if "authoriz" in str(error):
            raise SourceError("the connection is read-only: write one SELECT", True) from None
        raise SourceError(f"SQLite: {error}") from None


async def _postgres(url: str, query: str, read: list[str]) -> list[Record]:
    import psycopg

    try:
        psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # its text would quote the password
        raise SourceError("the connection's URL in wellhead.toml is malformed", True) from None
    try:
        async with asyncio.timeout(TIMEOUT_S + _CONNECT_S):
            db = await psycopg.AsyncConnection.connect(
                url, connect_timeout=_CONNECT_S, client_encoding="utf8"
            )
            try:
                await db.set_read_only(True)
                await db.execute(f"SET LOCAL statement_timeout = {int(TIMEOUT_S * 1000)}")
                # A cursor on the server takes only a single query, and gives its rows in parts.
                async with db.cursor("wellhead") as cursor:
                    await cursor.execute(query.rstrip("; \n").encode())
                    collector = _Collector([c.name for c in cursor.description or ()], read)
                    while found := await cursor.fetchmany(1000):
                        collector.add(found)
                return collector.rows
            finally:
                await db.close()  # with nothing committed
    except (TimeoutError, psycopg.errors.QueryCanceled):
        raise _too_slow() from None
    except psycopg.Error as error:
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        raise SourceError(f"PostgreSQL: {cause}") from None


def _too_slow() -> SourceError:
    return SourceError(f"the query took more than {TIMEOUT_S:g} s")


def _value(cell: Any) -> Any:
    """As the language has it: times are Unix milliseconds, and durations milliseconds."""
    if cell is None or isinstance(cell, str | float | bool):
        return cell
    if isinstance(cell, Decimal):
        if not cell.is_finite() or cell != cell.to_integral_value():
            return float(cell)
        cell = int(cell) if abs(cell) < 1 << 63 else str(cell)
    if isinstance(cell, int):
        return cell if -(1 << 63) <= cell < 1 << 63 else str(cell)
    if isinstance(cell, datetime):
        cell = cell.replace(tzinfo=cell.tzinfo or UTC) - _EPOCH
    if isinstance(cell, timedelta):
        us = cell // timedelta(microseconds=1)
        return us / 1000 if us % 1000 else us // 1000
    if isinstance(cell, list | tuple):
        return [_value(item) for item in cell]
    if isinstance(cell, dict):
        return {name: _value(item) for name, item in cell.items()}
    if isinstance(cell, bytes):
        return cell.hex()
    return cell.isoformat() if isinstance(cell, date) else str(cell)
