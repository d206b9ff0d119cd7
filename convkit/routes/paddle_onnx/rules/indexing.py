"""Reading and writing parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import END, Int
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.paddle_onnx.builder import Ints, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_X, _MATRIX = tensor(3, 4, 5), tensor(4, 5)
_MASK = tensor(4, 5, dtype="bool")


def _sliced(g: PaddleBuilder, x: Value, axes: Sequence[int], starts: Ints, ends: Ints, steps: Ints) -> Value:
    for axis, start, end, step in zip(axes, *map(g.integers, (starts, ends, steps)), strict=True):
        x = g.slice(x, axis, start, end, step)
    return x


@rule(
    "slice",
    examples=[
        call(_X, axes=[0, 2], starts=[1, -3], ends=[99, -1]),
        call(_X, axes=[1], starts=[2], ends=[3], decrease_axis=[1]),
        call(_X, axes=[1, 2], starts=[literal([1], "int64"), 0], ends=literal([3, 2], "int64")),
        call(_X, axes=[1], starts=literal([-2], "int64"), ends=literal([-1], "int64"), decrease_axis=[1]),
    ],
)
def slice_(
    g: PaddleBuilder, x: Value, *, axes: Sequence[int], starts: Ints, ends: Ints, decrease_axis: Sequence[int]
) -> Value:
    """x[start:end] on several axes. `decrease_axis` lists those that Python indexed with one number."""
    bounds = dict(zip(axes, zip(g.integers(starts), g.integers(ends), strict=True), strict=True))
    if x.kind == "sequence":
        if g.result.kind == "sequence":
            raise Unsupported("ONNX cannot take a slice of a sequence")
        return g.SequenceAt(x, g.scalar(bounds[0][0], np.int64))
    for axis in sorted(bounds, key=lambda each: -(each % x.rank)):
        start, end = bounds[axis]
        # Gather takes x[-1] rightly, whose end is 0 as a slice. It has negative positions from opset 11.
        if axis in decrease_axis and (g.opset >= 11 or isinstance(start, Value) or start >= 0):
            x = g.Gather(x, start, axis=axis)
        elif axis in decrease_axis:
            x = g.squeeze(g.slice(x, axis, start, g.add(start, 1) or END), axis)
        else:
            x = g.slice(x, axis, start, end)
    return x


@rule(
    "strided_slice",
    examples=[
        call(_X, axes=[1, 2], starts=[0, 1], ends=[4, 99], strides=[2, 3]),
        call(_X, axes=[1, 2], starts=[-1, 3], ends=[-99, 0], strides=[-1, -2]),
        call(_X, axes=[2], starts=literal([1], "int64"), ends=[-1], strides=[2]),
    ],
)
def strided_slice(
    g: PaddleBuilder,
    x: Value,
    *,
    axes: Sequence[int],
    starts: Ints,
    ends: Ints,
    strides: Ints,
    decrease_axis: Sequence[int] = (),
) -> Value:
    """x[start:end:step] on several axes. ONNX has steps from opset 10."""
    firsts, lasts = g.integers(starts), g.integers(ends)
    for index, axis in enumerate(axes):
        if axis in decrease_axis and firsts[index] == -1:
            lasts[index] = END
    return g.squeeze(_sliced(g, x, axes, firsts, lasts, strides), list(decrease_axis))


@rule(
    "set_value_with_tensor",
    examples=[
        call(_X, tensor(2, 1), starts=[1], ends=[4], steps=[2], axes=[1]),
        call(_X, tensor(3, 5), starts=[-1], ends=[99], steps=[1], axes=[1], decrease_axes=[1]),
    ],
)
def set_value_with_tensor(
    g: PaddleBuilder,
    x: Value,
    values: Value,
    *,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Sequence[int],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
) -> Value:
    """x[slices] = values. The same slices of a grid of positions say where ScatterND must write."""
    sizes, firsts, lasts = g.sizes(x), g.integers(starts), g.integers(ends)
    region = g.reshape(g.Range(0, g.Size(x), 1), sizes)
    strides = g.integers(steps) or [1] * len(axes)
    for axis, start, end, step in zip(axes, firsts, lasts, strides, strict=True):
        if axis in decrease_axes:
            region = g.Gather(region, g.ints([start]), axis=axis)
        else:
            region = g.slice(region, axis, start, end, step)
    shape: list[Int] = []
    for axis in range(x.rank):
        shape += [1] * sum(max(new, 0) == axis for new in none_axes)
        shape += [] if axis in decrease_axes else [g.size(region, axis)]
    shape += [1] * sum(new >= x.rank for new in none_axes)
    updates = g.flat(g.expand(g.cast(values, x.dtype), shape))
    return g.reshape(g.ScatterND(g.flat(x), g.reshape(region, [-1, 1]), updates), sizes)


@rule(
    "set_value",
    examples=[
        call(_X, starts=[1, 0], ends=[3, 5], steps=[1, 2], axes=[0, 2], shape=[1], values=[7.0]),
        call(_MATRIX, starts=[0], ends=[2], steps=[1], axes=[1], shape=[2], values=[7.0, 8.0]),
    ],
)
def set_value(
    g: PaddleBuilder,
    x: Value,
    *,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Sequence[int],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
    shape: Sequence[int],
    values: Sequence[float] | Value,
) -> Value:
    """x[slices] = numbers that are stored in the op. In the legacy format they may be a tensor too."""
    if not isinstance(values, Value):
        single = g.scalar(values[0], x.dtype) if len(values) == 1 else None
        values = single or g.constant(np.reshape(values, shape or [-1]), x.dtype)
    region = {"starts": starts, "ends": ends, "steps": steps, "axes": axes}
    return set_value_with_tensor(g, x, values, **region, decrease_axes=decrease_axes, none_axes=none_axes)


@rule(
    "gather",
    "index_select",
    examples=[
        call(_X, indices(6, below=4), axis=1),
        call(_X, indices(2, 1, below=3)),
        call(_X, indices(below=3)),
        call(_X, indices(2, below=5), axis=-1).of("index_select"),
    ],
)
def gather(g: PaddleBuilder, x: Value, index: Value, *, axis: Int) -> Value:
    """Whole slices along an axis: ONNX's Gather and torch's index_select, not torch's gather."""
    return g.Gather(x, g.flat(index) if index.rank == 2 else index, axis=g.axis(axis, x))


@rule("gather_nd", examples=[call(_X, indices(2, 6, 2, below=3))])
def gather_nd(g: PaddleBuilder, x: Value, index: Value) -> Value:
    """The last axis of `index` holds coordinates on the first axes of x."""
    return g.GatherND(x, g.cast(index, np.int64))


@rule(
    "take_along_axis",
    "index_sample",
    examples=[call(_X, indices(3, 2, 5, below=4), axis=1), call(_MATRIX, indices(4, 2, below=5)).of("index_sample")],
)
def take_along_axis(g: PaddleBuilder, x: Value, index: Value, *, axis: int = 1) -> Value:
    """One element for each index, along an axis: torch's gather, and ONNX's GatherElements."""
    return g.GatherElements(x, index, axis=axis)


_REDUCTIONS = {"assign": None, "add": "add", "multiply": "mul", "mul": "mul", "amax": "max", "amin": "min"}
_PLACES = literal([[0, 2], [1, 1], [4, 3], [2, 2]], "int64")


@rule(
    "put_along_axis",
    examples=[
        call(_MATRIX, literal([[0], [3], [1], [1]], "int64"), tensor(4, 1), axis=1),
        *(call(_MATRIX, _PLACES, tensor(4, 2), axis=1, reduce=way) for way in ("add", "mul", "amax")),
        call(_MATRIX, _PLACES, tensor(4, 2), axis=1, reduce="add", include_self=False),
    ],
)
def put_along_axis(
    g: PaddleBuilder, x: Value, index: Value, values: Value, *, axis: int, reduce: str, include_self: bool
) -> Value:
    """Write, or combine, one element for each index: torch's scatter, and ONNX's ScatterElements."""
    if reduce not in _REDUCTIONS:
        raise Unsupported(f"ScatterElements has no reduction {reduce!r}")
    if values.dims != index.dims:
        for each in range(index.rank):
            values = g.slice(values, each, 0, g.size(index, each))
    way = _REDUCTIONS[reduce]
    if way and not include_self:
        neutral = g.scalar({"add": 0, "mul": 1, "max": -np.inf, "min": np.inf}[way], x.dtype)
        x = g.ScatterElements(x, index, g.full_like(values, neutral), axis=axis)
    return g.ScatterElements(x, index, values, axis=axis, reduction=way)


@rule(
    "scatter",
    examples=[
        call(_MATRIX, literal([3, 0], "int64"), tensor(2, 5)),
        call(_MATRIX, literal([1, 2, 1], "int64"), tensor(3, 5), overwrite=False),
    ],
)
def scatter(g: PaddleBuilder, x: Value, index: Value, updates: Value, *, overwrite: bool) -> Value:
    """Replace whole rows. Without `overwrite`, rows with one index are summed, and the old row still goes."""
    rows = g.reshape(g.cast(index, np.int64), [-1, 1])
    updates = updates if index.rank else g.unsqueeze(updates, 0)
    if overwrite:
        return g.ScatterND(x, rows, updates)
    return g.ScatterND(g.ScatterND(x, rows, g.full_like(updates, 0)), rows, updates, reduction="add")


@rule("scatter_nd_add", examples=[call(_X, indices(7, 2, below=2), tensor(7, 5))])
def scatter_nd_add(g: PaddleBuilder, x: Value, index: Value, updates: Value) -> Value:
    """Add updates at coordinates, which may repeat. ScatterND can add from opset 16."""
    return g.ScatterND(x, g.cast(index, np.int64), updates, reduction="add")


@rule(
    "index_put",
    examples=[
        call(_X, [literal([0, 2], "int64"), literal([1, -1], "int64")], tensor(5)),
        call(_MATRIX, [literal([1, 1, 3], "int64")], tensor(3, 5), accumulate=True),
        call(_MATRIX, [_MASK], tensor(1)),
    ],
)
def index_put(g: PaddleBuilder, x: Value, index: Sequence[Value], value: Value, *, accumulate: bool) -> Value:
    """x[i, j] = value, for tensors i and j that broadcast together. A mask stands for its true positions."""
    columns: list[Value] = []
    for each in index:
        if each.dtype == bool:
            columns += [g.Gather(g.NonZero(each), axis) for axis in range(each.rank)]
        else:
            columns.append(g.cast(each, np.int64))
    together = columns[0]
    for column in columns[1:]:
        together = g.Add(together, column)
    sizes = g.sizes(together)
    places = g.concat([g.unsqueeze(g.expand(column, sizes), -1) for column in columns], -1)
    shape = sizes + g.sizes(x)[len(columns) :]
    updates = g.expand(g.cast(value, x.dtype), shape)
    updates = g.reshape(updates, shape) if updates.rank > len(shape) else updates
    return g.ScatterND(x, places, updates, reduction="add" if accumulate else None)


@rule("masked_select", examples=[call(_MATRIX, _MASK)])
def masked_select(g: PaddleBuilder, x: Value, mask: Value) -> Value:
    """The elements where the mask is true, as a vector whose length depends on the data."""
    if x.dims != mask.dims:
        x, mask = g.expand(x, g.sizes(mask)), g.expand(mask, g.sizes(x))
    return g.Compress(g.flat(x), g.flat(mask), axis=0)


@rule("nonzero", examples=[call(_MASK), call(indices(6, below=2))])
def nonzero(g: PaddleBuilder, condition: Value) -> Value:
    """The coordinates of what is not zero: one row each in Paddle, one column each in ONNX."""
    return g.Transpose(g.NonZero(g.cast(condition, bool)), perm=[1, 0])


@rule("index_add", examples=[call(_X, literal([2, 0, 2], "int64"), tensor(3, 3, 5), axis=1)])
def index_add(g: PaddleBuilder, x: Value, index: Value, values: Value, *, axis: int) -> Value:
    """Add whole slices at positions along an axis, which ScatterND needs in front."""
    rows = g.reshape(g.cast(index, np.int64), [-1, 1])
    return g.swap(g.ScatterND(g.swap(x, 0, axis), rows, g.swap(values, 0, axis), reduction="add"), 0, axis)


@rule("crop", examples=[call(_X, shape=[2, -1, 3], offsets=[1, 1, 2])])
def crop(g: PaddleBuilder, x: Value, *, shape: Ints, offsets: Ints) -> Value:
    """A block, given by its corner and its sizes; -1 reaches to the end."""
    starts = g.integers(offsets) or [0] * x.rank
    for axis, size in enumerate(g.integers(shape)):
        x = g.slice(x, axis, starts[axis])
        if isinstance(size, Value):
            size = g.Where(g.Less(size, 0), END, size)
        x = x if size == -1 else g.slice(x, axis, 0, size)
    return x


@rule("diagonal", "trace", examples=[call(_X, offset=1, axis1=2, axis2=0), call(_X, offset=-1).of("trace")])
def diagonal(g: PaddleBuilder, x: Value, *, offset: int, axis1: int, axis2: int) -> Value:
    """A diagonal, as the last axis, or its sum. In a flattened matrix it is every (columns + 1)-th element."""
    pair = [axis1 % x.rank, axis2 % x.rank]
    x = g.transpose(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    x = g.slice(x, -1, offset) if offset >= 0 else g.slice(x, -2, -offset)
    *batch, rows, columns = g.sizes(x)
    flat, step = g.reshape(x, [*batch, g.mul(rows, columns)]), g.add(columns, 1)
    found = g.slice(flat, -1, 0, g.mul(columns, columns), step)
    return g.reduce("ReduceSum", found, [-1]) if g.node.op.endswith("trace") else found


@rule("diag", examples=[call(tensor(3), offset=-1, padding_value=2.0), call(_MATRIX, offset=1)])
def diag(g: PaddleBuilder, x: Value, *, offset: int, padding_value: float) -> Value:
    """A matrix's diagonal, or the matrix that has a vector as its diagonal."""
    if x.rank == 2:
        return diagonal(g, x, offset=offset, axis1=0, axis2=1)
    row = g.pad(x, [max(offset, 0)], [max(-offset, 0)])
    positions = g.arange(g.size(row, 0))
    on_it = g.Equal(positions, g.unsqueeze(g.Add(positions, offset), 1))
    return g.Where(on_it, row, g.scalar(padding_value, x.dtype))
