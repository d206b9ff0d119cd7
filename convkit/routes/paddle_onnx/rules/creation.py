"""Ops that make a tensor from numbers and shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import Int
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.paddle_onnx.builder import Ints, Number, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_X = tensor(2, 3)
_STORED = 1024  # elements; a larger filled tensor is expanded at run time, which keeps the file small


def _filled(g: PaddleBuilder, shape: Ints, value: Number) -> Value:
    fill, sizes = g.scalar(value, g.result.dtype), g.integers(shape)
    fixed = [size for size in sizes if isinstance(size, int) and size >= 0]
    if fill.const is not None and len(fixed) == len(sizes) and math.prod(fixed) <= _STORED:
        return g.constant(np.full(fixed, fill.const))
    return g.expand(fill, sizes)


@rule(
    "full",
    examples=[
        call(shape=[2, 3], value=1.5),
        call(shape=[40, 40], value=-np.inf),
        call(shape=[], value=7, dtype="int64"),
        call(shape=[literal([2], "int64"), 3], value=literal([4.0])),
    ],
)
def full(g: PaddleBuilder, *, shape: Ints, value: Number, dtype: str) -> Value:
    """A tensor of one value. Small ones are stored; large or dynamic ones are expanded at run time."""
    return _filled(g, shape, value)


@rule("full_with_tensor", examples=[call(tensor(1), shape=literal([2, 3], "int64"))])
def full_with_tensor(g: PaddleBuilder, value: Value, *, shape: Ints, dtype: str) -> Value:
    """A tensor of one value, where the value and the shape are both computed."""
    return _filled(g, shape, value)


@rule("full_like", examples=[call(_X, value=2.5), call(_X, value=3.0, dtype="int64")])
def full_like(g: PaddleBuilder, x: Value, *, value: Number) -> Value:
    """A tensor of one value in the shape of x."""
    return _filled(g, g.sizes(x), value)


@rule("full_batch_size_like", examples=[call(_X, shape=[4, -1], value=2.0, input_dim_idx=0, output_dim_idx=1)])
def full_batch_size_like(
    g: PaddleBuilder, x: Value, *, shape: Ints, dtype: str, value: float, input_dim_idx: int, output_dim_idx: int
) -> Value:
    """A tensor of one value that takes one size, usually the batch, from x: an RNN's first state."""
    sizes = g.integers(shape)
    sizes[output_dim_idx] = g.size(x, input_dim_idx)
    return _filled(g, sizes, value)


@rule("empty", examples=[call(shape=[0, 3])])
def empty(g: PaddleBuilder, *, shape: Ints, dtype: str) -> Value:
    """A tensor whose contents Paddle leaves undefined. ONNX has no such thing, so it holds zeros."""
    return _filled(g, shape, 0)


@rule("full_int_array", examples=[call(value=[3, -1, 2])])
def full_int_array(g: PaddleBuilder, *, value: Sequence[int], dtype: str) -> Value:
    """A list of integers. PIR passes shapes and axes so; the reader turns most back into attributes."""
    return g.constant(value, g.result.dtype)


@rule("assign_value", examples=[call(shape=[2, 2], values=[1.5, np.inf, -2.0, 0.0])])
def assign_value(g: PaddleBuilder, *, shape: Sequence[int], dtype: str, values: Sequence[float]) -> Value:
    """A tensor that is written out in the program, as a NumPy array in the model's code becomes."""
    return g.constant(np.reshape(values, shape), g.result.dtype)


@rule("eye", examples=[call(num_rows=3, num_columns=4), call(num_rows=2, num_columns=2, dtype="int64")])
def eye(g: PaddleBuilder, *, num_rows: Int, num_columns: Int, dtype: str) -> Value:
    """Ones where the row's number equals the column's."""
    rows, columns = (g.arange(g.integer(n)) for n in (num_rows, num_rows if num_columns == -1 else num_columns))
    return g.cast(g.Equal(g.unsqueeze(rows, 1), columns), g.result.dtype)


@rule(
    "arange",
    "range_v2",
    examples=[
        call([0.5], literal([4.0]), [0.75]),
        call(literal([9], "int64"), [2], [-3], dtype="int64"),
        call([0.5], literal([4.0]), [0.75]).of("range_v2"),
    ],
)
def arange(g: PaddleBuilder, start: Value, end: Value, step: Value) -> Value:
    """Numbers from `start` up to `end`, in steps. `range_v2` includes the end."""
    first, last, stride = (g.scalar(bound, g.result.dtype) for bound in (start, end, step))
    if g.node.op.endswith("_v2"):
        count = g.Add(g.cast(g.Div(g.Sub(last, first), stride), np.int64), 1)
        return g.Add(g.Mul(g.cast(g.arange(count), first.dtype), stride), first)
    if first.dtype.kind == "i" and any(bound.const is None for bound in (first, last, stride)):
        bounds = [bound if bound.const is None else int(bound.const) for bound in (last, first, stride)]
        return g.cast(g.arange(*bounds), first.dtype)
    return g.Range(first, last, stride)


@rule("linspace", examples=[call(literal([1.0]), [4.0], literal([count], "int32")) for count in (5, 1)])
def linspace(g: PaddleBuilder, start: Value, stop: Value, number: Value, *, dtype: str) -> Value:
    """`number` evenly spaced points with both ends, computed in float64 so that the last one lands."""
    first, last = (g.cast(g.scalar(end, g.result.dtype), np.float64) for end in (start, stop))
    gaps = g.larger(g.Sub(g.scalar(number, np.float64), 1), 1)
    positions = g.cast(g.arange(g.integer(number)), np.float64)
    return g.cast(g.Add(g.Div(g.Mul(positions, g.Sub(last, first)), gaps), first), g.result.dtype)


@rule("gaussian", examples=[call(shape=[2, 3], mean=1.5, std=1e-7)])
def gaussian(g: PaddleBuilder, *, shape: Ints, mean: float, std: float, seed: int, dtype: str) -> Value:
    """Normal noise. The generators differ, so the distribution is the same and the numbers are not."""
    return g.RandomNormalLike(_filled(g, shape, 0), mean=float(mean), scale=float(std), seed=float(seed) or None)


@rule("uniform", examples=[call(shape=[2, 3], min=2.0, max=2.00001)])
def uniform(g: PaddleBuilder, *, shape: Ints, dtype: str, min: Number, max: Number, seed: int) -> Value:
    """Uniform noise. The generators differ, so the distribution is the same and the numbers are not."""
    unit = g.RandomUniformLike(_filled(g, shape, 0), seed=float(seed) or None)
    low, high = g.scalar(min, unit.dtype), g.scalar(max, unit.dtype)
    return g.Add(g.Mul(unit, g.Sub(high, low)), low)


@rule("multinomial", examples=[call(literal([[0, 1, 0], [0, 0, 2]]), num_samples=3, replacement=True)])
def multinomial(g: PaddleBuilder, x: Value, *, num_samples: Int, replacement: bool) -> Value:
    """Draw classes at random. Paddle takes probabilities, and ONNX their logarithms."""
    (count,) = g.fixed(num_samples, "number of samples")
    if count > 1 and not replacement:
        raise Unsupported("ONNX's Multinomial draws with replacement only")
    drawn = g.Multinomial(g.Log(x if x.rank == 2 else g.unsqueeze(x, 0)), sample_size=count, dtype=np.int64)
    return drawn if x.rank == 2 else g.squeeze(drawn, 0)


@rule("one_hot", examples=[call(indices(2, 3, below=4), num_classes=4)])
def one_hot(g: PaddleBuilder, x: Value, *, num_classes: Int) -> Value:
    """A new last axis that is 1 at each element's class. Paddle answers in floats."""
    hits = g.Equal(g.unsqueeze(g.cast(x, np.int64), -1), g.arange(g.integer(num_classes)))
    return g.cast(hits, g.result.dtype)


@rule("sequence_mask", examples=[call(indices(3, low=1, below=5)), call(indices(3, below=5), max_len=6)])
def sequence_mask(g: PaddleBuilder, lengths: Value, *, max_len: Int, out_dtype: str) -> Value:
    """Ones at the positions before each length. Without `max_len`, the longest sets the width."""
    lengths, width = g.cast(lengths, np.int64), g.integer(max_len)
    if isinstance(width, int) and width < 0:
        width = g.cast(g.reduce("ReduceMax", g.cast(lengths, np.int32), None), np.int64)
    return g.cast(g.Less(g.arange(width), g.unsqueeze(lengths, -1)), g.result.dtype)


@rule("meshgrid", examples=[call([tensor(2), tensor(3), tensor(4)])])
def meshgrid(g: PaddleBuilder, inputs: Sequence[Value]) -> list[Value]:
    """Each vector spread over the grid of them all, in matrix order, as NumPy's `indexing="ij"`."""
    sizes = [g.size(g.flat(vector), 0) for vector in inputs]
    return [g.expand(g.along(vector, axis, len(inputs)), sizes) for axis, vector in enumerate(inputs)]


@rule(
    "tril",
    "triu",
    "tril_triu",
    examples=[
        call(tensor(2, 3, 4), diagonal=-1),
        call(tensor(3, 4), diagonal=1).of("triu"),
        call(tensor(3, 4), lower=True).of("tril_triu"),
    ],
)
def triangle(g: PaddleBuilder, x: Value, *, diagonal: int, lower: bool = False) -> Value:
    """Zero what lies above or below a diagonal. Before Trilu, in opset 14, a mask does it."""
    lower = lower or g.node.op == "paddle.tril"
    if g.opset >= 14:
        return g.Trilu(x, diagonal, upper=int(not lower))
    offsets = g.Sub(g.arange(g.size(x, -1)), g.unsqueeze(g.arange(g.size(x, -2)), 1))
    return g.Where(g.Greater(offsets, diagonal) if lower else g.Less(offsets, diagonal), g.scalar(0, x.dtype), x)


@rule("shape", "shape64", examples=[call(_X), call(_X).of("shape64")])
def shape(g: PaddleBuilder, x: Value) -> Value:
    """The sizes of x. Paddle's are int32 unless the op says 64; ONNX's are always int64."""
    fixed = x.dims is not None and all(isinstance(dim, int) for dim in x.dims)
    return g.constant(x.dims, g.result.dtype) if fixed else g.cast(g.Shape(x), g.result.dtype)


@rule("numel", examples=[call(_X)])
def numel(g: PaddleBuilder, x: Value) -> Value:
    """The number of elements."""
    return g.Size(x)
