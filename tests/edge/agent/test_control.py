"""Plans, values, leases and publishing; and messages that must change nothing."""

from itertools import pairwise

import pytest

from tests.edge.agent.bench import DEVICE, KEY, SHOPFLOOR, Bench, planned
from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.protocol import envelope, topics

ALL = "r = tick |> store"


def vibration():
    return {"vibration": Counter(20_000)}


def lend(bench, fields, activation=1):
    gate = fields["plan"]["gates"][0]["id"]
    return bench.send("leases", policy="p", leases={gate: activation} if activation else {})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("r = other |> store", "no stream `other`"),
        ("r = tick at 1kHz |> store", "1000 Hz; its driver gives 100 Hz"),
        ("r = tick |> filter speed > 1 |> store", "no field `speed`"),
        ("r = tick |> window 50000 every 1 {m: median(value)} |> store", "may need"),
    ],
)
def test_a_refused_plan_leaves_the_old_one_running(text, reason):
    bench = Bench(heap=240_000)
    old = bench.push(ALL)
    bench.push(text)
    bench.run(1000)
    assert reason in bench.status()["refused"]["reason"]
    assert bench.status()["digest"] == old["plan"]["digest"]
    assert bench.column()[:80] == list(range(80))


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"pieces": [{"stages": [{"op": "os.system"}]}]},
        {"streams": {"tick": 3}},
        {"outputs": [{"kind": "publish", "topic": ["wellhead/down/x"]}]},
        {"outputs": [{"kind": "actuate", "name": "relay"}]},
    ],
)
def test_a_malformed_plan_is_refused(change):
    bench = Bench()
    fields = bench.push(ALL)
    bench.send("plan", **fields | {"plan": fields["plan"] | change})
    bench.run(500)
    assert bench.status()["refused"]["generation"] == 2
    assert bench.status()["generation"] == 1 and len(bench.column()) > 30


def test_values_change_with_the_state_kept_and_survive_a_restart():
    text = "param k = 1\nr = tick |> window all {n: count()} |> map {n, k: k} |> store"
    bench = Bench()
    digest = bench.push(text)["plan"]["digest"]
    bench.send("values", policy="p", digest=digest, values=planned(text, k=7)["values"])
    bench.run(500)
    bench.start()
    bench.run(500)
    assert bench.column("n") == list(range(1, len(bench.results) + 1))
    assert bench.column("k")[0] == 1 and set(bench.column("k")[5:]) == {7}
    assert bench.status()["generation"] == 2


def test_the_same_plan_a_hundred_times_is_written_once():
    bench = Bench(heap=240_000)
    fields = bench.push(ALL)
    bench.start()
    for _ in range(100):
        bench.send("plan", **fields)
        bench.run(20)
    assert len(bench.writes) == 1 and bench.status()["generation"] == 101


def test_a_removed_policy_is_not_brought_back_by_a_replay():
    bench = Bench()
    captured = bench.send("plan", **planned(ALL))
    bench.run(3000)
    bench.send("remove", policy="p")
    for _ in range(2):
        bench.deliver(captured)
        bench.run(500)
        assert bench.heartbeat["plans"] == {}
        bench.start()
    assert not any(name.startswith(("plan", "state")) for name in bench.disk)


def test_bad_messages_are_counted_and_change_nothing():
    bench = Bench(heap=240_000)
    bench.push(ALL)
    down = topics.down(DEVICE)
    good = bench.seal("remove", bench.now_us, policy="p")
    header = {"boot": bench.boot, "tick": bench.tick, "now": bench.now_us}
    bench.agent.receive(topics.down("press-2"), good, bench.ticks)
    bench.deliver(good[:9] + bytes([good[9] ^ 1]) + good[10:])
    bench.deliver(b"")
    bench.deliver(bytes(65_536))
    bench.deliver(envelope.seal(KEY, down, header | {"type": "remove"}))
    bench.deliver(envelope.seal(KEY, down, header | {"type": "from the future"}))
    bench.send("remove", policy="p", key=bytes(32))
    bench.send("remove", policy="p", boot=99)
    bench.send("remove", policy="p", tick=bench.ticks + 1)
    bench.send("remove", policy="p", generation=1)
    bench.deliver(bench.send("flush", until=0))
    bench.run(5100)
    refused = {k[8:]: n for k, n in bench.heartbeat["counters"].items() if k[:8] == "refused_"}
    assert refused == {
        **dict.fromkeys(["foreign", "oversize", "unknown", "superseded", "replayed"], 1),
        **dict.fromkeys(["signature", "malformed", "stale"], 2),
    }
    assert bench.column()[:450] == list(range(450))


def test_a_failing_policy_stops_alone():
    bench = Bench()
    bench.push(ALL)
    fields = bench.push(ALL, "q")
    bench.agent.policies["q"].engine.advance = lambda *_: 1 / 0
    bench.run(1000)
    assert "ZeroDivisionError" in bench.status("q")["failed"]
    assert [gap.reason for gap in bench.gaps] == ["failed"]
    assert bench.column()[:80] == list(range(80))
    bench.send("plan", **fields)
    bench.run(500)
    assert "failed" not in bench.status("q") and bench.column(policy="q")[-1] > 100


def test_a_failing_driver_is_reported_and_started_again():
    class Flaky(Counter):
        def take(self, *arguments):
            if 1000 < bench.ticks < 2000:
                raise OSError("no reply")
            return super().take(*arguments)

    bench = Bench(lambda: {"tick": Flaky(100), "other": Counter(100)})
    bench.push(ALL)
    bench.push("r = other |> store", "q")
    bench.run(2000)
    assert "no reply" in bench.heartbeat["streams"]["tick"]["fault"]
    bench.run(5000)
    assert "fault" not in bench.heartbeat["streams"]["tick"]
    assert [gap.reason for gap in bench.gaps] == ["sensor", "sensor"]  # opened, then closed
    assert bench.column(policy="q")[:650] == list(range(650))


def test_two_streams_reach_a_policy_in_time_order():
    bench = Bench(lambda: {"a": Counter(1000), "b": Counter(300)})
    bench.push("r = a |> merge b |> window 10ms {n: count()} |> store")
    bench.run(2000, step_ms=100)
    assert set(bench.column("n")[1:]) == {13}


def test_a_lease_ends_by_itself_and_a_replay_does_not_extend_it():
    bench = Bench(vibration)
    fields = bench.push(SHOPFLOOR.replace("3s) {", "3s) lease 1s {"))
    captured = lend(bench, fields)
    for _ in range(8):
        bench.run(250)
        bench.deliver(captured)
    times = [row["ts"] for _, rows in bench.published for row in rows]
    assert 950 <= times[-1] - times[0] <= 1000
    assert {round(b - a, 2) for a, b in pairwise(times)} == {0.1}
    assert {len(rows) for _, rows in bench.published[1:-1]} == {500}
    assert {topic for topic, _ in bench.published} == {"live/press-1"}
    assert bench.status()["leases"] == {} and bench.agent.counters["leases_expired"] == 1


def test_a_recall_stops_at_once_and_an_earlier_lease_cannot_undo_it():
    bench = Bench(vibration)
    fields = bench.push(SHOPFLOOR)
    earlier = bench.seal(
        "leases", bench.now_us, policy="p", leases={fields["plan"]["gates"][0]["id"]: 1}
    )
    bench.run(10)
    lend(bench, fields)
    bench.run(200)
    lend(bench, fields, None)
    bench.deliver(earlier)
    bench.run(1000)
    assert sum(len(rows) for _, rows in bench.published) == 1999


@pytest.mark.parametrize("slow", ["1kHz", "3kHz", "400Hz"])
def test_what_a_slow_rule_passes_does_not_depend_on_a_faster_one(slow):
    text = f"stream go = posted\nr = vibration at {slow} |> store\n"
    text += 'while fresh(go, 1s) {\n f = vibration at 2500Hz |> publish "live/x" every 50ms\n}'
    runs = []
    for activation in (None, 1):
        bench = Bench(vibration)
        fields = bench.push(text)
        lend(bench, fields, activation)
        bench.run(1000)
        assert bool(bench.published) == bool(activation)
        runs.append(bench.results)
    assert len(runs[0]) > 300 and runs[0] == runs[1][: len(runs[0])]


def test_only_as_many_samples_are_taken_as_the_fastest_rule_asks():
    taken = []

    class Watched(Counter):
        def take(self, field, number, count, stride):
            taken.append(count)
            return super().take(field, number, count, stride)

    bench = Bench(lambda: {"vibration": Watched(20_000)})
    fields = bench.push(SHOPFLOOR)
    for activation, expected in ((None, 1000), (1, 10_000), (None, 1000)):
        lend(bench, fields, activation)
        taken.clear()
        bench.run(1000)
        assert sum(taken) == expected


def test_nothing_published_is_kept_through_an_outage():
    bench = Bench()
    bench.push('r = tick |> publish "live/{device}"')
    bench.agent.disconnect()
    bench.published.clear()
    bench.run(1000)
    bench.agent.connect()
    back_ms = bench.now_us / 1000
    bench.run(100)
    assert [row["ts"] > back_ms for _, row in bench.published] == [True] * 10
    assert bench.agent.counters["publish_offline"] == 100


def test_a_value_cannot_steer_a_topic_under_wellhead():
    bench = Bench()
    bench.push('r = tick |> set {to: "wellhead"} |> publish "{to}/down/x"')
    assert bench.published == [] and bench.agent.counters["publish_forbidden"] == 3


def test_a_question_gets_an_answer():
    bench = Bench()
    bench.push('r = tick |> filter value + "x" > 1 |> store')
    bench.send("ask", id=5, question="counters", policy="p")
    bench.run(10)
    assert bench.last["id"] == 5 and sum(bench.last["answer"].values()) > 0
