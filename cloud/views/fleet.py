"""The aggregator's state as the API shows it. Whatever is not known to be current says so."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.aggregator.currency import Currency, marks
from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.aggregator.desired import placement, presence
from wellhead.cloud.control.devices import Device
from wellhead.cloud.control.versions import Version
from wellhead.cloud.language import Policy
from wellhead.cloud.model.errors import ConflictError, RefusedError, UnknownNameError
from wellhead.cloud.model.rows import Event, Gap
from wellhead.cloud.runtime.sources import BEHIND, DISK
from wellhead.cloud.views.health import KINDS, STATES, health, some
from wellhead.cloud.views.outputs import outputs
from wellhead.protocol import rows

View = dict[str, Any]
_MOST_NAMES = 10
_PRESSING = ("unacknowledged", "acknowledged", "cleared unacknowledged", "shelved", "normal")


def status(aggregator: Aggregator) -> View:
    state = aggregator.state
    states = dict.fromkeys(STATES, 0)
    kinds: dict[str, list[str]] = {}
    for name, each in sorted(state.devices.items()):
        found = health(aggregator, each, aggregator.state.now_us)
        states[found["state"]] += 1
        for kind in {reason["kind"] for reason in found["reasons"]}:
            kinds.setdefault(kind, []).append(name)
    return counters(aggregator) | {
        "devices": states,
        "health": {
            kind: {"count": len(kinds[kind]), "devices": kinds[kind][:_MOST_NAMES]}
            for kind in KINDS
            if kind in kinds
        },
    }


def counters(aggregator: Aggregator) -> View:
    state = aggregator.state
    return {"position": state.position, "counters": dict(sorted(state.counters.items()))}


def warnings(aggregator: Aggregator) -> list[str]:
    twins = aggregator.downlink.twins.names()
    text = (
        f"Two machines use the device file of {some(twins)}, and only one is heard at a time. "
        "Enroll one of them under another name."
    )
    return [text] if twins else []


def latest(aggregator: Aggregator, policy: str, rule: str, events: list[Event]) -> list[View]:
    return [
        {"_rule": rule, **rows.row(*event), "_stale": False, **marks(why)}
        for event, why in zip(
            events, Currency(aggregator).doubts(policy, rule, events), strict=True
        )
    ]


def devices(aggregator: Aggregator) -> list[View]:
    return [device(aggregator, each) for _, each in sorted(aggregator.state.devices.items())]


def policies(aggregator: Aggregator) -> list[View]:
    views = [policy(aggregator, name) for name in sorted(aggregator.state.deployments)]
    for view in views:
        del view["text"]
        view["devices"] = dict(Counter(device["state"] for device in view["devices"]))
    return views


def policy(aggregator: Aggregator, name: str) -> View:
    deployment = aggregator.deployment(name)
    newest = deployment.policy
    versions = aggregator.state.versions.get(name)
    on_devices = [
        {"device": device.name, **_placement(aggregator, device, name)}
        for _, device in sorted(aggregator.state.devices.items())
    ]
    return {
        "policy": name,
        "state": "removing"
        if deployment.removed
        else "running"
        if deployment.runtime
        else "failed",
        "reason": deployment.failure,
        "version": newest and newest.digest,
        "number": versions.newest.number if versions else None,
        "canary": aggregator.canaries.view(deployment),
        "runs_on_devices": bool(newest and newest.device_plan),
        "draining": list(deployment.versions)[:-1],
        "pushed_by": deployment.pushed_by,
        "pushed_at": deployment.pushed_us // 1000,
        "stored": _stored(deployment),
        "alarms": [] if deployment.removed else list(aggregator.state.alarm_list.rules(name)),
        **_connections(newest),
        "queries": dict(newest.queries) if newest else {},
        "counters": dict(deployment.runtime.counters) if deployment.runtime else {},
        "sources": aggregator.outside.view(name),
        "devices": on_devices,
        "text": deployment.text,
    }


def version(aggregator: Aggregator, name: str, found: Version) -> View:
    deployment = aggregator.state.deployments.get(name)
    is_newest = found is aggregator.state.history(name).newest
    return {
        "number": found.number,
        "version": found.digest,
        "by": found.by,
        "at": found.at_us // 1000,
        "note": found.note,
        "current": is_newest and deployment is not None and not deployment.removed,
    }


def params(aggregator: Aggregator, name: str) -> list[View]:
    deployment = aggregator.deployment(name)
    runtime, newest = deployment.runtime, deployment.policy
    if runtime is None or newest is None:
        raise ConflictError(f"the policy `{name}` is not running")
    values, settings = runtime.params(), runtime.settings()
    return [
        {
            "name": param,
            "value": values[param],
            "default": declared.default,
            "kind": declared.kind,
            "low": declared.low,
            "high": declared.high,
            "fixed": param in newest.planner.policy.fixed,
            "devices": {owner: value for owner, of, value in settings if owner and of == param},
        }
        for param, declared in newest.params.items()
    ]


def alarms(
    aggregator: Aggregator,
    now_us: int,
    policy: str | None = None,
    normal_too: bool = False,
    stale_too: bool = False,
) -> list[View]:
    if policy is not None:
        aggregator.deployment(policy)
    currency = Currency(aggregator)
    shown = {n for n, each in aggregator.state.deployments.items() if not each.removed}
    shown &= shown if policy is None else {policy}
    found = [
        alarm(aggregator, alarm_id, now_us, currency)
        for alarm_id, each in aggregator.state.alarm_list.alarms.items()
        if each.policy in shown and (normal_too or stale_too or each.state(now_us) != "normal")
    ]
    if not normal_too:
        found = [each for each in found if each["stale"] or each["state"] != "normal"]
    return sorted(found, key=lambda each: (_PRESSING.index(each["state"]), -each["changed_at"]))


def alarm(
    aggregator: Aggregator, alarm_id: str, now_us: int, currency: Currency | None = None
) -> View:
    found = aggregator.state.alarm_list.alarms[alarm_id]
    record = found.record or {}
    why = (currency or Currency(aggregator)).doubt(
        found.policy, found.rule, found.changed_us, record
    )
    return {
        "id": alarm_id,
        "policy": found.policy,
        "rule": found.rule,
        "key": found.key,
        "device": record.get("device"),
        "state": found.state(now_us),
        "active": found.active,
        "stale": why is not None,
        "stale_reason": why,
        "raised_at": None if found.raised_us is None else rows.millis(found.raised_us),
        "changed_at": rows.millis(found.changed_us),
        "row": {"_rule": found.rule, **rows.row(found.changed_us, record)},
        "acknowledged": found.acknowledged,
        "shelved": found.shelved if found.is_shelved(now_us) else None,
    }


def gap(found: Gap, now_us: int) -> View:
    return {
        "device": found.device,
        "policy": found.policy,
        "policies": found.hit,
        "from": found.from_t // 1000,
        "to": -(-max(found.to_t, now_us if found.is_open else found.to_t) // 1000),
        "open": found.is_open,
        "results": found.results,
        "reason": found.reason,
        "detail": found.detail,
    }


def check_stored(
    aggregator: Aggregator, in_store: Iterable[tuple[str, str]], policy: str, rule: str
) -> None:
    """Raise unless the rule stores rows, or once did."""
    known = {name: set(_stored(each)) for name, each in aggregator.state.deployments.items()}
    for name, stored in in_store:
        known.setdefault(name, set()).add(stored)
    if policy not in known:
        raise UnknownNameError("policy", policy, known)
    if rule in known[policy]:
        return
    deployment = aggregator.state.deployments.get(policy)
    if deployment and deployment.policy and rule in deployment.policy.rules:
        raise RefusedError(f"`{policy}.{rule}` keeps no rows: end the rule with `|> store`")
    raise UnknownNameError(f"stored rule in `{policy}`", rule, known[policy])


def _connections(policy: Policy | None) -> View:
    """How events come in other than from devices, and where they are published."""
    if policy is None:
        return {"posted": [], "declared": {}, "publishes": []}
    flows, quote = policy.planner.policy.flows, policy.planner.source.quote
    outer = {n: s.kind for n, s in policy.streams.items() if s.kind not in ("device", "presence")}
    return {
        "posted": [name for name, kind in outer.items() if kind == "posted"],
        "declared": {name: quote(flows[name].node) for name in outer},
        "publishes": [
            {
                "rule": output["rule"],
                "topic": "".join(f"{{{p}}}" if i % 2 else p for i, p in enumerate(output["topic"])),
            }
            for output in policy.outputs
            if output["kind"] == "publish"
        ],
    }


def _stored(deployment: Deployment) -> list[str]:
    rules = deployment.policy.rules if deployment.policy else {}
    return [name for name, rule in rules.items() if rule.stored]


def device(aggregator: Aggregator, device: Device) -> View:
    last_seen = aggregator.downlink.last_seen(device.name)
    heartbeat = last_seen.heartbeat or {}
    status = presence(device, aggregator.downlink)
    faults = aggregator.state.standings.of(device.name).faults
    is_behind = not device.caught_up or any(fault.cause in (BEHIND, DISK) for fault in faults)
    names = sorted({*aggregator.state.deployments, *heartbeat.get("plans", ())})
    placements = {name: _placement(aggregator, device, name) for name in names}
    return {
        "device": device.name,
        "status": status,
        "online": status == "online",
        "stale": status != "online" or is_behind or device.name in aggregator.downlink.twins,
        "health": health(aggregator, device, aggregator.state.now_us),
        "last_seen": last_seen.heard_us and last_seen.heard_us // 1000,
        "tags": device.tags,
        "revoked": device.revoked,
        "policies": {
            name: found for name, found in placements.items() if found["state"] != "not selected"
        },
        "gaps": device.gaps,
        "refused": last_seen.refused,
        **{key: heartbeat.get(key) for key in ("engine", "free", "streams", "counters")},
        "outputs": outputs(aggregator.state, heartbeat, status == "online"),
        "backlog": heartbeat.get("backlog") if is_behind else 0,
        "enrolled_by": device.enrolled_by,
    }


def _placement(aggregator: Aggregator, device: Device, policy: str) -> View:
    """One policy on one device."""
    last_seen = aggregator.downlink.last_seen(device.name)
    session = aggregator.downlink.sessions.get(device.name)
    deployment, report = aggregator.state.deployments.get(policy), last_seen.report(policy)
    state, reason, wanted = placement(
        policy, deployment, device, aggregator.downlink, aggregator.config
    )
    return {
        "state": state,
        "reason": reason,
        "desired": wanted.digest,
        "running": report.get("digest"),
        "leases": list(report.get("leases", ())) if session and session.reported else [],
        "counters": report.get("counters", {}),
    }
