"""A device's outputs, from before it starts until after it has ended."""

import contextlib
import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from wellhead.edge.agent.output import Output
from wellhead.edge.pi.config import make_output
from wellhead.edge.pi.courier import Courier
from wellhead.edge.pi.table import ConfigError
from wellhead.edge.pi.threads import describe

LAST_WRITES_S = 5
_RETRY_S = 1


class Latch(Output):
    """Stands between the agent and a driver, so that any thread can hold the output safe."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.driver: Output = make_output(options)
        self._lock = threading.Lock()
        self._safe = self._asked = options["safe"]
        self._shown: Any = None  # None while it is not known
        self._error: str | None = None
        self._held: str | None = None
        self._held_s = self._ready_s = 0.0
        self._shut = False
        self._try(self._safe)

    @property
    def fault(self) -> str | None:  # type: ignore[override]
        held = self._held if self._asked != self._safe else None
        return self._error or self.driver.fault or held

    def _show(self, value: Any) -> None:
        if value != self._shown:
            self._shown = None
            self.driver.write(value)
            self._shown, self._error = value, None

    def _try(self, value: Any) -> None:
        try:
            self._show(value)
        except Exception as error:
            self._error, self._ready_s = describe(error), time.monotonic() + _RETRY_S

    def write(self, value: Any) -> None:
        with self._lock:
            self._asked = value
            self._show(self._safe if self._held else value)

    def hold(self, why: str) -> None:
        with self._lock:
            self._held, self._held_s = why, time.monotonic()
            if self._shown != self._safe:
                self._ready_s = self._held_s + (self.options["min_interval_ms"] or 0) / 1000
                self._try(self._safe)

    def release(self, since_s: float) -> None:
        """Follow the agent again, if it has run its rules since the output was last held."""
        if self._held or self._error:
            with self._lock:
                if not self._shut and self._held_s < since_s and time.monotonic() >= self._ready_s:
                    self._held = None
                    self._try(self._asked)

    def shut(self) -> None:
        self._shut = True
        self.hold("the agent is stopping")

    def is_safe(self, deadline_s: float) -> bool:
        """Wait until then, on `time.monotonic`, for the safe value to arrive."""
        arrived = not isinstance(self.driver, Courier) or self.driver.wait(deadline_s)
        return bool(arrived and self._shown == self._safe)


class Outputs:
    """Each is made safe as it is added."""

    def __init__(self, state: Path, device: str) -> None:
        self._state, self.device = state, device
        self._lock: BinaryIO | None = None
        self.latches: dict[str, Latch] = {}
        self.is_claimed = False  # no other agent drives them
        self.on_close: Callable[[list[str]], None] | None = None  # gets those that ended safe

    def add(self, name: str, options: dict[str, Any]) -> None:
        """Raises ConfigError if another agent is driving this device's outputs."""
        if name not in self.latches:
            self._lock = self._lock or _claim(self._state, self.device)
            self.is_claimed = True
            self.latches[name] = Latch(options)

    def remove(self, name: str, wait_s: float) -> bool:
        """Lets go of one. Returns whether it is known to be safe."""
        latch, deadline_s = self.latches.pop(name), time.monotonic() + wait_s
        is_safe = latch.is_safe(deadline_s)
        if isinstance(latch.driver, Courier):
            latch.driver.close(deadline_s)
        elif hasattr(latch.driver, "release"):  # its pin, which something else may be given
            latch.driver.release()
        return is_safe

    def shut(self) -> None:
        """Safe from now on, whatever the agent asks."""
        for latch in self.latches.values():
            latch.shut()

    def close(self, deadline_s: float) -> list[str]:
        """They have until then, on `time.monotonic`. Returns those not known to be safe."""
        self.shut()
        latches, self.latches = self.latches, {}
        unsafe = [name for name, latch in latches.items() if not latch.is_safe(deadline_s)]
        for latch in latches.values():
            if isinstance(latch.driver, Courier):
                latch.driver.close(deadline_s)
        if self.on_close and latches:
            self.on_close([name for name in latches if name not in unsafe])
        if self._lock:
            self._lock.close()
        return unsafe


def _claim(state: Path, device: str) -> BinaryIO | None:
    """Not the database's own lock, which any program may hold, and a damaged file cannot give."""
    if sys.platform == "win32":
        return None
    import fcntl

    path = state / f"agent.db-{hashlib.sha256(device.encode()).hexdigest()[:8]}.lock"
    with contextlib.suppress(OSError, ValueError):
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch()
    try:
        file = path.open("rb")
    except (OSError, ValueError):  # with no sign of another agent, the safe values come first
        return None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise ConfigError(f"{state}: another agent is running as this device") from None
    except OSError:  # a file system without locks
        pass
    # A child that a user's code forks could outlive the agent, and keep the next one out.
    os.register_at_fork(after_in_child=file.close)
    return file
