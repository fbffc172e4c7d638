"""`flash` asks the real firmware about its pins, and drives none of them."""

from types import SimpleNamespace

import pytest

from tests.firmware.pico import Pico
from wellhead.edge.flash.chips import ask_chip
from wellhead.edge.flash.target import PROBE, read_probe


@pytest.mark.parametrize(
    ("model", "led", "reserved"), [("pico", 25, []), ("picow", "EXT_GPIO0", [23, 24, 25, 29])]
)
def test_a_board_tells_its_pins(model, led, reserved):
    with Pico(model) as pico:
        pico.exec("from machine import Pin; Pin(7, Pin.OUT, value=1)")
        before = {pin: list(changes) for pin, changes in pico.outputs.items()}
        chip = ask_chip(read_probe(pico.exec(PROBE)), SimpleNamespace(run=pico.exec))
        assert dict(pico.outputs) == before and pico.level(7) == 1
    assert (chip.name, chip.pins, chip.led) == ("RP2040", list(range(30)), led)
    assert list(chip.reserved) == reserved
