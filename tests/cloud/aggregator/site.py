"""An aggregator on a real folder and a fake clock, with devices that say only what a test asks."""

from contextlib import ExitStack

from wellhead.cloud.aggregator.recovery import Disk
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.model.pacing import at_once
from wellhead.cloud.server.opening import open_aggregator
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.history import History
from wellhead.cloud.views.devices import device_views
from wellhead.cloud.views.policies import policy_view
from wellhead.cloud.views.rows import gap_view, latest_rows
from wellhead.edge.engine.core import Engine
from wellhead.protocol import cbor, columns, envelope, topics

START_US = 1_735_689_600_000_000


class Site:
    def __init__(self, path, config=None, ms=0):
        self.folder = DataFolder(path)
        self.config = config or Config()
        self.ms = ms
        self.devices = {}
        self.published = []
        self._stack = ExitStack()
        self.restart()

    @property
    def now(self):
        return Moment(START_US + self.ms * 1000, self.ms)

    def restart(self):
        """As after `kill -9`: what was not committed is gone."""
        self.close()
        self._stack.enter_context(self.folder.hold())
        opened = self._stack.enter_context(open_aggregator(self.folder, self.config))
        self.aggregator, self.disk = opened[0], Disk(*opened[1:])
        self.history = History(self.folder.store)
        self.aggregator.set_connected(False, self.now)
        self.aggregator.set_connected(True, self.now)

    def close(self):
        self._stack.close()

    def deliver(self):
        for topic, payload in self.aggregator.take_messages(self.now):
            if topic.startswith(topics.PREFIX):
                device = self.devices[topic.rpartition("/")[2]]
                device.inbox.append(envelope.unseal(device.key, topic, payload))
            else:
                self.published.append((topic, payload))

    def commit(self, checkpoint=False):
        if commit := self.aggregator.take_commit(self.now, checkpoint):
            self.disk.write(commit)
            self.aggregator.committed(commit, self.now)
        self.deliver()

    def wait(self, ms):
        for _ in range(ms // 50):
            self.ms += 50
            self.aggregator.tick(self.now)
        self.commit()

    def join(self, name, streams=("s",), **tags):
        key = self.aggregator.enroll(name, tags, "test", self.now)
        self.devices[name] = device = Puppet(self, name, key, streams)
        device.heartbeat()
        device.obey()
        return device

    def push(self, text, name="p", files=None):
        reply = self.aggregator.push(name, text, files or {}, "test", self.now)
        self.commit()
        return reply

    def run(self, text, name="p", files=None):
        """Push, and let every device take it."""
        reply = self.push(text, name, files)
        for device in self.devices.values():
            device.obey()
        return reply

    def post(self, stream, **event):
        self.aggregator.post(stream, event, self.now)

    def values(self, rule, field="value", policy="p"):
        return [record.get(field) for _, record in self.history.rows(policy, rule)]

    def doubts(self, rule, policy="p"):
        """Why each key's latest row is not current, or None."""
        rows = at_once(
            latest_rows(self.aggregator, policy, rule, self.history.latest(policy, rule))
        )
        assert all(row["_stale"] == ("_stale_reason" in row) for row in rows)
        return [row.get("_stale_reason") for row in rows]

    def health(self, device):
        return {each["kind"]: each["text"] for each in self.view(device)["health"]["reasons"]}

    def gaps(self, **where):
        """Each with its times in milliseconds from the start."""
        found = [gap_view(gap, self.now.us) for gap in self.history.gaps(**where)]
        start = START_US // 1000
        return [gap | {"from": gap["from"] - start, "to": gap["to"] - start} for gap in found]

    def view(self, device):
        return next(view for view in device_views(self.aggregator) if view["device"] == device)

    def state(self, device, policy="p"):
        found = policy_view(self.aggregator, policy)["devices"]
        return next((d["state"], d["reason"]) for d in found if d["device"] == device)

    @property
    def counters(self):
        return self.aggregator.state.counters


class Puppet:
    """Speaks the real wire and runs the real engine."""

    def __init__(self, site, name, key, streams):
        self.site, self.name, self.key = site, name, key
        self.streams = {stream: {"fields": ["value"], "units": {}} for stream in streams}
        self.boot, self.tick, self.seq, self.generation = 1, 0, 0, 0
        self.inbox = []
        self.plans, self.engines, self.writers = {}, {}, {}

    def sealed(self, kind, **fields):
        self.tick = max(self.tick + 1, self.site.ms)
        message = {"type": kind, "boot": self.boot, "tick": self.tick, **fields}
        return envelope.seal(self.key, topics.up(self.name), message)

    def send(self, payload, commit=True):
        self.site.aggregator.receive(topics.up(self.name), payload, self.site.now)
        self.site.commit() if commit else self.site.deliver()
        return payload

    def heartbeat(self, **fields):
        usual = {"every": 5000, "backlog": 0, "counters": {}, "generation": self.generation}
        fields = usual | {"streams": self.streams, "plans": self.plans} | fields
        return self.send(self.sealed("heartbeat", **fields))

    def fail(self, stream, **more):
        self.streams[stream] |= {"fault": "no answer", "since": self.site.now.us, **more}
        self.heartbeat()

    def mend(self, stream):
        self.streams[stream] = {key: self.streams[stream][key] for key in ("fields", "units")}
        self.heartbeat()

    def read(self, stream, **record):
        """Take one reading, and send it."""
        for engine in self.engines.values():
            engine.push(stream, [self.site.now.us], [{"device": self.name, **record}])
        self.frame()

    def start_again(self, keeps_state=True):
        self.boot, self.seq, self.inbox = self.boot + 1, 0, []
        if not keeps_state:
            self.plans, self.engines, self.generation = {}, {}, 0

    def make_frame(self, *values, **fields):
        """The fields of the next frame, with what the plans make of these readings."""
        t = self.site.now.us
        for engine in self.engines.values():
            for value in values:
                engine.push("s", [t], [{"device": self.name, "value": value}])
            engine.advance(t)
        parts = [[p, self.plans[p]["digest"], self.writers[p].take()] for p in self.engines]
        self.seq += 1
        return {"seq": self.seq, "oldest": 1, "progress": t, "parts": cbor.dumps(parts)} | fields

    def frame(self, *values, commit=True, **fields):
        return self.send_frame(self.make_frame(*values, **fields), commit)

    def send_frame(self, frame, commit=True):
        return self.send(self.sealed("frame", **frame), commit)

    def got(self, *kinds):
        """Take the messages of these types out of the inbox."""
        found = [message for message in self.inbox if message["type"] in kinds]
        self.inbox = [message for message in self.inbox if message["type"] not in kinds]
        return found

    def obey(self):
        for order in self.got("plan", "values", "remove"):
            self._obey(order, order["policy"])
        self.heartbeat()

    def _obey(self, order, policy):
        self.generation = order["generation"]
        if order["type"] == "remove":
            self.plans.pop(policy, None)
            self.engines.pop(policy, None)
            return
        if order["type"] == "plan":
            writer = self.writers[policy] = columns.Writer()

            def connect(channel, output):
                return lambda t, record: writer.add(
                    channel, t, engine.lane.now, engine.step, record
                )

            engine = self.engines[policy] = Engine(order["plan"], connect, order["values"])
        self.engines[policy].set_values(order["values"])
        self.plans[policy] = {
            "digest": order.get("digest") or order["plan"]["digest"],
            "generation": order["generation"],
            "revision": order["revision"],
            "leases": {},
            "counters": {},
        }
