"""The connection for packed blocks. It is separate, so no ack or lease waits behind an array."""

import asyncio
from collections import Counter

from wellhead.cloud.aggregator.service import Service
from wellhead.cloud.connectors.link import Link
from wellhead.cloud.model.broker import BrokerAddress
from wellhead.protocol import topics

_LOOK_S = 0.5
_PATIENCE_MS = 10_000


class BlockLink:
    def __init__(self, service: Service, broker: BrokerAddress) -> None:
        self._service = service
        self._drops: Counter[str] = Counter()
        self._fine_ms = service.now().steady_ms
        self._link = Link(
            broker,
            [topics.ALL_BLOCKS],
            self._receive,
            lambda connected: None,
            self._drops,
            service.sender,
            lambda: service.link.behind,
            is_quiet=True,
        )

    def attach(self) -> None:
        self._service.add_task(self._link.run)
        self._service.add_task(self._keep_looking)
        self._service.add_warnings(self.warnings)

    def look(self) -> None:
        for name, count in self._drops.items():
            self._service.aggregator.state.counters[f"packed blocks {name}"] += count
        self._drops.clear()
        if self._link.connected or not self._service.link.connected:
            self._fine_ms = self._service.now().steady_ms

    def warnings(self) -> list[str]:
        if self._link.connected or self._service.now().steady_ms - self._fine_ms < _PATIENCE_MS:
            return []
        return [
            "Boards' fast signals are not being published as JSON. Let the aggregator's login at "
            f"the broker have one more connection, and read `{topics.ALL_BLOCKS}`."
        ]

    def _receive(self, topic: str, payload: bytes) -> None:
        service = self._service
        self._link.send(service.aggregator.unpacker.receive(topic, payload, service.now()))

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_S)
            self.look()
