"""Going through syntax trees. An image is built in some forty passes over all of its source."""

import ast


def walk(tree: ast.AST) -> list[ast.AST]:
    """As `ast.walk`, less the nodes that only say "load" or "store", and five times as fast."""
    nodes = [tree]
    for node in nodes:
        for name, value in node.__dict__.items():
            if type(value) is list:
                nodes += [item for item in value if isinstance(item, ast.AST)]
            elif isinstance(value, ast.AST) and name != "ctx":
                nodes.append(value)
    return nodes
