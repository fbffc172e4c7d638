"""Leases: granted the moment a condition holds, renewed while it does, revoked when it ends."""

from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.aggregator.downlink import Downlink
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.runtime import PolicyRuntime

_RESEND_MS = 200
_OLD_TICK_MS = 300

Granted = dict[tuple[str, str], dict[str, int]]  # (device, policy) -> {gate: activation}


class Leases:
    """Leases do not wait for the log's sync: one that a crash orphans runs out by itself."""

    def __init__(self, state: State, downlink: Downlink) -> None:
        self.granted: Granted = {}
        self._state = state
        self._downlink = downlink
        self._switches: list[tuple[PolicyRuntime, int]] = []
        self._to_renew: set[tuple[str, str]] = set()

    def heartbeat(self, device: str) -> None:
        self._to_renew |= {(device, policy) for policy in self._state.deployments}

    def frame(self, device: str, now: Moment) -> None:
        """A lease or a revocation that the device has not confirmed may have been lost."""
        last_seen = self._downlink.last_seen(device)
        for policy in self._state.deployments:
            held = last_seen.report(policy).get("leases", {})
            if held != self.granted.get((device, policy), {}) and self._downlink.is_due(
                device, "leases", policy, _RESEND_MS, now
            ):
                self._to_renew.add((device, policy))

    def send(self, now: Moment) -> None:
        before = self.granted
        switches = [
            (each.runtime, each.runtime.switches) for each in self._state.running() if each.runtime
        ]
        if switches != self._switches:
            self._switches, self.granted = switches, {}
            for deployment in self._state.running():
                self._collect(deployment)
        changed = set()
        if before is not self.granted and before != self.granted:
            changed = {
                key for key in before | self.granted if before.get(key) != self.granted.get(key)
            }
        to_renew, self._to_renew = self._to_renew, set()
        for device, policy in sorted(changed | to_renew):
            session = self._downlink.sessions.get(device)
            if session is None:
                continue
            leases = self.granted.get((device, policy), {})
            held = self._downlink.last_seen(device).report(policy).get("leases")
            if leases or held or (device, policy) in changed:
                self._downlink.send(device, "leases", now, policy=policy, leases=leases)
            if leases and now.steady_ms - session.heard_ms > _OLD_TICK_MS:
                # A lease counts from the tick it echoes, so this one is already partly spent.
                del session.sent_ms["leases", policy]
                self._downlink.prompt(device, now)

    def _collect(self, deployment: Deployment) -> None:
        found: dict[tuple[str, str], int] = {}
        deployment.use(lambda runtime: found.update(runtime.leases()))
        for (device, gate), activation in found.items():
            self.granted.setdefault((device, deployment.name), {})[gate] = activation
