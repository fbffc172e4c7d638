"""One policy at the aggregator: its versions, its runtime, and what keeps its faults in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import cbor2

from wellhead.cloud.aggregator.overruns import REASON, Steps
from wellhead.cloud.language import Policy
from wellhead.cloud.model.errors import ConflictError
from wellhead.cloud.model.rows import Chunk, Event, Record, Rule, chunk_of_columns, make_chunks
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.runtime.lineage import Lineages
from wellhead.protocol.series import Series

_FOREVER_MS = 1 << 50

Output = dict[str, Any]
Publication = tuple[Output, int, Record]


class Compiler(Protocol):
    """`compile_policy`, with this aggregator's plug-ins."""

    def __call__(
        self, text: str, *, name: str, filename: str, fields: dict[str, list[str]] | None = None
    ) -> Policy: ...


def rule_of(policy: str, output: Output, version: str) -> Rule:
    keep_ms = min(int(output["keep_ms"]), _FOREVER_MS)
    return Rule(policy, output["rule"], output["latest"], keep_ms, version)


@dataclass
class Canary:
    """A push that only `devices` get at first."""

    number: int
    before: int | None  # the version to go back to; with none, the policy is removed
    seconds: float
    settings: list[Any]  # the params as they were set under that version
    devices: list[str] = field(default_factory=list)
    state: str = "watching"  # then "passed" or "rolled back"
    reason: str | None = None


class Deployment:
    """`versions` holds the newest last, after older ones whose frames may still arrive."""

    def __init__(self, name: str, compiler: Compiler, wait_ms: int, steps: Steps) -> None:
        self.name = name
        self.text = ""
        self.pushes = 0
        self.pushed_by = ""
        self.pushed_us = 0
        self.removed = False
        self.canary: Canary | None = None
        self.expires_us: int | None = None
        self.failure: str | None = None
        self.versions: dict[str, Policy] = {}
        self.refusals: dict[str, str] = {}  # device -> why it cannot run the newest version
        self.runtime: PolicyRuntime | None = None
        self.chunks: list[Chunk] = []
        self.publications: list[Publication] = []
        self.posts: list[Publication] = []
        self._compiler = compiler
        self._wait_ms = wait_ms
        self._steps = steps
        self._stored: dict[int, tuple[Output, list[Event]]] = {}

    @property
    def policy(self) -> Policy | None:
        return next(reversed(self.versions.values()), None)

    @property
    def running(self) -> bool:
        return self.runtime is not None and not self.removed

    @property
    def watched(self) -> Canary | None:
        return self.canary if self.canary and self.canary.state == "watching" else None

    def lineages(self, digest: str) -> Lineages:
        engine = self.runtime.versions.get(digest) if self.runtime else None
        return engine.lineages if engine else Lineages(self.versions[digest])

    def refuse_during_canary(self) -> None:
        if self.watched:
            raise ConflictError(
                f"version {self.watched.number} of `{self.name}` is still with its canaries; "
                f"wait for that, or end it with `wellhead rollback {self.name}`"
            )

    def stored_rules(self) -> list[Rule]:
        outputs = self.policy.aggregator_plan["outputs"] if self.policy else ()
        return [self._rule(output) for output in outputs if output["kind"] == "store"]

    def push(self, text: str, tables: dict[str, list[Record]], who: str, now_us: int) -> bool:
        """Returns whether the runtime is new, and so knows no device yet."""
        is_new = not self.running
        self.text, self.pushed_by, self.pushed_us = text, who, now_us
        self.pushes += 1
        self.removed, self.failure = False, None
        with self._contained():
            policy = self._add_version(text)
            if is_new or self.runtime is None:
                oldest, *newer = self.versions.values()
                self.runtime = PolicyRuntime(oldest, self._sink, wait_ms=self._wait_ms)
            else:
                newer = [policy]
            for version in newer:
                self.runtime.update(version)
            for table, rows in tables.items():
                self.runtime.set_table(table, rows)
        return is_new

    def use(self, action: Callable[[PolicyRuntime], Any]) -> None:
        """Change the runtime, if the policy has one. If that raises, this policy alone stops."""
        if (runtime := self.runtime) is None:
            return
        chunks, publications, posts = len(self.chunks), len(self.publications), len(self.posts)
        with self._contained():
            if not self._steps.run(lambda: action(runtime), runtime.waiting_events):
                self._stored = {}
                del self.chunks[chunks:], self.publications[publications:], self.posts[posts:]
                self.stop(REASON)

    def retire(self, digest: str) -> None:
        del self.versions[digest]
        self.use(lambda runtime: runtime.retire(digest))

    def stop(self, reason: str) -> None:
        self.runtime, self.failure = None, reason

    def snapshot(self) -> dict[str, Any]:
        state = None
        with self._contained():
            state = cbor2.dumps(self.runtime.snapshot()) if self.runtime else None
        return {
            "text": self.text,
            "versions": [version.text for version in self.versions.values()],
            "pushed": [self.pushes, self.pushed_by, self.pushed_us],
            "removed": self.removed,
            "canary": self.canary and vars(self.canary),
            "expires": self.expires_us,
            "failure": self.failure,
            "refusals": self.refusals,
            "hub": state,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.text, self.removed, self.failure = saved["text"], saved["removed"], saved["failure"]
        self.pushes, self.pushed_by, self.pushed_us = saved["pushed"]
        self.refusals = saved["refusals"]
        self.canary = Canary(**saved["canary"]) if saved.get("canary") else None
        self.expires_us = saved.get("expires")
        with self._contained():
            for text in saved["versions"]:
                self._add_version(text)
            if saved["hub"] is not None:
                versions = list(self.versions.values())
                state = cbor2.loads(saved["hub"])
                self.runtime = PolicyRuntime.restore(
                    state, versions, self._sink, wait_ms=self._wait_ms
                )

    def compile_again(self) -> None:
        """After a change in where stages run. Those that stay here keep their state."""
        saved = self.snapshot()
        self.versions, self.runtime = {}, None
        self.restore(saved)

    def compile(self, text: str) -> Policy:
        policy = self._compiler(text, name=self.name, filename=f"{self.name}.policy")
        for output in policy.aggregator_plan["outputs"]:
            output["version"] = policy.digest
        return policy

    def _add_version(self, text: str) -> Policy:
        policy = self.compile(text)
        self.versions.pop(policy.digest, None)
        self.versions[policy.digest] = policy
        return policy

    def _sink(self, output: Output, t: int, record: Record) -> None:
        found = self._stored.get(id(output))
        if found is not None:
            found[1].append((t, record))
        elif output["kind"] == "store":
            self._stored[id(output)] = (output, [(t, record)])
        elif output["kind"] == "publish":
            self.publications.append((output, t, record))
        elif output["kind"] == "post":
            self.posts.append((output, t, record))
        else:
            raise ValueError(f"an aggregator cannot do `{output['kind']}`")

    def store_series(self, output: Output, series: Series) -> bool:
        """Stores one device's results with no record made for each, if that is all they need."""
        if output["kind"] != "store" or output["key"] != ["device"]:
            return False
        self._pack_rows()
        rule = self._rule(output)
        self.chunks.append(chunk_of_columns(rule, output["key"], series.times, series.fields))
        return True

    def _rule(self, output: Output) -> Rule:
        return rule_of(self.name, output, output["version"])

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            try:
                yield
            finally:
                self._pack_rows()
        except Exception as error:  # a plug-in may raise anything
            self.stop(f"{type(error).__name__}: {error}"[:1000].encode(errors="replace").decode())

    def _pack_rows(self) -> None:
        stored, self._stored = self._stored, {}
        for output, events in stored.values():
            self.chunks += make_chunks(self._rule(output), output["key"], events)
