"""`adc`: a channel of one of Microchip's MCP3xxx converters on SPI, in volts or scaled."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import gpiozero

from wellhead.edge.pi.drivers.gpio import open_device
from wellhead.edge.pi.feed import Feed, Run, polling_rate
from wellhead.edge.pi.table import Table

_CHIPS = [f"MCP{n}" for n in (3001, 3002, 3004, 3008, 3201, 3202, 3204, 3208, 3301, 3302, 3304)]


def prepare(table: Table, scratch: Path) -> dict[str, Any]:
    chip = table.choice("chip", _CHIPS, "MCP3008")
    channels = int(chip[-1]) * (2 if chip in ("MCP3302", "MCP3304") else 1)
    if table.get("bus", int):
        raise table.error("`bus` must be 0: gpiozero drives only SPI0, on GPIO 7 to 11")
    wiring = {
        "device": table.whole("select", 0, 1, 0),
        "max_voltage": table.number("reference") or 3.3,
    }
    if channels > 1:
        wiring["channel"] = table.whole("channel", 0, channels - 1, 0)
        wiring["differential"] = bool(table.get("differential", bool))
    scaling = {"scale": table.number("scale") or 1, "offset": table.number("offset") or 0}
    return scaling | {"chip": chip, "wiring": wiring, "rate": polling_rate(table)}


def make(options: dict[str, Any]) -> Feed:
    # Opened once and never closed. When gpiozero collects a closed chip it forgets the bus that
    # open ones share, and further channels then find the pins in use.
    chip = cache(partial(open_device, getattr(gpiozero, options["chip"]), **options["wiring"]))
    feed = Feed(partial(_poll, chip, options), ["value"], options["rate"])
    if (options["scale"], options["offset"]) == (1, 0):
        feed.units = {"value": "V"}
    return feed


def _poll(chip: Callable[[], Any], options: dict[str, Any], run: Run) -> None:
    for _ in run.beats():
        run.emit({"value": chip().voltage * options["scale"] + options["offset"]})
