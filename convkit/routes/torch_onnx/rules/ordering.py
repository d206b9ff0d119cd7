"""Sorting, and the ops that follow from an order: medians, searches, distinct values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.promotion import promoted, widened
from convkit.routes.torch_onnx.rules import formulas, rule
from convkit.routes.torch_onnx.rules.reductions import position
from convkit.routes.torch_onnx.rules.scattering import scatter
from convkit.system.errors import Unsupported

_X = tensor(2, 3, 5)
_HOLES = literal([[2, math.nan, math.inf, 2, -1], [3, 1, 1, 3, 0]])
_REPEATS = literal([[2, 2, 5], [5, 1, 2]], "int64")


@rule("aten.topk.default", examples=[call(_X, 2), call(_X, 2, 1, False)])
def topk(
    g: OnnxBuilder, x: Value, count: Int, axis: int = -1, largest: bool = True, ordered: bool = True
) -> list[Value]:
    """The largest or smallest elements and their positions, always in order. NaN counts as the largest.

    Among equal elements ONNX takes the first, and torch promises nothing.
    """
    if not x.rank:
        return [x, g.constant(0, np.int64)]
    return list(g.TopK(x, [count], axis=axis % x.rank, largest=int(largest)))


@rule("aten.sort.default", "aten.sort.stable", examples=[call(_HOLES), call(_HOLES, 1, True)])
def sort(
    g: OnnxBuilder, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Value]:
    """The elements in order, and where each came from: a TopK of all of them, which is always stable."""
    found = topk(g, x, g.size(x, dim) if x.rank else 1, dim, descending)
    for value in found:
        value.dims = x.dims
    return found


@rule("aten.argsort.default", "aten.argsort.stable", examples=[call(_X, 1)])
def argsort(g: OnnxBuilder, x: Value, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Value:
    """The positions that would put an axis in order."""
    return sort(g, x, dim, descending)[1]


def _picked(g: OnnxBuilder, x: Value, places: Value, axis: int, keepdim: bool) -> list[Value]:
    found = [g.GatherElements(x, places, axis=axis), places]
    return found if keepdim else [g.squeeze(value, axis) for value in found]


@rule("aten.kthvalue.default", examples=[call(_X, 2), call(_X, 3, 1, True)])
def kthvalue(g: OnnxBuilder, x: Value, k: Int, axis: int = -1, keepdim: bool = False) -> list[Value]:
    """The k-th smallest element, counted from 1, and its position."""
    found = topk(g, x, k, axis, largest=False)
    return [g.Gather(value, [-1] if keepdim else -1, axis=axis) for value in found] if x.rank else found


def _median(g: OnnxBuilder, x: Value, axis: int | None, keepdim: bool, skip_nan: bool) -> list[Value]:
    if not x.rank:
        return [x, g.constant(0, np.int64)]
    if axis is None:
        x = g.flatten(x)
        if is_float(x.dtype) and not (isinstance(x.shape[0], int) and x.shape[0]):  # of nothing it is NaN
            x = g.concat([x, g.full([g.most(g.sub(1, g.size(x, 0)), 0)], math.nan, x.dtype)], 0)
        return _median(g, x, 0, False, skip_nan)
    holes = formulas.is_nan(g, x)
    middle = g.Div(g.most(g.Sub(formulas.count_of(g, g.Not(holes), [axis], True), 1), 0), 2)
    places = g.GatherElements(argsort(g, x, axis), middle, axis=axis)
    if not skip_nan and is_float(x.dtype):
        places = g.Where(formulas.any_of(g, holes, [axis], True), position(g, "ArgMax", x, axis, True), places)
    return _picked(g, x, places, axis, keepdim)


@rule("aten.median.dim", "aten.median.default", examples=[call(_HOLES, 1), call(_X).of("aten.median.default")])
def median(g: OnnxBuilder, x: Value, axis: int | None = None, keepdim: bool = False) -> list[Value]:
    """The middle element. Of two in the middle torch takes the lower, where NumPy takes their mean."""
    return _median(g, x, axis, keepdim, skip_nan=False)


@rule("aten.nanmedian.dim", "aten.nanmedian.default", examples=[call(_HOLES, 1)])
def nanmedian(g: OnnxBuilder, x: Value, axis: int | None = None, keepdim: bool = False) -> list[Value]:
    """The middle one of the elements that are not NaN."""
    return _median(g, x, axis, keepdim, skip_nan=True)


def _quantile(
    g: OnnxBuilder, x: Value, shares: Any, axis: int | None, keepdim: bool, how: str, skip_nan: bool
) -> Value:
    rows = g.flatten(x) if axis is None or not x.rank else g.move(x, axis, -1)
    shares, holes = g.cast(shares, x.dtype), g.IsNaN(rows)
    last = g.cast(g.most(g.Sub(formulas.count_of(g, g.Not(holes), [-1], True), 1), 0), x.dtype)
    rank = g.Mul(last, g.flatten(shares))
    ordered = sort(g, rows)[0]

    def at(rounding: str) -> Value:
        return g.GatherElements(ordered, g.cast(g.op(rounding, rank), np.int64), axis=-1)

    if how in ("linear", "midpoint"):
        weight = g.Sub(rank, g.Floor(rank)) if how == "linear" else 0.5
        found = g.Add(at("Floor"), g.Mul(g.Sub(at("Ceil"), at("Floor")), weight))
    else:
        found = at({"lower": "Floor", "higher": "Ceil", "nearest": "Round"}[how])
    found = found if skip_nan else g.Where(formulas.any_of(g, holes, [-1], True), math.nan, found)
    found = g.move(found, -1, 0) if shares.rank else g.squeeze(found, -1)
    kept = range(x.rank) if axis is None or not x.rank else [axis % x.rank]
    return g.unsqueeze(found, [shares.rank + each for each in kept]) if keepdim else found


@rule(
    "aten.quantile.scalar", "aten.quantile.default", examples=[call(_X, 0.3, 2), call(_X, 0.5, interpolation="higher")]
)
def quantile(
    g: OnnxBuilder,
    x: Value,
    shares: Any,
    axis: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Value:
    """The value below which a share of the elements lies, read between the two nearest in sorted order."""
    return _quantile(g, x, shares, axis, keepdim, interpolation, skip_nan=False)


@rule("aten.nanquantile.scalar", "aten.nanquantile.default", examples=[call(_HOLES, 0.3, 1)])
def nanquantile(
    g: OnnxBuilder,
    x: Value,
    shares: Any,
    axis: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Value:
    """A quantile of the elements that are not NaN."""
    return _quantile(g, x, shares, axis, keepdim, interpolation, skip_nan=True)


@rule("aten.mode.default", examples=[call(_REPEATS), call(_X, 1, True)])
def mode(g: OnnxBuilder, x: Value, axis: int = -1, keepdim: bool = False) -> list[Value]:
    """The smallest of the most frequent values, and its last position: the end of the longest sorted run."""
    if not x.rank:
        return [x, g.constant(0, np.int64)]
    ordered, origins = sort(g, x, axis)
    steps = g.positions(x, axis)
    before = g.Gather(ordered, g.most(g.Sub(g.flatten(steps), 1), 0), axis=axis)
    starts = g.running(g.Mul(g.cast(g.Not(g.Equal(ordered, before)), np.int64), steps), axis, g.most)
    longest = g.ArgMax(g.Sub(steps, starts), axis=axis, keepdims=1)
    return _picked(g, x, g.GatherElements(origins, longest, axis=axis), axis, keepdim)


@rule(
    "aten.searchsorted.Tensor",
    "aten.searchsorted.Scalar",
    examples=[call(literal([1, 2, 2, 5]), literal([[0, 2], [9, math.nan]]), right=flag) for flag in (False, True)],
)
def searchsorted(
    g: OnnxBuilder,
    ordered: Value,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """Where each value would go in a sorted row. All are bisected at once, in log2(n) rounds."""
    ordered, x = promoted(g, ordered if sorter is None else g.GatherElements(ordered, sorter, axis=-1), x)
    length = g.size(ordered, -1)

    def halve(_: Any, low: Value, high: Value) -> list[Value]:
        middle = g.Div(g.Add(low, high), 2)
        probe = g.op(
            "Gather" if ordered.rank == 1 else "GatherElements", ordered, g.least(middle, g.sub(length, 1)), axis=-1
        )
        passed = g.Greater(probe, x) if right or side == "right" else g.at_least(probe, x)
        onward = g.And(g.Not(passed), g.Less(low, high))
        return [g.Where(onward, g.Add(middle, 1), low), g.Where(onward, high, middle)]

    bounds = [g.full_like(x, 0, np.int64), g.full_like(x, length, np.int64)]
    if isinstance(length, int):
        for _ in range(length.bit_length()):
            bounds = halve(None, *bounds)
    else:
        bounds = g.loop(None, bounds, halve, lambda low, high: formulas.any_of(g, g.Less(low, high), None))
    return g.cast(bounds[0], g.result.dtype)


@rule("aten.bucketize.Tensor", "aten.bucketize.Scalar", examples=[call(_X, literal([-1, 0, 1]))])
def bucketize(g: OnnxBuilder, x: Any, edges: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    """The bucket that each value falls in: `searchsorted` with its arguments exchanged."""
    return searchsorted(g, edges, x, right=right)


def _runs(g: OnnxBuilder, x: Value, axis: int) -> list[Value]:
    """The first slice of each run of equal ones, the run that each slice is in, and the runs' lengths."""
    length = g.size(x, axis)
    steps = g.arange(length)
    differs = g.Not(g.Equal(x, g.Gather(x, g.most(g.Sub(steps, 1), 0), axis=axis)))
    others = [each for each in range(x.rank) if each != axis % x.rank]
    fresh = g.Or(formulas.any_of(g, differs, others), g.Equal(steps, 0))
    starts = g.flatten(g.NonZero(fresh))
    ends = g.slice(g.concat([starts, g.ints([length])], 0), 0, 1)
    return [g.Gather(x, starts, axis=axis), g.Sub(g.CumSum(g.cast(fresh, np.int64), 0), 1), g.Sub(ends, starts)]


def _asked(g: OnnxBuilder, found: list[Value]) -> list[Any]:
    """torch gives an empty tensor for each result that was not asked for."""
    return [np.zeros(0, v.dtype) if v.dims == (0,) else got for got, v in zip(found, g.node.outputs, strict=False)]


@rule("aten.unique_consecutive.default", examples=[call(_REPEATS, True, True), call(_REPEATS, True, True, 1)])
def unique_consecutive(
    g: OnnxBuilder, x: Value, return_inverse: bool = False, return_counts: bool = False, axis: int | None = None
) -> list[Any]:
    """Collapse each run of equal neighbours into one."""
    if axis is not None and x.rank:
        return _asked(g, _runs(g, x, axis))
    values, inverse, counts = _runs(g, g.flatten(x), 0)
    return _asked(g, [values, g.reshape_like(inverse, x), counts])


@rule("aten._unique2.default", "aten._unique.default", examples=[call(_REPEATS, True, True, True)])
def unique(
    g: OnnxBuilder, x: Value, ordered: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[Any]:
    """The distinct values in order. ONNX's Unique cannot order NaN, so this sorts and collapses the runs."""
    values, origins = sort(g, g.flatten(x))
    values, runs, counts = _runs(g, values, 0)
    return _asked(g, [values, g.reshape_like(scatter(g, runs, 0, origins, runs), x), counts])


@rule("aten.unique_dim.default", examples=[call(literal([[2, 1], [1, 5], [2, 1]]), 0, True, True, True)])
def unique_slices(
    g: OnnxBuilder, x: Value, axis: int, ordered: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[Any]:
    """The distinct slices along an axis, in dictionary order: a stable sort by each column, last first."""
    x = x if x.rank else g.flatten(x)
    front = g.move(x, axis, 0)
    length, *rest = g.sizes(front)
    rows = g.reshape(front, [length, g.mul(*rest)])

    def by_column(step: Value, order: Value) -> list[Value]:
        return [g.Gather(order, argsort(g, g.Gather(g.Gather(rows, g.Sub(-1, step), axis=1), order)))]

    (origins,) = g.loop(g.mul(*rest), [g.arange(length)], by_column)
    values, runs, counts = _runs(g, g.Gather(x, origins, axis=axis), axis)
    return _asked(g, [values, scatter(g, runs, 0, origins, runs), counts])


@rule("aten.bincount.default", examples=[call(indices(9, below=4)), call(indices(9, below=4), tensor(9), 6)])
def bincount(g: OnnxBuilder, x: Value, weights: Value | None = None, minlength: Int = 0) -> Value:
    """How often each number from 0 up occurs, or the sum of its weights."""
    x = g.cast(x, np.int64)
    size = g.reduce("ReduceMax", g.concat([g.Add(x, 1), g.ints([minlength])], 0), None)
    return scatter(g, g.full([size], 0, g.result.dtype), 0, x, weights or 1, reduce="add")


@rule("aten.histc.default", examples=[call(_X, 4), call(_X, 3, -1, 1)])
def histc(g: OnnxBuilder, x: Value, bins: int = 100, low: Any = 0, high: Any = 0) -> Value:
    """Count the elements in equal bins. If the two limits are equal, the data's own range is used."""
    if isinstance(low, Value) or isinstance(high, Value):
        raise Unsupported("limits that are computed at run time")
    x = g.flatten(widened(g, x) if is_float(x.dtype) else g.cast(x, np.float64))
    if low == high:
        low, high = (g.reduce(op, x, None) for op in ("ReduceMin", "ReduceMax"))
        margin = g.cast(g.Equal(low, high), x.dtype)
        low, high = g.Sub(low, margin), g.Add(high, margin)
    low, high = g.cast(low, x.dtype), g.cast(high, x.dtype)
    inside = g.And(g.at_least(x, low), g.at_least(high, x))
    places = g.cast(g.Where(inside, g.Div(g.Mul(g.Sub(x, low), bins), g.Sub(high, low)), 0), np.int64)
    counts = scatter(g, g.full([bins], 0, np.int64), 0, g.least(places, bins - 1), inside, reduce="add")
    return g.cast(counts, g.result.dtype)
