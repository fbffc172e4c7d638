"""The part of the state that deals with the outside: its kinds of entry, and their state."""

from collections import Counter
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any

from wellhead.cloud.aggregator.deployment import Deployment, Publication
from wellhead.cloud.aggregator.outside import reach
from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.aggregator.outside.messages import Message, Reader
from wellhead.cloud.aggregator.outside.queues import Post, PostQueue
from wellhead.cloud.aggregator.outside.source import Source, SourceName
from wellhead.cloud.language import Policy
from wellhead.cloud.model.rows import Record
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.protocol.rows import row, to_json


class OutsideSources:
    def __init__(
        self,
        deployments: dict[str, Deployment],
        counters: Counter[str],
        post: Callable[[PolicyRuntime, str, int, Record, bool], None],
    ) -> None:
        self.sources: dict[SourceName, Source] = {}
        self.queues: dict[SourceName, PostQueue] = {}
        self.unborn: dict[SourceName, set[str]] = {}  # Sparkplug nodes; a hint, so not saved
        self.posts_queued = 0  # by this process
        self.kinds: dict[str, Callable[..., None]] = {
            "table": self._table,
            "row": self._row,
            "messages": self._messages,
            "session": self._session,
            "settled": self._settled,
        }
        self._deployments = deployments
        self._counters = counters
        self._post = post

    def follow(self, deployment: Deployment, now_us: int) -> None:
        """After a push or a removal. A source that is still the same keeps its state."""
        policy = None if deployment.removed else deployment.policy
        declared = dict(_declared(policy)) if policy else {}
        for name in [name for name in self.sources if name.policy == deployment.name]:
            source, queue = self.sources[name], self.queues.get(name)
            if name.role == "post" and policy and (name in declared or (queue and queue.posts)):
                source.target = declared[name][1] if name in declared else source.target
            elif declared.get(name) != (source.kind, source.target):
                del self.sources[name]
                self.unborn.pop(name, None)
                if (queue := self.queues.pop(name, None)) and queue.posts:
                    self._counters["not posted: the policy was removed"] += len(queue.posts)
            elif name.role == "table":
                source.memory.pop("digest", None)  # the new version may have dropped the rows
                source.health.answered = False
        for name, (kind, target) in declared.items():
            self.sources.setdefault(name, Source(kind, target, now_us))

    def enqueue(self, policy: str, posts: list[Publication], position: int, now_us: int) -> None:
        for index, (output, t, record) in enumerate(posts):
            name = SourceName(policy, "post", output["rule"])
            if name not in self.sources:  # the rule of an older version, whose frames drain
                self.sources[name] = Source("post", [_template(output["url"])], now_us)
            source = self.sources[name]
            try:
                url = reach.fill(output["url"], row(t, record))
                body = to_json(t, record).encode()
            except (SourceError, ValueError, TypeError) as error:
                cause = error if isinstance(error, SourceError) else "a value cannot be written"
                source.counters[f"dropped: {cause}"] += 1
                continue
            key = sha256(f"{policy}/{position}/{now_us}/{index}".encode()).hexdigest()[:32]
            post = Post(key, url, body, str(record.get("device")), position, now_us)
            self.posts_queued += 1
            if dropped := self.queues.setdefault(name, PostQueue()).add(post):
                source.counters["dropped: the queue was full"] += dropped

    def snapshot(self) -> dict[str, Any]:
        return {
            "sources": [[*name, source.snapshot()] for name, source in self.sources.items()],
            "queues": [[*name, list(queue.posts.values())] for name, queue in self.queues.items()],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for *name, source in saved.get("sources", ()):
            self.sources[SourceName(*name)] = Source.restore(source)
        for *name, posts in saved.get("queues", ()):
            queue = self.queues[SourceName(*name)] = PostQueue()
            for post in posts:
                queue.add(Post(*post))

    def _table(
        self, now_us: int, policy: str, table: str, digest: bytes, rows: list[Record] | None
    ) -> None:
        """No rows: they are the same as last time."""
        source = self.sources[SourceName(policy, "table", table)]
        source.good_us = now_us
        source.counters["loads"] += 1
        if rows is None:
            self._deployments[policy].use(lambda runtime: runtime.touch_table(table, now_us))
        else:
            source.memory = {"digest": digest, "rows": len(rows)}
            source.counters["changes"] += 1
            self._deployments[policy].use(lambda runtime: runtime.set_table(table, rows, now_us))

    def _row(self, now_us: int, policy: str, table: str, key: Record, found: Record | None) -> None:
        source = self.sources[SourceName(policy, "table", table)]
        source.counters["rows not fetched" if found is None else "rows fetched"] += 1
        source.good_us = source.good_us if found is None else now_us
        self._deployments[policy].use(lambda runtime: runtime.set_row(table, key, found, now_us))

    def _messages(
        self, now_us: int, policy: str, stream: str, zone: str | None, messages: list[Any]
    ) -> None:
        name = SourceName(policy, "stream", stream)

        def deliver(runtime: PolicyRuntime) -> None:
            reader = Reader(
                self.sources[name], runtime.policy.streams[stream].time_field, zone, now_us
            )
            reader.sparkplug.unborn = self.unborn.setdefault(name, set())
            reads_topic = "topic" in runtime.policy.reads.get(stream, ())
            runtime.tick(now_us)
            for message in (Message(*fields) for fields in messages):
                for t, record, is_state in reader.read(message):
                    if reads_topic and message.topic:
                        record.setdefault("topic", message.topic)
                    self._post(runtime, stream, t, record, is_state)

        self._deployments[policy].use(deliver)

    def _session(self, now_us: int, policy: str, stream: str) -> None:
        """The broker has begun a new session, and so numbers its packets afresh."""
        source = self.sources[SourceName(policy, "stream", stream)]
        if source.memory.get("has_session"):
            source.counters["gaps: the broker lost the session"] += 1
        source.memory |= {"has_session": True, "packets": {}, "numbering": None}

    def _settled(self, now_us: int, policy: str, rule: str, key: str, refusal: str | None) -> None:
        name = SourceName(policy, "post", rule)
        if self.queues[name].remove(key):
            source = self.sources[name]
            source.counters[f"dropped: {refusal}" if refusal else "delivered"] += 1
            source.good_us = source.good_us if refusal else now_us


def _declared(policy: Policy) -> Iterator[tuple[SourceName, tuple[str, list[str]]]]:
    for name, table in policy.tables.items():
        if not table.is_pushed:
            yield SourceName(policy.name, "table", name), (table.kind, table.args)
    for name, stream in policy.streams.items():
        if stream.kind in ("mqtt", "http"):
            yield SourceName(policy.name, "stream", name), (stream.kind, stream.args)
    for output in policy.outputs:
        if output["kind"] == "post":
            url = _template(output["url"])
            yield SourceName(policy.name, "post", output["rule"]), ("post", [url])


def _template(parts: list[str]) -> str:
    return "".join(f"{{{part}}}" if index % 2 else part for index, part in enumerate(parts))
