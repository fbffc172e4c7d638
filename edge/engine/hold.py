"""`hold`: events wait while a condition on context holds."""

from wellhead.edge.engine.gates import Watcher
from wellhead.edge.engine.values import joined
from wellhead.protocol.rows import millis

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.hints import Entry, Record


class Hold(Watcher):
    """An entry is [used, stale at, device, [(time, record), …]], while something is held."""

    def push(self, t: int, record: "Record") -> None:
        key = self.key_of(record)
        entry = self.entry(key) or self.admit(key, [1, None, record.get("device"), []])
        if len(entry[3]) < self.capacity:
            entry[3].append((t, record))
        else:
            self.drop()
        if len(entry[3]) == 1 or not self.engine.ending:
            self._release(key, entry)

    def review(self, device: "Any", _: None = None) -> None:
        state = self.state()
        for key in [device] if device is not None and self.key == ["device"] else list(state):
            if key in state:
                self.fire(key, state[key], 0)

    def fire(self, key: "Any", entry: "Entry", t: int) -> None:
        if self.engine.ending:  # what is held when a replay ends stays held
            entry[1] = None
        else:
            self._release(key, entry)

    def _release(self, key: "Any", entry: "Entry") -> None:
        if not self.holds(key, entry, entry[2]):
            del self.state()[key]
            for then, record in entry[3]:
                now = max(self.clock(), then)
                self.emit(now, joined(record, {"waited": millis(now - then)}))

    def keeps(self, key: "Any", entry: "Entry") -> bool:
        return True

    def shift(self, delta_us: int) -> None:
        super().shift(delta_us)
        for entry in self.state().values():
            entry[3] = [(t + delta_us, record) for t, record in entry[3]]
