"""Handovers between sites that stand beside each other, led as `wellhead handover` leads them."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from wellhead.cloud.client.migration import Leader
from wellhead.cloud.model.errors import UnavailableError
from wellhead.simulator.virtual.site import Site

# Called with a step's name, and "before", "applied" or "durable". It may raise, or crash a site.
Fault = Callable[[Site, str, str], None]


class SiteSide:
    def __init__(self, site: Site, fault: Fault, run: Callable[[int], None]) -> None:
        self.site = site
        self.label = site.aggregator.identity
        self._fault = fault
        self._run = run

    def view(self) -> dict[str, Any]:
        self._check_up()
        others = [each.aggregator.identity for each in self.site.sites if not each.is_down]
        return self.site.handover.view() | {"others": set(others) - {self.label}}

    def step(self, name: str, **given: Any) -> Any:
        self._fault(self.site, name, "before")
        self._check_up()
        method = getattr(self.site.handover, name)
        implied = {"who": "simulator", "now": self.site.now}
        wanted = signature(method).parameters
        reply = method(**given, **{name: each for name, each in implied.items() if name in wanted})
        self._fault(self.site, name, "applied")
        self._check_up()
        self._run(20)
        self._fault(self.site, name, "durable")
        self._check_up()
        return reply

    def _check_up(self) -> None:
        if self.site.is_down:
            raise UnavailableError("no aggregator answers")


def hand_over(
    shards: frozenset[int],
    target: Site,
    fault: Fault = lambda site, step, phase: None,
    run: Callable[[int], None] | None = None,
) -> list[str]:
    """Time passes meanwhile, through `run`. Returns what the command would print."""
    told: list[str] = []
    passing = run or target.run
    sides = {site: SiteSide(site, fault, passing) for site in target.sites}
    leader = Leader(list(sides.values()), told.append, lambda s: passing(round(s * 1000)))
    leader.hand_over(shards, sides[target])
    return told
