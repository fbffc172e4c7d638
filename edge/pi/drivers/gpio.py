"""`gpio`: a pin as a switch, a pulse counter, a relay or a PWM output, through gpiozero."""

import queue
import threading
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import gpiozero

from wellhead.edge.agent.codecs.debounce import Debouncer
from wellhead.edge.agent.output import Output
from wellhead.edge.pi import pins
from wellhead.edge.pi.feed import Feed, Run, monotonic_us, polling_rate
from wellhead.edge.pi.table import Table

_PULLS = {"up": True, "down": False, "none": None}
_LOOK_US = 100_000
_QUEUED_EDGES = 10_000
# gpiozero makes its pin factory and its shared SPI buses on first use, with no lock of its own.
_OPENING = threading.Lock()


def open_device(kind: Any, *given: Any, wait_s: float = 1, **more: Any) -> Any:
    """A gpiozero device, or an error that says what to install."""
    warnings.filterwarnings("ignore", category=gpiozero.PinFactoryFallback)
    if not _OPENING.acquire(timeout=wait_s):
        raise OSError("another pin is still being opened")
    try:
        return kind(*given, **more)
    except gpiozero.BadPinFactory:
        raise OSError("no pins found: this needs a Pi, python3-lgpio and the group gpio") from None
    finally:
        _OPENING.release()


def _pin(table: Table) -> dict[str, Any]:
    return {"pin": table.whole("pin", 0, 53), "invert": bool(table.get("invert", bool))}


def prepare(table: Table, scratch: Path) -> dict[str, Any]:
    count = bool(table.get("count", bool))
    return _pin(table) | {
        "pull": table.choice("pull", _PULLS, "none"),
        "debounce_us": (table.duration_ms("debounce") or 0) * 1000,
        "count": count,
        "rate": polling_rate(table, required=count),
    }


def make(options: dict[str, Any]) -> Feed:
    fields = ["value", "hz"] if options["count"] else ["value"]
    return Feed(partial(_read, options), fields, options["rate"])


class _Pin:
    """The debounced changes of an input."""

    def __init__(self, device: Any, options: dict[str, Any], run: Run) -> None:
        self._device, self._run = device, run
        # To gpiozero, a pin that is pulled up is active when it is low.
        self._flip = options["invert"] != (options["pull"] == "up")
        self._edges: queue.SimpleQueue[tuple[int, bool]] = queue.SimpleQueue()
        self._level = device.is_active != self._flip  # by the last edge
        self._looked_us, self._differed = monotonic_us(), False
        self.overflowed = False
        self.debouncer = Debouncer(options["debounce_us"], self._level)
        device.when_activated = lambda: self._edge(True)
        device.when_deactivated = lambda: self._edge(False)

    def _edge(self, active: bool) -> None:
        if self._edges.qsize() < _QUEUED_EDGES:
            self._edges.put((monotonic_us(), active != self._flip))
        else:
            self.overflowed = True
            self._run.count("dropped")

    def _missed(self, now_us: int) -> list[tuple[int, bool]]:
        """Reading a quiet pin shows that it still works, and finds an edge that was not told."""
        if now_us - self._looked_us < _LOOK_US:
            return []
        differs = (self._device.is_active != self._flip) != self._level
        # Only at a second look: at the first, the edge may be on its way.
        missed = differs and self._differed
        self._looked_us, self._differed = now_us, differs
        if missed:
            self._run.count("missed_edges")
        return [(now_us, not self._level)] if missed else []

    def changes(self, wait_s: float) -> list[tuple[int, bool]]:
        wait_us = min(_LOOK_US, wait_s * 1e6)
        due_us = self.debouncer.due()
        if due_us is not None:
            wait_us = max(0, min(wait_us, due_us - monotonic_us()))
        try:
            edges = [self._edges.get(timeout=wait_us / 1e6)]
        except queue.Empty:
            edges = []
        now_us = monotonic_us()
        edges += [self._edges.get() for _ in range(self._edges.qsize())]
        edges = edges or self._missed(now_us)
        if edges:
            self._level, self._differed = edges[-1][1], False
        changes = [change for edge in edges for change in self.debouncer.edge(*edge)]
        return changes + self.debouncer.settle(now_us)


def _read(options: dict[str, Any], run: Run) -> None:
    pull_up = _PULLS[options["pull"]]
    wiring: Any = {"pull_up": pull_up, "active_state": True if pull_up is None else None}
    with open_device(gpiozero.DigitalInputDevice, options["pin"], **wiring) as device:
        pin = _Pin(device, options, run)
        if options["count"]:
            _count(pin, run)
        elif options["rate"]:
            for _ in run.beats(pin.changes):
                run.emit({"value": pin.debouncer.level})
        else:
            run.emit({"value": pin.debouncer.level})
            while run.running():
                for at_us, level in pin.changes(1):
                    run.emit({"value": level}, at_us=at_us)
                run.well()


def _count(pin: _Pin, run: Run) -> None:
    pulses, since_us = 0, monotonic_us()

    def listen(seconds: float) -> None:
        nonlocal pulses
        pulses += sum(level for _, level in pin.changes(seconds))

    for number, _ in enumerate(run.beats(listen)):
        if number:
            now_us = monotonic_us()
            if pin.overflowed:
                run.emit({"value": None, "hz": None}, "pulses come too fast to be counted")
            else:
                run.emit({"value": pulses, "hz": pulses * 1e6 / max(1, now_us - since_us)})
            pulses, since_us, pin.overflowed = 0, now_us, False


def prepare_output(table: Table, limits: dict[str, Any]) -> dict[str, Any]:
    if isinstance(limits["safe"], bool):
        return _pin(table)
    low, high = limits["min"] or 0, 1 if limits["max"] is None else limits["max"]
    if isinstance(limits["safe"], str) or not (0 <= limits["safe"] <= 1 and 0 <= low <= high <= 1):
        raise table.error("`safe` is true or false for a switch; for PWM, limits are from 0 to 1")
    return _pin(table) | {"min": low, "max": high, "hz": table.whole("frequency", 1, 10_000, 100)}


class _Drive(Output):
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._device: Any = None

    def write(self, value: Any) -> None:
        options = self._options
        if self._device is None:
            # Opened here, so that a pin that is missing or busy is reported and tried again.
            wiring = options["pin"], self._duty(options["safe"]), options.get("hz", 0)
            self._device = open_device(pins.claim, *wiring, wait_s=0.01)
        self._device.drive(self._duty(value))

    def release(self) -> None:
        if self._device is not None:
            self._device.close()

    def _duty(self, value: float) -> float:
        return 1 - value if self._options["invert"] else value + 0


def make_output(options: dict[str, Any]) -> Output:
    return _Drive(options)
