"""An aggregator with some of the shards: its settings, its devices and its policies."""

import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.cloud.shards.fleet import UPPER
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import ConflictError, RefusedError
from wellhead.cloud.model.shards import ALL
from wellhead.cloud.scale.owners import Owners
from wellhead.cloud.server.enrolment import enroll
from wellhead.cloud.storage.folder import DataFolder
from wellhead.simulator.virtual.site import Site

LOWER = ALL - UPPER
WIDE = "n = tick |> by all |> window 1s {n: count()} |> store"


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as opened:
        yield opened


def restart(site, shards):
    site.run(0)
    site.config = replace(site.config, shards=shards)
    site.restart()
    return site.aggregator.state.shards


def test_the_setting_holds_where_it_strands_nothing(site):
    site.aggregator.enroll("a", {}, "me", site.now)
    assert restart(site, LOWER) == LOWER
    assert restart(site, None) == LOWER
    with pytest.raises(ConflictError, match=r"`b` is in shard 62.* owns 0-31"):
        site.aggregator.enroll("b", {}, "me", site.now)
    with pytest.raises(RefusedError, match=r"the device `a`.*handover 0-31"):
        restart(site, UPPER)
    assert restart(site, ALL) == ALL


def test_the_setting_does_not_cut_off_a_window_of_posted_events(site):
    text = "stream s = posted\nr = s |> window 1h {n: count()} |> store"
    site.aggregator.push("p", text, {}, "me", site.now)
    site.aggregator.post("s", {"device": "b"}, site.now)
    with pytest.raises(RefusedError, match="state of `p`"):
        restart(site, LOWER)
    assert restart(site, UPPER) == UPPER


def test_after_a_handover_the_setting_is_ignored(fleet):
    fleet.hand_over(UPPER, fleet.last)
    assert (restart(fleet.first, ALL), restart(fleet.last, frozenset())) == (LOWER, UPPER)
    assert "owns 0-31" in fleet.first.aggregator.ownership.settle(ALL, fleet.first.now)


def test_a_fleet_wide_rule_needs_every_shard(site):
    site.aggregator.push("p", WIDE, {}, "me", site.now)
    with pytest.raises(RefusedError, match="So `p` cannot run with only some"):
        restart(site, LOWER)
    restart(site, ALL)
    site.aggregator.push("p", "n = tick |> store", {}, "me", site.now)
    restart(site, LOWER)
    with pytest.raises(RefusedError, match="serve --cluster"):
        site.aggregator.push("q", WIDE, {}, "me", site.now)
    with pytest.raises(RefusedError, match="serve --cluster"):
        site.aggregator.admit_earlier("p", None)


def test_another_shards_post_is_only_looked_up(tmp_path):
    with closing(Site(tmp_path, config=Config(shards=LOWER))) as site:
        text = 'stream s = posted\nr = s |> set {other: s["b"].value} |> store'
        site.aggregator.push("p", text, {}, "me", site.now)
        site.aggregator.post("s", [{"device": "b", "value": 1}, {"device": "a"}], site.now)
        site.run(100)
        assert [(r["device"], r["other"]) for _, r in site.history.rows("p", "r")] == [("a", 1)]


def test_enrolling_offline_keeps_to_the_shards(tmp_path, monkeypatch):
    monkeypatch.delenv("WELLHEAD_URL", raising=False)
    (tmp_path / "wellhead.toml").write_text('shards = "0-31"\n')
    assert enroll(DataFolder(tmp_path), "a", {}, False).device == "a"
    (tmp_path / "wellhead.toml").write_text("")
    with pytest.raises(ConflictError, match="shard 62"):
        enroll(DataFolder(tmp_path), "b", {}, False)


def test_a_second_owner_is_warned_of_while_it_is_heard(site):
    sent, clock = [], [0]
    link = SimpleNamespace(connected=True)
    service = SimpleNamespace(aggregator=site.aggregator, link=link, publish=sent.extend)
    owners = Owners(service, lambda: clock[0])
    owners.tell()
    for noise in b"", b"[]", b"\xff", b"[" * 9999, b'{"id": 1, "shards": 2}':
        owners.hear(noise)
    assert (sent, owners.warnings()) == ([], [])
    owners.hear(json.dumps({"format": 1, "id": "0" * 12, "shards": "3-4"}).encode())
    assert "owns shards 3-4 too" in owners.warnings()[0]
    assert json.loads(sent[0][1])["shards"] == "0-63"
    clock[0] = 11
    assert owners.warnings() == []
