"""`modbus`: polls a Modbus RTU unit on a UART, without waiting for its replies."""

import time

from machine import Pin

from wellhead.edge.agent.codecs import modbus
from wellhead.edge.agent.driver import Driver
from wellhead.edge.micropython.drivers._pins import arrived, serial_port
from wellhead.edge.micropython.drivers._watched import Watched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SOON_MS, _SELDOM_MS = 5, 50  # between looks for a reply


class _Line:
    """A serial line, which the streams of several units take turns to use."""

    def __init__(self, options: "dict[str, Any]") -> None:
        self._port = serial_port(options)
        enable = options["enable"]
        self._enable = None if enable is None else Pin(enable, Pin.OUT, value=0)
        self._byte_us: int = 11_000_000 // options["baud"]
        self._since, self._wait_ms = time.ticks_ms(), 0
        self._request = self._received = b""
        self.turns: list[Poller] = []

    def _wait(self, wait_ms: int) -> None:
        self._since, self._wait_ms = time.ticks_ms(), wait_ms

    def left_ms(self) -> int:
        """Until a reply is given up, or the line may be used again."""
        waited_ms = time.ticks_diff(time.ticks_ms(), self._since)
        return self._wait_ms - waited_ms if 0 <= waited_ms < self._wait_ms else 0

    def pause_ms(self) -> int:
        """Until the next look for a reply: when it could be whole, and then ever less often."""
        waited_ms = time.ticks_diff(time.ticks_ms(), self._since)
        return max(self._travel_ms - waited_ms, min(waited_ms // 2, _SELDOM_MS)) + _SOON_MS

    def ask(self, request: bytes, reply_bytes: int, timeout_ms: int) -> None:
        arrived(self._port, 1024)
        if self._enable:
            self._enable.value(1)
        self._port.write(request)
        if self._enable:
            self._port.flush()
            # Some releases come back from `flush` while the last byte is still leaving.
            time.sleep_us(self._byte_us)
            self._enable.value(0)
        self._request, self._received = request, b""
        self._travel_ms = (len(request) + reply_bytes) * self._byte_us // 1000
        self._wait(timeout_ms + self._travel_ms)

    def reply(self, timeout_ms: int) -> "bytes | None":
        """The reply's data, or None while it may still come. Raises ValueError."""
        is_late = not self.left_ms()
        self._received += arrived(self._port, 256)
        try:
            data = modbus.rtu_reply(self._request, self._received)
            if data is None and is_late:
                raise ValueError("no reply in time")
        except ValueError:
            self._wait(timeout_ms)  # a late reply must not pass for the next one
            raise
        if data is not None:
            self._wait(4 * self._byte_us // 1000 + 2)  # the silence that ends a frame
        return data


class Poller(Watched):
    def __init__(self, options: "dict[str, Any]") -> None:
        super().__init__(options)
        self.fields = list(options["fields"])
        self.rate = self.top_rate = options["rate"]
        self._period_us = round(1000 / options["rate"]) * 1000
        self._line: Any = None

    def open(self) -> None:
        shared, line = self.options["shared"], self.options["line"]
        if line["uart"] not in shared:
            shared[line["uart"]] = _Line(line)
        self._line = shared[line["uart"]]
        self._next_us = self.now_us()
        self._reads: list[Any] = []  # what is left of this round
        self._asked = self._is_queued = False

    def close(self) -> None:
        if self._line and self in self._line.turns:
            self._line.turns.remove(self)

    def look(self, now_us: int) -> None:
        line = self._line
        if not self._reads and now_us >= self._next_us:
            self._begin_round(now_us)
        if self._asked:
            self._listen(now_us)
        if not self._reads:
            self.wake_us = max(self._next_us, now_us + 1000)
            return
        is_my_turn = line.turns[0] is self
        if is_my_turn and not (self._asked or line.left_ms()):
            function, first, count, _ = self._reads[0]
            request = modbus.rtu_request(self.options["unit"], function, first, count)
            reply_bytes = 5 + (2 * count if function > 2 else count // 8 + 1)
            line.ask(request, reply_bytes, self.options["timeout_ms"])
            self._asked = True
        pause_ms = min(line.left_ms(), line.pause_ms()) if self._asked else line.left_ms()
        self.wake_us = now_us + 1000 * max(pause_ms, 1 if is_my_turn else _SELDOM_MS)
        self._is_queued = not is_my_turn

    def is_stirred(self) -> bool:
        return self._is_queued and self._line.turns[0] is self

    def _begin_round(self, now_us: int) -> None:
        missed = (now_us - self._next_us) // self._period_us
        if missed:
            self.lose(self._next_us, now_us, missed)
        self._next_us += (missed + 1) * self._period_us
        self._reads = list(self.options["reads"])
        self._record: dict[str, Any] = {}
        self._trouble: str | None = None
        self._line.turns.append(self)

    def _listen(self, now_us: int) -> None:
        function, first, _, names = self._reads[0]
        try:
            data = self._line.reply(self.options["timeout_ms"])
            if data is None:
                return
        except ValueError as error:
            data, self._trouble = None, f"address {first}: {error}"
            self.count("failed_reads")
        decode = modbus.decode if function > 2 else modbus.decode_bit
        for name in names:
            self._record[name] = data and decode(self.options["fields"][name], data, first)
        self._reads.pop(0)
        self._asked = False
        if not self._reads:
            self._line.turns.pop(0)
            self.fault = self._trouble
            self.give(now_us, self._record)

    def shift(self, delta_us: int) -> None:
        super().shift(delta_us)
        self._next_us += delta_us


def make(options: "dict[str, Any]") -> Driver:
    return Poller(options)
