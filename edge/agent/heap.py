"""Keeping a board's heap in one piece. It is never compacted. On CPython all this does nothing."""

import gc

from wellhead.protocol.platform import ON_BOARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def pack(on: bool) -> None:
    """While on, garbage is collected so often that what lasts lands at the bottom of the heap.

    That is slow, so it is for imports and for compiling plans.
    """
    if ON_BOARD:
        gc.collect()
        gc.threshold(max(gc.mem_free() // 6, 4096) if on else -1)  # type: ignore[attr-defined, unused-ignore]


def drop_pages(keep_spare: bool = False) -> None:
    """Let go of the code that a small board has loaded from flash, and can load again."""
    try:
        _drop_pages(keep_spare)  # type: ignore[name-defined]
    except NameError:  # a built-in that only a paged image has
        pass


def dismantle(engine: "Any") -> None:
    """Leaves only its state and counters. The collector keeps all that a stale pointer reaches."""
    for piece in engine.program.pieces:
        for part in piece.stages + [piece]:
            for name in list(part.__dict__):
                setattr(part, name, None)
    engine.plan = engine.program = engine.sinks = engine.tracer = None
    engine.home.timers = []
