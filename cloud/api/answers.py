"""Answers to queries, where this aggregator may hold only a part of the fleet."""

import asyncio
from typing import Any

from wellhead.cloud.api.context import Context
from wellhead.cloud.model import ordering
from wellhead.cloud.model.rows import Event, Record
from wellhead.cloud.model.shards import ALL, show_shards
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.protocol.rows import text
from wellhead.protocol.topics import shard


async def answer(
    context: Context, policy: str, name: str, args: dict[str, Any], as_part: bool
) -> Any:
    aggregator = context.service.aggregator
    state = aggregator.state
    rule, key = aggregator.query(policy, name, args, lambda runtime, _: _source(runtime, name))
    if not (as_part or rule) and state.shards == ALL:
        return aggregator.query(policy, name, args)
    stored: list[Event] | None = None
    if rule:
        stored = await asyncio.to_thread(context.history.latest, policy, rule, key)
    # Only a device's owner knows its presence, tags and params, which a query may read.
    is_whole = state.shards == ALL or (stored is not None and "device" not in key)

    def is_ours(record: Record) -> bool:
        if is_whole or "device" not in key:
            return True
        device = text(record.get("device"))
        return device in state.devices or shard(device) in state.shards

    def ask(runtime: PolicyRuntime, args: dict[str, Any]) -> dict[str, Any]:
        if _source(runtime, name) != (rule, key):
            raise ValueError("the policy has just been changed; ask again")
        marks = aggregator.marker(runtime, name)
        steps, candidates = runtime.queries.part(name, args, key, is_ours, stored, marks)
        return {
            "format": ordering.FORMAT,
            "version": runtime.policy.digest,
            "whole": stored is not None and "device" not in key,
            "steps": steps,
            "candidates": candidates,
        }

    part = aggregator.query(policy, name, args, ask)
    if as_part:
        return part
    rows, shards = ordering.join_parts([part]), show_shards(state.shards)
    warning = f"this covers only the devices of shards {shards}; `wellhead query` can ask for all"
    return rows if is_whole else {"rows": rows, "shards": shards, "warning": warning}


def _source(runtime: PolicyRuntime, name: str) -> tuple[str | None, list[str]]:
    """The rule whose stored rows a query reads, if Flink runs it; and the key of its rows."""
    key = runtime.policy.query_sources[name].shape.key
    return runtime.policy.aggregator_plan["queries"][name].get("stored"), list(key)
