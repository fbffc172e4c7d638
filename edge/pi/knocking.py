"""Trying a broker as a device would, to tell which of address, TLS and login is wrong."""

import secrets
import socket
import ssl
import time
from typing import Any

from wellhead.edge.pi.config import Config
from wellhead.edge.pi.link import device_client

_PATIENCE_S = 5
_AGAIN = "enroll it again: wellhead enroll NAME --replace --out FILE"


def knock(config: Config) -> tuple[str, str | None]:
    """What happened and, if that is a fault, what to do. It logs in and publishes nothing."""
    host = f"[{config.host}]" if ":" in config.host else config.host
    broker = f"{'mqtts' if config.tls else 'mqtt'}://{host}:{config.port}"
    client = device_client(f"wellhead-doctor-{secrets.token_hex(3)}", config)
    replies: list[Any] = []
    client.on_connect = lambda _, __, flags, reason, properties: replies.append(reason)
    client.connect_timeout = _PATIENCE_S
    try:
        client.connect(config.host, config.port, keepalive=_PATIENCE_S)
        deadline = time.monotonic() + _PATIENCE_S
        while not replies and time.monotonic() < deadline and not client.loop(0.2):
            pass
        client.disconnect()
    except OSError as error:
        return _trouble(broker, config.host, error)
    if not replies:
        advice = "does it want a `client_cert`?" if config.tls else "is it an mqtts:// port?"
        return f"{broker} does not speak MQTT to this device", advice
    if replies[0].is_failure:
        text = f"{broker} refused the login ({replies[0]})"
        return text, f"if its key was revoked or replaced, {_AGAIN}"
    return f"{broker} lets it in", None


def _trouble(broker: str, host: str, error: OSError) -> tuple[str, str]:
    if isinstance(error, ssl.SSLCertVerificationError):
        text = f"the certificate of {broker} is not accepted ({error.verify_message})"
        if "mismatch" in error.verify_message:
            return text, f"add `--advertise {host}` to `wellhead serve`"
        return text, f"its `ca` is missing or another broker's; {_AGAIN}"
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return (
            f"TLS with {broker} failed ({error})",
            "is it an mqtt:// port, or does it want a `client_cert`?",
        )
    if isinstance(error, socket.gaierror):
        return f"no address has the name {host}", "correct `broker`, or use an IP address"
    advice = "check that the aggregator runs with --listen, and that no firewall shuts the port"
    if host in ("127.0.0.1", "localhost", "::1"):
        advice = "that address is this machine: start `wellhead serve` here, or use --listen there"
    return f"nothing answers at {broker} ({error.strerror or error})", advice
