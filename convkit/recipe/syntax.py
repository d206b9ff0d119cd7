"""A live function's syntax tree, and the names that it reads from around it."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

Function = ast.FunctionDef | ast.Lambda
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def outer_names(node: ast.AST, bound: set[str]) -> Iterator[ast.Name]:
    """The names in `node` that neither `bound` nor an inner function or comprehension binds."""
    outside: list[ast.AST] = []
    inner = bound
    if isinstance(node, Function):
        outside = [*node.args.defaults, *filter(None, node.args.kw_defaults), *getattr(node, "decorator_list", ())]
        inner = bound | {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)} | _assigned(node)
    elif isinstance(node, _COMPREHENSIONS):
        outside = [node.generators[0].iter]
        inner = bound.union(*(_assigned(each.target) for each in node.generators))
    elif isinstance(node, ast.Name) and node.id not in bound:
        yield node
    first = {name: None for part in outside for name in outer_names(part, bound)}
    yield from first | {name: None for part in ast.iter_child_nodes(node) for name in outer_names(part, inner)}


def _assigned(node: ast.AST) -> set[str]:
    found = {node.id} if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else set()
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.FunctionDef):
            found.add(part.name)
        elif not isinstance(part, (ast.Lambda, *_COMPREHENSIONS)):
            found |= _assigned(part)
    return found


def lines_of(function: Any) -> list[str]:
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


@lru_cache(maxsize=16)
def _functions(text: str) -> list[Function]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Function)]


def tree_of(function: Any) -> Function | None:
    """The syntax tree of a plain function; None where Python has not kept its text."""
    if not inspect.isfunction(function):
        return None
    code = function.__code__
    try:
        candidates = _functions("".join(lines_of(function)))
    except SyntaxError:
        return None
    # Several lambdas may share a line, so each is known by where its instructions come from.
    places = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    for node in candidates:
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if (node.name, first) == (code.co_name, code.co_firstlineno):
                return node
        elif ("<lambda>", node.lineno) == (code.co_name, code.co_firstlineno):
            start, end = (node.body.lineno, node.body.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
            if start in places or any(start <= place < end for place in places):
                return node
    return None
