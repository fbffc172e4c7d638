"""The embedded broker: MQTT 3.1.1 on loopback. It delivers at QoS 0 and keeps no sessions."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from wellhead.cloud.connectors import packets
from wellhead.cloud.connectors.packets import Publish, field, packet, read_field
from wellhead.cloud.model.broker import Limits, covers
from wellhead.cloud.model.sockets import LOOPBACK, listen
from wellhead.cloud.server.rights import Rights

_FULL_BYTES, _MAX_UNSENT_BYTES = 1 << 20, 32 << 20
_MAX_RETAINED_BYTES = 16 << 20
_MAX_FILTERS = 20_000  # of one client
_MAX_ROUTES = 50_000
_LOGIN_S = 10
_WRONG_VERSION, _NOT_AUTHORIZED = 1, 5
_LIMITS = Limits()

Admit = Callable[[bytes | None, Publish | None], Rights | None]  # from a password and a will


class _Broker:
    def __init__(self, admit: Admit, counters: Counter[str]) -> None:
        self.admit = admit
        self.clients: set[_Client] = set()
        self.sessions: dict[tuple[str, bytes], _Client] = {}  # so no login can take another's id
        self.retained: dict[str, bytes] = {}
        self._counters = counters
        self._told: set[str] = set()
        self._retained_bytes = 0
        self._exact: defaultdict[str, set[_Client]] = defaultdict(set)
        self._wild: defaultdict[str, set[_Client]] = defaultdict(set)
        self._routes: dict[str, set[_Client]] = {}

    def count(self, what: str) -> None:
        self._counters[f"the embedded broker {what}"] += 1
        if what not in self._told:
            self._told.add(what)
            logging.getLogger("wellhead").warning("The embedded broker %s.", what)

    def follow(self, client: "_Client", wanted: str, is_on: bool) -> None:
        table = self._wild if "+" in wanted or "#" in wanted else self._exact
        (table[wanted].add if is_on else table[wanted].discard)(client)
        (client.filters.add if is_on else client.filters.discard)(wanted)
        if not table[wanted]:
            del table[wanted]
        self._routes.clear()

    def route(self, sender: Rights, messages: list[Publish]) -> dict["_Client", list[bytes]]:
        """Sends them on, in one write for each reader."""
        sent = defaultdict[_Client, list[bytes]](list)
        for topic, payload, retained, _, _ in messages:
            if retained and sender.may_retain:
                self._retain(topic, payload)
            data = packet(packets.PUBLISH, field(topic), payload)
            for reader in self._readers(topic):
                if reader.rights and reader.rights.may_read(topic):
                    sent[reader].append(data)
        for reader, ready in sent.items():
            reader.write(*ready)
        return sent

    def _readers(self, topic: str) -> set["_Client"]:
        if topic not in self._routes:
            if len(self._routes) >= _MAX_ROUTES:
                self._routes.clear()
            matching = (clients for wanted, clients in self._wild.items() if covers(wanted, topic))
            self._routes[topic] = set(self._exact.get(topic, ())).union(*matching)
        return self._routes[topic]

    def _retain(self, topic: str, payload: bytes) -> None:
        if old := self.retained.pop(topic, None):
            self._retained_bytes -= len(topic) + len(old)
        if self._retained_bytes + len(topic) + len(payload) > _MAX_RETAINED_BYTES:
            self.count("had no room to retain a message")
        elif payload:
            self.retained[topic] = payload
            self._retained_bytes += len(topic) + len(payload)

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(1)
            for client in list(self.clients):
                client.look()


class _Client(asyncio.Protocol):
    def __init__(self, broker: _Broker) -> None:
        self.rights: Rights | None = None
        self.filters: set[str] = set()
        self._broker = broker
        self._splitter = packets.Splitter()
        self._session = "", b""
        self._will: Publish | None = None
        self._silent_s, self._patience_s = 0, _LOGIN_S
        self._held_back: set[_Client] | None = None  # while it is full, those that wait for it

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        transport.set_write_buffer_limits(_FULL_BYTES)
        self._broker.clients.add(self)

    def connection_lost(self, error: Exception | None = None) -> None:
        """Also ends the connection."""
        broker, rights, self.rights = self._broker, self.rights, None
        self._transport.abort()
        self.resume_writing()
        broker.clients.discard(self)
        if broker.sessions.get(self._session) is self:
            del broker.sessions[self._session]
        for wanted in list(self.filters):
            broker.follow(self, wanted, False)
        if rights and self._will and rights.is_live() and self._may_write(rights, self._will):
            broker.route(rights, [self._will])

    def look(self) -> None:
        """Once a second."""
        self._silent_s += self._transport.is_reading() or self._transport.is_closing()
        if 0 < self._patience_s < self._silent_s or (self.rights and not self.rights.is_live()):
            self.connection_lost()

    def write(self, *ready: bytes) -> None:
        if self._transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            self._broker.count("disconnected a client that had stopped reading")
            self._transport.abort()
        elif not self._transport.is_closing():
            self._transport.write(b"".join(ready))

    def pause_writing(self) -> None:
        if self.rights and self.rights.is_aggregator:
            self._held_back = set()

    def resume_writing(self) -> None:
        for client in self._held_back or ():
            client._transport.resume_reading()
        self._held_back = None

    def data_received(self, data: bytes) -> None:
        rights, messages, acks = self.rights, list[Publish](), list[bytes]()
        try:
            if rights and not rights.is_live():
                raise ValueError("its token has ended")
            for first, body in self._splitter.feed(data):
                self._silent_s = 0
                if len(body) == packets.KEPT_BYTES:
                    raise ValueError("a message is too large")
                if not rights:
                    rights = self._connect(first, body)
                elif first & 0xF0 == packets.PUBLISH:
                    message = packets.read_publish(first, body)
                    if self._may_write(rights, message):
                        messages.append(message)
                    elif first & 6:  # MQTT 3.1.1 has no other way to tell the sender
                        raise ValueError("it published where it may not")
                    if first & 6:
                        kind = packets.PUBREC if first & 4 else packets.PUBACK
                        acks.append(packet(kind, message.packet_id.to_bytes(2)))
                else:
                    self._pass_on(rights, messages, acks)
                    self._answer(rights, first, body)
        except (ValueError, IndexError) as error:
            is_named = type(error) is ValueError
            self._broker.count(f"disconnected a client: {error if is_named else 'a bad packet'}")
            self._transport.close()
        if rights:
            self._pass_on(rights, messages, acks)

    def _pass_on(self, rights: Rights, messages: list[Publish], acks: list[bytes]) -> None:
        for reader in self._broker.route(rights, messages):
            # So a burst for a policy's stream is not lost. A device sends its frames again.
            if reader._held_back is not None and rights.can_wait:
                reader._held_back.add(self)
                self._transport.pause_reading()
        self.write(*acks)
        del messages[:], acks[:]

    def _may_write(self, rights: Rights, message: Publish) -> bool:
        topic = message.topic
        if (
            not _LIMITS.refusal(topic)
            and topic[0] != "$"
            and rights.may_write(topic, message.payload)
        ):
            return True
        self._broker.count("dropped a message: its topic is barred, or needs a token as password")
        return False

    def _connect(self, first: int, body: bytes) -> Rights:
        _, at = read_field(body, 0)
        if first != packets.CONNECT or body[at] not in (3, 4):
            self.write(packet(packets.CONNACK, bytes((0, _WRONG_VERSION))))
            raise ValueError("it does not speak MQTT 3.1.1")
        flags, keepalive_s = body[at + 1], int.from_bytes(body[at + 2 : at + 4])
        client_id, at = read_field(body, at + 4)
        fields: list[Any] = []
        for flag in 4, 4, 0x80, 0x40:
            value, at = read_field(body, at) if flags & flag else (None, at)
            fields.append(value)
        will_topic, will, _, password = fields
        self._will = Publish(will_topic.decode(), will, bool(flags & 0x20)) if flags & 4 else None
        rights = self._broker.admit(password, self._will)
        if rights is None:
            self.write(packet(packets.CONNACK, bytes((0, _NOT_AUTHORIZED))))
            raise ValueError("its password is not a token")
        self._session = rights.name, client_id
        if client_id and (earlier := self._broker.sessions.get(self._session)):
            earlier.connection_lost()
        self._broker.sessions[self._session] = self
        self.rights, self._patience_s = rights, (3 * keepalive_s + 1) // 2
        self.write(packet(packets.CONNACK, bytes(2)))
        return rights

    def _answer(self, rights: Rights, first: int, body: bytes) -> None:
        if first == packets.PINGREQ:
            self.write(packet(packets.PINGRESP))
        elif first == packets.PUBREL:
            self.write(packet(packets.PUBCOMP, body[:2]))
        elif first == packets.DISCONNECT:
            self._will = None
            self._transport.close()
        elif first in (packets.SUBSCRIBE, packets.UNSUBSCRIBE):
            at, codes, retained, is_on = 2, bytearray(), [], first == packets.SUBSCRIBE
            while at < len(body):
                name, at = read_field(body, at)
                wanted, at = name.decode(), at + is_on
                is_let = is_on and len(self.filters) < _MAX_FILTERS and rights.may_subscribe(wanted)
                self._broker.follow(self, wanted, is_let)
                codes.append(0 if is_let else packets.REFUSED)
                retained += [
                    packet(packets.PUBLISH | 1, field(topic), payload)
                    for topic, payload in self._broker.retained.items()
                    if is_let and covers(wanted, topic) and rights.may_read(topic)
                ]
            kind = packets.SUBACK if is_on else packets.UNSUBACK
            self.write(packet(kind, body[:2], bytes(codes) if is_on else b""), *retained)
        else:
            raise ValueError("a bad packet")


@asynccontextmanager
async def embedded_broker(port: int, admit: Admit, counters: Counter[str]) -> AsyncIterator[None]:
    advice = "stop what uses it, or set `broker_port` in wellhead.toml and in the devices' files"
    listener = listen(LOOPBACK, port, "the embedded broker", advice)
    broker = _Broker(admit, counters)
    server = await asyncio.get_running_loop().create_server(
        lambda: _Client(broker), sock=listener, backlog=512
    )
    sweeping = asyncio.create_task(broker.sweep())
    try:
        yield
    finally:
        sweeping.cancel()
        server.close()
        for client in list(broker.clients):
            client.connection_lost()
