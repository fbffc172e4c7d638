"""The route that Prometheus scrapes."""

import asyncio
from collections import Counter

from fastapi import APIRouter, Response

from wellhead.cloud.aggregator.currency import Currency, cause_of
from wellhead.cloud.api.access import Role, needs
from wellhead.cloud.api.context import Context
from wellhead.cloud.connectors import prometheus
from wellhead.cloud.views import fleet as views


def metric_routes(context: Context) -> APIRouter:
    service = context.service
    routes = APIRouter(tags=["rows"])
    aggregator = service.aggregator

    @routes.get("/metrics", response_class=Response, **needs(Role.VIEW))
    async def metrics(values: bool = True) -> Response:
        """In Prometheus's text format. `values=false` leaves out the rules' latest numbers."""
        stored = [
            (deployment.name, name, rule.key)
            for deployment in aggregator.state.running()
            for name, rule in (deployment.policy.rules if deployment.policy else {}).items()
            if rule.stored and values
        ]
        latest: list[prometheus.Latest] = []
        stale: Counter[tuple[str, str, str]] = Counter()
        for policy, rule, key in stored:
            events = await asyncio.to_thread(context.history.local.latest, policy, rule, key)
            currency = Currency(aggregator)
            for event in events:
                if why := currency.doubt(policy, rule, *event):
                    stale[policy, rule, cause_of(why)] += 1
                else:
                    latest.append((policy, rule, key, event))
        status = {"status": service.problem() or "ok", **views.counters(aggregator), "stale": stale}
        status["lag"] = context.history.lag
        alarms = views.alarms(aggregator, service.now().us)
        found = prometheus.Metrics(
            status, views.devices(aggregator), views.policies(aggregator), alarms, latest
        )
        return Response(await asyncio.to_thread(found.render), media_type=prometheus.CONTENT_TYPE)

    return routes
