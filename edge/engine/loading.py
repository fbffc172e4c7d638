"""A family of stages is imported only when a plan has one, so a board pays for no other."""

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
