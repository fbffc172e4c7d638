"""Builds a function from source text. CPython only: a board gets it lowered to operations.

The text holds only the generator's own words and small integers. Everything that comes from a
plan is bound to a name by `const`, so a policy's text can never become code.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from wellhead.edge.engine.values import joined, key_of
from wellhead.protocol.rows import millis

if TYPE_CHECKING:
    from wellhead.edge.engine.hints import Push


class Param(NamedTuple):
    """In lowered code, which outlasts a change of params: the board puts in the value."""

    name: str


class Amount(NamedTuple):
    """The same for a size that comes from params; see `Program.amount`."""

    spec: Any


class Value:
    """Code for a value, and what is known of it."""

    def __init__(self, code: str, bound: "float | None" = None, micros: str = "") -> None:
        self.code = code
        self.bound = bound  # if not None, the value is a number of at most this size
        self.micros = micros  # for a time, code that gives it exactly
        self.unread: str | None = None  # the input's field, if a loop could yet check its type


class Writer:
    """Writes a function of one event. Subclasses write loops, which leave an event differently."""

    in_loop = False
    repeats = False  # it takes several events, one after the other

    def __init__(self, arguments: str = "t,e") -> None:
        self.names: dict[str, Any] = {}
        self.head = ["def f(" + arguments + "):"]
        self.lines: list[str] = []
        self.indent = " "
        self.skip = "return"  # the statement that is done with the present event
        self._count = 0

    def const(self, value: "Any") -> str:
        if type(value) is int and 0 <= value < 0x3FFFFFFF:
            return str(value)
        for name, known in self.names.items():
            if known is value:
                return name
        return self.named("k" + str(len(self.names)), value)

    def named(self, name: str, value: "Any") -> str:
        self.names[name] = value
        return name

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def variable(self) -> str:
        self._count += 1
        return "x" + str(self._count)

    def temp(self, code: str) -> str:
        if code[0] == "x" and code[1:].isdigit():
            return code
        name = self.variable()
        self.line(name + "=" + code)
        return name

    def hoist(self, code: str) -> str:
        """Like `temp`, for what stays the same through a loop."""
        name = self.variable()
        self.head.append(" " + name + "=" + code)
        return name

    def field(self, base: str, name: str) -> Value:
        return Value(f"{base}.get({self.const(name)})")

    def whole(self, base: str) -> str:
        return base

    def numeric(self, value: Value) -> Value:
        """A loop may answer with a value that it has checked to be a modest number."""
        return value

    def leave(self, push: "Push", row: "Row") -> str:
        """The statement that hands the event to a stage outside this function."""
        return f"{self.const(push)}({row.time},{row.record()});{self.skip}"

    def show_clock(self) -> None:
        """Brings the engine's clock up to date before an output reads it."""

    def source(self) -> str:
        return "\n".join(self.head + self.lines)

    def build(self) -> "Any":
        exec(self.source(), self.names)
        return self.names.pop("f")


class Row:
    """The event as code: a record in a variable, under the fields that were set since."""

    def __init__(self, writer: Writer, time: str, base: "str | None" = None) -> None:
        self.writer = writer
        self.time = time
        self.ms = ""  # code for `ts`, where that is cheaper than converting `time`
        self.base = base
        self.fields: dict[str, Value] = {}
        self.bound: list[str] = []  # other events in reach: `sent`, or a pattern's steps
        self.totals: Any = None  # a window's accumulators

    def ts(self) -> Value:
        code = self.ms or self.writer.named("millis", millis) + "(" + self.time + ")"
        return Value(code, None, self.time)

    def field(self, name: str) -> Value:
        if name in self.fields:
            return self.fields[name]
        return self.writer.field(self.base, name) if self.base else Value("None")

    def only(self, names: "list[str]") -> "Row":
        """An event at the same time that has just these of its fields."""
        row = Row(self.writer, self.time)
        row.ms = self.ms
        for name in names:
            row.fields[name] = self.field(name)
        return row

    def pairs(self) -> str:
        const = self.writer.const
        return ",".join([const(name) + ":" + value.code for name, value in self.fields.items()])

    def record(self) -> str:
        if self.base is None:
            return "{" + self.pairs() + "}"
        base = self.writer.whole(self.base)
        if not self.fields:
            return base
        return self.writer.named("joined", joined) + "(" + base + ",{" + self.pairs() + "})"

    def key(self, names: "list[str]") -> str:
        """A variable that holds the key."""
        writer = self.writer
        parts = []
        for name in names:
            code = self.field(name).code
            if name != "device":
                code = writer.named("key_of", key_of) + "(" + code + ")"
            parts.append(code)
        return writer.temp(parts[0] if len(parts) == 1 else "(" + ",".join(parts) + ")")
