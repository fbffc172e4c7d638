"""A board's packed blocks, through a real broker and aggregator to the screen."""

import json
import math
import threading
import time

import cbor2
import paho.mqtt.client as mqtt
import pytest
from playwright.sync_api import expect

from tests.cloud.web.floor import TABLET, card, press
from tests.end_to_end.plant import until
from tests.protocol.test_blocks import float32, message
from wellhead.protocol import blocks, envelope, topics

HUM = [round(2000 + 1000 * math.sin(2 * math.pi * i / 100)) for i in range(500)]
FORM = {"topic": "live/lathe", "scale": float32(0.001), "offset": -2.0}
STREAMS = {"vibration": {"fields": ["value"], "units": {}}}


class Board(threading.Thread):
    """Sends what a board would for 10 kHz `every 50ms`, and keeps the arrays that come of it."""

    def __init__(self, floor):
        super().__init__()
        self.key = bytes.fromhex(floor.enroll("lathe")["key"])
        self.block_key, self.form, self.arrays = self.key, FORM, []
        self.stopping = threading.Event()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _, __, heard: self.arrays.append(heard.payload)
        self.client.connect("127.0.0.1", floor.port)
        self.client.subscribe("live/lathe")

    def run(self):
        self.client.loop_start()
        up, packed = topics.up("lathe"), topics.blocks("lathe")
        beat = {"type": "heartbeat", "boot": 1, "every": 5000, "generation": 0, "backlog": 0}
        beat |= {"streams": STREAMS, "plans": {}, "counters": {}}
        start_ms, tick = int(time.time() * 1000), 0
        while not self.stopping.wait((start_ms + tick) / 1000 - time.time()):
            if tick % 500 == 0:
                self.client.publish(up, envelope.seal(self.key, up, beat | {"tick": tick}))
            block = message(HUM, tick=tick, start=(start_ms + tick) * 1000, **self.form)
            self.client.publish(packed, envelope.seal(self.block_key, packed, block))
            tick += 50
        self.client.disconnect()
        self.client.loop_stop()


@pytest.fixture
def board(floor):
    floor.push("p", 'detail = vibration |> publish "live/{device}" every 50ms')
    made = Board(floor)
    made.start()
    yield made
    made.stopping.set()
    made.join()


def test_blocks_are_drawn_once_by_either_way(board, visitors):
    rows = json.loads(until(lambda: board.arrays, "an array")[0])
    assert [row["value"] for row in rows] == [(sample - 2000) / 1000 for sample in HUM]

    tablet = visitors.open("/machine/lathe", "view", TABLET)
    detail = card(tablet, "detail")
    expect(detail).to_contain_text("Read through the aggregator")
    expect(detail.locator(".badge")).to_have_text("live · 10 kHz")
    expect(detail.locator(".range")).to_have_text("-1 to 1")

    tablet.evaluate("location.hash = '#/more'")
    press(tablet, "Read from the broker")
    tablet.evaluate("location.hash = '#/machine/lathe'")
    expect(detail).to_contain_text("Read straight from the broker")
    heard = len(board.arrays)
    until(lambda: len(board.arrays) > heard + 10, "more arrays")
    expect(detail.locator(".badge")).to_have_text("live · 10 kHz")  # twice would be 20

    # The aggregator refuses these, so only the blocks themselves can reach the tablet.
    board.block_key = bytes(32)
    board.form = FORM | {"offset": 3.0}
    expect(detail.locator(".range")).to_have_text("4 to 6")
    expect(detail.locator(".badge")).to_have_text("live · 10 kHz")
    board.form = FORM | {"period": 0}
    expect(detail).to_contain_text("from this device could not be read")


def test_the_app_unpacks_as_the_aggregator_does(visitors):
    page = visitors.open("/more", "view")
    expect(page.get_by_role("button", name="Read from the broker")).to_be_visible()
    good = [
        message([0, 65535], scale=-0.5, offset=-70_000, later={"keys": [None, True]}),
        message([7, 2**32 - 1], width=4, field="größe", period=37, scale=float32(1e-3)),
    ]
    bad = [message(samples=b"abc"), message(field="ts"), message(scale="1"), [1], "text"]
    payloads = [b"\1\0" + cbor2.dumps(each, canonical=True) + bytes(32) for each in good + bad]
    payloads += [payloads[0][:-1], b"", b"\1\0\x9b" + b"\xff" * 50]
    found = page.evaluate(
        """async (payloads) => {
            const {unpack} = await import("./app/live/blocks.js");
            return payloads.map((bytes) => unpack(Uint8Array.from(bytes), "a"));
        }""",
        [list(payload) for payload in payloads],
    )
    assert found[2:] == [None] * 8
    for ours, said in zip(found, good, strict=False):
        theirs = json.loads(blocks.read_block(said).to_json("a"))
        assert ours["rows"] == [pytest.approx(row) for row in theirs]
        assert [row["ts"] for row in ours["rows"]] == [row["ts"] for row in theirs]


def test_a_block_and_its_array_count_once_in_either_order(visitors):
    page = visitors.open("/more", "view")
    expect(page.get_by_role("button", name="Read from the broker")).to_be_visible()
    # Each is a time and whether it is the block. At 3 the block is lost, and at 4 the array.
    heard = [[1, True], [2, False], [1, False], [2, True], [3, False], [4, True], [3, False]]
    dropped = page.evaluate(
        """async (heard) => {
            const twins = new (await import("./app/live/blocks.js")).Twins();
            return heard.map(([ts, isBlock]) => twins.isSecond("t", [{ts, v: 1}], isBlock));
        }""",
        heard,
    )
    assert dropped == [False, False, True, True, False, False, False]
