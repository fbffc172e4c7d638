"""An ESP32's heap, which MicroPython shares with Wi-Fi and TLS.

When an allocation fails, the port doubles its heap out of the system's memory, or takes the largest
block that is left. `gc.mem_free()` counts that block as free. Nothing can forbid the growth, so the
agent is told of only the heap that it can have without harm, and growth beyond that is undone.
"""

import errno
import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

DEFAULT_MEMORY = 1 << 12  # MALLOC_CAP_DEFAULT, from which the heap grows
# What is left to the system, beyond a radio that is on and a TLS socket. The port is sized to
# double once and still connect. Any more is only for a board with plenty.
_FIRST_SPARE_BYTES = 8000
_SPARE_BYTES = 48_000
_SLACK_BYTES = 2000  # less than the port ever grows by
_LOOK_MS = 2000
_PATIENCE_MS = 120_000


def usable_bytes(reported_bytes: int, regions: "Sequence[Sequence[int]]") -> int:
    """From `gc.mem_free() + gc.mem_alloc()`, and from `esp32.idf_heap_info`."""
    blocks = sorted(region[2] for region in regions)
    free = sum(region[1] for region in regions)
    heap, spare = reported_bytes - blocks[-1], _FIRST_SPARE_BYTES
    while True:
        added = min(heap, blocks[-1] * 125 // 128)  # the rest is the collector's tables
        taken = added * 128 // 125
        if added < _SLACK_BYTES or free - taken < spare:
            return heap
        blocks[-1] -= taken
        blocks.sort()
        heap, free, spare = heap + added, free - taken, _SPARE_BYTES


def _measure() -> "tuple[int, list[tuple[int, ...]]]":
    import esp32  # type: ignore[import-not-found]  # not among rp2's stubs

    reported = gc.mem_free() + gc.mem_alloc()  # type: ignore[attr-defined, unused-ignore]
    return reported, esp32.idf_heap_info(DEFAULT_MEMORY)


class SplitHeap:
    """Make it once the link has taken its memory."""

    def __init__(self) -> None:
        gc.collect()
        self.size_bytes = usable_bytes(*_measure())
        self._due_ms = self._well_ms = 0

    def free_bytes(self) -> int:
        gc.collect()
        used: int = gc.mem_alloc()  # type: ignore[attr-defined, unused-ignore]
        return max(0, self.size_bytes - used)

    def is_overgrown(self, tick_ms: int, link: "Any") -> bool:
        """If so, let go of what can be spared and collect: an area that is empty is given back.

        Raises OSError when the link has long been down meanwhile, as only a restart helps then.
        """
        if tick_ms < self._due_ms or not hasattr(link, "is_connected"):
            return False
        self._due_ms = tick_ms + _LOOK_MS
        reported, regions = _measure()
        overgrown = reported - max(region[2] for region in regions) > self.size_bytes + _SLACK_BYTES
        if link.is_connected or not overgrown:
            self._well_ms = tick_ms
        elif tick_ms - self._well_ms > _PATIENCE_MS:
            raise OSError(errno.ENOMEM, "the heap has taken the memory that the link needs")
        return overgrown
