"""`alarm`: a state with delays and hysteresis."""

from wellhead.edge.engine.stage import Stage
from wellhead.edge.engine.values import joined, value_of
from wellhead.protocol.alarms import digest
from wellhead.protocol.platform import ON_BOARD

if not ON_BOARD:
    from wellhead.edge.engine.expressions import compile_function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.hints import Entry, Record

_WRONG_CLOCK_US = 60_000_000  # a store lets any row replace one that is further ahead


def _is_hidden(entry: "Entry", t: int) -> bool:
    """Whether, after the clock stepped back, a result would look older than the one before."""
    return entry[6] is not None and 0 < entry[6] - t <= _WRONG_CLOCK_US


class Alarm(Stage):
    """An entry is [used, active, since, latest record, untold, latest time, time of the result].

    `active` is None while unknown. `since` is when the wait for the other state began. `untold`
    says that the last result may have been lost or hidden, so an event repeats it. An eighth item
    says that the state is in doubt: it stands, but is worked out again as if it were unknown.
    """

    times = (2, 5)

    def prepare(self) -> None:
        self._raise_us = self.amount("for", 0)
        self._clear_us = self.amount("clear_for", 0)

    def write_code(self) -> "list[Any]":
        return [compile_function(self, self.spec[name], True) for name in ("when", "clear")]

    def push(self, t: int, record: "Record") -> None:
        key = self.key_of(record)
        entry = self.entry(key) or self.admit(key, [1, None, None, None, False, None, None])
        entry[3] = record
        active = None if len(entry) > 7 else entry[1]
        raises, own_t = self.code[0](t, record), t
        # A late event neither shortens a wait nor puts a change before the last one.
        t = entry[5] = t if entry[5] is None else max(t, entry[5])
        if raises:
            changing = not active
        else:
            changing = active is not False and self.code[1](own_t, record)
            if changing and active is None:
                self._change(entry, t, False)
                return
        if not changing:
            entry[2] = None
        elif not (self._clear_us if active else self._raise_us):
            self._change(entry, t, not active)
        elif entry[2] is None and not (self.engine.failing and self._is_unmeasured(entry)):
            entry[2] = t
            self.wake(key, t + (self._clear_us if active else self._raise_us))
        if entry[4] and entry[1] is not None and not _is_hidden(entry, t):
            self._tell(entry, t)

    def _change(self, entry: "Entry", t: int, active: bool) -> None:
        is_news = entry[4] or active is not entry[1]
        entry[1], entry[2], entry[5] = active, None, max(t, entry[5])
        del entry[7:]
        if is_news:
            self.engine.changes += 1
            self._tell(entry, t)

    def _tell(self, entry: "Entry", t: int) -> None:
        entry[4] = _is_hidden(entry, t)
        if not entry[4]:
            entry[6] = t
        self.emit(t, joined(entry[3], {"active": entry[1]}))

    def deadline(self, key: "Any", entry: "Entry") -> "int | None":
        if entry[2] is None:
            return None
        return int(entry[2] + (self._clear_us if entry[1] and len(entry) < 8 else self._raise_us))

    def fire(self, key: "Any", entry: "Entry", t: int) -> None:
        self._change(entry, t, len(entry) > 7 or not entry[1])

    def keeps(self, key: "Any", entry: "Entry") -> bool:
        return bool(entry[1]) or entry[2] is not None

    def restate(self) -> None:
        for entry in self.state().values():
            entry[4] = True

    def doubt(self) -> None:
        for entry in self.state().values():
            entry[2] = entry[3] = None
            if entry[1] is not None:
                entry[7:] = [True]

    def is_in_doubt(self) -> bool:
        """Of several keys, one that has had no event since may be gone for good."""
        for entry in self.engine.home.state[self.id].values():
            if len(entry) > 7 and (entry[3] or not self.expires):
                return True
        return False

    def interrupt(self, before: "dict[str, Any]") -> None:
        """Drops the waits that rest on something which has failed since `before`."""
        needs = self.spec.get("needs", [])
        old = self.unmet(needs, before)
        new = [need for need in self.unmet(needs, self.engine.failing) if need not in old]
        for entry in self.state().values():
            if entry[2] is not None:
                condition = self.code[bool(entry[1]) and len(entry) < 8]  # its lookups may be null
                if self._echoes(entry, new) or not condition(entry[5], entry[3]):
                    entry[2] = None

    def _is_unmeasured(self, entry: "Entry") -> bool:
        """Whether the event can only be an echo, as from a `sample` or a window."""
        sources = [need for need in self.spec.get("needs", ()) if need[1] != -1]
        return 0 < len(sources) <= self._echoes(entry, self.unmet(sources, self.engine.failing))

    def _echoes(self, entry: "Entry", unmet: "list[Any]") -> int:
        """Of how many failures its latest event knows nothing. One that holds a null may know."""
        failing, count = self.engine.failing, 0
        for need in unmet:
            is_null = entry[5] >= failing[need[0]][0] and None in entry[3].values()
            count += not is_null and entry[5] < self.echo_ends_us(need, failing)
        return count

    def durable(self) -> "dict[Any, Entry]":
        """What a board keeps through a power cut, which also empties its outbox."""
        known = [(key, entry[1]) for key, entry in self.state().items() if entry[1] is not None]
        return {key: [1, active, None, None, True, None, None] for key, active in known}

    def digest(self) -> int:
        """Of the keys that are active, for the aggregator to compare with its own."""
        keys = [key for key, entry in self.state().items() if entry[1]]
        return digest([map(value_of, (key,) if len(self.key) == 1 else key) for key in keys])
