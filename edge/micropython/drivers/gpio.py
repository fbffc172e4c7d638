"""`gpio`: a digital input, as an event for its first level and each change; or a digital output."""

import io
import select
import time
from array import array

from machine import Pin

from wellhead.edge.agent.codecs.debounce import Debouncer
from wellhead.edge.agent.driver import Driver
from wellhead.edge.agent.output import Output
from wellhead.edge.micropython.ctrl_c import caught
from wellhead.edge.micropython.drivers._opened import Opened
from wellhead.edge.micropython.drivers._pins import input_pin, on_edges
from wellhead.edge.micropython.drivers._watched import Watched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EDGES = 32
_POLL = 3  # the request with which a poller asks a stream whether it is ready


class _Edges(io.IOBase):
    """What the pin's interrupt has seen. While there is something, a poller finds it readable."""

    def __init__(self, level: int) -> None:
        self.ticks: Any = array("i", range(_EDGES))
        self.levels = bytearray(_EDGES)
        self.head = self.tail = self.missed = self.too_short = 0
        self._level = level

    def note(self, pin: Pin) -> None:
        try:
            head = self.head
            level = pin.value()
            if (head + 1) % _EDGES == self.tail:
                self.missed += 1
            else:
                self.too_short += level == self._level  # it went and came back before we could look
                self.ticks[head] = time.ticks_ms()
                self.levels[head] = level
                self.head = (head + 1) % _EDGES
            self._level = level
            return
        except KeyboardInterrupt:
            caught[0] = 1

    def ioctl(self, request: int, flags: int) -> int:
        if request != _POLL:
            return -1
        return flags if self.head != self.tail else 0


class Input(Watched):
    fields = ["value"]
    _pin: "Any" = None

    def open(self) -> None:
        pin = input_pin(self.options)
        level = pin.value()
        self._edges, self._told = _Edges(level), 0
        self._debouncer = Debouncer(self.options["debounce_ms"] * 1000, self._is_on(level))
        self.give(self.now_us(), {"value": self._debouncer.level})
        self.options["poller"].register(self._edges, select.POLLIN)
        self._pin = pin
        on_edges(pin, Pin.IRQ_RISING | Pin.IRQ_FALLING, self._edges.note)

    def close(self) -> None:
        if self._pin:
            self._pin.irq(handler=None)
            self.options["poller"].unregister(self._edges)
            self._pin = None

    def _is_on(self, level: int) -> bool:
        return bool(bool(level) != self.options["invert"])

    def is_stirred(self) -> bool:
        return self._edges.head != self._edges.tail

    def look(self, now_us: int) -> None:
        edges, ticks, t = self._edges, time.ticks_ms(), now_us
        # Only as far as they go now, or a fast signal would keep us here.
        head, level = edges.head, self._pin.value()
        is_current = head == edges.head
        while edges.tail != head:
            t = now_us - 1000 * max(0, time.ticks_diff(ticks, edges.ticks[edges.tail]))
            self._see(t, edges.levels[edges.tail])
            edges.tail = (edges.tail + 1) % _EDGES
        # With `debounce`, pulses that are too short to see are expected.
        missed = edges.missed + (0 if self.options["debounce_ms"] else edges.too_short)
        if missed != self._told:
            self.lose(t, now_us, missed - self._told)
            self._told = missed
        if is_current:  # also makes up for an edge that was missed
            self._see(now_us, level)
        self.wake_us = self._debouncer.due()

    def _see(self, t: int, level: int) -> None:
        for when, on in self._debouncer.edge(t, self._is_on(level)):
            self.give(when, {"value": on})

    def shift(self, delta_us: int) -> None:
        super().shift(delta_us)
        self._debouncer = Debouncer(self.options["debounce_ms"] * 1000, self._debouncer.level)


class Switch(Opened):
    def level(self, value: "Any") -> int:
        return int(bool(value) != self.options["invert"])

    def open(self, level: "Any") -> "Any":
        return Pin(self.options["pin"], Pin.OUT, value=level).value


def make(options: "dict[str, Any]") -> Driver:
    return Input(options)


def make_output(options: "dict[str, Any]") -> Output:
    return Switch(options)
