"""Ops that sum up a tensor along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import DType, Value, is_float
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.promotion import as_result, widened, working
from convkit.routes.torch_onnx.rules import formulas, rule

Axes = int | Sequence[int] | None
_X = tensor(2, 3, 4)
_HOLES = literal([[1, math.nan, 3], [6, 5, 6]])
_MASK = tensor(3, 2, dtype="bool")


def listed(x: Value, axes: Axes) -> list[int]:
    """The axes to reduce. In torch no axes means all, and a 0-d tensor accepts axis 0."""
    given = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted(axis % x.rank for axis in given) if x.rank else []


def _count(g: OnnxBuilder, x: Value, axes: Sequence[int]) -> Int:
    return g.mul(*(g.size(x, axis) for axis in axes))


def average(g: OnnxBuilder, x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    """The mean. Of nothing it is NaN in torch and 0 from ReduceMean, so a size that may be 0 is divided by."""
    count = _count(g, x, axes)
    if isinstance(count, int) and count:
        return g.reduce("ReduceMean", x, axes, keepdim)
    return g.Div(g.reduce("ReduceSum", x, axes, keepdim), g.cast(count, x.dtype))


def extremum(g: OnnxBuilder, op: str, x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    """ReduceMax or ReduceMin, with NaN wherever one is met. onnxruntime's own pass over most of them."""
    found = g.reduce(op, x, axes, keepdim)
    return g.Where(formulas.any_of(g, g.IsNaN(x), axes, keepdim), math.nan, found) if is_float(x.dtype) else found


def position(g: OnnxBuilder, op: str, x: Value, axis: int, keepdim: bool) -> Value:
    """ArgMax or ArgMin: the first such position, or that of the first NaN."""
    if not x.rank:
        return g.constant(0, np.int64)
    axis %= x.rank
    found = g.op(op, x, axis=axis, keepdims=int(keepdim))
    if not is_float(x.dtype):
        return found
    holes = g.IsNaN(x)
    first = g.ArgMax(g.cast(holes, np.int32), axis=axis, keepdims=int(keepdim))
    return g.Where(formulas.any_of(g, holes, [axis], keepdim), first, found)


@rule("aten.sum.dim_IntList", "aten.sum.default", examples=[call(_X, [0, -1], True), call(_MASK, [0])])
def sum_(g: OnnxBuilder, x: Value, axes: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Value:
    """The sum over some axes, or over all if none is named. Booleans and small integers sum as int64.

    onnxruntime's ReduceSum rounds integers beyond 2^53, so theirs is the last of a running sum.
    """
    return g.reduce("ReduceSum", widened(g, *as_result(g, x)), listed(x, axes), keepdim)


@rule("aten.nansum.default", examples=[call(_HOLES, [1])])
def nansum(g: OnnxBuilder, x: Value, axes: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Value:
    """The sum, with NaN counted as zero."""
    return sum_(g, g.Where(g.IsNaN(x), 0, x) if is_float(x.dtype) else x, axes, keepdim)


@rule("aten.mean.dim", "aten.mean.default", examples=[call(_X, [-1], True), call(tensor(0)).of("aten.mean.default")])
def mean(g: OnnxBuilder, x: Value, axes: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Value:
    """The mean over some axes, or over all if none is named. The mean of nothing is NaN."""
    return average(g, working(g, x)[0], listed(x, axes), keepdim)


@rule("aten.prod.dim_int", "aten.prod.default", examples=[call(_X, 1), call(indices(40, low=3, below=9), 0)])
def prod(g: OnnxBuilder, x: Value, axes: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Value:
    """The product. Integers wrap around in torch and saturate in ReduceProd, so they are multiplied in pairs."""
    return g.reduce("ReduceProd", widened(g, *as_result(g, x)), listed(x, axes), keepdim)


@rule("aten.amax.default", "aten.max.default", examples=[call(_HOLES, [1]), call(_X).of("aten.max.default")])
def largest(g: OnnxBuilder, x: Value, axes: Axes = (), keepdim: bool = False) -> Value:
    """The largest element over some axes, or over all. One NaN makes it NaN, which ReduceMax does not promise."""
    return extremum(g, "ReduceMax", x, listed(x, axes), keepdim)


@rule("aten.amin.default", "aten.min.default", examples=[call(_HOLES, [1]), call(_X).of("aten.min.default")])
def smallest(g: OnnxBuilder, x: Value, axes: Axes = (), keepdim: bool = False) -> Value:
    """The smallest element over some axes, or over all. One NaN makes it NaN."""
    return extremum(g, "ReduceMin", x, listed(x, axes), keepdim)


@rule("aten.aminmax.default", examples=[call(_HOLES, dim=1)])
def both_ends(g: OnnxBuilder, x: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    """The smallest and the largest element."""
    return [smallest(g, x, dim, keepdim), largest(g, x, dim, keepdim)]


@rule("aten.max.dim", examples=[call(_HOLES, 1)])
def largest_and_where(g: OnnxBuilder, x: Value, axis: int, keepdim: bool = False) -> list[Value]:
    """The largest element along an axis, and its first position."""
    return [largest(g, x, axis, keepdim), position(g, "ArgMax", x, axis, keepdim)]


@rule("aten.min.dim", examples=[call(_HOLES, 1, True)])
def smallest_and_where(g: OnnxBuilder, x: Value, axis: int, keepdim: bool = False) -> list[Value]:
    """The smallest element along an axis, and its first position."""
    return [smallest(g, x, axis, keepdim), position(g, "ArgMin", x, axis, keepdim)]


def _arg(g: OnnxBuilder, op: str, x: Value, axis: int | None, keepdim: bool) -> Value:
    if axis is not None:
        return position(g, op, x, axis, keepdim)
    return g.unsqueeze(position(g, op, g.flatten(x), 0, False), list(range(x.rank * keepdim)))


@rule("aten.argmax.default", examples=[call(_HOLES, 1), call(_X)])
def argmax(g: OnnxBuilder, x: Value, axis: int | None = None, keepdim: bool = False) -> Value:
    """The first position of the largest element; with no axis, in the flattened tensor. NaN beats all."""
    return _arg(g, "ArgMax", x, axis, keepdim)


@rule("aten.argmin.default", examples=[call(_HOLES, 1), call(_X, None, True)])
def argmin(g: OnnxBuilder, x: Value, axis: int | None = None, keepdim: bool = False) -> Value:
    """The first position of the smallest element; with no axis, in the flattened tensor. NaN beats all."""
    return _arg(g, "ArgMin", x, axis, keepdim)


def _truth_axes(x: Value, axes: Axes) -> list[int]:
    return [] if isinstance(axes, Sequence) and not axes else listed(x, axes)


@rule("aten.any.dim", "aten.any.dims", "aten.any.default", examples=[call(_MASK, 1), call(_X).of("aten.any.default")])
def any_(g: OnnxBuilder, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    """Whether any element is not zero. ONNX reduces booleans only from opset 20, so they go as integers."""
    return g.cast(formulas.any_of(g, g.cast(x, bool), _truth_axes(x, axes), keepdim), g.result.dtype)


@rule("aten.all.dim", "aten.all.dims", "aten.all.default", examples=[call(_MASK, 1), call(tensor(2, 0), 1)])
def all_(g: OnnxBuilder, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    """Whether no element is zero, which holds for an empty axis too."""
    return g.cast(g.Not(formulas.any_of(g, g.Not(g.cast(x, bool)), _truth_axes(x, axes), keepdim)), g.result.dtype)


@rule("aten.count_nonzero.dim_IntList", "aten.count_nonzero.default", examples=[call(_MASK, [0])])
def count_nonzero(g: OnnxBuilder, x: Value, axes: Axes = None) -> Value:
    """How many elements are not zero."""
    return formulas.count_of(g, g.cast(x, bool), listed(x, axes))


@rule(
    "aten.logsumexp.default", examples=[call(_X, [1]), call(literal([[-math.inf] * 2, [math.inf, 1], [99, 98]]), [1])]
)
def logsumexp(g: OnnxBuilder, x: Value, axes: Axes, keepdim: bool = False) -> Value:
    """log(sum(exp(x))). The largest element is taken out first, unless it is infinite."""
    (x,), axes = working(g, x), listed(x, axes)
    peak = g.reduce("ReduceMax", x, axes, keepdims=True)
    peak = g.Where(formulas.is_infinite(g, peak), 0, peak)
    total = g.Add(g.Log(g.reduce("ReduceSum", g.Exp(g.Sub(x, peak)), axes, keepdims=True)), peak)
    return total if keepdim else g.squeeze(total, axes)


@rule("aten.var_mean.correction", examples=[call(_X, [1], correction=0)])
def var_mean(
    g: OnnxBuilder, x: Value, axes: Axes = None, *, correction: Any = None, keepdim: bool = False
) -> list[Value]:
    """The variance and the mean. The squares are divided by n - correction, which is n - 1 by default."""
    x, axes = widened(g, x), listed(x, axes)
    centre = average(g, x, axes, True)
    offset = g.Sub(x, centre)
    freedom = g.Sub(g.cast(_count(g, x, axes), x.dtype), g.cast(1 if correction is None else correction, x.dtype))
    variance = g.Div(g.reduce("ReduceSum", g.Mul(offset, offset), axes, keepdim), g.Max(freedom, 0))
    return [variance, centre if keepdim else g.squeeze(centre, axes)]


@rule("aten.std_mean.correction", examples=[call(_X, [0, 2], keepdim=True)])
def std_mean(
    g: OnnxBuilder, x: Value, axes: Axes = None, *, correction: Any = None, keepdim: bool = False
) -> list[Value]:
    """The standard deviation and the mean."""
    variance, centre = var_mean(g, x, axes, correction=correction, keepdim=keepdim)
    return [g.Sqrt(variance), centre]


@rule("aten.var.correction", examples=[call(_X, [1]), call(tensor(2, 1), [1])])
def var(g: OnnxBuilder, x: Value, axes: Axes = None, *, correction: Any = None, keepdim: bool = False) -> Value:
    """The variance, from the deviations: the mean of the squares less the squared mean would cancel."""
    return var_mean(g, x, axes, correction=correction, keepdim=keepdim)[0]


@rule("aten.std.correction", examples=[call(_X, [1], correction=0)])
def std(g: OnnxBuilder, x: Value, axes: Axes = None, *, correction: Any = None, keepdim: bool = False) -> Value:
    """The standard deviation."""
    return std_mean(g, x, axes, correction=correction, keepdim=keepdim)[0]


@rule("aten.linalg_vector_norm.default", examples=[call(_X, order, [1]) for order in (2, 1, 0, math.inf, -1.5)])
def vector_norm(
    g: OnnxBuilder, x: Value, order: float = 2, axes: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Value:
    """(sum of |x|^order)^(1/order). Order 0 counts what is not zero, and inf takes the largest."""
    x, axes = g.Abs(widened(g, x) if dtype is None else working(g, x)[0]), listed(x, axes)
    if math.isinf(order):
        return extremum(g, "ReduceMax" if order > 0 else "ReduceMin", x, axes, keepdim)
    if order == 0:
        return g.cast(formulas.count_of(g, g.cast(x, bool), axes, keepdim), x.dtype)
    if order in (1, 2):
        return g.reduce("ReduceSum" if order == 1 else "ReduceL2", x, axes, keepdim)
    return g.Pow(g.reduce("ReduceSum", g.Pow(x, float(order)), axes, keepdim), 1 / order)


@rule(
    "aten.cdist.default",
    "aten._cdist_forward.default",
    examples=[call(tensor(2, 3, 4), tensor(5, 4), order, None) for order in (2.0, 1.0)],
)
def cdist(g: OnnxBuilder, a: Value, b: Value, order: float = 2, compute_mode: int | None = None) -> Value:
    """The distance from each row of a to each row of b.

    torch may take a faster, less exact way through a matrix product; this always subtracts.
    """
    return vector_norm(g, g.Sub(g.unsqueeze(a, -2), g.unsqueeze(b, -3)), order, -1)


@rule("aten.pdist.default", "aten._pdist_forward.default", examples=[call(tensor(4, 3))])
def pdist(g: OnnxBuilder, x: Value, order: float = 2) -> Value:
    """The distance between each pair of rows: the upper triangle of `cdist`, row by row."""
    rows = g.arange(g.size(x, 0))
    pairs = g.NonZero(g.Less(g.unsqueeze(rows, 1), rows))
    return vector_norm(g, g.Sub(g.Gather(x, g.Gather(pairs, 0)), g.Gather(x, g.Gather(pairs, 1))), order, -1)
