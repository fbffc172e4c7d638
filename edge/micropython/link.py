"""A board's connection to the broker. Nothing here waits, except to look up a host's name."""

import errno
import gc
import select
import socket

from wellhead.edge.agent.core import LONG_BYTES
from wellhead.edge.agent.heap import drop_pages
from wellhead.edge.agent.payload import Payload
from wellhead.edge.micropython import mqtt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.core import Agent
    from wellhead.edge.agent.news import News

_PING_MS = mqtt.KEEPALIVE_S * 500
_SILENCE_MS = mqtt.KEEPALIVE_S * 1000
_FIRST_RETRY_MS = 250
_LONGEST_RETRY_MS = 5000
_LOOK_UP_RETRY_MS = 30_000  # each try may hold up the rules for seconds
_READS = 32  # in one turn, so that a flood cannot stop the sampling


class Link:
    def __init__(self, config: "dict[str, Any]") -> None:
        self._config = config
        self.name = f"{config['host']}:{config['port']}"
        self._wifi: Any = None
        if config.get("wifi"):
            from wellhead.edge.micropython.wifi import WiFi

            self._wifi = WiFi(config)
        self._buffer = bytearray(512)
        self._address: Any = None
        self._socket: Any = None
        self._queue: list[Any] = []  # [bytes to write next, the pieces after them, the payload]
        self.unsent_bytes = 0
        self._retry_ms = _FIRST_RETRY_MS
        self._open_ms = self._heard_ms = self._pinged_ms = self._moved_ms = 0
        self._failures = 0
        self._connecting = False

    def attach(self, agent: "Agent", news: "News", poller: "Any") -> None:
        self._agent = agent
        self._news = news
        self._poller = poller
        # Set aside now: later the heap may have no stretch this long.
        self._inbox = bytearray(min(agent.settings.message_bytes * 2 // 5, 4096))
        if self._wifi:
            self._wifi.say = news.say

    def wait_ms(self, tick_ms: int) -> int:
        if self._socket is None:
            return 250
        return 2 if self.unsent_bytes else max(0, self._pinged_ms + _PING_MS - tick_ms)

    def serve(self, tick_ms: int) -> None:
        """Connect, read and keep alive, as far as that can be done at once."""
        try:
            if self._wifi and not self._wifi.is_up(tick_ms):
                if self._socket is not None:
                    raise OSError("there is no network")
                return
            if self._socket is None:
                if tick_ms >= self._open_ms:
                    self._open(tick_ms)
                return
            if not self._connecting or self._connected():
                self._write(tick_ms)
                self._read(tick_ms)
            # Only a whole packet counts, so a broker that stops halfway through one is left too.
            if tick_ms - min(self._heard_ms, self._moved_ms) > _SILENCE_MS:
                raise OSError("it has stopped answering")
            if tick_ms - self._pinged_ms >= _PING_MS:
                self._pinged_ms = tick_ms
                self._enqueue(mqtt.PING)
        except (OSError, ValueError, MemoryError) as error:
            self._drop(error, tick_ms)

    def _open(self, tick_ms: int) -> None:
        config, agent = self._config, self._agent
        if self._address is None or self._failures % 16 == 15:
            self._look_up()
        self._socket = socket.socket(self._address[0], socket.SOCK_STREAM)
        self._socket.setblocking(False)
        self._poller.register(self._socket, select.POLLOUT)
        self._heard_ms = self._pinged_ms = self._moved_ms = tick_ms
        self._connecting = True
        self._parser = mqtt.Parser(agent.settings.message_bytes + 128, self._allocate)
        login = config["username"], config["password"]
        name = "wellhead-" + config["device"]
        self._enqueue(mqtt.connect(name, agent.up_topic, agent.will(), *login))
        try:
            self._socket.connect(self._address[-1])
        except OSError as error:
            if error.args[0] != errno.EINPROGRESS:
                raise

    def _look_up(self) -> None:
        config = self._config
        try:
            found = socket.getaddrinfo(config["host"], config["port"], 0, socket.SOCK_STREAM)
            self._address = ([a for a in found if a[0] == socket.AF_INET] or found)[0]
        except OSError:
            if self._address is None:  # else the old address may still be right
                self._retry_ms = _LOOK_UP_RETRY_MS
                raise OSError("its name cannot be looked up") from None

    def _connected(self) -> bool:
        flags = sum(event[1] for event in self._poller.poll(0) if event[0] is self._socket)
        if flags & (select.POLLERR | select.POLLHUP):
            raise OSError("it cannot be reached")
        if not flags:
            return False
        self._connecting = False
        self._poller.unregister(self._socket)
        try:
            self._socket.setsockopt(6, 1, 1)  # TCP_NODELAY, which not every port names or has
        except OSError:
            pass
        if self._config["ca"]:
            import ssl

            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.verify_mode = ssl.CERT_REQUIRED  # type: ignore[attr-defined, unused-ignore]  # documented, but not in the stubs
            context.load_verify_locations(cadata=self._config["ca"])
            self._socket = context.wrap_socket(
                self._socket, server_hostname=self._config["host"], do_handshake_on_connect=False
            )
        self._poller.register(self._socket, select.POLLIN)
        return True

    def _read(self, tick_ms: int) -> None:
        for _ in range(_READS):
            count = self._socket.readinto(self._buffer) if self._socket else None
            if count is None:
                return
            if not count:
                raise OSError("the connection was lost")
            for first, body in self._parser.feed(memoryview(self._buffer)[:count]):
                self._heard_ms = tick_ms
                self._handle(first, body, tick_ms)

    def _make_room(self, size: int) -> None:
        """A plan needs the heap that published arrays hold, so those leave early."""
        if size > LONG_BYTES:
            self._agent.publisher.release()
            self.send(self._agent.publisher.take(), self._agent.clock.tick_ms)
            drop_pages()
            gc.collect()

    def _allocate(self, size: int) -> "Any":
        self._make_room(size)
        if len(self._buffer) < size <= len(self._inbox):
            return memoryview(self._inbox)[:size]
        return bytearray(size)

    def _handle(self, first: int, body: "Any", tick_ms: int) -> None:
        agent, kind = self._agent, first >> 4
        if body is None:
            agent.count("refused_oversize")
        elif kind == mqtt.PUBLISH:
            topic, payload = mqtt.read_publish(first, body)
            self._make_room(len(payload))
            agent.receive(topic, payload, tick_ms)
        elif kind == mqtt.CONNACK:
            if bytes(body[1:]) != b"\x00":
                raise OSError("it refused this device; check `username` and `password`")
            self._enqueue(mqtt.subscribe(agent.down_topic))
        elif kind == mqtt.SUBACK:
            if bytes(body[2:]) != b"\x00":
                raise OSError("it does not let this device read " + agent.down_topic)
            self._retry_ms, self._failures = _FIRST_RETRY_MS, 0
            agent.connect()
            self._news.link(None)

    def _enqueue(self, head: bytes, payload: "Payload | None" = None) -> None:
        payload = payload or Payload()
        pieces = iter(payload)
        self._queue.append([head + next(pieces, b""), pieces, payload])
        self.unsent_bytes += payload.held

    def send(self, messages: "list[tuple[str, Payload]]", tick_ms: int) -> None:
        if self._socket is None or self._connecting:
            return
        agent = self._agent
        backed_up = self.unsent_bytes > agent.settings.publish_bytes + agent.settings.window_bytes
        try:
            for topic, payload in messages:
                if backed_up and topic == agent.up_topic:
                    agent.count("unsent_messages")  # frames and heartbeats are sent again
                else:
                    self._enqueue(mqtt.publish_head(topic, payload.size), payload)
            self._write(tick_ms)
        except (OSError, MemoryError) as error:
            self._drop(error, tick_ms)

    def _write(self, tick_ms: int) -> None:
        while self._queue:
            packet = self._queue[0]
            count = self._socket.write(packet[0])
            if not count:
                return
            self._moved_ms = tick_ms
            try:
                packet[0] = packet[0][count:] or next(packet[1])
            except StopIteration:
                self.unsent_bytes -= self._queue.pop(0)[2].held

    def _drop(self, error: Exception, tick_ms: int) -> None:
        self._release()
        self._open_ms = tick_ms + self._retry_ms + self._agent.boot % 250
        self._retry_ms = min(2 * self._retry_ms, _LONGEST_RETRY_MS)
        self._failures += 1
        self._agent.disconnect()
        self._news.link(str(error) or repr(error))

    def _release(self) -> None:
        self._agent.count("publish_offline", sum(packet[2].rows for packet in self._queue))
        self._agent.count("unsent_messages", sum(bool(packet[2].size) for packet in self._queue))
        self._queue, self.unsent_bytes = [], 0
        if self._socket is not None:
            self._poller.unregister(self._socket)
            try:
                self._socket.close()
            except OSError:  # TLS may fail to say goodbye
                pass
            self._socket = None

    def close(self, tick_ms: int) -> None:
        agent = self._agent
        self.send([(agent.up_topic, Payload(agent.will()))], tick_ms)
        self._enqueue(mqtt.DISCONNECT)
        self.send([], tick_ms)
        self._release()
