"""How far the job has come, as its reports and the shared folder show."""

from collections import Counter
from typing import Any

from wellhead.cloud.model.shards import ALL, show_shards
from wellhead.cloud.scale.flink.folder import SharedFolder


def standing(folder: SharedFolder) -> dict[str, Any]:
    unread: dict[str, Any] = {"aggregators": {}, "mark": 0}
    job = next(folder.reported("job"), unread)
    aggregators, covered = [], set[int]()
    for name in folder.aggregators():
        known = job["aggregators"].get(name, {})
        covered.update(known.get("shards") or ())
        newest = max(folder.segments(name), default=0)
        aggregators.append(
            {
                "aggregator": name,
                "shards": None if known.get("shards") is None else show_shards(known["shards"]),
                "reached": known.get("mark", 0) // 1000 or None,
                "unread_segments": max(0, newest - known.get("segment", 0)),
            }
        )
    counters: dict[str, Counter[str]] = {}
    for bucket in folder.reported("bucket-*"):
        counters.setdefault(bucket["policy"], Counter()).update(bucket["counters"])
    return {
        "clock": job["mark"] // 1000 or None,
        "aggregators": aggregators,
        "shards_without_owner": show_shards(ALL - covered) if covered != ALL else None,
        "counters": {policy: dict(counted) for policy, counted in counters.items() if counted},
        "stopped": stopped_policies(folder),
    }


def stopped_policies(folder: SharedFolder) -> dict[str, str]:
    """Those that have failed in some bucket, and why."""
    return {b["policy"]: b["failure"] for b in folder.reported("bucket-*") if b["failure"]}
