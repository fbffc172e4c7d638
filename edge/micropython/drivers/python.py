"""`python`: the user's own function, which `wellhead flash` has copied to the board."""

import sys

from wellhead.edge.agent.driver import Driver
from wellhead.edge.agent.output import Output
from wellhead.edge.engine.values import clean
from wellhead.edge.micropython.drivers._opened import Opened
from wellhead.edge.micropython.drivers._polled import Polled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _function(options: "dict[str, Any]") -> "Any":
    name = options["module"]
    try:
        return getattr(__import__(name, None, None, ["*"]), options["function"])
    except Exception:
        sys.modules.pop(name, None)  # so that the next try runs it from its top
        raise


class Sensor(Polled):
    """The function returns a value, a dict of fields, or None for no event."""

    def start(self, t: int, rates_uhz: "list[int] | None", fields: "list[str] | None") -> None:
        self._read = _function(self.options)
        super().start(t, rates_uhz, fields)

    def measure(self) -> "dict[str, Any] | None":
        reading = self._read()
        if reading is None:
            self.silence = "its function gives None"  # one that hangs would stop the whole board
            return None
        record: dict[str, Any] = clean(reading if isinstance(reading, dict) else {"value": reading})
        record.pop("ts", None)
        return record


class Actuator(Opened):
    def open(self, level: "Any") -> "Any":
        function = _function(self.options)
        function(level)
        return function


def _share_adc(options: "dict[str, Any]") -> None:
    if options.get("shares_adc"):
        __import__("wellhead.edge.micropython.drivers._shared_adc")


def make(options: "dict[str, Any]") -> Driver:
    _share_adc(options)
    sensor = Sensor(options)
    sensor.fields = options["fields"]
    return sensor


def make_output(options: "dict[str, Any]") -> Output:
    _share_adc(options)
    return Actuator(options)
