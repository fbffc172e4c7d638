"""Moving some devices' part of a policy's state from one aggregator's Hub to another's."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from heapq import heapify, heappush
from typing import Any, NamedTuple

from wellhead.cloud.hub.entries import Chosen, common_entries, put_entries, take_entries
from wellhead.cloud.hub.hub import Hub
from wellhead.cloud.hub.runtime import Record, Runtime
from wellhead.edge.engine import saving
from wellhead.edge.engine.saving import freeze, thaw
from wellhead.edge.engine.values import NEVER, clean

Saved = dict[str, Any]


class Newcomer(NamedTuple):
    tags: dict[str, Any]
    streams: dict[str, Any] | None
    online: bool
    caught_up: bool


class Posted(NamedTuple):
    """An event that came while its device had no owner."""

    came_us: int
    stream: str
    t: int
    record: Record


def surroundings(hub: Hub) -> Saved:
    """What the policy reads that is no device's own."""
    tables = {
        name: hub.table_rows(name)
        for name, table in hub.policy.tables.items()
        if name in hub.context.tables and not table.per_key
    }
    return {
        "params": hub.context.params,
        "tables": tables,
        "latest": freeze(common_entries(hub.runtime)),
    }


def fill_in(hub: Hub, saved: Saved) -> None:
    """Takes from another Hub's `surroundings` what this one lacks."""
    for name, value in saved["params"].items():
        hub.set_param(name, value)
    for name, rows in saved["tables"].items():
        if name not in hub.context.tables:
            hub.set_table(name, rows)
    put_entries(hub.runtime, hub.runtime.home, thaw(saved["latest"]))
    hub.runtime.review()


def take_out(hub: Hub, is_leaving: Chosen) -> Saved:
    """Nothing is emitted: their windows, alarms and `while`s go on elsewhere."""
    versions = {digest: _take_version(each, is_leaving) for digest, each in hub.versions.items()}
    params, progress = {}, {}
    for device in [device for device in hub.context.devices if is_leaving(device)]:
        if own := hub.context.devices.pop(device).get("params"):
            params[device] = own
        if device in hub.watermark.progress:
            progress[device] = hub.watermark.progress[device]
        hub.drop_from_roster(device)
    hub.revision += 1
    hub.runtime.switches += 1
    return {"versions": versions, "params": params, "progress": progress}


def put_in(
    hub: Hub, saved: Saved, newcomers: Mapping[str, Newcomer], posted: Iterable[Posted], now_us: int
) -> dict[str, str]:
    """Returns why a device cannot run the policy, for each that cannot."""
    hub.tick(now_us, paused=True)
    refusals = _add_to_roster(hub, saved["params"], newcomers)
    *_, last = saved["versions"]
    for digest, state in saved["versions"].items():
        if runtime := hub.versions.get(digest):
            _put_lanes(runtime, state["devices"])
        # As in an update, the shared lanes go on in the newest version.
        if runtime := hub.runtime if digest == last else runtime:
            _put_shared(runtime, state)
    hub.select_all(newcomers)
    for device, newcomer in newcomers.items():
        if newcomer.online and hub.selects(device) and hub.runtime.gathers:
            hub.watermark.expect(device, saved["progress"].get(device, -NEVER))
    for came_us, stream, t, record in posted:
        hub.tick(came_us)
        hub.post(stream, t, record)
    hub.behind.update(device for device, newcomer in newcomers.items() if newcomer.online)
    hub.tick(now_us)
    for runtime in hub.versions.values():
        runtime.release_fetched(arrived=True)  # which asks for the rows that they wait for
    hub.revision += 1
    hub.runtime.switches += 1
    return refusals


def _take_version(runtime: Runtime, is_leaving: Chosen) -> Saved:
    runtime.drain()
    lanes = {name: runtime.own.pop(name) for name in list(runtime.own) if is_leaving(name)}
    gone = set(lanes.values())
    runtime.awaiting = {place: None for place in runtime.awaiting if place[0] not in gone}
    runtime.met = {device for device in runtime.met if not is_leaving(device)}
    leaving = [event for event in runtime.waiting if is_leaving(event[-1].get("device"))]
    if leaving:
        runtime.waiting[:] = [e for e in runtime.waiting if not is_leaving(e[-1].get("device"))]
        heapify(runtime.waiting)
    return {
        "devices": {name: saving.save(runtime, lane, False, True) for name, lane in lanes.items()},
        "shared": [
            [lane.now, freeze(take_entries(runtime, lane, is_leaving))]
            for lane in (runtime.home, runtime.fleet)
        ],
        "waiting": freeze(sorted(leaving)),
    }


def _add_to_roster(
    hub: Hub, params: Mapping[str, dict[str, Any]], newcomers: Mapping[str, Newcomer]
) -> dict[str, str]:
    """With no condition judged yet: what they read is still to come."""
    refusals = {}
    for device, (tags, streams, online, caught_up) in newcomers.items():
        known = hub.context.devices[device] = {"tags": clean(tags)}
        for name, value in params.get(device, {}).items():
            with suppress(ValueError):  # a push since the release has done away with it
                hub.policy.check_param(name, value, one_device=True)
                known.setdefault("params", {})[name] = value
        if streams is not None and (refusal := hub.announce(device, streams)):
            refusals[device] = refusal
        if not online:
            hub.offline.add(device)
        elif not caught_up:
            hub.behind.add(device)
    if params:
        hub.follow_values()
    return refusals


def _put_lanes(runtime: Runtime, lanes: Mapping[str, Saved]) -> None:
    for device, state in lanes.items():
        saving.restore(lane := runtime.lane_of(device), state)
        runtime.furnish(lane)


def _put_shared(runtime: Runtime, state: Saved) -> None:
    """The clocks go back to where these entries stopped, so that no deadline comes early or out
    of turn. Those of the devices that were here lie ahead, and are not met again.
    """
    for lane, (now, entries) in zip((runtime.home, runtime.fleet), state["shared"], strict=True):
        if -NEVER < now < lane.now:
            lane.now = lane.done = now
        put_entries(runtime, lane, thaw(entries))
    for clock, is_input, _, port, t, record in thaw(state["waiting"]):
        runtime.arrivals += 1
        heappush(runtime.waiting, (clock, is_input, runtime.arrivals, port, t, record))
