"""What a pattern's conditions can come to, for whole groups of events at once. CPython only.

The parts of a condition that read one step alone, such as `a.v * 2`, are that step's *terms*. A
group of events has a *box*: the least and the greatest value of each term, and of time. Interval
arithmetic on boxes shows when a condition cannot hold for any event of the group. It may say
"perhaps" wrongly but never "no", and the search still tests each event that is left.
"""

from collections.abc import Callable, Iterator
from math import inf
from operator import add, mul, sub, truediv
from typing import TYPE_CHECKING, Any

from wellhead.edge.engine.expressions import Code
from wellhead.edge.engine.operators import Operators
from wellhead.edge.engine.values import spelled
from wellhead.edge.engine.writer import Row, Writer

if TYPE_CHECKING:
    from wellhead.edge.engine.hints import Entry, Expression
    from wellhead.edge.engine.stage import Stage

Range = tuple[Any, Any]
Box = tuple[tuple[Any, ...], tuple[Any, ...]]  # the least values and the greatest; time is first
Boxes = list[Any]  # one for each step
Test = Callable[[Boxes], bool]
Term = tuple[int, int]  # a step, and a position among its terms

_NULL, _ANYTHING = (inf, -inf), (-inf, inf)
_EXACT = 1 << 50  # up to here, integers and floats round alike
_ARITHMETIC = {"+": add, "-": sub, "*": mul, "/": truediv}
_ORDERINGS = ("<", "<=", ">", ">=")
_PURE = {*_ARITHMETIC, *_ORDERINGS, "==", "!=", "%", "and", "or", "not", "if", "??", "in"}
_PURE |= {"index", "list", "call", "of"}
_MOST_EQUALITIES = 32  # following them from step to step takes cubic time
_OUTSIDE = -1  # in the place of a step, for what can change while an event is held


class Conditions:
    def __init__(self, stage: "Stage") -> None:
        self._stage = stage
        steps = stage.spec["steps"]
        self._operators = Operators({})  # wrong types are for the search to count
        self._terms: list[list[Any]] = [[] for _ in steps]  # (function, what makes it a range)
        self._keys: list[list[Any]] = [[] for _ in steps]
        self._known: dict[str, Term] = {}
        self._tests: list[tuple[set[int], Test]] = []
        self._equal: list[tuple[Term, Term]] = []
        self._absent = {step for step, spec in enumerate(steps) if spec.get("no")}
        conditions = [(step, spec.get("linked")) for step, spec in enumerate(steps)]
        for own, condition in [*conditions, (_OUTSIDE, stage.spec.get("where"))]:
            for part in _conjuncts(condition):
                self._add(part, own)
        # For each step: (position of its key, a term of another step that must equal it)
        self.links = [self._links(step) for step in range(len(steps))]

    def box(self, step: int, event: "Entry") -> Box:
        ranges = [as_range(term(event)) for term, as_range in self._terms[step]]
        lows, highs = zip((event[1], event[1]), *ranges, strict=True)
        return lows, highs

    def keys(self, step: int, event: "Entry") -> list[Any]:
        """Values that `==` finds equal have the same key. So do a few that it does not."""
        return [_key(term(event)) for term in self._keys[step]]

    def tests(self, step: int, last: int) -> list[Test]:
        """Those that an event must pass to serve the step, which read no step after `last`."""
        others = self._absent - {step}  # the condition of a `no` need not hold for a match
        return [
            test
            for steps, test in self._tests
            if step in steps and max(steps) <= last and others.isdisjoint(steps)
        ]

    def _add(self, node: "Expression", own: int) -> None:
        if test := self._test(node, own):
            steps = (self._reads(node, own) | {own}) - {_OUTSIDE}
            self._tests.append((steps, test))
        if node[0] == "==" and len(self._equal) < _MOST_EQUALITIES:
            a, b = (self._step_of(side, own) for side in node[1:])
            if a is not None and b is not None and a != b:
                self._equal.append((self._term(node[1], a), self._term(node[2], b)))

    def _links(self, step: int) -> list[tuple[int, Term]]:
        """If `c.id == b.id` and `b.id == a.id`, then `c` also tells which `a` to look for."""
        others = self._absent - {step}
        pairs = [{a, b} for a, b in self._equal if others.isdisjoint((a[0], b[0]))]
        links = []
        for position in range(len(self._keys[step])):
            same = {(step, position)}
            for _ in pairs:
                same.update(*[pair for pair in pairs if pair & same])
            links += [(position, term) for term in sorted(same) if term[0] != step]
        return links

    def _reads(self, node: "Expression", own: int) -> set[int]:
        operation = node[0]
        if operation == "bound":
            return {node[1]}
        if operation in ("field", "ts"):
            return {own}
        if operation == "param":
            return (
                {_OUTSIDE} if node[1] in self._stage.engine.values.get("overridden", ()) else set()
            )
        if operation == "const":
            return set()
        if operation not in _PURE:
            return {_OUTSIDE}
        return set().union(*[self._reads(part, own) for part in node[1:] if type(part) is list])

    def _step_of(self, node: "Expression", own: int) -> int | None:
        """The step of which this is a term."""
        steps = self._reads(node, own)
        return steps.pop() if len(steps) == 1 and _OUTSIDE not in steps else None

    def _compile(self, node: "Expression", as_condition: bool = False) -> tuple[Any, bool]:
        """A function of an event, and whether it gives a time."""
        writer = Writer("e")
        row = Row(writer, "e[1]", "e[2]")
        row.bound = ["e"] * len(self._terms)
        code = Code(self._stage, row)
        value = None if as_condition else code.value(node)
        writer.line("return " + (value.code if value else code.holds(node)))
        writer.named("O", self._operators)
        return writer.build(), bool(value and value.micros)

    def _term(self, node: "Expression", step: int, as_range: Any = None) -> Term:
        """Without `as_range` the term is a key."""
        name = repr((node, step, as_range))
        if name not in self._known:
            function, is_time = self._compile(node, as_range is _truth)
            if is_time and as_range:
                as_range = _time if as_range is _number else _no_spelling
            terms = self._terms[step] if as_range else self._keys[step]
            terms.append((function, as_range) if as_range else function)
            self._known[name] = step, len(terms) - (not as_range)
        return self._known[name]

    def _read(self, node: "Expression", step: int, as_range: Any) -> Callable[[Boxes], Range]:
        position = self._term(node, step, as_range)[1]
        return lambda boxes: (boxes[step][0][position], boxes[step][1][position])

    def _test(self, node: "Expression", own: int) -> Test | None:
        """Whether the condition may hold. None if boxes cannot tell."""
        operation = node[0]
        if (step := self._step_of(node, own)) is not None:
            truth = self._read(node, step, _truth)
            return lambda boxes: bool(truth(boxes)[1])
        if operation in ("and", "or"):
            left, right = self._test(node[1], own), self._test(node[2], own)
            if not left or not right:
                return (left or right) if operation == "and" else None
            if operation == "and":
                return lambda boxes: left(boxes) and right(boxes)
            return lambda boxes: left(boxes) or right(boxes)
        if operation == "!=":
            return self._unequal(node, own)
        if operation not in _ORDERINGS:
            return None
        a, b = self._range(node[1], own), self._range(node[2], own)
        if not a or not b or not self._reads(node, own):
            return None
        less, more = (a, b) if operation[0] == "<" else (b, a)
        if len(operation) == 2:
            return lambda boxes: bool(less(boxes)[0] <= more(boxes)[1])
        return lambda boxes: bool(less(boxes)[0] < more(boxes)[1])

    def _unequal(self, node: "Expression", own: int) -> Test | None:
        left, right = (self._step_of(side, own) for side in node[1:])
        if left is None or right is None:
            return None
        a, b = self._read(node[1], left, _spelling), self._read(node[2], right, _spelling)
        return lambda boxes: len({*a(boxes), *b(boxes)}) > 1

    def _range(self, node: "Expression", own: int) -> Callable[[Boxes], Range] | None:
        if not self._reads(node, own):
            constant = _number(self._compile(node)[0](None))
            return lambda _: constant
        if (step := self._step_of(node, own)) is not None:
            return self._read(node, step, _number)
        if node[:2] == ["call", "abs"] and (inner := self._range(node[2], own)):
            return lambda boxes: _absolute(inner(boxes))
        if operate := _ARITHMETIC.get(node[0]):
            a, b = self._range(node[1], own), self._range(node[2], own)
            if a and b:
                return lambda boxes: _combined(operate, a(boxes), b(boxes))
        return None


def _conjuncts(node: "Expression | None") -> Iterator["Expression"]:
    todo = [node] if node else []
    while todo:
        part = todo.pop()
        if part[0] == "and":
            todo += part[1:]
        else:
            yield part


def _number(value: Any) -> Range:
    if type(value) is float or type(value) is int:
        return value, value
    return _NULL if value is None else _ANYTHING  # two texts have an order of their own


def _time(ms: Any) -> Range:
    """The engine subtracts times as integers, which floats of milliseconds only come close to."""
    slack = 1 + abs(ms) / _EXACT
    return ms - slack, ms + slack


def _truth(holds: Any) -> Range:
    return bool(holds), bool(holds)


def _spelling(value: Any) -> Range:
    text = repr(value)
    return text, text


def _no_spelling(_: Any) -> Range:
    """Two times can differ by less than their floats show."""
    return "", "~"


def _key(value: Any) -> Any:
    if type(value) is str:
        number = spelled(value)
        return value if number is None else number
    return () if type(value) is list or type(value) is dict else value


def _absolute(a: Range) -> Range:
    return a if a[0] > a[1] else (max(a[0], -a[1], 0), max(-a[0], a[1]))


def _combined(operate: Any, a: Range, b: Range) -> Range:
    """Rounding keeps order, so the extremes are at the corners."""
    if a[0] > a[1] or b[0] > b[1]:
        return _NULL
    if max(-a[0], a[1], -b[0], b[1]) > _EXACT or (operate is truediv and b[0] <= 0 <= b[1]):
        return _ANYTHING
    corners = operate(a[0], b[0]), operate(a[0], b[1]), operate(a[1], b[0]), operate(a[1], b[1])
    low, high = min(corners), max(corners)
    return (low, high) if max(-low, high) <= _EXACT else _ANYTHING
