"""Running totals, products and extremes along an axis."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import DType, Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.promotion import as_result, widened, working
from convkit.routes.torch_onnx.rules import formulas, rule

_X = tensor(2, 3, 4)
_TIES = literal([1, 3, 3, -2, -2, math.nan, 9])


@rule("aten.cumsum.default", examples=[call(_X, 1), call(tensor(5, dtype="bool"), 0)])
def cumsum(g: OnnxBuilder, x: Value, axis: int, *, dtype: DType | None = None) -> Value:
    """The running total along an axis."""
    x = widened(g, *as_result(g, x))
    return g.CumSum(x, axis) if x.rank else x


@rule("aten.cumprod.default", examples=[call(_X, 1), call(literal([2, -3, 0, 4, 5]), 0)])
def cumprod(g: OnnxBuilder, x: Value, axis: int, *, dtype: DType | None = None) -> Value:
    """The running product along an axis.

    exp(cumsum(log(x))) fails on zeros and negatives. Instead each element is multiplied by the one
    1 before it, then 2, then 4, until the whole axis is covered.
    """
    return g.running(widened(g, *as_result(g, x)), axis, g.Mul)


@rule("aten.logcumsumexp.default", examples=[call(_X, 1), call(literal([-math.inf, -math.inf, 0, 200, 1]), 0)])
def logcumsumexp(g: OnnxBuilder, x: Value, axis: int) -> Value:
    """log(cumsum(exp(x))), combined in pairs so that nothing overflows or vanishes."""
    return g.running(working(g, x)[0], axis, partial(formulas.log_add_exp, g))


def _records(g: OnnxBuilder, x: Value, axis: int, beats: str) -> list[Value]:
    if not x.rank:
        return [x, g.constant(0, np.int64)]

    def better(earlier: Value, later: Value) -> Value:
        wins = g.Or(g.op(beats, earlier, later), formulas.is_nan(g, earlier))
        return g.Where(wins, earlier, later)

    values = g.running(x, axis, better)
    record = g.Or(g.Equal(x, values), formulas.is_nan(g, x))
    return [values, g.running(g.Mul(g.cast(record, np.int64), g.positions(x, axis)), axis, g.most)]


@rule("aten.cummax.default", examples=[call(_X, 1), call(_TIES, 0)])
def cummax(g: OnnxBuilder, x: Value, axis: int) -> list[Value]:
    """The largest element so far, and the last position that held it. NaN stays once it is met."""
    return _records(g, x, axis, "Greater")


@rule("aten.cummin.default", examples=[call(_X, 1), call(_TIES, 0)])
def cummin(g: OnnxBuilder, x: Value, axis: int) -> list[Value]:
    """The smallest element so far, and the last position that held it."""
    return _records(g, x, axis, "Less")


@rule("aten.diff.default", examples=[call(_X, 2), call(tensor(2, 3, dtype="bool"), 1, -1, tensor(2, 1, dtype="bool"))])
def diff(
    g: OnnxBuilder, x: Value, times: int = 1, axis: int = -1, before: Value | None = None, after: Value | None = None
) -> Value:
    """Each element less the one before it, `times` over. Booleans differ by exclusive or."""
    if times:
        x = g.concat(as_result(g, *(part for part in (before, x, after) if part is not None)), axis)
    for _ in range(times):
        x = g.op("Xor" if x.dtype == bool else "Sub", g.slice(x, axis, 1), g.slice(x, axis, 0, -1))
    return x
