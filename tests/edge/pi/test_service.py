"""`wellhead agent --install`, and the agent as systemd would run it."""

import os
import shlex
import shutil
import socket
import subprocess

import pytest
from typer.testing import CliRunner

from tests.conftest import missing
from tests.edge.micropython.rig import device_file
from tests.end_to_end.plant import free_port
from wellhead.cli.main import build
from wellhead.edge.pi import service

OWN = 'def write(value):\n    open(__file__ + ".log", "a").write(f"{value} ")\n'
TABLES = """
[streams.s]
driver = "counter"
rate = 1
[outputs.out]
driver = "python"
function = "own.py:write"
safe = false
"""


@pytest.fixture
def file(tmp_path):
    folder = tmp_path / '100% of "my" $HOME'
    folder.mkdir()
    (folder / "own.py").write_text(OWN)
    return device_file(folder, f"mqtt://127.0.0.1:{free_port()}", TABLES)


def install(*arguments):
    return CliRunner().invoke(build(["agent"]), ["agent", "--install", *map(str, arguments)])


@pytest.fixture
def unit(file, tmp_path):
    assert install(file, "--user", "daemon", "--unit-dir", tmp_path).exit_code == 0
    return tmp_path / "wellhead-press-1.service"


def test_systemd_finds_nothing_wrong_with_the_unit(unit):
    analyze = shutil.which("systemd-analyze") or missing("needs apt-get install systemd")
    checked = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and unit.name not in checked.stdout + checked.stderr
    assert "\nUser=daemon\n" in unit.read_text()


def test_its_command_runs_with_no_broker_and_tells_systemd(unit, file, tmp_path):
    line = unit.read_text().split("ExecStart=")[1].splitlines()[0]
    command = shlex.split(line.replace("%%", "%").replace("$$", "$"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(30)
        agent = subprocess.Popen(command, env=os.environ | {"NOTIFY_SOCKET": str(tmp_path / "n")})
        try:
            assert systemd.recv(100) == b"READY=1\nWATCHDOG=1"
        finally:
            agent.terminate()
    assert agent.wait(20) == 0 and (file.parent / "own.py.log").read_text() == "False "


def test_installing_hands_over_the_files_and_starts_the_service(file, tmp_path, monkeypatch):
    done = []
    monkeypatch.setattr(service, "UNITS", tmp_path)
    monkeypatch.setattr(service, "_RUNNING", tmp_path)
    monkeypatch.setattr(service, "_run", lambda *command, **_: done.append(command[1]))
    monkeypatch.setattr(shutil, "chown", lambda path, user: done.append(f"{user} {path.name}"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "needs root" in install(file).output and not done
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert "does not run as root" in install(file, "--user", "root").output and not done
    assert "running as daemon" in install(file, "--user", "daemon").output
    assert done == ["daemon press.toml", "daemon press.state", "daemon-reload", "enable", "restart"]
