"""The aggregator's `sql` and `http` tables and its posts, answered at once and from memory.

`cloud.connectors.runner` does this in real time.
`sparql` tables and outside streams are left to it.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.aggregator.outside import reach
from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.aggregator.outside.source import SourceName
from wellhead.cloud.connectors import tables
from wellhead.cloud.language import Policy
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.model.rows import Record

# Takes a path with its query, and the body of a post or None. Raises OSError if it is down.
Server = Callable[[str, bytes | None], bytes]

_RETRY_MS = 1000
_FOREVER_MS = 1 << 60


class Outside:
    def __init__(self, folder: Path) -> None:
        self.servers: dict[str, Server] = {}  # by host
        self._folder = folder
        self._due_ms: dict[object, int] = {}

    def forget(self) -> None:
        """The aggregator has restarted, so everything is due."""
        self._due_ms.clear()

    def serve(self, aggregator: Aggregator, now: Moment) -> None:
        intake = aggregator.outside
        for name, source, policy in list(intake.sources()):
            try:
                self._refresh(aggregator, name, policy, now)
            except (OSError, sqlite3.Error, SourceError) as error:
                source.failed(error, now.us)
        for policy_name, table, key in list(intake.wanted()):
            running = aggregator.deployment(policy_name).policy
            assert running is not None
            try:
                url = reach.fill(reach.url_parts(running.tables[table].args[0]), key)
                row = tables.read_row(self._call(url))
            except (OSError, SourceError):
                row = None
            intake.set_row(policy_name, table, key, row, now)
        for name, post in list(intake.posts()):
            if now.steady_ms >= self._due_ms.get(post.key, 0):
                try:
                    self._call(post.url, post.body)
                except OSError:
                    self._due_ms[post.key] = now.steady_ms + _RETRY_MS
                else:
                    self._due_ms.pop(post.key, None)
                    intake.settle(name, post.key, now)

    def _refresh(
        self, aggregator: Aggregator, name: SourceName, policy: Policy, now: Moment
    ) -> None:
        table = policy.tables.get(name.name)
        if table is None or table.kind not in ("sql", "http"):
            raise SourceError("virtual time does not run this kind of source")
        if table.per_key or now.steady_ms < self._due_ms.get((name, policy.digest), 0):
            return
        self._due_ms[name, policy.digest] = now.steady_ms + _RETRY_MS
        if table.kind == "sql":
            url = reach.connection_url(aggregator.config, table.args[0])
            rows = self._select(url, table.args[1])
        else:
            rows = tables.read_reply(self._call(table.args[0]), table.args[0], table.key, table.key)
        aggregator.outside.set_table(name.policy, name.name, rows, now)
        self._due_ms[name, policy.digest] = now.steady_ms + (table.every_ms or _FOREVER_MS)

    def _select(self, url: str, query: str) -> list[Record]:
        path = (self._folder / url.removeprefix("sqlite:///")).absolute()
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(query)]

    def _call(self, url: str, body: bytes | None = None) -> bytes:
        parts = urlsplit(url)
        if parts.netloc not in self.servers:
            raise ConnectionRefusedError(f"there is no server at {parts.netloc}")
        query = f"?{parts.query}" if parts.query else ""
        return self.servers[parts.netloc](parts.path + query, body)
