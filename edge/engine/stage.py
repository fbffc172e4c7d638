"""What all stages share: keyed state within a bound, deadlines, and the expiry of idle keys."""

from heapq import heapify

from wellhead.edge.engine.values import NEVER, key_of
from wellhead.protocol.cost import IDLE_US
from wellhead.protocol.plan import EARLY, PlanError
from wellhead.protocol.platform import ON_BOARD

if not ON_BOARD:
    from wellhead.edge.engine.writer import Amount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.core import Engine
    from wellhead.edge.engine.hints import Entry, Push, Record, Spec
    from wellhead.edge.engine.program import Piece
    from wellhead.edge.engine.writer import Row

_SWEEP = ((), ())  # stands in for a key in the timer that expires idle keys


class Stage:
    """A stage is `fused`, and writes code for each event, or else has `push` called with each.

    Its state is a dict of entries in the engine's current lane, so it outlives the code.
    Methods named `write…` generate code, and are left out of a board's image.
    """

    fused = False
    stateful = True
    times: "tuple[int, ...] | None" = ()  # the items of an entry that are times; None: too many
    code: "Any" = ()  # the functions that `write_code` gave

    def __init__(self, piece: "Piece", spec: "Spec") -> None:
        self.engine: Engine = piece.engine
        self.piece = piece
        self.spec = spec
        self.id: str = spec.get("id", "")
        self.key: list[str] = spec.get("key", [])
        self.kept = self.key + [EARLY] if spec.get("marked") else self.key  # by `map` and the like
        self.position: int = 2 * spec["at"]  # its deadlines come at position + 1
        self.lag: int = self.amount("lag", 0) if "lag" in spec else 0
        self.expires = self.key not in ([], ["device"])
        # How many items one key may queue.
        self.capacity: int = max(self.engine.limits[1], spec.get("size", (0, 0, 0))[2] or 0)
        if "fills" in spec:
            hertz = self.engine.stream_rates.get(spec["fills"]) or 0
            self.capacity = max(
                self.capacity, int((self.amount("span") // 1000 + 1) * hertz / 1000) + 2
            )
        self.emit: Push

    def prepare(self) -> None:
        """Works out its sizes, once every stage of the plan exists."""

    def write_code(self) -> "list[Any]":
        """The generated functions that the stage calls. Those of later stages are ready."""
        return []

    def write_amount(self, row: "Row", name: str, least: int = 1) -> str:
        value = self.amount(name, least)
        is_param = self.engine.lowering and type(self.spec[name]) is list
        return row.writer.const(Amount(self.spec[name]) if is_param else value)

    def write(self, row: "Row") -> "Row | None":
        """Writes the code for an event, and returns what goes on to the next stage."""
        raise NotImplementedError

    def push(self, t: int, record: "Record") -> None:
        raise NotImplementedError

    def deadline(self, key: "Any", entry: "Any") -> "int | None":
        return None

    def fire(self, key: "Any", entry: "Any", t: int) -> None:
        raise NotImplementedError

    def holds_back(self, key: "Any", entry: "Any") -> bool:
        """Whether the entry has something to release when a replay ends."""
        return False

    def keeps(self, key: "Any", entry: "Any") -> bool:
        """Whether the entry outlasts being idle."""
        return self.deadline(key, entry) is not None

    def amount(self, name: str, least: int = 1) -> int:
        """A count or a number of microseconds from the plan, which may come from a param."""
        value = self.engine.program.amount(self.spec[name])
        if type(value) is not int or not least <= value < NEVER:
            raise PlanError(f"the {name} of {self.spec['op']} in {self.piece.rule} is out of range")
        return value

    def drop(self, count: int = 1, is_gap: bool = True) -> None:
        """It is no gap where the result shows it, by being null."""
        self.engine.count("dropped:" + self.piece.rule, count)
        if is_gap:
            self.engine.lose(self.piece.rule, self.engine.lane.now)

    def state(self) -> "dict[Any, Any]":
        return self.engine.lane.state[self.id]

    def clock(self) -> int:
        return self.engine.lane.now - self.lag if self.lag else self.engine.lane.now

    def passed(self) -> int:
        """The latest time whose deadlines this stage has met."""
        return self.engine.lane.done - self.lag if self.lag else self.engine.lane.done

    def key_of(self, record: "Record") -> "Any":
        if len(self.key) == 1:
            return key_of(record.get(self.key[0]))
        return tuple([key_of(record.get(name)) for name in self.key])

    def key_fields(self, record: "Record") -> "Record":
        return {name: record.get(name) for name in self.kept}

    def entry(self, key: "Any") -> "Any":
        entry = self.engine.lane.state[self.id].get(key)
        if entry is not None:
            entry[0] = 1
        return entry

    def admit(self, key: "Any", entry: "Entry") -> "Entry":
        """Adds a key. At the bound, the oldest eighth of the keys makes way."""
        state = self.state()
        if len(state) >= self.engine.limits[0]:
            oldest = list(state)[: len(state) // 8 + 1]
            self.drop(len(oldest), self.spec["op"] != "remember")
            for old in oldest:
                del state[old]
            self._cancel_timers(oldest)
        if self.expires and not state:
            self._plan_sweep()
        state[key] = entry
        return entry

    def _cancel_timers(self, keys: "list[Any]") -> None:
        """Else a flood of new keys would leave a timer each, without bound."""
        lane = self.engine.lane
        armed = lane.armed.get(self.id, {})
        if [key for key in keys if armed.pop(key, None) is not None]:
            lane.timers[:] = [t for t in lane.timers if t[2] is not self or t[3] in armed]
            heapify(lane.timers)

    def write_entry(self, row: "Row", initial: str) -> "tuple[str, str, str]":
        """Writes code that finds or adds the key's entry. Returns (state, key, entry) variables."""
        writer = row.writer
        state = self.write_state(row)
        if writer.in_loop and self.expires:  # the first key sets a timer, which a loop cannot do
            writer.line(f"if not {state}:" + self.piece.write_leave(self, row))
        key = row.key(self.key)
        entry = writer.temp(f"{state}.get({key})")
        writer.line(f"if {entry} is None:{entry}={writer.const(self)}.admit({key},[1,{initial}])")
        if self.expires:
            writer.line(entry + "[0]=1")
        return state, key, entry

    def write_state(self, row: "Row") -> str:
        writer = row.writer
        return writer.hoist(f"{writer.named('G', self.engine)}.lane.state[{writer.const(self.id)}]")

    def wake(self, key: "Any", t: int) -> None:
        """Sets a timer, unless the key has an earlier one: `ring` then sets the next."""
        lane = self.engine.lane
        armed = lane.armed.get(self.id)
        if armed is None:
            armed = lane.armed[self.id] = {}
        t = t + self.lag if self.lag else t
        if t < armed.get(key, NEVER):
            armed[key] = t
            self.engine.set_timer(t, self, key)

    def ring(self, key: "Any", t: int) -> None:
        engine = self.engine
        armed = engine.lane.armed[self.id]
        if armed.get(key) != t:
            return
        del armed[key]
        if key is _SWEEP:
            self._sweep()
            return
        entry = engine.lane.state[self.id].get(key)
        due = None if entry is None else self.deadline(key, entry)
        if due is not None and due <= self.clock():
            if engine.ending and not engine.ending.allows(self, key, entry):
                return
            self.fire(key, entry, due)
            entry = engine.lane.state[self.id].get(key)
            due = None if entry is None else self.deadline(key, entry)
        if due is not None:
            self.wake(key, due)

    def resume(self) -> None:
        """Sets the timers for state that came from elsewhere."""
        state = self.state()
        for key, entry in state.items():
            due = self.deadline(key, entry)
            if due is not None:
                self.wake(key, due)
        if state and self.expires:
            self._plan_sweep()

    def unmet(self, needs: "list[Any]", failing: "dict[str, Any]") -> "list[Any]":
        """Those that fail, of what `protocol.needs` has listed and of its own rule."""
        found = []
        for need in needs + [["=" + self.piece.rule, -1]]:
            how = failing.get(need[0])
            if how and (how[1] is None or [name for name in need[2:] if name in how[1]]):
                found.append(need)
        return found

    def echo_ends_us(self, need: "list[Any]", failing: "dict[str, Any]") -> int:
        """From when an event tells of that failure, and no longer of the time before it."""
        return NEVER if need[1] is None or need[1] < 0 else int(failing[need[0]][0] + need[1])

    def forget(self, device: str) -> None:
        self.forget_in(self.state(), device)

    def forget_in(self, entries: "dict[Any, Any]", device: str) -> None:
        if self.key == ["device"]:
            entries.pop(device, None)
        elif "device" in self.key:
            index = self.key.index("device")
            for key in [key for key in entries if key[index] == device]:
                del entries[key]

    def shift(self, delta_us: int) -> None:
        """Follows a jump of the wall clock."""
        state = self.state()
        if self.times is None:
            if state:
                self.engine.count("reset_by_clock_step", len(state))
            state.clear()
        for entry in state.values():
            for index in self.times or ():
                if entry[index] is not None:
                    entry[index] += delta_us

    def _plan_sweep(self) -> None:
        if self.engine.lane.now > -NEVER:
            self.wake(_SWEEP, (self.clock() // IDLE_US + 1) * IDLE_US)

    def _sweep(self) -> None:
        if self.engine.ending:
            return
        state = self.state()
        for key in [k for k, entry in state.items() if not entry[0] and not self.keeps(k, entry)]:
            del state[key]
            self.engine.count("idle_keys_forgotten")
        for entry in state.values():
            entry[0] = 0
        if state:
            self._plan_sweep()
