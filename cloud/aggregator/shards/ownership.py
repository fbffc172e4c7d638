"""Which shards an aggregator owns, and the policies that can run with only some."""

from collections.abc import Callable

from wellhead.cloud.aggregator.deployment import Compiler
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.language import Policy
from wellhead.cloud.model import entries
from wellhead.cloud.model.entries import SYSTEM
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.model.shards import ALL, show_shards
from wellhead.cloud.runtime.cutting import refusal
from wellhead.cloud.runtime.entries import has_entries
from wellhead.protocol import topics


class Ownership:
    def __init__(self, state: State, compiler: Compiler, record: Callable[..., None]) -> None:
        self._state = state
        self._compiler = compiler
        self._record = record

    @property
    def is_spread(self) -> bool:
        return self._state.shards != ALL or self._state.flink_export.folder is not None

    def filters(self) -> list[str]:
        """The subscriptions that hear its devices."""
        shards = self._state.shards
        return [topics.ALL_UP] if shards == ALL else [*map(topics.shard_filter, sorted(shards))]

    def settle(self, wanted: frozenset[int] | None, now: Moment) -> str | None:
        """At the start, take the shards of the settings. Returns why not, if they are ignored."""
        state, owned = self._state, self._state.shards
        wanted = owned if wanted is None else wanted
        ignored = None
        if wanted != owned and state.moves.has_begun:
            ignored = (
                f"The setting `shards` ({show_shards(wanted)}) is ignored: after a handover, this "
                f"folder owns {show_shards(owned)}. Only `wellhead handover` changes that."
            )
            wanted = owned
        if owned - wanted:
            self._check_unused(owned - wanted)
        if wanted != ALL or state.flink_export.folder:
            self.check_running()
        if wanted != owned:
            self._record(entries.SetShards(sorted(wanted), SYSTEM), now)
        return ignored

    def check(self, policy: Policy) -> None:
        """For a policy that is to start here, as the plain compiler gives it."""
        if self.is_spread and (reason := self._refusal(policy)):
            raise RefusedError(reason)

    def check_running(self) -> None:
        """Before the devices are spread over aggregators."""
        for deployment in self._state.running():
            name = deployment.name
            policy = self._compiler(deployment.text, name=name, filename=f"{name}.policy")
            if reason := self._refusal(policy):
                raise RefusedError(
                    f"{reason}\nSo `{name}` cannot run with only some of the shards; "
                    "change or remove it first."
                )

    def _check_unused(self, shards: frozenset[int]) -> None:
        def is_inside(name: object) -> bool:
            return isinstance(name, str) and topics.shard(name) in shards

        used = [f"the device `{name}`" for name in self._state.devices if is_inside(name)]
        used += [
            f"state of `{each.name}`"
            for each in self._state.running()
            if each.runtime and has_entries(each.runtime.newest, is_inside)
        ]
        if used:
            raise RefusedError(
                f"this folder cannot just give up shards {show_shards(shards)}: they hold "
                f"{used[0]}. Start with --shards {show_shards(self._state.shards)}, then move "
                f"them with `wellhead handover {show_shards(shards)} --to …`"
            )

    def _refusal(self, policy: Policy) -> str | None:
        return refusal(policy, clustered=self._state.flink_export.folder is not None)
