"""A family of stages is imported only when a plan has one, so a board pays for no other."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODULES: "dict[str, Any]" = {}  # importing one again costs a board 100,000 instructions


def load(module: str, name: str) -> "Any":
    if module not in _MODULES:
        _MODULES[module] = __import__("wellhead.edge.engine." + module, None, None, [name])
    return getattr(_MODULES[module], name)
