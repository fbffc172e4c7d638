"""Power cuts and hangs lose no saved plan, and what they do lose is reported.

WELLHEAD_SEED=2 cuts at other moments.
"""

import re
from itertools import pairwise

from tests.firmware.flashing import flash

LIGHT, JAM = 26, 3
LAMPS = {"red": 14, "green": 15}
WINDOW_US = 200_000
DEVICE = f"""
[streams.light]
driver = "adc"
pin = {LIGHT}
rate = 100
""" + "".join(
    f'[outputs.{lamp}]\ndriver = "gpio"\npin = {pin}\nsafe = false\n' for lamp, pin in LAMPS.items()
)
POLICY = """
level = light |> window 200ms {v: mean(value)} |> store
high = level |> alarm when v > 0.5 |> store |> actuate LAMP = active
"""
JAMMING = f"""
import machine, time
def read():
    if machine.Pin({JAM}, machine.Pin.IN).value():
        time.sleep(1000)
    return 1
"""


class Shed:
    """A Pico W whose plan lights one of two lamps, which shows the plan without any network."""

    def __init__(self, site, tables="", files=None):
        self.site, self.random = site, site.chance
        self.pico = site.add_board("shed", DEVICE + tables, files=files)
        self.pico.network.set(join_ms=200)
        self.pico.adc_level(LIGHT, 0.9)
        self.push("red")
        self.settle()

    def push(self, lamp):
        self.lamp = lamp
        self.site.push("p", POLICY.replace("LAMP", lamp))

    def lit(self):
        return [lamp for lamp, pin in LAMPS.items() if self.pico.level(pin)]

    def is_confirmed(self):
        placed = self.site.device("shed")["policies"]["p"]
        return placed["running"] == placed["desired"]

    def count_writes(self, action):
        before = self.pico.counts.writes
        action()
        return self.pico.counts.writes - before

    def cut_in_one_of(self, writes):
        self.pico.cut_power_in_write(self.random.randint(1, writes), self.random.random())

    def wait_for_cut(self, within_ms):
        """Gives whether it came in a write. If not, it is made at the end."""
        end_ms = self.site.now_ms + within_ms
        self.site.run_until(
            lambda: not self.pico.is_on or self.site.now_ms >= end_ms, 2 * within_ms
        )
        was_in_write = not self.pico.is_on
        self.pico.cut_power()
        return was_in_write

    def power_on_alone(self):
        """The aggregator would send a lost plan again, so it is kept away."""
        self.pico.network.is_refusing = True
        self.site.run(self.random.randint(100, 3000))
        self.pico.power_on()

    def saved_lamp(self):
        self.power_on_alone()
        (lamp,) = self.site.run_until(self.lit)
        return lamp

    def settle(self):
        """With its broker back, it runs the latest plan, delivers rows and has found no damage."""
        site = self.site
        self.pico.network.is_refusing = False
        site.run_until(lambda: self.pico.network.is_connected, 60_000)
        site.run_until(self.is_confirmed)
        since_us = site.now_ms * 1000 + WINDOW_US
        site.run_until(lambda: any(site.history.rows("p", "level", since_us)))
        counters = site.device("shed")["counters"]
        assert not counters.keys() & {"damaged_files", "disk_errors", "refused_plans"}
        # `flash` stops a board with Ctrl-C, which may land anywhere.
        assert set(re.findall(r"Traceback.*\n(?: .*\n)*(\w+)", self.pico.console)) <= {
            "KeyboardInterrupt"
        }

    def check_gaps(self):
        """Each stretch with no rows lies within reported gaps. Gives how many there are."""
        times = [t for t, _ in self.site.rows("p", "level")]
        gaps = sorted((gap.from_t, gap.to_t) for gap in self.site.history.gaps("shed"))
        holes = [(a, b) for a, b in pairwise(times) if b - a > 2 * WINDOW_US]
        for last_us, next_us in holes:
            known_us = last_us
            for from_us, to_us in gaps:
                if from_us <= known_us + WINDOW_US:
                    known_us = max(known_us, to_us)
            assert known_us >= next_us - 2 * WINDOW_US, f"{last_us} to {next_us}: {gaps}"
        return len(holes)


def test_a_cut_during_a_push_leaves_the_old_plan_or_the_new(site):
    shed = Shed(site)
    writes = shed.count_writes(lambda: (shed.push("green"), shed.settle()))
    in_writes = 0
    for cut in range(4):
        shed.push("red" if shed.lamp == "green" else "green")
        if cut:
            shed.cut_in_one_of(writes)
            in_writes += shed.wait_for_cut(3000)
        else:
            shed.wait_for_cut(shed.random.randint(1, 2000))
        was_confirmed = shed.is_confirmed()
        assert shed.saved_lamp() == shed.lamp or not was_confirmed
        shed.settle()
        assert shed.lit() == [shed.lamp]
    assert in_writes
    assert shed.check_gaps() >= 4


def test_cuts_during_a_boot_that_is_clearing_up_after_one(site):
    shed = Shed(site)
    shed.push("green")
    shed.pico.cut_power_in_write(2, shed.random.random())
    assert shed.wait_for_cut(3000)
    for cut in range(5):
        shed.power_on_alone()
        if cut < 2:
            shed.cut_in_one_of(1)
        shed.wait_for_cut(3000 if cut < 2 else shed.random.randint(1, 2500))
    assert shed.saved_lamp() in LAMPS
    shed.settle()
    assert shed.lit() == ["green"]
    assert shed.check_gaps()


def test_a_cut_while_an_alarm_is_saved_leaves_it_right_in_the_end(site):
    shed = Shed(site)
    shed.pico.adc_level(LIGHT, 0.1)
    writes = shed.count_writes(lambda: site.run(11_000))  # it saves at most every 10 s
    in_writes = 0
    for is_high in (True, False):
        shed.pico.adc_level(LIGHT, 0.9 if is_high else 0.1)
        shed.cut_in_one_of(writes)
        in_writes += shed.wait_for_cut(22_000)
        shed.power_on_alone()
        shed.settle()
        assert site.rows("p", "high")[-1][1]["active"] is is_high
        assert shed.lit() == ["red"] * is_high
    assert in_writes
    assert shed.check_gaps() >= 2


def test_a_cut_during_flash_is_mended_by_flashing_again_and_keeps_the_plan(site):
    shed = Shed(site)
    pico = shed.pico

    def flash_with(rate):
        pico.file.write_text(original.replace("rate = 100", f"rate = {rate}"))
        return flash(pico, pico.file)

    original = pico.file.read_text()
    writes = shed.count_writes(lambda: flash_with(200).check_returncode())
    site.run_until(shed.lit, 120_000)
    shed.settle()  # or the cut may come in a write of the agent's, before the copy
    shed.cut_in_one_of(writes // 2 + 1)
    assert "flash again" in flash_with(400).stderr.lower()
    assert not pico.is_on
    shed.power_on_alone()
    pico.run(3000)
    assert "with the plans that it had" in flash_with(400).stdout
    assert site.run_until(shed.lit, 120_000) == ["red"]
    shed.settle()
    assert site.device("shed")["streams"]["light"]["top_rate"] == 400
    assert shed.check_gaps()


def test_the_watchdog_brings_back_a_board_whose_loop_hangs(site):
    tables = '[streams.jam]\ndriver = "python"\nfile = "jam.py"\nrate = 1\n'
    shed = Shed(site, tables, {"jam.py": JAMMING})
    site.push("q", "r = jam |> store")
    site.run_until(lambda: site.rows("q", "r"))
    shed.pico.drive(JAM, True)
    jammed_ms = site.now_ms
    site.run_until(lambda: not shed.lit(), 2500)
    site.run_until(lambda: shed.pico.counts.resets == 1, 40_000)
    assert 28_000 < site.now_ms - jammed_ms < 33_000
    shed.pico.drive(JAM, False)
    shed.pico.network.is_refusing = True
    assert site.run_until(shed.lit) == ["red"]
    shed.settle()
    assert shed.check_gaps() == 1
