"""A Pi's saving of state, whose writes follow what has changed. CPython only.

The state on disk must be that of the end of the last frame. A small state is simply written each
time. A large one is written now and then, and in between only the events that it has taken since.
Those are given to it again at a start. Once they come to as much as the state, it is written anew.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from wellhead.edge.agent import saves
from wellhead.edge.engine.block import Block
from wellhead.edge.engine.values import clean
from wellhead.protocol import cbor
from wellhead.protocol.lineage import annotated

if TYPE_CHECKING:
    from wellhead.edge.agent.core import Agent
    from wellhead.edge.agent.policy import Policy
    from wellhead.edge.engine.core import Engine

Changes = dict[str, list[bytes] | None]

_SMALL_BYTES = 2048
_RECORD_BYTES = 150  # that each write costs beyond its events; it bounds their number
_BLOCK = ("device", "start_us", "rate", "first", "field", "scale", "offset", "divisor")
# A lent rule's state is not saved, and `deliver` only works an output out again.
_LEAVES_STATE = ("due", "lend", "recall", "deliver", "drain")


class Journal:
    def __init__(self, state_bytes: int) -> None:
        self._room_bytes = state_bytes
        self._calls: list[bytes] = []
        self._advanced_us: int | None = None

    def note(self, method: str, arguments: tuple[Any, ...]) -> None:
        """Takes each call of the engine."""
        if method == "advance":
            self._advanced_us = max(arguments[0], self._advanced_us or arguments[0])
        elif method in ("push", "push_block") and self._room_bytes > 0:
            self._note_time()
            if method == "push":
                self._add([arguments[0], arguments[1], [clean(record) for record in arguments[2]]])
            else:
                self._add(
                    [
                        arguments[0],
                        {name: getattr(arguments[1], name) for name in _BLOCK}
                        | {"samples": _list(arguments[1])},
                    ]
                )
        elif method not in _LEAVES_STATE:
            self._room_bytes = 0

    def _note_time(self) -> None:
        if self._advanced_us is not None:
            self._add([self._advanced_us])
            self._advanced_us = None

    def _add(self, call: list[Any]) -> None:
        self._calls.append(cbor.dumps(call))
        self._room_bytes -= len(self._calls[-1])

    def take(self) -> list[bytes] | None:
        """The calls since it was last asked, or None if it is time to write the state."""
        self._note_time()
        calls, self._calls = self._calls, []
        self._room_bytes -= _RECORD_BYTES
        return calls if self._room_bytes > 0 else None


def _list(block: Block) -> list[Any]:
    samples = block.samples
    return samples.tolist() if hasattr(samples, "tolist") else list(samples)


def save(policy: "Policy", changes: Changes) -> None:
    """Raises ValueError or MemoryError if the state cannot be encoded."""
    calls = policy.journal and policy.journal.take()
    if calls is not None:
        if calls:
            changes[_name(policy.name, policy.journaled)] = saves.encode({"calls": calls})
            policy.journaled += 1
        return
    forget(policy, changes)
    state = policy.engine.snapshot()
    data = cbor.dumps(state["state"])
    state_print = sha256(data).hexdigest()[:16] if state["state"] else ""
    is_large = len(data) > _SMALL_BYTES
    if is_large:  # the events that follow must find their alarms as they did
        state["failing"] = policy.engine.failing
    if is_large or state_print != policy.state_print:
        changes[saves.name_of("state", policy.name)] = _record(state, state_print, data)
    policy.state_print = state_print
    policy.journal = Journal(len(data)) if is_large else None


def _record(state: dict[str, Any], state_print: str, data: bytes) -> list[bytes]:
    """`data` is `state["state"]`, encoded already. It takes the place of a null that comes last."""
    outline = {key: value for key, value in state.items() if key != "state"} | {"state": None}
    record = {"format": saves.FORMAT, "print": state_print, "state": outline}
    return [cbor.dumps(record)[:-1], data]


def forget(policy: "Policy", changes: Changes) -> None:
    changes.update(dict.fromkeys(_name(policy.name, n) for n in range(policy.journaled)))
    policy.journal, policy.journaled = None, 0


def start(
    agent: "Agent", policy: "Policy", records: dict[str, Any], build: Callable[..., "Engine"]
) -> None:
    """Starts a saved plan. If it is refused, its state stays on disk for a later start."""
    plans, (record, state) = agent.plans, policy.waiting
    policy.journaled = _count_saved(policy.name, records)
    if policy.journaled and state:
        try:
            quiet = build(annotated(record["plan"]), lambda *_: lambda *_: None, record["values"])
        except Exception as error:
            policy.waiting = None
            plans.refuse(policy, record, error, None)
        else:
            try:
                policy.waiting = record, _replayed(policy, quiet, state, records)
            except Exception:  # a state that lacks some of its events would repeat results
                policy.waiting, policy.state_print = (record, None), ""
                agent.keeper.unsaved[saves.name_of("state", policy.name)] = None
                forget(policy, agent.keeper.unsaved)
                agent.counters.setdefault("damaged_files", 1)
    if policy.waiting:
        plans.retry(policy)
    if policy.refused:
        t, about = agent.clock.now_us, {"policy": policy.name, "detail": policy.refused["reason"]}
        agent.framer.open_gap(policy.name, "failed", t, t, about)


def _replayed(policy: "Policy", engine: "Engine", state: Any, records: dict[str, Any]) -> Any:
    """The saved state after the saved events. `engine` is one whose results go nowhere."""
    engine.failing = state.get("failing", {})
    engine.restore(state)
    for number in range(policy.journaled):
        for call in map(cbor.loads, records[_name(policy.name, number)]["calls"]):
            if len(call) == 1:
                engine.advance(call[0])
            elif len(call) == 3:
                engine.push(*call)
            else:
                block = Block("", 0, 1, ())
                vars(block).update(call[1])
                engine.push_block(call[0], block)
    return engine.snapshot()


def forget_orphans(records: dict[str, Any], changes: Changes) -> None:
    """What a damaged plan left would be mixed with the state of the next one of its name."""
    for name in records:
        if name.startswith(("state-", "events-")) and "plan-" + name.split("-")[1] not in records:
            changes[name] = None


def distrust_states(records: dict[str, Any]) -> None:
    """Without the time of their saving they may be ahead of the clock, and hold up every rule."""
    for name, record in records.items():
        if name.startswith("state-"):
            record["state"] = None


def _count_saved(policy: str, records: dict[str, Any]) -> int:
    prefix = _name(policy, 0)[:-1]
    numbers = [int(name[len(prefix) :]) for name in records if name.startswith(prefix)]
    return max(numbers, default=-1) + 1


def _name(policy: str, number: int) -> str:
    return f"{saves.name_of('events', policy)}-{number}"
