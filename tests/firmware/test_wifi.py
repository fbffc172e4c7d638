"""A Pico W's link on the real firmware, with real mbedTLS and the sizes of lwIP."""

import os
import re
import ssl

import pytest

from tests.firmware import seeded_tls
from tests.firmware.test_flash import shed
from wellhead.edge.flash.examine import NEEDED_STACK_BYTES

RECONNECTIONS = int(os.environ.get("WELLHEAD_RECONNECTIONS", "3"))
# These two run where the watchdog would be fed, at each turn of the loop.
# This leaves a lasting object in every free stretch of 2 KB, so whatever the link lets go of
# between two turns is lost to it.
SPLINTER = """
kept = [None]
def turn():
    piece = first = [None]
    try:
        while True:
            piece[0] = [None] * 512
            piece = piece[0]
    except MemoryError:
        pass
    piece = first[0]
    while piece:
        following = piece[0]
        piece.clear()
        piece.append(kept[0])
        kept[0], piece = piece, following
"""
PUBLISH = """
import time
class Payload:
    size, held, rows = {size} + 4, {size} + 196, 0
    def __init__(self, number): self.pieces = number.to_bytes(4, "big"), data
    def __iter__(self): return iter(self.pieces)
data, sent, due_ms, ticks = bytes({size}), 0, time.ticks_ms(), [0]
def turn():
    global sent, due_ms
    if time.ticks_ms() >= due_ms and link.is_connected and link.unsent_bytes < 5000:
        due_ms = max(due_ms + {every_ms}, time.ticks_ms() - 200)
        link.send([("out", Payload(sent))], ticks[0])
        sent += 1
def wait_ms(tick_ms, own=link.wait_ms):
    ticks[0] = tick_ms
    return min(own(tick_ms), max(5, due_ms - time.ticks_ms()))
link.wait_ms = wait_ms
"""
# As if mbedTLS had been refused its buffers.
STARVE = """
def starved(family):
    raise OSError(12)
[part for part in link.__dict__.values() if hasattr(part, "renew")][0].renew = starved
def turn():
    pass
shell.run()
"""
START = """
from wellhead.edge.micropython import board, watchdog
watchdog.start = lambda: lambda: turn()
shell = board.start()
link = [part for part in shell.__dict__.values() if hasattr(part, "serve")][0]
"""


def start(site, each_turn):
    pico = shed(site)
    pico.start(START + each_turn + "shell.run()")
    site.run_until(lambda: connections(site))
    return pico


def connections(site):
    return (site.device("shed").get("counters") or {}).get("connections", 0)


def numbers(messages):
    return [int.from_bytes(message.payload[:4]) for message in messages]


@pytest.mark.timeout(120 + 20 * RECONNECTIONS)
def test_tls_connects_again_and_again_in_a_splintered_heap(site):
    pico = start(site, SPLINTER)
    network = pico.network
    for count in range(1, RECONNECTIONS + 1):
        network.drop("close" if count % 2 else "reset")
        if count % 3 == 0:  # a handshake that fails frees its buffers at a time of its own
            tried = len(network.sessions)
            site.run_until(
                lambda n=tried: network.sessions[n:] and network.sessions[n].received_bytes
            )
            network.drop("close" if count % 2 else "reset")
        site.run_until(lambda count=count: connections(site) > count)
    assert set(re.findall(r"8883: (.*)\. Trying", pico.console)) == {"the connection was lost"}
    assert "Warning" not in pico.console  # of an option that lwIP does not know
    assert len(network.sessions) == 1 + RECONNECTIONS + RECONNECTIONS // 3
    plugs = "n, k = 0, kept[0]\nwhile k: n, k = n + 1, k[0]\nprint(n)"
    assert int(pico.exec(plugs).split()[-1]) >= 8


def test_each_cause_of_an_outage_is_told_once_and_a_handshake_fits_the_stack(site, tmp_path):
    pico = shed(site)
    network, trusted = pico.network, pico.network.tls
    network.is_refusing = True
    site.run_until(lambda: network.attempts == 2)
    seeded_tls.issue(tmp_path, ["192.0.2.1"], "a stranger")
    network.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    network.tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    network.is_refusing = False
    pico.forget_stack()
    site.run_until(lambda: len(network.sessions) == 2 and network.sessions[-1].tls_error)
    network.tls, network.connack = trusted, 5
    site.run_until(lambda: "refused this device" in pico.console)
    assert pico.peak_stack_bytes <= NEEDED_STACK_BYTES
    for cause in ("it cannot be reached", "not correctly signed by the trusted CA"):
        assert pico.console.count(cause) == 1, pico.console


@pytest.mark.parametrize(("size", "every_ms"), [(10, 5), (9000, 500)])
def test_a_peer_that_stops_acknowledging_never_holds_up_a_write(site, size, every_ms):
    heard = site.broker.capture("out")
    pico = start(site, PUBLISH.format(size=size, every_ms=every_ms))
    for stall_ms in (700, 3000):
        site.run(730)
        pico.network.set(stalled=True)
        site.run(stall_ms)
        pico.network.set(stalled=False)
    before = len(heard)
    site.run(1000)
    assert pico.counts.waits_for_memory == 0
    assert len(heard) > before and numbers(heard) == list(range(len(heard)))
    assert connections(site) == 1


def test_22_kb_a_second_pass_over_tls_and_a_slow_network(site):
    heard = site.broker.capture("out")
    pico = start(site, PUBLISH.format(size=2200, every_ms=100))
    pico.network.set(latency_ms=40)
    before = len(heard)
    with pico.measure() as used:
        site.run(5000)
    assert len(heard) - before >= 48 and numbers(heard) == list(range(len(heard)))
    assert pico.counts.waits_for_memory == 0
    assert used.busy < 0.3  # half of it is the cipher


def test_tls_that_finds_no_memory_is_told_in_words_and_then_ends_the_run(site):
    pico = shed(site)
    pico.network.is_refusing = True
    pico.start(START + STARVE)
    site.run_until(lambda: "the board has run out of memory. Trying again" in pico.console)
    assert "it cannot be reached" in pico.console
    site.run_until(lambda: "TLS finds no heap" in pico.console, 60_000)
