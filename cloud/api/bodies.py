"""What request bodies and query strings have in common."""

import asyncio
import json.scanner
from base64 import b64decode
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Query, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

_PIECE = 1 << 20
_NOT_BASE64 = bytes(n for n in range(256) if not (bytes([n]).isalnum() or n in b"+/="))

Milliseconds = Annotated[float | None, Query(ge=-1e15, le=1e15, description="Unix milliseconds")]


class Body(BaseModel):
    """A misspelt key is an error: ignoring `canary` or `device` would change the whole fleet."""

    model_config = ConfigDict(extra="forbid")


def micros(ms: float | None) -> int | None:
    return None if ms is None else round(ms * 1000)


def _decoded(text: object) -> object:
    """In pieces, between which another thread can run. Line breaks are allowed."""
    if not isinstance(text, str):
        return text
    pieces, rest = [], b""
    for start in range(0, len(text), _PIECE):
        rest += text[start : start + _PIECE].encode().translate(None, _NOT_BASE64)
        whole = len(rest) // 4 * 4
        pieces.append(b64decode(rest[:whole]))
        rest = rest[whole:]
    if rest.strip(b"="):
        raise ValueError("this is not base64, or it is cut short")
    return b"".join(pieces)


File = Annotated[
    bytes, BeforeValidator(_decoded), WithJsonSchema({"type": "string", "format": "base64"})
]


class LongRequest(Request):
    """A draft's files may take many megabytes, so those are read on a thread."""

    async def json(self) -> Any:
        body = await self.body()
        return json.loads(body) if len(body) <= _PIECE else await asyncio.to_thread(_draft, body)


def _draft(body: bytes) -> Any:
    # The scanner in C would keep the interpreter's lock from the first byte to the last.
    decoder: Any = json.JSONDecoder()
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    found = decoder.decode(body.decode(json.detect_encoding(body), "surrogatepass"))
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # the model words the mistake
        found["files"] = {name: _decoded(text) for name, text in found["files"].items()}
    return found
