"""Over Mosquitto: the `mqtt` driver, and one agent as the gateway of many devices."""

import subprocess
import sys
import time

import pytest

from tests.edge.agent.bench import KEY, planned
from tests.edge.micropython.rig import Rig
from wellhead.protocol import envelope, messages, reader, topics


@pytest.fixture
def rig(mosquitto, tmp_path):
    with Rig(mosquitto, tmp_path) as rig:
        rig.start_broker(f"user root\nlog_dest file {tmp_path}/broker.log\n")
        rig.table = f'driver = "mqtt"\nbroker = "mqtt://127.0.0.1:{rig.port}"\n'
        yield rig


def test_poison_payloads_and_a_retained_press(site, rig):
    rig.client.publish("tele/a", "99", qos=1, retain=True).wait_for_publish(10)
    policy = "r = s |> window 2 {mean: mean(value)} |> store"
    site.start(f'[streams.s]\n{rig.table}topic = "tele/+"', policy)
    site.until(lambda: site.counters().get("retained"))
    for payload in (b"20", b"unavailable", b"", b'{"t":', b"\xff\xfe", bytes(70_000), b"22"):
        rig.client.publish("tele/a", payload)
    assert site.records(1) == [{"mean": 21}]
    reasons = {"retained": 1, "no_value": 2, "bad_json": 1, "not_text": 1, "oversize": 1}
    site.until(lambda: site.counters() == reasons)


@pytest.mark.parametrize(
    ("more", "fault"), [("", "no reading"), ('timeout = "300ms"', "no message")]
)
def test_a_sensor_that_says_it_is_gone_or_falls_silent_is_a_fault(site, rig, more, fault):
    site.start(f'[streams.s]\n{rig.table}topic = "t"\n{more}')
    site.until(lambda: rig.client.publish("t", "20") and site.results)
    if not more:
        rig.client.publish("t", "unavailable")
    site.until(lambda: fault in site.fault())
    site.until(lambda: rig.client.publish("t", "21") and not site.fault())


def test_a_plug_is_switched_and_its_retained_state_read(site, rig):
    rig.client.publish("lab/küche", '{"t": 30, "u": "°C"}', qos=1, retain=True).wait_for_publish(10)
    commands = []
    rig.client.message_callback_add("plug", lambda *heard: commands.append(heard[2].payload))
    site.start(
        f'[streams.s]\n{rig.table}topic = "lab/#"\nretained = true\n'
        f'[outputs.fan]\n{rig.table}topic = "plug"\nsafe = false\non = "ON"\noff = "OFF"',
        "r = s |> actuate fan = t > 25 |> store",
    )
    assert site.records(1) == [{"t": 30, "u": "°C", "topic": "lab/küche"}]
    site.until(lambda: b"ON" in commands)
    site.close()
    rig.until(lambda: commands[-2:] == [b"ON", b"OFF"])


def test_a_gateway_runs_forty_devices_on_one_connection(rig, tmp_path):
    names = [f"meter-{number}" for number in range(40)]
    (tmp_path / "devices").mkdir()
    for number, name in enumerate(names):
        (tmp_path / "devices" / f"{name}.toml").write_text(
            f'format = 1\ndevice = "{name}"\nkey = "{KEY[1:].hex()}{number:02x}"\n'
            f'broker = "mqtt://127.0.0.1:{rig.port}"\n[streams.s]\ndriver = "counter"\nrate = 5\n'
        )
    values, wills = {name: {} for name in names}, set()

    def answer(client, _, heard):
        name = topics.sender(heard.topic)
        key = KEY[1:] + bytes([names.index(name)])
        message = envelope.unseal(key, heard.topic, heard.payload)
        kind, fields = "plan", planned("r = s |> store") | {"generation": 1}
        if message["type"] == "will":
            return wills.add(name)
        if message["type"] == "frame":
            frame = reader.read_frame(message)
            values[name][frame.seq] = [r[4]["value"] for p in frame.parts for r in p.results]
            kind, fields = "ack", {"origin": frame.origin, "seq": frame.seq}
        reply = messages.down(
            kind, message["boot"], message["tick"], time.time_ns() // 1000, **fields
        )
        client.publish(topics.down(name), envelope.seal(key, topics.down(name), reply))

    def series(name):
        return [value for frame in list(values[name].values()) for value in frame]

    rig.client.message_callback_add(topics.ALL_UP, answer)
    with (tmp_path / "agent.log").open("w") as log:
        command = [sys.executable, "-m", "wellhead.cli", "agent", tmp_path / "devices"]
        rig.agent = subprocess.Popen(command, stderr=log)
    rig.until(lambda: all(len(series(name)) >= 3 for name in names), 60)
    rig.agent.terminate()
    assert rig.agent.wait(20) == 0
    rig.until(lambda: len(wills) == 40)
    assert all(series(name) == list(range(len(series(name)))) for name in names)
    assert (tmp_path / "broker.log").read_text().count(" as wellhead-") == 1
