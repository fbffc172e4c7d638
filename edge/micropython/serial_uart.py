"""A UART as the port of a serial link."""

import sys

from machine import UART, Pin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LINE_BYTES = 256


class Port:
    def __init__(self, options: "dict[str, Any]") -> None:
        self.baud = baud = options["baud"]
        self.burst_bytes = min(max(baud // 200, 256), 2048)  # 50 ms, to outlast a turn
        self.pause_ms = max(1_000_000 // baud, 2)  # for 100 bytes to come
        self.stream: Any = UART(
            options["uart"],
            baudrate=baud,
            tx=Pin(options["tx"]),
            rx=Pin(options["rx"], Pin.IN, Pin.PULL_UP),  # so that a loose wire is quiet
            rxbuf=2 * _LINE_BYTES,
            # An ESP32 keeps a header with each write.
            txbuf=self.burst_bytes * (2 if sys.platform == "esp32" else 1),
            timeout=0,
        )

    def heard(self) -> None:
        pass

    def has_input(self, tick_ms: int) -> bool:
        return bool(self.stream.any())

    def read(self, tick_ms: int, bridged: bool) -> bytes:
        # Asked for more than there is, `read` would wait.
        return self.stream.read(min(self.stream.any(), _LINE_BYTES)) or b""

    def write(self, view: memoryview, at: int, end: int, tick_ms: int) -> int:
        return at + (self.stream.write(view, at, end - at) or 0)

    def close(self) -> None:
        pass
