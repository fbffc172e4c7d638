"""The real `wellhead bridge`, between a Mosquitto and real agents on MicroPython's Unix port."""

import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import tty
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from serial import Serial
from serial.tools import list_ports
from typer.testing import CliRunner

from tests.conftest import missing
from tests.edge.agent.bench import DEVICE, KEY
from tests.edge.micropython.rig import Rig
from tests.end_to_end.plant import free_port
from wellhead.cli.main import build
from wellhead.cloud.server import certificates
from wellhead.edge.bridge.config import read_boards
from wellhead.edge.bridge.ports import Finder
from wellhead.edge.bridge.shell import Shell
from wellhead.edge.flash.config import read_board_config
from wellhead.edge.flash.port import connect
from wellhead.edge.flash.target import FlashError
from wellhead.edge.pi.interpreter import stage_modules
from wellhead.edge.pi.table import ConfigError
from wellhead.protocol import cbor, envelope, topics

SERIAL = '[link]\nvia = "serial"\n'
MAIN = """
from wellhead.edge.micropython.serial import Link
from wellhead.edge.micropython.shell import Shell
from wellhead.protocol import cbor
config = cbor.loads(open("device.cbor", "rb").read())
Shell(config, Link(config)).run()
"""


def device_file(folder, name=DEVICE, broker="mqtt://127.0.0.1:1", rest=SERIAL):
    path = folder / f"{name}.toml"
    top = f'format = 1\ndevice = "{name}"\nkey = "{KEY.hex()}"\nbroker = "{broker}"\n'
    path.write_text(top + rest)
    return path


class Board:
    """It keeps its power while its cable, a pty, is unplugged."""

    def __init__(self, micropython, file, folder):
        folder.mkdir()
        (folder / "device.cbor").write_bytes(cbor.dumps(read_board_config(file).settings))
        self._console, theirs = socket.socketpair()
        env = {"MICROPYPATH": stage_modules(folder)}
        with theirs:
            self._process = subprocess.Popen(
                [micropython, "-c", MAIN], cwd=folder, env=env, stdin=theirs, stdout=theirs
            )
        self._name = None

    def plug(self, name):
        self._far, self._near = os.openpty()
        tty.setraw(self._near)
        self._name = name
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()
        name.symlink_to(os.ttyname(self._near))

    def _carry(self):
        ends = {self._far: self._console.fileno(), self._console.fileno(): self._far}
        while self._name:
            for end in select.select(ends, [], [], 0.02)[0]:
                os.write(ends[end], os.read(end, 4096))

    def unplug(self):
        if self._name:
            self._name.unlink()
            self._name = None
            self._thread.join()
            os.close(self._far)
            os.close(self._near)

    def close(self):
        self.unplug()
        self._process.kill()
        self._process.wait()
        self._console.close()


class Site(Rig):
    def __init__(self, mosquitto, micropython, folder, stack):
        super().__init__(mosquitto, folder)
        self._micropython, self._stack = micropython, stack
        self.heard, self.mark, self._tls_port = [], 0, free_port()
        certificates.issue(folder, ["127.0.0.1"])

    def start_broker(self):
        super().start_broker(
            f"user root\nlog_dest file {self.folder}/broker.log\n"
            f"listener {self._tls_port} 127.0.0.1\n"
            f"certfile {self.folder}/server.crt\nkeyfile {self.folder}/server.key\n"
        )
        self.client.message_callback_add(topics.ALL_UP, self._note)

    def _note(self, client, _, message):
        opened = envelope.unseal(KEY, message.topic, message.payload)
        self.heard.append((topics.sender(message.topic), opened))
        self._inbox.put((message.topic, message.payload))

    def file(self, name=DEVICE):
        rest = f'username = "{name}"\npassword = "secret"\n{SERIAL}'
        if name == "pump":
            broker = f"mqtts://127.0.0.1:{self._tls_port}"
            return device_file(self.folder, name, broker, f'ca = "ca.crt"\n{rest}')
        return device_file(self.folder, name, f"mqtt://127.0.0.1:{self.port}", rest)

    def board(self, name, port):
        folder = self.folder / f"{name}-{port}"
        board = Board(self._micropython, self.file(name), folder)
        self._stack.callback(board.close)
        board.plug(self.folder / port)
        return board

    def start_bridge(self, *arguments):
        with (self.folder / "agent.log").open("w") as log:
            command = [sys.executable, "-m", "wellhead.cli", "bridge", *arguments]
            self.agent = subprocess.Popen(command, stdout=log, stderr=log)

    def hears(self, kind, *names):
        """Waits for a new message of each device, and gives the first's."""

        def of(name):
            return [m for sender, m in self.heard[start:] if (sender, m["type"]) == (name, kind)]

        start = self.mark
        self.until(lambda: all(map(of, names)))
        self.mark = len(self.heard)
        return of(names[0])[0]


@pytest.fixture
def site(mosquitto, micropython, tmp_path):
    with ExitStack() as stack, Site(mosquitto, micropython, tmp_path, stack) as site:
        site.start_broker()
        yield site


def test_two_boards_outlast_a_replug_and_a_broker_and_leave_their_wills(site, tmp_path):
    press, _ = site.board(DEVICE, "tty0"), site.board("pump", "tty1")
    site.start_bridge(site.file(), site.file("pump"), "--port", tmp_path / "tty*")
    boot = site.hears("heartbeat", DEVICE, "pump")["boot"]
    site.until(lambda: site.heartbeat)
    site.send("ask", id=7, question="counters", policy="p" * 3000)
    assert site.hears("answer", DEVICE)["id"] == 7
    assert "press-1 says: connected through the bridge" in site.log()
    logins = (tmp_path / "broker.log").read_text()
    assert "u'pump'" in logins and "u'press-1'" in logins
    with pytest.raises(FlashError, match="wellhead bridge"), connect(str(tmp_path / "tty0")):
        pass

    press.unplug()
    assert site.hears("will", DEVICE)["boot"] == boot
    press.plug(tmp_path / "tty2")
    beat = site.hears("heartbeat", DEVICE)
    assert (beat["boot"], beat["counters"]["connections"]) == (boot, 2)
    assert not [m for sender, m in site.heard if (sender, m["type"]) == ("pump", "will")]

    site.stop_broker()
    site.until(lambda: "pump says: not connected: the bridge has no broker" in site.log())
    site.start_broker()
    site.until(lambda: site.heartbeat["counters"]["connections"] == 3)
    site.until(lambda: site.log().count("pump: connected to") == 2)

    site.agent.kill()
    assert site.hears("will", DEVICE, "pump")["boot"] == boot


def test_a_named_port_is_awaited_the_wrong_board_is_named_and_a_stop_is_clean(site, tmp_path):
    site.start_bridge(site.file(), "--port", tmp_path / "tty0")
    site.until(lambda: "there is no port" in site.log())
    other = site.board("pump", "tty0")
    site.until(lambda: "tty0 is `pump`, not `press-1`" in site.log())
    other.unplug()
    site.board(DEVICE, "tty0")
    site.hears("heartbeat", DEVICE)
    site.agent.send_signal(signal.SIGTERM)
    site.hears("will", DEVICE)
    assert site.agent.wait(10) == 0 and {sender for sender, _ in site.heard} == {DEVICE}


def test_two_boards_of_one_name_do_not_fight_and_other_ports_are_let_go(site, tmp_path):
    site.board(DEVICE, "tty0"), site.board(DEVICE, "tty1"), site.board("stranger", "tty2")
    said = []
    shell = Shell(
        read_boards([site.file(), site.file("absent")]), [f"{tmp_path}/tty*"], said.append
    )

    def has_said(*words):
        shell.turn(0)
        return all(word in "\n".join(said) for word in words)

    def is_free(name):
        with suppress(OSError):
            Serial(str(tmp_path / name), exclusive=True).close()
            return True

    try:
        site.until(lambda: has_said("both have `press-1`", "is `stranger`", "connected to"))
        assert not is_free("tty2")
        shell.turn(11_000)
        assert is_free("tty2") and is_free("tty0") != is_free("tty1")
        assert sum("found on" in line for line in said) == 1
    finally:
        shell.close()


def usb(device, vid=0x2E8A, serial_number="E66"):
    return SimpleNamespace(device=device, vid=vid, pid=5, serial_number=serial_number, location="1")


def test_which_ports_are_asked(monkeypatch):
    ports = [
        usb("/ACM0"),
        usb("/ACM1", serial_number="F00"),
        usb("/modem", 0x12D1),
        usb("/S0", None),
    ]
    monkeypatch.setattr(list_ports, "comports", lambda: ports)
    assert Finder([]).others() == ["/ACM0", "/ACM1"]
    named = Finder(["/ACM0"])
    named.remember("/ACM0")
    assert named.others() == []
    ports[0] = usb("/ACM2")
    assert named.others() == ["/ACM2"] and named.is_ours("/ACM2") and not named.is_ours("/ACM1")


@pytest.mark.parametrize(
    ("pattern", "hint"), [(None, "or name its port with --port"), ("tty*", "no port matches")]
)
def test_having_no_port_to_ask_is_told_once(tmp_path, monkeypatch, pattern, hint):
    monkeypatch.setattr(list_ports, "comports", list)
    said, ports = [], [str(tmp_path / pattern)] if pattern else []
    shell = Shell(read_boards([device_file(tmp_path)]), ports, said.append)
    for now_ms in range(0, 3000, 500):
        shell.turn(now_ms)
    assert len(said) == 1 and hint in said[0]


def invoke(*words):
    return CliRunner().invoke(build(["agent", "bridge"]), list(map(str, words)))


def test_its_service_is_sound_and_tells_systemd(tmp_path):
    file, port = device_file(tmp_path), tmp_path / "by id" / "100%"
    options = "--install", "--user", "daemon", "--unit-dir", tmp_path
    assert invoke("bridge", file, "--port", port, *options).exit_code == 0
    unit = tmp_path / "wellhead-press-1.service"
    analyze = shutil.which("systemd-analyze") or missing("needs apt-get install systemd")
    checked = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and unit.name not in checked.stdout + checked.stderr
    command = shlex.split(
        unit.read_text().split("ExecStart=")[1].splitlines()[0].replace("%%", "%")
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(30)
        env = os.environ | {"NOTIFY_SOCKET": str(tmp_path / "n")}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as bridge:
            try:
                assert systemd.recv(100) == b"READY=1\nWATCHDOG=1"
            finally:
                bridge.terminate()
            assert f"there is no port {port}" in bridge.stderr.read()
    assert bridge.returncode == 0


def test_each_command_names_the_other_for_the_wrong_file(tmp_path):
    serial, pi = device_file(tmp_path), device_file(tmp_path, "pi", rest="")
    for words, advice in [
        (("agent", serial), "wellhead bridge"),
        (("bridge", pi), "wellhead agent"),
        (("bridge", serial, serial), "both describe"),
    ]:
        done = invoke(*words)
        assert done.exit_code and advice in " ".join(done.output.split())


def test_a_serial_board_holds_no_login_and_needs_no_certificate(tmp_path):
    file = device_file(tmp_path, broker="mqtts://localhost", rest=f'password = "secret"\n{SERIAL}')
    settings = read_board_config(file).settings
    assert settings["link"] == {"via": "serial", "uart": None}
    assert b"secret" not in cbor.dumps(settings)


UART = SERIAL + "uart = 0\ntx = 0\nrx = 1\n"


@pytest.mark.parametrize(
    "rest, error",
    [
        ('[link]\nvia = "usb"', "`via` cannot be `usb`"),
        ("[link]\nuart = 0", 'needs via = "serial"'),
        (SERIAL + "baud = 9600", "`uart` is missing"),
        (SERIAL + "port = 1", "`port` is not a setting"),
        (SERIAL + '[wifi]\nssid = "a"', "uses no Wi-Fi"),
        (UART + "baud = 1200", "9600 baud or more"),
        (UART + '[outputs.a]\ndriver = "gpio"\npin = 1\nsafe = false', "taken by `link`"),
        (UART + '[streams.a]\ndriver = "nmea"\nuart = 0\ntx = 12\nrx = 13', "taken by `link`"),
    ],
)
def test_a_wrong_link_is_explained(tmp_path, rest, error):
    with pytest.raises(ConfigError, match=error):
        read_board_config(device_file(tmp_path, rest=rest))
