"""Stages that fan events out or in: `split`, `merge` and `zip`."""

from wellhead.edge.engine.stage import Stage
from wellhead.edge.engine.values import joined, unmarked
from wellhead.protocol.plan import EARLY
from wellhead.protocol.rows import row

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.hints import Entry, Record


class Split(Stage):
    stateful = False

    def push(self, t: int, record: "Record") -> None:
        name = self.spec["field"]
        items = record.get(name)
        if type(items) is list:
            for item in items:
                self.emit(t, joined(record, {name: item}))
        elif items is not None:
            self.engine.operators.wrong()


class Merge(Stage):
    def push(self, t: int, record: "Record") -> None:
        self.emit(t, record)

    def side(self, t: int, record: "Record") -> None:
        self.emit(t, record)


class Zip(Stage):
    """An entry is [used, whether the waiting events are the rule's own, paired, waiting]."""

    times = None

    def push(self, t: int, record: "Record") -> None:
        self._pair(t, record, True)

    def side(self, t: int, record: "Record") -> None:
        self._pair(t, record, False)

    def _pair(self, t: int, record: "Record", own: bool) -> None:
        key = self.key_of(record)
        entry = self.entry(key) or self.admit(key, [1, own, 0, []])
        waiting = entry[3]
        if entry[1] == own:
            if len(waiting) - entry[2] < self.capacity:
                waiting.append((t, record))
            else:
                self.drop()
            return
        other = waiting[entry[2]]
        entry[2] += 1
        if entry[2] == len(waiting):
            del self.state()[key]
        elif entry[2] > len(waiting) // 8:
            del waiting[: entry[2]]
            entry[2] = 0
        mine, theirs = ((t, record), other) if own else (other, (t, record))
        added: Record = {self.spec["name"]: row(theirs[0], unmarked(theirs[1]))}
        if "early" in self.spec:
            sides = zip(self.spec["early"], (mine[1], theirs[1]))
            added[EARLY] = all(always is True or record.get(EARLY) for always, record in sides)
        self.emit(max(t, other[0]), joined(mine[1], added))

    def keeps(self, key: "Any", entry: "Entry") -> bool:
        return True
