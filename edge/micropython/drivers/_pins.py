"""Opening pins and serial ports, as the rp2 and esp32 ports both do it."""

import sys

from machine import UART, Pin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def input_pin(options: "dict[str, Any]") -> Pin:
    # Given no pull at all, an ESP32 would keep the one that it has.
    pull: Any = {"none": None, "up": Pin.PULL_UP, "down": Pin.PULL_DOWN}[options["pull"]]
    return Pin(options["pin"], Pin.IN, pull)


def analogue_pin(number: int) -> "Any":
    """Gives the function that reads it, from 0 to 65535."""
    from machine import ADC  # only now, since `_shared_adc` may have replaced it

    adc = ADC(Pin(number))
    if sys.platform == "esp32":
        adc.init(atten=ADC.ATTN_11DB)  # else the range ends near 1 V
    return adc.read_u16


def on_edges(pin: Pin, trigger: int, handler: "Any") -> None:
    """Only rp2 can run the handler during a garbage collection.

    So it may not allocate, not even the tuple of `a, b = c, d`.
    """
    if sys.platform == "rp2":
        pin.irq(handler=handler, trigger=trigger, hard=True)
    else:
        pin.irq(handler=handler, trigger=trigger)


def arrived(port: UART, most: int) -> bytes:
    """Asked for more than it has, a port waits for as long as bytes keep coming."""
    count = min(port.any(), most)
    return (port.read(count) or b"") if count else b""


def serial_port(line: "dict[str, Any]") -> UART:
    """The buffer holds a second of 9600 baud."""
    return UART(
        line["uart"],
        baudrate=line["baud"],
        bits=8,
        parity={"none": None, "even": 0, "odd": 1}[line["parity"]],
        stop=line["stop_bits"],
        tx=Pin(line["tx"]),
        rx=Pin(line["rx"]),
        rxbuf=1024,
        timeout=0,
    )
