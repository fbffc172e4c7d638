"""Under `store`: running the shipper beside the service, and saying how it fares."""

import asyncio
import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress

from wellhead.cloud.aggregator.service import Service
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.rows import Rule
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.history import History, Lag
from wellhead.cloud.storage.postgres import PostgresStore
from wellhead.cloud.storage.postgres_history import PostgresHistory
from wellhead.cloud.storage.shipper import Shipper
from wellhead.cloud.storage.store import SqliteStore

_PAUSE_S = 0.1
_RETRY_S = 1.0
_EXPIRE_US = 10_000_000
_LATE_S = 30
_FINISH_S = 2
_log = logging.getLogger("wellhead")


@contextmanager
def shipping(service: Service, folder: DataFolder, local: SqliteStore) -> Iterator[History]:
    """Gives the history that readers use. The database need not be there."""
    url = service.aggregator.config.store
    if url is None:
        yield History(folder.store)
        return
    with (
        closing(PostgresStore(url, connect=False)) as remote,
        closing(PostgresHistory(url, folder.store)) as history,
        # Its own thread: a database that hangs must take none that others need.
        ThreadPoolExecutor(1, "shipper") as thread,
    ):
        job = _Job(
            service, history, local, remote, Shipper(local, remote, folder.identity()), thread
        )
        service.add_warnings(job.warnings)
        service.add_task(job.run)
        service.add_task(job.measure)
        try:
            yield history
        finally:
            job.finish()


class _Job:
    def __init__(
        self,
        service: Service,
        history: History,
        local: SqliteStore,
        remote: PostgresStore,
        shipper: Shipper,
        thread: ThreadPoolExecutor,
    ) -> None:
        self._service, self._local, self._remote = service, local, remote
        self._history, self._shipper, self._thread = history, shipper, thread
        self._counters = service.aggregator.state.counters
        self._failure: str | None = None
        self._lag = Lag(False, 0, 0)
        self._counted: dict[str, int] = {}
        self._expired_us = 0

    def warnings(self) -> list[str]:
        """With no figures, since each new text is logged."""
        if self._failure:
            return [f"Stored rows wait in the data folder. {self._failure}"]
        if self._lag.seconds > _LATE_S:
            return [f"Stored rows reach PostgreSQL more than {_LATE_S} s late."]
        return []

    async def run(self) -> None:
        loop, seen = asyncio.get_running_loop(), None
        while True:
            try:
                has_more, progress = await loop.run_in_executor(
                    self._thread, self._round, self._rules(), self._service.now().us
                )
            except (OSError, RefusedError) as error:
                self._shipper.doubt()
                self._failure = str(error)
                self._counters["failed writes to PostgreSQL"] += 1
                await asyncio.sleep(_RETRY_S)
                continue
            if self._failure:
                _log.info("Writing to PostgreSQL again.")
            self._failure = None
            self._history.store_id = self._remote.id
            if progress != seen:
                seen = progress
                self._service.announce_rows([])
            if not has_more:
                await asyncio.sleep(_PAUSE_S)

    async def measure(self) -> None:
        """Apart from `run`, which a slow database holds up."""
        while True:
            with suppress(OSError):  # `run` reports it
                rows, since_us = await asyncio.to_thread(self._shipper.backlog)
                waited_us = 0 if since_us is None else max(0, self._service.now().us - since_us)
                self._lag = Lag(bool(self._failure), rows, waited_us / 1e6)
                self._history.lag = self._lag
            for name, total in (
                (
                    "rows expired before they reached PostgreSQL",
                    self._local.retention.expired_unshipped,
                ),
                ("rows that PostgreSQL could not store", self._shipper.unstorable),
            ):
                if new := total - self._counted.get(name, 0):
                    self._counters[name] += new
                    self._counted[name] = total
            await asyncio.sleep(_RETRY_S)

    def finish(self) -> None:
        """Send the last rows, since the aggregator may never start again."""
        deadline_s = time.monotonic() + _FINISH_S

        def drain(rules: list[Rule]) -> None:
            has_more = not self._failure
            while has_more and time.monotonic() < deadline_s:
                has_more = self._shipper.step(rules)

        draining = self._thread.submit(drain, self._rules())
        wait([draining], _FINISH_S)
        while not draining.done():
            self._remote.cut()
            wait([draining], _PAUSE_S)
        with suppress(OSError):
            if rows := self._shipper.backlog().rows:
                _log.warning("Stored rows that reach PostgreSQL at the next start: %d.", rows)

    def _rules(self) -> list[Rule]:
        deployments = self._service.aggregator.state.deployments.values()
        return [rule for each in deployments for rule in each.stored_rules()]

    def _round(self, rules: list[Rule], now_us: int) -> tuple[bool, int]:
        has_more = self._shipper.step(rules)
        is_due = abs(now_us - self._expired_us) >= _EXPIRE_US
        if is_due and not self._remote.expire(now_us, self._service.jumps):
            self._expired_us = now_us
        return has_more, self._remote.progress()
