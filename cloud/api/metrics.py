"""The route that Prometheus scrapes."""

from collections import Counter

from fastapi import APIRouter, Response

from wellhead.cloud.aggregator.currency import Currency, cause_of
from wellhead.cloud.api.access import Role, needs
from wellhead.cloud.api.context import Context
from wellhead.cloud.api.replies import PacedReply, gives, router
from wellhead.cloud.connectors import prometheus
from wellhead.cloud.connectors.latest import LatestRows
from wellhead.cloud.views.alarms import alarm_views
from wellhead.cloud.views.devices import device_views
from wellhead.cloud.views.policies import policy_summaries


def metric_routes(context: Context) -> APIRouter:
    service = context.service
    routes = router("rows")
    aggregator = service.aggregator
    latest_rows = LatestRows(aggregator.state, context.history)

    @routes.get("/metrics", **gives("text/plain"), **needs(Role.VIEW))
    async def metrics(values: bool = True) -> Response:
        """In Prometheus's text format. `values=false` leaves out the rules' latest numbers."""
        running = [each.policy for each in aggregator.state.running() if each.policy and values]
        stored = [(each, name) for each in running for name, r in each.rules.items() if r.stored]
        latest: list[prometheus.Latest] = []
        stale: Counter[tuple[str, str, str]] = Counter()
        for version, rule in stored:
            policy, key = version.name, version.rules[rule].stored_key
            events = await latest_rows.of(version, rule)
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
