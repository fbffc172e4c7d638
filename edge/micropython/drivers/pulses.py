"""`pulses`: counts a pin's edges. `value` is those since the last sample, and `total` all."""

import sys
import time

from machine import Pin

from wellhead.edge.agent.driver import Driver
from wellhead.edge.micropython.ctrl_c import caught
from wellhead.edge.micropython.drivers._pins import input_pin, on_edges
from wellhead.edge.micropython.drivers._polled import Polled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WRAP = 0x1FFFFFFF  # a hard interrupt may not allocate, so its count stays a small integer


class Pulses(Polled):
    fields = ["value", "total"]

    def __init__(self, options: "dict[str, Any]") -> None:
        super().__init__(options)
        self._pin: Pin | None = None
        self._lockout_ms = options["debounce_ms"]
        self._edges = self._sampled = self._total = 0
        self._last = time.ticks_add(time.ticks_ms(), -self._lockout_ms)

    def start(self, t: int, rates_uhz: "list[int] | None", fields: "list[str] | None") -> None:
        if self._pin is None:
            self._pin = pin = input_pin(self.options)
            trigger = Pin.IRQ_RISING if self.options["edge"] == "rising" else Pin.IRQ_FALLING
            on_edges(pin, trigger, self._edge)
        super().start(t, rates_uhz, fields)

    def stop(self) -> None:
        super().stop()
        if self._pin:
            self._pin.irq(handler=None)
            self._pin = None

    def _edge(self, pin: Pin) -> None:
        try:
            now = time.ticks_ms()
            if not 0 <= time.ticks_diff(now, self._last) < self._lockout_ms:
                self._last = now
                self._edges = self._edges + 1 & _WRAP
            return
        except KeyboardInterrupt:
            caught[0] = 1

    def held_up(self, length_ms: int, wrote_flash: bool) -> None:
        """The firmware has been busy until now. Edges that it may have dropped become a gap.

        An rp2 is deaf only while it writes to flash, and even then remembers that an edge came.
        Other ports queue eight calls of any kind, and keep no trace of the rest.
        """
        saw_edge = 0 <= time.ticks_diff(time.ticks_ms(), self._last) <= length_ms + 1
        if self._pin and ((wrote_flash and saw_edge) or sys.platform != "rp2"):
            now_us = self.now_us()
            self.lose(now_us - 1000 * (length_ms + 1), now_us, 1)

    def measure(self) -> "dict[str, Any]":
        edges = self._edges
        count, self._sampled = edges - self._sampled & _WRAP, edges
        self._total += count
        return {"value": count, "total": self._total}


def make(options: "dict[str, Any]") -> Driver:
    return Pulses(options)
