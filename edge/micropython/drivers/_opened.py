"""A base for outputs. One that cannot be opened shows a fault, and is tried again."""

from wellhead.edge.agent.output import Output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Opened(Output):
    def __init__(self, options: "dict[str, Any]") -> None:
        self.options = options
        self.put: Any = None  # sets the hardware's level
        self.safe_level = self.level(options["safe"])
        self.is_away = False  # from that level, and not in the middle of a write
        # The guard's: its next deadline, the last that it missed, and when it was last held safe.
        self.deadline_ms: int | None = None
        self.missed_ms = 0
        self.held_ms: int | None = None
        try:
            self.write(options["safe"])
        except Exception as error:
            self.fault = repr(error)[:200]

    def open(self, level: "Any") -> "Any":
        """Starts the hardware at `level`, and returns the function that sets a new one."""
        raise NotImplementedError

    def level(self, value: "Any") -> "Any":
        return value

    def write(self, value: "Any") -> None:
        level = self.level(value) if self.held_ms is None else self.safe_level
        self.is_away = False
        if self.put:
            self.put(level)
        else:
            self.put, self.fault = self.open(level), None
        self.is_away = level != self.safe_level
