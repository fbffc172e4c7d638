"""A slow policy holds up no other, a runaway is stopped alone, and a replay of the log agrees."""

import pytest

from tests.cloud.aggregator.site import START_US
from wellhead.cloud.aggregator import worker
from wellhead.cloud.aggregator.worker import TOO_SLOW
from wellhead.cloud.model.entries import Post, decode

RUNAWAYS = {
    "fill": "r = note |> window 1us fill {n: count()} |> store",
    "pairs": "r = note |> map {p: pairs(items), q: items} |> split p |> split q |> store",
    "split": "r = note |> map {a: items, b: items, c: items} |> split a |> split b |> split c"
    " |> store",
}


@pytest.mark.parametrize("rule", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_stops_alone_and_replays_alike(site, rule, monkeypatch):
    def rows():
        return [
            list(site.history.rows(*n)) for n in [("bad", "r"), ("bad", "all"), ("good", "all")]
        ]

    site.push("stream note = posted\nall = note |> store", "good")
    site.push(f"stream note = posted\nall = note |> store\n{rule}", "bad")
    site.commit(checkpoint=True)
    monkeypatch.setattr(worker, "LIMIT_S", 0.1)
    with site.aggregator.state.slicer.timing():
        site.post("note", device="a", items=list(range(300)))
        for _ in range(5):
            site.ms += 1000
            site.aggregator.tick(site.now)
        site.post("note", device="a", items=[])
        assert site.aggregator.deployment("bad").is_busy
        assert not site.aggregator.deployment("good").is_busy
        site.aggregator.pending.catch_up(site.now)
    assert site.aggregator.deployment("bad").failure == TOO_SLOW
    assert site.aggregator.deployment("good").running

    # The crash comes between the log and the store, so all these rows come from the replay.
    commit = site.aggregator.take_commit(site.now._replace(steady_ms=0))
    made = sum(chunk.rows for outcome in commit.outcomes for chunk in outcome.chunks)
    site.disk.log.append(commit.first, commit.entries)
    site.restart()
    assert sum(map(len, rows())) == made and len(rows()[2]) == 2
    assert site.aggregator.deployment("bad").failure == TOO_SLOW
    assert site.counters["policies stopped: too slow"] == 1

    site.push("stream note = posted\nall = note |> store", "bad")
    assert site.aggregator.deployment("bad").running


SLOW = """stream note = posted
r = note |> map {a: items, b: items} |> split a |> split b |> by all |> window 1h {n: count()}
  |> store
seen = note |> map {k: k} |> store
"""


@pytest.fixture
def behind(site):
    """`slow` is in the middle of its first event, with a second waiting."""
    site.push("stream note = posted\nseen = note |> map {k: k} |> store", "quick")
    site.push(SLOW, "slow")
    site.commit(checkpoint=True)
    with site.aggregator.state.slicer.timing():
        site.post("note", device="a", k=1, items=list(range(120)))
        site.post("note", device="a", k=2, items=[0])
        site.commit()
        yield site


def test_other_policies_store_while_one_is_behind(behind):
    assert behind.values("seen", "k", "quick") == [1, 2]
    assert behind.values("seen", "k", "slow") == []
    while behind.aggregator.has_work:
        behind.aggregator.work(behind.now)
    behind.commit()
    assert behind.values("seen", "k", "slow") == [1, 2]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_steps_that_were_put_off_survive_a_kill_and_run_once(behind, checkpoint):
    behind.commit(checkpoint)
    behind.restart()
    behind.ms += 3_600_000
    behind.wait(20_000)
    assert behind.values("seen", "k", "slow") == [1, 2]
    assert behind.values("r", "n", "slow") == [120 * 120 + 1]
    assert {t for t, _ in behind.history.rows("slow", "seen")} == {START_US}


def test_a_commit_knows_the_kind_of_an_entry_whose_steps_were_put_off(site):
    site.push(SLOW, "slow")
    site.commit()
    with site.aggregator.state.slicer.timing():
        site.post("note", device="a", items=list(range(300)))
    commit = site.aggregator.take_commit(site.now)
    assert decode(commit.entries[0]).deferred and commit.kinds == {Post}
