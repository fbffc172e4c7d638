"""Putting the faults that heartbeats report into the log, and taking them out once mended."""

from collections.abc import Iterator
from typing import Any

from wellhead.cloud.aggregator.commit import PendingCommit
from wellhead.cloud.aggregator.downlink import Downlink
from wellhead.cloud.control.devices import Device
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.runtime.lineage import Scope
from wellhead.cloud.runtime.sources import BEHIND, DISK, SENSOR, Fault
from wellhead.protocol.reader import Frame

_MAX_DETAIL_CHARS = 200
_LAG_HEARTBEATS = 2
_LEAST_LAG_MS = 10_000  # after an outage a device waits up to 8 s before it sends a frame again


class FaultWatch:
    """A fault outlasts its last mention until a frame has brought the readings from after it."""

    def __init__(self, pending: PendingCommit, downlink: Downlink) -> None:
        self._pending = pending
        self._standings = pending.state.standings
        self._downlink = downlink

    def heartbeat(self, device: Device, heartbeat: dict[str, Any], now: Moment) -> None:
        session, known = (
            self._downlink.sessions[device.name],
            self._standings.of(device.name).faults,
        )
        self._note_gates(device.name, heartbeat, now)
        reported = list(_reported(heartbeat, now.us))
        if self._is_behind(device, heartbeat, now):
            reported.append(Fault(BEHIND, "its frames are not getting through", now.us))
        # A device that has started again has forgotten a fault, which is not to have mended it.
        awaited = [name for name, stream in heartbeat["streams"].items() if stream.get("awaited")]
        reported += [fault for fault in known if fault.scope.stream in awaited]
        if not (known or reported):
            return
        old, said = list(map(_identity, known)), list(map(_identity, reported))
        if new := [fault for fault in reported if _identity(fault) not in old]:
            self._pending.record("faults", now, device.name, known + new)
        mended = [each for each in old if each not in said]
        if mended != session.mended:
            session.mended, session.mended_us = mended, now.us
            if mended:
                self._downlink.send(device.name, "flush", now, until=now.us)

    def frame_taken(self, device: Device, frame: Frame, now: Moment) -> None:
        if not (known := self._standings.of(device.name).faults):
            return
        session = self._downlink.sessions[device.name]
        over = []
        if frame.progress_us >= session.mended_us:
            over, session.mended = session.mended, []
        if not frame.backlog:
            session.lagging_ms = None
            over.append((BEHIND, Scope()))
        if (left := [fault for fault in known if _identity(fault) not in over]) != known:
            self._pending.record("faults", now, device.name, left)

    def _note_gates(self, name: str, heartbeat: dict[str, Any], now: Moment) -> None:
        known, plans = self._standings.of(name).closed, heartbeat["plans"]
        for policy in sorted({*known, *plans}):
            closed = plans.get(policy, {}).get("closed") or {}
            if closed != known.get(policy, {}):
                self._pending.record("closed", now, name, policy, closed)

    def _is_behind(self, device: Device, heartbeat: dict[str, Any], now: Moment) -> bool:
        """Not at once: a device that has just come back, or a step of the clock, looks the same."""
        session, every_ms = self._downlink.sessions[device.name], max(heartbeat["every"], 1000)
        lag_us = 0 if device.progress_us is None else now.us - device.progress_us
        allowed_us = max(_LAG_HEARTBEATS * every_ms, _LEAST_LAG_MS) * 1000
        if not heartbeat.get("backlog") or lag_us <= allowed_us:
            session.lagging_ms = None
        elif session.lagging_ms is None:
            session.lagging_ms = now.steady_ms
        return session.lagging_ms is not None and now.steady_ms - session.lagging_ms >= every_ms


def _identity(fault: Fault) -> tuple[str, Scope]:
    """Without the driver's words, which may change with every try."""
    return fault.cause, fault.scope


def _reported(heartbeat: dict[str, Any], now_us: int) -> Iterator[Fault]:
    for name, stream in heartbeat["streams"].items():
        if fault := stream.get("fault"):
            dead = sorted(stream["dead"]) if stream.get("dead") else None
            what = ", ".join(f"{name}.{each}" for each in dead) if dead else name
            since_us = min(stream.get("since") or now_us, now_us)
            yield Fault(SENSOR, _short(f"{what} ({fault})"), since_us, Scope(name, dead))
    if disk := heartbeat.get("disk"):
        yield Fault(DISK, _short(disk), now_us)
    for policy, report in heartbeat["plans"].items():
        if failed := report.get("failed"):
            yield Fault("policy failed", _short(failed), now_us, Scope(policy=policy))
        elif report.get("refused") and not report.get("digest"):
            reason = _short(report["refused"]["reason"])
            yield Fault("policy refused", reason, now_us, Scope(policy=policy))
        for rule, why in (report.get("slow") or {}).items():
            scope = Scope(policy=policy, rules=[rule])
            yield Fault("rule stopped", _short(f"{rule} ({why})"), now_us, scope)


def _short(text: str) -> str:
    return text[:_MAX_DETAIL_CHARS]
