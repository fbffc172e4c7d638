"""The relay of live topics, with a stand-in for the broker's link."""

import asyncio
import json
from collections import Counter

from wellhead.cloud.api.web.relay import MAX_WAITING_BYTES, Relay


class Links:
    def __init__(self):
        self.open = []

    def __call__(self, filters, on_message, on_connection):
        self.publish, self.set_connected = on_message, on_connection
        return self

    async def run(self):
        self.open.append(self)
        self.set_connected(True)
        try:
            await asyncio.Event().wait()
        finally:
            self.open.pop()


async def read(watch):
    """The state, and the payloads that came with it."""
    blocks = (await anext(watch)).removesuffix("\n\n").split("\n\n")
    state, *messages = (json.loads(block.partition("\ndata: ")[2]) for block in blocks)
    return state, [message["payload"] for message in messages]


def test_a_slow_browser_loses_its_oldest_is_told_and_delays_nobody():
    async def story():
        links, counters = Links(), Counter()
        relay = Relay(links, counters)
        quick, slow = relay.watch(["live/a"]), relay.watch(["live/a"])
        await read(quick)
        joining = asyncio.ensure_future(read(slow))
        await asyncio.sleep(0)
        links.set_connected(True)
        await joining
        assert len(links.open) == 1

        sent = [f"{n:020000}" for n in range(200)]
        for payload in sent:
            links.publish("live/a", payload.encode())
            assert await read(quick) == ({"broker": True, "dropped": 0}, [payload])
        state, kept = await read(slow)
        assert MAX_WAITING_BYTES / 2 < len("".join(kept)) <= MAX_WAITING_BYTES
        assert kept == sent[state["dropped"] :]
        assert counters == {"not relayed: a browser is too slow": state["dropped"]}

        await slow.aclose()
        await asyncio.sleep(0)
        assert links.open
        await quick.aclose()
        await asyncio.sleep(0)
        assert not links.open

    asyncio.run(story())


def test_a_payload_cannot_pose_as_an_event_and_a_lost_broker_is_reported():
    async def story():
        links = Links()
        watch = Relay(links, Counter()).watch(["live/a"])
        await read(watch)
        forged = '1\n\nevent: state\ndata: {"broker": true}\r\n\r\n'
        links.publish("live/a", forged.encode() + b"\xff")
        links.set_connected(False)
        assert await read(watch) == ({"broker": False, "dropped": 0}, [forged + "\ufffd"])
        await watch.aclose()

    asyncio.run(story())
