"""A runaway policy is stopped alone, and a replay of the log agrees."""

import pytest

from wellhead.cloud.aggregator.overruns import REASON
from wellhead.cloud.aggregator.watchdog import watching

RUNAWAYS = {
    "fill": "r = note |> window 1us fill {n: count()} |> store",
    "pairs": "r = note |> map {p: pairs(items), q: items} |> split p |> split q |> store",
    "split": "r = note |> map {a: items, b: items, c: items} |> split a |> split b |> split c"
    " |> store",
}


@pytest.mark.parametrize("rule", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_stops_alone_and_replays_alike(site, rule):
    def rows():
        return [
            list(site.history.rows(*n)) for n in [("bad", "r"), ("bad", "all"), ("good", "all")]
        ]

    site.push("stream note = posted\nall = note |> store", "good")
    site.push(f"stream note = posted\nall = note |> store\n{rule}", "bad")
    site.commit(checkpoint=True)
    with watching(site.aggregator.state.steps, limit_s=0.2):
        site.post("note", device="a", items=list(range(300)))
        for _ in range(5):
            site.ms += 1000
            site.aggregator.tick(site.now)
        site.post("note", device="a", items=[])
    assert site.aggregator.deployment("bad").failure == REASON
    assert site.aggregator.deployment("good").running

    # The crash comes between the log and the store, so all these rows come from the replay.
    commit = site.aggregator.take_commit(site.now._replace(steady_ms=0))
    made = sum(chunk.rows for outcome in commit.outcomes for chunk in outcome.chunks)
    site.disk.log.append(commit.first, commit.entries)
    site.restart()
    assert sum(map(len, rows())) == made and len(rows()[2]) == 2
    assert site.aggregator.deployment("bad").failure == REASON
    assert site.counters["policies stopped: too slow"] == 1

    site.push("stream note = posted\nall = note |> store", "bad")
    assert site.aggregator.deployment("bad").running
