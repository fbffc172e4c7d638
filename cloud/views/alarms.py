"""Alarms as the API shows them."""

from typing import Any

from typing_extensions import TypedDict

from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.aggregator.currency import Currency
from wellhead.cloud.model.pacing import Steps
from wellhead.protocol import rows

_PRESSING = ("unacknowledged", "acknowledged", "cleared unacknowledged", "shelved", "normal")


class AlarmView(TypedDict):
    id: str
    policy: str
    rule: str
    key: dict[str, Any]
    device: Any
    state: str
    active: bool | None
    stale: bool
    stale_reason: str | None
    raised_at: float | None
    changed_at: float
    row: dict[str, Any]
    acknowledged: dict[str, Any] | None
    shelved: dict[str, Any] | None


def alarm_views(
    aggregator: Aggregator,
    now_us: int,
    policy: str | None = None,
    normal_too: bool = False,
    stale_too: bool = False,
) -> Steps[AlarmView]:
    """The most pressing first."""
    if policy is not None:
        aggregator.deployment(policy)
    alarms = aggregator.state.alarm_list.alarms
    shown = {n for n, each in aggregator.state.deployments.items() if not each.removed}
    shown &= shown if policy is None else {policy}
    changed: dict[str, dict[str, int]] = {state: {} for state in _PRESSING}
    for alarm_id in list(alarms):
        if (alarm := alarms.get(alarm_id)) and alarm.policy in shown:
            changed[alarm.state(now_us)][alarm_id] = alarm.changed_us
        yield None
    if not (normal_too or stale_too):
        del changed["normal"]
    currency = Currency(aggregator)
    for times in changed.values():
        for alarm_id in sorted(times, key=times.__getitem__, reverse=True):
            view = (
                alarm_view(aggregator, alarm_id, now_us, currency) if alarm_id in alarms else None
            )
            yield (
                view
                if view and (normal_too or view["stale"] or view["state"] != "normal")
                else None
            )


def alarm_view(
    aggregator: Aggregator, alarm_id: str, now_us: int, currency: Currency | None = None
) -> AlarmView:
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
