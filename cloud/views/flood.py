"""Alarm load, as ISA-18.2 counts it: by ten-minute periods, more than ten in one being a flood."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from typing_extensions import TypedDict

from wellhead.cloud.model.rows import Record

FLOOD = 10
_MINUTE_US = 60_000_000
PERIOD_US = 10 * _MINUTE_US

Raise = tuple[int, str, str, Record]  # time, policy, rule, key


class Figures(TypedDict):
    since: int
    until: int
    alarms: int
    mean_per_10min: float
    peak_per_10min: int
    peak_per_min: int
    flood_percent: float
    in_flood: bool
    periods: list[dict[str, int]]
    top: list[dict[str, Any]]


def figures(raises: Iterable[Raise], since_us: int, until_us: int) -> Figures:
    """Periods follow the clock, and one that the range only touches counts as whole."""
    periods: Counter[int] = Counter()
    minutes: Counter[int] = Counter()
    sources: Counter[str] = Counter()
    recent = 0
    for t, *source in raises:
        periods[t // PERIOD_US] += 1
        minutes[t // _MINUTE_US] += 1
        sources[json.dumps(source)] += 1
        recent += t >= until_us - PERIOD_US
    length = max(1, -(-until_us // PERIOD_US) - since_us // PERIOD_US)
    return {
        "since": since_us // 1000,
        "until": until_us // 1000,
        "alarms": periods.total(),
        "mean_per_10min": periods.total() / length,
        "peak_per_10min": max(periods.values(), default=0),
        "peak_per_min": max(minutes.values(), default=0),
        "flood_percent": 100 * sum(count > FLOOD for count in periods.values()) / length,
        "in_flood": recent > FLOOD,
        "periods": [
            {"ts": period * PERIOD_US // 1000, "count": count}
            for period, count in sorted(periods.items())
        ],
        "top": [
            dict(zip(("policy", "rule", "key"), json.loads(source), strict=True), count=count)
            for source, count in sources.most_common(10)
        ],
    }
