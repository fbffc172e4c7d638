"""An agent joined to a small aggregator and a disk, on a fake clock."""

import json

from wellhead.cloud.language import compile_policy
from wellhead.edge.agent.core import Agent
from wellhead.edge.agent.settings import Settings
from wellhead.edge.engine.lowering import lower
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.protocol import envelope, messages, reader, topics

KEY = bytes(range(32))
DEVICE = "press-1"
START_US = 1_735_689_600_000_000
SHOPFLOOR = """
param limit = 0.2 in 0.05..1
stream operator = posted
level = vibration at 1kHz |> window 100ms {rms: rms(value)}
trend = level |> window 1s {rms: mean(rms), peak: max(rms)} |> store
shaking = level |> alarm when rms > limit for 2s clear rms < limit * 0.8 |> store
while shaking.active and fresh(operator, 3s) {
  detail = vibration at 10kHz
    |> window 2 every 1 {value: mean(value)}
    |> publish "live/{device}" every 50ms
}
"""


def planned(text, name="p", float_bits=None, **params):
    """The fields of a `plan` message, but for its generation. With `float_bits`, for a board."""
    policy = compile_policy(text, name=name)
    defaults = {key: param.default for key, param in policy.params.items()}
    values = {"params": defaults | params, "devices": {DEVICE: {}}}
    plan = (
        lower(policy.device_plan, defaults, float_bits == 32) if float_bits else policy.device_plan
    )
    return {"policy": name, "plan": plan, "values": values}


class Peer:
    """The aggregator's side of the wire, for one device."""

    def __init__(self):
        self.boot = self.tick = self.heartbeat = None
        self.generation = self.wills = 0
        self.last_seq = {}
        self.frames, self.gaps, self.results = [], [], []

    def hear(self, topic, payload):
        """Returns the type and the fields of the answer, if there is one."""
        message = envelope.unseal(KEY, topic, payload)
        kind = messages.check_up(message)
        if kind == "will":
            self.wills += 1
            return None
        self.boot, self.tick, self.last = message["boot"], message["tick"], message
        if kind == "heartbeat":
            reader.check_heartbeat(message)
            self.heartbeat = message
            return "clock", {}
        if kind != "frame":
            return None
        frame = reader.read_frame(message)
        last = self.last_seq.get(frame.origin, 0)
        if frame.follows(last):
            self.gaps += frame.losses(last)
            self.frames.append(frame)
            for part in frame.parts:
                self.results += [(part.policy, t, record) for _, t, _, _, record in part.results]
            last = self.last_seq[frame.origin] = frame.seq
        return "ack", {"origin": frame.origin, "seq": last}

    def seal(self, kind, now_us, key=KEY, **fields):
        bits = (self.heartbeat or {}).get("float_bits")
        if bits and kind == "plan" and fields["plan"].get("format") == 1:  # as an aggregator would
            fields["plan"] = lower(fields["plan"], fields["values"]["params"], bits == 32)
        if kind in ("plan", "values", "remove") and "generation" not in fields:
            fields["generation"] = self.generation = self.generation + 1
        boot, tick = fields.pop("boot", self.boot), fields.pop("tick", self.tick)
        message = messages.down(kind, boot, tick, now_us, **fields)
        return envelope.seal(key, topics.down(DEVICE), message)

    def column(self, field="value", policy="p"):
        return [r[field] for name, _, r in self.results if name == policy and field in r]

    def status(self, policy="p"):
        return self.heartbeat["plans"][policy]


class Bench(Peer):
    def __init__(self, drivers=None, heap=None, wall_us=START_US, outputs=None, **settings):
        super().__init__()
        self._outputs = outputs
        self._drivers = drivers or (lambda: {"tick": Counter(100)})
        self.settings = Settings(DEVICE, KEY, heap)
        vars(self.settings).update(settings)
        self.now_us = START_US
        self.disk, self.writes, self.disk_full = {}, [], False
        self.published = []
        self.lost = lambda: False
        self.boots = 0
        self.start(wall_us)

    def start(self, wall_us=None, connected=True):
        """Also a crash and a restart: only the disk is kept."""
        self.boots += 1
        self.ticks = 0
        wall_us = self.now_us if wall_us is None else wall_us
        drivers, saved = self._drivers(), dict(self.disk)
        self.agent = Agent(self.settings, drivers, self.boots, wall_us, saved, self._outputs)
        if connected:
            self.agent.connect()
        self.run(10)

    def deliver(self, payload):
        self.agent.receive(topics.down(DEVICE), payload, self.ticks)
        return payload

    def send(self, kind, **fields):
        return self.deliver(self.seal(kind, self.now_us, **fields))

    def push(self, text, name="p", **params):
        fields = planned(text, name, **params)
        self.send("plan", **fields)
        self.run(30)
        return fields

    def run(self, ms, step_ms=10):
        for _ in range(ms // step_ms):
            self.ticks += step_ms
            self.now_us += step_ms * 1000
            self.agent.poll(self.ticks)
            changes = self.agent.changes()
            if changes and not self.disk_full:
                self.writes += [name for name, data in changes.items() if data]
                changes = {name: data and b"".join(data) for name, data in changes.items()}
                self.disk = {k: v for k, v in (self.disk | changes).items() if v is not None}
                self.agent.committed()
            for topic, pieces in self.agent.messages():
                if topic != topics.up(DEVICE):
                    self.published.append((topic, json.loads(b"".join(pieces))))
                elif not self.lost():
                    answer = self.hear(topic, b"".join(pieces))
                    if answer and not self.lost():
                        self.send(answer[0], **answer[1])
