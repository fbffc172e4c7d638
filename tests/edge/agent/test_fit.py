"""Plans that a device cannot hold or sample, questions about a rule, and a change of key."""

import re

from tests.edge.agent import bench as wire
from tests.edge.agent.bench import Bench, planned
from wellhead.edge.engine.lowering import lower


def test_a_param_cannot_raise_a_rate_past_the_driver():
    text = "param fast = 50Hz\nr = tick at fast |> store"
    bench = Bench()
    digest = bench.push(text)["plan"]["digest"]
    bench.send("values", policy="p", digest=digest, values=planned(text, fast=200)["values"])
    bench.run(500)
    reason = bench.status()["refused"]["reason"]
    assert reason == "`r` asks `tick` for 200 Hz; its driver gives 100 Hz"
    assert bench.column()[:4] == [0, 2, 4, 6]


def test_a_pi_refuses_a_window_that_cannot_fit_but_not_one_that_may():
    bench = Bench(plans_bytes=1 << 20)
    bench.push("r = tick |> by value |> window 1h every 1 {m: median(value)} |> store")
    assert "refused" not in bench.status()
    bench.push("r = tick |> window 500000 every 1 {m: median(value)} |> store")
    assert re.search(r"need \d{7,} bytes; .* has 1048576", bench.status()["refused"]["reason"])


def test_why_counts_while_it_is_asked_and_changes_no_result():
    bench = Bench(heap=1 << 20)
    plan = bench.push("r = tick |> filter value % 2 == 0 |> window all {n: count()} |> store")
    probed = lower(plan["plan"], {}, False, "r")
    answers = []
    bench.hear = lambda *heard: (Bench.hear(bench, *heard), answers.append(bench.last))[0]
    for number, rule in enumerate(["r", "r", "other"]):
        bench.send("ask", id=number, question="why", policy="p", rule=rule, plan=probed)
        bench.run(1000)
    first, second, third = [heard["answer"] for heard in answers if heard["type"] == "answer"]
    counts = {probe["op"]: probe["count"] for probe in second["report"]["probes"]}
    assert (first["watched"], second["watched"]) == (0, 1000)
    assert (counts["filter"], counts["end"]) == (100, 50)
    assert third == {"error": "no part of the rule runs on this device"}
    bench.run(30_000, step_ms=100)
    assert bench.agent.policies["p"].engine.tracer is None
    assert bench.column("n") == list(range(1, len(bench.results) + 1))


def test_a_new_key_keeps_the_plans_and_the_outbox(monkeypatch):
    bench = Bench()
    bench.push("r = tick |> window all {n: count()} |> store")
    bench.agent.disconnect()
    bench.run(1000)
    old = wire.KEY
    bench.settings.key = new = bytes(32)
    monkeypatch.setattr(wire, "KEY", new)
    monkeypatch.setattr(wire.Peer.seal, "__defaults__", (new,))
    bench.start()
    bench.send("remove", policy="p", key=old)
    bench.run(1000)
    assert bench.column("n") == list(range(1, len(bench.results) + 1)) and len(bench.results) > 150
    assert bench.agent.counters["refused_signature"] == 1
