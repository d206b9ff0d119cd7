"""Split a model's layers into runs whose values fit in memory together."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from convkit.comparison.cases import Sizes, sizes_of
from convkit.ir.graph import Dim, Node, Tensors, Value
from convkit.mapping.source import GraphSource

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


class Windows:
    """A source's nodes in order, as slices of about `WINDOW_BYTES` each."""

    def __init__(self, source: GraphSource, nodes: Sequence[Node], feeds: Tensors) -> None:
        self.nodes, self.feeds = nodes, feeds
        sizes = sizes_of(source.graph.inputs, feeds)
        length = cache(lambda dim: _estimate(dim, sizes))
        values = [value for node in nodes for value in node.outputs]
        self._counts = {value.name: math.prod(map(length, value.dims or ())) for value in values}
        # A guess that is far too high would cost a run for each layer, so then the source is asked.
        if len(nodes) > 1 and self._bytes(values) > WINDOW_BYTES:
            self._counts |= source.element_counts(feeds)
        self._last_read = {v.name: i for i, node in enumerate(nodes) for v in node.inputs if v.kind != "sequence"}

    def __iter__(self) -> Iterator[slice]:
        start = total = 0
        for end, node in enumerate(self.nodes, 1):
            total += self._bytes(node.outputs)
            if total > WINDOW_BYTES or end == len(self.nodes):
                yield slice(start, end)
                start, total = end, 0

    def carried(self, window: slice, values: Tensors) -> Tensors:
        """The inputs, and those of `values` that a later window reads. A run resumes from these."""
        return {name: data for name, data in values.items() if self.is_read_from(name, window.stop)} | self.feeds

    def is_read_from(self, name: str, position: int) -> bool:
        """Whether the node at `position`, or a later one, reads this value."""
        return self._last_read.get(name, -1) >= position

    def _bytes(self, values: Iterable[Value]) -> int:
        return sum(self._counts[value.name] * value.dtype.itemsize for value in values)


def source_values(source: GraphSource, values: Iterable[Value], known: Tensors) -> Tensors:
    """What is known, and those of `values` that the source computes from it."""
    return known | source.trace(known, {value.name for value in values if value.const is None} - known.keys())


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
