"""One `mqtt` stream's own session at the broker. A message is acknowledged once it is on disk.

A session for each stream means that overlapping filters never double a message, and that a new
stream gets the retained ones without the others seeing them again.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.aggregator.outside.messages import MAX_PAYLOAD_BYTES, Message
from wellhead.cloud.model.config import BrokerAddress

_KEEPALIVE_S = 15
_ANSWER_S = 10
_MQTT5_ANSWER_S = 2
_MAX_HELD_BYTES = 4 << 20  # past this, the socket is left unread
_MESSAGE_OVERHEAD_BYTES = 2000  # also keeps one entry of the log short
_READS_A_TURN = 200
_UNACKNOWLEDGED = 1000
_SESSION_S = 7 * 86_400


class Subscription:
    """One connection. paho has the manual ack; the event loop, not a thread, drives its socket."""

    def __init__(
        self, broker: BrokerAddress, session: str, is_mqtt5: bool, is_clean: bool = False
    ) -> None:
        self.has_reached_broker = False
        self._broker = broker
        self._options: dict[str, Any] = {}
        if is_mqtt5:
            # Otherwise Mosquitto sends only 20 messages for each sync of our disk.
            asked = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            asked.ReceiveMaximum = _UNACKNOWLEDGED
            asked.SessionExpiryInterval = 0 if is_clean else _SESSION_S
            self._options = {"clean_start": is_clean, "properties": asked}
        self._loop = asyncio.get_running_loop()
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            session,
            clean_session=None if is_mqtt5 else is_clean,
            protocol=paho.MQTTv5 if is_mqtt5 else paho.MQTTv311,
            manual_ack=True,
            reconnect_on_failure=False,
        )
        if broker.username:
            client.username_pw_set(broker.username, broker.password)
        if broker.tls:
            client.tls_set()
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_message = self._received
        self._news = asyncio.Event()
        self._held: list[Message] = []
        self._held_bytes = 0
        self._file: int | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._has_session: bool | None = None
        self._is_subscribed = False
        self._refusal: str | None = None

    async def connect(self) -> bool:
        """Returns whether the broker had kept the session."""
        client, broker = self._client, self._broker
        try:
            await asyncio.to_thread(
                client.connect, broker.host, broker.port, _KEEPALIVE_S, **self._options
            )
        except OSError as error:
            raise SourceError(f"no broker at {broker}: {error}") from None
        self.has_reached_broker = True
        connection = client.socket()
        if isinstance(connection, socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._file = connection.fileno()
            client.on_socket_close = lambda *_: self._closed()
            self._keep_alive()
        # A broker that does not know MQTT 5 may never say so.
        patience_s = _MQTT5_ANSWER_S if self._options else _ANSWER_S
        await self._answer(lambda: self._has_session is not None, patience_s)
        return bool(self._has_session)

    async def subscribe(self, wanted: str) -> None:
        self._client.subscribe(wanted, qos=1)
        self._watch()
        # A backlog of unacknowledged messages may come before the answer.
        await self._answer(lambda: self._is_subscribed or bool(self._held), _ANSWER_S)

    async def take(self) -> list[Message]:
        """The next messages. Raises SourceError once the connection has ended and none is left."""
        await self._until(lambda: bool(self._held))
        held, self._held, self._held_bytes = self._held, [], 0
        self._read()
        return held

    def acknowledge(self, messages: list[Message]) -> None:
        for message in messages:
            if message.packet_id and self._file is not None:
                self._client.ack(message.packet_id, 1)
        self._watch()

    def close(self) -> None:
        if self._file is not None:
            connection = self._client.socket()
            self._client.disconnect()
            self._closed()
            if connection:
                connection.close()

    async def _answer(self, condition: Callable[[], bool], patience_s: float) -> None:
        try:
            async with asyncio.timeout(patience_s):
                await self._until(condition)
        except TimeoutError:
            raise SourceError(f"the broker at {self._broker} does not answer") from None

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._refusal or self._file is None:
                raise SourceError(self._refusal or f"lost the broker at {self._broker}")
            self._news.clear()
            await self._news.wait()

    def _watch(self) -> None:
        if self._file is None:
            return
        if self._held_bytes < _MAX_HELD_BYTES:
            self._loop.add_reader(self._file, self._read)
        else:
            self._loop.remove_reader(self._file)
        if self._client.want_write():
            self._loop.add_writer(self._file, self._write)
        else:
            self._loop.remove_writer(self._file)

    def _read(self) -> None:
        for _ in range(_READS_A_TURN):
            count = len(self._held)
            if self._file is None or self._held_bytes >= _MAX_HELD_BYTES:
                break
            self._client.loop_read()
            if len(self._held) == count:
                break
        # TLS may hold bytes that the socket no longer shows.
        pending = getattr(self._client.socket(), "pending", None)
        if self._file is not None and self._held_bytes < _MAX_HELD_BYTES and pending and pending():
            self._loop.call_soon(self._read)
        self._watch()

    def _write(self) -> None:
        self._client.loop_write()
        self._watch()

    def _keep_alive(self) -> None:
        self._timer = self._loop.call_later(1, self._keep_alive)
        self._client.loop_misc()
        self._watch()

    def _closed(self) -> None:
        if self._file is not None:
            self._loop.remove_reader(self._file)
            self._loop.remove_writer(self._file)
        if self._timer:
            self._timer.cancel()
        self._file = None
        self._news.set()

    def _connected(self, _: Any, __: Any, flags: paho.ConnectFlags, reason: Any, ___: Any) -> None:
        if reason.is_failure:
            self._refusal = f"the broker refused the connection: {reason}"
        else:
            self._has_session = flags.session_present
        self._news.set()

    def _subscribed(self, _: Any, __: Any, ___: int, reasons: list[Any], ____: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self._refusal = "the broker refused the subscription; check its access list"
        else:
            self._is_subscribed = True
        self._news.set()

    def _received(self, _: Any, __: Any, found: paho.MQTTMessage) -> None:
        topic = "$"  # reserved, so a topic that is not text is acknowledged and left out
        with suppress(UnicodeDecodeError):
            topic = found.topic
        payload = bytes(found.payload) if len(found.payload) <= MAX_PAYLOAD_BYTES else None
        packet_id = found.mid if found.qos else 0
        self._held.append(Message(topic, payload, bool(found.retain), packet_id, bool(found.dup)))
        self._held_bytes += len(topic) + len(payload or b"") + _MESSAGE_OVERHEAD_BYTES
        self._news.set()
