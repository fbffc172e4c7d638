"""Each driver on the real firmware, driven from outside, through the agent and the aggregator."""

import struct
from functools import reduce
from itertools import pairwise

import pytest

from tests.firmware.devices import Registers
from wellhead.edge.agent.codecs.modbus import _crc

ANALOGUE = """
[streams.s]
driver = "adc"
pin = 26
rate = 2000
scale = 4095

[streams.room]
driver = "python"
file = "room.py"
rate = 5

[outputs.sign]
driver = "python"
file = "room.py"
safe = 7
"""
ROOM = """
import time
from machine import ADC, I2C, Pin

bus = I2C(0, sda=Pin(8), scl=Pin(9))
supply = ADC(28)


def read():
    raw = bus.readfrom_mem(0x48, 0, 3)
    if raw[2]:  # the test wants the loop held up
        bus.writeto_mem(0x48, 2, bytes(1))
        time.sleep_ms(3000)
    return {"celsius": raw[0] + raw[1] / 256, "supply": supply.read_u16()}


def write(value):
    bus.writeto_mem(0x48, 16, bytes([int(value)]))
"""
LINE = 'driver = "modbus"\nuart = 1\ntx = 4\nrx = 5\nenable = 6\nrate = 0.5\ntimeout = "200ms"'
DIGITAL = f"""
[streams.door]
driver = "gpio"
pin = 10
pull = "down"
debounce = "100ms"

[streams.beam]
driver = "gpio"
pin = 11
pull = "down"

[streams.meter]
driver = "pulses"
pin = 12
pull = "down"
rate = 2

[outputs.relay]
driver = "gpio"
pin = 17
safe = false
invert = true

[outputs.fan]
driver = "pwm"
pin = 2
frequency = 100
safe = 0.25
max = 0.5

[streams.gps]
driver = "nmea"
uart = 0
tx = 0
rx = 1

[streams.one]
{LINE}
fields.late = 0
fields.own = 10

[streams.two]
{LINE}
unit = 2
fields.volts = {{ address = 0, type = "float32", order = "CDAB" }}
"""
LAP = 800


def start(site, policy):
    pico = site.add_board("b", DIGITAL)
    site.run_until(lambda: site.device("b")["streams"])
    push(site, policy)
    return pico


def push(site, policy):
    site.push("p", policy)
    site.run(100)
    site.run_until(lambda: site.device("b")["policies"]["p"]["state"] == "running")
    site.run(1000)


def column(site, rule, field="value"):
    return [record.get(field) for _, record in site.rows("p", rule)]


def times_ms(site, rule):
    return [t / 1000 for t, _ in site.rows("p", rule)]


def stream(site, name):
    site.run(5100)  # until the next heartbeat
    return site.device("b")["streams"][name]


def overruns(site):
    return [gap for gap in site.history.gaps() if gap.reason == "overrun"]


def start_analogue(site, policy):
    pico = site.add_board("b", ANALOGUE, files={"room.py": ROOM})
    pico.adc_samples(26, range(LAP))
    pico.adc_level(28, 1)
    pico.i2c[0, 0x48] = Registers({0: b"\x15\x80"})
    site.run_until(lambda: site.device("b")["streams"])
    push(site, policy)
    return pico


def totals(rate):
    return f"r = s at {rate} |> window 400ms {{n: count(), total: sum(value)}} |> store\n"


def test_no_sample_is_lost_to_new_rates_their_flash_writes_or_a_users_own_reading(site):
    """A window is one lap of the ramp, so a sample lost, repeated or foreign changes its sum."""
    slow = totals("1kHz") + "q = room |> store\n"
    pico = start_analogue(site, slow)
    erases = pico.counts.erases
    for policy in (slow + "x = s |> window 1s {n: count()} |> store", slow):
        push(site, policy)
    found = {(record["n"], round(record["total"])) for _, record in site.rows("p", "r")[1:]}
    assert found in [{(LAP // 2, sum(range(first, LAP, 2)))} for first in (0, 1)]
    assert {b - a for a, b in pairwise(times_ms(site, "r"))} == {400}
    assert pico.counts.erases >= erases + 2 and set(column(site, "q", "supply")) == {65535}


def test_python_functions_read_and_write_an_i2c_device(site):
    pico = start_analogue(site, "q = room |> store")
    assert pico.i2c[0, 0x48].memory[16] == 7
    push(site, "q = room |> store |> actuate sign = celsius * 2")
    assert set(column(site, "q", "celsius")) == {21.5} and pico.i2c[0, 0x48].memory[16] == 43
    assert set(column(site, "q", "supply")) == {65535} and pico.peak_stack_bytes <= 6500


def test_an_overrun_reaches_the_aggregator_as_exactly_the_missing_samples(site):
    pico = start_analogue(site, totals("2kHz") + "q = room |> store")
    counted = (stream(site, "s").get("counters") or {}).get("overruns", 0)
    since, before = site.now_ms, len(overruns(site))
    pico.i2c[0, 0x48].memory[2] = 1
    site.run(6000)
    rows = [(t, record["n"]) for t, record in site.rows("p", "r") if t / 1000 > since - 400]
    missing = (rows[-1][0] - rows[0][0]) // 500 - sum(n for _, n in rows[1:])
    assert missing == stream(site, "s")["counters"]["overruns"] - counted > 1500
    gap = overruns(site)[before]
    assert gap.to_t - gap.from_t == pytest.approx(1_000_000, abs=150_000)  # the ring holds 2 s
    assert (gap.from_t - rows[0][0]) // 500 == sum(n for t, n in rows[1:] if t < gap.from_t + 4e5)


def test_ctrl_c_stops_dma_before_a_soft_reset_frees_its_ring(site):
    pico = start_analogue(site, totals("2kHz"))
    before = pico.counts.conversions
    site.run(100)
    assert pico.counts.conversions - before >= 200
    pico.exec("pass")
    pico.usb.write(b"\x04")
    pico.run_until(lambda: "soft reboot" in pico.console)
    pico.adc_level(26, 1)
    untouched = pico.exec(
        "import time\nheap = []\nfor _ in range(160): heap.append(bytearray(1000))\n"
        "time.sleep_ms(900); print(not any(map(any, heap)))"
    )
    assert untouched == "True"
    assert pico.exec("from machine import ADC; print(ADC(26).read_u16())") == "65535"


def test_a_debounced_contact_drives_an_interlock_at_once_and_offline(site):
    pico = start(site, "r = door |> store\nlock = door |> actuate relay = value")
    assert pico.level(17) == 1  # it is inverted
    pico.network.set(in_range=False)
    began_ms = pico.now_ms
    pico.drive_later(10, [(50, 1), (51, 0), (52, 1), (70, 0), (700, 1)])
    site.run(1000)
    changes = [(ms - began_ms, level) for ms, level in pico.outputs[17] if ms > began_ms]
    assert [level for _, level in changes] == [0, 1, 0]
    # The first loads its code from flash. Each is within the 100 ms that outputs are allowed.
    late_ms = [ms - due_ms for (ms, _), due_ms in zip(changes, (50, 150, 700), strict=True)]
    assert all(0 <= ms < 100 for ms in late_ms), late_ms
    pico.network.set(in_range=True)
    assert site.run_until(lambda: column(site, "r")[3:], 60_000)
    assert column(site, "r") == [False, True, False, True]
    spans = [b - a for a, b in pairwise(times_ms(site, "r")[1:])]
    assert spans == pytest.approx([100, 550], abs=2)


def test_short_pulses_keep_their_times_and_a_flood_is_counted(site):
    pico = start(site, "r = beam |> store")
    pico.drive_later(11, [(10 + 3 * n, 1 - n % 2) for n in range(20)])
    site.run(1000)
    assert column(site, "r") == [False, *[True, False] * 10] and overruns(site) == []
    spans = [b - a for a, b in pairwise(times_ms(site, "r")[1:])]
    assert spans == pytest.approx([3] * 19, abs=2.1)
    pico.drive_later(11, [(10 + n / 4, 1 - n % 2) for n in range(401)])
    assert stream(site, "beam")["counters"]["overruns"] > 0 and overruns(site)
    assert column(site, "r")[-1] is True


def test_pulses_are_counted(site):
    pico = start(site, "r = meter |> store")
    pico.drive_later(12, [(n / 2, 1 - n % 2) for n in range(3000)])
    site.run(2500)
    assert sum(column(site, "r")) == column(site, "r", "total")[-1] == 1500
    assert max(column(site, "r")) == pytest.approx(500, abs=60)  # a reading may be late


def test_pulses_that_a_write_to_flash_hides_are_a_gap(site):
    pico = start(site, "r = meter |> store")
    push(site, "r = meter |> store\nq = door |> store")
    assert overruns(site) == []  # no edge came meanwhile
    since_ms, erases = site.now_ms, pico.counts.erases
    pico.drive_later(12, [(n * 2, 1 - n % 2) for n in range(2000)])
    push(site, "r = meter |> store\nq = beam |> store")
    site.run(since_ms + 5500 - site.now_ms)
    missed = 1000 - column(site, "r", "total")[-1]
    assert pico.counts.erases > erases and missed > 0
    assert 4 * missed <= sum(gap.to_t - gap.from_t for gap in overruns(site)) / 1000 < 1000


def duty(site, pico, pin):
    site.run(100)
    (rose, _), (fell, _), (again, _) = pico.outputs[pin][-3 - (pico.level(pin) == 0) :][:3]
    assert again - rose == pytest.approx(10, abs=0.1)
    return (fell - rose) / (again - rose)


def test_pwm_starts_safe_and_keeps_its_limit(site):
    pico = start(site, "r = meter |> store")
    assert duty(site, pico, 2) == pytest.approx(0.25, abs=0.01)
    push(site, "r = meter |> actuate fan = value + 9")
    assert duty(site, pico, 2) == pytest.approx(0.5, abs=0.01)


def busy(site, pico):
    with pico.measure() as used:
        site.run(5000)
    return used.busy


def test_silent_sensors_cost_little(site):
    pico = start(site, "r = door |> store\nq = beam |> store\nx = gps |> store")
    site.run(5000)  # until the receiver's silence has been reported
    watching = busy(site, pico)
    site.aggregator.remove("p", "test", site.now)
    site.run(1000)
    idle = busy(site, pico)
    assert watching < idle + 0.01


def say(site, pico, *sentences):
    for text in sentences:
        pico.uart[0].write(f"${text}*{reduce(int.__xor__, text.encode()):02X}\r\n".encode())
        site.run(500)


def fix(lon, status="A"):
    return f"GNRMC,120000,{status},3400.00000,S,{lon},W,0.0,,010125,,,A"


def test_two_fixes_4_millionths_of_a_degree_apart_are_37_cm_apart(site):
    step = "r = gps |> set {m: distance(lat, lon, prev(lat), prev(lon))} |> map {m, lon} |> store"
    pico = start(site, step)
    say(site, pico, *(fix(f"11815.{n:05}") for n in (12345, 12369, 12393)))
    assert column(site, "r", "m") == [None, *[pytest.approx(0.37, abs=0.01)] * 2]
    assert column(site, "r", "lon") == [-118.2520575, -118.2520615, -118.2520655]


def test_no_fix_is_no_position_and_silence_is_a_fault(site):
    pico = start(site, "r = gps |> store")
    pico.uart[0].write(b"$GPRMC,junk*00\r\n")
    say(site, pico, fix("11815.0", "V"), fix("11815.0"))
    assert column(site, "r", "lon") == [None, -118.25]
    found = stream(site, "gps")
    assert found["counters"] == {"bad_sentences": 1} and "baud" in found["fault"]


def test_modbus_units_share_a_line_and_a_late_reply_is_not_taken_for_the_next(site):
    pico = start(site, "r = gps |> store")
    site.push("p", "r = one |> store\nq = two |> store")
    answers = {(1, 0): (300, "0007"), (1, 10): (5, "002a"), (2, 0): (20, "199a4366")}
    heard = pico.uart[1].received
    for number in range(len(answers)):
        site.run_until(lambda number=number: len(heard) >= 8 * (number + 1))
        unit, _, address = struct.unpack_from(">BBH", heard, 8 * number)
        delay_ms, data = answers[unit, address]
        reply = bytes([unit, 3, len(data) // 2]) + bytes.fromhex(data)
        site.run(delay_ms)
        assert pico.level(6) == 0  # the line is free for the reply
        pico.uart[1].write(reply + _crc(reply))
    site.run_until(lambda: site.rows("p", "r") and site.rows("p", "q"))
    assert (column(site, "r", "late"), column(site, "r", "own")) == ([None], [42])
    assert column(site, "q", "volts") == [pytest.approx(230.1)]
    assert [level for _, level in pico.outputs[6]] == [0, *[1, 0] * 3]
