"""An aggregator of format 1 that crashed in mid-work opens whole, and goes on.

`make_plant.py` tells what had happened. Only commands, routes and the wire are used here.
"""

from contextlib import closing

import pytest

from tests.end_to_end.plant import until
from tests.formats.crashed import START_MS, Crashed, receiver
from tests.postgres import postgres_server

DAY_MS = 86_400_000


@pytest.fixture
def crashed(v1, mosquitto):
    with receiver() as posts, closing(Crashed(v1 / "plant", mosquitto)) as plant:
        plant.posts = posts
        yield plant


def test_the_folder(crashed):
    crashed.serve_at(65)
    check_whole(crashed)
    check_keys_and_tokens(crashed)
    go_on(crashed)

    crashed.kill(crashed.server)
    crashed.serve_at(3610)
    until(lambda: crashed.rows("plant", "whole") and crashed.rows("plant", "each"), "the windows")
    assert sorted(crashed.column("each", "device", "total", "n")) == [("a", 201, 2), ("b", 412, 4)]
    assert crashed.column("whole", "total", "n") == [(613, 6)]
    assert crashed.column("fleet", "total") == [(109,)]
    assert len(crashed.posts) == 3
    assert (crashed.role("viewer"), crashed.role("left")) == ("view", None)


def test_the_backup(crashed):
    done = crashed.command("restore", "backup.zip", "--replace")
    assert done.returncode == 0, done.stderr
    crashed.serve_at(65)
    check_whole(crashed)
    check_keys_and_tokens(crashed)
    go_on(crashed)


def test_its_postgresql(crashed, v1):
    psycopg = pytest.importorskip("psycopg")
    with postgres_server() as url:
        with psycopg.connect(url) as db:
            db.execute((v1 / "plant" / "postgres.sql").read_text("utf-8"))
        crashed.serve_at(65, "--store", url)
        until(lambda: len(crashed.rows("plant", "named")) == 5, "the row that only the log had")
        check_whole(crashed)
        crashed.http.post("/api/streams/load", json={"device": "b", "v": 8}).raise_for_status()
        until(lambda: len(crashed.rows("plant", "named")) > 5, "a new row")
        assert [v for (v,) in crashed.column("named", "v")] == [1, 100, 200, 4, 300, 8]
        crashed.kill(crashed.server)


def check_whole(plant):
    check_policies(plant)
    check_params(plant)
    check_rows(plant)
    check_alarms(plant)
    until(lambda: len(plant.posts) >= 3, "the queued webhooks")
    posts = sorted(((path, body["v"]) for path, body in plant.posts), key=lambda post: post[0])
    assert posts == [("/a", 200), ("/b", 100), ("/b", 300)]


def check_policies(plant):
    canary = plant.get("policies/tried")["canary"]
    assert (canary["state"], canary["devices"], canary["number"]) == ("watching", ["a"], 2)
    states = {each["policy"]: each["state"] for each in plant.get("policies")}
    assert states == {
        "plant": "running",
        "tried": "running",
        "removed": "removing",
        "failed-early": "failed",
        "failed-late": "failed",
    }
    assert "too long" in plant.get("policies/failed-late")["reason"]
    assert sorted(each["number"] for each in plant.get("policies/plant/versions")) == [1, 2]
    assert "# whole =" in plant.get("policies/plant/versions/1")["text"]


def params(plant, policy):
    found = plant.get(f"policies/{policy}/params")
    return {each["name"]: (each["value"], each["devices"]) for each in found}


def check_params(plant):
    assert params(plant, "plant") == {"limit": (20, {"b": 21})}
    assert params(plant, "tried") == {"gain": (2, {})}


def check_rows(plant):
    raw = [("a", 1), ("a", 25), ("b", 2), ("b", 26), ("b", 27), ("a", 28)]
    assert plant.column("raw", "device", "value") == raw
    assert plant.column("old", "value", policy="removed") == [(28,)]
    assert plant.column("named", "v", "line", "limit") == [
        (1, "north", 20),
        (100, "süd", 20),
        (200, "north", 20),
        (4, "süd", 21),
        (300, "süd", 21),  # only the log had it
    ]
    assert not plant.rows("plant", "fleet") + plant.rows("plant", "each")
    lost = [gap for gap in plant.get("gaps") if gap["reason"] == "missing"]
    assert [(gap["device"], gap["from"] - START_MS) for gap in lost] == [("b", 1000)]
    actions = [change["action"] for change in plant.get("changes", policy="plant")]
    assert actions == ["shelve", "set", "acknowledge", "set", "push", "push"]


def check_alarms(plant):
    alarms = {alarm["key"]["device"]: alarm for alarm in plant.get("alarms")}
    assert {name: each["state"] for name, each in alarms.items()} == {
        "a": "acknowledged",
        "b": "shelved",
    }
    assert (alarms["a"]["acknowledged"]["by"], alarms["a"]["acknowledged"]["note"]) == (
        "ana",
        "seen",
    )
    assert alarms["b"]["shelved"]["until"] - alarms["b"]["shelved"]["at"] == DAY_MS


def check_keys_and_tokens(plant):
    roles = {name: plant.role(name) for name in plant.facts["tokens"]}
    assert roles == {"viewer": "view", "monthly": "operate", "left": None}
    ends = {token["name"]: token["expires_at"] for token in plant.get("tokens")}
    assert ends == {"viewer": None, "monthly": START_MS + 30 * DAY_MS}
    assert plant.get("devices/a")["tags"] == {"site": "north"}
    revoked = [view["device"] for view in plant.get("devices") if view["revoked"]]
    assert sorted(revoked) == ["early-revoked", "late-revoked"]
    renewed = [f"{when}-{fate}" for when in ("early", "late") for fate in ("rotated", "replaced")]
    assert plant.working_keys() == {name: ["key_1"] for name in renewed}


def go_on(plant):
    # The canary's version had a new default, so the tuned value was kept only for its rollback.
    plant.http.post("/api/policies/tried/rollback", json={}).raise_for_status()
    assert params(plant, "tried") == {"gain": (3, {})}

    plant.send("b", bytes.fromhex(plant.facts["unsent"]))
    until(lambda: plant.rows("plant", "fleet"), "the fleet's first minute")
    assert plant.column("fleet", "total") == [(1 + 25 + 28 + 2 + 26 + 27,)]

    plant.http.post("/api/streams/load", json={"device": "b", "v": 8}).raise_for_status()
    assert plant.column("named", "v", "line", "limit")[-1] == (8, "süd", 21)

    plant.http.post("/api/policies/removed/rollback", json={}).raise_for_status()
    assert plant.get("policies/removed")["text"] == "old = s |> store\n"
