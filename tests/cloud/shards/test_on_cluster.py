"""No event misses its window in a fleet-wide rule because its device was handed over."""

from contextlib import closing

from tests.cloud.flink.rig import Job
from tests.cloud.shards.fleet import DEVICES, UPPER, Fleet, interrupted
from wellhead.cloud.scale.flink.folder import SharedFolder

COUNTS = "counts = tick |> by all |> window 1s {n: count()} |> store"


def test_every_window_is_full(tmp_path):
    with closing(Fleet(tmp_path, policy="every = tick |> store", wait_ms=2000)) as fleet:
        for site in fleet.sites:
            site.aggregator.set_cluster(str(tmp_path), site.aggregator.identity, 0, site.now)
        fleet.run(3000)
        fleet.first.aggregator.push("q", COUNTS, {}, "me", fleet.first.now)
        fleet.run(3000)
        # A slow device holds the source's clock behind the target's.
        fleet.first.broker.route = lambda message: [900 if message.topic.endswith("/b") else 5]
        fleet.run(2000)
        interrupted(fleet, UPPER, fleet.last, "release", "durable", "both")
        fleet.run(3000)
        fleet.hand_over(UPPER, fleet.last)
        fleet.run(6000)
        fleet.hand_over(UPPER, fleet.first)
        fleet.run(12_000)
    job = Job(SharedFolder(tmp_path), seed=1).run()
    counts = [row["n"] for row in sorted(job.stored("counts"), key=lambda row: row["ts"])]
    assert len(counts) > 22
    assert set(counts[1:]) == {5 * len(DEVICES)}
    assert not job.counted("late")
