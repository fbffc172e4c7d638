"""Turns a generated function into a board's operations; `operations.py` describes them."""

import ast
from collections.abc import Callable

from wellhead.edge.engine import operations as ops
from wellhead.protocol.plan import PlanError

Operation = tuple[int, int]  # kind, number

_TEMPLATES = ops.TEMPLATES.split("|")
_ATTRIBUTES = ops.ATTRIBUTES.split()
_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Mod: "%%",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: " is ",
    ast.IsNot: " is not ",
    ast.And: " and ",
    ast.Or: " or ",
}
_LARGEST = 0xFFFF
_DEEPEST = ops.MAX_NESTING - 1  # a statement adds a level


class _Code:
    """Operations that leave one value on the stack."""

    def __init__(self, operations: list[Operation], depth: int = 0) -> None:
        self.operations = operations
        self.depth = depth


def _apply(kind: int, number: int, *operands: _Code) -> _Code:
    operations = [operation for code in operands for operation in code.operations]
    depth = max((code.depth + 1 for code in operands), default=0)
    return _Code([*operations, (kind, number)], depth)


def _fill(template: str, *operands: _Code) -> _Code:
    return _apply(ops.TEMPLATE, _TEMPLATES.index(template), *operands)


class Assembler:
    """`named` gives the operations for a name that is no variable, and `literal` for a number."""

    def __init__(
        self, named: Callable[[str], list[Operation]], literal: Callable[[object], Operation]
    ) -> None:
        self._named = named
        self._literal = literal
        self._variables: dict[object, int] = {}
        self._operations: list[Operation] = []

    def assemble(self, source: str) -> bytes:
        function = ast.parse(source).body[0]
        assert isinstance(function, ast.FunctionDef)
        for argument in function.args.args:
            self._variable(argument.arg)
        for node in ast.walk(function):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._variable(node.id)
        self._block(function.body)
        code = bytearray([len(function.args.args)])
        for kind, number in self._operations:
            if number > _LARGEST:
                raise PlanError("the policy is too large for a board")
            code += bytes([kind, number] if number < 255 else [kind, 255, *divmod(number, 256)])
        return bytes(code)

    def _variable(self, name: object = None) -> int:
        """A new one, if it has no name."""
        return self._variables.setdefault(name or object(), len(self._variables))

    def _add(self, code: _Code) -> None:
        self._operations += code.operations

    def _block(self, body: list[ast.stmt]) -> None:
        statements = [node for node in body if not isinstance(node, ast.Pass)]
        for node in statements:
            self._statement(node)
        if not statements:
            self._add(_fill("%s", _fill("None")))

    def _nested(self, head: _Code, body: list[ast.stmt]) -> None:
        self._add(head)
        self._block(body)
        self._operations.append((ops.END, 0))

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._add(_fill("%s", self._value(value)))
            case ast.Return(value):
                self._add(_fill("return %s", self._value(value) if value else _fill("None")))
            case ast.Continue():
                self._add(_fill("continue"))
            case ast.Assign(targets, value):
                code = self._value(value)
                code = self._keep(code) if len(targets) > 1 else code
                for target in targets:
                    self._store(target, code)
            case ast.AugAssign(ast.Subscript(holder, index), operator, value):
                parts = map(self._value, (holder, index, value))
                self._add(_fill(f"%s[%s]{_SYMBOLS[type(operator)]}=%s", *parts))
            case ast.AugAssign(ast.Name() as target, operator, value):
                self._store(target, self._value(ast.BinOp(target, operator, value)))
            case ast.If(test, body, otherwise):
                self._nested(_fill("if %s:", self._value(test)), body)
                if otherwise:
                    self._nested(_fill("else:"), otherwise)
            case ast.For(ast.Name(name), items, body):
                self._nested(_apply(ops.FOR, self._variable(name), self._value(items)), body)
            case ast.For(ast.Tuple(parts), items, body):
                item = ast.Name(f"item {len(self._variables)}")
                unpacking: list[ast.stmt] = [
                    ast.Assign([part], ast.Subscript(item, ast.Constant(index)))
                    for index, part in enumerate(parts)
                ]
                self._statement(ast.For(item, items, unpacking + body, []))
            case _:
                raise ValueError("a board has no template for " + ast.dump(node))

    def _store(self, target: ast.expr, code: _Code) -> None:
        match target:
            case ast.Name(name):
                self._add(_apply(ops.ASSIGN, self._variable(name), code))
            case ast.Subscript(holder, ast.Slice(ast.expr() as start, None, None)):
                self._add(_fill("%s[%s:]=%s", self._value(holder), self._value(start), code))
            case ast.Subscript(holder, index):
                self._add(_fill("%s[%s]=%s", self._value(holder), self._value(index), code))
            case _:
                raise ValueError("a board has no template for " + ast.dump(target))

    def _keep(self, code: _Code, guard: _Code | None = None, number: int | None = None) -> _Code:
        """Works a value out now, into a variable; with a `guard`, only if that is true."""
        number = self._variable() if number is None else number
        if guard:
            self._add(_fill("if %s:", guard))
        self._add(_apply(ops.ASSIGN, number, code))
        if guard:
            self._operations.append((ops.END, 0))
        return _Code([(ops.VARIABLE, number)])

    def _value(self, node: ast.expr, guard: _Code | None = None) -> _Code:
        """What would nest too deeply goes into variables first, under the `guard` it had."""
        if isinstance(node, ast.BoolOp) and len(node.values) > 2:
            node = ast.BoolOp(node.op, [ast.BoolOp(node.op, node.values[:-1]), node.values[-1]])
        if isinstance(node, ast.BoolOp | ast.IfExp) and _height(node) > _DEEPEST:
            return self._choice(node, guard)
        if isinstance(node, ast.Name) and node.id in self._variables:
            return _Code([(ops.VARIABLE, self._variables[node.id])])
        if isinstance(node, ast.Name):
            operations = self._named(node.id)
            return _Code(operations, len(operations) - 1)
        if isinstance(node, ast.Constant):
            if node.value is None or type(node.value) is bool:
                return _fill(str(node.value))
            small = type(node.value) is int and node.value <= _LARGEST
            return _Code([(ops.NUMBER, node.value) if small else self._literal(node.value)])  # type: ignore[list-item]
        kind, number, parts = _parts(node)
        operands = []
        for part in parts:
            code = self._value(part, guard)
            operands.append(code if code.depth < _DEEPEST else self._keep(code, guard))
        return _apply(kind, number, *operands)

    def _choice(self, node: ast.BoolOp | ast.IfExp, guard: _Code | None) -> _Code:
        """As statements, one after the other: a branch that is not taken must count no fault."""
        result = self._variable()
        if isinstance(node, ast.IfExp):
            test = self._keep(self._value(node.test, guard), guard)
            branches = [(test, node.body), (_fill("(not %s)", test), node.orelse)]
        else:
            test = self._keep(self._value(node.values[0], guard), guard, result)
            is_and = isinstance(node.op, ast.And)
            branches = [(test if is_and else _fill("(not %s)", test), node.values[1])]
        for condition, branch in branches:
            taken = self._keep(_fill("(%s and %s)", guard, condition) if guard else condition)
            self._keep(self._value(branch, taken), taken, result)
        return _Code([(ops.VARIABLE, result)])


def _height(node: ast.AST) -> int:
    """No less than the depth of the node's code."""
    inner = [_height(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    folded = len(node.values) - 2 if isinstance(node, ast.BoolOp) else 0
    return 1 + folded + max(inner, default=0)


def _parts(node: ast.expr) -> tuple[int, int, list[ast.expr]]:
    """The operation that gives a node's value, and its operands."""
    match node:
        case ast.Attribute(value, name):
            return ops.ATTRIBUTE, _ATTRIBUTES.index(name), [value]
        case ast.Call(function, arguments, []):
            return ops.CALL, len(arguments), [function, *arguments]
        case ast.List(items) | ast.Tuple(items):
            return ops.LIST if isinstance(node, ast.List) else ops.TUPLE, len(items), items
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return ops.DICT, len(values), [part for pair in pairs for part in pair if part]
        case ast.Subscript(holder, index):
            template, parts = "%s[%s]", [holder, index]
        case ast.UnaryOp(operator, value):
            template, parts = "(not %s)" if isinstance(operator, ast.Not) else "(-%s)", [value]
        case ast.IfExp(test, body, otherwise):
            template, parts = "(%s if %s else %s)", [body, test, otherwise]
        case ast.BinOp(a, symbol, b) | ast.Compare(a, [symbol], [b]) | ast.BoolOp(symbol, [a, b]):
            template, parts = f"(%s{_SYMBOLS[type(symbol)]}%s)", [a, b]
        case _:
            raise ValueError("a board has no template for " + ast.dump(node))
    return ops.TEMPLATE, _TEMPLATES.index(template), parts
