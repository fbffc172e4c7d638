"""The events that a pattern holds for one key, by step, by time and by `override`. CPython only."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from itertools import count
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from wellhead.edge.engine.patterns import Match
from wellhead.edge.engine.pools import Held, Pool
from wellhead.edge.engine.ranges import Box, Conditions, Test
from wellhead.edge.engine.values import NEVER

if TYPE_CHECKING:
    from wellhead.edge.engine.hints import Entry

ARRIVAL, _TIME_AND_ARRIVAL = itemgetter(0), itemgetter(1, 0)
ALWAYS = (-NEVER, NEVER)
_PATIENCE = 32  # boxes refused for an event that arrives, since no budget covers that work


class Outline:
    """What the indexes of all keys know of the pattern."""

    def __init__(self, match: Match) -> None:
        steps = range(len(match.steps))
        self.conditions = conditions = Conditions(match)
        self.named = [step for step in steps if not match.negative >> step & 1]
        self.tests = [conditions.tests(step, len(steps)) for step in steps]
        self.pooled = list(steps)
        # For each step, the earlier ones with the tests that can be made when its event arrives.
        self.earlier: list[list[tuple[int, list[Test]]]] = [[] for _ in steps]
        if match.spec["ordered"]:
            for index, step in enumerate(self.named):
                self.earlier[step] = [(s, conditions.tests(s, step)) for s in self.named[:index]]
            if steps[-1] in self.named and match.counts[-1] == 1 and not match.spec.get("deferred"):
                self.pooled.pop()  # an event serves the last step on arrival, or never

    def describe(self, step: int, event: "Entry") -> Held:
        return Held(event, self.conditions.box(step, event), self.conditions.keys(step, event))


class Waiting:
    """The index of one key's events."""

    def __init__(self, outline: Outline, events: "list[Entry]", overrides: bool) -> None:
        self.outline = outline
        self.pools = [Pool() for _ in outline.tests]
        self.by_time: list[Entry] = []
        self.spent: dict[int, Entry] = {}  # events that can serve no step any more
        # By the value of `override`, the events that may yet be replaced.
        self.rivals: dict[Any, dict[int, Entry]] | None = {} if overrides else None
        for event in events:
            self.add(event)

    def add(self, event: "Entry") -> None:
        insort(self.by_time, event, key=_TIME_AND_ARRIVAL)
        if not event[3]:
            self.spent[event[0]] = event
        elif self.rivals is not None:
            self.rivals.setdefault(event[4], {})[event[0]] = event
        for step in self.outline.pooled:
            if event[3] >> step & 1:
                held = self.outline.describe(step, event)
                if self._can_follow(step, held):
                    self.pools[step].add(held)

    def _can_follow(self, step: int, held: Held) -> bool:
        """Earlier steps only lose events, so one that has none to follow now never will."""
        earlier, refusals = self.outline.earlier[step], count(1)

        def gives_up() -> bool:
            return next(refusals) > _PATIENCE

        return all(self.pools[other].held for other, _ in earlier) and all(
            any(self.find(other, 0, held.event[0], {step: held}, tests, ALWAYS, True, gives_up))
            for other, tests in earlier
        )

    def update(self, event: "Entry") -> None:
        """The event has been used up, or replaced for some steps."""
        for step in self.outline.named:
            if not event[3] >> step & 1:
                self.pools[step].discard(event[0])
        if not event[3]:
            self.spent[event[0]] = event
        if not any(event[3] >> step & 1 for step in self.outline.named):
            self._retire(event)

    def remove(self, event: "Entry") -> None:
        del self.by_time[bisect_left(self.by_time, (event[1], event[0]), key=_TIME_AND_ARRIVAL)]
        self.spent.pop(event[0], None)
        self._retire(event)
        for pool in self.pools:
            pool.discard(event[0])

    def _retire(self, event: "Entry") -> None:
        if self.rivals and event[4] in self.rivals:
            self.rivals[event[4]].pop(event[0], None)
            if not self.rivals[event[4]]:
                del self.rivals[event[4]]

    def count_before(self, t: int) -> int:
        return bisect_left(self.by_time, t, key=itemgetter(1))

    def find(
        self,
        step: int,
        after: int,
        before: int,
        known: dict[int, Held],
        tests: list[Test],
        times: tuple[int, int],
        newest: bool,
        on_refusal: Callable[[], bool | None] | None = None,
    ) -> Iterator[Held]:
        """The events that may serve a step, given those that are `known` to serve others.

        `on_refusal` is told of each box that fails a test, and may answer True to let it pass.
        """
        boxes: list[Any] = [None] * len(self.pools)
        for other in self.outline.named if tests else ():
            boxes[other] = known[other].box if other in known else self.pools[other].box()
        start, end = times

        def may_hold(box: Box) -> bool:
            if box[1][0] < start or box[0][0] >= end:
                return False
            boxes[step] = box
            for test in tests:
                if not test(boxes):
                    return bool(on_refusal and on_refusal())
            return True

        links = self.outline.conditions.links[step]
        keys = [(own, known[other].keys[its]) for own, (other, its) in links if other in known]
        return self.pools[step].find(after, before, keys, may_hold, newest)
