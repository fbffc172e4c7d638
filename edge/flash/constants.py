"""Finds the texts and tables of a module that only its paged functions read."""

import ast

from wellhead.edge.flash.attributes import spelled
from wellhead.edge.flash.trees import walk

_LITERALS = (ast.Constant, ast.Tuple, ast.Dict, ast.Name, ast.expr_context)


def take_constants(
    trees: dict[str, ast.Module], paged: list[ast.FunctionDef]
) -> dict[str, dict[str, ast.Assign]]:
    """Removes them from `trees`, which have lost the `paged` functions. By module, then name."""
    everything = [*trees.values(), ast.Module(list(paged), [])]
    elsewhere = set().union(*map(spelled, everything))
    for node in (node for tree in everything for node in walk(tree)):
        if isinstance(node, ast.Attribute | ast.alias):
            elsewhere.add(node.attr if isinstance(node, ast.Attribute) else node.name)
    taken: dict[str, dict[str, ast.Assign]] = {}
    for module, tree in trees.items():
        names = [node.id for node in walk(tree) if isinstance(node, ast.Name)]
        taken[module] = {}
        for node in list(tree.body):
            if isinstance(node, ast.Assign) and _is_table(node.value):
                name = getattr(node.targets[0], "id", "")
                if name.isupper() and names.count(name) == 1 and name not in elsewhere:
                    tree.body.remove(node)
                    taken[module][name] = node
    return taken


def _is_table(value: ast.expr) -> bool:
    """An empty one may be there to be filled, or to be told from others by `is`."""
    parts = walk(value)
    has_text = any(isinstance(getattr(part, "value", None), str) for part in parts)
    return has_text and all(isinstance(part, _LITERALS) for part in parts)
