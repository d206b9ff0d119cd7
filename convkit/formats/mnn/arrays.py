"""Sequences as MNN's TensorArrays, and a pass that removes those whose elements are all known."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from convkit.formats.mnn.builder import MnnBuilder
from convkit.formats.mnn.dtypes import INT, INT64, held_as, tag
from convkit.formats.mnn.emitter import Dims, fixed
from convkit.formats.mnn.movement import known
from convkit.formats.mnn.rewriting import Rewriter
from convkit.ir.assumption import PREFIX
from convkit.ir.graph import DType, Graph, Node, Value
from convkit.system.errors import Unsupported

_MAX_PIECES = 256


def array_op(g: MnnBuilder, op: str, array: Value, inputs: Sequence[Any], result: Value, **attributes: Any) -> Value:
    """TensorArray ops take a handle first and the data, called the flow, last. One tensor serves as both."""
    values = [item if isinstance(item, Value) else g.constant(item, INT64) for item in inputs]
    element = tag(held_as(array.dtype) or INT)
    return g.make_all(f"TensorArray{op}", [array, *values, array], [result], T=element, **attributes)[0]


def sequence(dtype: DType, dims: Dims) -> Value:
    """A new sequence whose elements have `dims`."""
    return Value("", dtype, dims, None, "sequence")


def empty(g: MnnBuilder, dtype: DType) -> Value:
    """An array that can grow, and whose elements may differ in shape."""
    results = [sequence(dtype, None), sequence(dtype, None)]
    attributes = {"dynamic_size": True, "identical_element_shapes": False, "T": tag(held_as(dtype) or INT)}
    return g.make_all("TensorArray", [g.constant(0, INT64)], results, **attributes)[1]


def length(g: MnnBuilder, array: Value) -> Value:
    """The number of elements, as a scalar. MNN gives a vector."""
    return g.reshape(array_op(g, "Size", array, [], Value("", INT64, (1,))), [])


def read(g: MnnBuilder, array: Value, position: Any) -> Value:
    """One element. `position` may not be negative."""
    return array_op(g, "Read", array, [position], Value("", array.dtype, array.dims))


def insert(g: MnnBuilder, array: Value, position: Any, element: Value, dims: Dims) -> Value:
    """The array with one more element."""
    if 0 in (element.dims or ()):
        raise Unsupported("MNN loses an array's contents when an empty tensor is inserted")
    filled = g.greater(g.count(element), 0)
    element = g.require(element, filled, f"{PREFIX}: no empty tensor is put into a sequence")
    return array_op(g, "Insert", array, [position, element], sequence(array.dtype, dims))


def construct(g: MnnBuilder, dtype: DType, elements: Sequence[Value], dims: Dims) -> Value:
    """An array of these elements."""
    array = empty(g, dtype)
    for position, element in enumerate(elements):
        array = insert(g, array, position, element, dims)
    return array


def resolve_arrays(graph: Graph) -> Graph:
    """Read elements straight from the nodes that made them, wherever the positions are known before running."""
    if not any(node.op == "mnn.TensorArray" for node in graph.nodes):
        return graph
    return _Resolver(graph).run(_Resolver.follow, _Resolver.compute)


class _Resolver(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.elements: dict[Value, list[Value]] = {}

    def follow(self, node: Node) -> Value | None:
        op, result = node.op.removeprefix("mnn.TensorArray"), node.outputs[-1]
        if not op:
            self.elements[result] = []
        if op == node.op or node.args[0] not in self.elements:
            return None
        items = self.elements[node.args[0]]
        if op == "Size":
            return self.constant([len(items)], INT)
        if op == "Concat" and items:
            return (self.stack if node.kwargs["new_axis"] else self.concat)(items, node.kwargs["axis"])
        if op == "Split" and (pieces := self.pieces(node)) is not None:
            self.elements[result] = pieces
        if op in ("Read", "Insert", "Erase") and known(node.args[1]) is not None:
            at = self.scalar(node.args[1])
            if op == "Insert" and 0 <= at <= len(items):
                self.elements[result] = [*items[:at], self.unchecked(node.args[2]), *items[at:]]
            elif op == "Erase" and 0 <= at < len(items):
                self.elements[result] = items[:at] + items[at + 1 :]
            elif op == "Read" and 0 <= at < len(items):
                return items[at]
        return None

    def unchecked(self, element: Value) -> Value:
        """The element without the check that `insert` put on it, which only a real array needs."""
        maker = None if fixed(element.dims) is not None else self.made_by(element, "Reshape")
        return maker.args[0] if maker else element

    def pieces(self, node: Node) -> list[Value] | None:
        x, lengths, axis = node.args[1], node.args[2].const, node.kwargs["axis"]
        total = x.dims[axis] if x.dims else None
        if lengths is not None and lengths.size > 1:
            bounds = [0, *accumulate(lengths.tolist())]
        elif lengths is not None and isinstance(total, int) and lengths.item() > 0:
            bounds = [*range(0, total, lengths.item()), total]
        else:
            return None
        if len(bounds) > _MAX_PIECES:
            return None
        parts = [self.slice(x, axis, start, end) for start, end in pairwise(bounds)]
        return parts if node.kwargs["keepdims"] else [self.squeeze(part, axis) for part in parts]

    def compute(self, node: Node) -> Value | None:
        """Fold the arithmetic on positions that a known length has made constant."""
        if not node.args or any(value.const is None for value in node.args):
            return None
        if node.op == "mnn.Squeeze" and node.outputs[0].dims == ():
            return self.reshape(node.args[0], [])
        if node.op == "mnn.BinaryOp" and node.kwargs["opType"] in ("ADD", "SUB"):
            return self.binary(node.kwargs["opType"], *node.args)
        return None
