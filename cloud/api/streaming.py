"""Server-sent events: responses that stay open, within bounds."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Receive, Scope, Send

from wellhead.cloud.aggregator.service import Service
from wellhead.cloud.model.errors import UnavailableError

MAX_STREAMS = 256
STALLED_S = 30.0
_KEEP_ALIVE_S = 10


def event(data: str | None = None, kind: str | None = None, position: int | None = None) -> str:
    number = None if position is None else str(position)
    return ServerSentEvent(data, event=kind, id=number, sep="\n").encode().decode()


class EventStream(EventSourceResponse):
    """The next chunk is asked for once the last is sent, so a slow client is queued nothing."""

    def __init__(
        self, request: Request, service: Service, chunks: AsyncGenerator[str, None]
    ) -> None:
        self._request, self._service = request, service
        self._counters = service.aggregator.state.counters
        self._open: set[EventStream] = request.app.state.streams
        if len(self._open) >= MAX_STREAMS:
            self._counters["event streams refused: too many"] += 1
            raise UnavailableError(f"{MAX_STREAMS} event streams are open already")
        super().__init__(
            self._while_allowed(chunks),
            headers={"Cache-Control": "no-store"},
            ping=_KEEP_ALIVE_S,
            sep="\n",
            send_timeout=STALLED_S,
        )
        self._open.add(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except* TimeoutError:
            self._counters["event streams closed: not reading"] += 1
        finally:
            self._open.discard(self)

    async def _while_allowed(
        self, chunks: AsyncGenerator[str, None]
    ) -> AsyncGenerator[bytes, None]:
        """`chunks` must give something, if only an empty text, at least once a second."""
        yield ServerSentEvent(retry=1000, sep="\n").encode()
        async with aclosing(chunks):
            async for chunk in chunks:
                if self._service.stopping.is_set() or self._request.state.is_revoked():
                    return
                if chunk:
                    yield chunk.encode(errors="replace")
