"""The state that the log rebuilds: devices and policies, changed only by applying its entries.

An entry is `[kind, now_us, ...]`, and each kind is a method here. The same entries in the same
order give the same state and the same rows, which is all that recovery relies on.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from wellhead.cloud.aggregator.alarms import AlarmList
from wellhead.cloud.aggregator.amendments import Amendments
from wellhead.cloud.aggregator.deployment import Compiler, Deployment, Publication
from wellhead.cloud.aggregator.flink_export import FlinkExport
from wellhead.cloud.aggregator.losses import Losses
from wellhead.cloud.aggregator.outside.sources import OutsideSources
from wellhead.cloud.aggregator.overruns import Steps
from wellhead.cloud.aggregator.pushes import Pushes
from wellhead.cloud.aggregator.setback import set_back
from wellhead.cloud.aggregator.shards.moves import ShardMoves
from wellhead.cloud.aggregator.shortfalls import Shortfalls
from wellhead.cloud.aggregator.standing import Standings
from wellhead.cloud.control.devices import Assignment, Device, remember
from wellhead.cloud.control.versions import Versions
from wellhead.cloud.model.errors import ConflictError, RefusedError, UnknownNameError
from wellhead.cloud.model.moment import MAX_JUMPS, Jump
from wellhead.cloud.model.rows import Change, Event, Gap, Outcome, Record
from wellhead.cloud.model.shards import ALL, show_shards
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.runtime.lineage import Scope
from wellhead.cloud.runtime.waits import Break
from wellhead.protocol.reader import Frame, Part, read_frame
from wellhead.protocol.topics import shard

# Entries that carry events or time. Loading a large table or a new version may take its time.
_TIMED_KINDS = ("frame", "post", "tick", "presence", "messages", "row")


class State:
    def __init__(self, compiler: Compiler, wait_ms: int) -> None:
        self.position = 0
        self.now_us = 0
        self.jumps: list[Jump] = []
        self.devices: dict[str, Device] = {}
        self.deployments: dict[str, Deployment] = {}
        self.versions: dict[str, Versions] = {}
        self.alarm_list = AlarmList()
        self.standings = Standings(self)
        self.losses = Losses(self)
        self.shortfalls = Shortfalls(self)
        self.steps = Steps()
        self.counters: Counter[str] = Counter()
        self.outside = OutsideSources(self.deployments, self.counters, self.post)
        self.pushes = Pushes(self)
        self.shards = ALL
        self.moves = ShardMoves(self)
        self.flink_export = FlinkExport(self.deployments, compiler, wait_ms, lambda: self.outcome)
        self._compiler: Compiler = self.flink_export.compile
        self._wait_ms = wait_ms
        self.outcome = Outcome(0, 0)
        self._kinds: dict[str, Callable[..., None]] = {
            "enroll": self._enroll,
            "unenroll": self._unenroll,
            "replace": self._replace,
            **self.standings.kinds,
            "announce": self._announce,
            "presence": self._presence,
            "shards": self._shards,
            **self.pushes.kinds,
            **self.moves.kinds,
            "rekey": self._rekey,
            **Amendments(
                self.devices, self.deployments, self.alarm_list, lambda: self.outcome
            ).kinds,
            **self.flink_export.kinds,
            "order": self._order,
            "drained": self._drained,
            "frame": self._frame,
            "post": self._post,
            "tick": self._tick,
        }

    def apply(self, kind: str, now_us: int, *details: Any) -> tuple[Outcome, list[Publication]]:
        overran = ()
        if kind == "overran":  # wraps an entry in which these steps were interrupted
            overran, kind, details = details[0], details[1], details[2:]
        if kind not in self._kinds and kind not in self.outside.kinds:
            raise RefusedError(f"the log holds `{kind}` entries, which need a newer Wellhead")
        self.position += 1
        pause_s = max(0, now_us - self.now_us) / 1e6
        self.steps.begin(pause_s if kind in _TIMED_KINDS else None, overran)
        outcome = self.outcome = Outcome(self.position, now_us)
        self._keep_time(now_us)
        if kind in self._kinds:
            self._kinds[kind](*details)
        else:
            self.outside.kinds[kind](now_us, *details)
        if self.steps.overran:
            self.counters["policies stopped: too slow"] += len(self.steps.overran)
        self.steps.begin(None, self.steps.overran)
        if self.flink_export.folder:
            self.flink_export.collect(details[0] if kind == "frame" else None)
        publications: list[Publication] = []
        if self.shortfalls.stopped:
            self.shortfalls.end_stops()
        for deployment in self.deployments.values():
            self.shortfalls.follow(deployment)
            outcome.chunks += deployment.chunks
            publications += () if deployment.removed else deployment.publications
            if deployment.posts and not deployment.removed:
                self.outside.enqueue(deployment.name, deployment.posts, self.position, now_us)
            deployment.chunks, deployment.publications, deployment.posts = [], [], []
        if outcome.chunks and (dropped := self.alarm_list.take(outcome.chunks, now_us)):
            self.counters["alarms stored but not on the board: too many"] += dropped
        return outcome, publications

    def _keep_time(self, now_us: int) -> None:
        jump, self.now_us = Jump.between(self.now_us, now_us), now_us
        if jump:
            self.jumps = [*self.jumps[-MAX_JUMPS:], jump]
            if jump.by_us < 0:
                set_back(self, jump.by_us)

    @property
    def is_whole(self) -> bool:
        """Whether it owns every shard."""
        return len(self.shards) == len(ALL)

    def owns(self, device: str) -> bool:
        return self.is_whole or shard(device) in self.shards

    def check_owned(self, device: str) -> None:
        if device.isprintable() and not self.owns(device):
            raise ConflictError(
                f"`{device}` is in shard {shard(device)}, and this aggregator owns "
                f"{show_shards(self.shards)}; `wellhead shards` shows who owns which"
            )

    def post(
        self, runtime: PolicyRuntime, stream: str, t: int, record: Record, as_state: bool = False
    ) -> None:
        """Every aggregator gets such an event, and only its device's owner runs rules on it."""
        is_foreign, posts = not self.owns(record["device"]), self.moves.posts
        if posts.is_watching and not as_state:
            as_state = posts.see(runtime.policy.name, stream, t, record, self.now_us)
        runtime.post(stream, t, record, as_state or is_foreign, is_foreign)

    def new_deployment(self, name: str) -> Deployment:
        return Deployment(name, self._compiler, self._wait_ms, self.steps)

    def device(self, name: str) -> Device:
        if name not in self.devices:
            self.check_owned(name)
            raise UnknownNameError("device", name, self.devices)
        return self.devices[name]

    def deployment(self, name: str) -> Deployment:
        if name not in self.deployments:
            raise UnknownNameError("policy", name, self.deployments)
        return self.deployments[name]

    def history(self, name: str) -> Versions:
        if name not in self.versions:
            raise UnknownNameError("policy", name, self.versions)
        return self.versions[name]

    def running(self) -> Iterator[Deployment]:
        return (deployment for deployment in self.deployments.values() if deployment.running)

    def snapshot(self) -> dict[str, Any]:
        return {
            "position": self.position,
            "now": self.now_us,
            "jumps": self.jumps,
            "devices": [device.save() for device in self.devices.values()],
            "policies": {name: each.snapshot() for name, each in self.deployments.items()},
            "counters": dict(self.counters),
            "versions": {name: each.snapshot() for name, each in self.versions.items()},
            "alarms": self.alarm_list.snapshot(),
            "unsure": sorted(self.alarm_list.unsure),
            "standings": self.standings.snapshot(),
            "stopped": self.shortfalls.stopped,
            "outside": self.outside.snapshot(),
            "cluster": self.flink_export.snapshot(),
            "shards": sorted(self.shards),
            "transit": self.moves.snapshot(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.position, self.now_us = saved["position"], saved["now"]
        self.jumps = [Jump(*jump) for jump in saved.get("jumps", ())]
        self.counters.update(saved["counters"])
        self.outside.restore(saved.get("outside", {}))
        self.flink_export.restore(saved.get("cluster", {}))
        if "transit" in saved:
            self.shards = frozenset(saved["shards"])
            self.moves.restore(saved["transit"])
        for fields in saved["devices"]:
            self.devices[fields["name"]] = Device.restore(fields)
        for name, policy in saved["policies"].items():
            self.deployments[name] = self.new_deployment(name)
            self.deployments[name].restore(policy)
        for name, versions in saved["versions"].items():
            self.versions[name] = Versions(name)
            self.versions[name].restore(versions)
        for name, deployment in self.deployments.items():
            self.alarm_list.follow(name, deployment.policy)
        self.alarm_list.restore(saved["alarms"], saved.get("unsure", ()))
        self.standings.restore(saved.get("standings", {}))
        self.shortfalls.stopped = {
            name: Gap(*gap) for name, gap in saved.get("stopped", {}).items()
        }

    def _shards(self, shards: list[int], who: str) -> None:
        self.shards = frozenset(shards)
        self.note(who, "shards", f"Set the shards to {show_shards(shards)}")

    def _enroll(self, name: str, tags: dict[str, Any], salt: bytes, who: str) -> None:
        self.devices[name] = Device(name, tags, salt, who, self.now_us)
        self.standings.enroll(self.devices[name])
        self.note(who, "enroll", f"Enrolled {name}", device=name)
        for deployment in self.deployments.values():
            deployment.use(lambda runtime: runtime.set_device(name, tags))

    def _unenroll(self, name: str, who: str) -> None:
        self.losses.close_all(self.devices[name])
        self.shortfalls.abandon(self.devices[name])
        self.standings.unenroll(self.devices.pop(name))
        self.alarm_list.forget(name)
        self.note(who, "unenroll", f"Unenrolled {name}", device=name)
        for deployment in list(self.deployments.values()):
            deployment.refusals.pop(name, None)
            deployment.use(lambda runtime: runtime.remove_device(name))
            self.pushes.retire(deployment)

    def _replace(self, name: str, tags: dict[str, Any], salt: bytes, who: str) -> None:
        """It may be the same machine, with its outbox and its alarms, or a new one with neither."""
        device, standing = self.devices[name], self.standings.of(name)
        device.tags, device.salt, device.mask, device.revoked = tags, salt, b"", False
        device.enrolled_by, device.enrolled_us = who, self.now_us
        device.streams, device.online, device.caught_up = None, False, False
        standing.faults = []
        self.shortfalls.abandon(device)
        self.note(who, "unenroll", f"Unenrolled {name}", device=name)
        self.note(who, "enroll", f"Enrolled {name}", device=name)
        for deployment in self.deployments.values():
            deployment.use(lambda runtime: runtime.remove_device(name))
            self.pushes.introduce(deployment, device, is_new=True)

    def _rekey(self, name: str, salt: bytes, revoked: bool, who: str) -> None:
        device = self.devices[name]
        device.salt, device.mask, device.revoked = salt, b"", revoked
        if device.online:
            self._presence(name, False, False)
        action, done = ("revoke key", "Revoked") if revoked else ("rotate key", "Rotated")
        self.note(who, action, f"{done} the key of {name}", device=name)

    def _announce(self, name: str, streams: dict[str, Any]) -> None:
        self.devices[name].streams = streams
        for deployment in self.running():
            self.pushes.introduce(deployment, self.devices[name], is_new=False)

    def _presence(self, name: str, online: bool, caught_up: bool) -> None:
        device = self.devices[name]
        device.online, device.caught_up = online, caught_up
        for deployment in self.running():
            deployment.use(
                lambda runtime: runtime.set_presence(name, online, caught_up, self.now_us)
            )

    def _order(self, name: str, policy: str, assignment: list[Any]) -> None:
        device = self.devices[name]
        device.assignments[policy] = given = Assignment(*assignment)
        device.generation = given.generation
        if given.digest is not None and policy not in device.holds:
            self.standings.of(name).awaited[policy] = self.now_us
        if given.digest is not None and given.digest not in device.holds.get(policy, ()):
            device.holds.setdefault(policy, []).append(given.digest)

    def _drained(self, name: str, policy: str, digest: str) -> None:
        holds = self.devices[name].holds
        holds[policy].remove(digest)
        if not holds[policy]:
            del holds[policy]
            self.standings.forget_policy(name, policy)
        elif policy in self.deployments:
            versions = self.deployments[policy].versions
            kept = {
                rule for each in holds[policy] if each in versions for rule in versions[each].rules
            }
            if digest in versions and (gone := sorted(versions[digest].rules.keys() - kept)):
                self.standings.note_gone(name, Scope(policy=policy, rules=gone))
        if policy in self.deployments:
            self.pushes.retire(self.deployments[policy])

    def _frame(self, name: str, message: dict[str, Any], frame: Frame | None = None) -> None:
        """The log holds only `message`; a live caller has unpacked it already."""
        device = self.devices[name]
        frame = self.losses.take(device, message, frame or read_frame(message))
        breaks = self.losses.breaks(device, frame)
        remember(device.taken, frame.origin, frame.seq)
        device.progress_us = frame.progress_us
        self.counters["frames"] += 1
        for part in frame.parts:
            reason = self._deliver(name, part, frame.progress_us, breaks)
            if reason and part.results:
                times = [result[1] for result in part.results]
                self.losses.lose(
                    device, Gap(name, part.policy, min(times), max(times), len(times), reason)
                )
                lost = Scope(policy=part.policy)
                self.standings.note_overtaken(name, lost, max(times) + 1, "results have been lost")
        self.standings.settle(name, frame.progress_us)

    def _deliver(self, name: str, part: Part, progress_us: int, breaks: list[Break]) -> str | None:
        """Returns the reason, if the results could not be used."""
        deployment = self.deployments.get(part.policy)
        if deployment is None or part.digest not in deployment.versions:
            return "unknown plan"
        whole = deployment.store_series
        deployment.use(
            lambda runtime: runtime.frame(
                name, part.digest, part.results, progress_us, whole, breaks
            )
        )
        return "policy stopped" if deployment.runtime is None else None

    def _post(self, stream: str, events: list[Event], policies: list[str]) -> None:
        def post(runtime: Any) -> None:
            for t, record in events:
                self.post(runtime, stream, t, record)

        self.counters["posted events"] += len(events)
        for policy in policies:
            self.deployments[policy].use(post)

    def _tick(self, paused: bool) -> None:
        for deployment in self.running():
            deployment.use(lambda runtime: runtime.tick(self.now_us, paused))

    def note(
        self,
        who: str,
        action: str,
        summary: str,
        policy: str | None = None,
        device: str | None = None,
    ) -> None:
        self.outcome.changes.append(Change(who, action, summary, policy, device))
