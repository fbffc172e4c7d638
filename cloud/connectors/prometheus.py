"""Prometheus metrics: the aggregator's health, each device's, and the latest stored numbers."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wellhead.cloud.model.rows import Event
from wellhead.protocol.rows import text

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_VALUES = 50_000

View = dict[str, Any]
Latest = tuple[str, str, list[str], Event]  # policy, rule, key fields, row


class Metrics(Collector):
    """Made from the API's views. What is stale is left out, so a graph shows a hole for it."""

    def __init__(
        self,
        status: View,
        devices: list[View],
        policies: list[View],
        alarms: list[View],
        latest: list[Latest],
    ) -> None:
        self._status, self._devices, self._policies = status, devices, policies
        self._alarms, self._latest = alarms, latest

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield _gauge("healthy", "1 if /healthz is", "", [(status["status"] == "ok",)])
        yield _counter("log_entries", "Inputs logged", "", [(status["position"],)])
        yield _counter(
            "events", "What `wellhead status` counts", "kind", status["counters"].items()
        )
        if lag := status.get("lag"):
            yield _gauge("store_failing", "1 if PostgreSQL takes no rows", "", [(lag.is_failing,)])
            yield _gauge("store_backlog_rows", "Rows not yet in PostgreSQL", "", [(lag.rows,)])
            yield _gauge("store_lag_seconds", "How long they have waited", "", [(lag.seconds,)])
        yield from self._of_devices()
        yield from self._of_policies()
        yield from self._of_rows()

    def _of_devices(self) -> Iterator[Metric]:
        def each(field: str, devices: list[View]) -> list[tuple[str, Any]]:
            return [(device["device"], device[field]) for device in devices]

        every, online = self._devices, [device for device in self._devices if device["online"]]
        seen = [(name, ms / 1000) for name, ms in each("last_seen", every) if ms]
        counted = [(name, *c) for name, cs in each("counters", online) for c in (cs or {}).items()]
        yield _gauge("device_online", "1 if it is online", "device", each("online", every))
        yield _gauge("device_last_seen_timestamp_seconds", "When it was heard", "device", seen)
        yield _gauge("device_free_bytes", "Free memory", "device", each("free", online))
        yield _gauge("device_backlog", "Frames not yet taken", "device", each("backlog", online))
        healthy = [(name, found["state"] == "ok") for name, found in each("health", every)]
        yield _gauge("device_healthy", "1 if nothing is wrong with it", "device", healthy)
        troubles = Counter(
            (name, reason["kind"])
            for name, found in each("health", every)
            for reason in found["reasons"]
        )
        counts = [(*labels, count) for labels, count in troubles.items()]
        yield _gauge("device_troubles", "What is wrong with it", "device reason", counts)
        streams = [
            (name, stream, bool(found.get("fault")))
            for name, announced in each("streams", online)
            for stream, found in (announced or {}).items()
        ]
        yield _gauge("stream_failing", "1 if its sensor fails", "device stream", streams)
        yield _counter("device_gaps", "Ranges of lost results", "device", each("gaps", every))
        yield _counter("device_events", "What the device counts", "device kind", counted)

    def _of_policies(self) -> Iterator[Metric]:
        def each(field: str) -> list[tuple[Any, ...]]:
            return [(p["policy"], *item) for p in self._policies for item in p[field].items()]

        running = [(policy["policy"], policy["state"] == "running") for policy in self._policies]
        yield _gauge("policy_running", "1 if it runs at the aggregator", "policy", running)
        yield _gauge("policy_devices", "Devices in each state", "policy state", each("devices"))
        yield _counter("policy_events", "Late events and drops", "policy kind", each("counters"))
        sources = [(p["policy"], s["name"], s) for p in self._policies for s in p["sources"]]
        failing = [(*at, source["state"] == "failing") for *at, source in sources]
        yield _gauge("source_failing", "1 if an outside source fails", "policy source", failing)
        ages = [(*at, source["age_ms"] and source["age_ms"] / 1000) for *at, source in sources]
        yield _gauge("source_age_seconds", "Since its last good reply", "policy source", ages)
        queued = [(*at, source["queued"]) for *at, source in sources]
        yield _gauge("source_queued", "Webhooks waiting to be sent", "policy source", queued)
        alarms: dict[tuple[str, ...], int] = {}
        for alarm in self._alarms:
            labels = alarm["policy"], alarm["rule"], "stale" if alarm["stale"] else alarm["state"]
            alarms[labels] = alarms.get(labels, 0) + 1
        counts = [(*labels, count) for labels, count in alarms.items()]
        yield _gauge("alarms", "Alarms in each state", "policy rule state", counts)

    def _of_rows(self) -> Iterator[Metric]:
        values: dict[tuple[str, ...], float] = {}
        times: dict[tuple[str, ...], float] = {}
        left_out = 0
        for policy, rule, key, (t, record) in self._latest:
            device = text(record.get("device")) if "device" in key else ""
            others = [text(record.get(name)) for name in key if name != "device"]
            rest = json.dumps(others, ensure_ascii=False) if len(others) > 1 else "".join(others)
            for field, value in record.items():
                if field in key or not isinstance(value, int | float):
                    continue
                if len(values) < MAX_VALUES:
                    values[policy, rule, device, rest, field] = value
                    times[policy, rule, device, rest] = t / 1e6
                else:
                    left_out += 1
        labels = "policy rule device key"
        newest = [(*at, value) for at, value in values.items()]
        yield _gauge("value", "A number in a key's newest row", f"{labels} field", newest)
        stamps = [(*at, seconds) for at, seconds in times.items()]
        yield _gauge("row_timestamp_seconds", "The time of that row", labels, stamps)
        stale = [(*at, count) for at, count in self._status.get("stale", {}).items()]
        yield _gauge("rows_stale", "Newest rows that are not current", "policy rule reason", stale)
        yield _gauge("values_left_out", f"Values past the first {MAX_VALUES}", "", [(left_out,)])


def _gauge(name: str, meaning: str, labels: str, samples: Iterable[tuple[Any, ...]]) -> Metric:
    return _filled(GaugeMetricFamily(f"wellhead_{name}", meaning, labels=labels.split()), samples)


def _counter(name: str, meaning: str, labels: str, samples: Iterable[tuple[Any, ...]]) -> Metric:
    return _filled(CounterMetricFamily(f"wellhead_{name}", meaning, labels=labels.split()), samples)


def _filled(
    family: GaugeMetricFamily | CounterMetricFamily, samples: Iterable[tuple[Any, ...]]
) -> Metric:
    for *labels, value in samples:
        if isinstance(value, int | float):
            family.add_metric([str(label) for label in labels], float(value))
    return family
