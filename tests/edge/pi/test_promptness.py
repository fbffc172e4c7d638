"""A lease ends, and an interlock acts, while something else in the process stands still."""

import threading

import pytest

from tests.edge.agent.bench import DEVICE, KEY, planned
from tests.edge.micropython.rig import Rig, device_file
from wellhead.edge.pi.config import read_config
from wellhead.edge.pi.disk import Disk
from wellhead.edge.pi.shell import Shell

CODE = """
written, level = [], [1]
write = written.append
def read():
    return level[0]
"""
TABLES = """
[streams.s]\ndriver = "python"\nfunction = "hw.py:read"\nrate = 50
[outputs.o]\ndriver = "python"\nfunction = "hw.py:write"\nsafe = false
"""
LENT = "stream op = posted\nwhile fresh(op, 1h) lease 1s {\n r = s |> actuate o = true\n}"
INTERLOCK = "r = s |> actuate o = value > 0 |> store"


class Gateway(Rig):
    """Two devices in one shell. The peer speaks to the first."""

    def start(self):
        self.start_broker()
        (self.folder / "hw.py").write_text(CODE)
        first = device_file(self.folder, f"mqtt://127.0.0.1:{self.port}", TABLES)
        second = self.folder / "other.toml"
        second.write_text(
            f'format = 1\ndevice = "other"\nkey = "{KEY.hex()}"\nbroker = "mqtt://127.0.0.1:1"'
        )
        configs = [read_config(path, self.folder) for path in (first, second)]
        code = configs[0].streams["s"]["function"].func.__globals__
        self.written, self.level, self.said = code["written"], code["level"], []
        self.stuck, self.release = threading.Event(), threading.Event()
        self.shell = Shell(configs, self.said.append)
        self.agents = {d.agent.settings.device: d.agent for d in self.shell._devices}
        self.thread = threading.Thread(target=self.shell.run)
        self.thread.start()

    def blocking(self, function):
        def blocked(*given):
            self.stuck.set()
            self.release.wait()
            return function(*given)

        return blocked

    def switch_on(self, policy):
        fields = planned(policy)
        self.push(fields)
        gates = {gate["id"]: 1 for gate in fields["plan"]["gates"]}
        self.leases = gates or None
        self.until(lambda: self.written[-1])


@pytest.fixture
def gateway(mosquitto, tmp_path):
    with Gateway(mosquitto, tmp_path) as gateway:
        gateway.start()
        yield gateway
        gateway.release.set()
        gateway.shell.stop()
        gateway.thread.join()


def test_rules_run_during_a_sync_and_no_frame_leaves_before_it_ends(gateway, monkeypatch):
    gateway.switch_on(INTERLOCK)
    monkeypatch.setattr(Disk, "commit", gateway.blocking(Disk.commit))
    gateway.until(gateway.stuck.is_set)
    for level in (0, 1, 0):
        gateway.level[0] = level
        gateway.until(lambda level=level: gateway.written[-1] == level)
    gateway.until(lambda: gateway.heartbeat["backlog"] > 2)
    assert 0 not in gateway.column()
    gateway.release.set()
    gateway.until(lambda: 0 in gateway.column())
    assert gateway.gaps == []


@pytest.mark.parametrize("culprit", [DEVICE, "other"])
@pytest.mark.parametrize("policy", [LENT, INTERLOCK], ids=["lease", "interlock"])
def test_an_output_goes_safe_while_the_loop_is_stuck(gateway, monkeypatch, culprit, policy):
    if policy == LENT:  # so that only the lease can be the cause
        monkeypatch.setattr("wellhead.edge.pi.device._STALLED_MS", 10**9, raising=False)
    gateway.switch_on(policy)
    agent = gateway.agents[culprit]
    agent.poll = gateway.blocking(agent.poll)
    gateway.until(lambda: gateway.stuck.is_set() and not gateway.written[-1])
    gateway.release.set()
    gateway.until(lambda: gateway.written[-1])


@pytest.mark.parametrize("culprit", [DEVICE, "other"])
def test_a_device_that_breaks_down_does_so_alone_and_safely(gateway, culprit):
    gateway.switch_on(INTERLOCK)
    gateway.agents[culprit].poll = lambda *_: 1 / 0
    gateway.until(lambda: "ZeroDivisionError" in " ".join(gateway.said))
    if culprit == DEVICE:
        gateway.until(lambda: gateway.wills and not gateway.written[-1])
    else:
        count = len(gateway.results)
        gateway.until(lambda: len(gateway.results) > count + 20)
        assert gateway.written[-1]
    assert gateway.thread.is_alive()
