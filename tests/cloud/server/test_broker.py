"""The embedded broker, as paho and a running aggregator find it."""

import json
from contextlib import closing

import pytest

from tests.cloud.connectors.rig import Live
from tests.cloud.operations.visitor import Visitor
from tests.end_to_end.plant import until
from wellhead.cloud.connectors import mqtt
from wellhead.cloud.server.logins import access_list
from wellhead.protocol import envelope, topics


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with closing(Live(tmp_path_factory.mktemp("data"))) as live:
        live.start('allow_topics = ["plant/"]\nread_topics = ["tele/#"]\n[home_assistant]')
        live.push('stream s = posted\nr = s |> publish "live/{device}" |> store')
        yield live


def visit(live, password, *filters, **options):
    login = {"broker": str(live.running.context.broker), "username": password and "someone"}
    return Visitor(login | {"password": password}, *filters, **options)


def token(live, role, **more):
    return live.http.post("/api/tokens", json={"name": role, "role": role, **more}).json()["token"]


def signed(live, device, **more):
    reply = live.http.post("/api/devices", json={"device": device, **more}).json()
    up = topics.up(device)
    return up, envelope.seal(bytes.fromhex(reply["key"]), up, {"type": "offline", "boot": 1})


def settle(visitor):
    """The broker answers in order, so all that it had for the visitor has then arrived."""
    visitor.replies.clear()
    visitor.client.subscribe("settled")
    visitor.wait(lambda: visitor.replies, "the answer")
    return [topic for topic, _ in visitor.heard]


def test_results_are_read_with_a_token_and_not_without(live):
    everything = "#", "wellhead/#", "wellhead/rows/#", "live/a", "wellhead/down/+", topics.down("a")
    viewer, stranger = visit(live, token(live, "view"), "#"), visit(live, None, *everything)
    agent = visit(live, None, *everything, will=signed(live, "curious"))
    live.send("s", {"device": "a", "n": 1})
    wanted = {"live/a", "wellhead/rows/p/r/a"}
    viewer.wait(lambda: wanted <= {topic for topic, _ in viewer.heard}, "the row")
    viewer.wait(lambda: any(topic.endswith("/config") for topic, _ in viewer.heard), "discovery")
    private = topics.down("a"), topics.up("a"), topics.blocks("a"), "tele/a"
    visit(live, live.folder.admin_token()).say(*private)
    assert not set(private) & set(settle(viewer))
    assert settle(stranger) == settle(agent) == settle(visit(live, None, *everything)) == []
    assert not visit(live, "wh_wrong").is_in


def test_who_may_publish_where(live):
    admin = visit(live, live.folder.admin_token(), "#")
    everywhere = "tele/x", "live/x", "plant/x", "wellhead/rows/p/r/x", topics.down("x"), "$SYS/x"
    for visitor, allowed in [
        (visit(live, None, will=("live/x", b"test")), []),
        (visit(live, token(live, "view"), will=("live/x", b"test")), []),
        (visit(live, token(live, "operate")), ["tele/x", "live/x", "plant/x"]),
        (visit(live, None, will=signed(live, "x")), ["live/x", "plant/x"]),
    ]:
        admin.heard.clear()
        visitor.say(*everywhere, qos=0)
        visitor.client.publish("wellhead/rows/p/r/x", b"test", qos=1)
        visitor.wait(lambda: visitor.is_cut_off, "the refusal")  # noqa: B023
        settle(admin)
        assert admin.tests_heard() == allowed


def test_a_connection_acts_for_each_device_whose_key_it_has_proven(live):
    admin, downs = visit(live, live.folder.admin_token()), [topics.down(n) for n in "abc"]
    a, b, c = (signed(live, name) for name in "abc")
    gateway = visit(live, None, *downs, will=a)

    def delivered():
        gateway.heard.clear()
        admin.say(*downs)
        return [topic[-1] for topic in settle(gateway)]

    assert delivered() == ["a"]
    gateway.say(b[0], payload=b[1])
    gateway.say(c[0], payload=b[1])
    assert delivered() == ["a", "b"]
    until(lambda: live.http.get("/api/devices/c").json()["refused"], "the wrong key's report")
    live.http.delete("/api/devices/a/key").raise_for_status()
    assert delivered() == ["b"]
    live.http.post("/api/devices/b/key").raise_for_status()
    assert delivered() == []


def test_only_the_same_login_can_take_a_client_id_over(live):
    will = signed(live, "victim")
    victim = visit(live, None, client_id="id", will=will)
    for password in None, "wh_wrong", token(live, "operate"):
        visit(live, password, client_id="id")
    victim.say("live/victim")
    visit(live, None, client_id="id", will=will)
    victim.wait(lambda: victim.is_cut_off, "the earlier connection to end")


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_a_connection_ends_with_its_token(live, end):
    password = token(live, "tune", expires_s=5 if end == "expired" else None)
    visitor = visit(live, password, "live/#")
    if end == "revoked":
        live.http.delete("/api/tokens/tune").raise_for_status()
        visit(live, live.folder.admin_token()).say("live/after")
    visitor.wait(lambda: visitor.is_cut_off, "the broker to end its connection")
    assert visitor.heard == [] and not visit(live, password).is_in


def test_retained_messages_wills_and_each_qos(live):
    password = token(live, "operate")
    sensor = visit(live, password, will=("tele/plug/LWT", b"Offline", 1, True))
    for qos in 0, 1, 2:
        sensor.say(f"tele/plug/{qos}", qos=qos, retain=True)
    sensor.say("tele/plug/1", payload=b"", retain=True)
    reader = visit(live, password, "tele/plug/+")
    assert settle(reader) == ["tele/plug/0", "tele/plug/2"]
    sensor.client.socket().close()
    reader.wait(lambda: ("tele/plug/LWT", b"Offline") in reader.heard, "the will")
    reader.client.unsubscribe("tele/plug/+")
    reader.say("tele/plug/3")
    assert len(settle(reader)) == 3


def test_a_burst_waits_for_a_stream_that_is_behind(live, monkeypatch):
    monkeypatch.setattr(mqtt, "_TAKEN_AT_ONCE", 5)
    monkeypatch.setattr(mqtt, "_MAX_HELD_BYTES", 1 << 20)
    monkeypatch.setattr("wellhead.cloud.server.broker._MAX_UNSENT_BYTES", 2 << 20)
    live.push('stream m = mqtt("tele/burst")\nr = m |> map {n} |> store', "burst")
    sensor = visit(live, token(live, "operate"))
    for n in range(400):
        sensor.client.publish("tele/burst", json.dumps({"n": n, "padding": "x" * 50_000}))
    sensor.say("tele/last")
    assert [row["n"] for row in live.rows("r", 400, "burst")] == [*range(400)]


def test_home_assistant_is_shown_a_pulse_within_one_post(live):
    home = visit(live, token(live, "operate"), "wellhead/home/+/rows/+")
    live.send("s", {"device": "door", "open": False})

    def shown():
        return [json.loads(text)["open"] for _, text in home.heard if b'"door"' in text]

    home.wait(shown, "the first state")
    live.send("s", *[{"device": "door", "open": each} for each in (True, False)])
    home.wait(lambda: len(shown()) == 3, "the pulse")
    assert shown() == [False, True, False]


def test_home_assistant_is_told_everything_again_when_it_starts(live):
    live.send("s", {"device": "a", "n": 1})
    home = visit(live, token(live, "operate"), "homeassistant/+/+/+/config")
    entities = set(home.wait(lambda: home.heard, "the retained entities"))
    home.heard.clear()
    home.say("homeassistant/status", payload=b"online")
    home.wait(lambda: entities <= set(home.heard), "the entities again")


def test_no_device_may_write_under_another_devices_name_through_a_wildcard():
    found = access_list({"a": "a", "b": "b"}, ["live/"], [("live/+/", "")], "")
    assert "live/+" not in found and "topic write live/a/#" in found
