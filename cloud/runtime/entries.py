"""Some devices' entries in a lane that all devices share: taking them out, and putting them in."""

from collections.abc import Callable
from typing import Any

from wellhead.cloud.runtime.version import VersionRuntime
from wellhead.edge.engine.core import Lane
from wellhead.edge.engine.indexes import Indexed
from wellhead.edge.engine.lookups import Remember
from wellhead.edge.engine.stage import Stage
from wellhead.edge.engine.timing import Dedupe
from wellhead.edge.engine.windows import Period

COMMON_KINDS = ("posted", "mqtt", "http")

Entries = dict[Any, Any]
State = dict[str, Entries]  # by stage
Chosen = Callable[[Any], bool]  # takes a device's name


def take_entries(engine: VersionRuntime, lane: Lane, is_leaving: Chosen) -> State:
    """Their timers stay, and find nothing when they ring."""
    taken = {}
    newest = engine.successor or engine
    for name, entries in lane.state.items():
        stage = engine.program.stages[name]
        if engine is not newest and entries is newest.home.state.get(name):
            continue
        if isinstance(stage, Period):
            taken[name] = {
                end: [start, found]
                for end, (start, totals) in entries.items()
                if (found := _take(stage, totals, is_leaving))
            }
        elif is_common(engine, stage):
            taken[name] = {device: each for device, each in entries.items() if is_leaving(device)}
        else:
            taken[name] = _take(stage, entries, is_leaving)
            if isinstance(stage, Indexed):
                stage.prune(lane)
    return {name: entries for name, entries in taken.items() if entries}


def put_entries(engine: VersionRuntime, lane: Lane, state: State) -> None:
    """Entries of a stage that this version lacks are dropped, as in an update."""
    engine.lane = lane
    for name in [name for name in lane.state if name in state]:
        stage, entries = engine.program.stages[name], lane.state[name]
        for key, entry in state[name].items():
            if isinstance(stage, Period):
                stage.opened(entry[0], key).update(entry[1])
            elif not is_common(engine, stage) or entry[1] > entries.get(key, (0, -1))[1]:
                entries[key] = entry
        if isinstance(stage, Remember):
            stage.index = None
        stage.resume()
    engine.lane = engine.home


def common_entries(engine: VersionRuntime) -> State:
    """A copy of what lookups see of the streams that every aggregator gets."""
    return {
        name: {key: list(entry) for key, entry in entries.items()}
        for name, entries in engine.home.state.items()
        if is_common(engine, engine.program.stages[name])
    }


def is_common(engine: VersionRuntime, stage: Stage) -> bool:
    if not isinstance(stage, Remember):
        return False
    stream = engine.policy.streams.get(stage.piece.spec["from"].removesuffix("#typed"))
    return stream is not None and stream.kind in COMMON_KINDS


def has_entries(engine: VersionRuntime, is_chosen: Chosen) -> bool:
    """Whether any of these devices has state that a handover would take out."""
    for name, entries in [*engine.home.state.items(), *engine.fleet.state.items()]:
        stage = engine.program.stages[name]
        parts = [each for _, each in entries.values()] if isinstance(stage, Period) else [entries]
        if not is_common(engine, stage) and any(_keys(stage, p, is_chosen) for p in parts):
            return True
    return False


def _take(stage: Stage, entries: Entries, is_leaving: Chosen) -> Entries:
    return {key: entries.pop(key) for key in _keys(stage, entries, is_leaving)}


def _keys(stage: Stage, entries: Entries, is_chosen: Chosen) -> list[Any]:
    if "device" not in stage.key:
        return []
    index, is_alone = stage.key.index("device"), len(stage.key) == 1
    if isinstance(stage, Remember):
        return [key for key, entry in entries.items() if is_chosen(entry[2].get("device"))]
    if isinstance(stage, Dedupe):
        return [key for key in entries if is_chosen(key[0] if is_alone else key[0][index])]
    return [key for key in entries if is_chosen(key if is_alone else key[index])]
