"""Passes live topics from the broker to browsers. A slow browser loses its own oldest messages."""

import asyncio
import json
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Sequence
from typing import Any, Protocol

MAX_WAITING_BYTES = 1 << 20  # about two seconds of one stream at 10 kHz
_MESSAGE_OVERHEAD_BYTES = 200
_PULSE_S = 1.0


class Connection(Protocol):
    def run(self) -> Coroutine[Any, Any, None]: ...


Connect = Callable[
    [Sequence[str], Callable[[str, bytes], None], Callable[[bool], None]], Connection
]


class _Viewer:
    def __init__(self, counters: Counter[str]) -> None:
        self.news = asyncio.Event()
        self._counters = counters
        self._waiting: deque[str] = deque()
        self._waiting_bytes = 0
        self._dropped = 0

    def add(self, event: str) -> None:
        self._waiting.append(event)
        self._waiting_bytes += len(event) + _MESSAGE_OVERHEAD_BYTES
        while self._waiting_bytes > MAX_WAITING_BYTES:
            self._waiting_bytes -= len(self._waiting.popleft()) + _MESSAGE_OVERHEAD_BYTES
            self._dropped += 1
            self._counters["not relayed: a browser is too slow"] += 1
        self.news.set()

    def take(self, connected: bool) -> str:
        state = _event("state", {"broker": connected, "dropped": self._dropped})
        text = state + "".join(self._waiting)
        self._waiting.clear()
        self._waiting_bytes = 0
        self.news.clear()
        return text


class _Feed:
    """One connection to the broker, shared by all who watch the same topics."""

    def __init__(self, connect: Connect, filters: Sequence[str]) -> None:
        self.viewers: set[_Viewer] = set()
        self.connected = False
        self.task = asyncio.create_task(connect(filters, self._receive, self._connection).run())

    def _receive(self, topic: str, payload: bytes) -> None:
        # Anyone may have published this: as a JSON string, it cannot pose as an event.
        event = _event("message", {"topic": topic, "payload": payload.decode(errors="replace")})
        for viewer in self.viewers:
            viewer.add(event)

    def _connection(self, connected: bool) -> None:
        self.connected = connected
        for viewer in self.viewers:
            viewer.news.set()


class Relay:
    """It subscribes only while somebody watches, and never on the devices' own connection."""

    def __init__(self, connect: Connect, counters: Counter[str]) -> None:
        self._connect = connect
        self._counters = counters
        self._feeds: dict[tuple[str, ...], _Feed] = {}

    async def watch(self, filters: Collection[str]) -> AsyncGenerator[str, None]:
        """Server-sent events: each `message`, and at least once a second the `state`."""
        key = tuple(sorted(set(filters)))
        if key not in self._feeds:
            self._feeds[key] = _Feed(self._connect, key)
        feed, viewer = self._feeds[key], _Viewer(self._counters)
        feed.viewers.add(viewer)
        try:
            while True:
                pulse = asyncio.get_running_loop().call_later(_PULSE_S, viewer.news.set)
                await viewer.news.wait()
                pulse.cancel()
                yield viewer.take(feed.connected)
        finally:
            feed.viewers.remove(viewer)
            if not feed.viewers:
                self._feeds.pop(key).task.cancel()


def _event(kind: str, data: dict[str, Any]) -> str:
    return f"event: {kind}\ndata: {json.dumps(data, separators=(',', ':'))}\n\n"
