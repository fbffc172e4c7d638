"""The part of the state that gathers fleet-wide rules' events into segments for the cluster."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import cbor2

from wellhead.cloud.aggregator.deployment import Compiler, Deployment
from wellhead.cloud.language import Policy
from wellhead.cloud.model.rows import Gap, Outcome
from wellhead.cloud.model.segments import FORMAT, Batch, Segment, Setting
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.runtime.cluster_limits import mentions
from wellhead.cloud.runtime.cutting import cut
from wellhead.cloud.scale.flink.folder import segment_file, setup_file
from wellhead.cloud.storage.store import EVERY_DEVICE

_SEGMENT_US = 1_000_000
_IDLE_SEGMENT_US = 10_000_000  # with no fleet-wide rule here, another aggregator's may still wait
_SEGMENT_EVENTS = 50_000
_SAVED = ("folder", "name", "plugins", "number", "mark", "serial", "cut_us", "count")


class FlinkExport:
    def __init__(
        self,
        deployments: dict[str, Deployment],
        compiler: Compiler,
        wait_ms: int,
        outcome: Callable[[], Outcome],
    ) -> None:
        self.folder: str | None = None  # None: fleet-wide rules run here
        self.name = ""
        self.plugins: list[str] = []
        self.number = 0  # of the last segment
        self.mark = 0
        self.serial = 0
        self.cut_us = 0
        self.count = 0
        self.kinds: dict[str, Callable[..., None]] = {
            "cluster": self._switch,
            "segment": self._segment,
        }
        self._events: dict[tuple[str, str, int, int], list[Any]] = {}
        self._settings: dict[str, Setting] = {}
        self._described: dict[str, tuple[PolicyRuntime, int]] = {}  # whose setups are written
        self._deployments = deployments
        self._compiler = compiler
        self._wait_us = wait_ms * 1000
        self._outcome = outcome

    def compile(
        self, text: str, *, name: str, filename: str, fields: dict[str, list[str]] | None = None
    ) -> Policy:
        policy = self._compiler(text, name=name, filename=filename, fields=fields)
        return cut(policy) if self.folder else policy

    def collect(self, device: str | None) -> None:
        """After each entry of the log, with the device whose frame it was."""
        for name, deployment in self._deployments.items():
            for digest, shuffled in (
                deployment.runtime.take_shuffled() if deployment.runtime else ()
            ):
                for each in shuffled:
                    hop, bucket, clock, is_input, port, t, record = each
                    if clock <= self.mark and deployment.runtime:
                        deployment.runtime.versions[digest].note_shuffled_late(
                            each, self.mark, device
                        )
                    self.serial += 1
                    # What comes after its time was promised is late, and the engine will say so.
                    event = max(clock, self.mark + 1), is_input, self.serial, port, t, record
                    self._events.setdefault((name, digest, hop, bucket), []).append(event)
                self.count += len(shuffled)

    def is_due(self, now_us: int) -> bool:
        every_us = _SEGMENT_US if self._settings or self._runtimes() else _IDLE_SEGMENT_US
        is_time = now_us - self.cut_us >= every_us or self.count >= _SEGMENT_EVENTS
        return self.folder is not None and is_time

    def snapshot(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {
            "events": list(self._events.items()),
            "settings": list(self._settings.values()),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for name in saved.keys() & _SAVED:
            setattr(self, name, saved[name])
        self._events = {tuple(where): events for where, events in saved.get("events", ())}
        self._settings = {each[0]: Setting(*each) for each in saved.get("settings", ())}

    def _runtimes(self) -> dict[str, PolicyRuntime]:
        return {
            name: each.runtime
            for name, each in self._deployments.items()
            if each.runtime and each.running and any(v.cluster_plan for v in each.versions.values())
        }

    def _switch(self, folder: str | None, name: str, number: int, plugins: list[str]) -> None:
        """`number` is that of the aggregator's last segment in the folder."""
        was_on = self.folder is not None
        self.folder, self.name, self.number, self.plugins = folder, name, number, plugins
        self._described.clear()
        if was_on == (folder is not None):
            return
        outcome = self._outcome()
        for deployment in self._deployments.values():
            had_part = bool(deployment.policy and deployment.policy.cluster_plan)
            deployment.compile_again()
            if had_part or (deployment.policy and deployment.policy.cluster_plan):
                reason = "fleet-wide rules moved, and started again"
                from_us = outcome.now_us - self._wait_us
                outcome.gaps.append(
                    Gap(EVERY_DEVICE, deployment.name, from_us, outcome.now_us, None, reason)
                )

    def _segment(self, shards: list[int]) -> None:
        outcome, runtimes = self._outcome(), self._runtimes()
        assert self.folder is not None
        for name, runtime in runtimes.items():
            if self._described.get(name) != (runtime, runtime.revision):
                self._described[name] = runtime, runtime.revision
                data = self._setup(self._deployments[name], runtime)
                setup = sha256(data).hexdigest()[:32]
                outcome.shared.append((self.folder, setup_file(setup), data))
                self._set(name, self.mark + 1, setup)
        for name in self._settings.keys() - runtimes.keys():
            self._described.pop(name, None)
            self._set(name, outcome.now_us, None)
        marks = [runtime.mark for runtime in runtimes.values()] or [outcome.now_us - self._wait_us]
        self.mark = max(self.mark, min(marks))
        self.number += 1
        batches = [Batch(*where, self.name, cbor2.dumps(e)) for where, e in self._events.items()]
        settings = sorted(self._settings.values())
        segment = Segment(self.name, self.number, self.mark, shards, settings, batches)
        outcome.shared.append((self.folder, segment_file(self.name, self.number), segment.dump()))
        self._events, self.count, self.cut_us = {}, 0, outcome.now_us
        self._settings = {s.policy: s for s in settings if s.setup or s.clock > self.mark}

    def _set(self, policy: str, clock: int, setup: str | None) -> None:
        before = self._settings.get(policy)
        if before is None or before.setup != setup:
            clock = max(clock, self.mark + 1, before.clock + 1 if before else 0)
            self._settings[policy] = Setting(policy, clock, setup)

    def _setup(self, deployment: Deployment, runtime: PolicyRuntime) -> bytes:
        """Only what the cluster's stages read, so that an enrolment seldom changes it."""
        versions = list(deployment.versions.values())
        pieces = [version.cluster_plan["pieces"] for version in versions if version.cluster_plan]
        parts = ["params", *(["tags"] if mentions(pieces, "tag") else ())]
        values = runtime.all_values()
        devices = {
            device: kept
            for device, known in values["devices"].items()
            if (kept := {part: known[part] for part in parts if known.get(part)})
        }
        values |= {
            "devices": devices,
            "tables": values["tables"] if mentions(pieces, "table") else {},
        }
        texts = [[version.digest, version.text] for version in versions]
        setup = {"format": FORMAT, "versions": texts, "plugins": self.plugins, "values": values}
        return cbor2.dumps(setup)
