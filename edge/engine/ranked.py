"""A sorted list that takes, removes and finds an item in logarithmic time. CPython only."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

BLOCK = 512  # a block is split at twice this length


class Ranked:
    """Equal items, such as 1 and 1.0, stay in order of arrival, as `sorted` leaves them.

    The items lie in short blocks, so that a change moves few of them. A Fenwick tree of the blocks'
    lengths finds the block that holds a rank.
    """

    def __init__(self, items: Iterable[Any]) -> None:
        ordered = sorted(items)
        self.size = len(ordered)
        self._blocks = _cut(ordered)
        self._survey()

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._blocks)

    def at(self, rank: int) -> Any:
        lengths, number = self._lengths, 0
        step = len(lengths) >> 1
        while step:
            if lengths[number + step] <= rank:
                number += step
                rank -= lengths[number]
            step >>= 1
        return self._blocks[number][rank]

    def add(self, item: Any) -> None:
        self.size += 1
        if not self._blocks:
            self._blocks.append([item])
            self._survey()
            return
        number = bisect_right(self._lasts, item, 0, len(self._lasts) - 1)
        block = self._blocks[number]
        insort(block, item)
        if len(block) < 2 * BLOCK:
            self._changed(number, 1)
        else:
            self._blocks[number : number + 1] = _cut(block)
            self._survey()

    def remove(self, item: Any) -> None:
        """Removes the oldest item that is equal to this one. There must be one."""
        self.size -= 1
        number = bisect_left(self._lasts, item)
        block = self._blocks[number]
        del block[bisect_left(block, item)]
        if block:
            self._changed(number, -1)
        else:
            del self._blocks[number]
            self._survey()

    def _changed(self, number: int, by: int) -> None:
        self._lasts[number] = self._blocks[number][-1]
        lengths, node = self._lengths, number + 1
        while node < len(lengths):
            lengths[node] += by
            node += node & -node

    def _survey(self) -> None:
        if len(self._blocks) > 4 * (self.size // BLOCK + 1):  # most are nearly empty
            self._blocks = _cut(list(self))
        self._lasts = [block[-1] for block in self._blocks]
        lengths = self._lengths = [0] * (1 << (len(self._blocks) - 1).bit_length())
        for node, block in zip(range(1, len(lengths)), self._blocks, strict=False):
            lengths[node] = len(block)
        for node in range(1, len(lengths)):
            if (parent := node + (node & -node)) < len(lengths):
                lengths[parent] += lengths[node]


def _cut(items: list[Any]) -> list[list[Any]]:
    return [items[first : first + BLOCK] for first in range(0, len(items), BLOCK)]
