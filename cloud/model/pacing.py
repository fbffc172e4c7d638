"""Long work on the event loop, done in slices so that frames and leases get their turns."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

SLICE_S = 0.002

Item = TypeVar("Item")
# Results, with None for each step that has none. Between steps the aggregator may change.
Steps = Iterator[Item | None]


def at_once(steps: Iterable[Item | None]) -> list[Item]:
    return [item for item in steps if item is not None]


class Pacer:
    """All work that shares one gets a single slice between two turns of the loop."""

    def __init__(self, ready: Callable[[], Awaitable[None]]) -> None:
        self.ready = ready  # awaited before each slice
        self._turn = asyncio.Lock()
        self._ends_s = 0.0

    async def each(self, steps: Iterable[Item | None]) -> AsyncIterator[Item]:
        await self.ready()
        for item in steps:
            if item is not None:
                yield item
            if time.perf_counter() >= self._ends_s:
                async with self._turn:
                    await asyncio.sleep(0)
                await self.ready()
                self._ends_s = time.perf_counter() + SLICE_S

    async def all(self, steps: Iterable[Item | None]) -> list[Item]:
        return [item async for item in self.each(steps)]
