"""What a device must know of the paths through its plan. CPython only: a board is told.

An output gains `inputs`, all that its value rests on:

    streams   {stream: the fields that are read}, through lookups, `while` and `hold` too
    silent    {stream: whether null counts as silence}, for those that reach it only through
              `silent` or `fresh`
    rules     the rules on the way
    gates     {the id of a `while` on the way: whether there is no way round it}
    after     {stream or gate: the stages that carry its past to the output}; under "", at a start
    stored    those of them that keep events for stored rows
    alarms    the ids of the alarms on the way
    lookups   the ids of the lookups whose fields are read
    held      {the id of a lookup, or "" for the output: [print, values, speakers]}. The speakers
              are the stages before it that tell only of changes. The print is of the stages that
              make its word from theirs, and the values, as [part, name], are what those read.
    lasting   whether its word follows from nothing but the state of an `alarm` or a `silent`
    ids       the stages whose events reach it; if they stay through an edit, so does its value

A stage that queues a span of time gains `fills`: the stream all of whose events it gets. The
device sizes the queue by that stream's rate.
"""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any

Spec = dict[str, Any]

_KEEP_EVERY_EVENT = ("map", "set", "output", "remember")
_PLAIN = ("filter", "map", "set", "output")
_SPEAKERS = ("alarm", "report", "silent")
_KEEP_NO_READING = (*_PLAIN, "at", "take", "merge", "gate", "silent")
_KEEP_NO_ROW = ("alarm", "report", "remember", "dedupe")
_PARTS = {"param": "params", "tag": "tags", "table": "tables"}


def annotated(plan: Spec) -> Spec:
    """A copy, which shares what it leaves unchanged."""
    outputs, pieces = list(plan["outputs"]), []
    if any(output["kind"] == "actuate" for output in outputs):
        graph = _Graph(plan)
        for node in graph.outputs("actuate"):
            outputs[node.spec["channel"]] = outputs[node.spec["channel"]] | {
                "inputs": graph.inputs(node)
            }
    for piece in plan["pieces"]:
        stages = list(piece["stages"])
        for index, stage in enumerate(stages):
            queues = stage.get("size", (0, 0, 0))[2] is None and stage["op"] in (
                "period",
                "sliding",
            )
            if queues and stage["key"] == ["device"] and (source := _source(plan, piece, index)):
                stages[index] = stage | {"fills": source}
        pieces.append(piece if stages == piece["stages"] else piece | {"stages": stages})
    return plan | {"outputs": outputs, "pieces": pieces}


def _source(plan: Spec, piece: Spec, index: int) -> str | None:
    """The stream whose every event reaches this stage, and nothing else does."""
    stages = piece["stages"][:index]
    while all(stage["op"] in _KEEP_EVERY_EVENT for stage in stages):
        if piece.get("from") in plan["streams"]:
            return str(piece["from"])
        feeders = [other for other in plan["pieces"] if other.get("to") == piece.get("from", "")]
        if len(feeders) != 1:
            break
        piece, stages = feeders[0], feeders[0]["stages"]
    return None


class _Node:
    """A stage, a stream, or the head of a piece."""

    def __init__(self, spec: Spec, rule: str | None = None) -> None:
        self.spec, self.rule = spec, rule
        self.op: str = spec["op"]
        self.id: str = spec.get("id", "")
        self.feeders: list[_Node] = []  # whose events it gets
        self.context: list[_Node] = []  # its `while`, and the lookups whose fields it reads
        self.timed: list[_Node] = []  # the lookups that `fresh` asks about
        self.terms = [item for item in _items(spec) if type(item) is list and len(item) > 1]

    def carriers(self) -> list[str]:
        """The ids of its states that hold readings."""
        memories = [term[1] for term in self.terms if term[0] == "memory"]
        return memories + [self.id] * bool(self.id and self.op not in (*_KEEP_NO_READING, "stream"))


def _events(node: _Node) -> list[_Node]:
    return node.feeders


def _values(node: _Node) -> list[_Node]:
    """`silent` and `fresh` tell of a dead sensor, and so do not die with it."""
    return [] if node.op == "silent" else node.feeders + node.context


def _everything(node: _Node) -> list[_Node]:
    return node.feeders + node.context + node.timed


def _reach(last: Iterable[_Node], before: Callable[[_Node], list[_Node]]) -> list[_Node]:
    found = list(dict.fromkeys(last))
    seen = set(found)
    for node in found:
        for other in before(node):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def _after(
    first: list[_Node], among: list[_Node], before: Callable[[_Node], list[_Node]]
) -> list[_Node]:
    return _reach(first, lambda node: [other for other in among if node in before(other)])


def _only(nodes: Iterable[_Node], *ops: str) -> list[_Node]:
    return [node for node in nodes if node.op in ops]


def _carriers(nodes: Iterable[_Node]) -> list[str]:
    return sorted({name for node in nodes for name in node.carriers()})


class _Graph:
    def __init__(self, plan: Spec) -> None:
        self._plan = plan
        chains = [
            [_Node(spec, piece["rule"]) for spec in [{"op": "head"}, *piece["stages"]]]
            for piece in plan["pieces"]
        ]
        self._nodes = [node for chain in chains for node in chain]
        by_id = {node.id: node for node in self._nodes if node.id}
        ends = {name: [_Node({"op": "stream", "id": name})] for name in plan["streams"]}
        for piece, chain in zip(plan["pieces"], chains, strict=True):
            if "to" in piece:
                ends.setdefault(piece["to"], []).append(chain[-1])
        for piece, chain in zip(plan["pieces"], chains, strict=True):
            chain[0].feeders += ends.get(piece.get("from"), ())
            if "guard" in piece:
                chain[0].context.append(by_id[piece["guard"]])
            # What goes into a condition only has it judged again: it reads a lookup.
            if "into" in piece and not by_id[piece["into"]].spec.get("watches"):
                by_id[piece["into"]].feeders.append(chain[-1])
            for index, node in enumerate(chain[1:]):
                node.feeders.append(chain[index])
                timed = {id(term[1]) for term in node.terms if term[0] == "fresh"}
                for term in node.terms:
                    if term[0] == "latest" and type(term[1]) is str and term[1] in by_id:
                        (node.timed if id(term) in timed else node.context).append(by_id[term[1]])

    def outputs(self, kind: str) -> list[_Node]:
        outputs = self._plan["outputs"]
        nodes = _only(self._nodes, "output")
        return [node for node in nodes if outputs[node.spec["channel"]]["kind"] == kind]

    def inputs(self, output: _Node) -> Spec:
        everything, needed = _reach([output], _everything), _reach([output], _values)
        direct, gates = _reach([output], _events), _only(needed, "gate")
        streams, silent = {}, {}
        for stream in _only(everything, "stream"):
            readers = needed if stream in needed else everything
            words = {item for node in readers for item in _items(node.spec) if type(item) is str}
            fields = self._plan["streams"][stream.id]["fields"]
            streams[stream.id] = [name for name in fields if name in words]
            if stream not in needed:
                watchers = _only(needed, "silent") + [t for node in needed for t in node.timed]
                way = _after([stream], _reach(watchers, _events), _events)
                silent[stream.id] = bool(_only(way, "filter"))
        after = {
            cause.id: _carriers(
                node
                for node in _after([cause], needed, _values)
                if node.spec.get("gate") != cause.id
            )
            for cause in _only(needed, "stream", "gate")
        }
        measured = _after(_only(needed, "stream"), needed, _values)
        after[""] = _carriers(measured + [timed for node in needed for timed in node.timed])
        stored = _reach(self.outputs("up"), _events)
        lookups = _only(needed, "remember")
        held = {node.id: _held(node) for node in lookups} | {"": _held(output)}
        return {
            "streams": streams,
            "silent": silent,
            "rules": sorted({node.rule for node in everything if node.rule}),
            "gates": {gate.id: _is_vital(gate, output, needed) for gate in gates},
            "after": after,
            "stored": [
                node.id
                for node in stored
                if node.id in after[""] and node.op not in (*_KEEP_NO_ROW, "stream")
            ],
            "alarms": [node.id for node in _only(needed, "alarm")],
            "lookups": [node.id for node in lookups],
            "held": {name: how for name, how in held.items() if how[2] or not name},
            "lasting": not gates and _is_lasting(output),
            "ids": sorted(node.id for node in direct if node.id and node.op != "stream"),
        }


def _is_vital(gate: _Node, output: _Node, needed: list[_Node]) -> bool:
    """A `merge` goes on while either side does. Any other stage needs all that it reads."""

    def stopped_by(node: _Node) -> list[_Node]:
        stopped.add(node)
        return [
            other
            for other in needed
            if node in _values(other) and (other.op != "merge" or stopped.issuperset(other.feeders))
        ]

    stopped: set[_Node] = set()
    return output in _reach([gate], stopped_by)


def _held(holder: _Node) -> list[Any]:
    direct = _reach([holder], lambda node: [] if node.op == "silent" else node.feeders)
    speakers = _only(direct, *_SPEAKERS)
    makers = _after(speakers, direct, _events) or _reach(
        [holder], lambda node: node.feeders if node.op in (*_PLAIN, "head") else []
    )
    makers = [node for node in _only(makers, *_PLAIN) if node is holder or node.op != "output"]
    said = [[node.op, *map(node.spec.get, ("when", "fields", "value"))] for node in makers]
    values = {
        (_PARTS[term[0]], term[1])
        for node in makers
        for term in node.terms
        if type(term[0]) is str and term[0] in _PARTS and type(term[1]) is str
    }
    digest = sha256(repr(said).encode()).hexdigest()[:8]
    return [digest, [list(pair) for pair in sorted(values)], [node.id for node in speakers]]


def _is_lasting(output: _Node) -> bool:
    node = output
    while node.op in (*_PLAIN, "head") and len(node.feeders) == 1:
        fields = [term[1] for term in node.terms if term[0] == "field"]
        reads_more = node.context or node.timed or node.carriers() or set(fields) - {"active"}
        if reads_more and (node is output or node.op != "output"):
            return False
        node = node.feeders[0]
    return node.op in ("alarm", "silent") and node.spec["key"] == ["device"]


def _items(data: Any) -> Iterator[Any]:
    todo = [data]
    while todo:
        yield (item := todo.pop())
        if type(item) in (list, dict):
            todo += item.values() if type(item) is dict else item
