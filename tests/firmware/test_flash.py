"""`wellhead flash`, and a board's start and end, on the real firmware."""

import re

import pytest

from tests.firmware.flashing import flash, remote
from tests.firmware.pico import Pico, firmware_folder

LAMP = '[outputs.lamp]\ndriver = "gpio"\npin = 15\nsafe = false\n'
TABLES = LAMP + '[streams.n]\ndriver = "counter"\nrate = 5\n'
SERIAL = '[link]\nvia = "serial"\n'
MAIN = "with open('main.py', 'w') as file: file.write('print(\"my own program\")')"
# This runs where the watchdog is fed, at the end of a turn of the loop.
TURN = """
from wellhead.edge.micropython import board, watchdog
def start(own=watchdog.start):
    feed = own()
    return lambda: (turn(), feed())
watchdog.start = start
{}
import main
"""


def shed(site):
    """One image for all of these tests and for those of Wi-Fi, as making one takes long."""
    return site.add_board("shed", TABLES, tls=True)


def lit(site):
    pico = shed(site)
    site.push("p", "on = n |> actuate lamp = value >= 0")
    site.run_until(lambda: pico.level(15))
    return pico


def refusal(site, pico, *arguments, **options):
    pico.exec(MAIN)
    writes = pico.counts.writes
    done = flash(pico, site.enroll("shed", *arguments, **options))
    assert done.returncode == 2 and pico.counts.writes == writes, done.stdout + done.stderr
    pico.run_until(lambda: "my own program" in pico.console)
    return done.stderr


def test_a_plain_pico_is_told_of_the_serial_link(site, pico):
    assert re.search(r'has no Wi-Fi.*\[link\] and via = "serial"', refusal(site, pico))


def test_a_heap_that_tls_leaves_too_small_is_refused(site):
    with Pico("picow", heap_bytes=140_000) as pico:
        said = refusal(site, pico, tls=True)
    assert re.search(r"heap of 10\d KB beside Wi-Fi and TLS, and the agent needs 112 KB", said), (
        said
    )


def test_a_small_stack_is_refused(site, pico):
    symbols = (firmware_folder() / "pico.symbols").read_text()
    limit_at = int(re.search(r"(\w+) . mp_state_ctx\n", symbols)[1], 16) + 4
    boot = f"import machine; machine.mem32[{limit_at}] = 6000"
    pico.exec(f"with open('boot.py', 'w') as file: file.write({boot!r})")
    assert "a stack of 6,000 bytes, and the agent needs 6,500" in refusal(site, pico, SERIAL)


def test_a_pin_that_the_board_lacks_is_refused(site, pico):
    assert "does not suit this board" in refusal(site, pico, LAMP.replace("15", "40") + SERIAL)


def test_the_agent_has_the_heap_that_flash_found_and_keeps_its_plan(site):
    pico = shed(site)
    site.push("p", "all = n |> store")
    site.run_until(lambda: site.rows("p", "all"))
    done = flash(pico, pico.file)
    assert "with the plans that it had" in done.stdout, done.stdout + done.stderr
    found_kb = int(re.search(r"(\d+) KB of heap", done.stdout)[1])
    flashed = len(pico.console)
    site.run_until(lambda: "running p" in pico.console[flashed:])
    site.run(6000)
    limit_bytes = site.aggregator.downlink.last_seen("shed").heartbeat[
        "limit"
    ]  # a 16th of its heap
    assert 16 * limit_bytes / 1000 == pytest.approx(found_kb, abs=2)


def test_mpremote_may_take_its_time_and_leaves_the_outputs_safe(site):
    """Its Ctrl-C comes during an erase, after which the firmware runs a timer's callback first."""
    pico = lit(site)
    erases = pico.counts.erases
    site.push("q", "all = n |> store")
    site.longest_step_ms = 10
    site.run_until(lambda: pico.counts.erases > erases)
    done = remote(pico, "eval", "7")
    assert done.stdout.strip() == "7"
    pico.run(60_000)
    assert pico.counts.resets == 0 and pico.level(15) is False


def test_a_loop_that_hangs_restarts_the_board(site):
    pico = shed(site)
    pico.start(TURN.format("import time\ndef turn(): print('hangs'); time.sleep(600)"))
    pico.run_until(lambda: "hangs" in pico.console)
    pico.run(25_000)
    assert pico.counts.resets == 0
    site.run_until(lambda: pico.counts.resets == 1 and pico.level(15) is False, 60_000)


@pytest.mark.parametrize(("fault", "short"), [("bytes(1 << 20)", "heap"), ("turn()", "stack")])
def test_a_shortage_in_the_loop_is_told_in_words(site, fault, short):
    pico = shed(site)
    pico.start(TURN.format(f"def turn(): {fault}"))
    site.run_until(lambda: f"shed: the board ran out of {short}" in pico.console)


def test_a_shortage_at_the_start_is_told_in_words_with_the_outputs_safe(site):
    pico = shed(site)
    pico.start("import gc; gc.collect(); ballast = bytes(gc.mem_free() - 50_000); import main")
    pico.run_until(lambda: "The board has run out of heap" in pico.console)
    assert pico.level(15) is False
    site.run_until(lambda: pico.counts.resets == 1 and pico.network.is_connected)
