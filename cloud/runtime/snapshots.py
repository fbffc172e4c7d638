"""A runtime, with its runtimes' lanes and waiting events, as plain data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wellhead.cloud.language import Policy
from wellhead.cloud.runtime.packing import pack, unpack
from wellhead.cloud.runtime.version import VersionRuntime
from wellhead.edge.engine.core import Lane

if TYPE_CHECKING:
    from wellhead.cloud.runtime.policy import PolicyRuntime

FORMAT = 1


def save_policy(runtime: "PolicyRuntime") -> dict[str, Any]:
    context = runtime.context
    return {
        "format": FORMAT,
        "context": pack([context.params, context.devices, context.tables, runtime.units]),
        "fetches": pack([runtime.fetches.keys, runtime.fetches.loaded, runtime.fetches.now]),
        "offline": sorted(runtime.offline),
        "behind": sorted(runtime.behind),
        "sources": runtime.sources.snapshot(),
        "review": runtime.is_review_due,
        "retired": dict(runtime.retired),
        "watermark": runtime.watermark.snapshot(),
        "versions": {digest: save_version(r) for digest, r in runtime.versions.items()},
    }


def restore_policy(
    runtime: "PolicyRuntime", saved: Mapping[str, Any], policies: Sequence[Policy]
) -> None:
    if saved.get("format") != FORMAT:
        raise ValueError(f"the checkpoint has format {saved.get('format')}, not {FORMAT}")
    context = runtime.context
    context.params, context.devices, tables, runtime.units = unpack(saved["context"])
    runtime.offline.update(saved["offline"])
    runtime.behind.update(saved["behind"])
    runtime.sources.restore(saved.get("sources", {}))
    runtime.retired.update(saved["retired"])
    runtime.watermark.restore(saved["watermark"])
    engines = [runtime.install(policy) for policy in policies]
    context.tables.update(tables)
    runtime.fetches.keys, runtime.fetches.loaded, runtime.fetches.now = unpack(saved["fetches"])
    states = list(saved["versions"].values())
    for index, engine in enumerate(reversed(engines)):
        # Another release may give the same text another digest; stage ids still match.
        state = saved["versions"].get(engine.policy.digest)
        restore_version(engine, state or states[max(-1 - index, -len(states))])
        shared = runtime.newest.home.state
        engine.home.state.update({n: s for n, s in shared.items() if n.endswith("]")})
        engine.refurnish()
    runtime.select_all(context.devices)
    runtime.is_review_due = saved.get("review", False)


def save_version(engine: VersionRuntime) -> dict[str, Any]:
    def save(lane: Lane) -> tuple[int, dict[str, Any]]:
        return lane.now, {name: entries for name, entries in lane.state.items() if entries}

    engine.drain()
    own = {device: save(lane) for device, lane in engine.own.items()}
    return {
        "lanes": pack([save(engine.home), save(engine.fleet), own, engine.waiting]),
        "arrivals": engine.arrivals,
        "counters": dict(engine.counters),
    }


def restore_version(engine: VersionRuntime, saved: dict[str, Any]) -> None:
    wall, fleet, own, engine.waiting = unpack(saved["lanes"])
    lanes = [(engine.lane_of(device), state) for device, state in own.items()]
    for lane, (now, state) in [*lanes, (engine.home, wall), (engine.fleet, fleet)]:
        lane.now, lane.done, lane.state = now, now, state
    engine.arrivals = saved["arrivals"]
    engine.counters.update(saved["counters"])
    engine.refurnish()
