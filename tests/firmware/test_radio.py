"""The Pico W's stand-in sockets fail and wait as lwIP's do, and its TLS is real."""

import ssl

import pytest

from tests.firmware.network import AIR, HOST, HOST_NAME, certificate_folder
from tests.firmware.pico import BoardError, Pico

SETUP = f"""
import gc, network, select, socket, time, tls
station = network.WLAN(network.STA_IF)
station.active(True)
def join(password={AIR["password"]!r}):
    station.connect({AIR["ssid"]!r}, password)
    while station.status() == network.STAT_CONNECTING:
        time.sleep_ms(100)
    return station.status()
def dial(port=1883):
    link = socket.socket()
    link.connect(socket.getaddrinfo({HOST_NAME!r}, port)[0][-1])
    return link
def greet(link):
    link.write(b"\\x10\\x0d\\x00\\x04MQTT\\x04\\x02\\x00\\x00\\x00\\x01a")
    return list(link.read(4))
"""


@pytest.fixture
def board(site):
    pico = site.join(Pico("picow"))
    pico.exec(SETUP + "join()")
    return pico


def run(site, pico, code):
    """With the broker answering meanwhile."""
    pico.start(code)
    site.run_until(lambda: pico.usb.received.endswith(b"\x04>"))
    return pico.finish()


def test_only_the_w_has_a_radio_and_its_heap_is_smaller(board, pico):
    heap = "import gc; print(gc.mem_free() + gc.mem_alloc() >> 10)"
    assert 186 <= int(board.exec(heap)) < 192 < 220 < int(pico.exec(heap))
    with pytest.raises(BoardError, match="ImportError"):
        pico.exec("import network")
    board.exec("import machine; machine.Pin('LED', machine.Pin.OUT).on()")
    assert board.level("LED") is True


def test_why_joining_fails(board):
    assert board.exec("print(join('wrong') == network.STAT_WRONG_PASSWORD)") == "True"
    board.network.set(in_range=False)
    assert board.exec("print(join() == network.STAT_NO_AP_FOUND)") == "True"
    with pytest.raises(BoardError, match="EHOSTUNREACH"):
        board.exec(f"socket.socket().connect(({HOST!r}, 1883))")


def test_a_packet_wakes_a_sleeping_poll_after_one_round_trip(site, board):
    board.network.set(latency_ms=20)
    code = """link, poller = dial(), select.poll()
greet(link)
poller.register(link, select.POLLIN)
since = time.ticks_ms()
link.write(b"\\xc0\\x00")
poller.poll(5000)
print(time.ticks_diff(time.ticks_ms(), since))"""
    assert 40 <= int(run(site, board, code)) <= 43


def test_a_refusal_is_a_reset(site, board):
    board.network.is_refusing = True
    with pytest.raises(BoardError, match="ECONNRESET"):
        run(site, board, "dial()")


def test_nodelay_has_lwips_number(board):
    assert board.exec("socket.socket().setsockopt(6, socket.TCP_NODELAY, 1)") == ""
    assert "not implemented" in board.exec("socket.socket().setsockopt(6, 1, 1)")


def test_with_no_acks_the_buffer_fills_and_small_writes_block_for_ten_seconds(site, board):
    run(site, board, "big = dial(); big.setblocking(False)")
    board.network.set(stalled=True)
    assert board.exec("print(big.write(bytes(9000)), big.write(b'a'))") == "6400 None"
    board.network.drop()
    board.network.set(stalled=False)
    run(site, board, "small = dial(); small.setblocking(False)")
    board.network.set(stalled=True)
    board.exec("small.setsockopt(6, socket.TCP_NODELAY, 1)\nfor _ in range(32): small.write(b'a')")
    start_ms = board.now_ms
    with pytest.raises(BoardError, match="ENOMEM"):
        board.exec("small.write(b'a')")
    assert board.now_ms - start_ms == pytest.approx(10_000, abs=200)


def test_tls_checks_the_brokers_name_and_takes_its_buffers_from_the_heap(site, board):
    authority = ssl.PEM_cert_to_DER_cert((certificate_folder() / "ca.crt").read_text())
    board.exec(f"""context = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
context.load_verify_locations({authority!r})
def secure(name):
    return context.wrap_socket(dial(8883), server_hostname=name)
gc.collect()
free = gc.mem_free()""")
    assert run(site, board, f"link = secure({HOST_NAME!r}); print(greet(link))") == "[32, 2, 0, 0]"
    assert board.network.sessions[-1].tls.version() == "TLSv1.2"
    assert int(board.exec("gc.collect(); print(free - gc.mem_free())")) > 21_000
    with pytest.raises(BoardError, match="does not match"):
        run(site, board, "secure('other.test')")
