"""The writing side of the SQLite store: rows, gaps, changes and the checkpoint.

Each transaction records the log position it reaches, so a replay adds no row twice. Only
checkpoints are synced: until then the log can rebuild whatever a power cut takes back.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import cbor2

from wellhead.cloud.model.checkpoints import Checkpoint, Rows
from wellhead.cloud.model.effects import Outcome
from wellhead.cloud.model.errors import RefusedError, check_format
from wellhead.cloud.model.moment import Jump, surely_ago
from wellhead.cloud.model.rows import EVERY_DEVICE, Gap, Rule, unpack
from wellhead.cloud.storage.checkpoints import create_tables, read_checkpoint, write_checkpoint
from wellhead.cloud.storage.files import write_shared
from wellhead.cloud.storage.gaps import add_gap, trim_gaps
from wellhead.cloud.storage.history_schema import HISTORY
from wellhead.cloud.storage.migration import migrate

FORMAT = 2
MAX_GAPS = 100_000
MAX_CHANGES = 1_000_000
# Commits wait for `expire`, so one call does only so much.
_CHUNKS_A_CALL = 50_000
_PAGES_A_CALL = 4096
_SPARE_PAGES = 64
# The older rows of a `store latest` rule stay this long, for whoever is tailing it.
TAIL_MS = 60_000
# Rows that PostgreSQL has yet to get outstay their `keep` by this much.
GRACE_US = 600_000_000
WRONG_CLOCK_US = 60_000_000
_LONGEST_US = (1 << 63) - 1

# A row stamped well ahead of its own arrival came from a wrong clock, and must not stay "latest".
# Nor may one outrank a row that was stamped after it arrived.
_SET_LATEST = f"""
INSERT INTO latest VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET t = excluded.t, stored_us = excluded.stored_us, data = excluded.data, version = excluded.version
WHERE excluded.t >= min(t, stored_us) OR t > excluded.stored_us + {WRONG_CLOCK_US}
"""
_ADD_CHANGE = "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?)"
_ADD_RULE = "INSERT INTO rules VALUES (NULL, ?, ?, ?, ?, 0) ON CONFLICT DO "
# Only a push does this. Rows may come from an old version, which had another `keep`.
_SET_KEEP = _ADD_RULE + "UPDATE SET latest_only = excluded.latest_only, keep_ms = excluded.keep_ms"


class SqliteStore:
    """One writer, which may move between threads. A failing disk raises OSError."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(mode=0o600)
        self.path = path
        self.shipped: int | None = None  # the serial that PostgreSQL has reached, if it is in use
        self.expired_unshipped = 0
        self._first_expiry_us: int | None = None
        self._reserve = Reserve(path.parent)
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            found = self._db.execute("PRAGMA user_version").fetchone()[0]
            if found not in (0, 1):
                check_format(path, found, FORMAT)
            if not found:
                self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute(f"PRAGMA journal_size_limit = {16 << 20}")
            if found != FORMAT:
                self._bring_to_format(found)
        except (sqlite3.Error, RefusedError) as error:
            self._db.close()
            if isinstance(error, RefusedError):
                raise
            raise RefusedError(f"{path}: cannot open the store: {error}") from error

    def checkpoint(self) -> tuple[int, Rows] | None:
        return read_checkpoint(self._db)

    def position(self) -> int:
        """The last entry of the log that added something here."""
        return int(self._db.execute("SELECT position FROM progress").fetchone()[0])

    def begin_shipping(self) -> int:
        """From now on `expire` minds `shipped`, and saves it. Returns the one last saved."""
        with self._transaction():
            self._db.execute(
                "INSERT INTO shipped SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM shipped)"
            )
            self.shipped = int(self._db.execute("SELECT serial FROM shipped").fetchone()[0])
        return self.shipped

    def write(self, outcomes: Sequence[Outcome]) -> None:
        with self._transaction():
            position, serial = self._db.execute("SELECT position, serial FROM progress").fetchone()
            rules: dict[Rule, int] = {}
            chunks, latest, gaps = [], [], []
            for outcome in outcomes:
                if outcome.position <= position:
                    continue
                position, now_us = outcome.position, outcome.now_us
                gaps += outcome.gaps
                for change in outcome.changes:
                    self._db.execute(_ADD_CHANGE, (now_us, *change))
                for rule in outcome.rules:
                    self._db.execute(_SET_KEEP, rule[:4])
                for rule, key, first_t, last_t, rows, data, newest in outcome.chunks:
                    number = rules.get(rule) or rules.setdefault(rule, self._number(rule))
                    serial += rows
                    chunks.append(
                        (serial, number, key, first_t, last_t, now_us, data, rule.version)
                    )
                    latest.append((number, key, last_t, now_us, newest, rule.version))
            self._db.executemany("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?)", chunks)
            self._db.executemany(_SET_LATEST, latest)
            for gap in gaps:
                add_gap(self._db, gap)
            self._db.execute("UPDATE progress SET position = ?, serial = ?", (position, serial))
        for folder, name, data in (file for outcome in outcomes for file in outcome.shared):
            if not Path(folder, name).exists():  # a replay gives it again
                write_shared(Path(folder, name), data, durable=True)

    def save(self, checkpoint: Checkpoint) -> None:
        """Make the checkpoint durable, and with it every row written before."""
        self._db.execute("PRAGMA synchronous = FULL")
        try:
            with self._transaction():
                write_checkpoint(self._db, checkpoint)
        finally:
            self._db.execute("PRAGMA synchronous = NORMAL")

    def expire(self, now_us: int, jumps: Sequence[Jump] = ()) -> None:
        """Delete what has been kept long enough, and give its space back.

        Age counts from arrival, so neither a backlog nor a device's wrong clock loses rows early.
        """
        if not self._reserve.is_needed:
            self._delete(now_us, _CHUNKS_A_CALL)
            self._shrink()
            return
        # SQLite writes each changed page to its own log first, so only a little fits at a time.
        with self._reserve.released(), self._failing_as_os_error():
            for most_chunks in _CHUNKS_A_CALL, 500, 20, 1:
                self._empty_wal()
                with suppress(OSError):
                    self._delete(now_us, most_chunks)
                    break
            self._empty_wal()
            for _ in range(0, min(self._pages("freelist"), _PAGES_A_CALL), _SPARE_PAGES):
                self._give_back(_SPARE_PAGES)

    def _delete(self, now_us: int, most_chunks: int) -> None:
        shipped, lost = self.shipped, 0
        if self._first_expiry_us is None:
            self._first_expiry_us = now_us
        with self._transaction():
            if shipped is not None:
                self._db.execute("UPDATE shipped SET serial = ?1 WHERE serial != ?1", (shipped,))
            rules = self._db.execute("SELECT id, latest_only, keep_ms FROM rules").fetchall()
            for rule, latest_only, keep_ms in rules:
                history_ms = min(keep_ms, TAIL_MS) if latest_only else keep_ms
                before_us = surely_ago(now_us, history_ms * 1000, jumps)
                through = self._last_before(rule, before_us, now_us)
                if shipped is not None and through > shipped:
                    # Just after a start, the shipper has not had its chance.
                    has_waited = now_us - self._first_expiry_us >= GRACE_US
                    if not has_waited or not self._is_overdue(rule, shipped, before_us):
                        through = self._last_before(rule, before_us, now_us, shipped)
                    elif not latest_only:
                        lost += self._note_loss(rule, shipped, through)
                self._expire_chunks(rule, through)
                self._db.execute(
                    "DELETE FROM latest WHERE rule = ? AND stored_us <= ?",
                    (rule, max(-1, surely_ago(now_us, keep_ms * 1000, jumps))),
                )
            trim_gaps(self._db, MAX_GAPS)
            self._db.execute(
                "DELETE FROM changes WHERE id <= (SELECT max(id) FROM changes) - ?", (MAX_CHANGES,)
            )
        self.expired_unshipped += lost

    def close(self) -> None:
        self._db.close()

    def _bring_to_format(self, found: int) -> None:
        with self._db:
            if found:
                self._db.execute("BEGIN IMMEDIATE")
                migrate(self._db)
            else:
                self._db.executescript(f"BEGIN; {HISTORY}")
                create_tables(self._db)
            self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def _shrink(self) -> None:
        """A store that fills as fast as it empties keeps a tenth spare, and uses that again."""
        with self._failing_as_os_error():
            if self._pages("freelist") > max(_SPARE_PAGES, self._pages("page") // 10):
                self._give_back(_PAGES_A_CALL)

    def _last_before(
        self, rule: int, before_us: int, now_us: int, highest: int = _LONGEST_US
    ) -> int:
        """A chunk that arrived by a clock which was ahead goes with the next after it."""
        oldest = self._db.execute(
            "SELECT serial, stored_us FROM chunks WHERE rule = ? AND serial <= ? "
            "AND stored_us <= ? ORDER BY serial LIMIT ?",
            (rule, highest, now_us + WRONG_CLOCK_US, _CHUNKS_A_CALL),
        )
        through = 0
        for serial, stored_us in oldest:
            if stored_us > before_us:
                break
            through = serial
        oldest.close()
        return through

    def _is_overdue(self, rule: int, shipped: int, before_us: int) -> bool:
        """When the oldest is, all that are past their `keep` go, so gaps are few."""
        [(stored_us,)] = self._db.execute(
            "SELECT stored_us FROM chunks WHERE rule = ? AND serial > ? ORDER BY serial LIMIT 1",
            (rule, shipped),
        )
        return bool(stored_us <= before_us - GRACE_US)

    def _note_loss(self, rule: int, shipped: int, through: int) -> int:
        [(policy, name)] = self._db.execute("SELECT policy, name FROM rules WHERE id = ?", (rule,))
        chunks = self._db.execute(
            "SELECT first_t, last_t, data FROM chunks "
            "WHERE rule = ? AND serial > ? AND serial <= ?",
            (rule, shipped, through),
        )
        firsts, lasts, counts = zip(*((a, b, _count(data)) for a, b, data in chunks), strict=True)
        reason = f"rows of {name} expired before they reached PostgreSQL"
        rows: int = sum(counts)
        gap = Gap(EVERY_DEVICE, policy, min(firsts), max(lasts), rows, reason, {policy: [name]})
        add_gap(self._db, gap)
        return rows

    def _expire_chunks(self, rule: int, through: int) -> None:
        if through:
            self._db.execute("DELETE FROM chunks WHERE rule = ? AND serial <= ?", (rule, through))
            self._db.execute("UPDATE rules SET expired = ? WHERE id = ?", (through, rule))

    def _number(self, rule: Rule) -> int:
        self._db.execute(_ADD_RULE + "NOTHING", rule[:4])
        found = self._db.execute("SELECT id FROM rules WHERE policy = ? AND name = ?", rule[:2])
        return int(found.fetchone()[0])

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._failing_as_os_error(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _failing_as_os_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(f"{self.path}: {error}") from error


def _count(data: bytes) -> int:
    try:
        return len(unpack("{}", data))
    except (ValueError, TypeError, cbor2.CBORDecodeError):  # damage must not stop retention
        return 1
