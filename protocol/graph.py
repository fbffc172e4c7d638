"""A device's plan as a graph of its streams and stages. CPython only."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Spec = dict[str, Any]


class Node:
    """A stage, a stream, or the head of a piece."""

    def __init__(self, spec: Spec, rule: str | None = None) -> None:
        self.spec, self.rule = spec, rule
        self.op: str = spec["op"]
        self.id: str = spec.get("id", "")
        self.feeders: list[Node] = []  # whose events it gets
        self.context: list[Node] = []  # its `while`, and the lookups whose fields it reads
        self.timed: list[Node] = []  # the lookups that `fresh` asks about
        self.terms = [item for item in items(spec) if type(item) is list and len(item) > 1]


Way = Callable[[Node], list[Node]]


class Graph:
    def __init__(self, plan: Spec) -> None:
        self.plan = plan
        self.chains = [
            [Node(spec, piece["rule"]) for spec in [{"op": "head"}, *piece["stages"]]]
            for piece in plan["pieces"]
        ]
        self.nodes = [node for chain in self.chains for node in chain]
        by_id = self.by_id = {node.id: node for node in self.nodes if node.id}
        ends = {name: [Node({"op": "stream", "id": name})] for name in plan["streams"]}
        for piece, chain in zip(plan["pieces"], self.chains, strict=True):
            if "to" in piece:
                ends.setdefault(piece["to"], []).append(chain[-1])
        for piece, chain in zip(plan["pieces"], self.chains, strict=True):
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

    def outputs(self, kind: str) -> list[Node]:
        outputs = self.plan["outputs"]
        nodes = only(self.nodes, "output")
        return [node for node in nodes if outputs[node.spec["channel"]]["kind"] == kind]


def events(node: Node) -> list[Node]:
    return node.feeders


def reach(last: Iterable[Node], before: Way) -> list[Node]:
    """These nodes, and all that come before them by that way."""
    found = list(dict.fromkeys(last))
    seen = set(found)
    for node in found:
        for other in before(node):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def after(first: list[Node], among: list[Node], before: Way) -> list[Node]:
    return reach(first, lambda node: [other for other in among if node in before(other)])


def only(nodes: Iterable[Node], *ops: str) -> list[Node]:
    return [node for node in nodes if node.op in ops]


def items(data: Any) -> Iterator[Any]:
    todo = [data]
    while todo:
        yield (item := todo.pop())
        if type(item) in (list, dict):
            todo += item.values() if type(item) is dict else item
