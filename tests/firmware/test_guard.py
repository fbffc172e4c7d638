"""Outputs go safe on time while a Pico W's loop is held up."""

import pytest

from tests.firmware.devices import Registers
from tests.firmware.network import HOST_NAME
from wellhead.edge.flash.examine import NEEDED_STACK_BYTES

LEASED, LOCAL = 14, 15
TABLES = f"""
[streams.room]
driver = "python"
file = "room.py"
rate = 5

[outputs.leased]
driver = "gpio"
pin = {LEASED}
safe = false

[outputs.local]
driver = "gpio"
pin = {LOCAL}
safe = false
"""
ROOM = """
import time
from machine import I2C, Pin

bus = I2C(0, sda=Pin(8), scl=Pin(9))


def read():
    seconds = bus.readfrom_mem(0x48, 0, 1)[0]
    if seconds:
        bus.writeto_mem(0x48, 0, bytes(1))
        time.sleep(seconds)
    return 1
"""
POLICY = """
stream operator = posted
on = room |> actuate local = value > 0
while fresh(operator, 1min) lease {lease_ms}ms {{
  lent = room |> actuate leased = value > 0
}}
"""


def lit(site, lease_ms):
    pico = site.add_board("b", TABLES, tls=True, host=HOST_NAME, files={"room.py": ROOM})
    pico.i2c[0, 0x48] = Registers({0: b"\0"})
    site.push("p", POLICY.format(lease_ms=lease_ms))
    site.run_until(lambda: pico.level(LOCAL))
    site.aggregator.post("operator", [{"device": "b"}], site.now)
    site.run_until(lambda: pico.level(LEASED))
    site.run(1000)
    return pico


def changes(pico, pin, since_ms):
    return [(ms - since_ms, level) for ms, level in pico.outputs[pin] if ms > since_ms]


def test_a_slow_driver_keeps_no_output_from_going_safe(site):
    pico = lit(site, 1000)
    pico.i2c[0, 0x48], since_ms = Registers({0: b"\6"}), pico.now_ms
    site.run(12_000)
    # The driver begins to wait at its next reading, within 200 ms.
    for pin, limit_ms in (LEASED, 1200), (LOCAL, 2200):
        (safe_ms, safe), (back_ms, back) = changes(pico, pin, since_ms)
        assert (safe, back) == (False, True) and safe_ms <= limit_ms and back_ms > 6000
    assert site.device("b")["counters"]["outputs_held"] == 1  # the lease had ended anyway
    assert pico.peak_stack_bytes <= NEEDED_STACK_BYTES


def test_a_name_that_cannot_be_looked_up_keeps_no_output_from_going_safe(site):
    pico = lit(site, 1000)
    pico.network.set(has_dns=False)
    pico.cut_power()
    pico.power_on()
    site.run_until(lambda: pico.level(LOCAL))
    since_ms = pico.now_ms
    site.run_until(lambda: "cannot be looked up" in pico.console)
    failed_ms = pico.now_ms - since_ms
    site.run(1000)
    (safe_ms, safe), (_, back) = changes(pico, LOCAL, since_ms)
    assert (safe, back) == (False, True) and failed_ms - safe_ms >= 7000 - 2000


@pytest.mark.parametrize("lease_ms", [1000, 1900])
def test_a_handshake_outlasts_neither_a_lease_nor_a_sensors_word(site, lease_ms):
    pico = lit(site, lease_ms)
    since_ms = pico.now_ms
    pico.network.drop()
    site.run_until(lambda: site.device("b")["counters"]["connections"] == 2)
    site.run(1000)
    (safe_ms, safe), (_, back) = changes(pico, LEASED, since_ms)
    assert (safe, back) == (False, True) and safe_ms <= lease_ms
    # One step of the handshake takes longer than a sensor may stay unheard.
    assert [level for _, level in changes(pico, LOCAL, since_ms)] == [False, True]
