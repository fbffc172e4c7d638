"""Answers to queries, where this aggregator may hold only a part of the fleet."""

import asyncio
from typing import Any

from wellhead.cloud.aggregator import currency
from wellhead.cloud.aggregator.deployment import CATCHING_UP
from wellhead.cloud.api.context import Context
from wellhead.cloud.model import ordering
from wellhead.cloud.model.errors import ConflictError
from wellhead.cloud.model.rows import Event, Record
from wellhead.cloud.model.shards import ALL, show_shards
from wellhead.protocol.rows import text
from wellhead.protocol.topics import shard


async def answer(
    context: Context, policy: str, name: str, args: dict[str, Any], as_part: bool
) -> Any:
    """The rows are chosen in one step. Whether each is current is then found in slices."""
    aggregator = context.service.aggregator
    state = aggregator.state
    await context.service.caught_up(policy)
    runtime = aggregator.ask(policy, name, args, lambda runtime, _: runtime)
    version, marker = runtime.policy, aggregator.marker(runtime, name)
    key = list(version.query_sources[name].shape.key)
    rule = version.aggregator_plan["queries"][name].get("stored")  # if Flink runs the source

    def is_readable() -> bool:
        found = state.deployments.get(policy)
        if not (found and found.worker.runtime is runtime and found.policy is version):
            raise ConflictError("the policy has just been changed; ask again")
        return found.runtime is not None

    def marks(t: int, record: Record) -> Record:
        return marker(t, record) if is_readable() else currency.marks(CATCHING_UP)

    if not (as_part or rule) and state.shards == ALL:
        return aggregator.answer(policy, name, args, marks)
    stored: list[Event] | None = None
    if rule:
        stored = await asyncio.to_thread(context.history.latest, policy, rule, key)
        await context.service.caught_up(policy)
        is_readable()
    # Only a device's owner knows its presence, tags and params, which a query may read.
    is_whole = state.shards == ALL or (stored is not None and "device" not in key)

    def is_ours(record: Record) -> bool:
        if is_whole or "device" not in key:
            return True
        device = text(record.get("device"))
        return device in state.devices or shard(device) in state.shards

    steps, candidates = aggregator.ask(
        policy, name, args, lambda _, a: runtime.queries.part(name, a, key, is_ours, stored, marks)
    )
    part = {
        "format": ordering.FORMAT,
        "version": version.digest,
        "whole": stored is not None and "device" not in key,
        "steps": steps,
        "candidates": await context.pacer.all(candidates),
    }
    if as_part:
        return part
    rows, shards = ordering.join_parts([part]), show_shards(state.shards)
    warning = f"this covers only the devices of shards {shards}; `wellhead query` can ask for all"
    return rows if is_whole else {"rows": rows, "shards": shards, "warning": warning}
