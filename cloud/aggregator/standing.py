"""What the log knows to be amiss with each device: its faults, its open gaps and its alarms.

It is kept beside `Device` and not in it, so checkpoints and handovers keep their format.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.control.devices import Device
from wellhead.cloud.model.rows import Gap
from wellhead.cloud.runtime.lineage import Scope
from wellhead.cloud.runtime.sources import MISSING, Fault
from wellhead.edge.engine.values import NEVER

if TYPE_CHECKING:
    from wellhead.cloud.aggregator.state import State

_MAX_ENDED = 64
_JUST_ENDED, _SETTLED = -1, NEVER - 1
_FORMER_BOOTS = 4  # an outbox drains in order, so only the last can have frames with no ack


class OpenGap(NamedTuple):
    reason: str
    scope: Scope
    from_us: int  # as the device gave it, by which its end is known
    detail: str | None
    stored: dict[str, Gap]  # for each policy that it hits now


@dataclass
class Standing:
    faults: list[Fault] = field(default_factory=list)
    missing: Fault | None = None  # rows that were acknowledged, or its state, are gone
    ended: list[Fault] = field(default_factory=list)  # faults that results may still be older than
    closed: dict[str, dict[str, int]] = field(default_factory=dict)  # policy -> gate -> since, or 0
    last_closed: dict[str, int] = field(
        default_factory=dict
    )  # POLICY.GATE -> when, even if open now
    is_restored: bool = False  # no frame of it has come since a backup was restored
    dropped_us: int | None = None  # results up to this time were dropped from its outbox
    awaited: dict[str, int] = field(default_factory=dict)  # policy -> ordered then, not yet seen
    open: list[OpenGap] = field(default_factory=list)
    running: list[list[str]] = field(default_factory=list)  # the plans that `open` was fitted to
    late: dict[str, Gap] = field(default_factory=dict)  # by policy and rule, to be made longer
    shift_us: int = 0  # added to the times of its latest boot, whose clock is ahead
    untold: list[str] = field(default_factory=list)  # policies whose alarms it must restate
    differences: dict[str, int] = field(default_factory=dict)  # POLICY.RULE -> xor of digests

    @property
    def all_faults(self) -> list[Fault]:
        return self.faults + ([self.missing] if self.missing else []) + self.ended

    def note_ended(self, scope: Scope, t: int, what: str = "the rule has been stopped") -> None:
        what = f"{scope.stream} has failed" if scope.stream else what
        others = [fault for fault in self.ended if fault.scope != scope]
        self.ended = [*others[-_MAX_ENDED:], Fault(MISSING, f"{what} since", t, scope, _JUST_ENDED)]

    def set_back(self, moved: Callable[[int], int]) -> None:
        """Else rows would be taken for older than these times until the clock had passed them."""

        def fault(each: Fault) -> Fault:
            return each._replace(since_us=moved(each.since_us))

        self.faults, self.ended = [*map(fault, self.faults)], [*map(fault, self.ended)]
        self.missing = self.missing and fault(self.missing)
        self.dropped_us = self.dropped_us and moved(self.dropped_us)
        for times in self.last_closed, self.awaited:
            times.update({name: moved(t) for name, t in times.items()})

    def closed_gates(self, policy: str, since_us: int = NEVER) -> set[str]:
        """Those that have not been open since then."""
        return {gate for gate, t in self.closed.get(policy, {}).items() if t <= since_us}

    def snapshot(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Standing":
        found = cls(**saved)
        found.faults = [Fault.restore(each) for each in found.faults]
        found.ended = [Fault.restore(each) for each in found.ended]
        found.missing = found.missing and Fault.restore(found.missing)
        found.late = {name: Gap(*gap) for name, gap in found.late.items()}
        found.open = [
            OpenGap(reason, Scope(*scope), from_us, detail, {p: Gap(*g) for p, g in stored.items()})
            for reason, scope, from_us, detail, stored in found.open
        ]
        return found


class Standings:
    """Changed only by entries of the log."""

    def __init__(self, state: "State") -> None:
        self._state = state
        self._devices: dict[str, Standing] = {}
        self._former: dict[str, list[Any]] = {}  # of names unenrolled: frames taken, progress
        self.kinds: dict[str, Callable[..., None]] = {
            "faults": self._faults,
            "closed": self._closed,
            "restored": self._restored,
            "untold": self.want_restated,
            "restated": self._restated,
            "compared": self._compared,
        }

    def of(self, device: str) -> Standing:
        return self._devices.get(device) or self._devices.setdefault(device, Standing())

    def tell(self, name: str, deployments: Iterable[Deployment] | None = None) -> None:
        """Let policies' conditions know of a device's faults."""
        faults = self.of(name).all_faults
        for deployment in self._state.running() if deployments is None else deployments:
            deployment.use(lambda runtime: runtime.set_faults(name, faults))

    def note_missing(self, name: str, until_us: int, detail: str, is_lost: bool = False) -> None:
        """Whatever it said before may have been overtaken by something that is not here."""
        self.of(name).missing = Fault(MISSING, detail, until_us)
        self._state.alarm_list.doubt(name, is_lost)
        for policy in self._state.devices[name].holds:
            self.want_restated(name, policy)
        self.tell(name)

    def settle(self, name: str, progress_us: int) -> None:
        """After a frame: a rule that tells only of changes is current once it has had its say."""
        standing = self.of(name)
        if all(fault.passed_us == _SETTLED for fault in standing.ended):
            return
        runtimes = {each.name: each.runtime for each in self._state.running() if each.runtime}
        versions = [
            (p, run.lineages)
            for p, runtime in runtimes.items()
            for run in runtime.versions.values()
        ]
        delays = {0}.union(*(lineages.delays_us for _, lineages in versions))
        ended = []
        for fault in standing.ended:
            for policy, lineages in versions if fault.passed_us == _JUST_ENDED else ():
                if fault.scope.policy in (None, policy) and lineages.must_restate(fault.scope):
                    self.want_restated(name, policy)
                    runtimes[policy].restate(name)
            passed_us = max(progress_us - fault.since_us, fault.passed_us or 0, 0)
            reached_us = max(delay for delay in delays if delay <= passed_us)
            ended.append(
                fault._replace(passed_us=_SETTLED if reached_us == max(delays) else reached_us)
            )
        if ended != standing.ended:
            standing.ended = ended
            self.tell(name)

    def want_restated(self, name: str, policy: str) -> None:
        if policy not in (untold := self.of(name).untold):
            untold.append(policy)

    def note_gone(self, name: str, scope: Scope) -> None:
        """Rules that no longer run may come back, and their rows so far are then out of date."""
        if (progress_us := self._state.devices[name].progress_us) is not None:
            self.of(name).note_ended(scope, progress_us)
            self.tell(name)

    def note_overtaken(self, name: str, scope: Scope, t: int, what: str) -> None:
        """Rows from before `t` would have had a successor, but its events could not be used."""
        if not any((each.scope, each.since_us) == (scope, t) for each in self.of(name).ended):
            self.of(name).note_ended(scope, t, what)
            self.tell(name)

    def forget_policy(self, name: str, policy: str) -> None:
        """The device no longer holds any version of it."""
        standing = self.of(name)
        standing.awaited.pop(policy, None)
        self.note_gone(name, Scope(policy=policy))
        self._restated(name, policy)
        for found in standing.late, standing.differences, standing.last_closed:
            for rule in [rule for rule in found if rule.partition(".")[0] == policy]:
                del found[rule]

    def unenroll(self, device: Device) -> None:
        """Its outbox may come back under a new key, with frames that have been taken."""
        self._devices.pop(device.name, None)
        if device.taken:
            taken = dict(list(device.taken.items())[-_FORMER_BOOTS:])
            self._former[device.name] = [taken, device.progress_us]

    def enroll(self, device: Device) -> None:
        device.taken, device.progress_us = self._former.pop(device.name, ({}, None))
        self.note_gone(device.name, Scope())

    def take_out(self, is_leaving: Callable[[str], bool]) -> dict[str, Any]:
        devices, former = ([*filter(is_leaving, each)] for each in (self._devices, self._former))
        return {
            "devices": {name: self._devices.pop(name).snapshot() for name in devices},
            "former": {name: self._former.pop(name) for name in former},
        }

    def snapshot(self) -> dict[str, Any]:
        saved = ((name, standing.snapshot()) for name, standing in self._devices.items())
        return {"devices": {name: each for name, each in saved if each}, "former": self._former}

    def restore(self, saved: dict[str, Any]) -> None:
        """Adds to what there is, so it takes a handover's too."""
        self._devices |= {name: Standing.restore(s) for name, s in saved.get("devices", {}).items()}
        self._former |= saved.get("former", {})

    def _faults(self, name: str, faults: list[list[Any]]) -> None:
        self.of(name).faults = [Fault.restore(each) for each in faults]
        self.tell(name)

    def _closed(self, name: str, policy: str, closed: dict[str, int]) -> None:
        standing = self.of(name)
        before = standing.closed.pop(policy, {})
        if closed:
            standing.closed[policy] = closed
        for gate, t in closed.items():
            if t and t != before.get(gate):
                standing.last_closed[f"{policy}.{gate}"] = min(t, self._state.now_us)

    def _restored(self) -> None:
        for name in self._state.devices:
            self.of(name).is_restored = True

    def _restated(self, name: str, policy: str) -> None:
        standing = self.of(name)
        standing.untold = [each for each in standing.untold if each != policy]

    def _compared(self, name: str, policy: str, rule: str, difference: int) -> None:
        differences = self.of(name).differences
        differences.pop(f"{policy}.{rule}", None)
        self._state.alarm_list.compared(name, policy, rule, difference)
        if difference:
            differences[f"{policy}.{rule}"] = difference
            self.want_restated(name, policy)
