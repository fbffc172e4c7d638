"""The log's entries for what `Operations` changes: each is applied, and put on the record."""

import json
from collections.abc import Callable
from typing import Any

from wellhead.cloud.aggregator.alarms import AlarmList
from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.control.devices import Device
from wellhead.cloud.model.rows import Change, Outcome
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.protocol.rows import text

_MAX_SHOWN_CHARS = 200


class Amendments:
    """`outcome` gives that of the entry being applied, with its time."""

    def __init__(
        self,
        devices: dict[str, Device],
        deployments: dict[str, Deployment],
        alarm_list: AlarmList,
        outcome: Callable[[], Outcome],
    ) -> None:
        self._devices = devices
        self._deployments = deployments
        self._alarm_list = alarm_list
        self._outcome = outcome
        self.kinds: dict[str, Callable[..., None]] = {
            "set": self._set,
            "tags": self._tags,
            "acknowledge": self._acknowledge,
            "shelve": self._shelve,
            "unshelve": self._unshelve,
            "note": self._note,
        }

    def _set(
        self, policy: str, values: dict[str, Any], unset: list[str], device: str | None, who: str
    ) -> None:
        def change(runtime: PolicyRuntime) -> None:
            before = runtime.params(device)
            for name, value in values.items():
                runtime.set_param(name, value, device)
            for name in unset:
                runtime.unset_param(name, device)
            after = runtime.params(device)
            told = [
                f"{n} from {_shown(before[n])} to {_shown(after[n])}" for n in (*values, *unset)
            ]
            summary = f"Set {', '.join(told)} in {policy}" + (f" for {device}" if device else "")
            self._note(who, "set", summary, policy, device)

        self._deployments[policy].use(change)

    def _tags(self, name: str, tags: dict[str, Any], who: str) -> None:
        before, self._devices[name].tags = self._devices[name].tags, tags
        for deployment in self._deployments.values():
            deployment.use(lambda runtime: runtime.set_device(name, tags))
        summary = f"Changed the tags of {name} from {_shown(before)} to {_shown(tags)}"
        self._note(who, "tag", summary, None, name)

    def _acknowledge(self, alarm: str, note: str, who: str) -> None:
        self._alarm_list.alarms[alarm].acknowledged = self._mark(note, who)
        self._note_alarm(alarm, who, "acknowledge", "Acknowledged", note)

    def _shelve(self, alarm: str, length_ms: int, note: str, who: str) -> None:
        mark = self._mark(note, who)
        self._alarm_list.alarms[alarm].shelved = mark | {"until": mark["at"] + length_ms}
        reason = f"for {length_ms / 60_000:.5g} min" + (note and f", {note}")
        self._note_alarm(alarm, who, "shelve", "Shelved", reason)

    def _unshelve(self, alarm: str, who: str) -> None:
        self._alarm_list.alarms[alarm].shelved = None
        self._note_alarm(alarm, who, "unshelve", "Unshelved", "")

    def _mark(self, note: str, who: str) -> dict[str, Any]:
        return {"by": who, "at": self._outcome().now_us // 1000, "note": note or None}

    def _note_alarm(self, alarm_id: str, who: str, action: str, done: str, note: str) -> None:
        alarm = self._alarm_list.alarms[alarm_id]
        of = " ".join(map(text, alarm.key.values()))[:_MAX_SHOWN_CHARS]
        summary = (
            f"{done} {alarm.policy}.{alarm.rule}" + (of and f" of {of}") + (note and f": {note}")
        )
        device = (alarm.record or {}).get("device")
        self._note(who, action, summary, alarm.policy, None if device is None else text(device))

    def _note(
        self,
        who: str,
        action: str,
        summary: str,
        policy: str | None = None,
        device: str | None = None,
    ) -> None:
        self._outcome().changes.append(Change(who, action, summary, policy, device))


def _shown(value: object) -> str:
    found = json.dumps(value, ensure_ascii=False)
    return found if len(found) <= _MAX_SHOWN_CHARS else found[:_MAX_SHOWN_CHARS] + "…"
