"""The aggregator's state machine. A shell feeds it, commits for it and sends what it says.

aggregator.receive(topic, payload, now)     # or tick, push, post, ...
publish(aggregator.take_messages(now))
if commit := aggregator.take_commit(now):   # one at a time
    disk.write(commit)
    aggregator.committed(commit, now)       # only now do acks and plans go out
"""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

import cbor2

from wellhead.cloud.aggregator.admission import Admitted, admit_device, admit_policy
from wellhead.cloud.aggregator.canary import Canaries
from wellhead.cloud.aggregator.commands import Commands
from wellhead.cloud.aggregator.commit import Commit, PendingCommit
from wellhead.cloud.aggregator.currency import Currency, marks
from wellhead.cloud.aggregator.deployment import Compiler, Deployment
from wellhead.cloud.aggregator.downlink import Downlink, Message
from wellhead.cloud.aggregator.leases import Leases
from wellhead.cloud.aggregator.outside.intake import Intake
from wellhead.cloud.aggregator.progress import ProgressRequests
from wellhead.cloud.aggregator.publisher import Publisher
from wellhead.cloud.aggregator.pushes import SYSTEM
from wellhead.cloud.aggregator.rollout import Rollout
from wellhead.cloud.aggregator.shards.ownership import Ownership
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.aggregator.unpacker import Unpacker
from wellhead.cloud.aggregator.uplink import Uplink
from wellhead.cloud.control.devices import LastSeen
from wellhead.cloud.control.versions import Tables
from wellhead.cloud.language import Policy
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import (
    ConflictError,
    RefusedError,
    UnavailableError,
    UnknownNameError,
)
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.model.posts import plain, read_events
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.scale.migration import ShardMigration

_CHECKPOINT_MS = 5000
_IDLE_CHECKPOINT_MS = 60_000
_CHECKPOINT_BYTES_A_MS = 200  # a large state is saved less often
_CHECKPOINT_LOG_BYTES = 32 << 20
_STALL_MS = 1000
_QUIET_US = 20_000_000

CHECKPOINT_FORMAT = 1


class Aggregator:
    def __init__(
        self,
        state: State,
        seen: dict[str, LastSeen],
        config: Config,
        compiler: Compiler,
        root_key: bytes,
        random_bytes: Callable[[int], bytes] = secrets.token_bytes,
    ) -> None:
        self.state = state
        self.config = config
        self.identity = ""  # among aggregators; the shell sets it
        self.connected = False
        self.downlink = Downlink()
        self.downlink.seen = seen
        self.leases = Leases(state, self.downlink)
        self._pending = PendingCommit(state)
        self._rollout = Rollout(self._pending, self.downlink, config)
        self._uplink = Uplink(self._pending, self.downlink, self._rollout, self.leases, root_key)
        self._progress = ProgressRequests(state, self.downlink)
        self._publisher = Publisher(config, state.counters)
        self.unpacker = Unpacker(state, self.downlink, config)
        self.outside = Intake(self._pending, config, self.reconcile_all)
        self.commands = Commands(state, self._record, self.reconcile_all)
        self.canaries = Canaries(self._pending, self.downlink, config)
        self.ownership = Ownership(state, compiler, self._record)
        self.handover = ShardMigration(self, self._uplink, self._record, root_key)
        self._compiler = compiler
        self._root_key = root_key
        self._random_bytes = random_bytes
        self._ticked_ms: int | None = None
        self._checkpoint_ms: int | None = None
        self._checkpoint_bytes = 0
        self._logged_bytes = 0  # since the checkpoint, idle ticks aside

    def receive(self, topic: str, payload: bytes, now: Moment) -> None:
        self._uplink.receive(topic, payload, now)

    def set_connected(self, connected: bool, now: Moment) -> None:
        """Call it at the start too, with False."""
        self.connected = connected
        self.tick(now)  # first, so that policies know of a pause before their clock moves over it
        self._uplink.lose_touch(now)
        self.canaries.start_again()

    def tick(self, now: Moment, behind: bool = False) -> None:
        """Call it every few tens of milliseconds. `behind`: messages are waiting to be read."""
        elapsed_ms = 0 if self._ticked_ms is None else now.steady_ms - self._ticked_ms
        self._ticked_ms = now.steady_ms
        paused = behind or not self.connected or self._pending.full or elapsed_ms > _STALL_MS
        if paused:
            self._uplink.excuse(elapsed_ms)
        else:
            self._uplink.notice_silence(now)
            if self.canaries.judge(now) | self._remove_expired(now):
                self.reconcile_all(now)
        if not self._pending.full:
            self.handover.tick(now)
        # With no policy too, now and then: else the log could not tell quiet from a jump.
        is_due = any(self.state.running()) or abs(now.us - self.state.now_us) > _QUIET_US
        if is_due and not self._pending.full:
            self._pending.record("tick", now, paused or bool(self.state.moves.held))
        if not self._pending.full and self.state.flink_export.is_due(now.us):
            self._pending.record("segment", now, sorted(self.state.shards))
        self._progress.ask(now)
        self.downlink.messages += self._publisher.due(now)

    def set_cluster(self, folder: str | None, identity: str, number: int, now: Moment) -> None:
        self._record("cluster", now, folder, identity, number, list(self.config.plugins))

    def take_messages(self, now: Moment) -> list[Message]:
        self.leases.send(now)
        messages, self.downlink.messages = self.downlink.messages, []
        return messages

    @property
    def has_commit(self) -> bool:
        waiting = self._pending.next
        return bool(waiting.has_news or waiting.acks or waiting.assignments)

    def take_commit(self, now: Moment, checkpoint: bool = False) -> Commit | None:
        checkpoint = checkpoint or self._is_checkpoint_due(now)
        if not (checkpoint or self.has_commit):
            return None
        commit = self._pending.take()
        self._logged_bytes += commit.size_bytes
        if checkpoint:
            seen = {name: vars(last_seen) for name, last_seen in self.downlink.seen.items()}
            commit.checkpoint = cbor2.dumps(
                {"format": CHECKPOINT_FORMAT, "ledger": self.state.snapshot(), "heard": seen}
            )
            self._checkpoint_ms, self._checkpoint_bytes = now.steady_ms, len(commit.checkpoint)
            self._logged_bytes = 0
        return commit

    def committed(self, commit: Commit, now: Moment) -> None:
        self.outside.durable = commit.last
        for (device, origin), seq in commit.acks.items():
            self.downlink.send(device, "ack", now, origin=origin, seq=seq)
        for device, policy in sorted(commit.assignments):
            self._rollout.send(device, policy, now)
        self.downlink.messages += self._publisher.add(commit.publications, now)

    def enroll(
        self, name: str, tags: dict[str, Any], who: str, now: Moment, replace: bool = False
    ) -> bytes:
        """Returns the device's key."""
        tags = admit_device(name, tags)
        self.state.check_owned(name)
        if name in self.state.devices and replace:
            self._record("replace", now, name, tags, self._random_bytes(16), who)
            self._forget(name)
            return self.state.devices[name].key(self._root_key)
        if name in self.state.devices:
            raise ConflictError(
                f"a device called `{name}` is already enrolled; `wellhead enroll --replace` "
                "gives the name a new key, and the old file stops working"
            )
        self._record("enroll", now, name, tags, self._random_bytes(16), who)
        return self.state.devices[name].key(self._root_key)

    def unenroll(self, name: str, who: str, now: Moment) -> None:
        self.state.device(name)
        self._record("unenroll", now, name, who)
        self._forget(name)

    def rotate_key(self, name: str, who: str, now: Moment) -> bytes:
        """Unlike a new enrolment, this keeps the device's state and its place in its frames."""
        self._rekey(name, False, who, now)
        return self.state.devices[name].key(self._root_key)

    def revoke_key(self, name: str, who: str, now: Moment) -> None:
        self._rekey(name, True, who, now)

    def push(
        self,
        name: str,
        text: str,
        files: Mapping[str, bytes],
        who: str,
        now: Moment,
        filename: str | None = None,
    ) -> dict[str, Any]:
        return self.deploy(self.admit(name, text, files, filename), who, now)

    def admit(
        self,
        name: str,
        text: str,
        files: Mapping[str, bytes],
        filename: str | None = None,
        keep_files: bool = False,
    ) -> Admitted:
        """Check a policy, and change nothing. With `keep_files`, running tables need no file."""

        def kept(policy: Policy) -> Tables:
            deployment, versions = self.state.deployments.get(name), self.state.versions.get(name)
            if not (keep_files and deployment and deployment.policy and versions):
                return {}
            old, tables = deployment.policy.tables, versions.tables(versions.newest)
            return {
                table: tables[table]
                for table, new in policy.tables.items()
                if table in tables and table in old and old[table].args == new.args
            }

        return self._admit(name, text, plain(filename) or f"{name}.policy", files, kept)

    def admit_with(self, name: str, text: str, tables: Tables) -> Admitted:
        return self._admit(name, text, f"{name}.policy", {}, lambda _: tables)

    def deploy(
        self,
        admitted: Admitted,
        who: str,
        now: Moment,
        canary: tuple[int, float] | None = None,
        expires_s: float | None = None,
    ) -> dict[str, Any]:
        """`canary` is how many devices go first, and for how many seconds."""
        policy, tables = admitted
        if before := self.state.deployments.get(policy.name):
            before.refuse_during_canary()
        if canary and policy.device_plan is None:
            raise RefusedError(f"`{policy.name}` runs wholly at the aggregator: it has no canaries")
        plan = policy.device_plan or {}
        if canary and not any(device.can_run(plan) for device in self.state.devices.values()):
            raise ConflictError("no device with this policy's streams is online to be a canary")
        expires_us = None if expires_s is None else now.us + round(expires_s * 1e6)
        return self._replace(admitted, now, "push", policy.text, tables, who, canary, expires_us)

    def rollback(self, name: str, to: int | None, who: str, now: Moment) -> dict[str, Any]:
        """By default to the version before; for a removed policy, to its last."""
        versions, deployment = self.state.history(name), self.state.deployments.get(name)
        if to is None and (deployment is None or deployment.removed):
            to = versions.newest.number
        elif to is None and deployment:
            to = deployment.watched.before if deployment.watched else versions.newest.earlier
        if to is None:
            raise ConflictError(f"`{name}` has no earlier version; `wellhead remove` stops it")
        old = versions.find(to)
        admitted = self.admit_with(name, old.text, versions.tables(old))
        return self._replace(admitted, now, "rollback", to, who) | {"restores": to}

    def remove(self, name: str, who: str, now: Moment) -> dict[str, Any]:
        self.deployment(name)
        holders = [device for device, each in self.state.devices.items() if name in each.holds]
        self._record("remove", now, name, who)
        self.reconcile_all(now)
        return {"policy": name, "devices": sorted(holders)}

    def post(self, stream: str, body: object, now: Moment) -> dict[str, Any]:
        readers: dict[str, list[str]] = {}
        for deployment in self.state.running():
            for name, declared in (deployment.policy.streams if deployment.policy else {}).items():
                if declared.kind == "posted":
                    readers.setdefault(name, []).append(deployment.name)
        if stream not in readers:
            raise UnknownNameError("posted stream", stream, readers)
        events = read_events(body, now.us)
        self._record("post", now, stream, events, readers[stream])
        strangers = {record["device"] for _, record in events} - self.state.devices.keys()
        return {
            "stream": stream,
            "events": len(events),
            "policies": readers[stream],
            "not_enrolled": sorted(filter(self.state.owns, strangers))[:10],
        }

    def query(
        self,
        policy: str,
        name: str,
        args: dict[str, Any],
        ask: Callable[[PolicyRuntime, dict[str, Any]], Any] | None = None,
    ) -> Any:
        deployment = self.deployment(policy)
        if deployment.runtime is None or deployment.policy is None or deployment.removed:
            raise ConflictError(f"the policy `{policy}` is not running")
        if name not in deployment.policy.queries:
            raise UnknownNameError(f"query in `{policy}`", name, deployment.policy.queries)
        expected, args = deployment.policy.queries[name], plain(args)
        for argument in args.keys() - expected:
            raise UnknownNameError(f"argument of `{name}`", argument, expected)
        for argument in expected:
            if argument not in args:
                raise RefusedError(f"`{name}` needs a value for its argument `{argument}`")
        try:
            if ask:
                return ask(deployment.runtime, args)
            found = deployment.runtime.query(name, args, self.marker(deployment.runtime, name))
        except ValueError as error:
            raise RefusedError(str(error)) from None
        except Exception as error:  # from a plug-in; a query changes nothing, so the policy goes on
            raise RefusedError(f"`{name}` failed: {error!r}") from None
        return [{"_rule": name, **row} for row in found]

    def marker(
        self, runtime: PolicyRuntime, query: str
    ) -> Callable[[int, dict[str, Any]], dict[str, Any]]:
        """Gives what a row of the query's answer carries if it is not current."""
        currency, source = Currency(self), runtime.policy.query_sources[query].name
        return lambda t, record: marks(currency.of_flow(runtime, source, t, record))

    def deployment(self, name: str) -> Deployment:
        return self.state.deployment(name)

    def _admit(
        self,
        name: str,
        text: str,
        filename: str,
        files: Mapping[str, bytes],
        kept: Callable[[Policy], Tables],
    ) -> Admitted:
        devices = self.state.devices.values()
        found = admit_policy(
            name, text, filename, files, self._compiler, self.config, devices, kept
        )
        self.ownership.check(found.policy)
        return found

    def _replace(self, admitted: Admitted, now: Moment, kind: str, *details: Any) -> dict[str, Any]:
        policy, tables = admitted
        before = self.state.deployments.get(policy.name)
        old = before.policy if before and before.running else None
        self._record(kind, now, policy.name, *details)
        self.canaries.begin(now)
        self.reconcile_all(now)
        return {
            "policy": policy.name,
            "version": policy.digest,
            "number": self.state.history(policy.name).newest.number,
            "previous": old.digest if old else None,
            "resets": list(policy.resets(old)) if old else [],
            "tables": {table: len(rows) for table, rows in tables.items()},
            "canary": self.canaries.view(self.deployment(policy.name)),
        }

    def _forget(self, name: str) -> None:
        self._uplink.forget(name)
        self.downlink.seen.pop(name, None)
        self.downlink.twins.forget(name)
        self.downlink.wrong_keys.discard(name)
        self._pending.next.acks = {k: v for k, v in self._pending.next.acks.items() if k[0] != name}

    def _rekey(self, name: str, revoked: bool, who: str, now: Moment) -> None:
        self.state.device(name)
        self._record("rekey", now, name, self._random_bytes(16), revoked, who)
        self._uplink.forget(name)
        self.downlink.twins.forget(name)

    def _remove_expired(self, now: Moment) -> bool:
        expired = [
            name
            for name, each in self.state.deployments.items()
            if each.expires_us is not None and each.expires_us <= now.us and not each.removed
        ]
        for name in expired:
            self._pending.record("remove", now, name, SYSTEM, "its time was up")
        return bool(expired)

    def _record(self, kind: str, now: Moment, *details: Any) -> None:
        if self._pending.full:
            raise UnavailableError("the aggregator is overloaded; try again")
        self._pending.record(kind, now, *details)

    def reconcile_all(self, now: Moment) -> None:
        for device in self.downlink.sessions:
            self._rollout.reconcile(device, now)

    def _is_checkpoint_due(self, now: Moment) -> bool:
        most_bytes = max(_CHECKPOINT_LOG_BYTES, 2 * self._checkpoint_bytes)
        if self._checkpoint_ms is None or self._logged_bytes > most_bytes:
            return True
        every_ms = _CHECKPOINT_MS if self._logged_bytes else _IDLE_CHECKPOINT_MS
        every_ms = max(every_ms, self._checkpoint_bytes // _CHECKPOINT_BYTES_A_MS)
        return now.steady_ms - self._checkpoint_ms >= every_ms
