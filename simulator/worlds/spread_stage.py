"""A stage in real time whose devices are spread over the aggregators of a fleet."""

import base64
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import Event
from typing import Any, TypeVar

from wellhead.cloud.client import merging
from wellhead.cloud.client.group import Group
from wellhead.cloud.model.broker import BrokerAddress
from wellhead.cloud.model.errors import RefusedError
from wellhead.simulator.worlds.live_stage import LiveStage
from wellhead.simulator.worlds.script import Record
from wellhead.simulator.worlds.stage import Member, Show

Reply = TypeVar("Reply")


class SpreadStage(LiveStage):
    """A call raises unless every aggregator answers it."""

    def __init__(
        self,
        group: Group,
        show: Show,
        stop: Event,
        broker: BrokerAddress | None = None,
        heartbeat_ms: int | None = None,
    ) -> None:
        brokers = {status["broker"] for status in group.get("status").values()}
        group.need_all()
        if broker is None and len(brokers) > 1:
            raise RefusedError(
                f"the aggregators name different brokers ({', '.join(sorted(brokers))}); "
                "if those are one and the same, give its address with --broker"
            )
        address = broker or BrokerAddress.parse(brokers.pop())
        super().__init__(group.members[0].client, show, stop, address, heartbeat_ms)
        self._group = group
        self._places: dict[tuple[str, str, str], int] = {}

    def has_owner(self, device: str) -> bool:
        return bool(self._group.owners(device))

    def enroll(self, members: Sequence[Member], replace: bool = False) -> list[bytes]:
        def enroll(member: Member) -> Any:
            body = {"device": member.name, "tags": member.tags, "replace": replace}
            return self._group.owner(member.name).client.call("POST", "devices", body=body)

        replies = [self._requests.submit(enroll, member) for member in members]
        return [bytes.fromhex(self._finish(reply)["key"]) for reply in replies]

    def devices(self) -> list[Record]:
        return self._of_all(merging.devices)

    def has_policy(self, policy: str) -> bool:
        views = self._of_all(lambda group: group.find("policies", policy))
        lacking = [each for each, view in views.items() if not view or view["state"] == "removing"]
        if 0 < len(lacking) < len(views):
            raise RefusedError(
                f"`{policy}` runs on some aggregators, but not on {lacking[0]}; "
                "push it to all of them, or remove it"
            )
        return not lacking

    def push(self, policy: str, text: str, files: Mapping[str, bytes]) -> None:
        encoded = {name: base64.b64encode(data).decode() for name, data in files.items()}
        body = {"text": text, "files": encoded}
        self._of_all(
            lambda group: group.ask(lambda m: m.client.call("PUT", "policies", policy, body=body))
        )

    def post(self, stream: str, event: Record) -> None:
        self._of_all(partial(merging.post, stream=stream, events=event))

    def query(self, policy: str, name: str, **args: Any) -> list[Record]:
        return self._of_all(partial(merging.query, policy=policy, name=name, args=args))

    def placements(self, policy: str) -> list[Record]:
        views = self._of_all(lambda group: group.get("policies", policy))
        return merging.by_device(view["devices"] for view in views.values())

    def gaps(self) -> list[Record]:
        return self._of_all(merging.gaps)

    def _tail(self, policy: str, rule: str, after: int) -> tuple[list[Record], int]:
        """Each store has positions of its own, so those are kept here."""
        path, places = ("policies", policy, "rules", rule, "tail"), self._places
        pages = self._of_all(
            lambda group: group.ask(
                lambda m: m.client.get(*path, after=places.get((m.store, policy, rule), 0)),
                group.readers(),
            )
        )
        places |= {(m.store, policy, rule): page["position"] for m, page in pages.items()}
        rows = [row for page in pages.values() for row in page["rows"]]
        return sorted(rows, key=lambda row: row["ts"]), after + len(rows)

    def _of_all(self, request: Callable[[Group], Reply]) -> Reply:
        try:
            reply: Reply = self._finish(self._requests.submit(request, self._group))
            self._group.need_all()
        finally:
            self._group.missed.clear()  # the devices outlast an outage
        return reply
