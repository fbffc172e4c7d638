"""Stored rows leaving a real aggregator: events, CSV, metrics, MQTT and Home Assistant."""

import csv
import json
from itertools import islice

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.end_to_end.plant import free_port, until

RULES = "/api/policies/p/rules"
TEXT = """stream s = posted
r = s |> store
brief = s |> store keep 1s
hot = s |> alarm when n > 5 |> store
"""


@pytest.fixture(scope="module")
def http(served):
    served.http.put("/api/policies/p", json={"text": TEXT}).raise_for_status()
    return served.http


def post(http, device, *values, **fields):
    events = [{"device": device, "n": n, **fields} for n in values]
    http.post("/api/streams/s", json=events).raise_for_status()


def events(reply):
    """As a browser reads them: (last id, type, data)."""
    last_id, fields = None, {}
    for line in reply.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
            continue
        last_id = fields.get("id", last_id)
        if "data" in fields:
            yield last_id, fields.get("event", "message"), json.loads(fields["data"])
        fields = {}


def test_events_resume_from_any_row_with_none_lost_or_repeated(http):
    seen, headers = [], {}
    for turn, count in enumerate((3, 1500, 2997)):
        with http.stream("GET", f"{RULES}/r/events?device=e", headers=headers) as reply:
            post(http, "other", 0)
            post(http, "e", *range(turn * 1500, turn * 1500 + 1500))
            read = list(islice(events(reply), count))
        seen += [row["n"] for _, _, row in read]
        headers = {"Last-Event-ID": read[-1][0]}
    assert seen == [*range(4500)]


def test_a_client_that_comes_back_too_late_is_told_of_the_gap(served, http):
    position = served.get("policies/p/rules/brief/tail")["position"]
    post(http, "late", 1)
    until(lambda: not served.rows("p", "brief"), "the row to expire")
    tail = "policies/p/rules/brief/tail"
    page = served.get(tail, after=position, wait_s=25)
    assert page["gap"] == "rows have expired"
    assert "gap" not in served.get(tail, after=page["position"])
    ahead = served.get(tail, after=1 << 60, wait_s=25)
    assert ahead["gap"] == "the store is older than this position"
    assert ahead["position"] < 1 << 60
    with http.stream("GET", f"{RULES}/brief/events?after={position}") as reply:
        stream = events(reply)
        assert next(stream)[1] == "gap"
        post(http, "late", 2)
        assert next(stream)[2]["n"] == 2


def test_rows_come_as_csv_without_formulas_and_as_json(http):
    post(http, "c", -1, note="=1+1")
    post(http, "c", 2, **{"@unit": "°C"})
    reply = http.get(f"{RULES}/r/rows?device=c&format=csv")
    rows = list(csv.DictReader(reply.content.decode("utf-8-sig").splitlines()))
    assert [(row["n"], row["note"], row["'@unit"]) for row in rows] == [
        ("-1", "'=1+1", ""),
        ("2", "", "°C"),
    ]
    assert [r["note"] for r in http.get(f"{RULES}/r/rows?device=c&format=json&limit=1").json()] == [
        "=1+1"
    ]
    assert http.get(f"{RULES}/r/rows?device=nobody&format=json").json() == []
    post(http, "spiky", *([0] * 777 + [3] + [0] * 300))
    thinned = http.get(f"{RULES}/r/rows?device=spiky&format=json&points=10").json()
    assert len(thinned) <= 14 and 3 in [row["n"] for row in thinned]


def test_prometheus_reads_the_metrics(http):
    name = 'a "b"\n\\'
    post(http, name, 9)
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["wellhead_healthy",] == 1
    assert samples["wellhead_value", "", name, "n", "p", "r"] == 9
    assert samples["wellhead_value", "", name, "active", "hot", "p"] == 1
    assert samples["wellhead_alarms", "hot", "p", "unacknowledged"] >= 1
    assert samples["wellhead_events_total", "posted events"] >= 1


@pytest.mark.parametrize("embedded", [False, True], ids=["mosquitto", "embedded"])
def test_rows_and_discovery_reach_a_broker_and_do_not_outlive_the_truth(plant, mosquitto, embedded):
    port = free_port()
    plant.folder.path.mkdir()
    broker = f"broker_port = {port}" if embedded else f'broker = "mqtt://127.0.0.1:{port}"'
    (plant.folder.path / "wellhead.toml").write_text(f"{broker}\n[home_assistant]\n")
    if not embedded:
        plant.mosquitto(mosquitto, port)
    plant.serve()
    heard = plant.listen(port, "wellhead/rows/p/r/#", "wellhead/home/#", "homeassistant/#")

    def held(part):
        return {t: text for t, text in {t: p for _, t, p in heard}.items() if part in t and text}

    plant.http.put("/api/policies/p", json={"text": TEXT.replace("keep 1s", "")})
    post(plant.http, "a/b", 1, 2, 9)
    until(lambda: len(held("/config")) == 4 and held("/status") and held("/rows/p"), "discovery")
    until(lambda: sum("/rows/p" in topic for _, topic, _ in heard) == 3, "the rows")
    rows = [(topic, json.loads(text)["n"]) for _, topic, text in heard if "/rows/p" in topic]
    assert rows == [("wellhead/rows/p/r/a%2Fb", n) for n in (1, 2, 9)]
    assert [*held("/status").values()] == [b"online"]
    if embedded:
        return
    plant.kill(plant.server)
    until(lambda: [*held("/status").values()] == [b"offline"], "the will")
    plant.serve()
    until(lambda: [*held("/status").values()] == [b"online"], "the return")
    plant.http.put("/api/policies/p", json={"text": "stream s = posted\nr = s |> store"})
    until(lambda: len(held("/config")) == 1, "the entities of removed rules to go")
    plant.server.terminate()
    until(lambda: [*held("/status").values()] == [b"offline"], "the farewell")
    late = plant.listen(port, "homeassistant/#")
    assert json.loads(until(lambda: late, "the retained entity")[0][2])["name"] == "r n"
