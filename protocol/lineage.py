"""What a device must know of the paths through its plan. CPython only: a board is told.

An output gains `inputs`, all that its value rests on:

    streams   {stream: the fields that are read}, through lookups, `while` and `hold` too
    silent    {stream: whether null counts as silence}, for those that the rule itself watches
    rules     the rules on the way
    alarms    the ids of the alarms on the way
    lookups   the ids of the lookups on the way that each new result refreshes
    terse     whether it speaks only of changes
    ids       the stages whose events reach it; if they stay through an edit, so does its value

A stage that queues a span of time gains `fills`: the stream all of whose events it gets. The
device sizes the queue by that stream's rate.
"""

from collections.abc import Iterator
from typing import Any

Spec = dict[str, Any]

_KEEP_EVERY_EVENT = ("map", "set", "output", "remember")


def annotated(plan: Spec) -> Spec:
    """A copy, which shares what it leaves unchanged."""
    paths = _Paths(plan)
    outputs, pieces = list(plan["outputs"]), []
    for piece in plan["pieces"]:
        stages = list(piece["stages"])
        for index, stage in enumerate(stages):
            if stage["op"] == "output" and outputs[stage["channel"]]["kind"] == "actuate":
                outputs[stage["channel"]] = outputs[stage["channel"]] | {
                    "inputs": paths.inputs(piece)
                }
            queues = stage.get("size", (0, 0, 0))[2] is None and stage["op"] in (
                "period",
                "sliding",
            )
            if queues and stage["key"] == ["device"] and (source := paths.source(piece, index)):
                stages[index] = stage | {"fills": source}
        pieces.append(piece if stages == piece["stages"] else piece | {"stages": stages})
    return plan | {"outputs": outputs, "pieces": pieces}


class _Paths:
    def __init__(self, plan: Spec) -> None:
        self._streams = plan["streams"]
        self._by_stream: dict[str, list[Spec]] = {}
        self._by_side: dict[str, list[Spec]] = {}
        self._by_stage: dict[str, Spec] = {}
        for piece in plan["pieces"]:
            for key, index in ("to", self._by_stream), ("into", self._by_side):
                if key in piece:
                    index.setdefault(piece[key], []).append(piece)
            self._by_stage |= {stage["id"]: piece for stage in piece["stages"] if "id" in stage}

    def _upstream(self, last: list[Spec], context: bool = True) -> list[Spec]:
        pieces = {id(piece): piece for piece in last}
        todo = list(last)
        for piece in todo:
            found = list(self._by_stream.get(piece.get("from", ""), ()))
            for stage in piece["stages"]:
                found += self._by_side.get(stage.get("id"), ())
            if context:  # a lookup or a guard names the stage that it reads
                found += [self._by_stage[word] for word in _words(piece) if word in self._by_stage]
            for other in found:
                if id(other) not in pieces:
                    pieces[id(other)] = other
                    todo.append(other)
        return todo

    def inputs(self, last: Spec) -> Spec:
        pieces, direct = self._upstream([last]), self._upstream([last], context=False)
        words = {word for piece in pieces for word in _words(piece)}
        silent: dict[str, bool] = {}
        for piece in (piece for piece in pieces if _stages([piece], "silent")):
            before = self._upstream([piece], context=False)
            silent |= dict.fromkeys(self._read(before), bool(_stages(before, "filter")))
        return {
            "streams": {
                stream: [name for name in self._streams[stream]["fields"] if name in words]
                for stream in self._read(pieces)
            },
            "silent": silent,
            "rules": sorted({piece["rule"] for piece in pieces}),
            "alarms": [stage["id"] for stage in _stages(direct, "alarm")],
            "lookups": [
                stage["id"]
                for piece in pieces
                for stage in _stages([piece], "remember")
                if not _is_terse(self._upstream([piece], context=False))
            ],
            "terse": _is_terse(direct),
            "ids": sorted(s["id"] for piece in direct for s in piece["stages"] if "id" in s),
        }

    def _read(self, pieces: list[Spec]) -> list[str]:
        return sorted({piece["from"] for piece in pieces if piece.get("from") in self._streams})

    def source(self, piece: Spec, index: int) -> str | None:
        """The stream whose every event reaches this stage, and nothing else does."""
        stages = piece["stages"][:index]
        while all(stage["op"] in _KEEP_EVERY_EVENT for stage in stages):
            if piece.get("from") in self._streams:
                return str(piece["from"])
            feeders = self._by_stream.get(piece.get("from", ""), [])
            if len(feeders) != 1:
                break
            piece, stages = feeders[0], feeders[0]["stages"]
        return None


def _stages(pieces: list[Spec], *ops: str) -> list[Spec]:
    return [stage for piece in pieces for stage in piece["stages"] if stage["op"] in ops]


def _is_terse(pieces: list[Spec]) -> bool:
    return bool(_stages(pieces, "alarm", "report", "silent"))


def _words(data: Any) -> Iterator[str]:
    todo = [data]
    while todo:
        item = todo.pop()
        if type(item) is str:
            yield item
        elif type(item) in (list, dict):
            todo += item.values() if type(item) is dict else item
