"""Joining, splitting, reshaping and indexing."""

import itertools
import math
from typing import Any

import numpy as np
import paddle

from convkit.routes.torch_paddle.runtime.base import (
    along,
    cast,
    category,
    in_place,
    ntuple,
    op,
    promote,
    shape_of,
    widened,
)

SERVES = ("torch", "torch.Tensor")


@op
def cat(tensors: Any, dim: Any = 0) -> Any:
    """Tensors may differ in dtype, and an empty one of one axis joins anything."""
    tensors = promote(*tensors)
    return paddle.concat([x for x in tensors if x.shape != [0]] or tensors[:1], int(dim))


concat = op(cat, "concat")
concatenate = op(cat, "concatenate")


@op
def stack(tensors: Any, dim: Any = 0) -> Any:
    """Tensors may differ in dtype."""
    return paddle.concat([x.unsqueeze(dim) for x in promote(*tensors)], dim)


@op
def hstack(tensors: Any) -> Any:
    return paddle.hstack(promote(*tensors))


@op
def vstack(tensors: Any) -> Any:
    return paddle.vstack(promote(*tensors))


@op
def split(tensor: Any, split_size_or_sections: Any = None, dim: Any = 0, *, split_size: Any = None) -> Any:
    """A number is the size of each piece; in Paddle it is how many pieces. The pieces are views."""
    sizes = split_size if split_size_or_sections is None else split_size_or_sections
    length = tensor.shape[dim]
    if isinstance(sizes, (tuple, list)):
        bounds = [0, *itertools.accumulate(int(size) for size in sizes)]
        if bounds[-1] != length:
            raise RuntimeError(f"split sizes {sizes} do not add up to {length}")
    else:
        bounds = [*range(0, length or 1, int(sizes)), length]
    return tuple(along(tensor, dim, slice(start, end)) for start, end in itertools.pairwise(bounds))


@op
def chunk(input: Any, chunks: int, dim: Any = 0) -> Any:
    """The last piece may be smaller; Paddle's must all be equal."""
    return split(input, math.ceil(input.shape[dim] / chunks) or 1, dim)


@op
def tensor_split(
    input: Any, indices_or_sections: Any = None, dim: Any = 0, *, indices: Any = None, sections: Any = None
) -> Any:
    cuts = next(given for given in (indices_or_sections, indices, sections) if given is not None)
    cuts = cuts.tolist() if isinstance(cuts, paddle.Tensor) else cuts
    if isinstance(cuts, int):
        return split(input, [len(piece) for piece in np.array_split(range(input.shape[dim]), cuts)], dim)
    return tuple(along(input, dim, slice(start, end)) for start, end in itertools.pairwise([0, *cuts, None]))


@op
def unbind(input: Any, dim: Any = 0) -> Any:
    return tuple(along(input, dim, index) for index in range(input.shape[dim]))


@op
def narrow(input: Any, dim: Any, start: Any, length: Any) -> Any:
    start = int(start) + (input.shape[dim] if start < 0 else 0)
    return along(input, dim, slice(start, start + int(length)))


@op
def select(input: Any, dim: Any, index: Any) -> Any:
    return along(input, dim, int(index))


@op
def view(input: Any, *sizes: Any, size: Any = None) -> Any:
    """Paddle's `view` refuses a tensor with no axes; its `reshape` shares memory just as well."""
    return input.reshape(shape_of(sizes, size))


@op
def reshape_as(input: Any, other: Any) -> Any:
    return input.reshape(other.shape)


@op
def squeeze(input: Any, dim: Any = None, *more: Any) -> Any:
    dims = range(input.ndim) if dim is None else ntuple(dim, 1) + more
    gone = {axis % input.ndim for axis in dims if input.ndim and input.shape[axis] == 1}
    return input.squeeze(sorted(gone)) if gone else input.reshape(input.shape)


@op
def unsqueeze(input: Any, dim: Any) -> Any:
    return input.unsqueeze(int(dim))


@op
def unflatten(input: Any, dim: Any, sizes: Any) -> Any:
    dim %= input.ndim
    return input.reshape([*input.shape[:dim], *sizes, *input.shape[dim + 1 :]])


@op
def transpose(input: Any, dim0: Any, dim1: Any) -> Any:
    """Swap two axes; Paddle's function takes a whole permutation."""
    order = list(range(input.ndim))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return paddle.transpose(input, order)


swapaxes = op(transpose, "swapaxes")
swapdims = op(transpose, "swapdims")


@op
def movedim(input: Any, source: Any, destination: Any) -> Any:
    return paddle.moveaxis(input, list(ntuple(source, 1)), list(ntuple(destination, 1)))


moveaxis = op(movedim, "moveaxis")


@op
def flip(input: Any, *axes: Any, dims: Any = None) -> Any:
    return widened(paddle.flip, input, shape_of(axes, None if dims is None else ntuple(dims, 1)))


@op
def fliplr(input: Any) -> Any:
    return flip(input, 1)


@op
def flipud(input: Any) -> Any:
    return flip(input, 0)


@op
def roll(input: Any, shifts: Any, dims: Any = None) -> Any:
    return widened(paddle.roll, input, list(ntuple(shifts, 1)), None if dims is None else list(ntuple(dims, 1)))


@op
def rot90(input: Any, k: Any = 1, dims: Any = (0, 1)) -> Any:
    return widened(paddle.rot90, input, k, list(dims))


@op
def tile(input: Any, *sizes: Any, dims: Any = None) -> Any:
    return widened(paddle.tile, input, shape_of(sizes, dims))


@op
def repeat_interleave(input: Any, repeats: Any = None, dim: Any = None, *, output_size: Any = None) -> Any:
    input, repeats = (paddle.arange(len(input)), input) if repeats is None else (input, repeats)
    input, dim = (input.flatten(), 0) if dim is None else (input, dim)
    return index_select(input, dim, paddle.to_tensor(np.repeat(np.arange(input.shape[dim]), np.array(repeats))))


@op
def tril(input: Any, diagonal: Any = 0) -> Any:
    return widened(paddle.tril, input, int(diagonal))


@op
def triu(input: Any, diagonal: Any = 0) -> Any:
    return widened(paddle.triu, input, int(diagonal))


@op
def diag(input: Any, diagonal: Any = 0) -> Any:
    return widened(paddle.diag, input, diagonal)


@op
def diagonal(input: Any, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Any:
    return paddle.diagonal(input, offset, dim1, dim2)


@op
def unfold(input: Any, dimension: Any, size: Any, step: Any) -> Any:
    """Sliding windows along one axis, as a new last axis."""
    dimension %= input.ndim
    starts = np.arange(0, input.shape[dimension] - size + 1, step)
    cells = index_select(input, dimension, paddle.to_tensor((starts[:, None] + np.arange(size)).ravel()))
    return movedim(unflatten(cells, dimension, (len(starts), size)), dimension + 1, -1)


def meshgrid(*tensors: Any, indexing: str = "ij") -> Any:
    tensors = tuple(x.flatten() for x in (tensors[0] if isinstance(tensors[0], (tuple, list)) else tensors))
    if indexing == "xy" and len(tensors) > 1:
        second, first, *rest = paddle.meshgrid(tensors[1], tensors[0], *tensors[2:])
        return (first, second, *rest)
    return tuple(paddle.meshgrid(*tensors))


def broadcast_tensors(*tensors: Any) -> Any:
    shape = np.broadcast_shapes(*(tuple(x.shape) for x in tensors))
    return tuple(x.expand(shape) for x in tensors)


@op
def nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    positions = paddle.nonzero(cast(input, "bool"))
    return unbind(positions, 1) if as_tuple else positions


@op
def masked_select(input: Any, mask: Any) -> Any:
    return widened(paddle.masked_select, *broadcast_tensors(input, cast(mask, "bool")))


@op
def masked_scatter(input: Any, mask: Any, source: Any) -> Any:
    input, mask = broadcast_tensors(input, cast(mask, "bool"))
    positions = (paddle.cumsum(mask.flatten().astype("int64")) - 1).clip(0)
    return paddle.where(mask, index_select(source.flatten(), 0, positions).reshape(input.shape), input)


@op
def index_select(input: Any, dim: Any, index: Any) -> Any:
    return widened(paddle.index_select, input, index.flatten(), dim % input.ndim)


@op
def take(input: Any, index: Any) -> Any:
    return input.flatten()[index]


def _flat_positions(input: Any, dim: Any, index: Any) -> Any:
    """Where in the flattened `input` each element of `index` points."""
    dim, positions = dim % input.ndim, paddle.zeros(index.shape, "int64")
    if 0 not in index.shape and not bool(((index >= 0) & (index < input.shape[dim])).all()):
        raise IndexError(f"an index is out of bounds for axis {dim} of size {input.shape[dim]}")
    for axis, size in enumerate(index.shape):
        own = paddle.arange(size).reshape([size] + [1] * (index.ndim - axis - 1))
        positions = positions * input.shape[axis] + (index.astype("int64") if axis == dim else own)
    return positions.flatten()


@op
def gather(input: Any, dim: Any, index: Any, *, sparse_grad: bool = False) -> Any:
    """Pick one element for each of `index`. Paddle's `gather` picks whole slices."""
    return index_select(input.flatten(), 0, _flat_positions(input, dim, index)).reshape(index.shape)


@op
def take_along_dim(input: Any, indices: Any, dim: Any = None) -> Any:
    if dim is None:
        return take(input, indices.flatten())
    return widened(paddle.take_along_axis, input, indices, dim)


def _scattered(input: Any, dim: Any, index: Any, src: Any, reduce: Any, include_self: bool = True) -> Any:
    if 0 in index.shape:
        return input.clone()
    if not isinstance(src, paddle.Tensor) or not src.ndim:
        src = paddle.full(index.shape, float(src) if category(input.dtype) == 2 else int(src), input.dtype)
    values = src[tuple(slice(size) for size in index.shape)].flatten()
    positions = _flat_positions(input, dim, index)

    def put(flat: Any) -> Any:
        return paddle.put_along_axis(flat, positions, values.astype(flat.dtype), 0, reduce, include_self, False)

    return widened(put, input.flatten()).reshape(input.shape)


@op
def scatter(input: Any, dim: Any, index: Any, src: Any = None, *, value: Any = None, reduce: Any = None) -> Any:
    """Write one element for each of `index`. Paddle's `scatter` writes whole rows."""
    return _scattered(input, dim, index, value if src is None else src, reduce or "assign")


@op
def scatter_add(input: Any, dim: Any, index: Any, src: Any) -> Any:
    return _scattered(input, dim, index, src, "add")


@op
def scatter_reduce(input: Any, dim: Any, index: Any, src: Any, reduce: Any, *, include_self: bool = True) -> Any:
    return _scattered(input, dim, index, src, {"sum": "add", "prod": "mul"}.get(reduce, reduce), include_self)


def _slices(index: Any, dim: Any, shape: Any) -> Any:
    """An index of whole slices as one of single elements."""
    dim, index = dim % len(shape), index.flatten()
    return index.reshape([-1] + [1] * (len(shape) - dim - 1)).expand([*shape[:dim], len(index), *shape[dim + 1 :]])


@op
def index_add(input: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1) -> Any:
    return scatter_add(input, dim, _slices(index, dim, input.shape), source * alpha)


@op
def index_copy(input: Any, dim: Any, index: Any, source: Any) -> Any:
    return scatter(input, dim, _slices(index, dim, input.shape), source)


@op
def index_fill(input: Any, dim: Any, index: Any, value: Any) -> Any:
    return scatter(input, dim, _slices(index, dim, input.shape), value)


tril_ = in_place(tril)
triu_ = in_place(triu)
scatter_ = in_place(scatter)
scatter_add_ = in_place(scatter_add)
scatter_reduce_ = in_place(scatter_reduce)
index_add_ = in_place(index_add)
index_copy_ = in_place(index_copy)
index_fill_ = in_place(index_fill)
masked_scatter_ = in_place(masked_scatter)
