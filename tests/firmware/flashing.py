"""Runs `wellhead flash` and mpremote against an emulated Pico's USB port, on the board's clock.

They run in this process. Their serial port and their clock are replaced, so a run is the same on
every machine, however busy it is.
"""

import errno
import fcntl
import io
import os
import pickle
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from subprocess import CompletedProcess
from types import SimpleNamespace
from unittest.mock import patch

import mpremote.main

import wellhead.cli.main
from tests.firmware.pico import ROOT, BoardError, Pico, firmware_folder
from wellhead.edge.flash.image import build_image

_FLASHED_AT = datetime(2024, 12, 1, tzinfo=UTC)
_PATIENCE_MS = 60_000  # of a read that has no limit of its own
_KEPT_FILES = 60
_ANY_DEVICE = f'format = 1\ndevice = "any"\nkey = "{"0" * 64}"\nbroker = "mqtt://192.0.2.1"\n'
_LINKS = {"pico": '[link]\nvia = "serial"\n', "picow": '[wifi]\nssid = "any"\n'}


class Port:
    """What mpremote uses of pyserial's port, and of `time`. A power cut unplugs it."""

    def __init__(self, pico):
        self._pico, self._taken = pico, len(pico.usb.received)
        self.timeout = None

    def open_url(self, url, timeout=None, **_):
        self.timeout = timeout
        return self

    def isOpen(self):
        return True

    def close(self):
        pass

    def inWaiting(self):
        if not self._pico.is_on:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return len(self._pico.usb.received) - self._taken

    def write(self, data):
        self.inWaiting()
        self._pico.usb.write(data)

    def read(self, count):
        pico = self._pico
        end_ms = pico.now_ms + (_PATIENCE_MS if self.timeout is None else 1000 * self.timeout)
        while self.inWaiting() < count and pico.now_ms < end_ms:
            pico.run(100, until_output=True)
        if self.inWaiting() < count and self.timeout is None:
            raise BoardError("a read would never end")
        data = bytes(pico.usb.received[self._taken : self._taken + count])
        self._taken += len(data)
        return data

    def sleep(self, seconds):
        self._pico.run(1000 * seconds, until_output=True)

    def monotonic(self):
        return self._pico.now_ms / 1000


def run_on_port(pico, main, *arguments):
    """Calls a program's `main`, and gives a CompletedProcess. Any port that it opens is the board.

    If the program crashes, as mpremote does when it gets no answer, the error has the console.
    """
    port, command = Port(pico), ["program", *map(str, arguments)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch("serial.Serial"),
        patch("serial.serial_for_url", port.open_url),
        patch("mpremote.transport_serial.time", port),
        patch.object(sys, "argv", command),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            status = main()
        except SystemExit as ending:
            status = ending.code
        except Exception as error:
            raise BoardError(f"{error}. The console has:\n{pico.console[-2000:]}") from error
    pico.run(5)  # for its last words to arrive
    return CompletedProcess(
        command, status or 0, *(f.buffer.getvalue().decode() for f in (out, err))
    )


def remote(pico, *arguments):
    """`mpremote ARGUMENT...`"""
    return run_on_port(pico, mpremote.main.main, "connect", "board", *arguments)


def flash(pico, file, has_dma=True):
    """`wellhead flash FILE`. Without `has_dma`, it chooses the samplers of an ESP32."""
    with (
        patch("wellhead.cli.flash.datetime", SimpleNamespace(now=_FLASHED_AT.astimezone)),
        patch("wellhead.edge.flash.install.build_image", agent_files),
        patch("wellhead.edge.flash.sampling.has_dma", lambda _: has_dma),
    ):
        return run_on_port(pico, wellhead.cli.main.main, "flash", file, "--port", "board")


def agent_files(target, has_wifi=False):
    """`build_image`, once for each kind of board: it takes longer than most tests."""
    kind = target.architecture, target.is_small, target.is_paged, target.is_cramped, has_wifi
    return _kept(kind, lambda: build_image(target, has_wifi))


def flashed_image(model, file, heap_bytes=None, has_dma=True):
    """A new board's flash just after `wellhead flash FILE`, before the agent has ever run."""

    def make():
        with Pico(model, _with_agent(model, heap_bytes), heap_bytes) as pico:
            _install(pico, file, has_dma)
            return pico.copy_flash()

    given = _digest(path for path in file.parent.rglob("*") if path.is_file())
    return _kept((model, heap_bytes, has_dma, given), make)


def _with_agent(model, heap_bytes):
    """A flash with the agent's files and no device's, which saves copying them for each device."""

    def make():
        with Pico(model, heap_bytes=heap_bytes) as pico, tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "device.toml")
            file.write_text(_ANY_DEVICE + _LINKS[model])
            _install(pico, file)
            pico.exec("import os; os.remove('main.py'); os.remove('device.cbor')")
            return pico.copy_flash()

    return _kept((model, heap_bytes), make)


def _install(pico, file, has_dma=True):
    pico.run_until(lambda: ">>>" in pico.console)
    done = flash(pico, file, has_dma)
    assert done.returncode == 0, done.stdout + done.stderr


def _digest(files):
    return sha256(b"".join(sha256(file.read_bytes()).digest() for file in sorted(files))).digest()


@cache
def _makers():
    """All that decides what is in an image."""
    here = Path(__file__).parent
    files = [*(ROOT / "edge").rglob("*.py"), *(ROOT / "protocol").glob("*.py")]
    files += [ROOT / "cli/flash.py", here / "flashing.py", here / "pico.py", *here.glob("*/*.mjs")]
    tools = sys.version_info[:2], version("mpy-cross"), version("mpremote")
    return _digest(files), _digest(firmware_folder().glob("*.bin")), tools


def _kept(key, make):
    """What `make` gives, kept between runs. A worker waits for another that is making the same."""
    folder = firmware_folder() / "flashed"
    folder.mkdir(exist_ok=True)
    path = folder / sha256(repr((key, _makers())).encode()).hexdigest()[:24]
    with open(path, "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        os.utime(file.fileno())
        file.seek(0)
        with suppress(EOFError, pickle.UnpicklingError):  # it is new, or was cut short
            return pickle.load(file)
        made = make()
        file.truncate(0)
        pickle.dump(made, file)
    with suppress(FileNotFoundError):  # another worker is tidying too
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT_FILES]:
            old.unlink()
    return made
