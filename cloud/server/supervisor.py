"""Mosquitto's process: finding the program, starting it, and starting it again if it ends."""

import asyncio
import logging
import os
import re
import shutil
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from wellhead.cloud.model.errors import RefusedError

INSTALL = "install it with `sudo apt install mosquitto`, or `brew install mosquitto` on macOS"
_START_S = 20
_RETRY_S = 1
_ELSEWHERE = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin")
# Linux then ends the broker when the aggregator ends, even by `kill -9`, which frees its port.
_TETHER = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 15); "
    "os.getppid() == int(sys.argv[1]) and os.execv(sys.argv[2], sys.argv[2:])"
)
_log = logging.getLogger("wellhead")


def find_mosquitto() -> str | None:
    path = os.pathsep.join([os.environ.get("PATH", ""), *_ELSEWHERE])
    found = shutil.which("mosquitto", path=path)
    return found and os.path.abspath(found)


class Supervisor:
    def __init__(self, path: Path) -> None:
        program = find_mosquitto()
        if program is None or os.name != "posix":
            advice = INSTALL if os.name == "posix" else "on Windows, run it yourself with --broker"
            raise RefusedError(f"--listen needs Mosquitto 2: {advice}")
        self._program, self._path = program, path
        self._process: asyncio.subprocess.Process | None = None
        self._is_running = False

    def reload(self) -> None:
        """Mosquitto reads its lists again, and disconnects whoever is no longer in them."""
        if self._process and self._is_running:
            with suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGHUP)

    async def start(self) -> None:
        command = [self._program, "-c", "run/mosquitto.conf"]
        if sys.platform == "linux":
            command = [sys.executable, "-I", "-S", "-c", _TETHER, str(os.getpid()), *command]
        self._process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self._path,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the aggregator, which stops the broker last
        )
        said: deque[str] = deque(maxlen=3)
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_S):
                async for line in self._lines():
                    if re.fullmatch(r"mosquitto version \S+ running", line):
                        self._is_running = True
                        self.reload()  # the lists may have changed meanwhile
                        return
                    said.append(line)
        await self.stop()
        raise RefusedError(
            f"{self._program} did not start (Wellhead needs Mosquitto 2). It said: "
            + (" ".join(said) or "nothing")
        )

    async def _lines(self) -> AsyncIterator[str]:
        assert self._process and self._process.stderr
        async for data in self._process.stderr:
            line = data.decode(errors="replace").strip()
            if "does not contain '%c'" not in line:  # our patterns are meant for every user
                yield line

    async def watch(self) -> None:
        """Pass its errors on, each kind once, and start it again if it ends."""
        told: deque[str] = deque(maxlen=16)
        while True:
            async for line in self._lines():
                if "error" in line.lower() and line not in told:
                    told.append(line)
                    _log.warning("Mosquitto: %s", ascii(line)[1:-1])
            _log.warning("Mosquitto has stopped; starting it again.")
            await self.stop()
            while not self._is_running:
                await asyncio.sleep(_RETRY_S)
                try:
                    await self.start()
                except (RefusedError, OSError) as error:
                    if str(error) not in told:
                        told.append(str(error))
                        _log.error("%s", error)

    async def stop(self) -> None:
        self._is_running = False
        process = self._process
        if process is None:
            return
        for number in signal.SIGTERM, signal.SIGKILL:
            with suppress(ProcessLookupError):
                process.send_signal(number)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 5)
                break
