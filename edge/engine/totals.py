"""The aggregates that follow from a count and a running number."""

import math

from wellhead.edge.engine.values import checked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HELPERS: "dict[str, Any]" = {
    "sum": lambda n, total: checked(total) if n else None,
    "mean": lambda n, total: checked(total / n) if n else None,
    "rms": lambda n, squares: checked(math.sqrt(squares / n)) if n else None,
    "extreme": lambda value: None if value - value else value,
}
