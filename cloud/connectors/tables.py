"""Reading a table, or one row of it, from its source."""

import asyncio
import time
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from wellhead.cloud.aggregator.outside import rdf, reach
from wellhead.cloud.aggregator.outside.errors import SourceError, backoff_s
from wellhead.cloud.aggregator.outside.intake import checked_rows
from wellhead.cloud.aggregator.outside.payloads import PayloadError, read_json
from wellhead.cloud.connectors import sql
from wellhead.cloud.connectors.http import Http
from wellhead.cloud.language import Policy
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.posts import plain
from wellhead.cloud.model.rows import Record
from wellhead.cloud.model.tables import PackedRows
from wellhead.edge.formats import FormatError, read_table
from wellhead.edge.formats.json_events import keys_of, respell

MAX_ROW_BYTES = 256 << 10
_ROW_ATTEMPTS = 3
_ROW_RETRIES_END_S = 60  # by then its events are about to stop waiting
_LONGEST_GET_CHARS = 2000
_QUERIES_AT_ONCE = 2  # on one connection: SQLite's hold threads that commits need too


class Tables:
    def __init__(self, http: Http, config: Config, folder: Path) -> None:
        self._http = http
        self._config = config
        self._folder = folder
        self._turns = {name: asyncio.Semaphore(_QUERIES_AT_ONCE) for name in config.connections}

    async def load(self, policy: Policy, name: str) -> PackedRows:
        table = policy.tables[name]
        target = table.args[0]
        read = list(dict.fromkeys([*table.key, *sorted(policy.table_fields[name])]))
        if table.kind == "sql":
            url = reach.connection_url(self._config, target)
            async with self._turns[target]:
                rows = await sql.select(url, table.args[1], read, self._folder)
        elif table.kind == "sparql":
            data = await self._sparql(target, table.args[1])
            rows = await asyncio.to_thread(rdf.read_results, data, read)
        else:
            data = await self._http.get(target)
            rows = await asyncio.to_thread(read_reply, data, target, table.key, read)
        return await asyncio.to_thread(_checked, policy, name, rows, read)

    async def fetch_row(self, template: str, key: Record) -> Record:
        url = reach.fill(reach.url_parts(template), key)
        ends_s, failures = time.monotonic() + _ROW_RETRIES_END_S, 0
        while True:
            try:
                return read_row(await self._http.get(url))
            except SourceError as error:
                failures += 1
                pause_s = max(backoff_s(failures - 1, 1), error.retry_after_s)
                is_last = failures == _ROW_ATTEMPTS or time.monotonic() + pause_s > ends_s
                if error.permanent or is_last:
                    raise
            await asyncio.sleep(pause_s)

    async def _sparql(self, endpoint: str, query: str) -> bytes:
        url = endpoint + ("&" if "?" in endpoint else "?") + urlencode({"query": query})
        if len(url) > _LONGEST_GET_CHARS:
            return await self._http.ask(endpoint, {"query": query}, rdf.RESULTS)
        return await self._http.get(url, rdf.RESULTS)


def read_row(data: bytes) -> Record:
    if len(data) > MAX_ROW_BYTES:
        raise SourceError(f"the reply for one row is over {MAX_ROW_BYTES >> 10} KiB", True)
    try:
        found = read_json(data)
    except PayloadError as error:
        raise SourceError(f"the reply cannot be read: {error}") from None
    if isinstance(found, list) and len(found) == 1 and isinstance(found[0], dict):
        found = found[0]
    return found if isinstance(found, dict) else {"value": found}


def read_reply(data: bytes, url: str, key: list[str], read: list[str]) -> list[Record]:
    """As a `file` table is read, but a server's excuse must never pass for an empty table."""
    try:
        name = urlsplit(url).path.rpartition("/")[2] or "the reply"
        rows = read_table(data, name, read, keys=key)
    except FormatError as error:
        raise SourceError(str(error)) from None
    head = data[:4096].decode(errors="replace").replace("\0", "").lstrip("\ufeff \t\r\n").lower()
    if not rows and not head.startswith(("[", "{")) and key[0].lower() not in head:
        raise SourceError(f"the reply is not a table with the column `{key[0]}`")
    if len(rows) == 1 and key[0] not in rows[0]:  # {"count": 2, "results": [{…}, {…}]}
        lists = [value for value in rows[0].values() if isinstance(value, list)]
        if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):
            return lists[0]
    return rows


def _checked(policy: Policy, name: str, rows: list[Record], read: list[str]) -> PackedRows:
    respell(rows, keys_of(rows), read)
    try:
        return checked_rows(policy, name, plain(rows))
    except RefusedError as error:
        raise SourceError(str(error), True) from None
