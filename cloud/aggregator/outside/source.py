"""One table, stream or webhook of a policy: what the log has told of it, and how it is doing."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class SourceName(NamedTuple):
    policy: str
    role: str  # "table", "stream" or "post"
    name: str  # for "post", the rule's


@dataclass
class Health:
    """Seen by this process since it started. It decides nothing that is logged."""

    answered: bool = False
    error: str | None = None  # the last one, also once it is over
    error_us: int = 0
    failing: bool = False
    failures: int = 0


@dataclass
class Source:
    """Apart from `health`, it is changed only by entries of the log."""

    kind: str
    target: list[str]
    since_us: int
    good_us: int | None = None  # when it last gave, or took, something
    counters: Counter[str] = field(default_factory=Counter)
    memory: dict[str, Any] = field(default_factory=dict)  # plain data, by its kind
    health: Health = field(default_factory=Health)

    def worked(self) -> None:
        self.health.answered, self.health.failing = True, False

    def failed(self, cause: object, now_us: int) -> None:
        health = self.health
        health.answered = health.failing = True
        health.error, health.error_us = str(cause), now_us
        health.failures += 1

    def snapshot(self) -> list[Any]:
        counters = dict(self.counters)
        return [self.kind, self.target, self.since_us, self.good_us, counters, self.memory]

    @classmethod
    def restore(cls, saved: list[Any]) -> "Source":
        kind, target, since_us, good_us, counters, memory = saved
        return cls(kind, target, since_us, good_us, Counter(counters), memory)
