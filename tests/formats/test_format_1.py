"""What format 1 left on disks and on the wire is read whole, and work goes on from it."""

import json
import os
import subprocess
import tomllib
from contextlib import closing

import pytest

from tests.cloud.aggregator.site import START_US, Site
from tests.conftest import ROOT
from wellhead.cloud.control.tokens import Role, Tokens
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.views.devices import device_views
from wellhead.edge.agent.core import Agent
from wellhead.edge.agent.settings import Settings
from wellhead.edge.engine.core import Engine
from wellhead.edge.flash.upgrade import upgraded
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.edge.micropython.flash import Flash
from wellhead.edge.pi.config import read_config
from wellhead.edge.pi.disk import Disk
from wellhead.edge.pi.launcher import probe
from wellhead.protocol import envelope, messages, reader, topics


def expected(v1):
    return json.loads((v1 / "expected.json").read_text())


class Resumed(Site):
    """On a clock that goes on from the samples' own, so that they never grow old."""

    def __init__(self, v1):
        self._ended_ms = (expected(v1)["ended_us"] - START_US) // 1000
        super().__init__(v1 / "data", DataFolder(v1 / "data").config())

    def restart(self):
        self.ms = max(self.ms, self._ended_ms)
        super().restart()

    def deliver(self):
        for topic, payload in self.aggregator.take_messages(self.now):
            if agent := self.devices.get(topic.removeprefix("wellhead/down/")):
                agent.receive(topic, payload, self.ms - self._ended_ms)

    def play(self, ms):
        for _ in range(ms // 50):
            for agent in self.devices.values():
                agent.poll(self.ms - self._ended_ms)
                if agent.changes():
                    agent.committed()
                for topic, pieces in agent.messages():
                    self.aggregator.receive(topic, b"".join(pieces), self.now)
            self.wait(50)

    def of(self, device, rule, field):
        return [record[field] for _, record in self.history.rows("p", rule, device=device)]


def test_the_data_folder_opens_whole(v1):
    facts = expected(v1)
    with closing(Resumed(v1)) as site:
        for rule, rows in facts["rows"].items():
            assert rows and [list(row) for row in site.history.rows("p", rule)] == rows
        devices = {view["device"]: view["tags"] for view in device_views(site.aggregator)}
        assert devices == {"pi": {"site": "a"}, "board": {"site": "a"}}
        assert (
            Tokens({}, site.aggregator.state.tokens, print).caller(facts["test_token"]).role
            == Role.VIEW
        )
        assert site.folder.admin_token()
        site.post("operator", device="board")
        site.wait(3000)
        assert site.of("board", "so_far", "n") == [1, 2]
        assert site.of("board", "so_far", "line") == ["süd", "süd"]


@pytest.mark.parametrize("name", ["pi", "board"])
def test_a_device_and_its_aggregator_go_on(v1, name):
    config = read_config(v1 / f"{name}.toml", v1)
    if name == "pi":
        with closing(Disk(config.state, name)) as disk:
            saved, heap = disk.load(), None
    else:
        saved, heap = Flash(str(config.state / "flash")).load(), 2 << 20
    with closing(Resumed(v1)) as site:
        before = site.of(name, "raw", "value")
        settings = Settings(name, config.key, heap)
        agent = Agent(settings, {"tick": Counter(10)}, 1, site.now.us, saved)
        agent.poll(0)
        assert agent.policies["p"].engine.values["params"] == {"limit": 5}
        site.devices[name] = agent
        agent.connect()
        site.play(3000)
        assert site.state(name)[0] == "running" and not site.view(name)["refused"]
        assert "damaged_files" not in agent.counters
        new = site.of(name, "raw", "value")[len(before) :]
        held, fresh = new[: new.index(0)], new[new.index(0) :]
        assert len(fresh) > 20 and fresh == list(range(len(fresh)))
        assert held == list(range(before[-1] + 1, before[-1] + 1 + len(held)))
        assert bool(held) == (name == "pi")  # only a Pi keeps its outbox
        # The counter began again at 0, so the saved alarm cleared, and was then raised again.
        assert site.of(name, "high", "active")[-3:] == [True, False, True]
        if name == "pi":  # and only a Pi its windows
            values = site.of(name, "raw", "value")
            sums = [sum(values[at : at + 4]) for at in range(0, len(values) - 3, 4)]
            assert site.of(name, "sums", "total") == sums


def test_micropython_starts_from_the_flash_once_it_is_upgraded(v1, micropython):
    (path,) = v1.glob("board.state/flash/plan-*")
    target = probe(micropython, 2 << 20)
    path.write_bytes(upgraded(path.name, path.read_bytes(), target))
    assert upgraded(path.name, path.read_bytes(), target) is None
    program = f"""
from wellhead.edge.agent.core import Agent
from wellhead.edge.agent.settings import Settings
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.edge.micropython.flash import Flash
flash = Flash("board.state/flash")
settings = Settings("board", bytes(32), 2 << 20)
agent = Agent(settings, dict(tick=Counter(10)), 1, {expected(v1)["ended_us"]}, flash.load())
agent.poll(1000)
print(flash.damaged, agent.policies["p"].failed, agent.policies["p"].engine.values["params"])
"""
    env = os.environ | {"MICROPYPATH": f"{ROOT / '.view'}:.frozen"}
    done = subprocess.run([micropython, "-c", program], cwd=v1, env=env, capture_output=True)
    assert done.stdout + done.stderr == b"0 None {'limit': 5}\n"


@pytest.mark.parametrize("name", ["pi", "board"])
def test_the_capture_holds_the_stored_rows_and_a_plan_that_runs(v1, name):
    key = bytes.fromhex(tomllib.loads((v1 / f"{name}.toml").read_text())["key"])
    kinds, records, made, last_seq = set(), [], [], 0

    def sink(*_):
        return lambda _, record: made.append(record)

    for topic, text in map(json.loads, (v1 / "wire.jsonl").read_text().splitlines()):
        if topic not in (topics.up(name), topics.down(name)):
            continue
        message = envelope.unseal(key, topic, bytes.fromhex(text))
        kinds.add(kind := (messages.check_up if "/up/" in topic else messages.check_down)(message))
        if kind == "heartbeat":
            reader.check_heartbeat(message)
        elif kind == "frame" and (frame := reader.read_frame(message)).follows(last_seq):
            last_seq = frame.seq
            records += [(t, r) for part in frame.parts for _, t, _, _, r in part.results]
        elif kind == "plan":
            engine = Engine(message["plan"], sink, message["values"])
    assert kinds >= {"heartbeat", "frame", "clock", "ack", "plan", "values", "leases"}
    sent = [(t, record["value"]) for t, record in records if "value" in record]
    stored = [(t, r["value"]) for t, r in expected(v1)["rows"]["raw"] if r["device"] == name]
    assert stored and set(stored[:-10]) <= set(sent)  # the crash may have cut the capture short
    engine.push("tick", [1, 2, 3, 4], [{"device": name, "value": n} for n in range(4)])
    assert [record["total"] for record in made if "total" in record] == [6]
