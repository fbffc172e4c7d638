"""Keeping a board's heap in one piece. It is never compacted. On CPython all this does nothing."""

import gc

from wellhead.protocol.platform import ON_BOARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PLAN_BYTES = 512  # a longer message is taken for a plan, as an ack or a lease is shorter
_CRAMPED_GARBAGE_BYTES = 6000
_COMPILING_BYTES = 40_000


def pack(on: bool, is_cramped: bool) -> None:
    """While on, garbage is collected so often that what lasts lands at the bottom of the heap.

    That is slow, so it is for imports and for compiling plans. A cramped heap never lets garbage
    reach its top either: the rules' state would land among it, and leave no stretch for a page.
    """
    if ON_BOARD:
        drop_pages(on)
        gc.collect()
        resting_bytes = _CRAMPED_GARBAGE_BYTES if is_cramped else -1
        gc.threshold(max(gc.mem_free() // (6 if is_cramped else 3), 4096) if on else resting_bytes)  # type: ignore[attr-defined, unused-ignore]


def is_short() -> bool:
    """Whether a plan might find too little room to be compiled."""
    if ON_BOARD:
        drop_pages()
        gc.collect()
    return ON_BOARD and gc.mem_free() < _COMPILING_BYTES  # type: ignore[attr-defined, unused-ignore]


def drop_pages(packing: "bool | None" = None) -> None:
    """Let go of the code that a small board has loaded from flash, and can load again."""
    try:
        _drop_pages(packing)  # type: ignore[name-defined]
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
