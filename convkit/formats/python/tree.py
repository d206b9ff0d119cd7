"""Walking and rebuilding libcst trees.

libcst's own visitors copy every node, whitespace included. These skip whitespace and copy only
the path to a change, which is what keeps translation fast.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import libcst as cst

from convkit.formats.python.printing import printed

NOT_LITERAL: Any = object()
_LAYOUT = {"lpar", "rpar", "lbracket", "rbracket", "lbrace", "rbrace", "comma", "dot", "colon", "semicolon", "equal"}
_LAYOUT |= {"leading_lines", "lines_after_decorators", "header", "footer", "operator", "indent", "keyword"}
_EMPTY = cst.Module([])


@cache
def _fields(kind: Any) -> tuple[str, ...]:
    names = (field.name for field in dataclasses.fields(kind))
    return tuple(name for name in names if name not in _LAYOUT and "whitespace" not in name)


def children(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """The nodes directly under `node` that hold code."""
    for name in _fields(type(node)):
        value = getattr(node, name)
        if isinstance(value, (list, tuple)):
            yield from value
        elif hasattr(value, "deep_clone"):
            yield value


def descendants(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """`node` and all the code under it."""
    stack = [node]
    while stack:
        yield (current := stack.pop())
        stack.extend(children(current))


def rebuilt(node: Any, change: Callable[[Any], Any]) -> Any:
    """`node` with `change` applied to its children; the same object if none changed."""
    changes: dict[str, Any] = {}
    for name in _fields(node.__class__):
        value = getattr(node, name)
        if isinstance(value, (list, tuple)):
            items = [change(item) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                changes[name] = items
        elif hasattr(value, "deep_clone") and (new := change(value)) is not value:
            changes[name] = new
    return node.with_changes(**changes) if changes else node


def code(node: cst.CSTNode) -> str:
    """The text of a node."""
    return printed(_EMPTY, node)


def comments(node: cst.CSTNode) -> list[str]:
    """Every comment in a node, in order."""
    if isinstance(node, cst.Comment):
        return [node.value]
    return [text for child in node.children for text in comments(child)]


def last_name(node: Any) -> str:
    """The attribute that an expression ends in, as `b` of `f(x).b`, or nothing."""
    return node.attr.value if isinstance(node, cst.Attribute) else ""


def dotted(node: cst.CSTNode | None) -> str:
    """`a.b.c` for a chain of attributes on a name, else nothing."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return ""


def path(name: str) -> Any:
    """The expression for a dotted name."""
    base, _, last = name.rpartition(".")
    return cst.Attribute(path(base), cst.Name(last)) if base else cst.Name(last)


def literal(node: cst.CSTNode) -> Any:
    """The value of a literal, or `NOT_LITERAL`."""
    if isinstance(node, (cst.Call, cst.Attribute, cst.Subscript)):
        return NOT_LITERAL
    try:
        return ast.literal_eval(f"({code(node)})")
    except (ValueError, SyntaxError, TypeError):
        return NOT_LITERAL


def atom(node: Any) -> Any:
    """`node`, in parentheses if an operator or a dot beside it could bind tighter."""
    tight = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.List, cst.Dict, cst.SimpleString, cst.Float)
    if isinstance(node, tight) or node.lpar:
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
