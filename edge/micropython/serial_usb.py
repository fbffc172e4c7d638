"""The board's console as the port of a serial link. Neither reading nor writing may wait."""

import io
import os
import select
import sys
import time

import micropython

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CHUNK_BYTES = 64  # what USB carries at once
_LINE_BYTES = 256
_QUIET_MS = 1000
_OPEN_MS = 2000  # Ctrl-C works as usual for so long, in case a driver never returns
_WAITS = 16  # of at most a millisecond each in one turn, for the host to take a chunk
_STALL_MS = 50
_FRAME_NUMBER = 0x50110048  # SOF_RD of an RP2040 or RP2350, which the host advances each ms
_AWAKE_US = 2400  # a bus is suspended after 3 ms without a frame; filling the buffer takes 0.3
_PADDING = memoryview(b"\r" * 63)


class Port:
    pause_ms = 2

    def __init__(self, options: "dict[str, Any]") -> None:
        # An ESP32 copies its console to a UART, and waits whenever that has 128 bytes to send.
        self.baud = 115_200 if sys.platform == "esp32" else 0
        self.burst_bytes = 128
        self.stream = sys.stdin.buffer
        self._out: Any = sys.stdout.buffer
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self.stream, select.POLLIN)
        self._writable.register(self._out, select.POLLOUT)
        self._stop: Any = None
        self._memory: Any = None
        self.write = self._write_plainly
        if sys.platform == "rp2":
            from machine import mem32

            self._stop, self._memory = io.BytesIO(b"\n"), mem32
            self.write = self._write_chunks
        self._frame = -1
        self._looked_us: Any = -1
        self._awake_us: Any = -1  # the bus had a frame after this; -1 if not lately
        self._typed = b""  # what has come outside the bridge's lines since the port was quiet
        self._inside = self._guarded = self._stalled = self._blocked = False
        self._read_ms = self._wrote_ms = self._waits = 0

    def heard(self) -> None:
        """A sound line has come, so a bridge has the port, and a lone Ctrl-C is noise."""
        self._typed, self._guarded = b"", True
        micropython.kbd_intr(-1)

    def has_input(self, tick_ms: int) -> bool:
        if not self._guarded and tick_ms > _OPEN_MS:
            self.heard()
        return any(self._readable.ipoll(0))

    def read(self, tick_ms: int, bridged: bool) -> bytes:
        """What has come, up to one newline. Raises KeyboardInterrupt if someone means it."""
        if tick_ms - self._read_ms > _QUIET_MS:
            self._typed, self._inside = b"", False
        self._read_ms, self._stalled = tick_ms, False
        data = b""
        if not self._inside:
            # One byte, since what follows a Ctrl-C is for the interpreter.
            data = self.stream.read(1)
            typed = self._typed = (self._typed + data)[:3]
            if typed == b"\r\x03" or (typed == b"\x03\x03" and not bridged):
                raise KeyboardInterrupt
            if data != b"#":
                return data
        data += self._rest_of_line()
        self._inside = data[-1:] != b"\n"
        return data

    def _rest_of_line(self) -> bytes:
        stop = self._stop
        if stop is None:
            line = bytearray()
            while len(line) < _LINE_BYTES and any(self._readable.ipoll(0)):
                byte = self.stream.read(1)
                line.extend(byte)
                if byte in b"\n":
                    break
            return bytes(line)
        # `readline` would wait for ever for a line that was cut short. But when USB has nothing,
        # rp2 takes input from a second terminal, and this one ends the line.
        stop.seek(0)
        other = os.dupterm(stop)
        try:
            data = self.stream.readline(_LINE_BYTES)
        finally:
            os.dupterm(other)
        return data[:-1] if stop.tell() else data

    def _write_plainly(self, view: memoryview, at: int, end: int, tick_ms: int) -> int:
        """Writes what it can of `view[at:end]`, and returns how far it got."""
        if not self._stalled and any(self._writable.ipoll(0)):
            began_ms = time.ticks_ms()
            at += self._out.write(view[at:end]) or 0
            # An ESP32's poll cannot tell that nobody reads. Go on when the bridge speaks again.
            self._stalled = time.ticks_diff(time.ticks_ms(), began_ms) > _STALL_MS
        return at

    def _write_chunks(self, view: memoryview, at: int, end: int, tick_ms: int) -> int:
        """On rp2 a poll promises room for one byte, and a write that finds too little waits 500 ms.
        So only whole chunks go in: then room for one byte is room for a chunk.

        If the cable is pulled or the host sleeps with the port open, a poll promises room that is
        not there, and the write never returns. So a poll counts only just after a frame.
        """
        if tick_ms != self._wrote_ms:
            self._wrote_ms, self._waits = tick_ms, _WAITS
        ready, write = self._writable.ipoll, self._out.write
        padding = -end % _CHUNK_BYTES
        if padding:
            view[end : end + padding] = _PADDING[:padding]
        while True:
            now_us, frame = time.ticks_us(), self._memory[_FRAME_NUMBER]
            is_new = frame != self._frame
            if is_new:
                self._frame, self._awake_us = frame, self._looked_us
            self._looked_us = now_us
            if self._awake_us < 0 or not 0 <= time.ticks_diff(now_us, self._awake_us) < _AWAKE_US:
                self._awake_us = -1
            else:
                while at < end and any(ready(0)):
                    write(view, at, _CHUNK_BYTES)
                    at += _CHUNK_BYTES
                    self._blocked = False
                if at >= end:
                    return at
            has_room = any(ready(0))
            if not self._waits or (self._blocked and not (has_room and is_new)):
                self._blocked = True
                return at
            self._waits -= 1
            if has_room:
                time.sleep_ms(1)
            else:
                any(ready(1))

    def close(self) -> None:
        micropython.kbd_intr(3)
