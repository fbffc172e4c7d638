"""The emulated Pico does what the other tests take for granted."""

import json

import pytest

from tests.firmware.devices import Registers
from tests.firmware.flashing import remote
from tests.firmware.pico import BoardError, Pico

STORAGE = (2048 - 1408) << 10
BLOCK = 300  # far from anything that a new file system uses
DMA_FROM_ADC = """
import array, machine, rp2, time, uctypes
machine.ADC(26), machine.ADC(27)
CS, FCS, FIFO, DIV = 0x4004C000, 0x4004C008, 0x4004C00C, 0x4004C010
def start(cs=0):
    machine.mem32[DIV] = 4799 << 8
    machine.mem32[FCS] = 1 << 24 | 9
    machine.mem32[CS] = cs | 9
def fill(dma, into, count, trigger, **options):
    ctrl = dma.pack_ctrl(size=1, inc_read=False, treq_sel=36, **options)
    dma.config(read=FIFO, write=into, count=count, ctrl=ctrl, trigger=trigger)
first, second = rp2.DMA(), rp2.DMA()
samples = array.array("H", bytes(4000))
"""


def value(pico, expression):
    return json.loads(pico.exec(f"import json; print(json.dumps({expression}))"))


def test_an_error_on_the_board_is_raised_with_its_traceback(pico):
    with pytest.raises(BoardError, match="ZeroDivisionError"):
        pico.exec("1 / 0")


def test_mpremote_reaches_it_through_a_port(pico):
    assert remote(pico, "eval", "6 * 7").stdout.strip() == "42"


def test_mpremote_that_gets_no_answer_fails_with_the_console(pico):
    pico.start("import micropython, time; micropython.kbd_intr(-1); print('deaf'); time.sleep(99)")
    pico.run(100)
    with pytest.raises(BoardError, match=r"(?s)could not enter raw repl.*deaf"):
        remote(pico, "eval", "6 * 7")


def test_a_seed_repeats_a_run_and_each_boot_draws_new_numbers():
    def draws(seed):
        with Pico(seed=seed) as pico:
            first = pico.exec("import os; print(os.urandom(8))")
            pico.cut_power()
            pico.power_on()
            return first, pico.exec("import os; print(os.urandom(8))"), pico.counts.cycles

    one, again, other = draws(1), draws(1), draws(2)
    assert one == again
    assert len({*one[:2], *other[:2]}) == 4


def test_busy_share_and_stack(pico):
    pico.start("import time; time.sleep(600)")
    with pico.measure() as asleep:
        pico.run(500_000)
    pico.start("while True: pass")
    pico.run(5)
    with pico.measure(profile=True) as spinning:
        pico.run(20)
    assert asleep.busy < 0.001
    assert spinning.busy == pytest.approx(1, abs=0.001)
    assert spinning.functions.most_common(1)[0][0] == "mp_execute_bytecode"
    pico.exec("def dive(n):\n if n: dive(n - 1)")
    pico.forget_stack()
    pico.exec("dive(2)")
    assert pico.peak_stack_bytes < 3000
    with pytest.raises(BoardError, match="maximum recursion"):
        pico.exec("dive(99)")
    assert 7936 < pico.peak_stack_bytes < 9000


def test_a_smaller_heap():
    with Pico(heap_bytes=112 << 10) as pico:
        pico.exec("import gc")
        assert 108 << 10 < value(pico, "gc.mem_free() + gc.mem_alloc()") < 112 << 10


def test_adc_signals(pico):
    pico.exec("import machine, time")
    pico.adc_level(26, 0.25)
    pico.adc_function(27, lambda seconds: seconds / 10)
    pico.run_to(5000)
    levels = value(pico, "[machine.ADC(pin).read_u16() / 65535 for pin in (26, 27)]")
    assert levels == pytest.approx([0.25, 0.5], abs=0.01)


def test_chained_dma_keeps_every_sample_through_a_flash_erase(pico):
    pico.exec(DMA_FROM_ADC)
    pico.adc_samples(26, range(4096))
    took_us = pico.exec(f"""
fill(second, memoryview(samples)[1000:], 1000, False)
fill(first, samples, 1000, True, chain_to=second.channel)
since = time.ticks_us()
start()
rp2.Flash().ioctl(6, {BLOCK})
while first.active() or second.active(): pass
print(time.ticks_diff(time.ticks_us(), since))""")
    assert value(pico, "list(samples)") == list(range(2000))
    assert int(took_us) == pytest.approx(200_000, abs=500)


def test_a_dma_ring_with_two_channels_in_turn(pico):
    pico.exec(DMA_FROM_ADC)
    pico.adc_samples(26, range(1000))
    pico.adc_samples(27, [4000])
    pico.exec("""
skip = -uctypes.addressof(samples) % 16 // 2
ring = memoryview(samples)[skip:]
fill(first, ring, 20, True, ring_size=4, ring_sel=True)
start(3 << 16)
time.sleep_ms(5)""")
    assert value(pico, "list(ring[:9])") == [8, 4000, 9, 4000, 6, 4000, 7, 4000, 0]
    assert value(pico, "machine.mem32[FCS] >> 11 & 1") == 1  # the FIFO has overflowed since
    assert pico.counts.overflows


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_power_cut_leaves_an_erase_partly_done(pico, share):
    pico.exec(f"import rp2; rp2.Flash().writeblocks({BLOCK}, bytes(4096))")
    pico.cut_power_in_write(1, share)
    pico.start(f"rp2.Flash().ioctl(6, {BLOCK})")
    pico.run(100)
    assert not pico.is_on
    sector = pico.copy_flash()[STORAGE + BLOCK * 4096 :][:4096]
    assert int.from_bytes(sector).bit_count() / 32768 == pytest.approx(share, abs=0.02)


def test_flash_takes_its_time_and_outlives_the_power(pico):
    took_us = pico.exec(f"""import rp2, time
data, since = bytes(4096), time.ticks_us()
rp2.Flash().writeblocks({BLOCK}, data)
print(time.ticks_diff(time.ticks_us(), since))""")
    assert int(took_us) == pytest.approx(45_000 + 16 * 400, abs=1000)
    pico.exec("with open('main.py', 'w') as file: file.write('print(6 * 7)')")
    with Pico(flash=pico.copy_flash()) as other:
        other.run_until(lambda: "42" in other.console)


def test_the_watchdog_keeps_its_scratch_and_cause_but_a_power_cut_does_not(pico):
    state = "[machine.reset_cause() == machine.WDT_RESET, machine.mem32[0x4005800C]]"
    pico.exec("import machine; machine.mem32[0x4005800C] = 7; dog = machine.WDT(timeout=2000)")
    pico.run(1500)
    pico.exec("dog.feed()")
    pico.run(1990)
    assert pico.counts.resets == 0
    pico.run(20)
    assert pico.counts.resets == 1
    assert value(pico, state) == [True, 7]
    pico.exec("machine.WDT(timeout=100); machine.mem32[0x4005B000] = 1 << 30")  # stops it
    pico.run(10_000)
    assert pico.counts.resets == 1
    pico.cut_power()
    pico.power_on()
    assert value(pico, state) == [False, 0]


def test_pins(pico):
    pico.exec("""from machine import Pin
out, button = Pin(2, Pin.OUT, value=0), Pin(3, Pin.IN, Pin.PULL_UP)
button.irq(lambda pin: out(not pin()))""")
    assert value(pico, "button()") == 1
    start_ms = pico.now_ms
    pico.drive_later(3, [(10, False), (30, None)])
    pico.run(50)
    pico.cut_power()
    times, levels = zip(*pico.outputs[2][-3:], strict=True)
    assert levels == (True, False, None)
    assert [ms - start_ms for ms in times] == pytest.approx([10, 30, 50], abs=0.3)


def test_a_uart_takes_its_time_both_ways_and_overruns_during_an_erase(pico):
    data = bytes(range(256)) * 2
    pico.exec("import machine, rp2; uart = machine.UART(1, 115200, rxbuf=1024, txbuf=1024)")
    pico.uart[1].write(data)
    pico.run(50)
    pico.exec("uart.write(uart.read())")
    pico.run(20)
    assert 200 < len(pico.uart[1].received) < 270
    pico.run(30)
    assert pico.uart[1].read() == data
    assert pico.counts.overruns == [0, 0]
    pico.uart[1].write(data)
    pico.exec(f"rp2.Flash().ioctl(6, {BLOCK})")
    assert pico.counts.overruns[1] > 200


def test_an_i2c_device(pico):
    sensor = pico.i2c[0, 0x48] = Registers({5: b"\x12\x34"})
    pico.exec("import machine; bus = machine.I2C(0, scl=5, sda=4); bus.writeto_mem(0x48, 9, b'ab')")
    assert value(pico, "list(bus.readfrom_mem(0x48, 5, 2))") == [0x12, 0x34]
    assert sensor.memory[9:11] == b"ab"
    with pytest.raises(BoardError, match="EIO"):
        pico.exec("bus.readfrom(0x49, 1)")


def test_usb_keeps_order_and_holds_up_a_writer_only_while_the_port_is_open(pico):
    text = "".join(map(str, range(1000)))
    assert pico.exec(f"text = {text!r}; print(text)") == text
    pico.exec("""import machine, time
def say():
    pin = machine.Pin(2, machine.Pin.OUT)
    time.sleep_ms(50)
    pin(1), print(text), pin(0)""")
    for states, is_held_up in (
        (["stalled"], True),
        (["closed"], False),
        (["closed", "unplugged"], False),
    ):
        pico.start("say()")
        for state in states:
            pico.run(20)
            pico.set_usb(state)
        pico.run(300)
        assert pico.level(2) == is_held_up, states
        pico.set_usb("open")
        pico.run(300)
        assert pico.exec("print(6 * 7)") == "42"
