"""The aggregator of `v1/plant`, served by today's command on a clock that goes on from its own."""

import json
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import paho.mqtt.publish

from tests.end_to_end.plant import WELLHEAD, Plant, free_port, until
from wellhead.protocol import envelope, topics

START_MS = 1_735_689_600_000
_RECEIVER_PORT = 18470  # the sample's policy names it
_SHIFTED = """
import time
real_ns = time.time_ns
time.time_ns = lambda: real_ns() + {}
time.time = lambda: time.time_ns() / 1e9
from wellhead.cli.main import main
main()
"""


def on_shifted_clock(command, shift_ns):
    return sys.executable, "-c", _SHIFTED.format(shift_ns), *command[len(WELLHEAD) :]


class Crashed(Plant):
    def __init__(self, path, mosquitto):
        super().__init__(path)
        self.facts = json.loads((path / "facts.json").read_text())
        self.port = free_port()
        self.mosquitto(mosquitto, self.port)

    def serve_at(self, seconds, *options):
        """`seconds` into the sample's day. It crashed at 61."""
        self._shift_ns = (START_MS + seconds * 1000) * 1_000_000 - time.time_ns()
        self.serve("--broker", f"mqtt://127.0.0.1:{self.port}", *options)

    def start(self, name, *command):
        if name == "serve":
            command = on_shifted_clock(command, self._shift_ns)
        return super().start(name, *command)

    def send(self, device, payload):
        paho.mqtt.publish.single(
            topics.up(device), payload, 1, hostname="127.0.0.1", port=self.port
        )

    def working_keys(self):
        """For each device, which of the keys that it has ever had are taken."""
        usual = {"every": 5000, "backlog": 0, "counters": {}, "generation": 0}
        hello = {"type": "heartbeat", "boot": 7, "streams": {}, "plans": {}, **usual}
        sent = 0
        before = self._refusals()
        for name, keys in self.facts["keys"].items():
            for number, key in enumerate(keys if "-" in name else ()):
                message = hello | {"tick": number + 1, "counters": {f"key_{number}": 1}}
                self.send(name, envelope.seal(bytes.fromhex(key), topics.up(name), message))
                sent += 1

        def taken():
            views = [view for view in self.get("devices") if "-" in view["device"]]
            return {view["device"]: list(view["counters"]) for view in views if view["online"]}

        until(lambda: self._refusals() - before + len(taken()) == sent, "each key's verdict")
        return taken()

    def role(self, token):
        headers = {"Authorization": f"Bearer {self.facts['tokens'][token]}"}
        return self.http.get("/api/me", headers=headers).json().get("role")

    def column(self, rule, *fields, policy="plant"):
        return [tuple(row.get(field) for field in fields) for row in self.rows(policy, rule)]

    def _refusals(self):
        counters = self.get("status")["counters"]
        return sum(count for name, count in counters.items() if name.startswith("refused"))


@contextmanager
def receiver():
    """Yields a list that fills with the path and body of each webhook."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append((self.path, json.loads(body)))
            self.send_response(204)
            self.end_headers()

    def bind():
        try:
            return ThreadingHTTPServer(("127.0.0.1", _RECEIVER_PORT), Handler)
        except OSError:  # a test beside this one has it
            return None

    with until(bind, f"port {_RECEIVER_PORT}", 120) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield posts
        finally:
            server.shutdown()
