"""Serial ports: which ones a board may be on, and one that is open."""

import contextlib
import errno
import glob
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import serial
from serial.tools import list_ports

from wellhead.edge.flash.port import VENDORS

_WAITING_READS = 256
_GATHER_S = 0.002  # so that a stream of USB packets is read in batches


class Finder:
    """`names` are ports or patterns. With none, a board may be on any port of a board's vendor."""

    def __init__(self, names: list[str]) -> None:
        self._patterns = [name for name in names if glob.has_magic(name)]
        self.named = [name for name in names if name not in self._patterns]
        self._plugs: dict[str, tuple[Any, ...]] = {}  # what was last plugged in under each name

    def others(self) -> list[str]:
        """The ports that are not named, but are worth asking."""
        usb = [port for port in list_ports.comports() if port.vid]
        if not (self.named or self._patterns):
            return sorted(port.device for port in usb if port.vid in VENDORS)
        found = [path for pattern in self._patterns for path in glob.glob(pattern)]
        # A board that restarts while its old name is still open comes back under the next one.
        found += [port.device for port in usb if _plug(port) in self._plugs.values()]
        named = {os.path.realpath(name) for name in self.named}
        return sorted({path for path in found if os.path.realpath(path) not in named})

    def why_none(self) -> str:
        """What to tell a person while there is no port to ask."""
        if self._patterns:
            return f"no port matches {' or '.join(self._patterns)}. Waiting for one"
        return (
            "no USB port has a board. Waiting for one: plug it in with a cable that carries data, "
            "or name its port with --port, as a UART needs"
        )

    def remember(self, name: str) -> None:
        """This port is ours, under whatever name it has later."""
        if plug := _plug_at(name):
            self._plugs[name] = plug

    def is_ours(self, name: str) -> bool:
        return name in self.named or _plug_at(name) in self._plugs.values()


def _plug_at(name: str) -> tuple[Any, ...] | None:
    for port in list_ports.comports():
        if port.vid and os.path.realpath(port.device) == os.path.realpath(name):
            return _plug(port)
    return None


def _plug(port: Any) -> tuple[Any, ...]:
    return port.vid, port.pid, port.serial_number or port.location


class PortError(Exception):
    """A port cannot be opened. The message says why, and what to do."""


class Port:
    """An open port. A thread does the waiting, and calls `ring` when there is more to `take`."""

    def __init__(self, name: str, baud: int, ring: Callable[[], None]) -> None:
        try:
            self._serial = serial.Serial(
                name, baud, timeout=0.2, write_timeout=0.05, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise PortError(_advice(name, error)) from None
        self._ring = ring
        self._reads: queue.Queue[bytes] = queue.Queue(_WAITING_READS)
        self._closing = self.is_lost = False
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def _listen(self) -> None:
        port = self._serial
        try:
            while not self._closing:
                if data := port.read(1):
                    time.sleep(_GATHER_S)
                    data += port.read(port.in_waiting)
                    # Packets that are dropped here are missed by their numbers, and counted.
                    with contextlib.suppress(queue.Full):
                        self._reads.put_nowait(data)
                    self._ring()
        except OSError:
            self.is_lost = True
            self._ring()

    def take(self) -> bytes:
        return b"".join(self._reads.get() for _ in range(self._reads.qsize()))

    def write(self, data: bytes) -> None:
        try:
            self._serial.write(data)
        except serial.SerialTimeoutException:  # the board is not reading, and will be asked again
            pass
        except OSError:
            self.is_lost = True

    def set_baud(self, baud: int) -> None:
        # pyserial lets termios's own error through, which is no OSError.
        with contextlib.suppress(Exception):
            if baud != self._serial.baudrate:
                self._serial.baudrate = baud

    def close(self) -> None:
        self._closing = True
        self._thread.join()  # which also gives the last line time to leave
        with contextlib.suppress(Exception):
            if self._serial.out_waiting:  # closing would wait 30 s for a board that has hung
                self._serial.reset_output_buffer()
        with contextlib.suppress(OSError):
            self._serial.close()


def _advice(name: str, error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code == errno.ENOENT or "FileNotFoundError" in str(error):
        return f"there is no port {name}. Waiting for it"
    if code == errno.EACCES and os.name == "posix":
        return f"you may not open {name}. Run `sudo usermod -aG dialout $USER`, and log in again"
    if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        return f"{name} is busy. Waiting for mpremote, another bridge or whatever has it open"
    return f"{name} cannot be opened as a serial port: {error}"
