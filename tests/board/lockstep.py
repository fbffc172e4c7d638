"""A board's `main.py` on the real interpreter, with stand-in hardware and a clock that we move.

The test is the broker and the aggregator, at the other end of a real socket.
"""

import ast
import json
import os
import socket
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from tests.edge.agent.bench import DEVICE, START_US, Peer, planned
from tests.edge.micropython.rig import device_file
from wellhead.edge.flash import install
from wellhead.edge.flash.config import read_board_config
from wellhead.edge.flash.image import Compiler, build_image, write_image
from wellhead.edge.micropython import mqtt
from wellhead.edge.pi.launcher import probe
from wellhead.protocol import topics

HARDWARE = Path(__file__).with_name("hardware")
WIFI = '[wifi]\nssid = "shop"\npassword = "pä ss wörd"\n'
_images = {}


def image_for(target, has_wifi):
    kind = target.architecture, target.is_small, target.is_paged, target.is_cramped, has_wifi
    if kind not in _images:
        _images[kind] = build_image(target, has_wifi)
    return _images[kind]


class Board(Peer):
    def __init__(self, interpreter, folder, heap_kb):
        super().__init__()
        self._interpreter, self.folder, self.heap_bytes = interpreter, folder, heap_kb << 10
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.setblocking(False)
        self.process = self.link = None
        self.now_us = START_US
        self.published = []
        self.leases = None
        self.connections = self.subscriptions = 0
        self.stalled = False  # the broker says nothing more on this connection

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut_power()
        self._server.close()
        print(self.log())

    def log(self):
        path = self.folder / "board.log"
        return path.read_text() if path.exists() else ""

    def flash(self, tables, wifi=WIFI):
        broker = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        config = read_board_config(device_file(self.folder, broker, wifi + tables))
        target = probe(self._interpreter, self.heap_bytes)
        with mock.patch.object(install, "build_image", image_for):
            files = install.files_for(config, target, datetime(2024, 6, 1, tzinfo=UTC))
        compiler = Compiler(target, self.folder)
        for path in HARDWARE.glob("*.py"):
            files[path.stem + ".mpy"] = compiler.compile(path.read_bytes(), "")
        write_image(files, self.folder / "flash")
        self.state = self.folder / "flash" / config.settings["flash"]

    def power_on(self, before="pass"):
        """`before` is Python that sets the hardware up."""
        self.heartbeat = None
        program = f"import machine, network, time; {before}; import main"
        with (self.folder / "board.log").open("a") as log:
            self.process = subprocess.Popen(
                [self._interpreter, "-X", f"heapsize={self.heap_bytes}", "-c", program],
                cwd=self.folder / "flash",
                env=os.environ | {"MICROPYPATH": ":.frozen"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._answer()

    def start(self, tables, policy=None, before="pass"):
        self.flash(tables)
        self.power_on(before)
        self.until(lambda: self.heartbeat)
        if policy:
            self.push(planned(policy))

    def cut_power(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None
        self.hang_up()

    def hang_up(self):
        if self.link:
            self.link.close()
            self.link = None

    def _answer(self):
        lines = []
        while (line := self.process.stdout.readline()) != "#\n":
            assert line, "the board has stopped:\n" + "".join(lines)
            lines.append(line)
        return "".join(lines)

    def do(self, code):
        """Runs a line of Python on the board, with `machine`, `time` and `modules` in reach."""
        self.process.stdin.write(f"{code}\n")
        self.process.stdin.flush()
        return self._answer()

    def value(self, expression):
        return ast.literal_eval(self.do(f"print(repr({expression}))"))

    def run(self, ms, step_ms=20):
        for _ in range(ms // step_ms):
            self.do(step_ms)
            self.now_us += step_ms * 1000
            self._serve()

    def until(self, condition, seconds=30):
        for _ in range(seconds * 50):
            if condition():
                return
            self.run(20)
        raise AssertionError(self.heartbeat)

    def _serve(self):
        try:
            link, _ = self._server.accept()
            self.hang_up()
            self.link, self._parser, self.stalled = link, mqtt.Parser(1 << 20), False
            self.connections += 1
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except BlockingIOError:
            pass
        try:
            while self.link:
                data = self.link.recv(1 << 16, socket.MSG_DONTWAIT)
                for first, body in self._parser.feed(data):
                    self._take(first, body)
                if not data:
                    self.hang_up()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.hang_up()

    def _take(self, first, body):
        replies = {0x10: b"\x20\x02\x00\x00", 0x82: b"\x90\x03\x00\x01\x00", 0xC0: b"\xd0\x00"}
        if self.stalled:
            return
        if first in replies:
            self.subscriptions += first == 0x82
            self.link.sendall(replies[first])
        elif first >> 4 == mqtt.PUBLISH:
            assert first & 6 == 0  # QoS 0, so no packet has an id that could run out
            topic, payload = mqtt.read_publish(first, body)
            if topic != topics.up(DEVICE):
                self.published.append((topic, json.loads(bytes(payload))))
            elif answer := self.hear(topic, bytes(payload)):
                self.send(answer[0], **answer[1])
                if answer[0] == "clock" and self.leases:
                    self.send("leases", policy="p", leases=self.leases)

    def deliver(self, payload):
        self.link.sendall(mqtt.publish_head(topics.down(DEVICE), len(payload)) + payload)

    def send(self, kind, **fields):
        self.deliver(self.seal(kind, self.now_us, **fields))

    def push(self, fields):
        self.send("plan", **fields)
        self.until(lambda: self.heartbeat["generation"] == self.generation, 5)
        status = self.status(fields["policy"])
        assert (status["digest"], status.get("refused")) == (fields["plan"]["digest"], None), status

    def lend(self, leases):
        self.leases = leases
        self.published.clear()
        self.send("leases", policy="p", leases=leases)
        self.until(lambda: self.status()["leases"] == leases, 5)

    def records(self):
        return [record for _, _, record in self.results]
