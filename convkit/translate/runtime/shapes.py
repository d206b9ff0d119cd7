"""Joining, splitting, reshaping and indexing."""

import itertools
import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime.aliasing import viewing
from convkit.translate.runtime.base import (
    along,
    broadcast_tensors,
    ntuple,
    op,
    promote,
    shape_of,
    sizes_of,
    whole,
    widened,
)
from convkit.translate.runtime.elementwise import masked_fill

SERVES = ("torch", "torch.Tensor")


@op
def cat(tensors: Any, dim: Any = 0) -> Any:
    """Join along an axis. Tensors may differ in dtype, and an empty one of one axis joins anything."""
    tensors = promote(*tensors)
    return paddle.concat([x for x in tensors if x.shape != [0]] or tensors[:1], int(dim))


@op
def stack(tensors: Any, dim: Any = 0) -> Any:
    """Join along a new axis. Tensors may differ in dtype."""
    return paddle.concat([x.unsqueeze(dim) for x in promote(*tensors)], dim)


@op
def column_stack(tensors: Any) -> Any:
    """Join side by side, with each vector as a column."""
    return cat([x if x.ndim > 1 else x.reshape([math.prod(sizes_of(x)), 1]) for x in tensors], 1)


def _at_least(function: Any, tensors: Any) -> Any:
    """One result for a tensor, and a tuple for several, or for a list of any length."""
    if len(tensors) == 1 and paddle.is_tensor(tensors[0]):
        return function(tensors[0])
    return tuple(map(function, tensors[0] if len(tensors) == 1 else tensors))


def cartesian_prod(*tensors: Any) -> Any:
    """Every way to pick one element of each vector, a row for each."""
    return stack([x.flatten() for x in meshgrid(*tensors)], 1) if len(tensors) > 1 else tensors[0]


@op
def split(tensor: Any, split_size_or_sections: Any = None, dim: Any = 0, *, split_size: Any = None) -> Any:
    """Cut along an axis. A number is the size of each piece; in Paddle it is how many pieces. The pieces are views."""
    sizes = split_size if split_size_or_sections is None else split_size_or_sections
    length = sizes_of(tensor)[dim]
    if isinstance(sizes, (tuple, list)):
        bounds = [0, *itertools.accumulate(whole(size) for size in sizes)]
        if paddle.in_dynamic_mode() and bounds[-1] != length:
            raise RuntimeError(f"split sizes {sizes} do not add up to {length}")
    else:
        bounds = [*range(0, length or 1, int(sizes)), length]
    return tuple(along(tensor, dim, slice(start, end)) for start, end in itertools.pairwise(bounds))


@op
def chunk(input: Any, chunks: int, dim: Any = 0) -> Any:
    """Cut into at most this many pieces. The last piece may be smaller; Paddle's must all be equal."""
    if input.shape[dim] < 0:
        return tuple(paddle.chunk(input, chunks, dim))
    return split(input, math.ceil(sizes_of(input)[dim] / chunks) or 1, dim)


@op
def tensor_split(
    input: Any, indices_or_sections: Any = None, dim: Any = 0, *, indices: Any = None, sections: Any = None
) -> Any:
    """Cut at these indices, or into this many pieces whose sizes differ by one at most."""
    cuts = next(given for given in (indices_or_sections, indices, sections) if given is not None)
    cuts = cuts.tolist() if paddle.is_tensor(cuts) else cuts
    if isinstance(cuts, int):
        return split(input, [len(piece) for piece in np.array_split(range(sizes_of(input)[dim]), cuts)], dim)
    return tuple(along(input, dim, slice(start, end)) for start, end in itertools.pairwise([0, *cuts, None]))


@op
def unbind(input: Any, dim: Any = 0) -> Any:
    """The slices along one axis, without that axis, as views."""
    return tuple(along(input, dim, index) for index in range(sizes_of(input)[dim]))


@op
def narrow(input: Any, dim: Any, start: Any, length: Any) -> Any:
    """A view of `length` slices along one axis, from `start`."""
    start = whole(start)
    start += sizes_of(input)[dim] if isinstance(start, int) and start < 0 else 0
    return along(input, dim, slice(start, start + whole(length)))


@op
def view(input: Any, *sizes: Any, size: Any = None) -> Any:
    """The same memory in another shape.

    Paddle's `view` refuses a tensor with no axes; its `reshape` shares memory just as well.
    """
    return input.reshape(shape_of(sizes, size))


@op
def expand(input: Any, *sizes: Any, size: Any = None) -> Any:
    """Stretch the axes of size 1. A view, so changes in place reach both; Paddle's is a copy."""
    result = input.expand(shape_of(sizes, size))

    def strides() -> Any:
        own = [step * (length != 1) for length, step in zip(input.shape, input.strides, strict=True)]
        return [0] * (result.ndim - input.ndim) + own

    same = result.shape == input.shape and -1 not in result.shape
    return input.reshape(input.shape) if same else viewing(result, input, strides)


@op
def squeeze(input: Any, dim: Any = None, *more: Any) -> Any:
    """Drop axes of size 1: all of them, or those of the named axes that have that size."""
    dims = range(input.ndim) if dim is None else ntuple(dim, 1) + more
    if dim is not None and any(input.ndim and input.shape[axis] < 0 for axis in dims):
        return input.squeeze(list(dims))  # only the exported model will know the size
    gone = {axis % input.ndim for axis in dims if input.ndim and input.shape[axis] == 1}
    return input.squeeze(sorted(gone)) if gone else input.reshape(sizes_of(input))


@op
def unflatten(input: Any, dim: Any, sizes: Any) -> Any:
    """Split one axis into several."""
    dim %= input.ndim
    return input.reshape([*sizes_of(input)[:dim], *sizes, *sizes_of(input)[dim + 1 :]])


def _swapped(rank: int, dim0: Any, dim1: Any) -> Any:
    order = list(range(rank))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return order


@op
def transpose(input: Any, dim0: Any, dim1: Any) -> Any:
    """Swap two axes; Paddle's function takes a whole permutation."""
    return paddle.transpose(input, _swapped(input.ndim, dim0, dim1) if input.ndim else [])


@op
def adjoint(input: Any) -> Any:
    """The conjugate, with the last two axes swapped."""
    return transpose(paddle.conj(input) if input.is_complex() else input, -1, -2)


@op
def movedim(input: Any, source: Any, destination: Any) -> Any:
    """Move axes to new places; the others keep their order."""
    return paddle.moveaxis(input, list(ntuple(source, 1)), list(ntuple(destination, 1)))


@op
def flip(input: Any, *axes: Any, dims: Any = None) -> Any:
    """Reverse some axes, which may be named one by one."""
    return widened(paddle.flip, input, shape_of(axes, None if dims is None else ntuple(dims, 1)))


@op
def roll(input: Any, shifts: Any, dims: Any = None) -> Any:
    """Shift along axes, and wrap round. With no axis, the flattened tensor is shifted."""
    return widened(paddle.roll, input, list(ntuple(shifts, 1)), None if dims is None else list(ntuple(dims, 1)))


@op
def diag_embed(input: Any, offset: Any = 0, dim1: Any = -2, dim2: Any = -1) -> Any:
    """Matrices with the last axis on a diagonal. Paddle's has no gradient."""
    size = sizes_of(input)[-1] + abs(offset)
    blank = paddle.zeros([*sizes_of(input)[:-1], abs(offset)], input.dtype)
    rows = cat([input, blank] if offset > 0 else [blank, input], -1).unsqueeze(-1)
    matrices = masked_fill(rows, paddle.to_tensor(np.eye(size, k=offset) == 0), 0)
    return movedim(matrices, (-2, -1), (dim1, dim2)).contiguous()


@op
def as_strided(input: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    """A view of the same memory with other sizes and steps. The offset counts elements; Paddle's counts bytes."""
    offset = input.offset if storage_offset is None else storage_offset * input.element_size()
    result = paddle.as_strided(input, list(size), list(stride), offset)
    if result.stop_gradient or not input.is_contiguous():
        return result
    # Paddle's gradient counts an element once, however often it is viewed.
    first = (offset - input.offset) // input.element_size()
    copy = input.flatten()[paddle.to_tensor(first + np.tensordot(np.array(stride, int), np.indices(size), 1))]
    return viewing(copy, input, lambda: list(stride), offset)


def meshgrid(*tensors: Any, indexing: str = "ij") -> Any:
    """Each vector, repeated along the axes of the others. Paddle has no `xy` indexing."""
    tensors = tuple(tensors[0]) if isinstance(tensors[0], (tuple, list)) else tensors
    axes = [1, 0, *range(2, len(tensors))] if indexing == "xy" and len(tensors) > 1 else range(len(tensors))
    shapes = (
        [1] * axis + [math.prod(sizes_of(x))] + [1] * (len(axes) - axis - 1)
        for x, axis in zip(tensors, axes, strict=True)
    )
    return broadcast_tensors(*(x.reshape(shape) for x, shape in zip(tensors, shapes, strict=True)))


def broadcast_shapes(*shapes: Any) -> Any:
    """The shape to which these would all be stretched."""
    return paddle.Size(np.broadcast_shapes(*(shape if isinstance(shape, int) else tuple(shape) for shape in shapes)))
