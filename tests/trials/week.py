"""A week in virtual time, with posts under names that never recur and a device a day replaced."""

import gc
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import cbor2

from wellhead.edge.micropython.drivers.counter import Counter
from wellhead.simulator.virtual.site import Site

POLICY = """
stream visit = posted
stream note = posted
raw = tick |> store keep 1d
high = tick |> alarm when value % 20 > 9 |> store keep 1d
fleet = tick |> by all |> window 5min {n: count()} |> store keep 1d
scaled = tick |> map {v: value * visit.n} |> window 10min {v: max(v)} |> store keep 1d
notes = note |> store keep 1d
while fresh(visit, 30s) {
  seen = tick |> store keep 1d
}
"""


def measure(site, folder):
    commit = site.aggregator.take_commit(site.now, checkpoint=True)
    site.disk.write(commit)
    site.aggregator.committed(commit, site.now)
    gc.collect()
    return {
        "blocks": sys.getallocatedblocks(),
        "state_bytes": len(cbor2.dumps(site.disk.store.checkpoint())),
        "store_bytes": (folder / "store.sqlite").stat().st_size,
    }


def run(folder, days):
    with (
        patch("wellhead.cloud.aggregator.machine._STALL_MS", 60_000),  # so that ticks can be rare
        closing(Site(folder, tick_ms=30_000, checkpoint_spacing=2000)) as site,
    ):

        def add(number):
            site.add_device(f"d{number}", {}, lambda: {"tick": Counter(1 / 60)}, 240_000)

        add(0)
        site.aggregator.push("p", POLICY, {}, "trial", site.now)
        for day in range(1, days + 1):
            add(day)
            hours = []
            for minute in range(1440):
                visitors = [f"visitor-{minute % 500}"] + [f"d{day}"] * (minute % 60 == 0)
                site.aggregator.post("visit", [{"device": d, "n": 2} for d in visitors], site.now)
                notes = [{"device": f"stranger-{day}-{minute}-{n}"} for n in range(10)]
                site.aggregator.post("note", notes, site.now)
                site.run(60_000)
                if minute % 10 == 0:
                    site.disk.store.expire(site.now.us)
                if minute % 60 == 0:
                    hours.append(measure(site, folder))
            site.crowd.set_connected(f"d{day - 1}", False, site.now_ms)
            site.crowd.devices[f"d{day - 1}"].take_turn = lambda now_ms: 1 << 62
            site.aggregator.unenroll(f"d{day - 1}", "trial", site.now)
            assert site.aggregator.deployment("p").failure is None
            peaks = {figure: max(hour[figure] for hour in hours) for figure in hours[0]}
            yield {"day": day, **peaks, "rows": sum(1 for _ in site.history.rows("p", "raw"))}


if __name__ == "__main__":
    found = []
    with tempfile.TemporaryDirectory() as path:
        for figures in run(Path(path), 7):
            print(figures, flush=True)
            found.append(figures)
    assert found[-1]["rows"] > 2000
    for figure in "blocks", "state_bytes", "store_bytes":
        early = max(day[figure] for day in found[:3])
        assert found[-1][figure] < 1.05 * early, f"{figure} grew after day 3"
