"""Tables whose rows are fetched a key at a time, and the events that wait for them."""

from typing import Any

from wellhead.cloud.language.model import FETCH_WAIT_US, Table
from wellhead.edge.engine.expressions import compile_function
from wellhead.edge.engine.stage import Stage
from wellhead.edge.engine.values import NEVER, key_of, lookup_key

MAX_KEYS = 20_000  # in one table; the least recently used go
MAX_WAITING = 10_000  # events at one stage, in one lane
RETRY_US = 30_000_000

Record = dict[str, Any]
_VALUES, _FETCHED, _DUE, _USED, _FAILED = range(5)


class Fetches:
    """For each table and key: [key's values, when fetched, when next due, last use, failed]."""

    def __init__(self, rows: dict[str, dict[str, Any]]) -> None:
        self.rows = rows
        self.tables: dict[str, Table] = {}
        self.keys: dict[str, dict[str, list[Any]]] = {}
        self.loaded: dict[str, int] = {}  # when each whole table was
        self.now = -NEVER
        self.dropped = 0
        self._wanted: dict[tuple[str, str], None] = {}
        self._scanned = -NEVER

    def row(self, table: str, *values: Any) -> Any:
        key = lookup_key(*values)
        if key is not None and table in self.tables and self.tables[table].per_key:
            self._use(table, key, values)
        return self.rows.get(table, {}).get(key or "") if key is not None else None

    def age(self, table: str, *values: Any) -> float | None:
        if self.row(table, *values) is None:
            return None
        entry = self.keys.get(table, {}).get(lookup_key(*values) or "")
        fetched = entry[_FETCHED] if entry else self.loaded.get(table)
        return None if fetched is None else max(0, self.now - fetched) // 1000

    def is_ready(self, table: str, values: list[Any]) -> bool:
        """Whether an event can go on: its row is recent, or there is no hope of a better one."""
        key = lookup_key(*values)
        if key is None or table not in self.tables:
            return True
        entry, every_ms = self._use(table, key, values), self.tables[table].every_ms
        if entry[_FAILED] or entry[_FETCHED] is None:
            return bool(entry[_FAILED])
        return not every_ms or self.now - entry[_FETCHED] < 2000 * every_ms

    def _use(self, table: str, key: str, values: Any) -> list[Any]:
        keys = self.keys.setdefault(table, {})
        if key not in keys and len(keys) >= MAX_KEYS:
            for old in sorted(keys, key=lambda k: keys[k][_USED])[: MAX_KEYS // 8]:
                del keys[old]
                self.rows.get(table, {}).pop(old, None)
                self._wanted.pop((table, old), None)
                self.dropped += 1
        entry = keys.setdefault(key, [list(values), None, -NEVER, 0, False])
        entry[_USED] = self.now
        if entry[_DUE] <= self.now:
            self._wanted[table, key] = None
        return entry

    def wanted(self) -> list[tuple[str, Record]]:
        if self.now >= self._scanned + 1_000_000:
            self._scanned = self.now
            for table, keys in self.keys.items():
                for key, entry in keys.items():
                    fetched = entry[_FETCHED]
                    recent = entry[_USED] >= entry[_DUE] - RETRY_US
                    in_use = recent if entry[_FAILED] else fetched is None or entry[_USED] > fetched
                    if entry[_DUE] <= self.now and in_use:
                        self._wanted[table, key] = None
        return [
            (table, dict(zip(self.tables[table].key, self.keys[table][key][_VALUES], strict=True)))
            for table, key in self._wanted
        ]

    def answer(self, table: str, given: Record, row: Record | None) -> None:
        spec = self.tables.get(table)
        key = lookup_key(*[given.get(name) for name in spec.key]) if spec else None
        entry = self.keys.get(table, {}).get(key or "")
        if spec is None or key is None or entry is None:
            return
        self._wanted.pop((table, key), None)
        every_us = spec.every_ms * 1000 if spec.every_ms else NEVER
        entry[_FAILED] = row is None
        entry[_DUE] = self.now + (min(RETRY_US, every_us) if row is None else every_us)
        if row is not None:
            entry[_FETCHED] = self.now
            self.rows.setdefault(table, {})[key] = given | row

    def set_back(self, by_us: int) -> None:
        """The clock jumps back, and rows keep their age."""
        if self.now > -NEVER:
            self.now, self._scanned = self.now + by_us, -NEVER
        self.loaded = {table: t + by_us for table, t in self.loaded.items()}
        for entry in (entry for keys in self.keys.values() for entry in keys.values()):
            for place in _FETCHED, _DUE, _USED:
                if entry[place] not in (None, -NEVER):
                    entry[place] += by_us

    def follow(self, tables: dict[str, Table]) -> None:
        """Forgets what was fetched from a source that a new version has changed."""
        for name in list(self.keys):
            if name not in tables or self.tables.get(name, tables[name]) != tables[name]:
                del self.keys[name]
                self.rows.pop(name, None)
        self._wanted = {pair: None for pair in self._wanted if pair[0] in self.keys}
        self.tables = tables


class Fetch(Stage):
    """Holds an event until the rows that the next stage reads have come.

    An entry is [used, [(when it came, time, record), …]], under the event's device. Events keep
    their order only where a later stage keeps state; otherwise none waits behind another.
    """

    def prepare(self) -> None:
        self.key, self.expires = ["device"], False
        self._lookups = [
            (n[1], compile_function(self, ["list", *n[2:]])) for n in self.spec["rows"]
        ]
        self._engine: Any = self.engine

    def _is_ready(self, t: int, record: Record) -> bool:
        ready = self._engine.fetches.is_ready
        return all([ready(table, key(t, record)) for table, key in self._lookups])  # noqa: C419

    def resume(self) -> None:
        if self.state():
            self._engine.awaiting[self.engine.lane, self.id] = None

    def push(self, t: int, record: Record) -> None:
        device, state = key_of(record.get("device")), self.state()
        if self._is_ready(t, record) and not (self.spec.get("ordered") and device in state):
            self.emit(t, record)
            return
        waiting = (state.get(device) or self.admit(device, [1, []]))[1]
        waiting.append((self._engine.fetches.now, t, record))
        self.resume()
        if len(waiting) > MAX_WAITING:
            self._give_up(waiting.pop(0))

    def _give_up(self, event: Any) -> None:
        self.engine.count("stopped_waiting_for_row:" + self.piece.rule)
        self.emit(*event[1:])

    def release(self, arrived: bool, _: None) -> None:
        """Passes the events that have waited too long, and if a row has `arrived` those ready."""
        state, oldest = self.state(), self._engine.fetches.now - FETCH_WAIT_US
        for device, entry in list(state.items()):
            if not arrived and entry[1][0][0] > oldest:
                continue
            events, entry[1] = entry[1], []
            for event in events:
                blocked = entry[1] and self.spec.get("ordered")
                if not blocked and self._is_ready(*event[1:]):
                    self.emit(*event[1:])
                elif event[0] <= oldest:
                    self._give_up(event)
                else:
                    entry[1].append(event)
            if not entry[1]:
                del state[device]
        self.resume()
