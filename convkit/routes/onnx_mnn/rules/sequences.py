"""Sequences, as MNN's TensorArrays. Where every position is known, the saved model needs no array at all."""

from __future__ import annotations

import functools
from typing import Any

from convkit.formats.mnn import arrays
from convkit.formats.mnn.dtypes import INT64
from convkit.formats.mnn.emitter import common_dims
from convkit.formats.mnn.movement import axis_of, with_dim
from convkit.ir.graph import Graph, Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule

RAGGED = [tensor(1, 2), tensor(3, 2), tensor(2, 2)]
X = tensor(5, 4)


def _position(g: Builder, array: Value, position: Value) -> Any:
    """MNN misreads a negative position when the elements differ in shape."""
    at = g.scalar(position)
    return at if isinstance(at, int) and at >= 0 else g.wrap_index(at, arrays.length(g, array))


@rule("onnx.SequenceEmpty", examples=[call(dtype=7)])
def sequence_empty(g: Builder, *, dtype: int | None = None) -> Value:
    """A TensorArray that can grow. It is given its real element type, so that integers are not read as floats."""
    array = arrays.empty(g, g.result.dtype)
    g.unfilled.add(array)
    return array


@rule("onnx.SequenceConstruct", examples=[call(*RAGGED), call(indices(2, below=9), indices(3, below=9))])
def sequence_construct(g: Builder, *elements: Value) -> Value:
    """An empty TensorArray, and one TensorArrayInsert for each element."""
    dims = functools.reduce(common_dims, (element.dims for element in elements))
    return arrays.construct(g, elements[0].dtype, elements, dims)


@rule("onnx.SequenceLength", examples=[call(RAGGED)])
def sequence_length(g: Builder, array: Value) -> Value:
    """TensorArraySize gives a vector of one entry, and ONNX wants a scalar."""
    return arrays.length(g, array)


@rule("onnx.SequenceAt", examples=[call(RAGGED, 1), call(RAGGED, literal(-2, "int64"))])
def sequence_at(g: Builder, array: Value, position: Value) -> Value:
    """TensorArrayRead. A negative position has the length added first."""
    return arrays.read(g, array, _position(g, array, position))


@rule("onnx.SequenceInsert", examples=[call(RAGGED, tensor(4, 2)), call(RAGGED, tensor(4, 2), literal(-1, "int64"))])
def sequence_insert(g: Builder, array: Value, element: Value, position: Value | None = None) -> Value:
    """TensorArrayInsert, before `position`. Without one it appends, which is not the same as position -1."""
    at = arrays.length(g, array) if position is None else _position(g, array, position)
    dims = element.dims if array in g.unfilled else common_dims(array.dims, element.dims)
    return arrays.insert(g, array, at, element, dims and (None,) * len(dims))


@rule("onnx.SequenceErase", examples=[call(RAGGED), call(RAGGED, literal(0, "int64"))])
def sequence_erase(g: Builder, array: Value, position: Value | None = None) -> Value:
    """TensorArrayErase. Without a position it drops the last element."""
    at = _position(g, array, position or g.constant(-1))
    return arrays.array_op(g, "Erase", array, [at], arrays.sequence(array.dtype, array.dims))


@rule(
    "onnx.SplitToSequence",
    examples=[call(X), call(X, axis=-1, keepdims=0), call(X, literal(2, "int64")), call(X, [1, 3], axis=1)],
)
def split_to_sequence(g: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    """TensorArraySplit. A scalar is the length of each piece but the last, and a list gives every length.

    `keepdims` counts only when there is no `split`, and the pieces have length 1.
    """
    axis, keep = axis_of(x, axis), bool(keepdims) or split is not None
    dims = with_dim(x, axis, *([None if split else 1] if keep else []))
    inputs = [x, g.reshape(split, [-1]) if split else g.ints([1])]
    result = arrays.sequence(x.dtype, dims)
    return arrays.array_op(g, "Split", arrays.empty(g, x.dtype), inputs, result, axis=axis, keepdims=keep)


@rule("onnx.ConcatFromSequence", examples=[call(RAGGED, axis=-2), call([X, X], axis=-1, new_axis=1)])
def concat_from_sequence(g: Builder, array: Value, *, axis: int, new_axis: int = 0) -> Value:
    """TensorArrayConcat: NumPy's concatenate, or with `new_axis` its stack. MNN takes no negative axis."""
    axis = axis_of(array, axis, new_axis)
    dims = None if array.dims is None else (*array.dims[:axis], None, *array.dims[axis + 1 - new_axis :])
    return arrays.array_op(g, "Concat", array, [], Value("", array.dtype, dims), axis=axis, new_axis=bool(new_axis))


@rule(
    "onnx.SequenceMap",
    examples=[call(RAGGED, tensor(2), body="g (float[?,2] a, float[2] b) => (float[?,2] c) { c = Add (a, b) }")],
)
def sequence_map(g: Builder, *inputs: Value, body: Graph) -> list[Value]:
    """A While that reads one element of each sequence, and appends what the body makes of them."""

    def step(index: Value, go: Value, *results: Value) -> list[Value]:
        made = g.inline(body, [arrays.read(g, x, index) if x.kind == "sequence" else x for x in inputs])
        return [go, *(arrays.insert(g, array, index, x, x.dims) for array, x in zip(results, made, strict=True))]

    return g.loop(arrays.length(g, inputs[0]), True, [arrays.empty(g, v.dtype) for v in g.node.outputs], step)


@rule(
    "onnx.ReverseSequence",
    examples=[call(X, literal([5, 3, 1, 2], "int64")), call(X, indices(5, below=5), batch_axis=0, time_axis=1)],
)
def reverse_sequence(g: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    """Reverse the first steps of each row. MNN's own op fails on a length of 0, so this is a gather."""
    sizes = g.sizes(x)
    time, row = g.along(g.arange(sizes[time_axis]), time_axis, 2), g.along(g.arange(sizes[batch_axis]), batch_axis, 2)
    lengths = g.along(g.retyped(lengths, INT64), batch_axis, 2)
    source = g.where(g.greater(lengths, time), g.sub(g.sub(lengths, 1), time), time)
    first, second = (source, row) if time_axis == 0 else (row, source)
    return g.gather(g.reshape(x, [g.mul(*sizes[:2]), *sizes[2:]]), g.add(g.mul(first, sizes[1]), second))
