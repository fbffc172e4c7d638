"""`wellhead.toml`: the aggregator's settings, and what policies may reach."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from wellhead.cloud.model.errors import RefusedError, check_format
from wellhead.cloud.model.shards import parse_shards

FORMAT = 1
_RESERVED_TOPICS = ("wellhead/", "$")
_NOT_IN_TOPICS = re.compile(r"[+#\x00-\x1f\x7f-\x9f]")
_HOST = re.compile(r"((?:\*\.)?[\w.\-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?")
_HEADER = re.compile(r"[\w\-]+: [!-~]([ -~]*[!-~])?", re.ASCII)
_WEBSOCKET = re.compile(r"wss?://([\w.\-]+|\[[0-9a-fA-F:.]+\])(:\d+)?(/[\w./\-]*)?", re.ASCII)
_POSTGRES = ("postgresql://", "postgres://")

TEMPLATE = """\
# Settings of this Wellhead aggregator. Restart `wellhead serve` after a change.
format = 1

# Your own MQTT broker, in place of the embedded one.
# broker = "mqtt://HOST:1883"

# Policies may publish and read under `live/`, and under these prefixes.
allow_topics = []

# Topics that policies may only read, such as "tele/#" or "+/status/#".
read_topics = []

# The hosts that policies may call: "HOST", "HOST:PORT" or "*.DOMAIN".
allow_hosts = []

# The time zone of other people's payloads whose times name none. Default: UTC.
# zone = "Europe/Berlin"

# Python modules that add functions and stages to the language.
plugins = []

# How long a fleet-wide stage waits for a slow device.
wait_ms = 5000

# The most stored rows a second that are repeated on MQTT; 0 for none.
mqtt_rows = 1000

# Where browsers reach the broker's WebSocket listener, to read live detail straight from it.
# broker_websocket = "ws://HOST:9001"

# Past one machine: this aggregator's share of the devices, a PostgreSQL database that gets the
# stored rows too, and the folder through which Flink gets the events of fleet-wide rules.
# shards = "0-31"
# store = "postgresql://wellhead:PASSWORD@HOST/wellhead"
# cluster = "/mnt/shared/wellhead"

# Databases that `sql` tables may read.
# [connections]
# plant = "postgresql://reader:PASSWORD@HOST/plant"
# orders = "sqlite:///orders.db"

# A host's limits and secrets. A host that is named here is allowed.
# [hosts."api.example.com"]
# rate = 5
# headers = { Authorization = "Bearer TOKEN" }

# Announce stored rules to Home Assistant.
# [home_assistant]
# prefix = "homeassistant"
"""


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        # The text may hold a password, so the error does not quote it.
        wrong = RefusedError("a broker's address looks like mqtt://HOST:PORT or mqtts://HOST:PORT")
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = parts.port
        except ValueError:
            raise wrong from None
        if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.path.strip("/"):
            raise wrong
        tls = parts.scheme == "mqtts"
        return cls(
            parts.hostname,
            port or (8883 if tls else 1883),
            tls,
            parts.username and unquote(parts.username),
            parts.password and unquote(parts.password),
        )

    def __str__(self) -> str:
        """Without the aggregator's own name and password."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


@dataclass(frozen=True)
class Host:
    """How one HTTP host is called."""

    rate: float = 20.0  # requests a second
    connections: int = 32
    timeout_s: float = 65.0
    max_bytes: int = 16 << 20
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name in ("rate", "connections", "timeout_s", "max_bytes"):
            if not 0 < getattr(self, name) < 1 << 31:
                raise RefusedError(f"`{name}` must be above 0, and below {1 << 31}")
        for name, value in self.headers.items():
            if not _HEADER.fullmatch(f"{name}: {value}"):
                raise RefusedError(f"the header {name!r} must be one line of plain ASCII")


@dataclass(frozen=True)
class HomeAssistant:
    enabled: bool = True
    prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        topic = self.prefix + "/"
        if not self.prefix or _NOT_IN_TOPICS.search(topic) or topic.startswith(_RESERVED_TOPICS):
            raise RefusedError('`prefix` must be a plain topic, such as "homeassistant"')


def _up_to(most: int, default: int | None = None) -> Any:
    return field(default=default, metadata={"ge": 0, "le": most})


@dataclass(frozen=True)
class Config:
    """Each field is a setting. Pydantic checks a file's names, types and ranges against them."""

    broker: str | None = field(default=None, repr=False)
    broker_port: int | None = _up_to(65535)
    port: int | None = _up_to(65535)
    allow_topics: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    wait_ms: int = _up_to(3_600_000, 5000)
    read_topics: tuple[str, ...] = ()
    zone: str | None = None
    connections: dict[str, str] = field(default_factory=dict, repr=False)
    hosts: dict[str, Host] = field(default_factory=dict)
    home_assistant: HomeAssistant | None = None
    mqtt_rows: int = _up_to(100_000, 1000)
    broker_websocket: str | None = None
    shards: frozenset[int] | None = None
    store: str | None = field(default=None, repr=False)
    cluster: str | None = None

    def __post_init__(self) -> None:
        """The forms of the values, whether they come from the file or the command line."""
        if self.broker is not None:
            BrokerAddress.parse(self.broker)
        if self.broker_websocket is not None and not _WEBSOCKET.fullmatch(self.broker_websocket):
            raise RefusedError(
                "`broker_websocket` looks like ws://HOST:PORT, with no user or password"
            )
        if self.cluster == "":
            raise RefusedError("`cluster` must name a folder")
        try:
            if self.zone is not None:
                ZoneInfo(self.zone)
        except (KeyError, ValueError, OSError):
            raise RefusedError('`zone` must name a time zone, such as "Europe/Berlin"') from None
        for name, url in self.connections.items():
            if "://" in url and not url.startswith(("sqlite:///", *_POSTGRES)):
                raise RefusedError(
                    f"the connection `{name}` must look like sqlite:///FILE or "
                    "postgresql://USER:PASSWORD@HOST/DATABASE"
                )
        if self.store is not None and not self.store.startswith(_POSTGRES):
            raise RefusedError("`store` looks like postgresql://USER:PASSWORD@HOST/DATABASE")
        for host in (*self.allow_hosts, *self.hosts):
            if not _HOST.fullmatch(host):
                raise RefusedError(
                    "an allowed host looks like `api.example.com`, `127.0.0.1:8080` or "
                    "`*.example.com`, with no scheme or path"
                )
        for prefix in self.allow_topics:
            if _NOT_IN_TOPICS.search(prefix):
                raise RefusedError(
                    f"the allowed topic {prefix!r} must be a plain prefix such as `plant/`, "
                    "with no wildcard"
                )
            if prefix.startswith(_RESERVED_TOPICS):
                raise RefusedError(f"the topic prefix `{prefix}` is reserved and cannot be allowed")

    @classmethod
    def parse(cls, data: bytes, filename: str) -> "Config":
        try:
            found = tomllib.loads(data.decode("utf-8-sig"))
            check_format("this file", found.pop("format", FORMAT), FORMAT)
            shards = found.pop("shards", None)
            if not isinstance(shards, str | None):
                raise RefusedError("`shards` must be text, in quotes")
            config = cls(shards=None if shards is None else parse_shards(shards))
            # A new folder's file changes nothing, so `enroll` and `doctor` need no Pydantic.
            unchanged = tomllib.loads(TEMPLATE)
            if all(repr(value) == repr(unchanged.get(name)) for name, value in found.items()):
                return config
            from wellhead.cloud.model.validation import validated

            return replace(validated(cls, found), shards=config.shards)
        except (ValueError, RefusedError) as error:
            raise RefusedError(f"{filename}: {error}") from None

    @property
    def has_secrets(self) -> bool:
        urls = (self.broker or "", self.store or "", *self.connections.values())
        in_hosts = any(host.headers or host.query for host in self.hosts.values())
        return in_hosts or any("@" in url or "password" in url for url in urls)

    def host(self, name: str, port: int) -> Host | None:
        """How to call a host, or None if it is not allowed."""
        # The entry that names it most exactly comes first.
        for pattern in sorted(self.hosts, key=lambda p: ("*" in p, -len(p))):
            if _names_host(pattern, name, port):
                return self.hosts[pattern]
        return Host() if any(_names_host(p, name, port) for p in self.allow_hosts) else None

    def allows_reading(self, wanted: str) -> bool:
        """Whether a topic may be read, or all that a filter matches but the reserved ones."""
        if wanted.startswith(_RESERVED_TOPICS):
            return False
        return wanted.startswith(("live/", *self.allow_topics)) or any(
            covers(allowed, wanted) for allowed in self.read_topics
        )

    def allows_topic(self, topic: str) -> bool:
        """Whether a finished topic, with its values filled in, may be published."""
        return (
            topic.startswith(("live/", *self.allow_topics))
            and not topic.startswith(_RESERVED_TOPICS)
            and not _NOT_IN_TOPICS.search(topic)
            and 0 < len(topic.encode()) <= 0xFFFF
        )

    def topic_refusal(self, parts: Sequence[str]) -> str | None:
        """Why a topic (text, field, text, ...) could leave the allow-list, whatever its values."""
        start = parts[0]
        shown = "".join(f"{{{part}}}" if i % 2 else part for i, part in enumerate(parts))
        if start.startswith(_RESERVED_TOPICS):
            return f'the topic "{shown}" is reserved: no policy may publish there'
        if len(parts) > 1 and any(reserved.startswith(start) for reserved in _RESERVED_TOPICS):
            return f'the topic "{shown}" must start with fixed text, such as "live/"'
        if not start.startswith(("live/", *self.allow_topics)):
            prefix = start[: start.find("/") + 1] or start
            allowed = ", ".join(("live/", *self.allow_topics))
            return (
                f'the topic "{shown}" is outside the allowed prefixes ({allowed}); allow it with '
                f"`wellhead serve --allow-topic {prefix}` or `allow_topics` in wellhead.toml"
            )
        return None


def covers(wide: str, narrow: str) -> bool:
    """Whether one MQTT filter matches a topic, or every topic that another filter matches."""
    allowed, wanted = wide.split("/"), narrow.split("/")
    for index, level in enumerate(allowed):
        if level == "#":
            return True
        if index == len(wanted) or wanted[index] == "#" or level not in ("+", wanted[index]):
            return False
    return len(allowed) == len(wanted)


def _names_host(pattern: str, name: str, port: int) -> bool:
    found = _HOST.fullmatch(pattern.lower())
    if found is None or (found[2] and int(found[2]) != port):
        return False
    host = found[1].strip("[]")
    return name.lower().endswith(host[1:]) if host[0] == "*" else name.lower() == host
