"""Gaps that arise here: a policy has stopped, or events came late or were dropped at a bound."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.control.devices import Device
from wellhead.cloud.model.rows import Gap
from wellhead.cloud.runtime.lateness import Late
from wellhead.cloud.runtime.lineage import Scope
from wellhead.cloud.storage.store import EVERY_DEVICE

if TYPE_CHECKING:
    from wellhead.cloud.aggregator.state import State

LATE, BOUND, STOPPED = "late", "bound", "policy stopped"
UNENROLLED = "unenrolled"
_DETAILS = {
    LATE: "its events came after these windows had closed",
    BOUND: "events were dropped at a bound of the aggregator",
    UNENROLLED: "what the aggregator had gathered for its next results was discarded",
}


class Shortfalls:
    """Changed only by entries of the log."""

    def __init__(self, state: "State") -> None:
        self._state = state
        self.stopped: dict[str, Gap] = {}  # the open gap of each policy that has stopped

    def follow(self, deployment: Deployment) -> None:
        """After an entry, which may have stopped the policy or brought it late events."""
        name, now_us = deployment.name, self._state.now_us
        if deployment.failure and not deployment.removed and name not in self.stopped:
            gap = Gap(EVERY_DEVICE, name, now_us, now_us, None, STOPPED, None, deployment.failure)
            self.stopped[name] = gap._replace(is_open=True, mark=self._state.losses.mark())
            self._state.outcome.gaps.append(self.stopped[name])
        for late in _joined(deployment.runtime.take_late()) if deployment.runtime else ():
            self._late(deployment, late)

    def end_stops(self) -> None:
        for name in list(self.stopped):
            found = self._state.deployments.get(name)
            if not found or found.removed or not found.failure:
                ended = self.stopped.pop(name)._replace(to_t=self._state.now_us, is_open=False)
                self._state.outcome.gaps.append(ended)

    def abandon(self, device: Device) -> None:
        """Call it before the policies forget a device, and its open windows with it."""
        for deployment in self._state.running():
            name, detail = deployment.name, _DETAILS[UNENROLLED]
            for engine in deployment.runtime.versions.values() if deployment.runtime else ():
                for rule, span in engine.unfinished(device.name).items():
                    hit = {name: engine.lineages.after(rule)}
                    gap = Gap(device.name, name, *span, None, UNENROLLED, hit, detail)
                    self._state.losses.lose(device, gap)

    def _late(self, deployment: Deployment, late: Late) -> None:
        """A backlog comes frame by frame, so each makes the gap of the one before longer."""
        name = deployment.name
        device = self._state.devices.get(late.device) if type(late.device) is str else None
        before = self._state.standings.of(device.name).late if device else {}
        reason = BOUND if late.is_dropped else LATE
        key = f"{name}.{late.rule}" + " bound" * late.is_dropped
        if device and late.lane_us is not None:  # the rule's latest row has no successor
            scope, what = Scope(policy=name, rules=[late.rule]), "its clock has been set back"
            self._state.standings.note_overtaken(device.name, scope, late.lane_us + 1, what)
        gap = before.get(key)
        if gap and late.from_us <= gap.to_t and late.to_us >= gap.from_t:
            longer = gap._replace(
                from_t=min(gap.from_t, late.from_us), to_t=max(gap.to_t, late.to_us)
            )
            if longer == gap:
                return
            gap = longer
        else:
            runtimes = deployment.runtime.versions.values() if deployment.runtime else ()
            rules = sorted({rule for each in runtimes for rule in each.lineages.after(late.rule)})
            detail = _DETAILS[reason]
            owner = device.name if device else EVERY_DEVICE
            gap = Gap(owner, name, late.from_us, late.to_us, None, reason, {name: rules}, detail)
            # Those of no one device are kept to one for each window.
            gap = gap._replace(mark=self._state.losses.mark() if device else f"{key} {late.to_us}")
            if device:
                self._state.losses.count(device, reason)
        before[key] = gap
        self._state.outcome.gaps.append(gap)


def _joined(events: Iterable[Late]) -> list[Late]:
    """Those of one device and rule that touch, as one."""
    found: list[Late] = []
    last: dict[tuple[str, str, bool], int] = {}
    for late in events:
        index = last.get(key := (str(late.device), late.rule, late.is_dropped))
        if index is not None and found[index].from_us <= late.from_us <= found[index].to_us:
            found[index] = found[index]._replace(to_us=max(found[index].to_us, late.to_us))
        else:
            last[key] = len(found)
            found.append(late)
    return found
