"""The `adc` drivers by themselves on the real firmware, with every sample accounted for."""

import ast
from base64 import b64encode
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from tests.firmware.flashing import agent_files
from tests.firmware.pico import Pico
from wellhead.edge.flash import sampling
from wellhead.edge.flash.target import Target

PICO = Target("Raspberry Pi Pico with RP2040", (1, 25, 0), "rp2", "armv6m", 192 << 10, 4)
LAP = 4093  # a prime, so that a sample from another lap of the ring cannot pass for the right one
SOFT_PINS = """
import select
from wellhead.edge.micropython.drivers import _pins
_pins.on_edges = lambda pin, trigger, handler: pin.irq(handler, trigger)
PIN = dict(pin=10, pull="down", edge="rising", rate=1, debounce_ms=0, invert=False)
PIN["poller"] = select.poll()
"""


class Bench(Pico):
    def open(self, by_time=False, **rates):
        """Each input counts its conversions, or with `by_time`, tenths of a millisecond."""
        streams = {}
        for pin, (name, rate) in enumerate(rates.items(), 26):
            streams[name] = {"driver": "adc", "pin": pin, "rate": rate, "scale": 4095, "offset": 0}
            self.adc_samples(pin, range(LAP), 10_000 if by_time else None)
        settings = sampling.with_samplers({"streams": streams, "outputs": {}}, PICO)
        self.exec(f"from reader import *\nmake({settings['streams']})")

    def entries(self, name, kind):
        log = ast.literal_eval(self.exec("print(log)"))
        return [entry[2:] for entry in log if entry[:2] == (name, kind)]

    def overruns(self, name):
        return int(self.exec(f"print(drivers[{name!r}].counters.get('overruns', 0))"))


@pytest.fixture(scope="module")
def installed():
    files = agent_files(replace(PICO, heap_bytes=1 << 20))
    files["reader.py"] = Path(__file__).with_name("reader.py").read_bytes()
    with Bench() as pico:
        folders = sorted({str(up) for path in files for up in Path(path).parents[:-1]})
        pico.exec(f"import os, binascii\nfor folder in {folders}: os.mkdir(folder)")
        for path, data in files.items():
            write = f"file.write(binascii.a2b_base64({b64encode(data)}))"
            pico.exec(f"with open({path!r}, 'wb') as file: {write}")
        yield pico


@pytest.fixture
def bench(installed):
    installed.cut_power()
    installed.power_on()
    return installed


@pytest.fixture
def without_dma(monkeypatch):
    monkeypatch.setattr(sampling, "has_dma", lambda target: False)


def slips(blocks, frame_rate):
    """The distinct differences between a reading's conversion and its time, both in frames."""
    found = []
    for t, rate, count, first, last, total in blocks:
        readings = [(first + index * frame_rate // rate) % LAP for index in range(count)]
        assert (last, total) == (readings[-1], sum(readings))
        slip = (first + -t * frame_rate // 1_000_000) % LAP
        found += [slip] if slip not in found else []
    return found


def holes(blocks):
    """From when to when samples are missing. Where the rate changes, the lower one counts."""
    found = []
    for (t, rate, count, *_), (then, next_rate, *_) in pairwise(blocks):
        last = t + (count - 1) * 1e6 / rate
        assert then > last
        if then - last > 1e6 / min(rate, next_rate) + 1:
            found.append((t + count * 1_000_000 // rate, then))
    return found


def misdating_us(blocks):
    """How much the stamps vary against the times at which a ramp by time was read."""
    ends = [(t, first) for t, _, _, first, _, _ in blocks]
    ends += [(t + (n - 1) * 1_000_000 // rate, last) for t, rate, n, _, last, _ in blocks]
    errors = [t - 100 * reading for t, reading in ends]
    errors = [(error - errors[0] + 50 * LAP) % (100 * LAP) for error in errors]
    return max(errors) - min(errors)


def test_stalls_flash_writes_and_changes_of_rate_lose_nothing(bench):
    bench.open(s=10_000)
    erases = bench.counts.erases
    bench.exec(
        "start(); run(300); stall(600); run(100); gc.collect()\n"
        "for hertz in (1000, 10000, 50, 2000, None):\n"
        "    with open('state', 'wb') as file: file.write(bytes(5000))\n"
        "    start(hertz=hertz); run(300)"
    )
    blocks = bench.entries("s", "block")
    assert bench.counts.erases >= erases + 10
    assert {block[1] for block in blocks} == {10_000, 2000, 1000, 50}
    assert len(slips(blocks, 10_000)) == 1 and holes(blocks) == bench.entries("s", "gap") == []


@pytest.mark.parametrize("stall_ms", [900, 5000])
def test_an_overrun_is_a_gap_of_exactly_the_lost_samples(bench, stall_ms):
    bench.open(s=10_000)
    bench.exec(f"start(); run(300); time.sleep_ms({stall_ms}); turn(); run(300)")
    blocks, ((from_us, to_us),) = bench.entries("s", "block"), bench.entries("s", "gap")
    assert len(slips(blocks, 10_000)) == 1 and holes(blocks) == [(from_us, to_us)]
    assert bench.overruns("s") == (to_us - from_us) // 100
    assert (to_us - from_us) / 1000 == pytest.approx(stall_ms - 810, abs=20)


@pytest.mark.parametrize(("rate", "frame_rate"), [(100, 1000), (333, 1332), (19_997, 19_997)])
def test_rates_under_the_dividers_floor_and_between_its_steps(bench, rate, frame_rate):
    bench.open(s=rate)
    bench.exec("start(); run(1500)")
    blocks = bench.entries("s", "block")
    assert len(slips(blocks, frame_rate)) == 1 and holes(blocks) == []
    assert sum(block[2] for block in blocks) >= 1.49 * rate


def test_streams_share_the_converter_and_come_and_go(bench):
    bench.open(fast=2000, slow=50, rare=1, odd=0.7)
    bench.adc_samples(27, [*range(2000, LAP), *range(2000)])
    bench.adc_level(29, 1000 / 4095)
    bench.exec(
        "start('fast'); run(300); start('slow', 'rare', 'odd'); run(2000)\n"
        "drivers['fast'].stop(); run(1000)"
    )
    fast, slow, rare = (bench.entries(name, "block") for name in ("fast", "slow", "rare"))
    (slip,) = slips(fast, 2000)
    assert slips(rare, 2000) == [slip] and slips(slow, 2000) == [(slip + 2000) % LAP]
    assert holes(fast) == holes(slow) == holes(rare) == [] and len(rare) >= 3
    assert [round(value) for _, value in bench.entries("odd", "event")][:2] == [1000, 1000]


def test_a_users_own_readings_leave_the_samples_alone(bench):
    bench.open(s=5000)
    bench.adc_level(28, 1)
    readings = bench.exec(
        "import wellhead.edge.micropython.drivers._shared_adc\n"
        "from machine import ADC, Pin\n"
        "own = ADC(Pin(28)); ADC(ADC.CORE_TEMP); seen = {own.read_u16()}; start()\n"
        "for _ in range(10): seen.add(own.read_u16()); ADC(4).read_u16(); run(100)\n"
        "drivers['s'].stop(); seen.add(own.read_u16()); print(seen)"
    )
    blocks = bench.entries("s", "block")
    assert readings == "{65535}" and len(slips(blocks, 5000)) == 1 and holes(blocks) == []


def test_an_input_that_is_first_opened_during_sampling_costs_one_reported_gap(bench):
    bench.open(by_time=True, s=5000)
    bench.exec(
        "import wellhead.edge.micropython.drivers._shared_adc, machine; start(); run(300)\n"
        "for _ in range(3): machine.ADC(4).read_u16(); run(100)"
    )
    blocks, gaps = bench.entries("s", "block"), bench.entries("s", "gap")
    assert len(gaps) == 1 and holes(blocks) == gaps and misdating_us(blocks) < 2000


@pytest.mark.parametrize("nudge_us", [-500, 500])
@pytest.mark.parametrize("rate", [100, 10_000])
def test_the_converter_follows_a_drifting_clock(bench, rate, nudge_us):
    """25 ms in all, which is more than may be left uncorrected."""
    bench.open(s=rate)
    bench.exec(f"start(); run(5000, {nudge_us})")
    blocks = bench.entries("s", "block")
    assert len(slips(blocks, max(rate, 1000))) == 1
    assert holes(blocks) == bench.entries("s", "gap") == []


@pytest.mark.parametrize("delta_us", [-86_400_000_000, 60_000, 200_000_000_000_000])
def test_a_step_of_the_clock_loses_no_sample_of_any_stream(bench, delta_us):
    bench.open(a=2000, b=2000)
    bench.exec(f"start(); run(300); time.sleep_ms(50); step({delta_us}); run(300)")
    for name in "ab":
        blocks = bench.entries(name, "block")
        assert all((a[4] + 1) % LAP == b[3] for a, b in pairwise(blocks))
        before, after = slips(blocks, 2000)
        assert (before - after) % LAP == delta_us // 500 % LAP and bench.overruns(name) == 0


def test_a_read_of_a_thousand_samples_is_cheap(bench):
    bench.open(s=10_000)
    spent_us = bench.exec(
        "start(); run(200); driver = drivers['s']; spent = 0\n"
        "for _ in range(20):\n"
        "    time.sleep_ms(100); until = now_us(); began = time.ticks_us()\n"
        "    block = driver.read('d', until, 1000); spent += time.ticks_us() - began\n"
        "    assert len(block.samples) == 1000\n"
        "print(spent // 20)"
    )
    assert int(spent_us) * 125 < 60_000


@pytest.mark.parametrize("rate", [20, 300, 1000])
def test_a_timer_samples_on_time_through_changes_of_rate(bench, without_dma, rate):
    bench.open(by_time=True, s=rate)
    bench.exec("start(); run(500); start(hertz=10); run(500); start(); run(500)")
    blocks = bench.entries("s", "block")
    assert holes(blocks) == bench.entries("s", "gap") == [] and misdating_us(blocks) < 1000
    assert {block[1] for block in blocks} == {rate, 10}


@pytest.mark.parametrize(
    ("hold_up", "lost_ms"), [("stall(45)", 45), ("stall(700)", 700), ("time.sleep_ms(700)", 300)]
)
def test_what_a_timer_misses_is_a_gap_and_shifts_no_sample(bench, without_dma, hold_up, lost_ms):
    bench.open(by_time=True, s=1000)
    bench.exec(f"start(); run(300); {hold_up}; run(300)")
    blocks, gaps = bench.entries("s", "block"), bench.entries("s", "gap")
    missing = [t for hole in holes(blocks) for t in range(*hole, 1000)]
    assert missing == [t for gap in gaps for t in range(*gap, 1000)]
    assert bench.overruns("s") == len(missing) == pytest.approx(lost_ms + 15, abs=20)
    assert misdating_us(blocks) < 1200


@pytest.mark.parametrize("nudge_us", [-500, 500])
def test_a_timer_follows_a_drifting_clock(bench, without_dma, nudge_us):
    """At this rate a garbage collection is shorter than a period, and loses nothing."""
    bench.open(s=40)
    bench.exec(f"start(); run(5000, {nudge_us})")
    blocks = bench.entries("s", "block")
    assert len(slips(blocks, 40)) == 1 and holes(blocks) == bench.entries("s", "gap") == []


@pytest.mark.parametrize(
    "setup",
    [
        "start()",
        "from wellhead.edge.micropython import watchdog; watchdog.start()",
        "make({'s': dict(PIN, driver='gpio')}); start()",
        "make({'s': dict(PIN, driver='pulses')}); start()",
    ],
    ids=["adc", "watchdog", "gpio", "pulses"],
)
def test_a_callback_hands_on_a_ctrl_c_that_lands_in_it(bench, without_dma, setup):
    """Pins queue their callbacks here, as on an ESP32."""
    bench.open(s=100)
    bench.exec(SOFT_PINS + setup)
    bench.start("stall(1100); time.sleep_ms(100)")
    bench.run(500)
    bench.drive(10, True)
    bench.usb.write(b"\x03")
    assert bench.finish() == ""
    bench.drive(10, None)
    assert (
        bench.exec("from wellhead.edge.micropython.ctrl_c import caught; print(caught[0])") == "1"
    )
