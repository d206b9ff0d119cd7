"""Ops that rearrange a tensor's elements without computing new ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import END, Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.promotion import as_result
from convkit.routes.torch_onnx.rules import rule

_X = tensor(2, 3, 4)


@rule(
    "aten.reshape.default",
    "aten.view.default",
    "aten._unsafe_view.default",
    "aten.view_copy.default",
    examples=[call(_X, [6, -1])],
)
def reshape(g: OnnxBuilder, x: Value, shape: Sequence[Int]) -> Value:
    """The same elements in another shape. A 0 means zero in torch, and "as the input" in ONNX."""
    return _to_result_shape(g, x, shape) or g.reshape(x, shape)


def _to_result_shape(g: OnnxBuilder, x: Value, asked: Sequence[Int] = ()) -> Value | None:
    """Reshape with a constant if one will do: 0 keeps an axis as it is, and -1 takes the rest.

    Beside an axis that turns out empty there is no rest to infer, so both stand only where torch infers too.
    """
    wanted = g.result.shape
    if wanted == x.dims and None not in wanted:
        return x
    fixed = [dim for dim in wanted if isinstance(dim, int)]
    if len(fixed) == len(wanted):
        return g.reshape(x, fixed)
    kept = [axis < x.rank and dim is not None and dim == x.shape[axis] for axis, dim in enumerate(wanted)]
    spelled = [dim if isinstance(dim, int) else 0 if keep else -1 for dim, keep in zip(wanted, kept, strict=True)]
    if 0 in fixed or spelled.count(-1) > 1 or ({0, -1} <= {*spelled} and -1 not in asked):
        return None
    result: Value = g.Reshape(x, spelled)
    result.dims = wanted
    return result


@rule("aten.flatten.using_ints", examples=[call(_X, 1), call(_X, 0, 1)])
def flatten(g: OnnxBuilder, x: Value, start: int = 0, end: int = -1) -> Value:
    """Merge a run of axes. ONNX's Flatten always gives a matrix, so this is a Reshape."""
    if simple := _to_result_shape(g, x):
        return simple
    sizes, start, end = g.sizes(x), start % x.rank, end % x.rank + 1
    return g.reshape(x, [*sizes[:start], g.mul(*sizes[start:end]), *sizes[end:]])


@rule("aten.unsqueeze.default", examples=[call(_X, 1), call(_X, -1)])
def unsqueeze(g: OnnxBuilder, x: Value, axis: int) -> Value:
    """Add an axis of length 1."""
    return g.unsqueeze(x, axis)


@rule("aten.squeeze.dim", "aten.squeeze.dims", "aten.squeeze.default", examples=[call(tensor(2, 1, 3), 1), call(_X, 0)])
def squeeze(g: OnnxBuilder, x: Value, axes: int | Sequence[int] | None = None) -> Value:
    """Drop axes of length 1. torch passes over a longer axis, where ONNX would fail."""
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return g.squeeze(x, [axis for axis in listed if x.rank and x.shape[axis] == 1])


@rule("aten.permute.default", "aten.permute_copy.default", examples=[call(_X, [2, 0, -2])])
def permute(g: OnnxBuilder, x: Value, order: Sequence[int]) -> Value:
    """Reorder the axes."""
    return g.transpose(x, order)


@rule(
    "aten.movedim.int",
    "aten.movedim.intlist",
    examples=[call(_X, 0, -1), call(_X, [0, -1], [1, 0]).of("aten.movedim.intlist")],
)
def movedim(g: OnnxBuilder, x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    """Put some axes in new places. The others keep their order."""
    if not x.rank:
        return x
    moved = dict(zip(*(np.mod(np.ravel(axes), x.rank).tolist() for axes in (destination, source)), strict=True))
    rest = (axis for axis in range(x.rank) if axis not in moved.values())
    return g.transpose(x, [moved[place] if place in moved else next(rest) for place in range(x.rank)])


@rule("aten.transpose.int", "aten.t.default", examples=[call(_X, 0, -1), call(tensor(2, 3)).of("aten.t.default")])
def transpose(g: OnnxBuilder, x: Value, first: int = 0, second: int = -1) -> Value:
    """Exchange two axes. ONNX's Transpose takes the whole new order."""
    return g.swap(x, first, second)


@rule(
    "aten.meshgrid.indexing",
    "aten.meshgrid.default",
    examples=[call([tensor(2), tensor(3), tensor()], indexing=order) for order in ("ij", "xy")],
)
def meshgrid(g: OnnxBuilder, vectors: Sequence[Value], *, indexing: str = "ij") -> list[Value]:
    """Each vector along an axis of its own, repeated along the others. With "xy", the first two axes change places."""
    axes = list(range(len(vectors)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    sizes = [g.size(vectors[axis], 0) if vectors[axis].rank else 1 for axis in axes]
    lines = (
        g.unsqueeze(g.flatten(x), [each for each in range(len(axes)) if each != axis])
        for x, axis in zip(vectors, axes, strict=True)
    )
    return [g.expand(line, sizes) for line in lines]


@rule("aten.pixel_shuffle.default", examples=[call(tensor(1, 8, 2, 3), 2), call(tensor(4, 2, 3), 2)])
def pixel_shuffle(g: OnnxBuilder, x: Value, factor: int) -> Value:
    """Channels become blocks of pixels, in the order that ONNX's DepthToSpace calls CRD."""
    if x.rank == 4 and x.dtype == np.float32:
        return g.DepthToSpace(x, blocksize=factor, mode="CRD")
    *front, channels, height, width = g.sizes(x)
    fewer, first = g.div(channels, factor * factor), len(front)
    blocks = g.reshape(x, [*front, fewer, factor, factor, height, width])
    blocks = g.Transpose(blocks, perm=[*range(first + 1), first + 3, first + 1, first + 4, first + 2])
    return g.reshape(blocks, [*front, fewer, g.mul(height, factor), g.mul(width, factor)])


@rule("aten.pixel_unshuffle.default", examples=[call(tensor(1, 2, 4, 6), 2)])
def pixel_unshuffle(g: OnnxBuilder, x: Value, factor: int) -> Value:
    """Each block of pixels becomes channels. ONNX's SpaceToDepth orders those otherwise."""
    *front, channels, height, width = g.sizes(x)
    step = g.most(g.least(g.mul(*g.sizes(x), factor), factor), 1)  # torch leaves an empty tensor as it is
    rows, columns, first = g.div(height, step), g.div(width, step), len(front)
    blocks = g.reshape(x, [*front, channels, rows, step, columns, step])
    blocks = g.Transpose(blocks, perm=[*range(first + 1), first + 2, first + 4, first + 1, first + 3])
    return g.reshape(blocks, [*front, g.mul(channels, step, step), rows, columns])


@rule("aten.mT.default", examples=[call(_X)])
def matrix_transpose(g: OnnxBuilder, x: Value) -> Value:
    """Exchange the last two axes."""
    return g.swap(x, -2, -1) if x.rank else x


@rule(
    "aten.expand.default",
    "aten.broadcast_to.default",
    "aten.expand_copy.default",
    examples=[call(tensor(3, 1), [2, -1, 4])],
)
def expand(g: OnnxBuilder, x: Value, size: Sequence[Int], *, implicit: bool = False) -> Value:
    """Repeat axes of length 1. "Keep this axis" is -1 in torch and 1 in ONNX."""
    own = [None] * (len(size) - x.rank) + list(x.shape)
    keep = [
        wish == -1 or (old is not None and old == new) for wish, old, new in zip(size, own, g.result.shape, strict=True)
    ]
    return g.expand(x, [1 if kept else wish for wish, kept in zip(size, keep, strict=True)])


@rule("aten.expand_as.default", examples=[call(tensor(4), _X)])
def expand_as(g: OnnxBuilder, x: Value, other: Value) -> Value:
    """Broadcast to another tensor's shape."""
    return g.full_like(other, x, x.dtype)


@rule("aten.repeat.default", examples=[call(tensor(2, 3), [2, 1, 2])])
def repeat(g: OnnxBuilder, x: Value, times: Sequence[Int]) -> Value:
    """Tile whole copies. torch adds leading axes if there are more counts than axes."""
    return g.Tile(g.unsqueeze(x, list(range(len(times) - x.rank))), g.ints(times)) if times else x


@rule("aten.tile.default", examples=[call(_X, [2])])
def tile(g: OnnxBuilder, x: Value, times: Sequence[Int]) -> Value:
    """`repeat`, which may name fewer counts than there are axes: the leading ones stay."""
    return repeat(g, x, [*[1] * (x.rank - len(times)), *times])


@rule(
    "aten.cat.default",
    "aten.concat.default",
    "aten.concatenate.default",
    examples=[call([_X, tensor(2, 1, 4)], 1), call([tensor(0), _X])],
)
def cat(g: OnnxBuilder, parts: Sequence[Value], axis: int = 0) -> Value:
    """Join along an axis. torch lets an empty vector stand beside tensors of any rank."""
    return g.concat(as_result(g, *([part for part in parts if part.dims != (0,)] or parts[:1])), axis)


@rule("aten.stack.default", examples=[call([_X, _X], 1)])
def stack(g: OnnxBuilder, parts: Sequence[Value], axis: int = 0) -> Value:
    """Join along a new axis."""
    return g.concat([g.unsqueeze(part, axis) for part in as_result(g, *parts)], axis)


@rule("aten.split_with_sizes.default", "aten.split_with_sizes_copy.default", examples=[call(_X, [1, 3], 2)])
def split_with_sizes(g: OnnxBuilder, x: Value, sizes: Sequence[Int], axis: int = 0) -> list[Value]:
    """Cut an axis into pieces of given lengths."""
    if all(isinstance(size, int) for size in sizes):
        return list(g.Split(x, list(sizes), axis=axis, outputs=len(sizes)))
    pieces, start = [], g.add(0, 0)
    for size in sizes:
        pieces.append(g.slice(x, axis, start, end := g.add(start, size)))
        start = end
    return pieces


@rule("aten.split.Tensor", "aten.unsafe_split.Tensor", examples=[call(_X, 3, 2)])
def split(g: OnnxBuilder, x: Value, size: Int, axis: int = 0) -> list[Value]:
    """Cut an axis into pieces of one length; the last takes what is left."""
    whole = len(g.node.outputs) - 1
    return list(split_with_sizes(g, x, [size] * whole + [g.sub(g.size(x, axis), g.mul(size, whole))], axis))


@rule("aten.unbind.int", "aten.unbind_copy.int", examples=[call(_X, 1)])
def unbind(g: OnnxBuilder, x: Value, axis: int = 0) -> list[Value]:
    """Every slice along an axis, without that axis."""
    return [g.Gather(x, index, axis=axis) for index in range(len(g.node.outputs))]


@rule("aten.roll.default", examples=[call(_X, [1, -5], [1, 2]), call(_X, [5])])
def roll(g: OnnxBuilder, x: Value, shifts: Sequence[Int], axes: Sequence[int] = ()) -> Value:
    """Shift with wrap-around: the tail is cut off and put in front. With no axes, x is rolled flat."""
    if not x.rank:
        return x
    rolled = x if axes else g.flatten(x)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        size = g.size(rolled, axis)
        if size != 0:
            cut = (
                -shift % size
                if isinstance(shift, int) and isinstance(size, int)
                else g.Mod(g.sub(0, shift), g.most(size, 1))
            )
            rolled = g.Concat(g.slice(rolled, axis, cut), g.slice(rolled, axis, 0, cut), axis=axis)
    return rolled if axes else g.reshape(rolled, g.sizes(x))


@rule("aten.chunk.default", "aten.unsafe_chunk.default", examples=[call(_X, 3, 2), call(_X, 2, 1)])
def chunk(g: OnnxBuilder, x: Value, count: int, axis: int = 0) -> list[Value]:
    """Cut an axis into pieces of length ceil(n / count), of which there may be fewer than `count`."""
    return split(g, x, g.div(g.add(g.size(x, axis), count - 1), count), axis)


@rule("aten.unflatten.int", examples=[call(_X, 2, [2, -1])])
def unflatten(g: OnnxBuilder, x: Value, axis: int, sizes: Sequence[Int]) -> Value:
    """Split one axis into several."""
    axis %= x.rank
    if simple := _to_result_shape(g, x):
        return simple
    given = g.mul(*(size for size in sizes if size != -1))
    sizes = [g.div(g.size(x, axis), given) if size == -1 else size for size in sizes]
    return g.reshape(x, [*g.sizes(x)[:axis], *sizes, *g.sizes(x)[axis + 1 :]])


@rule("aten.view_as.default", "aten.reshape_as.default", examples=[call(_X, tensor(6, 4))])
def reshape_as(g: OnnxBuilder, x: Value, other: Value) -> Value:
    """The same elements in another tensor's shape."""
    return _to_result_shape(g, x) or g.reshape_like(x, other)


@rule("aten.flip.default", examples=[call(_X, [0, -1])])
def flip(g: OnnxBuilder, x: Value, axes: Sequence[int]) -> Value:
    """Reverse some axes: a Slice with step -1, which torch's own slices do not allow."""
    count = len(axes)
    return g.Slice(x, [-1] * count, [-END] * count, list(axes), [-1] * count) if count and x.rank else x


def _triangle(g: OnnxBuilder, x: Value, diagonal: Int, upper: bool) -> Value:
    if g.opset >= 14:
        return g.Trilu(x, g.cast(diagonal, np.int64), upper=int(upper))
    above = g.Sub(g.positions(x, -1), g.positions(x, -2))
    return g.Where(g.op("Less" if upper else "Greater", above, diagonal), g.cast(0, x.dtype), x)


@rule("aten.triu.default", examples=[call(_X), call(_X, -1)])
def triu(g: OnnxBuilder, x: Value, diagonal: Int = 0) -> Value:
    """Zero what lies below a diagonal. Before Trilu, at opset 14, the positions are compared."""
    return _triangle(g, x, diagonal, upper=True)


@rule("aten.tril.default", examples=[call(_X), call(tensor(3, 3, dtype="bool"), 1)])
def tril(g: OnnxBuilder, x: Value, diagonal: Int = 0) -> Value:
    """Zero what lies above a diagonal, as a causal mask does."""
    return _triangle(g, x, diagonal, upper=False)
