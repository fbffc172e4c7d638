"""Stages about when events come: `sample`, `silent` and `dedupe`."""

from wellhead.edge.engine.stage import Stage
from wellhead.edge.engine.values import key_of
from wellhead.protocol.platform import ON_BOARD

if not ON_BOARD:
    from wellhead.edge.engine.expressions import compile_function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.hints import Entry, Record


class Sample(Stage):
    """An entry is [used, time, record, the next multiple]."""

    times = None

    def prepare(self) -> None:
        self._period = self.amount("period")
        self._expire = self.amount("expire") if "expire" in self.spec else 10 * self._period

    def push(self, t: int, record: "Record") -> None:
        key = self.key_of(record)
        due = (max(self.passed(), t - 1) // self._period + 1) * self._period
        entry = self.entry(key) or self.admit(key, [1, t, record, due])
        entry[1:] = [t, record, due]
        self.wake(key, due)

    def deadline(self, key: "Any", entry: "Entry") -> int:
        return int(entry[3])

    def fire(self, key: "Any", entry: "Entry", t: int) -> None:
        if t - entry[1] < self._expire:
            entry[3] = (t // self._period + 1) * self._period
            self.emit(t, entry[2])
        else:
            del self.state()[key]


class Silent(Stage):
    """An entry is [used, when last heard, key fields, active]."""

    times = (1,)

    def prepare(self) -> None:
        self._limit = self.amount("limit")

    def push(self, t: int, record: "Record") -> None:
        key = self.key_of(record)
        entry = self.entry(key) or self.admit(key, [1, t, self.key_fields(record), None])
        entry[1] = max(entry[1], t)
        if entry[3] is None or (entry[3] and t + self._limit > self.clock()):
            self._change(entry, t, False)
        if not entry[3]:
            self.wake(key, entry[1] + self._limit)

    def _change(self, entry: "Entry", t: int, active: bool) -> None:
        entry[3] = active
        self.emit(t, dict(entry[2], active=active))

    def deadline(self, key: "Any", entry: "Entry") -> "int | None":
        return None if entry[3] else entry[1] + self._limit

    def fire(self, key: "Any", entry: "Entry", t: int) -> None:
        self._change(entry, t, True)


class Heard(Stage):
    """A device's half of `silent`: passes the latest time, about twice in each limit.

    An entry is [used, the time last passed, the latest time, key fields].
    """

    times = (1, 2)

    def prepare(self) -> None:
        self._half = (self.amount("limit") + 1) // 2

    def push(self, t: int, record: "Record") -> None:
        key = self.key_of(record)
        entry = self.entry(key)
        if entry:
            entry[2] = max(entry[2], t)
        else:
            entry = self.admit(key, [1, t, t, self.key_fields(record)])
            self.wake(key, t + self._half)
            self.emit(t, entry[3])

    def deadline(self, key: "Any", entry: "Entry") -> int:
        return int(entry[1] + self._half)

    def fire(self, key: "Any", entry: "Entry", t: int) -> None:
        if entry[2] > entry[1]:
            entry[1] = entry[2]
            self.emit(entry[1], entry[3])
        else:
            del self.state()[key]


class Dedupe(Stage):
    """The state's keys are (key, value), and an entry is [used, when it passed]."""

    times = (1,)

    def prepare(self) -> None:
        self._span = self.amount("span")

    def write_code(self) -> "list[Any]":
        return [compile_function(self, self.spec["value"])]

    def push(self, t: int, record: "Record") -> None:
        key = self.key_of(record), key_of(self.code[0](t, record))
        entry = self.entry(key)
        if entry and max(t, self.clock()) - entry[1] < self._span:
            return
        (entry or self.admit(key, [1, t]))[1] = t
        self.wake(key, t + self._span)
        self.emit(t, record)

    def deadline(self, key: "Any", entry: "Entry") -> int:
        return int(entry[1] + self._span)

    def fire(self, key: "Any", entry: "Entry", t: int) -> None:
        del self.state()[key]

    def forget(self, device: str) -> None:
        state = self.state()
        owners = {key[0]: None for key in state}
        self.forget_in(owners, device)
        for key in [key for key in state if key[0] not in owners]:
            del state[key]
