"""Following a rule's rows at every aggregator, through their restarts."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from queue import Empty, Queue
from threading import Lock, Thread
from typing import Any

from wellhead.cli.output import printable
from wellhead.cloud.client.group import Group, Member
from wellhead.cloud.client.naming import Named
from wellhead.cloud.model.errors import UnavailableError

Row = dict[str, Any]

_GATHER_S = 0.25  # rows from several stores that arrive this close together are put in time order
_RETRY_S = 0.5
_PAGES = 16  # then the readers wait, and the rows stay in their stores


class Tail:
    """A store has one position and one reader at a time. Any that shares it can take over."""

    def __init__(self, group: Group, path: tuple[str, ...], last: int, device: str | None) -> None:
        self._named, self._path, self._last, self._device = group.named, path, last, device
        self._began_s = time.monotonic()
        pages = group.ask(lambda m: m.client.get(*path, last=last, device=device), group.readers())
        self._positions = {member.store: page["position"] for member, page in pages.items()}
        self._readers: dict[str, Lock] = {}
        self._pages: Queue[list[Row] | Exception] = Queue(_PAGES)
        self.first_rows = [row for page in pages.values() for row in page["rows"]]
        if len(pages) > 1:
            self.first_rows.sort(key=lambda row: row["ts"])
            del self.first_rows[: max(0, len(self.first_rows) - last)]

    def rows(self) -> Iterator[Row]:
        yield from self.first_rows
        for named in self._named:
            Thread(target=self._follow, args=(named,), daemon=True).start()
        while True:
            pages = [self._pages.get()]
            if is_merged := len(self._positions) > 1:
                time.sleep(_GATHER_S)
                with suppress(Empty):
                    while len(pages) <= _PAGES:
                        pages.append(self._pages.get_nowait())
            rows = [row for page in pages if isinstance(page, list) for row in page]
            yield from sorted(rows, key=lambda row: row["ts"]) if is_merged else rows
            for page in pages:
                if isinstance(page, Exception):
                    raise page

    def _follow(self, named: Named) -> None:
        is_lost = False
        while True:
            try:
                member = Member.greet(named)  # its port may have changed
                with closing(member.client), self._readers.setdefault(member.store, Lock()):
                    while True:
                        self._read(member)
                        is_lost = False
            except UnavailableError as error:
                if not is_lost:
                    print(f"{error} Waiting for it.", file=sys.stderr)
                is_lost = True
                time.sleep(_RETRY_S)
            except Exception as error:
                return self._pages.put(error)

    def _read(self, member: Member) -> None:
        after = self._positions.get(member.store)
        start: dict[str, float] = {"wait_s": 30, "after": after or 0}
        if after is None:  # it was down at the start
            start = {"last": self._last, "recent_s": time.monotonic() - self._began_s}
        page = member.client.get(*self._path, device=self._device, **start)
        self._positions[member.store] = page["position"]
        if "gap" in page:
            print(printable(f"Some rows are missing here: {page['gap']}."), file=sys.stderr)
        self._pages.put(page["rows"])
