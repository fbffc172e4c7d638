"""Server-sent events: responses that stay open, within bounds."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from wellhead.cloud.aggregator.service import Service
from wellhead.cloud.model.errors import UnavailableError

MAX_STREAMS = 256
STALLED_S = 30.0
_KEEP_ALIVE_S = 10
_CHECK_S = 1
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # else nginx holds events back
]


def event_stream(request: Request, service: Service, chunks: AsyncIterator[str]) -> Response:
    """The next chunk is asked for once the last is sent, so a slow client is queued nothing."""
    if len(request.app.state.streams) >= MAX_STREAMS:
        service.aggregator.state.counters["event streams refused: too many"] += 1
        raise UnavailableError(f"{MAX_STREAMS} event streams are open already")
    return _EventStream(request, service, chunks)


class _EventStream(Response):
    def __init__(self, request: Request, service: Service, chunks: AsyncIterator[str]) -> None:
        super().__init__()
        self._request = request
        self._service = service
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str) -> None:
            async with asyncio.timeout(STALLED_S):
                body = text.encode(errors="replace")
                await send({"type": "http.response.body", "body": body, "more_body": bool(text)})

        streams = self._request.app.state.streams
        streams.add(self)
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            await write("retry: 1000\n\n")
            texts = self._texts(receive)
            try:
                async for text in texts:
                    await write(text)
            finally:
                await _close(texts)
            await write("")
        except TimeoutError:
            self._service.aggregator.state.counters["event streams closed: not reading"] += 1
        finally:
            streams.discard(self)

    async def _texts(self, receive: Receive) -> AsyncIterator[str]:
        """Chunks and keep-alives, until they, the client, its token or the aggregator end."""
        left = asyncio.ensure_future(_disconnection(receive))
        stopped = asyncio.ensure_future(self._service.stopping.wait())
        coming = asyncio.ensure_future(anext(self._chunks, None))
        quiet_s = 0
        try:
            while True:
                await asyncio.wait(
                    (coming, left, stopped), timeout=_CHECK_S, return_when=asyncio.FIRST_COMPLETED
                )
                if left.done() or stopped.done() or self._request.state.is_revoked():
                    return
                if coming.done():
                    if (text := coming.result()) is None:
                        return
                    if text:
                        yield text
                        quiet_s = 0
                    coming = asyncio.ensure_future(anext(self._chunks, None))
                elif (quiet_s := quiet_s + _CHECK_S) >= _KEEP_ALIVE_S:
                    yield ":\n\n"
                    quiet_s = 0
        finally:
            for task in coming, left, stopped:
                task.cancel()
            await asyncio.gather(coming, left, stopped, return_exceptions=True)
            await _close(self._chunks)


async def _close(generator: object) -> None:
    """Run its `finally` now: it may hold a subscription."""
    if close := getattr(generator, "aclose", None):
        await close()


async def _disconnection(receive: Receive) -> None:
    with suppress(OSError):
        while (await receive())["type"] != "http.disconnect":
            pass
