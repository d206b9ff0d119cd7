"""Split a model's layers into runs whose values fit in memory together."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from convkit.comparison.cases import Sizes, sizes_of
from convkit.ir.graph import Dim
from convkit.mapping.conversion import Conversion
from convkit.mapping.draft import Mapping
from convkit.mapping.source import Tensors

WINDOW_BYTES = 512 << 20
"""About how much memory the outputs of one window take, on each side."""
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
}


def windows(conversion: Conversion, feeds: Tensors) -> Iterator[list[Mapping]]:
    """The layers in order, in groups of about `WINDOW_BYTES`."""
    sizes = sizes_of(conversion.source.graph.inputs, feeds)
    length = cache(lambda dim: _estimate(dim, sizes))
    values = [value for mapping in conversion.mappings for value in mapping.node.outputs]
    counts = {value.name: math.prod(map(length, value.dims or ())) for value in values}
    # A guess that is far too high would cost a run for each layer, so then the source is asked.
    if sum(counts[value.name] * value.dtype.itemsize for value in values) > WINDOW_BYTES:
        counts |= conversion.source.element_counts(feeds)
    window: list[Mapping] = []
    total = 0
    for mapping in conversion.mappings:
        total += sum(counts[value.name] * value.dtype.itemsize for value in mapping.node.outputs)
        window.append(mapping)
        if total > WINDOW_BYTES:
            yield window
            window, total = [], 0
    if window:
        yield window


def _estimate(dim: Dim, sizes: Sizes) -> int:
    """The size of an axis such as `(height - 1)//2 + 1`; the largest input size if it cannot be told."""

    def evaluate(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](evaluate(node.left), evaluate(node.right))
        return sizes[node.id] if isinstance(node, ast.Name) else int(ast.literal_eval(node))

    if isinstance(dim, int) or dim in sizes:
        return dim if isinstance(dim, int) else sizes[str(dim)]
    try:
        return max(0, int(evaluate(ast.parse((dim or "")[:500], mode="eval").body)))
    except (SyntaxError, KeyError, ValueError, TypeError, ArithmeticError):
        return max(sizes.values(), default=1)
