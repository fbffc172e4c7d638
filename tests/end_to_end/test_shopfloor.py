"""The main job: three presses on real recordings, an alarm, a visit, and detail on lease."""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest

from tests.end_to_end.plant import free_port, until

POLICY = Path(__file__).parents[2] / "examples" / "shopfloor.policy"
PRESSES = ("press-1", "press-2", "press-3")
FAILING = "press-2"
HEALTHY_RMS, FAILING_RMS = 0.075, 0.672
FRESH_S, LEASE_S = 3, 10
# The embedded broker dies with its aggregator. This one stands in, so the press can be heard.
BARE_BROKER = """
import asyncio, collections, sys
from wellhead.cloud.server.broker import embedded_broker
from wellhead.cloud.server.rights import Rights
async def main():
    async with embedded_broker(int(sys.argv[1]), lambda *_: Rights(), collections.Counter()):
        await asyncio.Event().wait()
asyncio.run(main())
"""


def replay(files, loop):
    return f"""
[streams.vibration]
driver = "replay"
file = {json.dumps([str(file) for file in files])}
rate = 20000
loop = {json.dumps(loop)}
"""


def detail(heard, since=0):
    return [
        event
        for at, topic, payload in list(heard)
        if topic.startswith("live/") and at >= since
        for event in json.loads(payload)
    ]


def count_detail(heard, since=0):
    """Without parsing, which in a polling loop would take the CPU from the presses."""
    return sum(p.count(b"{") for at, t, p in list(heard) if t.startswith("live/") and at >= since)


def last_heard(heard, prefix, suffix=""):
    return max(
        (at for at, t, _ in list(heard) if t.startswith(prefix) and t.endswith(suffix)), default=0
    )


def has_stopped(heard):
    """No detail for a second in which the press could be heard."""
    return last_heard(heard, "wellhead/up/", FAILING) > last_heard(heard, "live/") + 1


def on_lease(plant):
    return {d["device"] for d in plant.get("devices") if d["policies"]["shopfloor"]["leases"]}


def check_in(plant, device):
    plant.http.post("/api/streams/operator", json={"device": device}).raise_for_status()
    return time.time()


@pytest.mark.parametrize(("broker", "on_board"), [("embedded", "press-1"), ("mosquitto", FAILING)])
def test_the_shop_floor(plant, recordings, micropython, request, broker, on_board):
    options = []
    if broker == "mosquitto":
        port = free_port()
        plant.mosquitto(request.getfixturevalue("mosquitto"), port)
        options = ["--broker", f"mqtt://127.0.0.1:{port}"]
    plant.serve(*options)
    port = int(plant.get("status")["broker"].rpartition(":")[2])
    heard = plant.listen(port, "live/#", "wellhead/up/#", "wellhead/blocks/#")

    # The policy is pushed to three presses. One runs on MicroPython, and one starts to fail.
    healthy, failing = (recordings / "bearing" / f"{n}.tsv" for n in ("healthy", "failing"))
    for press in PRESSES:
        wears_out = press == FAILING
        stream = replay([healthy] * 3 + [failing] * 200 * wears_out, loop=not wears_out)
        engine = "micropython" if press == on_board else "python"
        # Detail from so small a heap is timed in tests/firmware, on an emulated clock.
        heap = "240K" if press == on_board and not wears_out else None
        plant.agent(press, stream, "kind=press", engine=engine, heap=heap)
    until(
        lambda: all(d["online"] and d["streams"] for d in plant.get("devices")), "the presses", 90
    )
    [pushed] = plant.json("push", str(POLICY))
    assert {d["device"]: d["state"] for d in pushed["devices"]} == dict.fromkeys(PRESSES, "running")
    assert [d["device"] for d in plant.json("devices") if d["engine"] == "micropython"] == [
        on_board
    ]

    # Trends and the alarm are stored.
    until(lambda: any(row["active"] for row in plant.rows("shopfloor", "shaking")), "the alarm")
    assert detail(heard) == []

    # An operator checks in. Only the press that is shaking sends its detail.
    plant.json("send", "operator", json.dumps({"device": "press-1"}))
    until(lambda: check_in(plant, FAILING) and count_detail(heard), "the detail")
    for _ in range(3):
        time.sleep(1)  # the tablet's own pace
        left_at = check_in(plant, FAILING)
    assert on_lease(plant) == {FAILING}

    # The detail stops when the operator leaves: by recall, long before the lease would run out.
    until(lambda: not on_lease(plant), "the recall")
    assert FRESH_S - 0.5 < time.time() - left_at < LEASE_S - 2
    until(lambda: has_stopped(heard), "the detail to stop")
    visit = detail(heard)
    assert {topic for _, topic, _ in heard if topic.startswith("live/")} == {f"live/{FAILING}"}
    assert {event["device"] for event in visit} == {FAILING}
    steps_us = [round((b["ts"] - a["ts"]) * 1000) for a, b in pairwise(visit)]
    assert len(visit) > 1000 and min(steps_us) == 100  # 10 kHz
    assert is_cut_from(visit, failing)
    # A board that gets too little of a core skips samples, and must count each. Whether it keeps
    # up is timed in tests/firmware, on an emulated clock.
    skipped = sum(steps_us) // 100 - len(steps_us)
    assert on_board == FAILING or skipped == 0
    until(
        lambda: plant.get(f"devices/{FAILING}")["counters"].get("publish_stale", 0) >= skipped,
        f"the count of {skipped} skipped samples",
    )

    # It also stops when the aggregator is killed, though nobody recalls it.
    second_visit = check_in(plant, FAILING)
    until(lambda: count_detail(heard, second_visit), "the second visit's detail")
    plant.kill(plant.server)
    killed_at = time.time()
    stand_in = None
    if broker == "embedded":
        stand_in = plant.start("broker", sys.executable, "-c", BARE_BROKER, str(port))
    # A Pi's goes straight to the tablet's topic. A board's is packed, with nobody to unpack it now.
    sent_to = "wellhead/blocks/" if on_board == FAILING else "live/"
    until(lambda: last_heard(heard, sent_to, FAILING) > killed_at + 1, "detail on the lease")
    ran_out_at = killed_at + LEASE_S + 1
    until(lambda: last_heard(heard, "wellhead/up/", FAILING) > ran_out_at + 1, "the lease's end")
    assert last_heard(heard, ("live/", "wellhead/blocks/")) < ran_out_at

    # Through both visits and the outage, every trend is unbroken.
    if stand_in:
        plant.kill(stand_in)
    restarted_at = time.time()
    plant.serve(*options)
    recent = {"since": restarted_at * 1000}
    until(
        lambda: all(plant.rows("shopfloor", "trend", device=p, **recent) for p in PRESSES), "rows"
    )
    trends = plant.json("export", "shopfloor.trend")
    for press in PRESSES:
        trend = [row for row in trends if row["device"] == press][1:]  # the first second is partial
        assert {b["ts"] - a["ts"] for a, b in pairwise(trend)} == {1000}
        assert trend[0]["rms"] == pytest.approx(HEALTHY_RMS, rel=0.2)
        last_rms = FAILING_RMS if press == FAILING else HEALTHY_RMS
        assert trend[-1]["rms"] == pytest.approx(last_rms, rel=0.2)
    alarms = [(row["device"], row["active"]) for row in plant.json("export", "shopfloor.shaking")]
    assert sorted(alarms) == sorted([*((press, False) for press in PRESSES), (FAILING, True)])
    assert plant.get("gaps") == []
    assert detail(heard, restarted_at) == []


def is_cut_from(events, recording):
    """Whether these are the means of neighbours at half the rate, from anywhere in the loop."""
    samples = [float(line.split()[0]) for line in recording.read_text().splitlines()]
    means = [(a + b) / 2 for a, b in zip(samples, samples[2:] + samples[:2], strict=True)]
    slots = [(round((event["ts"] - events[0]["ts"]) * 20), event["value"]) for event in events]
    return any(
        all(abs(value - means[(start + slot) % len(means)]) < 1e-9 for slot, value in slots)
        for start in range(len(means))
    )
