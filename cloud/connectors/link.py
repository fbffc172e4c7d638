"""The aggregator's connection to the broker. It reconnects for ever and may lose anything."""

import asyncio
import logging
import secrets
import socket
import ssl
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import aiomqtt

from wellhead.cloud.aggregator.inbox import Inbox
from wellhead.cloud.model.config import BrokerAddress

_MAX_OUTGOING_BYTES = 32 << 20
_MESSAGE_OVERHEAD_BYTES = 400
_READ_S = 0.01  # at a stretch, before the socket, the API and the clock get a turn
_EXCHANGE_S = 0.03
_QUIET_TURNS = 8  # of the event loop; sending a batch takes several
_HOLD_S = 0.005
_LONGEST_REST_S = 0.25
_BATCH = 256
_LEAST_COST_S = 50e-6  # the clock may be too coarse to see one message
_RETRY_S = (0.1, 0.2, 0.5, 1.0, 2.0)
_log = logging.getLogger("wellhead")


def make_client(address: BrokerAddress, **options: Any) -> aiomqtt.Client:
    return aiomqtt.Client(
        address.host,
        address.port,
        username=address.username,
        password=address.password,
        identifier=f"wellhead-{secrets.token_hex(6)}",
        tls_context=ssl.create_default_context() if address.tls else None,
        keepalive=10,
        timeout=5,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        **options,
    )


async def publish(client: aiomqtt.Client, topic: str, payload: bytes, retain: bool = False) -> None:
    await client.publish(topic, payload, retain=retain)
    # On Python 3.11, the `wait_for` in there swallows a cancellation that comes as it finishes.
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


class Link:
    """QoS 0 on a clean session: delivery is settled end to end, by numbered frames and acks."""

    def __init__(
        self,
        address: BrokerAddress,
        subscriptions: Sequence[str],
        on_message: Callable[[str, bytes], None],
        on_connection: Callable[[bool], None],
        counters: Counter[str],
        sender: Callable[[str], str] = lambda topic: "",
        must_hold: Callable[[], bool] = lambda: False,
        is_quiet: bool = False,
    ) -> None:
        """Each `sender` gets a fair share. While `must_hold`, only what is urgent is read."""
        self.connected = False
        self.address = address
        self._subscriptions = set(subscriptions)
        self._overheard: dict[str, Callable[[bytes], None]] = {}
        self._has_changed = asyncio.Event()
        self._on_message = on_message
        self._on_connection = on_connection
        self._counters = counters
        self._outgoing: deque[tuple[str, bytes, bool]] = deque()
        self._outgoing_bytes = 0
        self._sender = sender
        self._must_hold = must_hold
        self._is_quiet = is_quiet
        self._inbox = Inbox(counters)
        self._exchanged = 0  # messages, in either direction
        self._has_incoming = asyncio.Event()
        self._has_outgoing = asyncio.Event()

    @property
    def behind(self) -> bool:
        return self._inbox.behind

    def follow(self, subscriptions: Iterable[str]) -> None:
        """Change them, and stay connected."""
        self._subscriptions = set(subscriptions)
        self._has_changed.set()

    def overhear(self, topic: str, listener: Callable[[bytes], None]) -> None:
        """Before `run`. The broker may refuse this topic."""
        self._overheard[topic] = listener

    def send(self, messages: Iterable[tuple[str, bytes]], retain: bool = False) -> None:
        for topic, payload in messages:
            if not self.connected:
                self._counters["not sent: no broker"] += 1
            elif self._outgoing_bytes > _MAX_OUTGOING_BYTES:
                self._counters["not sent: the broker is too slow"] += 1
            else:
                self._outgoing.append((topic, payload, retain))
                self._outgoing_bytes += _weight(payload)
                self._has_outgoing.set()

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._converse()
            except* aiomqtt.MqttError as errors:
                if self.connected:
                    failures = 0
                    self._set_connected(False)
                if not failures and not self._is_quiet:
                    cause = errors.exceptions[0]
                    _log.warning("No broker at %s (%s); trying again.", self.address, cause)
            await asyncio.sleep(_RETRY_S[min(failures, len(_RETRY_S) - 1)])
            failures += 1

    async def _converse(self) -> None:
        client = make_client(self.address, queue_type=self._into_inbox())
        async with client:
            subscribed = await self._subscribe(client, set())
            for topic in self._overheard:
                await client.subscribe(topic)
            if not self._is_quiet:
                _log.info("Connected to the broker at %s.", self.address)
            self._set_connected(True)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._notice_loss(client))
                tasks.create_task(self._receive())
                tasks.create_task(self._transmit(client))
                tasks.create_task(self._keep_subscribed(client, subscribed))

    async def _subscribe(self, client: aiomqtt.Client, before: set[str]) -> set[str]:
        """The new ones first: a message heard twice does less harm than one that is missed."""
        wanted = self._subscriptions
        if added := sorted(wanted - before):
            answers = await client.subscribe([(topic, 0) for topic in added])
            if any(getattr(answer, "is_failure", answer == 0x80) for answer in answers):
                raise aiomqtt.MqttError("it refused the subscription; check its access list")
        if dropped := sorted(before - wanted):
            await client.unsubscribe(dropped)
        return wanted

    async def _keep_subscribed(self, client: aiomqtt.Client, subscribed: set[str]) -> None:
        while await self._has_changed.wait():
            self._has_changed.clear()
            subscribed = await self._subscribe(client, subscribed)

    async def _notice_loss(self, client: aiomqtt.Client) -> None:
        """Messages go to the inbox, so this yields none. It raises when the connection ends."""
        await anext(client.messages)

    async def _receive(self) -> None:
        rest_until_s = 0.0
        while await self._has_incoming.wait():
            began_s = time.monotonic()
            hold, until_s = self._must_hold() or began_s < rest_until_s, began_s + _READ_S
            while (found := self._inbox.read_one(self._read, hold)) and time.monotonic() < until_s:
                pass
            # What came during a costly frame is read, committed and answered before the next.
            if not hold and (took_s := time.monotonic() - began_s) > 5 * _READ_S:
                rest_until_s = time.monotonic() + min(took_s / 4, _LONGEST_REST_S)
            if not self._inbox:
                self._has_incoming.clear()
            elif found:
                await self._exchange()
            else:
                await asyncio.sleep(_HOLD_S)

    def _read(self, topic: str, payload: bytes) -> float:
        began_s = time.thread_time()
        self._on_message(topic, payload)
        return max(time.thread_time() - began_s, _LEAST_COST_S)

    async def _exchange(self) -> None:
        """Empty the socket, which gives one message for each turn of the event loop.

        What is left there waits in the order it came, and the broker drops it uncounted.
        """
        until_s, quiet = time.monotonic() + _EXCHANGE_S, 0
        while quiet < _QUIET_TURNS and time.monotonic() < until_s:
            before = self._exchanged
            await asyncio.sleep(0)
            quiet = quiet + 1 if self._exchanged == before else 0

    def _take(self, message: aiomqtt.Message) -> None:
        self._exchanged += 1
        if message.retain:
            self._counters["refused: a retained message"] += 1  # old state is not news
        elif listener := self._overheard.get(message.topic.value):
            listener(message.payload)
        else:
            topic = message.topic.value
            self._inbox.put(self._sender(topic), topic, message.payload, time.monotonic())
            self._has_incoming.set()

    async def _transmit(self, client: aiomqtt.Client) -> None:
        """In batches: one at a time takes three turns of the event loop for each."""
        client.pending_calls_threshold = 2 * _BATCH
        while await self._has_outgoing.wait():
            while self._outgoing:
                batch = [self._outgoing.popleft() for _ in range(min(len(self._outgoing), _BATCH))]
                self._outgoing_bytes -= sum(_weight(payload) for _, payload, _ in batch)
                async with asyncio.TaskGroup() as tasks:
                    for message in batch:
                        tasks.create_task(publish(client, *message))
                self._exchanged += len(batch)
            self._has_outgoing.clear()

    def _into_inbox(self) -> type[asyncio.Queue[aiomqtt.Message]]:
        """aiomqtt's own cap counts messages, not bytes, and does not count what it drops."""
        link = self

        class Incoming(asyncio.Queue[aiomqtt.Message]):
            def put_nowait(self, message: aiomqtt.Message) -> None:
                link._take(message)

        return Incoming

    def _set_connected(self, connected: bool) -> None:
        self.connected = connected
        if not connected:
            self._inbox.clear()
        if self._outgoing:
            self._counters["not sent: no broker"] += len(self._outgoing)
            self._outgoing.clear()
            self._outgoing_bytes = 0
        self._on_connection(connected)


def _weight(payload: bytes) -> int:
    return len(payload) + _MESSAGE_OVERHEAD_BYTES
