"""Feeding the MQTT outlets, on a connection of their own so that they never delay an ack."""

import asyncio
import logging
import sqlite3
from contextlib import suppress
from hashlib import sha256

import aiomqtt

from wellhead.cloud.aggregator.commit import Commit
from wellhead.cloud.aggregator.currency import Currency
from wellhead.cloud.aggregator.service import Service
from wellhead.cloud.connectors.home_assistant import MAX_ENTITIES, Discovery, Newest, changes
from wellhead.cloud.connectors.link import make_client, publish
from wellhead.cloud.connectors.mqtt_rows import RowQueue
from wellhead.cloud.model.config import BrokerAddress
from wellhead.cloud.storage.history import History

_RETRY_S = 1.0
_PAUSE_S = 0.05
_REFRESH_S = 0.25
_log = logging.getLogger("wellhead")


class Outlets:
    def __init__(
        self, service: Service, broker: BrokerAddress, history: History, root_key: bytes
    ) -> None:
        self._broker, self._history = broker, history
        config = service.aggregator.config
        self._service = service
        self._rate = config.mqtt_rows
        self._counters = service.aggregator.state.counters
        self._rows = RowQueue(
            self._counters, config.mqtt_rows, lambda: Currency(service.aggregator).doubt
        )
        self._has_rows = asyncio.Event()
        self._discovery = None
        self._warned = False
        if config.home_assistant and config.home_assistant.enabled:
            site = sha256(b"home assistant" + root_key).hexdigest()[:8]
            self._discovery = Discovery(config.home_assistant.prefix, site)

    def attach(self) -> None:
        if self._rate:
            self._service.on_commit(self._committed)
        if self._rate or self._discovery:
            self._service.add_task(self._run)

    def _committed(self, commit: Commit) -> None:
        self._rows.add(chunk for outcome in commit.outcomes for chunk in outcome.chunks)
        if self._rows:
            self._has_rows.set()

    async def _run(self) -> None:
        while not self._service.stopping.is_set():
            # The main link reports a lost broker, and the next commit a failing store.
            with suppress(aiomqtt.MqttError, sqlite3.Error):
                await self._converse()
            await asyncio.sleep(_RETRY_S)

    async def _converse(self) -> None:
        discovery = self._discovery
        will = discovery and aiomqtt.Will(discovery.status_topic, b"offline", retain=True)
        async with make_client(self._broker, will=will) as client:
            held: dict[str, bytes] = {}
            jobs = [self._send_rows(client), self._listen(client, held)]
            jobs += [self._announce(client, discovery, held)] if discovery else []
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
                if discovery:  # a clean disconnection sends no will
                    await client.publish(discovery.status_topic, b"offline", retain=True)

    async def _send_rows(self, client: aiomqtt.Client) -> None:
        clock = asyncio.get_running_loop().time
        paid_until = 0.0
        while await self._has_rows.wait():
            while message := self._rows.take():
                try:
                    await publish(client, *message)
                except aiomqtt.MqttError:
                    self._counters["stored but not sent on MQTT: no broker"] += 1
                    raise
                paid_until = max(paid_until, clock() - _PAUSE_S) + 1 / self._rate
                if paid_until - clock() > _PAUSE_S:
                    await asyncio.sleep(paid_until - clock())
            self._has_rows.clear()

    async def _listen(self, client: aiomqtt.Client, held: dict[str, bytes]) -> None:
        """Learn what an earlier run left on the broker. This also raises when the broker goes."""
        async for message in client.messages:
            if message.retain and message.payload:
                held.setdefault(message.topic.value, message.payload)

    async def _announce(
        self, client: aiomqtt.Client, discovery: Discovery, held: dict[str, bytes]
    ) -> None:
        clock = asyncio.get_running_loop().time
        await client.subscribe([(each, 0) for each in discovery.filters])
        is_online = False
        while True:
            started = clock()
            wanted = discovery.wanted(await self._newest())
            spent_s = clock() - started
            for topic, payload in changes(wanted, held):
                await publish(client, topic, payload, retain=True)
                if payload:
                    held[topic] = payload
                else:
                    del held[topic]
            if not is_online:  # only now, or the last run's rows would pass for current ones
                await publish(client, discovery.status_topic, b"online", retain=True)
                is_online = True
            if discovery.left_out and not self._warned:
                _log.warning("Home Assistant is told of only the first %d fields.", MAX_ENTITIES)
                self._warned = True
            await asyncio.sleep(max(_REFRESH_S, min(10 * spent_s, 5)))

    async def _newest(self) -> list[Newest]:
        aggregator, found = self._service.aggregator, []
        for deployment in list(aggregator.state.deployments.values()):
            policy = deployment.policy
            if policy is None or deployment.removed:
                continue
            for rule, info in policy.rules.items():
                if not info.stored:
                    continue
                latest = self._history.local.latest
                events = await asyncio.to_thread(latest, policy.name, rule, info.key)
                doubt = Currency(aggregator).doubt
                found += [Newest(policy, rule, e, doubt(policy.name, rule, *e)) for e in events]
        return found
