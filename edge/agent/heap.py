"""Keeping a board's heap in one piece. It is never compacted. On CPython all this does nothing."""

import builtins
import gc

from wellhead.protocol.platform import ON_BOARD


def pack(on: bool) -> None:
    """While on, garbage is collected so often that what lasts lands at the bottom of the heap.

    That is slow, so it is for imports and for compiling plans.
    """
    if ON_BOARD:
        gc.collect()
        gc.threshold(max(gc.mem_free() // 3, 4096) if on else -1)  # type: ignore[attr-defined, unused-ignore]


def drop_pages() -> None:
    """Let go of the code that a small board has loaded from flash, and can load again."""
    if hasattr(builtins, "_drop_pages"):
        builtins._drop_pages()
