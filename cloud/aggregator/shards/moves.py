"""The log's entries for a handover, on both of its sides.

The source stops owning shards in the entry that packs them for one named target. That target
starts in the entry that unpacks them, and never unpacks a bundle twice. So they have one owner, or
for a moment none.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from wellhead.cloud.aggregator.alarms import Alarm
from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.aggregator.shards.bundles import ShardBundle, pack, unpack
from wellhead.cloud.aggregator.shards.posts import PostsInTransit, Watch
from wellhead.cloud.control.devices import Device
from wellhead.cloud.control.versions import Versions
from wellhead.cloud.model.rows import Gap
from wellhead.cloud.model.shards import show_shards
from wellhead.cloud.runtime import PolicyRuntime, moving
from wellhead.cloud.runtime.entries import COMMON_KINDS, Chosen
from wellhead.cloud.storage.store import EVERY_DEVICE
from wellhead.protocol.topics import shard

if TYPE_CHECKING:
    from wellhead.cloud.aggregator.state import State


class ShardMoves:
    def __init__(self, state: "State") -> None:
        self.has_begun = False  # from then on, only handovers change the shards
        self.held: frozenset[int] = frozenset()  # the fleet's clock stands still for these
        self.offered_to, self.offered_us = "", 0
        self.bundle: ShardBundle | None = None
        self.serial = 0  # of the last bundle made here
        self.adopted: dict[str, int] = {}  # the last serial from each source
        # Devices of other aggregators that log in at this one's Mosquitto: salt and mask.
        self.lodgers: dict[str, list[bytes]] = {}
        self.posts = PostsInTransit()
        self.kinds: dict[str, Callable[..., None]] = {
            "hold": self._hold,
            "lapse": self._lapse,
            "offer": self._offer,
            "release": self._release,
            "adopt": self._adopt,
            "delivered": self._delivered,
            "lodge": self._lodge,
        }
        self._state = state

    def snapshot(self) -> dict[str, Any]:
        return {
            "begun": self.has_begun,
            "held": sorted(self.held),
            "offered": [self.offered_to, self.offered_us],
            "parcel": self.bundle,
            "serials": [self.serial, self.adopted],
            "lodgers": self.lodgers,
            "crossing": self.posts.snapshot(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.has_begun, self.held = saved["begun"], frozenset(saved["held"])
        self.bundle = saved["parcel"] and ShardBundle(*saved["parcel"])
        self.offered_to, self.offered_us = saved["offered"]
        self.serial, self.adopted = saved["serials"]
        self.lodgers = saved["lodgers"]
        self.posts.restore(saved["crossing"])

    def readers(self) -> list[str]:
        """The running policies with a stream that every aggregator gets."""
        return [
            each.name
            for each in self._state.running()
            if each.policy and any(s.kind in COMMON_KINDS for s in each.policy.streams.values())
        ]

    # At the source

    def _offer(self, shards: list[int], to: str) -> None:
        self.offered_to, self.offered_us = to, self._state.now_us
        for number in shards:
            self.posts.leaving.setdefault(number, Watch(self._state.now_us))

    def _release(self, shards: list[int], to: str, keeps_logins: bool, who: str) -> None:
        state, numbers = self._state, frozenset(shards)
        is_leaving: Chosen = cache(lambda name: type(name) is str and shard(name) in numbers)
        for name in filter(is_leaving, state.devices):
            state.losses.pause(state.devices[name])
        unsure = sorted(state.alarm_list.unsure)
        devices = [state.devices.pop(name) for name in list(state.devices) if is_leaving(name)]
        policies = {}
        for deployment in list(state.deployments.values()):
            policies[deployment.name] = _take_out(deployment, is_leaving)
            state.pushes.retire(deployment)
        # By the clock, so that a folder restored from a backup uses no number again.
        self.serial = max(self.serial + 1, state.now_us)
        fields = {
            "shards": shards,
            "cut": state.now_us,
            "devices": [device.save() for device in devices],
            "policies": policies,
            "alarms": {
                k: vars(alarm) for k, alarm in state.alarm_list.take_out(is_leaving).items()
            },
            "unsure": unsure,
            "standings": state.standings.take_out(is_leaving),
            "notes": self.posts.hand_on(shards),
        }
        self.bundle = ShardBundle(self.serial, to, shards, pack("parcel", fields))
        self.has_begun, state.shards = True, state.shards - numbers
        if keeps_logins:
            self.lodgers |= {d.name: [d.salt, d.mask] for d in devices if not d.revoked}
        summary = f"Released shards {show_shards(shards)} to {to}, with {len(devices):,} devices"
        state.note(who, "handover", summary)

    def _delivered(self) -> None:
        self.bundle = None

    def _lodge(self, name: str, secret: list[bytes] | None, who: str) -> None:
        if secret:
            self.lodgers[name] = secret
        else:
            self.lodgers.pop(name, None)
        done = "Gave a broker login to" if secret else "Took the broker login from"
        self._state.note(who, "login", f"{done} {name}", device=name)

    # At the target

    def _hold(self, shards: list[int], source: str, policies: dict[str, Any], who: str) -> None:
        """`policies` has what this aggregator lacks of each."""
        state = self._state
        for name, given in policies.items():
            if "versions" in given:
                self._copy(name, given, source, who)
            self._fill_in(state.deployments[name], given["surroundings"])
        for deployment in state.running():
            deployment.use(lambda runtime: runtime.tick(state.now_us, paused=True))
        for number in shards:
            self.posts.coming.setdefault(number, Watch(state.now_us))
        self.has_begun, self.held = True, self.held.union(shards)

    def _copy(self, name: str, given: dict[str, Any], source: str, who: str) -> None:
        state, versions = self._state, Versions(name)
        versions.restore(given["versions"])
        is_unknown = name not in state.versions
        text, tables = versions.newest.text, versions.tables(versions.newest)
        deployment = state.pushes.deploy(name, text, tables, who, f"copied from {source}", None)
        deployment.canary, deployment.expires_us = None, given["expires"]
        if is_unknown:  # so that a rollback means the same on both
            state.versions[name] = versions
        state.note(who, "push", f"Copied {name} from {source} for a handover", name)

    def _fill_in(self, deployment: Deployment, surroundings: dict[str, Any]) -> None:
        deployment.use(lambda runtime: moving.fill_in(runtime, surroundings))

    def _lapse(self, is_given_up: bool) -> None:
        self.held = frozenset()
        if is_given_up:
            self.posts.leaving.clear()
            self.posts.coming.clear()

    def _adopt(
        self, source: str, serial: int, data: bytes, masks: dict[str, bytes], who: str
    ) -> None:
        state, bundle = self._state, unpack("parcel", data)
        devices = [Device.restore(fields) for fields in bundle["devices"]]
        for name, given in bundle["policies"].items():
            if given and name not in state.deployments:
                self._add_removed(name, given, who)
        posted, whole_us = self.posts.take_over(bundle["notes"], bundle["cut"], state.now_us)
        for name in self.readers() if whole_us > bundle["cut"] else ():
            reason = "posted during a handover"
            state.outcome.gaps.append(
                Gap(EVERY_DEVICE, name, bundle["cut"], whole_us, None, reason)
            )
        for device in devices:
            device.mask = masks[device.name]
            state.devices[device.name] = device
            self.lodgers.pop(device.name, None)
        state.shards = state.shards.union(bundle["shards"])
        alarms = {found: Alarm(**each) for found, each in bundle["alarms"].items()}
        state.alarm_list.put_in(alarms, bundle.get("unsure", ()))
        state.standings.restore(bundle.get("standings", {}))
        for name, deployment in list(state.deployments.items()):
            if given := bundle["policies"].get(name):
                self._put_in(deployment, given, devices, posted.get(name, []))
            else:
                self._introduce(deployment, devices)
            _renumber(deployment, given["pushes"] if given else None, devices)
            state.pushes.retire(deployment)
        for device in devices:
            device.caught_up = False
            state.standings.tell(device.name)
        self.adopted[source] = serial
        self.held = self.held.difference(bundle["shards"])
        shards = show_shards(bundle["shards"])
        summary = f"Adopted shards {shards} from {source}, with {len(devices):,} devices"
        state.note(who, "handover", summary)

    def _introduce(self, deployment: Deployment, devices: list[Device]) -> None:
        """To a policy that their last owner did not run."""
        if deployment.running:
            deployment.use(lambda runtime: runtime.tick(self._state.now_us, paused=True))
        for device in devices:
            is_online = device.online and deployment.running
            known = replace(device, online=is_online, caught_up=False)
            self._state.pushes.introduce(deployment, known, is_new=True)

    def _add_removed(self, name: str, given: dict[str, Any], who: str) -> None:
        """Its last frames are still to come."""
        state = self._state
        deployment = state.deployments[name] = state.new_deployment(name)
        deployment.push(given["texts"][-1], {}, who, state.now_us)
        deployment.removed = True
        state.alarm_list.follow(name, deployment.policy)
        deployment.use(lambda runtime: runtime.tick(state.now_us))
        if given["surroundings"]:
            self._fill_in(deployment, given["surroundings"])

    def _put_in(
        self,
        deployment: Deployment,
        given: dict[str, Any],
        devices: list[Device],
        posted: list[moving.Posted],
    ) -> None:
        state = self._state

        def put_in(runtime: PolicyRuntime) -> None:
            for digest, text in zip(given["hub"]["versions"], given["texts"], strict=True):
                if digest not in deployment.versions:
                    older = deployment.compile(text)
                    if older.digest not in deployment.versions:
                        deployment.versions = {older.digest: older} | deployment.versions
                        runtime.add_older(older)
            newcomers = {
                each.name: moving.Newcomer(each.tags, each.streams, each.online, each.caught_up)
                for each in devices
            }
            deployment.refusals |= moving.put_in(
                runtime, given["hub"], newcomers, posted, state.now_us
            )

        deployment.use(put_in)


def _take_out(deployment: Deployment, is_leaving: Chosen) -> dict[str, Any]:
    """Empty if the policy has stopped."""
    found: dict[str, Any] = {}

    def take_out(runtime: PolicyRuntime) -> None:
        found["hub"] = moving.take_out(runtime, is_leaving)
        found.update(
            texts=[version.policy.text for version in runtime.versions.values()],
            pushes=deployment.pushes,
            surroundings=moving.surroundings(runtime) if deployment.removed else None,
        )

    deployment.use(take_out)
    deployment.refusals = {d: why for d, why in deployment.refusals.items() if not is_leaving(d)}
    return found


def _renumber(deployment: Deployment, pushes: int | None, devices: list[Device]) -> None:
    """Each aggregator counts its own pushes, and an order from an earlier one is given again."""
    for device in devices:
        if (assignment := device.assignments.get(deployment.name)) and assignment.digest:
            push = deployment.pushes if assignment.push == pushes else 0
            device.assignments[deployment.name] = assignment._replace(push=push)
