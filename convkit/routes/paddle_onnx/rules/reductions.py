"""Ops that sum up, rank or sort along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.paddle_onnx.builder import Ints, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule

_X = tensor(2, 3, 4)
_WHOLE, _FLAGS = indices(3, 4, low=-5, below=5), tensor(3, 4, dtype="bool")
_USUAL = [call(_X), call(_X, axis=[1], keepdim=True), call(_X, axis=[0, -1])]


def _reduce(g: PaddleBuilder, op: str, x: Value, axis: Ints, keepdim: bool) -> Value:
    return g.reduce(op, g.cast(x, g.result.dtype), g.fixed(axis, "axis") or None, keepdim)


@rule("sum", examples=[*_USUAL, call(_FLAGS, axis=[1], dtype="int64"), call(_WHOLE, axis=[0])])
def total(g: PaddleBuilder, x: Value, *, axis: Ints, keepdim: bool) -> Value:
    """Add up along axes; an empty list means all of them. Booleans are counted, in the result's dtype."""
    return _reduce(g, "ReduceSum", x, axis, keepdim)


@rule("mean", "mean_all", examples=[*_USUAL, call(_X).of("mean_all")])
def mean(g: PaddleBuilder, x: Value, *, axis: Ints = (), keepdim: bool = False) -> Value:
    """The average along axes, or of everything."""
    return _reduce(g, "ReduceMean", x, axis, keepdim)


@rule("max", "amax", examples=[*_USUAL, call(_WHOLE, axis=[1]), call(_X, axis=[1]).of("amax")])
def largest(g: PaddleBuilder, x: Value, *, axis: Ints, keepdim: bool) -> Value:
    """The largest element along axes. Unlike torch's max, it gives no positions."""
    return _reduce(g, "ReduceMax", x, axis, keepdim)


@rule("min", "amin", examples=[*_USUAL, call(_X, axis=[1]).of("amin")])
def smallest(g: PaddleBuilder, x: Value, *, axis: Ints, keepdim: bool) -> Value:
    """The smallest element along axes."""
    return _reduce(g, "ReduceMin", x, axis, keepdim)


@rule("prod", examples=[*_USUAL, call(_WHOLE, axis=[1])])
def prod(g: PaddleBuilder, x: Value, *, axis: Ints, keepdim: bool) -> Value:
    """The product along axes."""
    return _reduce(g, "ReduceProd", x, axis, keepdim)


@rule("any", examples=[call(_FLAGS), call(_FLAGS, axis=[0], keepdim=True)])
def some(g: PaddleBuilder, x: Value, *, axis: Ints, keepdim: bool) -> Value:
    """Whether any element is true: whether their count is not zero, which holds for empty tensors too."""
    count = g.reduce("ReduceSum", g.cast(g.cast(x, bool), np.float32), g.fixed(axis, "axis") or None, keepdim)
    return g.cast(count, bool)


@rule("all", examples=[call(_FLAGS), call(_FLAGS, axis=[0])])
def every(g: PaddleBuilder, x: Value, *, axis: Ints, keepdim: bool) -> Value:
    """Whether every element is true: whether none is false."""
    return g.Not(some(g, g.Not(g.cast(x, bool)), axis=axis, keepdim=keepdim))


@rule("logsumexp", examples=[call(_X), call(tensor(3, 4, low=-200, high=200), axis=[1], keepdim=True)])
def logsumexp(g: PaddleBuilder, x: Value, *, axis: Ints, keepdim: bool) -> Value:
    """log(sum(exp(x))), computed so that large elements do not overflow."""
    return _reduce(g, "ReduceLogSumExp", x, axis, keepdim)


def _norm(g: PaddleBuilder, x: Value, p: float, axes: list[int] | None, keepdim: bool) -> Value:
    size = g.Abs(x)
    if p == 0:
        return g.reduce("ReduceSum", g.cast(g.cast(x, bool), x.dtype), axes, keepdim)
    if math.isinf(p):
        return g.reduce("ReduceMax" if p > 0 else "ReduceMin", size, axes, keepdim)
    if p in (1, 2):
        return g.reduce(f"ReduceL{int(p)}", size, axes, keepdim)
    return g.Pow(g.reduce("ReduceSum", g.Pow(size, float(p)), axes, keepdim), 1 / p)


@rule(
    "p_norm",
    examples=[
        *(call(_X, porder=p, axis=1) for p in (0.0, 1.0, 2.0, 3.0, np.inf, -np.inf)),
        call(_X, asvector=True, keepdim=True),
    ],
)
def p_norm(g: PaddleBuilder, x: Value, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Value:
    """The vector norm of order p. Order 0 counts what is not zero, and ±inf takes the extreme magnitude."""
    return _norm(g, x, porder, None if asvector else [axis], keepdim)


@rule("frobenius_norm", examples=[call(_X, axis=[1, 2])])
def frobenius_norm(g: PaddleBuilder, x: Value, *, axis: Ints, keep_dim: bool) -> Value:
    """The root of the sum of squares over several axes."""
    return _norm(g, x, 2, g.fixed(axis, "axis") or None, keep_dim)


@rule("dist", examples=[call(_X, tensor(3, 4)), call(_X, _X, p=1.0)])
def dist(g: PaddleBuilder, x: Value, y: Value, *, p: float) -> Value:
    """The p-norm of x − y, taken as one long vector."""
    return _norm(g, g.Sub(x, y), p, None, False)


def _position(g: PaddleBuilder, op: str, x: Value, axis: Any, keepdims: bool, flatten: bool) -> Value:
    if flatten or not x.rank:
        found = g.reshape(g.op(op, g.flat(x), axis=0, keepdims=0), [1] * x.rank if keepdims else [])
    else:
        found = g.op(op, x, axis=g.axis(axis, x), keepdims=int(keepdims))
    return g.cast(found, g.result.dtype)


_POSITIONS = [call(_X, axis=1), call(_X, axis=-1, keepdims=True, dtype="int32"), call(_X, flatten=True)]


@rule("argmax", examples=[*_POSITIONS, call(_WHOLE, axis=1)])
def argmax(g: PaddleBuilder, x: Value, *, axis: Int, keepdims: bool, flatten: bool, dtype: str) -> Value:
    """Where the largest element is; of equal ones, the first. ONNX always answers in int64."""
    return _position(g, "ArgMax", x, axis, keepdims, flatten)


@rule("argmin", examples=_POSITIONS)
def argmin(g: PaddleBuilder, x: Value, *, axis: Int, keepdims: bool, flatten: bool, dtype: str) -> Value:
    """Where the smallest element is; of equal ones, the first."""
    return _position(g, "ArgMin", x, axis, keepdims, flatten)


@rule("cumsum", examples=[call(_X, axis=1), call(_WHOLE, flatten=True), call(_X, exclusive=True, reverse=True)])
def cumsum(g: PaddleBuilder, x: Value, *, axis: Int, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    """Running totals along an axis, or along the flattened tensor."""
    x = g.cast(g.flat(x) if flatten else x, g.result.dtype)
    return g.CumSum(x, g.scalar(axis, np.int64), exclusive=int(exclusive), reverse=int(reverse))


@rule(
    "topk",
    examples=[
        call(_X, k=2),
        call(_X, k=2, axis=1, largest=False),
        call(_X, k=literal([3], "int32")),
        call(_X, k=2).of("top_k"),
    ],
)
def topk(g: PaddleBuilder, x: Value, *, k: Int, axis: int, largest: bool) -> list[Value]:
    """The k largest or smallest elements along an axis, in order, and where they were."""
    return list(g.TopK(x, [g.integer(k)], axis=axis, largest=int(largest)))


@rule("argsort", examples=[call(_X), call(_X, axis=1, descending=True), call(_WHOLE, stable=True)])
def argsort(g: PaddleBuilder, x: Value, *, axis: int, descending: bool) -> list[Value]:
    """The sorted elements and their positions. ONNX has no sort, but TopK of everything is one."""
    return topk(g, x, k=g.size(x, axis), axis=axis, largest=descending)


@rule("unique", examples=[call(_WHOLE, is_sorted=True), call(indices(6, 2, below=2), axis=[0], is_sorted=True)])
def unique(g: PaddleBuilder, x: Value, *, axis: Sequence[int], dtype: str, is_sorted: bool) -> list[Value]:
    """The distinct elements or slices, where each first occurs, how to rebuild x, and how often each occurs."""
    values, *positions = g.Unique(x, axis=axis[0] if axis else None, sorted=int(is_sorted), outputs=4)
    return [values, *(g.cast(each, dtype) for each in positions)]


@rule("kthvalue", examples=[call(_X, k=2, axis=1), call(_X, k=3, keepdim=True)])
def kthvalue(g: PaddleBuilder, x: Value, *, k: int, axis: int, keepdim: bool) -> list[Value]:
    """The k-th smallest element along an axis, and its position: the last of the k smallest."""
    return [
        g.Gather(each, [k - 1] if keepdim else k - 1, axis=axis) for each in topk(g, x, k=k, axis=axis, largest=False)
    ]


@rule("cumprod", examples=[call(_X, dim=1), call(tensor(2, 7), dim=-1)])
def cumprod(g: PaddleBuilder, x: Value, *, dim: int) -> Value:
    """Running products. Each round multiplies by a copy shifted twice as far, so n elements take log n rounds."""
    return g.running(x, dim, g.Mul)


@rule(
    "searchsorted", examples=[call(literal([-1, 0, 0, 1]), literal([[0, 2], [-3, 1]]), right=r) for r in (False, True)]
)
def searchsorted(g: PaddleBuilder, edges: Value, values: Value, *, right: bool) -> Value:
    """Where each value would go in a sorted list: the number of entries before it."""
    values, edges = g.unsqueeze(values, -1), g.unsqueeze(edges, -2) if edges.rank > 1 else edges
    before = g.at_least(values, edges) if right else g.Greater(values, edges)
    return g.reduce("ReduceSum", g.cast(before, g.result.dtype), [-1])
