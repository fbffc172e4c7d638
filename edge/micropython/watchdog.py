"""Restarts a board whose loop has not turned for half a minute."""

import sys

import machine

from wellhead.edge.micropython.ctrl_c import caught

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PATIENCE_S = 30  # looking up a name can hold the loop for half of this
_RP2_LONGEST_MS = 8000
_ESP32_STOPPED_MS = 86_400_000  # it can only be put off
_running: "list[Any]" = []  # the watchdog, and on rp2 the timer that feeds it


def start() -> "Callable[[], None]":
    """Gives the function to call at each turn of the loop."""
    is_rp2 = sys.platform == "rp2"
    dog = machine.WDT(timeout=_RP2_LONGEST_MS if is_rp2 else 1000 * _PATIENCE_S)
    _running.append(dog)
    if not is_rp2:
        return dog.feed
    left_s = _PATIENCE_S

    def second(_: "Any") -> None:
        nonlocal left_s
        try:
            if left_s > _RP2_LONGEST_MS // 1000:
                left_s -= 1
                dog.feed()
            return
        except KeyboardInterrupt:
            caught[0] = 1

    def feed() -> None:
        nonlocal left_s
        left_s = _PATIENCE_S
        dog.feed()

    # Its watchdog cannot wait so long, so a timer feeds it while there is patience left.
    timer = machine.Timer(-1)
    timer.init(mode=machine.Timer.PERIODIC, period=1000, callback=second)
    _running.append(timer)
    return feed


def stop() -> None:
    """MicroPython has no call for this, and a soft reset would leave the watchdog unfed."""
    if not _running:
        return
    if sys.platform == "rp2":
        # Clears ENABLE in the watchdog's CTRL register.
        is_rp2350 = "RP2350" in sys.implementation._machine
        machine.mem32[0x400DB000 if is_rp2350 else 0x4005B000] = 1 << 30
        _running[-1].deinit()
    else:
        machine.WDT(timeout=_ESP32_STOPPED_MS)
