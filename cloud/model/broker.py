"""A broker: where it is, how to log in, and which topics it takes."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from wellhead.cloud.model.errors import RefusedError
from wellhead.protocol.pieces import LARGEST_LIMIT_BYTES
from wellhead.protocol.topics import MAX_LEVELS, is_barred


class Limits(NamedTuple):
    """A broker ends the connection of a client that passes one."""

    message_bytes: int = LARGEST_LIMIT_BYTES
    topic_bytes: int = 0xFFFF
    topic_levels: int = MAX_LEVELS

    def refusal(self, topic: str, is_filter: bool = False) -> str | None:
        has_wildcard = not is_filter and ("+" in topic or "#" in topic)
        if not topic or has_wildcard or (not topic.isprintable() and any(map(is_barred, topic))):
            return "the topic is empty, or holds a character that MQTT forbids"
        if len(topic.encode()) > self.topic_bytes:
            return "the topic is longer than max_topic_bytes"
        if topic.count("/") >= self.topic_levels:
            return "the topic has more levels than max_topic_levels"
        return None


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca: Path | None = None
    client_cert: Path | None = None
    client_key: Path | None = None  # unless it is in the certificate's file
    limits: Limits = field(default_factory=Limits)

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

    def tls_context(self) -> ssl.SSLContext:
        """Raises OSError. It reads the files each time, so a renewed certificate is taken up."""
        context = ssl.create_default_context(cafile=self.ca)
        if self.client_cert:
            context.load_cert_chain(self.client_cert, self.client_key, password=lambda: "")
        return context

    def __str__(self) -> str:
        """Without the aggregator's own name and password."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def covers(wide: str, narrow: str) -> bool:
    """Whether one MQTT filter matches a topic, or every topic that another filter matches."""
    allowed, wanted = wide.split("/"), narrow.split("/")
    for index, level in enumerate(allowed):
        if level == "#":
            return True
        if index == len(wanted) or wanted[index] == "#" or level not in ("+", wanted[index]):
            return False
    return len(allowed) == len(wanted)
