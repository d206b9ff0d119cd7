"""Picking and writing elements by position or by mask."""

import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import scatter_add, take
from convkit.translate.runtime.aliasing import reading, viewing
from convkit.translate.runtime.base import broadcast_tensors, cast, category, op, sizes_of, widened
from convkit.translate.runtime.elementwise import masked_fill, where
from convkit.translate.runtime.shapes import movedim, unbind, unflatten

SERVES = ("torch", "torch.Tensor")


@op
def repeat_interleave(input: Any, repeats: Any = None, dim: Any = None, *, output_size: Any = None) -> Any:
    """Repeat each element, as often as one number or a tensor of counts says."""
    input, repeats = (paddle.arange(len(input)), input) if repeats is None else (input, repeats)
    input, dim = (input.flatten(), 0) if dim is None else (input, dim)
    if not paddle.in_dynamic_mode():
        return paddle.repeat_interleave(input, repeats, dim % input.ndim)
    return index_select(input, dim, paddle.to_tensor(np.repeat(np.arange(sizes_of(input)[dim]), np.array(repeats))))


@op
def unfold(input: Any, dimension: Any, size: Any, step: Any) -> Any:
    """Sliding windows along one axis, as a new last axis."""
    if not input.ndim:
        return input.reshape([1])[:size]
    dimension %= input.ndim
    starts = np.arange(0, sizes_of(input)[dimension] - size + 1, step)
    cells = index_select(input, dimension, paddle.to_tensor((starts[:, None] + np.arange(size)).ravel()))
    windows = movedim(unflatten(cells, dimension, (len(starts), size)), dimension + 1, -1).clone()

    def strides() -> Any:
        own = input.strides
        return [*own[:dimension], own[dimension] * step, *own[dimension + 1 :], own[dimension]]

    return viewing(windows, input, strides)


def _with_axis(input: Any) -> Any:
    """torch indexes a tensor with no axes as one with a single element."""
    return input if input.ndim else input.reshape([1])


@op
def nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero, a row for each. With `as_tuple`, a flat tensor an axis."""
    positions = paddle.nonzero(_with_axis(cast(input, "bool")))
    return unbind(positions, 1) if as_tuple else positions if input.ndim else positions[:, :0]


@op
def masked_select(input: Any, mask: Any) -> Any:
    """The elements where `mask` holds, as a vector. The two are broadcast."""
    return widened(paddle.masked_select, *broadcast_tensors(input, cast(mask, "bool")))


@op
def masked_scatter(input: Any, mask: Any, source: Any) -> Any:
    """Put the elements of `source`, in turn, where `mask` holds."""
    input, mask = broadcast_tensors(input, cast(mask, "bool"))
    positions = (paddle.cumsum(mask.flatten().astype("int64")) - 1).clip(0)
    return paddle.where(mask, index_select(source.flatten(), 0, positions).reshape(sizes_of(input)), input)


@op
def index_select(input: Any, dim: Any, index: Any) -> Any:
    """Whole slices along one axis. The axis comes before the index; in Paddle it comes after."""
    if not input.ndim:
        return input.clone()
    return widened(paddle.index_select, input, index.flatten(), dim % input.ndim)


def _flat_positions(input: Any, dim: Any, index: Any) -> Any:
    """Where in the flattened `input` each element of `index` points."""
    input, index = _with_axis(input), _with_axis(index)
    dim, positions = dim % input.ndim, paddle.zeros(sizes_of(index), "int64")
    if 0 in index.shape:
        return positions.flatten()
    if paddle.in_dynamic_mode() and not bool(((index >= 0) & (index < sizes_of(input)[dim])).all()):
        raise IndexError(f"an index is out of bounds for axis {dim} of size {input.shape[dim]}")
    for axis, size in enumerate(sizes_of(index)):
        own = paddle.arange(size).reshape([size] + [1] * (index.ndim - axis - 1))
        positions = positions * sizes_of(input)[axis] + (index.astype("int64") if axis == dim else own)
    return positions.flatten()


@op
def gather(input: Any, dim: Any, index: Any, *, sparse_grad: bool = False) -> Any:
    """Pick one element for each of `index`. Paddle's `gather` picks whole slices."""
    return index_select(input.flatten(), 0, _flat_positions(input, dim, index)).reshape(sizes_of(index))


@op
def take_along_dim(input: Any, indices: Any, dim: Any = None) -> Any:
    """As `gather`, and the other axes are broadcast."""
    if dim is None:
        return take(input, indices.flatten())
    return widened(paddle.take_along_axis, input, indices, dim)


def _scattered(input: Any, dim: Any, index: Any, src: Any, reduce: Any, include_self: bool = True) -> Any:
    if 0 in index.shape:
        return input.clone()
    if not paddle.is_tensor(src):
        src = paddle.full([], float(src) if category(input.dtype) == 2 else int(src), input.dtype)
    index = _with_axis(index)
    values = (
        src[tuple(slice(size) for size in sizes_of(index))] if src.ndim else src.expand(sizes_of(index))
    ).flatten()
    positions = _flat_positions(input, dim, index)

    def put(flat: Any, values: Any, reduce: Any) -> Any:
        return paddle.put_along_axis(flat, positions, values.astype(flat.dtype), 0, reduce, include_self, False)

    if reduce != "assign" or values.stop_gradient:
        return widened(put, input.flatten(), values, reduce).reshape(sizes_of(input))
    # Of several values for one place, Paddle gives a gradient to the last alone, and torch to all.
    nothing = where(paddle.isfinite(values), values - values.detach(), 0)
    result = put(input.flatten(), values.detach(), reduce) + put(paddle.zeros_like(input.flatten()), nothing, "add")
    return result.reshape(sizes_of(input))


@op
def scatter(input: Any, dim: Any, index: Any, src: Any = None, *, value: Any = None, reduce: Any = None) -> Any:
    """Write one element for each of `index`. Paddle's `scatter` writes whole rows."""
    return _scattered(input, dim, index, value if src is None else src, reduce or "assign")


@op
def scatter_reduce(input: Any, dim: Any, index: Any, src: Any, reduce: Any, *, include_self: bool = True) -> Any:
    """Combine one element for each of `index` by sum, product, mean, maximum or minimum."""
    return _scattered(input, dim, index, src, {"sum": "add", "prod": "mul"}.get(reduce, reduce), include_self)


def _slices(index: Any, dim: Any, shape: Any) -> Any:
    """An index of whole slices as one of single elements."""
    shape = shape or [1]
    dim, index = dim % len(shape), index.flatten()
    return index.reshape([-1] + [1] * (len(shape) - dim - 1)).expand([*shape[:dim], len(index), *shape[dim + 1 :]])


@op
def index_add(input: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1) -> Any:
    """Add whole slices along one axis. The axis comes before the index; in Paddle it comes after."""
    return scatter_add(input, dim, _slices(index, dim, sizes_of(input)), source * alpha)


@op
def index_fill(input: Any, dim: Any, index: Any, value: Any) -> Any:
    """Set whole slices to one value."""
    size = _with_axis(input).shape[dim]
    index = _slices(where(index < 0, index + size, index), dim, sizes_of(input))
    return masked_fill(input, scatter(paddle.zeros(sizes_of(input), "bool"), dim, index, True), value)


@op
def index_put(input: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    """`input[indices] = values` on a copy. With `accumulate`, values for one place add up."""
    places = reading(paddle.arange(math.prod(sizes_of(input))).reshape(sizes_of(input)))[tuple(indices)]
    values = values.expand(sizes_of(places)).flatten()
    return _scattered(input.flatten(), 0, places.flatten(), values, "add" if accumulate else "assign").reshape(
        sizes_of(input)
    )
