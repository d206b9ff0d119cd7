"""Lists of tensors whose length is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.rules import rule


@rule("convkit.pieces.default", examples=[call(tensor(5, 3), 2, 0), call(tensor(2, 3), None, 1)])
def pieces(g: OnnxBuilder, x: Value, size: int | None, axis: int) -> Value:
    """`x.split(size, axis)`, or `x.unbind(axis)`, along a dynamic axis. ONNX calls such a list a sequence."""
    if size is None:
        return g.SplitToSequence(x, axis=axis, keepdims=0)
    # With the lengths spelled out, an empty axis gives one empty piece, as in torch.
    length = g.size(x, axis)
    starts = g.arange(g.most(length, 1), step=size)
    result: Value = g.SplitToSequence(x, g.least(g.Sub(g.cast(length, "int64"), starts), size), axis=axis)
    return result


@rule(
    "convkit.join_pieces.default",
    examples=[call(tensor(6, 3), 2, 0, 1, False), call(tensor(2, 3), None, 1, 0, True)],
)
def join_pieces(g: OnnxBuilder, x: Value, size: int | None, axis: int, along: int, stack: bool) -> Value:
    """`torch.cat` or `torch.stack` of the pieces that x is cut into along a dynamic axis."""
    joined: Value = g.ConcatFromSequence(pieces(g, x, size, axis), axis=along, new_axis=int(stack))
    joined.dims = g.result.dims
    return joined


_RAGGED = [call(tensor(4, 3), literal(3, "int64"))]


@rule("convkit.empty_list.default", examples=_RAGGED)
def empty_list(g: OnnxBuilder, like: Value) -> Value:
    """`[]`, for a loop to fill with tensors whose shapes or number differ between rounds."""
    return g.SequenceEmpty(dtype=like.dtype)


@rule("convkit.inserted.default", examples=_RAGGED)
def inserted(g: OnnxBuilder, items: Value, item: Value, front: bool) -> Value:
    """The list after `append(item)`, or after `insert(0, item)`."""
    return g.SequenceInsert(items, item, g.constant(0, "int64") if front else None)


@rule("convkit.replaced.default", examples=_RAGGED)
def replaced(g: OnnxBuilder, items: Value, index: Int, item: Value) -> Value:
    """The list after `items[index] = item`, for an index that is not negative."""
    position = g.cast(index, "int64")
    return g.SequenceInsert(g.SequenceErase(items, position), item, position)


@rule("convkit.item_at.default", examples=_RAGGED)
def item_at(g: OnnxBuilder, items: Value, index: Int, sizes: Sequence[Int]) -> Value:
    """`items[index]`."""
    result: Value = g.SequenceAt(items, g.cast(index, "int64"))
    result.dims = g.result.dims
    return result


@rule("convkit.joined.default", examples=_RAGGED)
def joined(g: OnnxBuilder, items: Value, axis: int, stack: bool, sizes: Sequence[Int]) -> Value:
    """`torch.cat` or `torch.stack` of a list that a loop has filled."""
    result: Value = g.ConcatFromSequence(items, axis=axis, new_axis=int(stack))
    result.dims = g.result.dims
    return result
