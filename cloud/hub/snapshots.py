"""A Hub, with its runtimes' lanes and waiting events, as plain data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wellhead.cloud.hub.packing import pack, unpack
from wellhead.cloud.hub.runtime import Runtime
from wellhead.cloud.language import Policy
from wellhead.edge.engine.core import Lane

if TYPE_CHECKING:
    from wellhead.cloud.hub.hub import Hub

FORMAT = 1


def save_hub(hub: "Hub") -> dict[str, Any]:
    context = hub.context
    return {
        "format": FORMAT,
        "context": pack([context.params, context.devices, context.tables, hub.units]),
        "fetches": pack([hub.fetches.keys, hub.fetches.loaded, hub.fetches.now]),
        "offline": sorted(hub.offline),
        "behind": sorted(hub.behind),
        "sources": hub.sources.snapshot(),
        "review": hub.is_review_due,
        "retired": dict(hub.retired),
        "watermark": hub.watermark.snapshot(),
        "versions": {digest: save_runtime(r) for digest, r in hub.versions.items()},
    }


def restore_hub(hub: "Hub", saved: Mapping[str, Any], policies: Sequence[Policy]) -> None:
    if saved.get("format") != FORMAT:
        raise ValueError(f"the checkpoint has format {saved.get('format')}, not {FORMAT}")
    context = hub.context
    context.params, context.devices, tables, hub.units = unpack(saved["context"])
    hub.offline.update(saved["offline"])
    hub.behind.update(saved["behind"])
    hub.sources.restore(saved.get("sources", {}))
    hub.retired.update(saved["retired"])
    hub.watermark.restore(saved["watermark"])
    runtimes = [hub.install(policy) for policy in policies]
    context.tables.update(tables)
    hub.fetches.keys, hub.fetches.loaded, hub.fetches.now = unpack(saved["fetches"])
    states = list(saved["versions"].values())
    for index, runtime in enumerate(reversed(runtimes)):
        # Another release may give the same text another digest; stage ids still match.
        state = saved["versions"].get(runtime.policy.digest)
        restore_runtime(runtime, state or states[max(-1 - index, -len(states))])
        shared = hub.runtime.home.state
        runtime.home.state.update({n: s for n, s in shared.items() if n.endswith("]")})
        runtime.refurnish()
    hub.select_all(context.devices)
    hub.is_review_due = saved.get("review", False)


def save_runtime(runtime: Runtime) -> dict[str, Any]:
    def save(lane: Lane) -> tuple[int, dict[str, Any]]:
        return lane.now, {name: entries for name, entries in lane.state.items() if entries}

    runtime.drain()
    own = {device: save(lane) for device, lane in runtime.own.items()}
    return {
        "lanes": pack([save(runtime.home), save(runtime.fleet), own, runtime.waiting]),
        "arrivals": runtime.arrivals,
        "counters": dict(runtime.counters),
    }


def restore_runtime(runtime: Runtime, saved: dict[str, Any]) -> None:
    wall, fleet, own, runtime.waiting = unpack(saved["lanes"])
    lanes = [(runtime.lane_of(device), state) for device, state in own.items()]
    for lane, (now, state) in [*lanes, (runtime.home, wall), (runtime.fleet, fleet)]:
        lane.now, lane.done, lane.state = now, now, state
    runtime.arrivals = saved["arrivals"]
    runtime.counters.update(saved["counters"])
    runtime.refurnish()
