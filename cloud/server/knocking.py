"""Trying a broker as a device would, to tell which of address, TLS and login is wrong."""

import secrets
import socket
import ssl
import time
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from wellhead.cloud.model.config import BrokerAddress
from wellhead.cloud.server.checkup import Check

_PATIENCE_S = 5
_AGAIN = "enroll it again: wellhead enroll NAME --replace --out FILE"


def knock(subject: str, broker: BrokerAddress, ca: str | None) -> Check:
    """It logs in and leaves, and publishes nothing."""
    client = Client(CallbackAPIVersion.VERSION2, f"wellhead-doctor-{secrets.token_hex(3)}")
    replies: list[Any] = []
    client.on_connect = lambda _, __, flags, reason, properties: replies.append(reason)
    client.connect_timeout = _PATIENCE_S
    if broker.username is not None:
        client.username_pw_set(broker.username, broker.password)
    if broker.tls:
        client.tls_set_context(ssl.create_default_context(cadata=ca))
    try:
        client.connect(broker.host, broker.port, keepalive=_PATIENCE_S)
        deadline = time.monotonic() + _PATIENCE_S
        while not replies and time.monotonic() < deadline and not client.loop(0.2):
            pass
        client.disconnect()
    except OSError as error:
        return Check("fault", subject, *_trouble(broker, error))
    if not replies:
        other = "mqtt://" if broker.tls else "mqtts://"
        return Check("fault", subject, f"{broker} does not speak MQTT", f"is it an {other} port?")
    if replies[0].is_failure:
        text = f"{broker} refused the login ({replies[0]})"
        return Check("fault", subject, text, f"if its key was revoked or replaced, {_AGAIN}")
    return Check("ok", subject, f"{broker} lets it in")


def _trouble(broker: BrokerAddress, error: OSError) -> tuple[str, str]:
    if isinstance(error, ssl.SSLCertVerificationError):
        text = f"the certificate of {broker} is not accepted ({error.verify_message})"
        if "mismatch" in error.verify_message:
            return text, f"add `--advertise {broker.host}` to `wellhead serve`"
        return text, f"its `ca` is missing or another broker's; {_AGAIN}"
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return f"TLS with {broker} failed ({error})", "is it an mqtt:// port?"
    if isinstance(error, socket.gaierror):
        return f"no address has the name {broker.host}", "correct `broker`, or use an IP address"
    advice = "check that the aggregator runs with --listen, and that no firewall shuts the port"
    if broker.host in ("127.0.0.1", "localhost", "::1"):
        advice = "that address is this machine: start `wellhead serve` here, or use --listen there"
    return f"nothing answers at {broker} ({error.strerror or error})", advice
