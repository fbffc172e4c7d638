"""The commands, with aggregators that overlap or share a PostgreSQL. No Flink is needed."""

import json
from contextlib import closing

import pytest

from tests.end_to_end.pair import HIGH, LOW, serving_pair
from tests.end_to_end.plant import Plant, until
from tests.postgres import postgres_server
from wellhead.cloud.model.rows import Rule
from wellhead.cloud.storage.postgres import PostgresStore, Row

SHARED = """stream reading = posted
seen = reading |> store
zones = reading |> by zone |> window 1s {v: max(v)} |> store
query hot(n) = zones |> sort v desc |> take n
ranks = reading |> by all |> dedupe v within 1s |> by device |> store
query best(n) = ranks |> sort v desc |> take n
"""


@pytest.fixture(scope="module")
def pair(tmp_path_factory, mosquitto):
    with serving_pair(tmp_path_factory, mosquitto) as opened:
        yield opened


def test_shards_with_two_owners_are_warned_of(pair, tmp_path):
    with closing(Plant(tmp_path)) as whole:
        whole.serve()
        named = [f"--data={plant.folder.path}" for plant in (pair.other, whole)]
        assert pair.run("devices", *named) == []
        assert "shards 32-63 have more than one owner" in pair.said
        pair.run("enroll", HIGH, "--out", tmp_path / "high.toml", *named, status=2)
        assert "both own" in pair.said
        pair.run("enroll", LOW, "--out", tmp_path / "low.toml", *named)


def test_a_shared_store_is_read_once_and_answers_for_flink(pair, tmp_path):
    with postgres_server() as url, closing(PostgresStore(url)) as store:
        for plant in pair.one, pair.other:
            plant.kill(plant.server)
            pair.serve(plant, "--store", url, "--cluster", str(tmp_path))
        pair.run("push", pair.write("shared", SHARED))
        events = [{"device": (LOW, HIGH)[v % 2], "ts": v, "v": v} for v in range(4)]
        pair.run("send", "reading", json.dumps(events))

        def values(*arguments, status=0):
            return [row["v"] for row in pair.run(*arguments, status=status)]

        until(lambda: len(values("export", "shared.seen")) >= 4, "the rows to be shipped")
        assert values("export", "shared.seen") == [0, 1, 2, 3]
        assert sorted(values("export", "shared.seen", "--latest")) == [2, 3]
        assert sorted(values("tail", "shared.seen", "--count", "4")) == [0, 1, 2, 3]

        # No Flink runs here, so these stand for its rows.
        for rule, key in ("zones", "zone"), ("ranks", "device"):
            kept = Rule("shared", rule, False, 1 << 40)
            records = [{key: (LOW, HIGH)[v % 2], "v": v} for v in range(4)]
            store.add([Row(kept, "job", r["v"], 0, [key], r["v"], r) for r in records])
        for query in "hot", "best":
            assert values("query", f"shared.{query}", "--arg", "n=5") == [3, 2]
        path, body = "/api/policies/shared/queries", {"args": {"n": 5}}
        assert len(pair.one.http.post(f"{path}/hot", json=body).json()) == 2
        assert len(pair.one.http.post(f"{path}/best", json=body).json()["rows"]) == 1

        pair.one.kill(pair.one.server)
        assert values("export", "shared.seen", status=1) == [0, 1, 2, 3]
        latest = pair.run("export", "shared.seen", "--latest", status=1)
        assert {row["device"]: row["_stale"] for row in latest} == {LOW: True, HIGH: False}
