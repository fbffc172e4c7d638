"""Every kind of message, in both directions, in each form that one without the key can make."""

from contextlib import closing

import pytest

from tests.cloud.aggregator.site import Site
from tests.edge.agent.bench import DEVICE, KEY, Bench, planned
from wellhead.protocol import envelope, topics


def forgeries(good, key, topic, other_key, other_topics):
    message = envelope.unseal(key, topic, good)
    yield from (good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good)))
    yield from (good[:length] for length in range(len(good)))
    yield good + b"\0"
    yield good[:-32] + bytes(32)
    yield good[2:-32]
    yield envelope.seal(other_key, topic, message)
    yield from (envelope.seal(key, other, message) for other in other_topics)


@pytest.mark.parametrize("kind", ["frame", "heartbeat", "will"])
def test_up(tmp_path, kind):
    with closing(Site(tmp_path)) as site:
        device, other = site.join("a"), site.join("b")
        site.run("raw = s |> store")
        beat = {"every": 5000, "generation": 9, "counters": {}, "streams": {}, "plans": {}}
        fields = {"frame": device.make_frame(1), "heartbeat": beat, "will": {}}[kind]
        good = device.sealed(kind, **fields)

        def state():
            site.wait(2000 if kind == "will" else 0)  # a will takes effect after a grace
            shown = [site.view(name) | {"refused": None} for name in "ab"]
            return site.aggregator.state.counters["frames"], site.values("raw"), shown

        before = state()
        device.inbox.clear()
        wrong = [topics.up("b"), topics.down("a")]
        sent = [
            device.send(bad)
            for bad in forgeries(good, device.key, topics.up("a"), other.key, wrong)
        ]
        other.send(good)
        assert state() == before and not device.inbox
        assert sum(site.view("a")["refused"].values()) == len(sent)
        device.send(good)
        after = state()
        assert after != before
        device.send(good)
        assert state() == after


@pytest.mark.parametrize("kind", ["plan", "values", "remove"])
@pytest.mark.parametrize("heap", [None, 240_000])
def test_down(kind, heap):
    text = "param k = 1\nout = tick |> map {value: value * k} |> store"
    bench = Bench(heap=heap)
    digest = bench.push(text)["plan"]["digest"]
    fields = {
        "plan": planned("other = tick |> store"),
        "values": {"policy": "p", "digest": digest, "values": planned(text, k=2)["values"]},
        "remove": {"policy": "p"},
    }[kind]
    good = bench.seal(kind, bench.now_us, **fields)

    def state():
        bench.run(20)
        policy = bench.agent.policies["p"]
        kept = {
            name: data for name, data in bench.disk.items() if name.startswith(("plan", "values"))
        }
        return policy.digest, policy.generation, kept

    before = state()
    wrong = [topics.down("press-2"), topics.up(DEVICE)]
    sent = [
        bench.deliver(bad) for bad in forgeries(good, KEY, topics.down(DEVICE), bytes(32), wrong)
    ]
    assert state() == before
    assert sum(n for name, n in bench.agent.counters.items() if "refused" in name) == len(sent)
    bench.deliver(good)
    assert state() != before
    bench.push("later = tick |> filter value > 1 |> store")
    after = state()
    bench.deliver(good)
    assert state() == after
    bench.start()
    bench.deliver(good)
    assert state() == after
