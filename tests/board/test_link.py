"""What the firmware's tests cannot show of the link: an ESP32's heap, and TLS on the Unix port."""

import socket
import sys
from types import SimpleNamespace

import pytest

from tests.edge.micropython.rig import Rig
from wellhead.cloud.server import certificates
from wellhead.edge.flash.examine import examine
from wellhead.edge.flash.target import PROBE, FlashError
from wellhead.edge.micropython import split_heap

FIRST_HEAP_BYTES = 56_000


def regions(*free):
    return [(size + 100, size, size, size) for size in free]


@pytest.mark.parametrize(
    ("free", "usable_kb"),
    [
        ((4, 14_000, 110_592), 112),  # with no radio
        ((4, 1200, 77_000), 112),  # with Wi-Fi and TLS
        ((4, 1200, 60_000), 56),  # doubling would leave the radio nothing
        ((90_000, 4_100_000), 4096),  # with PSRAM
    ],
)
def test_an_esp32_is_given_the_heap_that_leaves_the_system_its_share(free, usable_kb):
    usable = split_heap.usable_bytes(FIRST_HEAP_BYTES + max(free), regions(*free))
    assert usable / 1000 == pytest.approx(usable_kb, rel=0.01)


def test_flash_judges_an_esp32_by_that_heap():
    def board(free):
        reported = FIRST_HEAP_BYTES + free
        answers = {
            PROBE: f'["micropython", [1, 25, 0], 11014, "esp32", "An ESP32", {reported}, 4]',
            'WLAN"))': "True",
            "measure(": f"I (12) wifi: on\n[{reported}, 0, {[list(*regions(free))]}]",
            "mem_info": "stack: 704 out of 15360",
        }
        return SimpleNamespace(
            run=lambda code: next((said for part, said in answers.items() if part in code), "")
        )

    settings = {"link": {"via": "wifi"}, "ca": None}
    assert examine(board(105_000), settings).heap_bytes == 112_000
    with pytest.raises(FlashError, match="heap of 56 KB beside Wi-Fi, and the agent needs 112 KB"):
        examine(board(60_000), settings)


def test_an_esp32_whose_heap_has_starved_its_link_for_two_minutes_restarts(monkeypatch):
    chip = SimpleNamespace(heap=FIRST_HEAP_BYTES, free=77_000)
    collector = SimpleNamespace(
        collect=lambda: None,
        mem_alloc=lambda: 50_000,
        mem_free=lambda: chip.heap + chip.free - 50_000,
    )
    monkeypatch.setattr(split_heap, "gc", collector)
    esp32 = SimpleNamespace(idf_heap_info=lambda _: regions(chip.free))
    monkeypatch.setitem(sys.modules, "esp32", esp32)
    heap, link = split_heap.SplitHeap(), SimpleNamespace(is_connected=False)
    assert (heap.size_bytes, heap.free_bytes()) == (112_000, 62_000)
    chip.heap, chip.free = 112_000, 19_600
    assert not heap.is_overgrown(500_000, link)
    chip.heap, chip.free, link.is_connected = 131_000, 4, True
    assert heap.is_overgrown(900_000, link)
    link.is_connected = False
    assert heap.is_overgrown(1_019_000, link)
    with pytest.raises(OSError, match="taken the memory that the link needs"):
        heap.is_overgrown(1_022_000, link)


def test_a_broker_that_hangs_up_in_the_handshake_is_tried_again(micropython, mosquitto, tmp_path):
    certificates.issue(tmp_path, ["localhost"])
    with socket.create_server(("127.0.0.1", 0)) as server, Rig(mosquitto, tmp_path) as rig:
        server.settimeout(30)
        broker = f"mqtts://localhost:{server.getsockname()[1]}"
        rig.start_agent('ca = "ca.crt"\n', "--engine", "micropython", broker=broker)
        for _ in range(3):
            with server.accept()[0] as link:
                assert link.recv(4096)[:1] == b"\x16"  # a handshake's record
        assert rig.log().count("the connection was lost") == 1
