"""Exact ways round a profile's limits on dtypes and rank.

Each layer still takes and gives the source's types, so that it can be verified alone. `without_detours` then drops
the casts and reshapes that undo each other between layers.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.spec import PREFIX
from convkit.ir.graph import Dim, Graph, Node, Value
from convkit.ir.passes import prune, substitute
from convkit.system.errors import Unsupported

_FIRST, _ALL = slice(1), slice(None)
_CARRIED = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Tile", "Split"), _FIRST),
    **dict.fromkeys(("Slice", "Gather", "GatherElements", "ReduceMax", "ReduceMin"), _FIRST),
    **dict.fromkeys(("Concat", "Where", "Max", "Min", "Clip"), _ALL),
    **dict.fromkeys(("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), _ALL),
}
"""Ops that only move or compare the numbers of these inputs, so that nothing can overflow."""
_INDEXING = ("Gather", "GatherElements", "ScatterElements")


class InInt32:
    """Follows the int64 values that are known to fit int32. It must see every node, in order."""

    def __init__(self) -> None:
        self._fitting: set[Value] = set()

    def __call__(self, g: OnnxBuilder, node: Node) -> Any:
        op = node.op.removeprefix(PREFIX)
        if op in ("Cast", "Identity") and self._fits(node.args[0]):
            self._fitting.update(node.outputs)
        wide = [place for place, arg in enumerate(node.args) if arg is not None and arg.dtype == np.int64]
        carried = [place for place in range(len(node.args))[_CARRIED.get(op, slice(0))] if place in wide]
        places = carried if all(self._fits(node.args[place]) for place in carried) else []
        if places:
            self._fitting.update(node.outputs)
        if op in _INDEXING and 1 in wide and self._fits(node.args[1]):
            places = [*places, 1]
        if not places:
            raise Unsupported("it reads no int64 that is known to fit")
        args = [g.cast(arg, np.int32) if place in places else arg for place, arg in enumerate(node.args)]
        narrow = {v for v in node.outputs if v.dtype == np.int64 and v in self._fitting}
        results = [Value("", np.dtype(np.int32) if v in narrow else v.dtype, v.dims) for v in node.outputs]
        g.emit(node.op, args, node.kwargs, results)
        return [g.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]

    def _fits(self, value: Value) -> bool:
        if value.dtype != np.int64:
            return _holds(np.int32, value)
        if value.const is not None:
            return np.array_equal(value.const.astype(np.int32), value.const)
        return value in self._fitting


def with_fewer_axes(g: OnnxBuilder, node: Node, most: int) -> Value:
    """A Transpose, or a Gather of one position, with the axes that stay together as one; a Reshape to stored sizes."""
    x = node.args[0] if node.op in ("onnx.Transpose", "onnx.Gather", "onnx.Reshape") else None
    if x is None or x.dims is None or x.rank <= most or node.outputs[0].dims is None:
        raise Unsupported("it has no axes to join")

    def grouped(data: Value, groups: list[list[Dim]]) -> Value:
        known = [[dim for dim in group if isinstance(dim, int)] for group in groups]
        sizes = [math.prod(some) if some == group else -1 for some, group in zip(known, groups, strict=True)]
        if sizes.count(-1) > 1 or 0 in sizes:
            raise Unsupported("a Reshape infers only one size")
        result: Value = g.op("Reshape", data, sizes)
        return result

    dims, y = list(x.dims), x
    if node.op == "onnx.Gather":
        if node.args[1].dims != ():
            raise Unsupported("only one position leaves the other axes as they are")
        axis = node.kwargs.get("axis", 0) % x.rank
        y = g.op("Gather", grouped(x, [dims[:axis], [dims[axis]], dims[axis + 1 :]]), node.args[1], axis=1)
    elif node.op == "onnx.Transpose":
        order = list(range(x.rank))
        wanted = list(node.kwargs.get("perm") or order[::-1])
        for first in range(x.rank):
            start = end = order.index(wanted[first])
            if start > first:  # the longest run that belongs here changes places with what stands before it
                while end < x.rank and order[end] == wanted[first + end - start]:
                    end += 1
                runs = [order[:first], order[first:start], order[start:end], order[end:]]
                y = grouped(y, [[dims[axis] for axis in run] for run in runs if run])
                y, order = g.swap(y, int(first > 0), int(first > 0) + 1), runs[0] + runs[2] + runs[1] + runs[3]
    return grouped(y, [[dim] for dim in node.outputs[0].shape])


def without_detours(graph: Graph) -> Graph:
    """A Cast of widened integers, and a Reshape of what was given more axes, read the value before that."""
    makers: dict[Value, Node] = {}
    swaps: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        node = replace(node, args=tuple(swaps.get(arg, arg) for arg in node.args))
        while node.args and (before := makers.get(node.args[0])) and _is_detour(before, node):
            node = replace(node, args=(before.args[0], *node.args[1:]))
        if node.op == "onnx.Cast" and node.args[0].dtype == node.outputs[0].dtype:
            swaps[node.outputs[0]] = node.args[0]
        makers.update(dict.fromkeys(node.outputs, node))
        nodes.append(node)
    return prune(substitute(replace(graph, nodes=nodes), swaps))


def _is_detour(before: Node, node: Node) -> bool:
    if before.op == node.op == "onnx.Cast":
        return _holds(before.outputs[0].dtype, before.args[0])
    if node.op != "onnx.Reshape" or before.op not in ("onnx.Reshape", "onnx.Unsqueeze"):
        return False
    given, made, sizes = before.args[0], before.outputs[0], node.args[1].const
    adds_axes = given.dims is not None and made.dims is not None and made.rank > given.rank
    return adds_axes and bool(node.kwargs.get("allowzero") or (sizes is not None and sizes.all()))


def _holds(dtype: Any, value: Value) -> bool:
    return value.dtype.kind in "biu" and np.dtype(dtype).kind in "iu" and np.can_cast(value.dtype, dtype)
