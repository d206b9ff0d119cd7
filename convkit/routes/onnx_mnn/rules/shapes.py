"""Ops that change a tensor's shape, cut it, join it or make one."""

from __future__ import annotations

from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import FLOAT, INT64, INT_MAX, INT_MIN
from convkit.formats.mnn.emitter import fixed, is_real
from convkit.formats.mnn.movement import known
from convkit.ir.graph import Array, Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.routes.onnx_mnn.rules.arithmetic import saturated
from convkit.routes.onnx_mnn.rules.reductions import without
from convkit.system.errors import Unsupported

X = tensor(2, 3, 4)


def run_time(*numbers: int) -> Any:
    """An example's int64 vector that is an input, not a constant."""
    return literal(list(numbers), "int64")


@rule("onnx.Shape", examples=[call(X), call(X, start=-2)])
def shape(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    """The sizes of `x`. They are constants where they are fixed, and MNN's int32 where they are not."""
    if start == 0 and end is None:
        return g.shape(x)
    first, last, _ = slice(start, end).indices(x.rank)
    sizes = fixed(x.shape[first:last])
    return g.slice(g.shape(x), 0, first, last) if sizes is None else g.constant(sizes, INT64)


@rule("onnx.Size", examples=[call(X)])
def size(g: Builder, x: Value) -> Value:
    """The number of elements."""
    return g.count(x)


@rule(
    "onnx.Reshape",
    examples=[call(X, [0, -1]), call(X, run_time(4, 0, 2)), call(tensor(3, 0), run_time(0, 5), allowzero=1)],
)
def reshape(g: Builder, x: Value, shape: Any, *, allowzero: int = 0) -> Value:
    """The same elements in another shape. -1 is inferred, and 0 copies the input's size unless `allowzero`."""
    return g.reshape(x, shape, zero_copies=not allowzero)


@rule("onnx.Flatten", examples=[call(X), call(X, axis=-1), call(X, axis=0)])
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    """A matrix whose rows span the axes before `axis`."""
    sizes = g.sizes(x)
    return g.reshape(x, [g.mul(*sizes[:axis]), g.mul(*sizes[axis:])])


@rule("onnx.Squeeze", examples=[call(tensor(1, 3, 1), [-1]), call(tensor(1, 3, 1)), call(tensor(1, 3), run_time(0))])
def squeeze(g: Builder, x: Value, axes: Any = None) -> Value:
    """Drop axes of length 1: those in `axes`, or else all of them."""
    if axes is None:
        if fixed(x.dims) is None:
            return g.make("Squeeze", [x], x.dtype, None)
        axes = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    if known(axes) is not None:
        return g.squeeze(x, g.items(axes))
    return g.reshape(x, without(g, g.shape(x), g.marked(axes, x.rank), x.rank - len(g.items(axes))))


@rule("onnx.Unsqueeze", examples=[call(X, [0, -1]), call(X, run_time(3, 1)), call(X, axes=[1], opset=11)])
def unsqueeze(g: Builder, x: Value, axes: Any) -> Value:
    """Add axes of length 1, at these positions of the result."""
    if known(axes) is not None:
        return g.unsqueeze(x, g.items(axes))
    rank = x.rank + len(g.items(axes))
    new = g.marked(axes, rank)
    old_so_far = g.reduce("SUM", g.where(g.constant(np.tri(rank, dtype=bool)), g.retyped(g.negate(new), INT64), 0), [1])
    return g.reshape(x, g.gather(g.concat([g.ints([1]), g.shape(x)], 0), g.where(new, 0, old_so_far)))


@rule("onnx.Transpose", examples=[call(X, perm=[1, 2, 0]), call(X)])
def transpose(g: Builder, x: Value, *, perm: list[int] | None = None) -> Value:
    """Reorder the axes; by default, reverse them. MNN calls this Permute."""
    return g.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@rule("onnx.Concat", examples=[call(X, tensor(2, 1, 4), axis=-2)])
def concat(g: Builder, *parts: Value, axis: int) -> Value:
    """Join tensors along an axis."""
    return g.concat(parts, 1 if axis is None else axis)


@rule(
    "onnx.Split",
    examples=[
        call(X, [1, 3], axis=2, outputs=2),
        call(tensor(7), num_outputs=3, outputs=3),
        call(X, run_time(2, 1), axis=1, outputs=2),
    ],
)
def split(g: Builder, x: Value, split: Any = None, *, axis: int = 0, num_outputs: int | None = None) -> list[Value]:
    """Cut an axis into pieces, one slice each. Without sizes they are equal, and the last may be shorter."""
    count = num_outputs or len(g.node.native.proto.output)
    lengths = [g.ceil_div(g.size(x, axis), count)] * count if split is None else g.items(split)
    pieces, start = [], 0
    for length in lengths[: len(g.node.outputs)]:
        end = g.add(start, length)
        pieces.append(g.slice(x, axis, start, end))
        start = end
    return pieces


@rule(
    "onnx.Slice",
    examples=[
        call(X, [1, -3], [2**63 - 1, -1], [1, 2]),
        call(X, [-1], [-(2**63)], [2], [-2]),
        call(X, run_time(-9, 3), run_time(2, -9), run_time(1, -1), run_time(1, -2)),
        call(X, starts=[1], ends=[3], axes=[2], opset=9),
    ],
)
def slice_(g: Builder, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    """Python's slicing. Bounds are clamped first: "to the end" is 2^63 - 1, and MNN wraps a bound far below zero.

    Its kernel also gives one element for an empty slice with a step, so steps become a gather.
    """
    starts, ends = ([_bound(g, item) for item in g.items(bounds)] for bounds in (starts, ends))
    strides = [1] * len(starts) if steps is None else [_bound(g, item) for item in g.items(steps)]
    places = list(range(len(starts))) if axes is None else g.items(axes)
    if any(isinstance(place, Value) for place in places):  # any axis may be meant, so each picks its own bounds
        given, places = [g.wrap_index(place, x.rank) for place in places], list(range(x.rank))
        starts, ends, strides = (
            [by_axis(g, given, items, axis, default) for axis in places]
            for items, default in ((starts, 0), (ends, INT_MAX), (strides, 1))
        )
    for axis, start, end, step in zip(places, starts, ends, strides, strict=True):
        if step == 1 and all(isinstance(bound, int) and bound >= 0 for bound in (start, end)):
            x = g.slice(x, axis, start, end)
            continue
        length = g.size(x, axis)
        backward = g.greater(0, step)
        top = g.where(backward, g.sub(length, 1), length)
        start = g.clip(g.wrap_index(start, length), 0, top)
        end = g.clip(g.wrap_index(end, length), g.where(backward, -1, 0), top)
        x = g.slice(x, axis, start, end) if step == 1 else g.gather(x, g.arange(end, start, step), axis)
    return x


def _bound(g: Builder, item: Any) -> Any:
    return g.retyped(item, INT64) if isinstance(item, Value) else min(max(item, INT_MIN), INT_MAX)


def by_axis(g: Builder, axes: list[Any], items: list[Any], axis: int, default: Any) -> Any:
    """The item that belongs to `axis`, where the axes may be computed at run time."""
    for place, item in zip(axes, items, strict=True):
        default = item if item == default else g.where(g.equal(place, axis), item, default)
    return default


@rule("onnx.Expand", examples=[call(tensor(3, 1), [2, 1, 4]), call(tensor(3, 1), run_time(2, 1, 4))])
def expand(g: Builder, x: Value, shape: Value) -> Value:
    """Broadcast against a shape. A 1 on either side gives way to the other."""
    return g.expand(x, shape)


@rule("onnx.Tile", examples=[call(X, [2, 1, 2]), call(X, run_time(1, 2, 1))])
def tile(g: Builder, x: Value, repeats: Value) -> Value:
    """Repeat the whole tensor along each axis."""
    counts = g.items(repeats)
    pairs = zip(x.dims or (None,) * len(counts), counts, strict=True)
    dims = tuple(d if n == 1 else d * n if isinstance(d, int) and isinstance(n, int) else None for d, n in pairs)
    return g.make("Tile", [x, repeats], x.dtype, dims) if counts else x


@rule(
    "onnx.Pad",
    examples=[
        call(X, [0, 1, -1, 0, 0, 2], 1.5),
        call(X, run_time(1, 2), tensor(), run_time(-1)),
        *(call(X, [0, 1, 2, 0, 2, 1], mode=mode) for mode in ("reflect", "edge", "wrap")),
        call(X, pads=[0, 1, 0, 0, 0, 2], value=1.5, opset=9),
    ],
)
def pad(
    g: Builder, x: Value, pads: Any, fill: Any = None, axes: Any = None, *, mode: str = "constant", value: Any = None
) -> Value:
    """Pad, or with a negative amount crop. ONNX lists all the starts and then all the ends; MNN wants pairs.

    Reflecting, repeating the edge and wrapping are gathers, which also work for pads longer than the axis.
    """
    amounts = g.items(pads)
    places = list(range(x.rank)) if axes is None else [g.wrap_index(axis, x.rank) for axis in g.items(axes)]
    halves = amounts[: len(places)], amounts[len(places) :]
    signed = [
        (by_axis(g, places, halves[0], axis, 0), by_axis(g, places, halves[1], axis, 0)) for axis in range(x.rank)
    ]
    pairs = [(g.maximum(0, before), g.maximum(0, after)) for before, after in signed]
    if mode == "constant":
        fill = fill or value or 0
        x = g.pad(x, pairs, g.reshape(fill, []) if isinstance(fill, Value) else fill)
    for axis, (before, after) in enumerate(signed):
        if not all(isinstance(amount, int) and amount >= 0 for amount in (before, after)):
            x = g.slice(x, axis, g.maximum(0, g.sub(0, before)), g.add(g.size(x, axis), g.minimum(0, after)))
    for axis, (before, after) in enumerate(pairs):
        if mode != "constant" and (before != 0 or after != 0):
            length = g.size(x, axis)
            x = g.gather(x, _folded(g, g.arange(g.add(length, after), g.sub(0, before)), length, mode), axis)
    return x


def _folded(g: Builder, at: Value, length: Any, mode: str) -> Value:
    """Positions beyond the ends of an axis, brought back inside."""
    last = g.sub(length, 1)
    if mode == "edge":
        return g.clip(at, 0, last)
    if mode == "wrap":
        return g.binary("MOD", at, length)
    if mode != "reflect":
        raise Unsupported(f"ONNX has no padding mode {mode!r}")
    return g.sub(last, g.abs(g.sub(g.binary("MOD", at, g.maximum(1, g.mul(last, 2))), last)))


@rule("onnx.DepthToSpace", examples=[call(tensor(1, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")])
def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """Spread channels over blocks of pixels. CRD is torch's pixel shuffle; DCR is TensorFlow's order."""
    batch, channels, height, width = g.sizes(x)
    depth, block = g.div(channels, blocksize**2), [blocksize, blocksize]
    inner, order = ([*block, depth], [0, 3, 4, 1, 5, 2]) if mode == "DCR" else ([depth, *block], [0, 1, 4, 2, 5, 3])
    moved = g.transpose(g.reshape(x, [batch, *inner, height, width]), order)
    return g.reshape(moved, [batch, depth, g.mul(height, blocksize), g.mul(width, blocksize)])


@rule("onnx.SpaceToDepth", examples=[call(tensor(1, 2, 4, 6), blocksize=2)])
def space_to_depth(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """Gather blocks of pixels into channels."""
    batch, channels, height, width = g.sizes(x)
    rows, columns = g.div(height, blocksize), g.div(width, blocksize)
    blocks = g.reshape(x, [batch, channels, rows, blocksize, columns, blocksize])
    moved = g.transpose(blocks, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return g.reshape(moved, [batch, g.mul(channels, blocksize**2), rows, columns])


@rule("onnx.ConstantOfShape", examples=[call([2, 3]), call(run_time(2, 3), value=np.array([7], np.int32))])
def constant_of_shape(g: Builder, shape: Value, *, value: Array | None = None) -> Value:
    """A tensor of one number. A large one is broadcast when the model runs, not stored."""
    return g.expand(g.constant(np.float32(0) if value is None else value.reshape(())), shape)


@rule("onnx.Constant", examples=[call(value=np.array([1.5, 2], np.float32))])
def constant(g: Builder, *, value: Array) -> Value:
    """A stored tensor. An int64 one is narrowed to int32 where it is used, and refused if it does not fit."""
    return g.constant(value)


@rule("onnx.Range", examples=[call(literal(9, "int64"), 2, -3), call(literal(0.5), 2.0, 0.4)])
def range_(g: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """Evenly spaced numbers. Floats are made from a count, as MNN would keep the first run's length for them."""
    dtype = start.dtype
    start, limit, delta = (g.reshape(value, []) for value in (start, limit, delta))
    if not is_real(start):
        start, limit, delta = (g.retyped(value, INT64) for value in (start, limit, delta))
        if known(start) == 0 or None not in map(known, (start, limit, delta)):
            return g.retyped(g.arange(limit, start, delta), dtype)
        # MNN counts the steps in floats, which cannot tell large bounds apart.
        return g.retyped(g.add(g.arange(g.sub(limit, start), 0, delta), start), dtype)
    start, limit, delta = (
        v if v.const is not None and dtype.itemsize > 2 else g.cast(v, FLOAT) for v in (start, limit, delta)
    )
    count = g.maximum(0, g.cast(g.unary("CEIL", g.div(g.sub(limit, start), delta)), INT64))
    return g.cast(g.add(start, g.mul(g.cast(g.arange(count), start.dtype), delta)), dtype)


def _diagonals(g: Builder, x: Value) -> Value:
    return g.sub(g.arange(g.size(x, -1)), g.unsqueeze(g.arange(g.size(x, -2)), 1))


@rule("onnx.EyeLike", examples=[call(tensor(3, 4), k=1)])
def eye_like(g: Builder, x: Value, *, k: int = 0, dtype: int | None = None) -> Value:
    """Ones on the diagonal that is `k` above the main one."""
    return g.cast(g.equal(_diagonals(g, x), k), g.result.dtype)


@rule("onnx.Trilu", examples=[call(X), call(X, literal(-1, "int64"), upper=0)])
def triangle(g: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    """Keep one side of a diagonal, as a causal attention mask does."""
    diagonals, edge = _diagonals(g, x), 0 if k is None else g.scalar(saturated(g, k))
    return g.where(g.at_least(diagonals, edge) if upper else g.at_least(edge, diagonals), x, 0)
