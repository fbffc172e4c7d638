"""Serves the app's own files, under a policy that lets a page load and call nothing else."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from urllib.parse import urlsplit

from fastapi import APIRouter, HTTPException, Request, Response

_TYPES = {
    "html": "text/html",
    "js": "text/javascript",
    "css": "text/css",
    "svg": "image/svg+xml",
    "json": "application/json",
    "LICENSE": "text/plain",
}


def page_routes(broker_websocket: str | None) -> APIRouter:
    """They need no token: they hold no data."""
    routes = APIRouter(include_in_schema=False)
    package = files("wellhead.cloud.api.web")
    # Only what is listed here is ever opened, whatever a path says.
    known = dict([*_walk(package / "static", ""), *_walk(package / "vendor", "vendor/")])
    headers = {
        "Content-Security-Policy": _security_policy(broker_websocket),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",  # asked for again each time, so an upgrade shows at once
    }

    @routes.get("/app/{name:path}")
    async def file(name: str, request: Request) -> Response:
        if name not in known:
            raise HTTPException(404, "the web app has no such file")
        content = known[name].read_bytes()
        tagged = headers | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
        if request.headers.get("if-none-match") == tagged["ETag"]:
            return Response(status_code=304, headers=tagged)
        return Response(content, headers=tagged, media_type=_TYPES[name.rpartition(".")[2]])

    @routes.api_route("/", methods=["GET", "HEAD"])
    async def index(request: Request) -> Response:
        return await file("index.html", request)

    return routes


def _walk(folder: Traversable, prefix: str) -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}{entry.name}/")
        elif entry.name.rpartition(".")[2] in _TYPES:
            yield prefix + entry.name, entry


def _security_policy(broker_websocket: str | None) -> str:
    broker = urlsplit(broker_websocket or "")
    return "; ".join(
        [
            "default-src 'none'",
            *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "manifest")),
            "connect-src 'self'" + (f" {broker.scheme}://{broker.netloc}" if broker.netloc else ""),
            "base-uri 'none'",
            "form-action 'none'",
            "frame-ancestors 'none'",
            "require-trusted-types-for 'script'",  # so no text can be made into markup
        ]
    )
