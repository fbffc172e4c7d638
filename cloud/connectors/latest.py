"""The newest row of each key that this aggregator answers for, whoever stored it."""

import asyncio
from contextlib import suppress
from weakref import WeakKeyDictionary

from wellhead.cloud.aggregator.state import State
from wellhead.cloud.language import Policy
from wellhead.cloud.model.errors import UnavailableError
from wellhead.cloud.model.rows import Event
from wellhead.cloud.storage.history import History


class LatestRows:
    def __init__(self, state: State, history: History) -> None:
        self._state = state
        self._history = history
        self._flinks: WeakKeyDictionary[Policy, dict[str, list[Event]]] = WeakKeyDictionary()

    async def of(self, policy: Policy, rule: str) -> list[Event]:
        """While PostgreSQL is away, Flink's are those last read, which then show as stale."""
        key = policy.rules[rule].stored_key
        if rule not in policy.cluster_rules:
            return await asyncio.to_thread(self._history.local.latest, policy.name, rule, key)
        known = self._flinks.setdefault(policy, {})
        with suppress(UnavailableError):
            known[rule] = await asyncio.to_thread(self._history.latest, policy.name, rule, key)
        return [event for event in known.get(rule, ()) if self._state.shows(key, event[1])]
