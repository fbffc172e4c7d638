"""Runs real programs, such as `wellhead flash`, against an emulated Pico's USB port."""

import os
import select
import subprocess
import sys
import tempfile
import tty
from contextlib import suppress
from functools import cache
from hashlib import sha256

from tests.firmware.pico import CORE_HZ, ROOT, Pico, firmware_folder

_SLICE_MS = 5
_KEPT_IMAGES = 40


def run_on_port(pico, command, env=None, speaks_first=False):
    """Gives the CompletedProcess. "{port}" in `command` is the board, which a power cut unplugs.

    The program keeps the wall's time, so while the board is idle it keeps about that pace too.
    For one that `speaks_first`, the board's time stands still until then.
    """
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    os.set_blocking(ours, False)
    command = [str(word).replace("{port}", os.ttyname(theirs)) for word in command]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=os.environ | (env or {})
        )
        try:
            try:
                while speaks_first and process.poll() is None:
                    speaks_first = not select.select([ours], [], [], 0.1)[0]
                _carry(pico, ours, process)
            finally:
                os.close(ours)
                os.close(theirs)
            process.wait()
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, process.wait(), out.read(), err.read())


def _carry(pico, terminal, process):
    carried, is_idle, cycles = len(pico.usb.received), True, pico.counts.cycles
    while pico.is_on:
        has_ended = process.poll() is not None
        if has_input := select.select([terminal], [], [], is_idle * _SLICE_MS / 1000)[0]:
            pico.usb.write(os.read(terminal, 4096))
        elif has_ended:
            return
        pico.run(_SLICE_MS, until_output=True)
        before, cycles = cycles, pico.counts.cycles
        is_idle = not has_input and cycles - before < CORE_HZ * _SLICE_MS / 1000 / 10
        with suppress(BlockingIOError):
            carried += os.write(terminal, pico.usb.received[carried : carried + 4096])


def flash(pico, file, *options, prelude=""):
    """`wellhead flash FILE`, in a process that first runs the Python in `prelude`."""
    program = f"{prelude}\nfrom wellhead.cli.main import main\nmain()"
    command = [sys.executable, "-c", program, "flash", file, "--port", "{port}", *options]
    return run_on_port(pico, command, speaks_first=True)


def _digest(files):
    return sha256(b"".join(sha256(file.read_bytes()).digest() for file in sorted(files))).digest()


@cache
def _source_digest():
    folders = ROOT / "edge", ROOT / "protocol"
    files = [file for folder in folders for file in folder.rglob("*.py")]
    return _digest([*files, ROOT / "cli/flash.py", *firmware_folder().glob("*.bin")])


def flashed_image(model, file, heap_bytes=None, prelude=""):
    """A new board's flash just after `wellhead flash FILE`, before the agent has ever run.

    It is kept until the source, the firmware or a file in FILE's folder changes.
    """
    given = _digest(path for path in file.parent.rglob("*") if path.is_file())
    key = sha256(repr((model, heap_bytes, prelude, given, _source_digest())).encode())
    kept = firmware_folder() / "flashed" / key.hexdigest()[:24]
    if not kept.exists():
        with Pico(model, heap_bytes=heap_bytes) as pico:
            pico.run_until(lambda: ">>>" in pico.console)
            images = []
            pico.listeners.append(
                lambda kind, *_: kind == "reset" and images.append(pico.copy_flash())
            )
            done = flash(pico, file, prelude=prelude)
            assert done.returncode == 0, done.stdout + done.stderr
            pico.run(1000, until_output=True)
            image = images[-1] if images else pico.copy_flash()
        kept.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=kept.parent, delete=False) as partial:
            partial.write(image)
        os.replace(partial.name, kept)
        with suppress(FileNotFoundError):  # another worker is tidying too
            for old in sorted(kept.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_IMAGES]:
                old.unlink()
    kept.touch()
    return kept.read_bytes()
