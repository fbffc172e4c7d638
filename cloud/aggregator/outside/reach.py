"""What a policy may reach: checked when it is pushed, and again on each finished URL."""

import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from wellhead.cloud.aggregator.outside.errors import SourceError, missing_extra
from wellhead.cloud.language import Policy
from wellhead.cloud.model.config import Config, Host
from wellhead.cloud.model.errors import UnknownNameError
from wellhead.protocol.rows import text

MAX_SOURCES = 64  # in one policy
MAX_URL_CHARS = 8000
_SHORTEST_EVERY_MS = 100


def url_parts(template: str) -> list[str]:
    """A URL with `{field}`s in it, as [text, field, text, …]."""
    return re.split(r"\{([^{}]+)\}", template)


def fill(parts: Sequence[str], values: Mapping[str, Any]) -> str:
    """A value stays within its own segment of the path, or its own parameter."""
    url = "".join(
        quote(text(values.get(part)), safe="", errors="replace") if index % 2 else part
        for index, part in enumerate(parts)
    )
    if len(url) > MAX_URL_CHARS:
        raise SourceError("its values make the URL too long", True)
    # Escaping does not help here: servers read %2E%2E as `..` too.
    if {".", ".."} & set(map(unquote, urlsplit(url).path.split("/"))):
        raise SourceError("`.` or `..` cannot be a part of a URL's path", True)
    return url


def allowed_host(config: Config, name: str, port: int) -> Host:
    if host := config.host(name, port):
        return host
    shown = f"[{name}]" if ":" in name else name
    shown += "" if port in (80, 443) else f":{port}"
    raise SourceError(
        f"the host {shown} is not allowed; allow it with `wellhead serve --allow-host {shown}` "
        "or `allow_hosts` in wellhead.toml"
    )


def check_filter(config: Config, wanted: str) -> None:
    if refusal := config.limits.refusal(wanted, is_filter=True):
        raise SourceError(f'cannot read "{wanted}": {refusal}')
    if config.allows_reading(wanted):
        return
    if wanted.startswith(("wellhead/", "$")):
        raise SourceError(f'the topic "{wanted}" is reserved: no policy may read it')
    fixed = re.split(r"[+#]", wanted)[0]
    prefix = fixed[: fixed.find("/") + 1] or fixed
    option = f"`wellhead serve --allow-topic {prefix}` or " if prefix else ""
    raise SourceError(
        f'the topic "{wanted}" is outside the allowed prefixes; allow it with {option}'
        f'`read_topics = ["{wanted}"]` in wellhead.toml'
    )


def connection_url(config: Config, name: str) -> str:
    if name not in config.connections:
        unknown = UnknownNameError("connection", name, config.connections)
        raise SourceError(f"{unknown} (they are named under [connections] in wellhead.toml)")
    url = config.connections[name]
    if url.startswith(("postgresql://", "postgres://")) and not find_spec("psycopg"):
        raise missing_extra("PostgreSQL", "postgres")
    return url


def refusal(policy: Policy, config: Config) -> str | None:
    """Why the policy could reach something that is not allowed, whatever its values."""
    sources = [
        *(
            (f"table `{n}`", t.kind, t.args[0], t.every_ms)
            for n, t in policy.tables.items()
            if not t.is_pushed
        ),
        *(
            (f"stream `{n}`", s.kind, s.args[0], s.every_ms)
            for n, s in policy.streams.items()
            if s.kind in ("mqtt", "http")
        ),
        *(
            (f"rule `{o['rule']}`", "post", "{}".join(o["url"][::2]), None)
            for o in policy.outputs
            if o["kind"] == "post"
        ),
    ]
    if len(sources) > MAX_SOURCES:
        return f"a policy may have at most {MAX_SOURCES} outside sources and webhooks"
    for what, kind, target, every_ms in sources:
        try:
            if every_ms is not None and every_ms < _SHORTEST_EVERY_MS:
                raise SourceError(f"`every` must be at least {_SHORTEST_EVERY_MS}ms")
            if kind == "mqtt":
                check_filter(config, target)
            elif kind == "sql":
                connection_url(config, target)
            else:
                _check_url(config, target)
        except SourceError as error:
            return f"{what}: {error}"
    return None


def _check_url(config: Config, template: str) -> None:
    try:
        parts = urlsplit(template)
        if "{" in parts.netloc:
            raise SourceError("a URL's host must be fixed text: a field can come after a `/`")
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError as error:
        raise SourceError(f"this is not a URL: {error}") from None
    if parts.username is not None or not parts.hostname:
        raise SourceError("a URL needs a host, and may hold no user or password")
    allowed_host(config, parts.hostname, port)
