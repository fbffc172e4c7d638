"""A board's real serial link, around an agent that publishes whatever it is sent.

It runs on both interpreters. As a program, it takes one `step` for each line of its input.
"""

import json
import sys
from binascii import hexlify, unhexlify

from wellhead.edge.agent.payload import Payload
from wellhead.edge.agent.settings import Settings
from wellhead.edge.micropython.serial import Link
from wellhead.protocol import topics
from wellhead.protocol.envelope import seal

HELD_BYTES = 259  # by an ESP32's console, which drops the rest


class Port:
    pause_ms, burst_bytes, stream = 2, 256, None

    def __init__(self, baud):
        self.baud, self.input, self.output = baud, b"", b""

    def heard(self):
        pass

    def has_input(self, tick_ms):
        return bool(self.input)

    def read(self, tick_ms, bridged):
        data, self.input = self.input, b""
        return data

    def write(self, view, at, end, tick_ms):
        self.output += bytes(view[at:end])
        return end


class EchoBoard:
    """It is also the link's agent, publisher, news and poller."""

    def __init__(self, name="press-1", key=bytes(range(32)), boot=1, baud=0):
        self.settings = Settings(name, key, 192 << 10)
        self.up_topic, self.down_topic = topics.up(name), topics.down(name)
        self.publisher, self.boot, self.tell = self, boot, len
        self.state = {"online": False, "connections": 0}
        self.messages, self.said = [], None
        self.port = Port(baud)
        self.link = Link({}, self.port)
        self.link.attach(self, self, self)

    def step(self, tick_ms, data, is_busy=False):
        self.port.input = (self.port.input + data)[:HELD_BYTES]
        if not is_busy:
            self.link.serve(tick_ms)
            if self.messages:
                self.link.send(self.take(), tick_ms)
        data, self.port.output = self.port.output, b""
        self.state["unsent"] = self.link.unsent_bytes
        return data

    def will(self):
        return seal(self.settings.key, self.up_topic, {"type": "will", "boot": self.boot})

    def connect(self):
        self.state["online"] = True
        self.count("connections")

    def disconnect(self):
        self.state["online"] = False

    def receive(self, topic, payload, tick_ms):
        self.count("received")
        self.messages.append(("echo", Payload(bytes(payload))))

    def count(self, name, amount=1):
        self.state[name] = self.state.get(name, 0) + amount

    def take(self):
        messages, self.messages = self.messages, []
        return messages

    def say(self, subject, line):
        if line != self.said:
            self.said = line
            self.tell(line)

    def release(self, *_):
        pass

    register = modify = release


if __name__ == "__main__":
    board = EchoBoard()
    while line := sys.stdin.readline():
        tick_ms, data, is_busy = json.loads(line)
        output = board.step(tick_ms, unhexlify(data), is_busy)
        print(json.dumps([hexlify(output).decode(), board.state]))
