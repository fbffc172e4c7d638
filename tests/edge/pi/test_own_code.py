"""A user's own functions and plug-ins, and what becomes of those that fail or hang."""

import threading
import time

import pytest

from tests.edge.agent.bench import planned
from tests.end_to_end.plant import until
from wellhead.cloud.language import compile_policy
from wellhead.edge.pi import courier, feed
from wellhead.edge.pi.threads import Threads
from wellhead.protocol import plugins

TICK = '[streams.tick]\ndriver = "counter"\nrate = 100\n'
CODE = """
import sys, threading
calls, written, release = [], [], threading.Event()

def read(trouble):
    calls.append(1)
    if len(calls) == 2:
        exec(trouble)
    return len(calls)

def odd():
    yield {"value": float("nan"), "big": 1 << 70, "text": "\\ud800", "device": "other", "ts": 1}
    yield None
    yield 5
    release.wait()

def none():
    return None

def write(value):
    if value == 1 and not calls:
        calls.append(1)
        raise OSError("jammed")
    written.append(value)
"""


def stream(site, function, more=""):
    (site.folder / "own.py").write_text(CODE)
    return f'[streams.s]\ndriver = "python"\nfunction = "own.py:{function}"\n{more}\n'


def module(site):
    return site.read(stream(site, "odd")).streams["s"]["function"].func.__globals__


@pytest.mark.parametrize(
    ("trouble", "fault"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("release.wait()", "it hung"),
        ("while True: pass", "it hung"),
    ],
)
def test_it_is_reported_and_restarted_while_the_others_go_on(site, trouble, fault):
    more = f'rate = 50\ntimeout = "400ms"\nargs.trouble = "{trouble}"'
    site.start(stream(site, "read", more) + TICK, "r = s |> map {n: value} |> store")
    site.send("plan", **planned("r = tick |> store", "q"))
    site.until(lambda: fault in site.fault() and site.column("n"))
    last_us = next(t for _, t, record in site.results if "n" in record)
    since_us = site.device.agent.sampler.drivers["s"].fault_since_us
    assert since_us == pytest.approx(last_us, abs=100_000)
    site.until(lambda: len(site.column("n")) > 2 and not site.fault() and site.gaps)
    module(site)["release"].set()
    assert site.column("n")[:2] == [1, 3] and site.gaps[0].reason == "sensor"
    ticks = site.column(policy="q")
    assert len(ticks) > 30 and ticks == list(range(len(ticks)))


def test_a_generator_may_yield_anything(site):
    site.start(stream(site, "odd"))
    assert site.records(2) == [{"value": None, "big": None, "text": "?"}, {"value": 5}]
    module(site)["release"].set()


def test_a_function_that_gives_none_is_not_said_to_hang(site, monkeypatch):
    monkeypatch.setattr("wellhead.edge.agent.health._SILENT_US", 100_000)
    site.start(stream(site, "none", "rate = 50"))
    site.until(lambda: site.fault() == "its function gives None")


def test_a_flood_is_bounded_counted_and_reported_as_a_gap(site, monkeypatch):
    monkeypatch.setattr(feed, "_QUEUED", 10)
    site.start(stream(site, "odd"))
    site.records(2)
    for number in range(25):
        site.device.agent.sampler.drivers["s"].put(feed.monotonic_us(), {"n": number})
    site.until(lambda: site.gaps and site.counters() == {"dropped": 15})
    assert site.column("n") == list(range(10))
    module(site)["release"].set()


def test_an_output_that_fails_is_tried_again_and_left_safe(site, monkeypatch):
    monkeypatch.setattr(courier, "_RETRY_S", 0.3)
    written = module(site)["written"]
    output = '[outputs.out]\ndriver = "python"\nfunction = "own.py:write"\nsafe = 0\n'
    site.start(TICK + output, "r = tick |> filter value > 5 |> actuate out = 1")
    site.until(lambda: 1 in written)
    site.close()
    assert written[-2:] == [1, 0] and module(site)["calls"] == [1]


def test_a_write_that_hangs_is_reported_and_cannot_undo_a_later_one(site):
    release, written = threading.Event(), []

    def send(value):
        if value == 1:
            try:
                release.wait()
            finally:  # as a write that was already on its way
                written.append(value)
        else:
            written.append(value)

    output = courier.Courier(send, {"safe": 0, "min_interval_ms": None}, patience_s=0.2)
    output.write(1)
    until(lambda: "hung" in (output.fault or ""), "the fault")
    output.write(0)
    until(lambda: written and not output.fault, "the safe value")
    release.set()
    until(lambda: 1 in written and written[-1] == 0, "the safe value again")
    assert output.close(time.monotonic() + 10)


def test_a_fault_that_lasts_until_the_agent_stops_is_still_a_gap(site):
    site.start(stream(site, "write", "rate = 1"))
    site.until(lambda: "TypeError" in site.fault())
    site.device.stop()
    site.device.save(site.device.unsaved())
    site.until(lambda: site.gaps)
    assert site.gaps[0].reason == "sensor"


def test_stuck_threads_do_not_pile_up(site):
    release, threads = module(site)["release"], Threads()
    for _ in range(3):
        threads.start(release.wait)
    with pytest.raises(OSError, match="hung 3 times"):
        threads.start(release.wait)
    release.set()


def test_a_plug_in_beside_the_device_file_and_counts_for_why(site):
    code = 'FUNCTIONS = {"twice": lambda x: 2 * x}\nON_DEVICE = ["twice"]\n'
    (site.folder / "doubling.py").write_text(code)
    site.start('plugins = ["doubling"]\n' + TICK, "r = tick |> filter value < 0 |> store")
    text = "r = tick |> map {n: twice(21)} |> store"
    plan = compile_policy(text, name="q", plugins=plugins.load(["doubling"])).device_plan
    site.send("plan", **planned("r = tick |> store", "q") | {"plan": plan})
    assert "twice" in str(plan) and site.records(9) == [{"n": 42}] * 9
    for _ in range(2):
        question = {"question": "why", "policy": "p", "rule": "r", "stop": True}
        probes = site.device.agent.inbox._answer(question)["report"]["probes"]
        assert [probe["count"] > 0 for probe in probes] == [True, False, False]
