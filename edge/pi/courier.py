"""An output whose writes may block, fail or hang: they are made in a thread until one succeeds."""

import threading
import time
from collections.abc import Callable
from typing import Any

from wellhead.edge.agent.output import Output
from wellhead.edge.pi.feed import PATIENCE_S
from wellhead.edge.pi.threads import Threads, describe, interrupt

_RETRY_S = 1


class Courier(Output):
    """Only the newest value is delivered."""

    def __init__(
        self, send: Callable[[Any], object], limits: dict[str, Any], patience_s: float = PATIENCE_S
    ) -> None:
        self._send, self._patience_s = send, patience_s
        self._value = self._safe = limits["safe"]
        self._interval_s = (limits["min_interval_ms"] or 0) / 1000
        self._changed = threading.Condition()
        self._asked = self._done = 0
        self._ready_s = self._retry_s = 0.0
        self._closed = False
        self._threads = Threads()
        threading.Thread(target=self._deliver, daemon=True).start()

    def write(self, value: Any) -> None:
        with self._changed:
            self._value, self._retry_s = value, 0
            self._asked += 1
            self._changed.notify_all()

    def _wait_s(self) -> float | None:
        if self._asked == self._done:
            return None
        # The agent spaced the changes, but one that was held up would close the space.
        ready_s = 0 if self._value == self._safe else self._ready_s
        return max(0, max(ready_s, self._retry_s) - time.monotonic())

    def _deliver(self) -> None:
        while True:
            with self._changed:
                while not self._closed and (wait_s := self._wait_s()) != 0:
                    self._changed.wait(wait_s)
                if self._closed:
                    return
                value, asked = self._value, self._asked
            self.fault = self._attempt(value)
            with self._changed:
                if not self.fault:
                    self._done, self._ready_s = asked, time.monotonic() + self._interval_s
                elif asked == self._asked:
                    self._retry_s = time.monotonic() + _RETRY_S
                self._changed.notify_all()

    def _attempt(self, value: Any) -> str | None:
        outcome: list[str | None] = []
        abandoned = False

        def work() -> None:
            try:
                self._send(value)
                outcome.append(None)
            except BaseException as error:  # a user's own code may call sys.exit
                outcome.append(describe(error))
            if abandoned:  # it may have landed after a newer value
                with self._changed:
                    self.write(self._value)

        try:
            thread = self._threads.start(work)
        except (OSError, RuntimeError) as error:
            return describe(error)
        thread.join(self._patience_s)
        if outcome:
            return outcome[0]
        abandoned = True
        interrupt(thread)
        return f"it hung: no answer in {self._patience_s:g} s"

    def wait(self, deadline_s: float) -> bool:
        """Wait until then, on `time.monotonic`, for the last value. True if it was delivered."""
        with self._changed:
            wait_s = deadline_s - time.monotonic()
            return self._changed.wait_for(lambda: self._asked == self._done, wait_s)

    def close(self, deadline_s: float) -> bool:
        """As `wait`, and then give up."""
        with self._changed:
            delivered = self.wait(deadline_s)
            self._closed = True
            self._changed.notify_all()
        return delivered
