"""Wakes a loop that waits."""

import contextlib
import queue


class Bell:
    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        """Safe in a signal handler, where a `threading.Event` is not, and from another thread."""
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        """Until it rings, or at once if it has rung since the last wait."""
        with contextlib.suppress(queue.Empty):
            self._rings.get(timeout=seconds)
