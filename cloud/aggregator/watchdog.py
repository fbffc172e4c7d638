"""Interrupts a policy that has used too much CPU time on one input."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from wellhead.cloud.aggregator.overruns import Steps

LIMIT_S = 2.0
_CHECK_S = 0.05


@contextmanager
def watching(steps: Steps, limit_s: float = LIMIT_S) -> Iterator[None]:
    """CPU time, so that a busy or suspended machine stops nothing. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    serial, since_s = -1, 0.0

    def check(*_: object) -> None:
        nonlocal serial, since_s
        if steps.serial != serial:
            serial, since_s = steps.serial, time.thread_time()
        elif steps.extra_s is not None and time.thread_time() - since_s > limit_s + steps.extra_s:
            steps.interrupt()

    signal.signal(signal.SIGVTALRM, check)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CHECK_S, _CHECK_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, signal.SIG_IGN)  # by default, a late one would kill
