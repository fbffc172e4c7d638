"""The search for a pattern's candidates among the events that a key holds.

A pattern is a row of slots, one for each event that it needs. The search fills them in order,
trying events oldest first (or newest first), so it meets candidates in the order that `first` and
`last` mean. It works within a budget: a search that is cut short is counted.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.hints import Entry
    from wellhead.edge.engine.patterns import Match

BUDGET = 100_000  # events tried, for one event that arrives or one window that closes
MAX_FOUND = 10_000
_WHERE, LINKED = 1, 3  # in the stage's `code`


class Search:
    def __init__(self, match: "Match", events: "list[Entry]", held: "list[Entry]", t: int) -> None:
        self._match = match
        self._events = events
        self._held = held  # a `no` looks at these, used up or not
        self._t = t
        self._budget = BUDGET
        self._ordered = match.spec["ordered"]
        self._slots = [
            index
            for index, step in enumerate(match.steps)
            if not step.get("no")
            for _ in range(match.counts[index])
        ]

    def around(self, event: "Entry", first: bool, newest: bool, every: bool) -> "list[Any]":
        """The candidates in which `event` is the last to arrive, or if `first` the first."""
        slots = self._slots
        if first or self._ordered:
            pins = [0 if first else len(slots) - 1]
        else:
            pins = [i for i in range(len(slots)) if slots[i + 1 : i + 2] != slots[i : i + 1]]
        found = []
        for pin in pins:
            if event[3] >> slots[pin] & 1:
                found += self._find(pin, event, newest, every)
        found.sort(key=lambda steps: [e[0] for step in steps for e in step], reverse=newest)
        return found if every else found[:1]

    def anywhere(self, newest: bool, every: bool) -> "list[Any]":
        return self._find(-1, [], newest, every)

    def _choices(self, pin: int, pinned: "Entry") -> "list[list[Entry]] | None":
        """For each slot, the events that leave room for the slots after it."""
        slots = self._slots
        choices: list[list[Entry]] = [[]] * len(slots)
        for slot in range(len(slots) - 1, -1, -1):
            bit = 1 << slots[slot]
            events = [pinned]
            if slot != pin:
                events = [e for e in self._events if e[3] & bit and e is not pinned]
            if slot + 1 < len(slots) and self._follows(slot + 1):
                latest = choices[slot + 1][-1][0]
                events = [e for e in events if e[0] < latest]
            if not events:
                return None
            choices[slot] = events
        return choices

    def _follows(self, slot: int) -> bool:
        """Whether the slot's event must arrive after that of the slot before."""
        return bool(slot and (self._ordered or self._slots[slot] == self._slots[slot - 1]))

    def _find(self, pin: int, pinned: "Entry", newest: bool, every: bool) -> "list[Any]":
        choices = self._choices(pin, pinned)
        if choices is None:
            return []
        slots = self._slots
        steps: list[list[Entry]] = [[] for _ in self._match.steps]
        chosen: list[Entry] = []
        found: list[Any] = []
        trying = [self._options(choices, chosen, newest)]
        while trying:
            if len(chosen) == len(trying):
                chosen.pop()
                steps[slots[len(chosen)]].pop()
            for event in trying[-1]:
                self._budget -= 1
                if self._budget < 0 or len(found) >= MAX_FOUND:
                    engine, rule = self._match.engine, self._match.piece.rule
                    engine.count("searches_cut:" + rule)
                    engine.lose(rule, engine.lane.now)
                    return found
                if self._fits(event, chosen, steps):
                    break
            else:
                trying.pop()
                continue
            steps[slots[len(chosen)]].append(event)
            chosen.append(event)
            if len(chosen) < len(slots):
                trying.append(self._options(choices, chosen, newest))
            elif self._complete(chosen, steps):
                found.append([list(step) for step in steps])
                if not every:
                    break
        return found

    def _options(self, choices: "list[list[Entry]]", chosen: "list[Entry]", newest: bool) -> "Any":
        events = choices[len(chosen)]
        low, high = 0, len(events) if self._follows(len(chosen)) else 0
        while low < high:  # the first that arrived after the event of the slot before
            middle = (low + high) // 2
            low, high = (middle + 1, high) if events[middle][0] <= chosen[-1][0] else (low, middle)
        order = range(len(events) - 1, low - 1, -1) if newest else range(low, len(events))
        return (events[index] for index in order)

    def _fits(self, event: "Entry", chosen: "list[Entry]", steps: "list[list[Entry]]") -> bool:
        match = self._match
        for other in chosen:
            if other is event or abs(other[1] - event[1]) >= match.span:
                return False
        step = self._slots[len(chosen)]
        linked = match.code[LINKED + step]
        if linked and not linked(event[1], event[2], steps):
            return False
        previous = self._slots[len(chosen) - 1] if chosen else step
        for no in range(previous + 1, step if self._ordered else 0):
            if self._forbidden(no, chosen[-1][0], event[0], None, steps):
                return False
        return True

    def _complete(self, chosen: "list[Entry]", steps: "list[list[Entry]]") -> bool:
        match = self._match
        for no in range(self._slots[-1] + 1, len(steps)):
            if self._forbidden(no, chosen[-1][0], self._held[-1][0] + 1, self._t, steps):
                return False
        where = match.code[_WHERE]
        return not where or bool(where(self._t, chosen[0][2], steps))

    def _forbidden(self, no: int, after: int, before: int, until: "Any", steps: "Any") -> bool:
        linked = self._match.code[LINKED + no]
        self._budget -= len(self._held) // 16
        for e in self._held:
            between = after < e[0] < before and e[3] >> no & 1 and (until is None or e[1] < until)
            if between and (not linked or linked(e[1], e[2], steps)):
                return True
        return False
