"""Threads for drivers, which may block for ever."""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MOST_STUCK = 3


def describe(error: BaseException) -> str:
    """A fault as a line for a person. A driver's own plain errors need no class name."""
    text = str(error)
    if not (text and isinstance(error, OSError)):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text[:200].encode(errors="replace").decode()


class OverdueError(BaseException):
    """Not an Exception, so that a user's loop that retries on any error lets it through."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """For code that expects the main thread, as a loading module may. Elsewhere, no limit."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGALRM"):
        yield
        return

    def overdue(*_: object) -> None:
        raise OverdueError

    handler = signal.signal(signal.SIGALRM, overdue)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        if signal.getsignal(signal.SIGALRM) is overdue:  # else the code has set its own
            signal.signal(signal.SIGALRM, handler)


class Threads:
    """The threads of one driver. A stuck one cannot be killed, so only a few may pile up."""

    def __init__(self) -> None:
        self._started: list[threading.Thread] = []

    def start(self, work: Callable[[], None]) -> threading.Thread:
        """Raises OSError while too many earlier ones have not ended."""
        self._started = [thread for thread in self._started if thread.is_alive()]
        if len(self._started) >= _MOST_STUCK:
            raise OSError(f"it has hung {_MOST_STUCK} times, and none of those calls has returned")
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._started.append(thread)
        return thread


def interrupt(thread: threading.Thread) -> None:
    """End a thread when it next runs Python. An endless loop would slow every other driver."""
    if thread.is_alive():
        ident = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(SystemExit))
