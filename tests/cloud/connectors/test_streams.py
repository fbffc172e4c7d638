"""Streams from real brokers and a real web server."""

import itertools
from contextlib import closing
from functools import partial

import paho.mqtt.publish

from tests.cloud.connectors.rig import Live
from tests.cloud.connectors.test_messages import metric
from tests.end_to_end.plant import free_port, until
from wellhead.cloud.aggregator.outside.sparkplug import REBIRTH

POLICY = """
stream m = mqtt("live/+/state")
stream wide = mqtt("live/#")
stream ask = posted
r = m |> store
everything = wide |> store
seen = ask |> map {value: m.value} |> store
"""


def publish(port, topic, *payloads, retain=False, token=None):
    messages = [(topic, payload, 1, retain) for payload in payloads]
    paho.mqtt.publish.multiple(
        messages, "127.0.0.1", port, auth=token and {"username": "test", "password": token}
    )


def values(rows):
    return [row.get("value") for row in rows]


def test_retained_and_missed_messages_over_restarts_of_both_sides(live, plant, mosquitto):
    broker = plant.mosquitto(mosquitto, port := free_port())
    publish(port, "live/küche/state", "pressed", retain=True)
    live.start(f'broker = "mqtt://127.0.0.1:{port}"')
    live.push(POLICY)
    until(lambda: live.source("m")["counters"] == {"retained": 1}, "the retained message")
    for missed in "21 °C", "22 °C":
        live.close()
        publish(port, "live/b/state", missed)
        live.start()
    publish(port, "live/b/state", "x" * (1 << 20) + "x", "last")
    assert values(live.rows("r", 3)) == ["21 °C", "22 °C", "last"]
    assert values(live.rows("everything", 3)) == ["21 °C", "22 °C", "last"]
    live.send("ask", {"device": "küche"})
    assert values(live.rows("seen", 1)) == ["pressed"]
    assert live.source("m")["counters"]["skipped: over 1 MiB"] == 1

    plant.kill(broker)
    until(lambda: live.source("m")["state"] == "failing", "the loss to show")
    [row] = live.http.get("/api/policies/p/rules/r/latest").json()
    assert row["_stale_reason"].startswith("source failing: m")
    plant.mosquitto(mosquitto, port)
    until(lambda: live.source("m")["state"] == "ok", "the new subscription")
    publish(port, "live/b/state", "again")
    assert values(live.rows("r", 4))[3:] == ["again"]
    assert live.source("m")["counters"]["gaps: the broker lost the session"] == 1


def test_what_overflows_the_brokers_queue_is_counted(live, plant, mosquitto):
    plant.mosquitto(mosquitto, port := free_port())
    live.start(f'broker = "mqtt://127.0.0.1:{port}"')
    live.push('stream m = mqtt("live/+")\nr = m |> store')
    live.close()
    publish(port, "live/a", *range(1200))
    live.start()
    live.rows("r", 1000)
    publish(port, "live/a", "last")
    until(lambda: values(live.rows("r"))[-1] == "last", "the last message")
    assert live.source("m")["counters"] == {
        "events": 1001,
        "dropped by the broker, going by its packet ids": 200,
    }


def test_kill_9_in_a_burst_loses_and_doubles_nothing(plant, mosquitto):
    plant.mosquitto(mosquitto, port := free_port())
    plant.serve("--broker", f"mqtt://127.0.0.1:{port}")
    (plant.path / "p.policy").write_text('stream m = mqtt("live/+")\nr = m |> store')
    [pushed] = plant.json("push", "p.policy")
    assert [source["state"] for source in pushed["sources"]] == ["ok"]
    publish(port, "live/a", *range(900))
    plant.kill(plant.server)
    publish(port, "live/a", *range(900, 950))
    plant.serve("--broker", f"mqtt://127.0.0.1:{port}")
    until(lambda: 949 in values(plant.rows("p", "r")), "the last message")
    assert values(plant.rows("p", "r")) == list(range(950))


def test_the_embedded_broker_and_a_sparkplug_rebirth(live, plant):
    live.start('allow_topics = ["spBv1.0/"]')
    port, token = live.running.context.broker.port, live.folder.admin_token()
    say = partial(publish, port, token=token)
    say("live/a/state", "old", retain=True)
    live.push(POLICY + 'stream s = mqtt("spBv1.0/g/NDATA/+")\nplc = s |> store')
    commands = plant.listen(port, "spBv1.0/g/NCMD/#", token=token)
    say("live/a/state", "new", retain=True)
    say("spBv1.0/g/NDATA/gw", metric(alias=1, value=4))
    until(lambda: ("spBv1.0/g/NCMD/gw", REBIRTH) in [c[1:] for c in commands], "the command")
    say("spBv1.0/g/NBIRTH/gw", metric("value", 1, 4))
    say("spBv1.0/g/NDATA/gw", metric(alias=1, value=5))
    assert values(live.rows("plc", 1)) == [5]
    assert values(live.rows("r", 1)) == ["new"]


def test_a_broker_that_does_not_know_mqtt_5(live, tmp_path_factory):
    with closing(Live(tmp_path_factory.mktemp("other"))) as other:
        other.start()
        broker = other.running.context.broker
        token = other.folder.admin_token()
        live.start(f'broker = "mqtt://test:{token}@127.0.0.1:{broker.port}"')
        live.push(POLICY)
        publish(broker.port, "live/a/state", 1, token=token)
        assert values(live.rows("r", 1)) == [1]
        live.close()


def test_an_http_stream_goes_on_after_failures_and_ends_with_its_policy(live, web):
    numbers = itertools.count()
    web.answer = lambda _: (500, b"") if (n := next(numbers)) == 1 else [{"device": "a", "n": n}]
    live.start(f'allow_hosts = ["{web.host}"]')
    live.push(f'stream m = http("{web.url}/") every 100ms\nr = m |> store')
    assert [(row["device"], row["n"]) for row in live.rows("r", 3)[:3]] == [
        ("a", 0),
        ("a", 2),
        ("a", 3),
    ]
    source = live.source("m")
    assert (source["state"], source["failures"]) == ("ok", 1) and "HTTP 500" in source["error"]
    live.http.delete("/api/policies/p")
    live.push(f'stream m = http("{web.url}/other") every 100ms\nr = m |> store', "q")
    live.rows("r", 4, "q")
    assert [request.path for request in web.requests[-3:]] == ["/other"] * 3
