"""A job given to a Flink that runs already, and its rows in alarms, outlets and `why`.

Such a Flink listens on every address for its Python processes, so all of this runs in a network of
its own, which has only loopback.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import paho.mqtt.client as mqtt
import pytest

from tests.conftest import ROOT, missing
from tests.end_to_end.plant import WELLHEAD, Plant, free_port, until
from tests.postgres import postgres_server
from wellhead.cloud.model.errors import UnavailableError
from wellhead.cloud.scale.flink.control import Flink
from wellhead.cloud.scale.flink.folder import SharedFolder
from wellhead.cloud.scale.flink.programs import LocalFlink

POLICY = """stream load = posted
total = load |> by zone |> window 1s {kw: sum(kw)} |> store
high = total |> alarm when kw > 10 |> store
"""
SLOW_S = 300
_SET_FLAGS, _UP = 0x8914, 1


@pytest.mark.timeout(1200)
def test_a_separate_flink(tmp_path, mosquitto):
    alone = ["unshare", "--net", *["--map-current-user", "--keep-caps"] * bool(os.geteuid())]
    if subprocess.run(["env", *alone, "true"], capture_output=True).returncode:
        missing("needs Linux, with the right to use `unshare`")
    story = [sys.executable, "-m", "tests.cluster.test_submitted", tmp_path, mosquitto]
    subprocess.run([*alone, *story], cwd=ROOT, check=True)


def start_flink(stack, path):
    local = stack.enter_context(closing(LocalFlink(path / "flink", 1)))

    def is_ready():
        assert not local.keep_running()
        with suppress(UnavailableError):
            return Flink(local.url, SharedFolder(path)).slots()

    until(is_ready, "Flink", SLOW_S)
    return local.url


def listen(stack, port):
    heard, client = [], mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: heard.append((message.topic, message.payload))
    client.connect("127.0.0.1", port)
    client.subscribe([("wellhead/rows/#", 0), ("wellhead/home/+/rows/+", 0)])
    client.loop_start()
    stack.callback(client.loop_stop)
    return lambda start: [json.loads(text) for topic, text in heard if topic.startswith(start)]


def tell(path, mosquitto, stack):
    store, shared, port = stack.enter_context(postgres_server()), path / "shared", free_port()
    desk, east, west = (stack.enter_context(closing(Plant(path / name))) for name in "abc")
    folders = os.pathsep.join(str(plant.folder.path) for plant in (east, west))
    desk.env |= {"WELLHEAD_DATA": folders, "WELLHEAD_STORE": store}
    desk.mosquitto(mosquitto, port)
    options = "--broker", f"mqtt://127.0.0.1:{port}", "--store", store, "--cluster", str(shared)
    for plant, shards in (east, "0-31"), (west, "32-63"):
        plant.folder.path.mkdir()
        (plant.folder.path / "wellhead.toml").write_text("[home_assistant]\n")
        plant.serve("--shards", shards, *options)
    heard = listen(stack, port)
    (path / "p.policy").write_text(POLICY)
    desk.json("push", path / "p.policy")

    def send(kw):
        events = [{"device": f"m{n}", "zone": "north", "kw": kw} for n in range(4)]
        desk.json("send", "load", json.dumps(events))

    def why():
        return east.get("policies/p/rules/high/why", device="m0")

    send(3)
    assert (why()["cause"], why()["flink"]) == ("flink", {"from_line": 2, "reached": None})

    submit = "cluster", "submit", shared, "--flink", start_flink(stack, path)
    assert desk.start("submit", *WELLHEAD, *submit).wait(SLOW_S) == 0, desk.output("submit")
    until(lambda: [each for each in east.get("alarms") if not each["stale"]], "an alarm", SLOW_S)
    [alarm] = desk.json("alarms")
    assert (alarm["key"], alarm["state"]) == ({"zone": "north"}, "unacknowledged")
    assert [row["kw"] for row in desk.json("export", "p.total", "--latest")] == [12]
    until(lambda: heard("wellhead/rows/p/high/north"), "the alarm on MQTT")
    until(lambda: [r for r in heard("wellhead/home/") if not r["_stale"]], "Home Assistant")
    assert [row["kw"] for row in heard("wellhead/rows/p/total/north")] == [12]
    assert "north" in east.http.get("/metrics").text
    assert "north" not in west.http.get("/metrics").text
    assert why()["cause"] == "working" and "on Flink, which has reached" in why()["sentence"]

    east.http.post(f"/api/alarms/{alarm['id']}/acknowledge").raise_for_status()
    send(1)
    east.kill(east.server)
    east.serve("--shards", "0-31", *options)
    until(lambda: not east.get("alarms"), "the alarm to clear", SLOW_S)

    assert desk.start("stop", *WELLHEAD, "cluster", "stop", shared).wait(SLOW_S) == 0
    [row] = until(lambda: [r for r in latest(east) if r["_stale"]], "a stale row", SLOW_S)
    assert row["kw"] == 4 and "Flink" in row["_stale_reason"]


def latest(plant):
    return plant.get("policies/p/rules/total/latest")


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with ExitStack() as exits:
        tell(Path(sys.argv[1]), sys.argv[2], exits)
