"""Aggregators tell each other their shards over the broker, so that two owners are noticed.

Nothing here is signed, so it decides nothing about ownership.
"""

import asyncio
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress

from wellhead.cloud.aggregator.service import Service
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.shards import ALL, parse_shards, show_shards

FORMAT = 1
TOPIC = "wellhead/owners"
_EVERY_S = 2.0
_FORGET_S = 10.0
_MAX_OTHERS = 256
_MAX_BYTES = 512


class Owners:
    def __init__(self, service: Service, clock: Callable[[], float] = time.monotonic) -> None:
        self.identity = service.aggregator.identity
        self._service = service
        self._state = service.aggregator.state
        self._clock = clock
        # id -> when it was heard, its shards, and those that we owned too at that moment
        self._heard: dict[str, tuple[float, frozenset[int], frozenset[int]]] = {}

    def attach(self) -> None:
        self._service.link.overhear(TOPIC, self.hear)
        self._service.on_connection(lambda connected: self.tell())
        self._service.add_task(self._keep_telling)
        self._service.add_warnings(self.warnings)

    def others(self) -> dict[str, list[int]]:
        self._forget()
        return {name: sorted(shards) for name, (_, shards, _) in self._heard.items()}

    def warnings(self) -> list[str]:
        self._forget()
        return [
            f"The aggregator {name} owns shards {show_shards(both)} too, so their devices may be "
            "taken twice or not at all. Stop one of the two; `wellhead shards` shows both."
            for name, (_, _, shared) in self._heard.items()
            if (both := shared & self._state.shards)
        ]

    def hear(self, payload: bytes) -> None:
        with suppress(ValueError, KeyError, TypeError, AttributeError, RefusedError):
            said = json.loads(payload[:_MAX_BYTES])
            name, shards = said["id"], parse_shards(said["shards"])
            is_valid = said["format"] == FORMAT and re.fullmatch("[0-9a-f]{12}", name)
            is_new = name not in self._heard
            if is_valid and name != self.identity and len(self._heard) + is_new <= _MAX_OTHERS:
                self._heard[name] = self._clock(), shards, shards & self._state.shards
                if is_new:
                    self.tell()

    def tell(self) -> None:
        """An aggregator that is alone says nothing."""
        if self._service.link.connected and (self._state.shards != ALL or self._heard):
            shards = show_shards(self._state.shards)
            said = {"format": FORMAT, "id": self.identity, "shards": shards}
            self._service.publish([(TOPIC, json.dumps(said).encode())])

    async def _keep_telling(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_S)
            self.tell()

    def _forget(self) -> None:
        oldest_s = self._clock() - _FORGET_S
        self._heard = {name: each for name, each in self._heard.items() if each[0] > oldest_s}
