"""The events that wait for a step of a pattern, so arranged that few need a look. CPython only."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from wellhead.edge.engine.ranges import Box

if TYPE_CHECKING:
    from wellhead.edge.engine.hints import Entry

_SHIFTS = (12, 9, 6, 3)  # a group holds the events whose arrivals agree but for so many bits
_FEW = 8


class Held:
    """An event, with what the conditions read of it for one step."""

    __slots__ = ("box", "event", "keys")

    def __init__(self, event: "Entry", box: Box, keys: list[Any]) -> None:
        self.event = event
        self.box = box
        self.keys = keys


class _Group:
    __slots__ = ("box", "members")

    def __init__(self) -> None:
        self.members: dict[int, Any] = {}  # groups, or at the lowest level events; oldest first
        self.box: Box | None = None  # worked out when it is next needed

    def measure(self) -> Box:
        if self.box is None:
            boxes = [member.box or member.measure() for member in self.members.values()]
            if len(boxes) > 1:
                lows, highs = zip(*boxes, strict=True)
                boxes[0] = tuple(map(min, *lows)), tuple(map(max, *highs))
            self.box = boxes[0]
        return self.box


class Pool:
    """A tree in order of arrival, with a box for each branch; and the same events by their keys."""

    def __init__(self) -> None:
        self.held: dict[int, Held] = {}  # by arrival
        self._root = _Group()
        self._by_key: dict[tuple[int, Any], list[int]] = {}  # arrivals, in order

    def box(self) -> Box | None:
        return self._root.measure() if self.held else None

    def add(self, held: Held) -> None:
        arrival, group = held.event[0], self._root
        self.held[arrival] = held
        if group.box:  # every search asks for this one
            (lows, highs), (low, high) = group.box, held.box
            group.box = tuple(map(min, lows, low)), tuple(map(max, highs, high))
        for shift in _SHIFTS:
            if arrival >> shift not in group.members:
                group.members[arrival >> shift] = _Group()
            group = group.members[arrival >> shift]
            group.box = None
        group.members[arrival] = held
        for key in enumerate(held.keys):
            self._by_key.setdefault(key, []).append(arrival)

    def discard(self, arrival: int) -> None:
        held = self.held.pop(arrival, None)
        if held is None:
            return
        path = [self._root]
        for shift in _SHIFTS:
            path.append(path[-1].members[arrival >> shift])
        is_empty = True
        for group, shift in zip(reversed(path), (0, *reversed(_SHIFTS)), strict=True):
            if is_empty:
                del group.members[arrival >> shift]
            group.box, is_empty = None, not group.members
        for key in enumerate(held.keys):
            arrivals = self._by_key[key]
            del arrivals[bisect_left(arrivals, arrival)]
            if not arrivals:
                del self._by_key[key]

    def find(
        self,
        after: int,
        before: int,
        keys: list[tuple[int, Any]],
        may_hold: Callable[[Box], bool],
        newest: bool,
    ) -> Iterator[Held]:
        """The events between two arrivals whose boxes pass. Those without `keys` may be missed."""
        lists = [self._by_key.get(key, []) for key in keys]
        if len(self.held) <= _FEW:
            lists.append(list(self.held))
        if not all(lists) or not may_hold(self._root.measure()):
            return
        fewest = min(lists, key=len, default=None)
        if fewest and len(fewest) <= max(_FEW, len(self.held) // _FEW):
            places = range(bisect_left(fewest, after + 1), bisect_left(fewest, before))
            for place in reversed(places) if newest else places:
                if may_hold((held := self.held[fewest[place]]).box):
                    yield held
            return
        shifts = (*_SHIFTS, 0)
        path = [_in_order(self._root.members, newest)]
        while path:
            shift = shifts[len(path) - 1]
            for number, member in path[-1]:
                if not (after + 1) >> shift <= number <= (before - 1) >> shift:
                    continue
                if not shift:
                    if may_hold(member.box):
                        yield member
                elif len(member.members) == 1 or may_hold(member.measure()):
                    path.append(_in_order(member.members, newest))
                    break
            else:
                path.pop()


def _in_order(members: dict[int, Any], newest: bool) -> Iterator[tuple[int, Any]]:
    return reversed(members.items()) if newest else iter(members.items())
