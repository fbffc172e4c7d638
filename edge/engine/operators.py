"""Operators on values of any type. Generated code calls these where it cannot know the types."""

from wellhead.edge.engine.values import NEVER, checked, equal, spelled, unmarked
from wellhead.protocol.rows import millis, row

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wellhead.edge.engine.hints import Entry


class Operators:
    def __init__(self, counters: "dict[str, int]") -> None:
        self._counters = counters
        self.stale_at = NEVER  # when the first `fresh` that was found true will run out

    def wrong(self) -> "Any":
        self._counters["wrong_type"] = self._counters.get("wrong_type", 0) + 1

    def number(self, value: "Any") -> "Any":
        kind = type(value)
        if kind is float or kind is int or value is None:
            return value
        if hasattr(value, "e7"):  # a board's `Degrees`
            return value + 0.0
        value = spelled(value) if kind is str else None
        return self.wrong() if value is None else value

    def add(self, a: "Any", b: "Any") -> "Any":
        a, b = self.number(a), self.number(b)
        return None if a is None or b is None else checked(a + b)

    def subtract(self, a: "Any", b: "Any") -> "Any":
        a, b = self.number(a), self.number(b)
        return None if a is None or b is None else checked(a - b)

    def multiply(self, a: "Any", b: "Any") -> "Any":
        a, b = self.number(a), self.number(b)
        return None if a is None or b is None else checked(a * b)

    def divide(self, a: "Any", b: "Any") -> "Any":
        a, b = self.number(a), self.number(b)
        return None if a is None or not b else checked(a / b)

    def remainder(self, a: "Any", b: "Any") -> "Any":
        a, b = self.number(a), self.number(b)
        return None if a is None or not b else checked(a % b)

    def less(self, a: "Any", b: "Any", or_equal: bool) -> "Any":
        kind = type(a)
        if kind is not type(b) or (kind is not float and kind is not str):
            if a is None or b is None:
                return None
            a, b = self.number(a), self.number(b)
            if a is None or b is None:
                return None
        return a <= b if or_equal else a < b

    def truth(self, value: "Any") -> "Any":
        return value if value is None or type(value) is bool else self.wrong()

    def negate(self, value: "Any") -> "Any":
        value = self.truth(value)
        return None if value is None else not value

    def either(self, a: "Any", b: "Any", decisive: bool) -> "Any":
        """`or` if `decisive` is true, else `and`."""
        a, b = self.truth(a), self.truth(b)
        if a is decisive or b is decisive:
            return decisive
        return None if a is None else b

    def otherwise(self, a: "Any", b: "Any") -> "Any":
        return b if a is None else a

    def member(self, value: "Any", items: "Any") -> "Any":
        if type(items) is list:
            return any(equal(value, item) for item in items)
        return None if items is None else self.wrong()

    def index(self, value: "Any", at: "Any") -> "Any":
        if value is None or at is None:
            return None
        if type(value) is dict and type(at) is str:
            return value.get(at)
        if type(value) is not list:
            return self.wrong()
        at = self.number(at)
        return value[int(at)] if at is not None and at % 1 == 0 and 0 <= at < len(value) else None

    def part(self, event: "Entry | None", name: "str | None") -> "Any":
        """A field of a remembered event, or with no name the whole of it."""
        if event is None:
            return None
        if name is None:
            return row(event[1], unmarked(event[2]))
        return millis(event[1]) if name == "ts" else event[2].get(name)

    def fresh(self, event: "Entry | None", now: int, age_ms: "Any") -> bool:
        age_ms = self.number(age_ms)
        if event is None or age_ms is None:
            return False
        ends: int = event[1] + round(min(age_ms, 4e15) * 1000)
        if now < ends < self.stale_at:
            self.stale_at = ends
        return now < ends

    def numeric(self, function: "Callable[..., Any]", *values: "Any") -> "Any":
        numbers = [self.number(value) for value in values]
        try:
            return None if None in numbers else checked(function(*numbers))
        except (ArithmeticError, ValueError):
            return None

    def general(self, function: "Callable[..., Any]", *values: "Any") -> "Any":
        try:
            return None if None in values else function(*values)
        except (TypeError, ValueError, ArithmeticError):
            return self.wrong()
