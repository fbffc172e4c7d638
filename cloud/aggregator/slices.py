"""Time slices, so that no long piece of work holds up frames and leases.

A timer counts the process's CPU time. Work that runs as a `Task` is suspended, wherever it is, when
its slice is spent, and goes on from there later. It all stays on one thread, so nothing else runs
during a slice. Without the timer, as in a simulation, every task runs to its end at once.
"""

import signal
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

_BEAT_S = 0.004
_BEATS_A_SLICE = 2  # the first may come at once

Item = TypeVar("Item")


class Task:
    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.is_done = False
        self.result: Any = None
        self.spent_s = 0.0  # of CPU time, after its first slice
        self.suspended: greenlet | None = None

    def cancel(self) -> None:
        # One that was suspended in a finalizer loses the exception, and runs to its next beat.
        while self.suspended:
            self.suspended.throw()


class Slicer:
    def __init__(self) -> None:
        self._beats = 0
        self._until = _BEATS_A_SLICE
        self._is_timing = False
        self._in_task = False
        self._spare: greenlet | None = None  # making one for each task would cost more than most

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Only the main thread gets signals."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGVTALRM, self._beat)
        signal.setitimer(signal.ITIMER_VIRTUAL, _BEAT_S, _BEAT_S)
        self._is_timing = True
        try:
            yield
        finally:
            self._is_timing = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, signal.SIG_IGN)  # by default, a late one would kill

    def begin(self) -> None:
        """Start a slice."""
        self._until = self._beats + _BEATS_A_SLICE

    @property
    def has_time(self) -> bool:
        return self._beats < self._until

    def some_of(self, waiting: OrderedDict[Item, None]) -> Iterator[Item]:
        """Takes from its front, for one slice."""
        until = self._beats + _BEATS_A_SLICE
        while waiting and self._beats < until:
            yield waiting.popitem(last=False)[0]

    def run(self, task: Task) -> bool:
        """For the rest of the slice. Returns whether it is done, and raises what it raises."""
        if task.suspended:
            runner, task.suspended, began_s = task.suspended, None, time.thread_time()
            runner.switch()
            task.spent_s += time.thread_time() - began_s
        elif self._is_timing:
            runner, self._spare = self._spare or greenlet(self._serve), None
            runner.switch(task)
        else:
            task.result, task.is_done = task.function(), True
            return True
        if task.is_done:
            self._spare = runner
        else:
            task.suspended = runner
        return task.is_done

    def _serve(self, task: Task) -> None:
        while True:
            try:
                self._in_task = True
                task.result = task.function()
            finally:
                self._in_task = False
            task.is_done = True
            del task  # a spare must not keep its result alive
            task = _yield()

    def _beat(self, _: int, frame: FrameType | None) -> None:
        self._beats += 1
        if self._in_task and not self.has_time and not _is_importing(frame):
            self._in_task = False
            try:
                _yield()
            finally:
                self._in_task = True


def _yield() -> Any:
    parent = getcurrent().parent
    assert parent is not None
    return parent.switch()


def _is_importing(frame: FrameType | None) -> bool:
    """Others would find the module half made."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
