"""A family of stages is imported only when a plan has one, so a board pays for no other."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The names in each module, since importing one again costs a board 100,000 instructions.
# A small board's image has the common ones here from the start.
MODULES: "dict[str, Any]" = {}


def load(module: str, name: str) -> "Any":
    if module not in MODULES:
        MODULES[module] = __import__("wellhead.edge.engine." + module, None, None, [name]).__dict__
    return MODULES[module][name]


def unload(kept: "list[str]") -> None:
    """Forgets the engine's modules, but for those in `kept`. No engine may be using them."""
    for name in list(sys.modules):
        if name.startswith("wellhead.edge.engine.") and name not in kept:
            module = name.split(".")[-1]
            # A deleted entry keeps its value on a board, and so keeps it from being freed.
            setattr(sys.modules["wellhead.edge.engine"], module, None)
            delattr(sys.modules["wellhead.edge.engine"], module)
            for table, key in (sys.modules, name), (MODULES, module):
                table[key] = None  # type: ignore[assignment]
                del table[key]
