"""`pulses` on an ESP32's hardware counter, which misses no edge while the firmware is busy."""

from machine import Counter  # type: ignore[attr-defined, unused-ignore]

from wellhead.edge.agent.driver import Driver
from wellhead.edge.micropython.drivers._pins import input_pin
from wellhead.edge.micropython.drivers._polled import Polled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GLITCH_NS = 1000  # Wi-Fi and the ADC put pulses of 80 ns on pins 36 and 39


class Counted(Polled):
    fields = ["value", "total"]
    _unit: "Any" = None
    _total = 0

    def start(self, t: int, rates_uhz: "list[int] | None", fields: "list[str] | None") -> None:
        if self._unit is None:
            options = self.options
            edge = Counter.RISING if options["edge"] == "rising" else Counter.FALLING
            unit = Counter(options["counter"], input_pin(options), edge=edge, filter_ns=_GLITCH_NS)
            input_pin(options)  # again, as ESP-IDF turns a counter's pull-up on
            unit.value(0)
            self._unit = unit
        super().start(t, rates_uhz, fields)

    def stop(self) -> None:
        super().stop()
        if self._unit:
            self._unit.deinit()
            self._unit = None

    def measure(self) -> "dict[str, Any]":
        count = self._unit.value(0)  # reads and clears, with no edge lost in between
        self._total += count
        return {"value": count, "total": self._total}


def make(options: "dict[str, Any]") -> Driver:
    return Counted(options)
