"""A stream whose source may block, fail or hang: it runs in a thread, and is started again.

A source is a function that takes a `Run`, opens its sensor, and emits records until told to stop:

    for _ in run.beats():        # or `while run.running()`, if the sensor sets the pace
        run.emit({"value": sensor.read()})
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from wellhead.edge.agent.driver import Driver
from wellhead.edge.engine.values import clean
from wellhead.edge.pi.table import Table
from wellhead.edge.pi.threads import Threads, describe, interrupt

PATIENCE_S = 10.0
TOP_RATE = 1000
_QUEUED = 20_000
_HANDOVER_S = 1
_FIRST_RETRY_US = 500_000
_LAST_RETRY_US = 30_000_000

Record = dict[str, Any]


def monotonic_us() -> int:
    # Unlike the monotonic clock, this one counts time spent suspended, as leases must.
    if hasattr(time, "CLOCK_BOOTTIME"):
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1000
    return time.monotonic_ns() // 1000


def polling_rate(table: Table, required: bool = True) -> float | None:
    rate = table.rate(required)
    if rate and rate > TOP_RATE:
        raise table.error(f"Linux cannot keep a `rate` above {TOP_RATE} Hz; a board can")
    return rate


def _sendable(value: Any) -> Any:
    if type(value) is str and not value.isascii():
        return value.encode(errors="replace").decode()
    if type(value) is dict:
        return {_sendable(name): _sendable(item) for name, item in value.items()}
    return [_sendable(item) for item in value] if type(value) is list else value


class Run:
    """One start of a source. Its methods are for the source's thread."""

    def __init__(self, feed: "Feed") -> None:
        self._feed = feed
        self.fault = feed.fault  # stands until a record comes, or the source clears it
        self.sound: list[str] = []  # the fields that have values in spite of the fault
        self.good_us = feed.good_us  # when the sensor was last known to work
        self.stopped = False
        self.ended: str | None = None
        self.nudge = threading.Event()
        self.running()

    def running(self, waiting_s: float = 0) -> bool:
        """Whether to go on. Calling it shows that the source does not hang."""
        self.deadline_us = monotonic_us() + (self._feed.patience_s + waiting_s) * 1e6
        return not self.stopped

    def wants(self, field: str) -> bool:
        return self._feed.wanted is None or field in self._feed.wanted

    def beats(self, wait: Callable[[float], object] | None = None) -> Iterator[None]:
        """Yields at once, and then whenever a sample is due. `wait` passes up to some seconds."""
        feed = self._feed
        while self.running():
            began_us = feed.now_us()
            yield
            now_us = feed.now_us()
            if now_us - began_us > 2 * feed.period_us:
                self.count("skipped_samples", int((now_us - began_us) / feed.period_us) - 1)
            while True:
                # On the device's clock, so that `at` and windows see one sample in each slot.
                period_us, now_us = feed.period_us, feed.now_us()
                wait_s = ((min(began_us, now_us) // period_us + 1) * period_us - now_us) / 1e6
                if wait_s <= 0 or not self.running(wait_s):
                    break
                (wait or self.nudge.wait)(wait_s)
                self.nudge.clear()

    def emit(self, record: Record, fault: str | None = None, at_us: int | None = None) -> None:
        """`fault` says why values are null. `at_us` is a time from `monotonic_us`."""
        at_us = at_us or monotonic_us()
        if fault:
            self.fail(fault, [name for name, value in record.items() if value is not None])
        else:
            self.well(at_us)
        self.put(record, at_us)

    def put(self, record: Record, at_us: int) -> None:
        """As `emit`, for a source that says by itself whether it is well."""
        if not self.stopped:
            self._feed.put(at_us, _sendable(clean(record)))

    def well(self, at_us: int | None = None) -> None:
        """The sensor is known to work, even if it has nothing to say."""
        self.good_us = max(self.good_us, at_us or monotonic_us())
        if self.fault:
            self.fault, self.sound = None, []
            self._feed.wake()

    def fail(self, why: str, sound: list[str] | None = None, since_us: int | None = None) -> None:
        """The source goes on, but only the fields in `sound` can be trusted."""
        sound = sound or []
        self.good_us = since_us or self.good_us
        if (why, sound) != (self.fault, self.sound):
            self.sound, self.fault = sound, why
            self._feed.wake()

    def explain_silence(self, why: str | None) -> None:
        """For a source that runs, and knows why it has no reading."""
        self._feed.silence = why or Driver.silence

    def count(self, name: str, amount: int = 1) -> None:
        self._feed.count(name, amount)


class Feed(Driver):
    def __init__(
        self,
        source: Callable[[Run], None],
        fields: list[str] | None,
        rate: float | None = None,
        patience_s: float = PATIENCE_S,
    ) -> None:
        self._source, self.fields, self.patience_s = source, fields, patience_s
        self.rate = self.top_rate = rate
        self.period_us = 1e6 / (rate or 1)
        self.sound: list[str] = []
        self.good_us = monotonic_us()
        self.fault_since_us: int | None = None
        self.wanted: list[str] | None = None
        self.wake: Callable[[], None] = lambda: None  # called from the source's thread
        self._offset_us = self._floor_us = 0
        self._queue: deque[tuple[int, Record]] = deque()
        self._threads = Threads()
        self._run: tuple[Run, threading.Thread] | None = None
        self._last: threading.Thread | None = None
        self._retry_at_us: int | None = None
        self._retry_us = _FIRST_RETRY_US
        self._overflow: tuple[int, int] | None = None

    def now_us(self) -> int:
        return monotonic_us() + self._offset_us

    def count(self, name: str, amount: int = 1) -> None:
        # Replaced, not changed: the agent's thread may be reading it.
        counters = self.counters or {}
        self.counters = counters | {name: counters.get(name, 0) + amount}

    def put(self, at_us: int, record: Record) -> None:
        if len(self._queue) < _QUEUED:
            self._queue.append((at_us, record))
            self.wake()
        else:
            self.count("dropped")
            self._overflow = ((self._overflow or (at_us,))[0], at_us)

    def tend(self, offset_us: int, progress_us: int) -> None:
        """Before each poll. `offset_us` turns monotonic time into the device's."""
        self._offset_us, self._floor_us = offset_us, progress_us + 1
        now_us = monotonic_us()
        if self._run:
            run, thread = self._run
            self.fault, self.sound, self.good_us = run.fault, run.sound, run.good_us
            if run.ended:
                self._fail(run.ended)
            elif now_us > run.deadline_us:
                interrupt(thread)
                self._fail(f"it hung: no answer in {self.patience_s:g} s")
            elif run.sound or not run.fault:
                self._retry_us = _FIRST_RETRY_US
        elif self._retry_at_us is not None and now_us >= self._retry_at_us:
            self._launch()
        if not self.fault:
            self.fault_since_us = None
        elif self.fault_since_us is None:
            self.fault_since_us = self.good_us + offset_us
        if self._overflow and not self.lost:
            (first_us, last_us), self._overflow = self._overflow, None
            self.lost = (first_us + offset_us, last_us + offset_us)

    def has_new_fault(self) -> bool:
        """One that `tend` has not yet shown to the agent. For any thread."""
        run = (self._run or [None])[0]
        return bool(run and not self.fault and (run.fault or run.ended))

    def tend_at_us(self) -> float:
        """When `tend` is next needed, on `monotonic_us`, if the source stays silent."""
        return self._run[0].deadline_us if self._run else self._retry_at_us or math.inf

    def _launch(self) -> None:
        run, last = Run(self), self._last

        def work() -> None:
            try:
                if last:  # it may still hold the port or the pin
                    last.join(min(_HANDOVER_S, self.patience_s / 2))
                self._source(run)
                run.ended = "it ended"
            except BaseException as error:  # a user's own code may call sys.exit
                run.ended = describe(error)
            self.wake()

        try:
            self._run = run, self._threads.start(work)
        except (OSError, RuntimeError) as error:
            self._fail(describe(error))

    def _fail(self, why: str) -> None:
        self._halt()
        self.fault, self.sound = why, []
        self.count("restarts")
        self._retry_at_us = monotonic_us() + self._retry_us
        self._retry_us = min(2 * self._retry_us, _LAST_RETRY_US)

    def _halt(self) -> None:
        if self._run:
            self._run[0].stopped = True
            self._run[0].nudge.set()
            self._last = self._run[1]
        self._run = None

    def start(self, t: int, rates_uhz: list[int] | None, fields: list[str] | None) -> None:
        self.wanted = fields or None
        if self.rate:
            own_uhz = round(self.rate * 1e6)
            strides = [1 if own_uhz % asked else own_uhz // asked for asked in rates_uhz or ()]
            self.period_us = 1e6 / self.rate * (math.gcd(*strides) or 1)
        if self._run:
            self._run[0].nudge.set()
        elif self._retry_at_us is None:
            self.good_us = monotonic_us()
            self._launch()

    def stop(self) -> None:
        self._halt()
        self._retry_us = _FIRST_RETRY_US
        self._retry_at_us = self.fault = self.fault_since_us = None
        self._queue.clear()

    def join(self, deadline_s: float) -> None:
        """After `stop`: let the source say goodbye, since a PLC keeps few sessions."""
        if self._last:
            self._last.join(max(0, deadline_s - time.monotonic()))

    def due(self) -> int | None:
        # A record can be on its way while the rules run on past its time.
        return max(self._queue[0][0] + self._offset_us, self._floor_us) if self._queue else None

    def read(self, device: str, until: int, limit: int) -> Any:
        times: list[int] = []
        records = []
        while len(times) < limit and (due := self.due()) is not None and due <= until:
            record = self._queue.popleft()[1]
            record.pop("ts", None)
            record["device"] = device
            times.append(due)
            records.append(record)
            self._floor_us = due
        return times, records

    def shift(self, delta_us: int) -> None:
        self._offset_us += delta_us
        self._floor_us += delta_us
        if self.fault_since_us is not None:
            self.fault_since_us += delta_us
