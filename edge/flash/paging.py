"""Moves seldom-used functions out of a board's modules, for `edge.micropython.pager` to load.

A paged function gives the same results, but calling it may read the flash. Only one whose every use
can be seen is paged. Those uses become `_page(NUMBER)`, which has returned before the call begins,
so paging adds no frame to a call, and nothing of the function stays in the heap.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from wellhead.edge.flash.resident import RESIDENT
from wellhead.edge.pi.shrink import spelled

_Owner = ast.Module | ast.ClassDef


@dataclass(frozen=True)
class _Page:
    module: str
    owner: _Owner
    function: ast.FunctionDef


class Paging:
    """Make it before the names are shortened, and call `take_out` after."""

    def __init__(self, trees: dict[str, ast.Module]) -> None:
        self._trees = trees
        self._pages: list[_Page] = []
        plain = _plain_methods(list(trees.values()))
        methods: dict[str, int] = {}
        for module, tree in trees.items():
            resident = RESIDENT.get(module.removeprefix("wellhead."))
            private = _private_functions(tree, list(trees.values()))
            functions: dict[str, int] = {}
            for owner, function in _functions(tree) if resident is not None else ():
                direct = function.name in (private if owner is tree else plain)
                if direct and function.name not in (resident or "").split() and _can_move(function):
                    (functions if owner is tree else methods)[function.name] = len(self._pages)
                    self._pages.append(_Page(module, owner, function))
            _Redirect(functions, {}).visit(tree)
        for tree in trees.values():
            ast.fix_missing_locations(_Redirect({}, methods).visit(tree))

    def take_out(self) -> list[ast.Module]:
        """Removes the functions from their modules, and gives each as a module of its own."""
        known = {module: set(_globals(tree)) for module, tree in self._trees.items()}
        sources = []
        for page in self._pages:
            function, body = page.function, page.owner.body
            body[body.index(function)] = ast.Pass()
            if isinstance(page.owner, ast.ClassDef):
                _spell_out_super(function, page.owner.name)
            names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
            used = ", ".join(sorted(known[page.module] & names))
            function.name = "_f"
            imports = f"from {page.module} import {used}\n" if used else ""
            sources.append(ast.Module([*ast.parse(imports).body, function], []))
        return sources


class _Redirect(ast.NodeTransformer):
    def __init__(self, functions: dict[str, int], methods: dict[str, int]) -> None:
        self._functions = functions
        self._methods = methods

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _page(self._functions[node.id]) if node.id in self._functions else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in self._methods:
            node.args.insert(0, node.func.value)
            node.func = _page(self._methods[node.func.attr])
        return node


def _page(number: int) -> ast.expr:
    return ast.Call(ast.Name("_page", ast.Load()), [ast.Constant(number)], [])


def _functions(tree: ast.Module) -> Iterator[tuple[_Owner, ast.FunctionDef]]:
    owners: list[_Owner] = [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]
    for owner in owners:
        for node in owner.body:
            if isinstance(node, ast.FunctionDef):
                yield owner, node


def _can_move(function: ast.FunctionDef) -> bool:
    has_global = any(isinstance(node, ast.Global) for node in ast.walk(function))
    return not (function.name.startswith("__") or function.decorator_list or has_global)


def _plain_methods(trees: list[ast.Module]) -> set[str]:
    """Names that can only mean one method: defined once, only ever called, and spelled in no text.

    A single word could also be a method of the firmware's, unless it is only called on `self`.
    """
    nodes = [node for tree in trees for node in ast.walk(tree)]
    defined = Counter(node.name for node in nodes if isinstance(node, ast.FunctionDef))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    unsure = {name for tree in trees for name in spelled(tree)}
    receivers = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.Attribute):
            receivers[node.attr].add(getattr(node.value, "id", None))
            if node not in called:
                unsure.add(node.attr)
        elif isinstance(node, ast.ClassDef):
            for statement in node.body:
                if not isinstance(statement, ast.FunctionDef):
                    unsure.update(n.id for n in ast.walk(statement) if isinstance(n, ast.Name))
    return {
        name
        for name, count in defined.items()
        if count == 1 and name not in unsure and ("_" in name or receivers[name] <= {"self"})
    }


def _private_functions(tree: ast.Module, trees: list[ast.Module]) -> set[str]:
    names = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    imports = [node for other in trees for node in other.body if isinstance(node, ast.ImportFrom)]
    names -= {alias.name for node in imports for alias in node.names}
    return {name for name in names - _bound(tree) - spelled(tree) if name.startswith("_")}


def _bound(tree: ast.AST) -> set[str]:
    """The names of arguments and variables."""
    nodes = list(ast.walk(tree))
    stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return {node.arg for node in nodes if isinstance(node, ast.arg)}.union(stored)


def _globals(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name.split(".")[0]
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, ast.comprehension):
            yield from _globals(child)


def _spell_out_super(method: ast.FunctionDef, owner: str) -> None:
    """Outside its class, a bare `super()` would not know which that is."""
    for node in ast.walk(method):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super":
            node.args = [ast.Name(name, ast.Load()) for name in (owner, method.args.args[0].arg)]
