"""The route that Prometheus scrapes."""

import asyncio
from collections import Counter

from fastapi import APIRouter, Response

from wellhead.cloud.aggregator.currency import Currency, cause_of
from wellhead.cloud.api.access import Role, needs
from wellhead.cloud.api.context import Context
from wellhead.cloud.api.replies import PacedReply, gives, router
from wellhead.cloud.connectors import prometheus
from wellhead.cloud.views.alarms import alarm_views
from wellhead.cloud.views.devices import device_views
from wellhead.cloud.views.policies import policy_summaries


def metric_routes(context: Context) -> APIRouter:
    service = context.service
    routes = router("rows")
    aggregator = service.aggregator

    @routes.get("/metrics", **gives("text/plain"), **needs(Role.VIEW))
    async def metrics(values: bool = True) -> Response:
        """In Prometheus's text format. `values=false` leaves out the rules' latest numbers."""
        stored = [
            (deployment.name, name, rule.stored_key)
            for deployment in aggregator.state.running()
            for name, rule in (deployment.policy.rules if deployment.policy else {}).items()
            if rule.stored and values
        ]
        latest: list[prometheus.Latest] = []
        stale: Counter[tuple[str, str, str]] = Counter()
        for policy, rule, key in stored:
            events = await asyncio.to_thread(context.history.local.latest, policy, rule, key)
            doubts = Currency(aggregator).doubts(policy, rule, events)
            async for event, why in context.pacer.each(doubts):
                if why:
                    stale[policy, rule, cause_of(why)] += 1
                else:
                    latest.append((policy, rule, key, event))
        state = aggregator.state
        pieces = prometheus.exposition(
            prometheus.of_status(
                not service.problem(), state.position, state.counters, context.history.lag
            ),
            prometheus.of_devices(device_views(aggregator)),
            prometheus.of_policies(await context.pacer.all(policy_summaries(aggregator))),
            prometheus.of_alarms(alarm_views(aggregator, service.now().us)),
            prometheus.of_rows(latest, stale),
        )
        return PacedReply(pieces, prometheus.CONTENT_TYPE)

    return routes
