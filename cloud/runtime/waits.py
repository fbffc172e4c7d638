"""An `alarm … for` that the aggregator judges for one device counts no time without readings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from wellhead.cloud.runtime.lineage import Scope
from wellhead.cloud.runtime.version import VersionRuntime
from wellhead.edge.engine.values import NEVER


class Break(NamedTuple):
    """A time in which a part of a device measured nothing."""

    scope: Scope
    from_us: int
    to_us: int = NEVER


def drop_waits(engine: VersionRuntime, device: str, breaks: Sequence[Break]) -> None:
    if (lane := engine.own.get(device)) is None:
        return
    for name, lineage in engine.lineages.of_alarm.items():
        stage: Any = engine.program.stages.get(name)
        delay_us = lineage.delay_us if lineage.delay_us < NEVER else 0
        for scope, from_us, to_us in breaks:
            if scope.policy not in (None, engine.policy.name) or not lineage.is_hit(scope):
                continue
            for key, entry in lane.state.get(name, {}).items():
                _, _, began_us, record, _, latest_us = entry[:6]
                if began_us is None or began_us >= to_us or stage.deadline(key, entry) <= from_us:
                    continue
                # An event from after the failure may be about the failure itself.
                if latest_us < from_us + (0 if None in record.values() else delay_us):
                    entry[2] = None
