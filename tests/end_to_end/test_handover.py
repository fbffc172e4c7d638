"""A fleet that began with `serve --listen` gets a second aggregator, and keeps its devices."""

import random
import tomllib
from base64 import b64encode
from contextlib import closing

from tests.end_to_end.plant import Plant, free_port, until
from wellhead.cloud.client.naming import Named
from wellhead.cloud.server.enrolment import enroll

POLICY = """
stream operator = posted
table notes = file("notes.csv") key name
every = tick |> store
sums = tick |> set {by: notes[operator.name].text} |> window 10 {last: last(value)} |> store
"""
TICKS = '[streams.tick]\ndriver = "counter"\nrate = 50\n'


def test_shards_move_with_their_devices_and_logins(plant, mosquitto, tmp_path):
    first = plant
    listen = "--listen", f"127.0.0.1:{free_port()}", "--shards", "all"
    first.serve(*listen)
    first.agent("b", TICKS)  # in shard 62
    # More than one request may hold.
    notes = "".join(f"{n},{random.Random(n).randbytes(2000).hex()}\n" for n in range(300))
    files = {"notes.csv": b64encode(f"name,text\n{notes}".encode()).decode()}
    first.http.put("/api/policies/p", json={"text": POLICY, "files": files}).raise_for_status()
    with closing(Plant(tmp_path / "second")) as second:
        second.folder.path.mkdir()
        joining = (first.folder.path / "broker" / "join.toml").read_text()
        (second.folder.path / "wellhead.toml").write_text(joining)
        second.env["SSL_CERT_FILE"] = str(first.folder.path / "broker" / "ca.crt")
        second.serve("--shards", "none")
        until(lambda: first.rows("p", "sums"), "rows at the first")

        done = first.command("handover", "32-63", "--to", str(second.folder.path))
        assert done.returncode == 0, done.stderr
        assert "Copied the policy p" in done.stdout
        until(lambda: second.rows("p", "sums"), "rows at the second")

        # The broker goes too, so the device must log in again. Both flags are out of date.
        for each in first, second:
            each.kill(each.server)
        first.serve(*listen)
        second.serve("--shards", "none")
        assert "`shards` (0-63) is ignored" in first.output("serve")
        assert second.get("shards")["shards"] == list(range(32, 64))
        count = len(second.rows("p", "sums"))
        until(lambda: len(second.rows("p", "sums")) > count + 2, "rows after the restart")

        values = [row["value"] for each in (first, second) for row in each.rows("p", "every")]
        assert values == list(range(values[0], values[-1] + 1))
        ends = [row["last"] for each in (first, second) for row in each.rows("p", "sums")]
        assert ends == list(range(values[0] + 9, ends[-1] + 1, 10))
        assert first.get("status")["warnings"] == second.get("status")["warnings"] == []

        key = bytes.fromhex(tomllib.loads((first.path / "b.toml").read_text())["key"])
        for path in [*first.folder.path.rglob("*"), *second.folder.path.rglob("*")]:
            assert not path.is_file() or key not in path.read_bytes()

        shown = first.json("shards", "--data", first.folder.path, "--data", second.folder.path)
        assert [(row["shards"], row["devices"]) for row in shown] == [("0-31", 0), ("32-63", 1)]
        refused = first.http.post("/api/devices", json={"device": "c"})
        assert (refused.status_code, "shard 46" in refused.text) == (409, True)
        group = [Named(each.folder.path, "", "") for each in (first, second)]
        identity = enroll(group[1], "c", {}, False, group)
        lists = first.folder.path / "broker" / "run"
        assert f"{identity.username}:" in (lists / "devices.passwords").read_text()
        assert identity.broker == f"mqtts://{listen[1]}"
