"""Takes an agent's changes to disk while its rules run on, since a sync can take seconds."""

import sqlite3

from wellhead.edge.agent.core import Agent
from wellhead.edge.agent.news import News
from wellhead.edge.agent.outbox import ORDER
from wellhead.edge.pi.disk import Changes, Disk
from wellhead.edge.pi.table import ConfigError

_RETRY_MS = 1000


class Saver:
    """One write at a time: `take`, then `write` in any thread, then `settle`.

    The agent is rid of its changes once they are taken, so they are kept here until they are on
    disk, and its outbox sends no frame that is not.
    """

    def __init__(self, agent: Agent, disk: Disk, news: News) -> None:
        self._agent, self._disk, self._news = agent, disk, news
        self._pending: Changes = {}
        self._outcome: list[str | None] = []
        self.writing = False
        self.retry_ms = 0
        self._taken = agent.outbox.written = self._newest()

    def _newest(self) -> int:
        frames = self._agent.outbox.frames
        return frames[-1][ORDER] if frames else 0

    def take(self) -> Changes:
        self.settle()
        if self.writing or self._agent.clock.tick_ms < self.retry_ms:
            return {}
        if changes := dict(self._agent.changes()):
            self._agent.committed()
            self._taken = max(self._taken, self._newest())
            # What comes and goes while the disk fails must not pile up.
            merged, known = self._pending | changes, self._disk.records
            self._pending = {n: data for n, data in merged.items() if data or n in known}
        if not self._pending:
            self._agent.outbox.written = self._taken
        self.writing = bool(self._pending)
        return self._pending

    def write(self, changes: Changes) -> None:
        try:
            self._disk.commit(changes)
        except (sqlite3.Error, OSError, MemoryError, ConfigError) as error:
            self._outcome.append(str(error) or repr(error))
        else:
            self._outcome.append(None)

    def settle(self) -> None:
        if not self._outcome:
            return
        agent, error, self.writing = self._agent, self._outcome.pop(), False
        if error:
            self.retry_ms = agent.clock.tick_ms + _RETRY_MS
            agent.count("disk_errors")
        else:
            self._pending, agent.outbox.written = {}, self._taken
            if self._disk.damage:
                agent.count("damaged_files")
                self._news.say("state", f"{self._disk.damage}. It is written anew, with no loss.")
                self._disk.damage = None
        if error != agent.disk_fault:
            agent.disk_fault, agent.has_news = error, True
        self._news.say("disk", error and f"cannot save, so frames are held back: {error}")
