"""What a Pico W's radio reaches: an access point, and a broker's end of MQTT, with real TLS."""

import atexit
import shutil
import ssl
import tempfile
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.firmware import seeded_tls
from tests.firmware.pico import SEED

HOST, HOST_NAME = "192.0.2.1", "broker.test"
AIR = {
    "ssid": "Workshop",
    "password": "a long secret",
    "in_range": True,
    "join_ms": 2000,
    "latency_ms": 3,  # each way
    "bytes_per_s": 600_000,  # about what the port's lwipopts.h reports
    "stalled": False,  # nothing arrives or is acknowledged, until it is False again
    "has_dns": True,
}
_CONNECT, _PUBLISH, _SUBSCRIBE, _PING, _DISCONNECT = 1, 3, 8, 12, 14


@cache
def certificate_folder():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    seeded_tls.issue(folder, [HOST, HOST_NAME], "trusted")
    return folder


class Network:
    """Port 1883 is MQTT, and 8883 is MQTT over TLS. `now_ms()` is the present at the broker."""

    def __init__(self, pico, broker, now_ms):
        self.pico, self.broker, self.now_ms = pico, broker, now_ms
        self.is_refusing = False  # as when the broker is down
        self.connack = 0  # 5 refuses the login
        self.attempts = 0
        self.sessions = []  # every connection that was accepted
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(*(certificate_folder() / f"server.{k}" for k in ("crt", "key")))
        self._open = {}
        self._patterns = set()
        self.set(**AIR)
        pico.listeners.append(self._hear)

    def set(self, **air):
        assert air.keys() <= AIR.keys()
        self.pico.command("air", air)

    @property
    def is_connected(self):
        return any(session.patterns for session in self._open.values())

    def drop(self, how="reset"):
        """End each connection with a "reset" or a "close", or with None, in silence."""
        for handle in list(self._open):
            self._end(handle, how)

    def serve(self):
        """A client that has vanished is noticed only by its silence."""
        for handle, session in list(self._open.items()):
            if self.now_ms() - session.heard_ms > 1.5 * session.keepalive_ms:
                self._end(handle, "close")

    def answer(self, handle, what, data=b""):
        self.pico.command("answer", handle, what, b64encode(data).decode())

    def subscribe(self, session, pattern):
        def forward(message):
            for listener in list(self._open.values()):
                if pattern in listener.patterns:
                    listener.send(0x30, _field(message.topic.encode()) + message.payload)

        session.patterns.add(pattern)
        if pattern not in self._patterns:
            self._patterns.add(pattern)
            self.broker.subscribe(pattern, forward)

    def take_over(self, session):
        for handle, other in list(self._open.items()):
            if other is not session and other.client == session.client:
                self._end(handle, "close")

    def _end(self, handle, how):
        if will := self._open.pop(handle).will:
            self.broker.publish(*will, self.now_ms())
        if how:
            self.answer(handle, how)

    def _hear(self, kind, handle=None, *details):
        if kind == "connect":
            self.attempts += 1
            host, port = details
            if host != HOST:
                return
            if self.is_refusing or port not in (1883, 8883):
                return self.answer(handle, "reset")
            self.sessions.append(Session(self, handle, self.tls if port == 8883 else None))
            self._open[handle] = self.sessions[-1]
            self.answer(handle, "accept")
        elif kind == "data" and handle not in self._open:
            self.answer(handle, "reset")
        elif kind == "data":
            if not self._open[handle].receive(b64decode(details[0])):
                self._end(handle, "close")
        elif kind == "close" and handle in self._open:
            self._end(handle, None)


def _field(data):
    return len(data).to_bytes(2) + data


def _take_field(data):
    end = 2 + int.from_bytes(data[:2])
    return data[2:end], data[end:]


class Session:
    """One connection, in MQTT 3.1.1 at QoS 0."""

    def __init__(self, network, handle, context):
        self.client = self.will = self.tls_error = None
        self.patterns = set()
        self.heard_ms, self.keepalive_ms = network.now_ms(), 20_000
        self.received_bytes = 0
        self._network, self._handle = network, handle
        self._unread = b""
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context and context.wrap_bio(self._in, self._out, server_side=True)

    def receive(self, data):
        """Gives whether the connection goes on."""
        self.received_bytes += len(data)
        goes_on = self._decrypt(data)
        while packet := self._take_packet():
            self.heard_ms = self._network.now_ms()
            if not self._handle_packet(*packet):
                return False
        return goes_on

    def send(self, first, body):
        head, length = bytes([first]), len(body)
        while length > 127:
            head, length = head + bytes([length & 127 | 128]), length >> 7
        (self.tls or self._out).write(head + bytes([length]) + body)
        self._flush()

    def _flush(self):
        if self._out.pending:
            self._network.answer(self._handle, "data", self._out.read())

    def _decrypt(self, data):
        if not self.tls:
            self._unread += data
            return True
        self._in.write(data)
        try:
            with seeded_tls.random_bytes((SEED, self._handle)):
                while plain := self.tls.read(1 << 16):
                    self._unread += plain
        except ssl.SSLWantReadError:
            return True
        except ssl.SSLError as error:
            self.tls_error = error
        finally:
            self._flush()
        return False

    def _take_packet(self):
        data, length = self._unread, 0
        with suppress(IndexError):
            for at in range(1, 5):
                length |= (data[at] & 127) << 7 * (at - 1)
                if data[at] < 128:
                    break
            if len(data) > at + length:
                self._unread = data[at + 1 + length :]
                return data[0], data[at + 1 : at + 1 + length]

    def _handle_packet(self, first, body):
        network, kind = self._network, first >> 4
        assert (kind == _CONNECT) == (self.client is None), f"packet {kind} is out of order"
        if kind == _CONNECT:
            return self._connect(body)
        if kind == _PUBLISH:
            assert not first & 6, "only QoS 0 is served"
            topic, payload = _take_field(body)
            network.broker.publish(topic.decode(), payload, network.now_ms())
        elif kind == _SUBSCRIBE:
            network.subscribe(self, _take_field(body[2:])[0].decode())
            self.send(0x90, body[:2] + b"\x00")
        elif kind == _PING:
            self.send(0xD0, b"")
        else:
            assert kind == _DISCONNECT, f"packet {kind} is not served"
            self.will = None
        return kind != _DISCONNECT

    def _connect(self, body):
        assert body[:7] == b"\x00\x04MQTT\x04"
        self.client, rest = _take_field(body[10:])
        self.keepalive_ms = 1000 * int.from_bytes(body[8:10]) or float("inf")
        self.send(0x20, bytes([0, self._network.connack]))
        if self._network.connack:
            return False
        self._network.take_over(self)
        if body[7] & 4:
            topic, rest = _take_field(rest)
            self.will = topic.decode(), _take_field(rest)[0]
        return True
