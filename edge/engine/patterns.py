"""`match`: patterns of events within a time.

Candidates are never stored. A key keeps only its recent events, and when one could complete a
candidate, `candidates.Search` looks for it. So memory grows with the events, not with their
combinations.
"""

from wellhead.edge.engine.candidates import LINKED, Search
from wellhead.edge.engine.stage import Stage
from wellhead.edge.engine.values import key_of
from wellhead.protocol.plan import MAX_OVERLAP, PlanError
from wellhead.protocol.platform import ON_BOARD

if not ON_BOARD:
    from wellhead.edge.engine.accumulators import Closed, Totals
    from wellhead.edge.engine.expressions import Code, compile_function
    from wellhead.edge.engine.writer import Row, Value, Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from wellhead.edge.engine.hints import Entry, Expression, Record

MAX_WAITING = 10_000  # events for each key
_MAX_SLOTS = 1000
_OVERRIDE = 2


def write(code: Code, node: "Expression") -> "Value":
    """["over", step, totals, summary]: an aggregate over the events of one step."""
    writer = Writer("t,m")
    totals = Totals(code.stage, node[2], 0)
    row = _write_row(code.stage, writer, "e[1]", None)
    writer.line(f"a=[{totals.initial(row)}]")
    events = f"m[{writer.const(node[1])}]"
    writer.line(f"for e in {events}:")
    writer.indent = "  "
    row.bound[node[1]] = "e"
    row.base = "e[2]"
    totals.add(row, "a", totals.inputs(row))
    writer.indent = " "
    row = _write_row(code.stage, writer, "t", events + "[0][2]")
    row.totals = Closed(totals.places("a"), events + "[0][1]", "t")
    writer.line("return " + Code(code.stage, row).value(node[3]).code)
    return Value(f"{code.writer.const(code.stage.engine.define(writer))}({code.row.time},m)")


def _write_row(stage: Stage, writer: "Writer", time: str, base: "str | None") -> "Row":
    row = Row(writer, time, base)
    row.bound = [f"m[{index}][-1]" for index in range(len(stage.spec["steps"]))]
    return row


class Match(Stage):
    """An entry is [used, arrivals, events, {window start: matched}, the last window closed].

    An event is [arrival, time, record, bits of the steps it may serve, override, awaits the clock,
    the time up to which windows had closed when it came].
    """

    times = None

    def prepare(self) -> None:
        spec = self.spec
        self.span = self.amount("span")
        self.hop = self.amount("every") if "every" in spec else 0
        self.steps = spec["steps"]
        self.counts = [self.engine.program.amount(step["count"]) for step in self.steps]
        named = [n for n, step in zip(self.counts, self.steps) if not step.get("no")]
        if min(named) < 1 or sum(named) > _MAX_SLOTS:
            raise PlanError(f"a pattern needs 1 to {_MAX_SLOTS} events, in {self.piece.rule}")
        if self.hop and self.span > self.hop * MAX_OVERLAP:
            raise PlanError(f"more than {MAX_OVERLAP} windows overlap in {self.piece.rule}")
        self.negative = sum(1 << i for i, step in enumerate(self.steps) if step.get("no"))
        self._awaits = bool(self.steps[-1].get("no"))

    def write_code(self) -> "list[Any]":
        """The result, `where`, `override`, then each step's `linked` and `own` conditions."""
        spec = self.spec
        writer = Writer("t,e,m")
        row = _write_row(self, writer, "t", "e")
        writer.line("return " + Code(self, row).fields(spec["fields"], row.only(self.key)).record())
        code = [self.engine.define(writer), self._write_condition(spec.get("where"))]
        code.append(compile_function(self, spec["override"]) if spec.get("override") else None)
        code += [self._write_condition(step.get("linked")) for step in self.steps]
        return code + [compile_function(self, step["own"], True) for step in self.steps]

    def _write_condition(self, condition: "Expression | None") -> "Any":
        if condition is None:
            return None
        writer = Writer("t,e,m")
        writer.line("return " + Code(self, _write_row(self, writer, "t", "e")).holds(condition))
        return self.engine.define(writer)

    def push(self, t: int, record: "Record") -> None:
        bits = 0
        for index, own in enumerate(self.code[LINKED + len(self.steps) :]):
            if own(t, record):
                bits |= 1 << index
        if self.hop:
            starts, closed = self._windows(t), self.passed() - self.span
            if starts and starts[0] <= closed:
                self.engine.count("late")
            if not starts or starts[-1] <= closed:
                bits &= self.negative
        if not bits:
            return
        key = self.key_of(record)
        entry = self.entry(key) or self.admit(key, [1, 0, [], {}, None])
        entry[1] += 1
        event = [entry[1], t, record, bits, None, self._awaits and bool(bits & 1), self.passed()]
        if self.code[_OVERRIDE]:
            event[4] = key_of(self.code[_OVERRIDE](t, record))
        self._hold(key, entry, event)
        completes = bits & ~self.negative
        if self.spec["ordered"]:
            completes = bits >> (len(self.steps) - 1)
        if completes and not self._awaits and not self.spec.get("deferred"):
            self._report(entry, event, t, self.clock() - self.span)
        self.wake(key, self._due(entry, event))

    def _hold(self, key: "Any", entry: "Entry", event: "Entry") -> None:
        events = entry[2]
        if self.code[_OVERRIDE]:
            for other in events:
                if other[4] == event[4]:
                    other[3] &= ~event[3] | self.negative
        events.append(event)
        if len(events) > min(self.capacity, MAX_WAITING):
            self.drop()
            del events[0]

    def _windows(self, t: int) -> "list[int]":
        """The starts of the windows that hold `t`, oldest first."""
        first = ((t - self.span) // self.hop + 1) * self.hop
        return [first + index * self.hop for index in range((t - first) // self.hop + 1)]

    def _report(self, entry: "Entry", event: "Entry", t: int, horizon: "int | None") -> None:
        """Reports the candidates that `event` completes, or starts if the clock completes them."""
        pick = self.spec["pick"]
        once = self.spec.get("once")
        for start in self._windows(event[1]) if self.hop else [None]:
            if start is not None and (start in entry[3] or start + self.span <= event[6]):
                continue
            search = self._search(entry, event, t, horizon, start)
            found = search.around(event, self._awaits, pick == "last", pick == "each" and not once)
            if found and once:
                entry[3][start] = True
            self._take(found, t)

    def _search(
        self, entry: "Entry", event: "Any", t: int, horizon: "int | None", start: "int | None"
    ) -> Search:
        """Among the events after `horizon` in the window from `start`, where those are given."""
        inside = held = entry[2]
        if horizon is not None:
            inside = held = [e for e in held if e[1] > horizon or e is event]
        if start is not None:
            end = start + self.span
            inside = [e for e in held if start <= e[1] < end and (not event or e[6] < end)]
        return Search(self, inside, held, t)

    def _take(self, found: "list[Any]", t: int) -> None:
        for steps in found:
            if not self.spec.get("reuse"):
                for event in [event for step in steps for event in step]:
                    event[3] &= self.negative
            self.emit(t, self.code[0](t, steps[0][0][2], steps))

    def _due(self, entry: "Entry", event: "Entry") -> int:
        """When the clock next matters to an event."""
        if self.spec.get("deferred"):
            closed = self.passed() if entry[4] is None else max(entry[4], self.passed())
            for start in self._windows(event[1]):
                if start + self.span > closed:
                    return start + self.span
        return int(event[1] + self.span)

    def deadline(self, key: "Any", entry: "Entry") -> "int | None":
        if not entry[2]:
            return None
        if self._awaits or self.spec.get("deferred"):
            return min([self._due(entry, event) for event in entry[2]])
        # Old events are only in the way, so they are cleared a few at a time.
        return int(min([event[1] for event in entry[2]]) + self.span + self.span // 8)

    def holds_back(self, key: "Any", entry: "Entry") -> bool:
        if not self.spec.get("deferred"):
            return False
        closed = self.passed() if entry[4] is None else entry[4]
        times = [event[1] for event in entry[2] if event[3] & ~self.negative]
        return any(t // self.hop * self.hop + self.span > max(closed, t) for t in times)

    def fire(self, key: "Any", entry: "Entry", t: int) -> None:
        if self.spec.get("deferred"):
            if t > self.passed() and (t - self.span) % self.hop == 0:
                self._close(entry, t)
            entry[4] = t if entry[4] is None else max(t, entry[4])
        for event in self._expire(entry, t):
            if event[5]:
                event[5] = False
                self._report(entry, event, event[1] + self.span, None)
        over = t - self.span * (2 if self._awaits else 1)
        entry[3] = {start: True for start in entry[3] if start > over}
        if not entry[2] and not entry[3]:
            del self.state()[key]

    def _expire(self, entry: "Entry", t: int) -> "Iterator[Entry]":
        """Yields the events whose time is up, then lets go of them and of those that are used."""
        for event in entry[2]:
            if event[1] + self.span <= t:
                yield event
        entry[2] = [event for event in entry[2] if event[3] and event[1] + self.span > t]

    def _close(self, entry: "Entry", end: int) -> None:
        search = self._search(entry, None, end, None, end - self.span)
        once = self.spec.get("once")
        every = self.spec.get("reuse") and not once
        while True:
            found = search.anywhere(self.spec["pick"] == "last", bool(every))
            self._take(found, end)
            if once or every or not found:
                return
