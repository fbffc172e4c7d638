"""Routes whose declared result is their schema, and whose JSON is written in slices."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import wraps
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from wellhead.cloud.api.bodies import LongRequest
from wellhead.cloud.model.pacing import Pacer, Steps

_PAGE_BYTES = 256 << 10
to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Json(str):
    """An item of a list that is encoded already."""


def router(tag: str, prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=_Route)


def gives(*media_types: str) -> dict[str, Any]:
    """Arguments for a route whose reply is not JSON."""
    content = {each: {"schema": {"type": "string"}} for each in media_types}
    return {"response_class": Response, "responses": {200: {"content": content}}}


class _Route(APIRoute):
    """FastAPI would check and encode a result in single calls, which hold up the loop."""

    def __init__(self, path: str, endpoint: Callable[..., Awaitable[Any]], **options: Any) -> None:
        @wraps(endpoint)
        async def reply(**arguments: Any) -> Response:
            found = await endpoint(**arguments)
            if isinstance(found, Response):
                return found
            pieces = (piece and piece.encode() for piece in _pieces(found))
            return PacedReply(pieces, "application/json", self.status_code or 200)

        super().__init__(path, reply, **options)

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle = super().get_route_handler()

        async def handle_long(request: Request) -> Response:
            return await handle(LongRequest(request.scope, request.receive))

        return handle_long


class PacedReply(Response):
    """It is made whole before any of it is sent, so an error can still be the reply."""

    def __init__(self, pieces: Iterable[Any], media_type: str, status_code: int = 200) -> None:
        super().__init__(None, status_code, media_type=media_type)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pacer: Pacer = scope["app"].state.pacer
        pages = [bytearray()]
        async for piece in pacer.each(self._pieces):
            if len(pages[-1]) >= _PAGE_BYTES:
                pages.append(bytearray())
            pages[-1] += piece
        self.headers["Content-Length"] = str(sum(map(len, pages)))
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        async for page in pacer.each(pages):
            await send(
                {
                    "type": "http.response.body",
                    "body": bytes(page),
                    "more_body": page is not pages[-1],
                }
            )


def _pieces(value: object) -> Steps[str]:
    """An iterator of `Steps` is a list. An item of a list is one piece."""
    if isinstance(value, dict):
        yield "{"
        for index, (name, item) in enumerate(list(value.items())):
            yield f"{',' if index else ''}{to_json(str(name))}:"
            yield from _pieces(item)
        yield "}"
    elif isinstance(value, list | Iterator):
        comma = ""
        yield "["
        for item in value:
            if item is None and not isinstance(value, list):
                yield None
            else:
                yield comma + (item if type(item) is Json else to_json(item))
                comma = ","
        yield "]"
    else:
        yield to_json(value)
