"""The log's entries that start, replace and remove policies."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from wellhead.cloud.aggregator.deployment import Canary, Deployment
from wellhead.cloud.control.devices import Device
from wellhead.cloud.control.versions import Tables, Versions

if TYPE_CHECKING:
    from wellhead.cloud.aggregator.state import State

SYSTEM = "wellhead"  # on the record, for what the aggregator does by itself


class Pushes:
    def __init__(self, state: "State") -> None:
        self._state = state
        self.kinds: dict[str, Callable[..., None]] = {
            "push": self._push,
            "remove": self._remove,
            "rollback": self._rollback,
            "canary": self._canary,
        }

    def _push(
        self,
        name: str,
        text: str,
        tables: Tables,
        who: str,
        canary: tuple[int, float] | None = None,
        expires_us: int | None = None,
    ) -> None:
        """`canary` is how many devices go first, and for how many seconds."""
        old = self._state.deployments.get(name)
        before = self._state.versions[name].newest.number if old and not old.removed else None
        settings = old.runtime.settings() if canary and old and old.runtime else []
        deployment = self.deploy(name, text, tables, who, "", None)
        deployment.canary, deployment.expires_us = None, expires_us
        number = self._state.versions[name].newest.number
        summary = f"Pushed {name}, version {number}"
        if canary:
            chosen = self._canaries(deployment)[: canary[0]]
            deployment.canary = Canary(number, before, canary[1], settings, chosen)
            summary += f", first to {', '.join(chosen[:10]) or 'no device'}"
        self._state.note(who, "push", summary, name)

    def _rollback(self, name: str, number: int, who: str, reason: str = "") -> None:
        versions = self._state.versions[name]
        old = versions.find(number)
        note = f"back to version {number}" + (reason and f": {reason}")
        deployment = self.deploy(name, old.text, versions.tables(old), who, note, number)
        if canary := deployment.watched:
            canary.state, canary.reason = "rolled back", reason or f"{who} ended it"

            def set_again(runtime: Any) -> None:
                for device, param, value in canary.settings:
                    with suppress(ValueError):  # the device is gone, or this is another version
                        runtime.set_param(param, value, device)

            deployment.use(set_again)
        else:
            deployment.canary = None
        self._state.note(who, "rollback", f"Rolled {name} {note}", name)

    def _canary(self, name: str, fault: str | None) -> None:
        canary = self._state.deployments[name].watched
        assert canary is not None
        if fault is None:
            canary.state = "passed"
            summary = f"Version {canary.number} of {name} passed its canaries, and goes to all"
            self._state.note(SYSTEM, "canary", summary, name)
        elif canary.before is None:
            self._remove(name, SYSTEM, fault)
        else:
            self._rollback(name, canary.before, SYSTEM, fault)

    def _canaries(self, deployment: Deployment) -> list[str]:
        """Those that could take the version now. One that runs the policy tests the update too."""
        runtime, plan = deployment.runtime, deployment.policy and deployment.policy.device_plan
        able = [
            (deployment.name not in device.holds, not device.caught_up, name)
            for name, device in self._state.devices.items()
            if runtime and plan and device.can_run(plan) and runtime.selects(name)
        ]
        return [name for *_, name in sorted(able)]

    def deploy(
        self, name: str, text: str, tables: Tables, who: str, note: str, restores: int | None
    ) -> Deployment:
        if name not in self._state.deployments:
            self._state.deployments[name] = self._state.new_deployment(name)
        deployment = self._state.deployments[name]
        is_new = deployment.push(text, tables, who, self._state.now_us)
        self._state.outside.follow(deployment, self._state.now_us)
        if is_new:
            deployment.use(lambda runtime: runtime.tick(self._state.now_us))
        for device in self._state.devices.values():
            self.introduce(deployment, device, is_new)
        self.retire(deployment)
        digest = deployment.policy.digest if deployment.policy else None
        versions = self._state.versions.setdefault(name, Versions(name))
        versions.add(text, tables, digest, who, self._state.now_us, note, restores)
        self._state.alarm_list.follow(name, deployment.policy)
        self._state.outcome.rules += deployment.stored_rules()
        return deployment

    def _remove(self, name: str, who: str, reason: str = "") -> None:
        if canary := self._state.deployments[name].watched:
            canary.state, canary.reason = "rolled back", reason or f"{who} ended it"
        # Recordings come and go under new names, and nobody goes back to one.
        if self._state.deployments[name].expires_us and len(self._state.versions[name].kept) == 1:
            del self._state.versions[name]
        self._state.deployments[name].expires_us = None
        self._state.note(who, "remove", f"Removed {name}" + (reason and f": {reason}"), name)
        self._state.deployments[name].removed = True
        self._state.outside.follow(self._state.deployments[name], self._state.now_us)
        self.retire(self._state.deployments[name])

    def introduce(self, deployment: Deployment, device: Device, is_new: bool) -> None:
        def introduce(runtime: Any) -> None:
            if is_new:
                runtime.set_device(device.name, device.tags)
            deployment.refusals.pop(device.name, None)
            if device.streams is not None:
                if refusal := runtime.announce(device.name, device.streams):
                    deployment.refusals[device.name] = refusal
                if is_new:
                    runtime.set_presence(
                        device.name, device.online, device.caught_up, self._state.now_us
                    )

        deployment.use(introduce)
        if is_new:
            self._state.standings.tell(device.name, [deployment])
        if is_new and deployment.name in device.holds:  # its conditions have forgotten them
            self._state.standings.want_restated(device.name, deployment.name)

    def retire(self, deployment: Deployment) -> None:
        """Let go of the versions whose frames can no longer arrive."""

        def is_held(digest: str) -> bool:
            # Devices drain roughly in their order, so a holder is found soonest from the end.
            devices = reversed(self._state.devices.values())
            return any(digest in device.holds.get(deployment.name, ()) for device in devices)

        for digest in list(deployment.versions)[:-1]:
            if not is_held(digest):
                deployment.retire(digest)
        if deployment.removed and not any(map(is_held, deployment.versions)):
            del self._state.deployments[deployment.name]
            self._state.alarm_list.follow(deployment.name, None)
