"""Writing parts of a tensor. ONNX changes nothing in place, so each gives a new one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import END, Int, OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.promotion import widened
from convkit.routes.torch_onnx.rules import rule
from convkit.routes.torch_onnx.rules.indexing import Selection, addresses, diagonal, from_front, slice_
from convkit.routes.torch_onnx.rules.shapes import movedim

_X = tensor(4, 3, 5)
_TWICE = literal([2, 0, 2], "int64")
_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


@rule("aten.slice_scatter.default", examples=[call(_X, tensor(4, 3, 2), 2, 1, 5, 2)])
def slice_scatter(
    g: OnnxBuilder,
    x: Value,
    source: Value,
    axis: int = 0,
    start: Int | None = None,
    end: Int | None = None,
    step: Int = 1,
) -> Value:
    """x after `x[start:end:step] = source` along one axis."""
    source = g.cast(source, x.dtype)
    if start in (None, 0) and end in (None, END) and step == 1:
        return source
    positions = slice_(g, g.arange(g.size(x, axis)), 0, start, end, step)
    written = g.ScatterND(g.swap(x, 0, axis), g.unsqueeze(positions, 1), g.swap(source, 0, axis))
    return g.swap(written, 0, axis)


@rule("aten.select_scatter.default", examples=[call(_X, tensor(4, 5), 1, -1)])
def select_scatter(g: OnnxBuilder, x: Value, source: Value, axis: int, index: Int) -> Value:
    """x after one position along an axis is replaced."""
    positions = g.positions(x, axis)
    return g.Where(g.Equal(positions, g.Gather(positions, index)), g.unsqueeze(g.cast(source, x.dtype), axis), x)


@rule("aten.put.default", examples=[call(_X, literal([7, -1], "int64"), tensor(2)), call(_X, _TWICE, tensor(3), True)])
def put(g: OnnxBuilder, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    """Write, or add, at positions in the flattened tensor."""
    written = scatter(g, g.flatten(x), 0, g.flatten(index), g.flatten(source), reduce="add" if accumulate else None)
    return g.reshape_like(written, x)


@rule("aten.diagonal_scatter.default", examples=[call(_X, tensor(3, 4), 1, 0, 2)])
def diagonal_scatter(
    g: OnnxBuilder, x: Value, source: Value, offset: int = 0, first: int = 0, second: int = 1
) -> Value:
    """x with a diagonal replaced. The diagonal of a tensor of positions says where to write."""
    places = g.reshape_like(g.arange(g.mul(*g.sizes(x))), x)
    return put(g, x, diagonal(g, places, offset, first, second), source)


@rule("aten.diag_embed.default", examples=[call(_X), call(tensor(2, 3), -1, 2, 0)])
def diag_embed(g: OnnxBuilder, x: Value, offset: int = 0, first: int = -2, second: int = -1) -> Value:
    """Matrices of zeros with the last axis as a diagonal. Each element's row is kept where its column fits."""
    rank, rows = x.rank + 1, g.arange(g.add(g.size(x, -1), abs(offset)))
    gap = g.full([*g.sizes(x)[:-1], abs(offset)], 0, x.dtype)
    padded = g.concat([x, gap] if offset > 0 else [gap, x], -1) if offset else x
    on_diagonal = g.Equal(g.Sub(rows, g.unsqueeze(rows, 1)), g.cast(offset, np.int64))
    square = g.Where(on_diagonal, g.unsqueeze(padded, x.rank), g.cast(0, x.dtype))
    return movedim(g, square, [-2, -1], [first % rank, second % rank])


@rule("aten.as_strided_scatter.default", examples=[call(_X, tensor(2, 3), [2, 3], [7, 2])])
def as_strided_scatter(
    g: OnnxBuilder, x: Value, source: Value, sizes: Sequence[Int], strides: Sequence[Int], offset: Int | None = None
) -> Value:
    """x after a write through a strided view of its memory."""
    return put(g, x, addresses(g, sizes, strides, offset), source)


@rule(
    "aten.index_put.default",
    "aten._unsafe_index_put.default",
    examples=[
        call(_X, [None, literal([2, 0], "int64")], tensor(2, 5)),
        call(_X, [_TWICE, None, literal([-1], "int64")], tensor(3, 3), True),
        call(_X, [tensor(4, 3, dtype="bool")], tensor()),
        call(_X, [literal([1, 0, 0, 1], "bool")], tensor(2, 3, 5)),
    ],
)
def index_put(
    g: OnnxBuilder, x: Value, selectors: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    """x after `x[a, :, b] = values`. With `accumulate` they are added, once for each mention.

    One value under one mask is a Where, which needs no list of positions.
    """
    values = g.cast(values, x.dtype)
    (place, mask), *others = ((place, item) for place, item in enumerate(selectors) if item is not None)
    if not others and mask.dtype == bool and all(dim == 1 for dim in values.shape):
        value = g.reshape(values, [])
        mask = g.unsqueeze(mask, list(range(mask.rank, x.rank - place)))
        return g.Where(mask, g.Add(x, value) if accumulate else value, x)
    selection = Selection.of(g, x, selectors)
    front, coordinates = g.transpose(x, selection.order), selection.coordinates(g)
    placement, sizes, picked = selection.placement(), g.sizes(front), len(selection.by_axis)
    values = g.squeeze(values, list(range(values.rank - len(placement))))
    values = g.unsqueeze(values, list(range(len(placement) - values.rank)))
    values = g.expand(
        g.transpose(values, np.argsort(placement).tolist()), [*g.sizes(coordinates)[:-1], *sizes[picked:]]
    )
    if accumulate:  # onnxruntime's ScatterND adds from several threads at once, and loses repeated positions
        places = g.cast(0, np.int64)
        for column, size in enumerate(sizes[:picked]):
            places = g.Add(g.Mul(places, size), from_front(g, g.Gather(coordinates, column, axis=-1), size))
        places, width = g.flatten(places), g.mul(*sizes[picked:])
        rows = g.reshape(front, [g.mul(*sizes[:picked]), width])
        written = g.reshape_like(index_add(g, rows, 0, places, g.reshape(values, [g.size(places, 0), width])), front)
    else:
        written = g.ScatterND(front, coordinates, values)
    return g.transpose(written, np.argsort(selection.order).tolist())


@rule(
    "aten.scatter.src",
    "aten.scatter.value",
    "aten.scatter.reduce",
    "aten.scatter.value_reduce",
    examples=[
        call(tensor(3, 4), 1, literal([[3, 0], [1, 2]], "int64"), tensor(3, 3)),
        call(tensor(4), 0, _TWICE, 2.0, reduce="multiply").of("aten.scatter.value_reduce"),
    ],
)
def scatter(g: OnnxBuilder, x: Value, axis: int, index: Value, source: Any, *, reduce: str | None = None) -> Value:
    """Write one element for each entry of `index`: the inverse of `gather`.

    torch lets the source be larger than the index, and ScatterElements does not, so it is cut.
    """
    return scatter_reduce(g, x, axis, index, source, reduce)


@rule("aten.scatter_add.default", examples=[call(tensor(4), 0, _TWICE, tensor(3))])
def scatter_add(g: OnnxBuilder, x: Value, axis: int, index: Value, source: Value) -> Value:
    """Add one element for each entry of `index`. ScatterElements can add from opset 16."""
    return scatter_reduce(g, x, axis, index, source, "sum")


@rule(
    "aten.scatter_reduce.two",
    examples=[
        call(tensor(4), 0, _TWICE, tensor(3), "mean"),
        call(tensor(4), 0, _TWICE, tensor(3), "prod", include_self=False),
        call(tensor(4), 0, _TWICE, literal([1, 2, math.nan]), "amax", include_self=False),
    ],
)
def scatter_reduce(
    g: OnnxBuilder, x: Value, axis: int, index: Value, source: Any, reduce: str | None, *, include_self: bool = True
) -> Value:
    """Combine the elements that are sent to one place.

    ONNX has no mean, so a sum is divided by a count. It always includes the old value, so to leave
    that out, the places that are hit are first reset: to 0, to 1, or for an extreme to one of the new values.
    """
    if 0 in index.shape:
        return x
    data, index = (item if item.rank else g.flatten(item) for item in (x, g.cast(index, np.int64)))
    source = g.cast(source, x.dtype)
    others = [each for each in range(index.rank) if each != axis % index.rank]
    sized = [item for item in (data, source) if item.rank]
    fits = all(index.shape[each] == item.shape[each] is not None for item in sized for each in others)
    is_fixed = all(isinstance(dim, int) for dim in index.shape)
    if others and not is_fixed and not (fits and source.shape in ((), index.shape)):
        # torch checks no size of an empty index, so such a one is cut to nothing on every axis.
        count = g.mul(*g.sizes(index))
        index = g.Slice(index, [0] * index.rank, g.ints([count] * index.rank))
    for each in range(source.rank):
        if source.shape[each] is None or source.shape[each] != index.shape[each]:
            source = g.slice(source, each, 0, g.size(index, each))
    source = source if source.rank else g.full_like(index, source, x.dtype)

    def write(into: Value, what: Any, how: str | None) -> Value:
        what = what if isinstance(what, Value) else g.full_like(index, what, into.dtype)
        return g.ScatterElements(into, index, what, axis=axis, reduction=how)

    if reduce is None:
        result = write(data, source, None)
    else:
        how = _REDUCTIONS[reduce]
        data, source = (g.cast(item, np.int32) if x.dtype == bool else widened(g, item) for item in (data, source))
        if not include_self:
            data = write(data, {"add": 0, "mul": 1}.get(how, source), None)
        result = write(data, source, how)
        if reduce == "mean":
            count = g.most(write(g.full_like(data, int(include_self)), 1, "add"), 1)
            result = g.Div(result if is_float(x.dtype) else g.Sub(result, g.Mod(result, count)), count)
        if how in ("max", "min") and is_float(x.dtype):
            holes = write(g.cast(g.IsNaN(data), np.int32), g.cast(g.IsNaN(source), np.int32), how="max")
            result = g.Where(g.Greater(holes, 0), math.nan, result)
    return g.cast(result if x.rank else g.reshape(result, []), x.dtype)


@rule("aten.index_reduce.default", examples=[call(_X, 1, _TWICE, _X, "mean", include_self=False)])
def index_reduce(
    g: OnnxBuilder, x: Value, axis: int, index: Value, source: Value, reduce: str | None, *, include_self: bool = True
) -> Value:
    """Combine whole slices into the places that a list names: a scatter with that list in every row."""
    source = source if source.rank == max(x.rank, 1) else g.unsqueeze(source, axis if x.rank else 0)
    column = g.unsqueeze(g.flatten(index), list(range(1, source.rank - axis % source.rank)))
    return scatter_reduce(g, x, axis, g.full_like(source, column, np.int64), source, reduce, include_self=include_self)


@rule("aten.index_add.default", examples=[call(_X, 1, _TWICE, _X, alpha=2)])
def index_add(g: OnnxBuilder, x: Value, axis: int, index: Value, source: Value, *, alpha: Any = 1) -> Value:
    """Add whole slices at the places that a list names, which may repeat."""
    return index_reduce(g, x, axis, index, source if alpha == 1 else g.Mul(source, g.cast(alpha, source.dtype)), "sum")


@rule("aten.index_copy.default", examples=[call(_X, 1, literal([2, 0], "int64"), tensor(4, 2, 5))])
def index_copy(g: OnnxBuilder, x: Value, axis: int, index: Value, source: Value) -> Value:
    """Replace whole slices at the places that a list names."""
    return index_reduce(g, x, axis, index, source, None)


@rule("aten.index_fill.int_Scalar", "aten.index_fill.int_Tensor", examples=[call(_X, 1, _TWICE, 9.0)])
def index_fill(g: OnnxBuilder, x: Value, axis: int, index: Value, fill: Any) -> Value:
    """Fill whole slices with one value."""
    rank = max(x.rank, 1)
    size = g.most(g.size(x, axis), 1) if x.rank else 1  # torch takes any index into an empty tensor
    hit = scatter(g, g.full([size], False, bool), 0, g.flatten(index), True)
    hit = g.unsqueeze(hit, list(range(1, rank - axis % rank))) if x.rank else g.squeeze(hit, 0)
    return g.Where(hit, g.cast(fill, x.dtype), x)


@rule("aten.masked_scatter.default", examples=[call(tensor(3, 4), tensor(4, dtype="bool"), tensor(12))])
def masked_scatter(g: OnnxBuilder, x: Value, mask: Value, source: Value) -> Value:
    """Fill the places under a mask with the source's elements, one after another."""
    x = g.expand(x, g.sizes(mask))
    places = g.flatten(g.NonZero(g.flatten(g.full_like(x, mask, bool))))
    return put(g, x, places, source)


@rule("convkit.positions.default", examples=[call(tensor(2, 3))])
def positions(g: OnnxBuilder, x: Value) -> Value:
    """Each element's place in the flat tensor. A view of these tells where a write through that view goes."""
    sizes = g.sizes(x)[: g.result.rank]  # a complex tensor's pairs are one element
    return g.reshape(g.arange(g.mul(*sizes)), sizes)


@rule("convkit.put_at.default", examples=[call(tensor(2, 3), literal([[4, 0]], "int64"), tensor(1, 2))])
def put_at(g: OnnxBuilder, x: Value, places: Value, values: Value) -> Value:
    """`x` after a write through a view that has no scatter of its own, such as `unfold` or `diagonal`."""
    if x.kind == "complex":
        places = g.Add(g.Mul(g.unsqueeze(places, places.rank), 2), g.arange(2))
    return g.reshape_like(g.ScatterElements(g.flatten(x), g.flatten(places), g.flatten(values)), x)
