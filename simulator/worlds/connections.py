"""MQTT connections to a real broker, each shared by many devices, all served by one thread."""

import secrets
import selectors
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from wellhead.cloud.model.broker import BrokerAddress
from wellhead.cloud.model.errors import RefusedError, UnavailableError

_KEEPALIVE_S = 60
_TOPICS_A_REQUEST = 8  # a managed broker may take no more
_MAX_UNSENT = 20_000  # messages; devices send their frames again
_READS_A_TURN = 200
_RETRY_S = 1.0


class Connection:
    """`on_state` is told True once every topic is subscribed to, and False when the link drops."""

    def __init__(
        self,
        address: BrokerAddress,
        patterns: Sequence[str],
        on_message: Callable[[str, bytes], None],
        on_state: Callable[[bool], None],
        counters: Counter[str],
    ) -> None:
        self.ready = False
        self._address = address
        self._patterns = patterns
        self._on_state = on_state
        self._counters = counters
        self._unconfirmed = self._unsent = 0
        self._retry_at = 0.0
        self.client = client = Client(CallbackAPIVersion.VERSION2, f"sim-{secrets.token_hex(6)}")
        if address.username:
            client.username_pw_set(address.username, address.password)
        if address.tls:
            client.tls_set_context(ssl.create_default_context())

        def hear(client: Client, _: Any, message: MQTTMessage) -> None:
            on_message(message.topic, bytes(message.payload))

        client.on_message = hear
        client.on_connect = self._connected
        client.on_subscribe = self._subscribed
        client.on_publish = self._sent
        client.on_disconnect = self._lost
        try:
            client.connect(address.host, address.port, _KEEPALIVE_S)
        except OSError as error:
            raise UnavailableError(f"no broker answers at {address}: {error}") from None

    def publish(self, topic: str, payload: bytes) -> None:
        if self._unsent >= _MAX_UNSENT:
            self._counters["not sent: the broker is too slow"] += 1
            return
        self._unsent += 1
        if self.client.publish(topic, payload).rc != MQTTErrorCode.MQTT_ERR_SUCCESS:
            self._counters["not sent: no broker"] += 1
        else:
            self._counters["messages"] += 1
            self._counters["bytes"] += len(topic) + len(payload)

    def keep_alive(self) -> None:
        if self.client.socket() is not None:
            self.client.loop_misc()
        elif time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_S
            try:
                self.client.reconnect()
            except OSError:
                self._counters["failed connections"] += 1

    def _connected(self, client: Client, _: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            raise RefusedError(
                f"the broker at {self._address} refused the simulator ({reason}); "
                "give it a user with --broker mqtt://USER:PASSWORD@HOST:PORT"
            )
        stream: Any = client.socket()
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._unconfirmed = self._unsent = 0
        for first in range(0, len(self._patterns), _TOPICS_A_REQUEST):
            self._unconfirmed += 1
            client.subscribe([(each, 0) for each in self._patterns[first:][:_TOPICS_A_REQUEST]])

    def _subscribed(self, client: Client, _: Any, mid: int, reasons: Any, properties: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            raise RefusedError(f"the broker at {self._address} refused a subscription")
        self._unconfirmed -= 1
        if not self._unconfirmed:
            self.ready = True
            self._on_state(True)

    def _sent(self, *_: Any) -> None:
        self._unsent -= 1

    def _lost(self, *_: Any) -> None:
        if self.ready:
            self.ready = False
            self._on_state(False)


def exchange(connections: Sequence[Connection], wait_s: float) -> None:
    """Read and write what the sockets allow, waiting up to `wait_s` for the first of it."""
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            connection.keep_alive()
            if (stream := connection.client.socket()) is not None:
                writes = selectors.EVENT_WRITE if connection.client.want_write() else 0
                selector.register(stream, selectors.EVENT_READ | writes, connection.client)
        if not selector.get_map():
            time.sleep(wait_s)
            return
        for _ in range(_READS_A_TURN):
            ready = selector.select(wait_s)
            for key, events in ready:
                _serve(key.data, events)
            if not any(events & selectors.EVENT_READ for _, events in ready):
                return
            wait_s = 0


def _serve(client: Client, events: int) -> None:
    if events & selectors.EVENT_WRITE:
        client.loop_write()
    if events & selectors.EVENT_READ:
        client.loop_read()
        # TLS may hold whole packets that the selector cannot see.
        while isinstance(stream := client.socket(), ssl.SSLSocket) and stream.pending():
            client.loop_read()
