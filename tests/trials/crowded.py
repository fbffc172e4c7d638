"""A virtual site whose aggregator reads only so many messages a second, from its real inbox."""

import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from wellhead.cloud.aggregator.inbox import Inbox
from wellhead.edge.micropython.drivers.counter import Counter as Ticks
from wellhead.protocol import topics
from wellhead.simulator.virtual.site import Site


class CrowdedSite(Site):
    def __init__(self, folder, messages_a_second):
        self.cost_s = 1 / messages_a_second
        self.frame_cost_s = 0  # more, for a frame that is taken
        self.dropped = Counter()
        self.inbox = Inbox(self.dropped)
        self.arrived = self.read = self.most_bytes = 0
        self._busy_until_s = 0
        super().__init__(folder, checkpoint_spacing=10)

    def add(self, name, rate_hz, stream="tick"):
        return self.add_device(name, {}, lambda: {stream: Ticks(rate_hz)})

    def push(self, text):
        self.aggregator.push("p", text, {}, "trial", self.now)

    def lag_ms(self, name):
        return self.now_ms - self.aggregator.state.devices[name].progress_us // 1000

    def values(self, rule, name):
        return [row["value"] for _, row in self.history.rows("p", rule, device=name)]

    def _hear_up(self, message):
        self.arrived += 1
        name = topics.sender(message.topic)
        self.inbox.put(name, message.topic, message.payload, self.now_ms / 1000)
        self.most_bytes = max(self.most_bytes, self.inbox.size_bytes)

    def _read(self, topic, payload):
        self.read += 1
        counters = self.aggregator.state.counters
        before = counters["frames"]
        self.aggregator.receive(topic, payload, self.now)
        took_s = self.cost_s + self.frame_cost_s * (counters["frames"] - before)
        self._busy_until_s += took_s
        return took_s

    def _serve(self):
        now_s = self.now.steady_ms / 1000
        self._busy_until_s = max(self._busy_until_s, now_s - 0.05)
        while self._busy_until_s <= now_s and self.inbox.read_one(self._read):
            pass
        super()._serve()


def drain_backlog(folder, devices, minutes, messages_a_second):
    """Devices that make a frame a minute are cut off, then return at once, beside a live one."""
    with closing(CrowdedSite(folder, messages_a_second)) as site:
        names = [f"d{number}" for number in range(devices)]
        for name in names:
            site.add(name, 1 / 60)
        site.push("r = tick |> store")
        site.run(5000)
        for name in names:
            site.crowd.set_connected(name, False, site.now_ms)
        for _ in range(minutes * 60 // 9):  # as seldom as an agent can run and skip no sample
            site.now_ms += 9000
            for device in site.crowd.devices.values():
                device.take_turn(site.now_ms)
        site.add("live", 10)
        site.run(3000)
        outboxes = [site.crowd.devices[name].agent.outbox for name in names]
        frames, began_ms, lags = sum(len(o.frames) for o in outboxes), site.now_ms, []
        for name in names:
            site.crowd.set_connected(name, True, site.now_ms)
        while any(len(outbox.frames) > 1 for outbox in outboxes):
            assert site.now_ms - began_ms < 600_000, "the backlog did not drain"
            site.run(100)
            lags.append(site.lag_ms("live"))
        took_s = (site.now_ms - began_ms) / 1000
        site.run(2000)
        stored = {name: [] for name in [*names, "live"]}
        for _, row in site.history.rows("p", "r"):
            stored[row["device"]].append(row["value"])
        for values in stored.values():
            assert values == list(range(len(values))) and len(values) >= minutes
        assert site.history.gaps() == []
        assert max(lags) < 2000, f"the live device fell {max(lags)} ms behind"
        return {
            "frames": frames,
            "seconds": took_s,
            "worst_live_lag_ms": max(lags),
            "inbox_bytes": site.most_bytes,
            "dropped": dict(site.dropped),
            "counters": dict(site.aggregator.state.counters),
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path:
        print(drain_backlog(Path(path), int(sys.argv[1]) if sys.argv[1:] else 1000, 60, 2000))
