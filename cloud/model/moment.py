"""Time, which the aggregator is told and never reads."""

from typing import NamedTuple


class Moment(NamedTuple):
    us: int  # Unix time: it never goes back, but may jump ahead
    steady_ms: int  # for timeouts: it never jumps, and means nothing after a restart
