"""Reductions, scans along an axis, and ranking."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import FLOAT, INT, INT64, INT_MAX
from convkit.formats.mnn.emitter import is_real
from convkit.formats.mnn.movement import axis_of, known, with_dim
from convkit.ir.assumption import PREFIX
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule

X, TIES = tensor(2, 3, 4), literal([[1, 3, 3, 0, 3, 1], [2, 2, 0, 0, 1, 2]])
_LONGEST_SORT = 1_664_100  # what two rounds of `_stable_order` are sure to settle
_KINDS = {"Max": "MAXIMUM", "Min": "MINIMUM", "Prod": "PROD", "Mean": "MEAN"}
_NAMES = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")


def without(g: Builder, vector: Value, dropped: Value, count: int) -> Value:
    """The `count` entries of a short vector that are not marked as dropped."""
    rank = dropped.shape[0]
    assert isinstance(rank, int)
    kept = g.retyped(g.negate(dropped), INT64)
    so_far = g.reduce("SUM", g.where(g.constant(np.tri(rank, dtype=bool)), kept, 0), [1])
    places = g.reduce("SUM", g.retyped(g.at_least(g.unsqueeze(g.arange(count), 1), so_far), INT64), [1])
    return g.gather(vector, places)


@rule(
    *(f"onnx.Reduce{name}" for name in _NAMES),
    examples=[
        call(X, [0, -1], keepdims=0),
        call(X, literal([1], "int64")),
        call(X, axes=[1], opset=11),
        call(tensor(2, 0), literal([1], "int64"), keepdims=0).of("onnx.ReduceMax"),
        *(call(tensor(2, 3, low=0.1), [1]).of(f"onnx.Reduce{name}") for name in _NAMES[1:]),
    ],
)
def reduce(g: Builder, x: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    """Reduce over `axes`, which moved from an attribute to an input at opset 13 or 18.

    MNN has sum, mean, product, max and min. The rest put a function before or after a sum.
    """
    name, dtype = g.node.op.removeprefix("onnx.Reduce"), x.dtype
    if axes is None or not g.items(axes):
        axes = [] if noop_with_empty_axes else None
    elif known(axes) is not None:
        axes = g.items(axes)

    def over(kind: str, value: Value, keep: bool = bool(keepdims)) -> Value:
        return g.reduce(kind, value, axes, keep)

    if name in ("L2", "LogSum", "LogSumExp") and not is_real(x):
        x = g.cast(x, FLOAT)
    if name == "LogSumExp":
        top = over("MAXIMUM", x, True)
        top = g.where(g.greater(math.inf, g.unary("ABS", top)), top, 0)
        return g.cast(g.add(g.unary("LOG", over("SUM", g.exp(g.sub(x, top)))), over("SUM", top)), dtype)
    x = g.abs(x) if name == "L1" else g.unary("SQUARE", x) if name in ("L2", "SumSquare") else x
    result = over(_KINDS.get(name, "SUM"), x)
    last = {"L2": "SQRT", "LogSum": "LOG"}.get(name)
    return g.cast(g.unary(last, result) if last else result, dtype)


@rule(
    "onnx.ArgMax",
    "onnx.ArgMin",
    examples=[
        call(TIES, axis=1),
        call(TIES, axis=1, select_last_index=1, keepdims=0),
        call(tensor(3, 4, dtype="int32", low=-9, high=9)).of("onnx.ArgMin"),
    ],
)
def position(g: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    """Where the largest or smallest entry is. MNN's op takes the first of equals, and reads integers as floats."""
    op, axis = g.node.op.removeprefix("onnx."), axis_of(x, axis)
    if is_real(x) and not select_last_index and x.rank > 1:
        found = g.make(op, [g.filled(x, [axis], "MAXIMUM")], INT64, with_dim(x, axis), axis=axis, topK=1, outMaxVal=0)
    else:
        best = g.equal(x, g.reduce("MAXIMUM" if op == "ArgMax" else "MINIMUM", x, [axis], keep=True))
        kind, other = ("MAXIMUM", 0) if select_last_index else ("MINIMUM", INT_MAX)
        found = g.reduce(kind, g.where(best, g.positions(x, axis), other), [axis])
    return g.unsqueeze(found, axis) if keepdims else found


@rule(
    "onnx.CumSum",
    "onnx.CumProd",
    examples=[call(X, 1), call(X, literal(-1, "int64"), exclusive=1, reverse=1), call(indices(5, below=9), 0)],
)
def cumulative(g: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """Running sums or products. The tensor is viewed as [before, axis, after], so `axis` may come at run time."""
    product = g.node.op == "onnx.CumProd"
    if product and not is_real(x):
        return _integer_products(g, x, axis, exclusive, reverse)
    rows, length = _around(g, x, axis)
    backward = g.sub(g.sub(length, 1), g.arange(length)) if reverse else None
    rows = rows if backward is None else g.gather(rows, backward, 1)
    if exclusive:
        rows = g.slice(g.pad(rows, [(1, 0), (0, 0)], int(product)), 1, 0, length)
    rows = g.make("CumProd", [rows], x.dtype, rows.dims, axis=1) if product else g.running_sum(rows, 1)
    return g.reshape(rows if backward is None else g.gather(rows, backward, 1), g.sizes(x))


def _around(g: Builder, x: Value, axis: Value) -> tuple[Value, Any]:
    at, shape, order = g.wrap_index(g.scalar(axis), x.rank), g.shape(x), g.arange(x.rank)
    if isinstance(at, int):
        sizes = g.sizes(x)
        return g.reshape(x, [g.mul(*sizes[:at]), sizes[at], g.mul(*sizes[at + 1 :])]), sizes[at]
    before, after = (g.reduce("PROD", g.where(g.greater(a, b), shape, 1), [0]) for a, b in ((at, order), (order, at)))
    length = g.gather(shape, at)
    return g.reshape(x, [before, length, after]), length


def _integer_products(g: Builder, x: Value, axis: Value, exclusive: int, reverse: int) -> Value:
    """MNN's running product would go through floats, so each entry is a masked product of the whole axis."""
    rows, length = _around(g, x, axis)
    mine, theirs = g.along(g.arange(length), 0, 3), g.along(g.arange(length), 1, 3)
    counted = (g.greater if exclusive else g.at_least)(*((theirs, mine) if reverse else (mine, theirs)))
    return g.reshape(g.reduce("PROD", g.where(counted, g.unsqueeze(rows, 1), 1), [2]), g.sizes(x))


@rule(
    "onnx.TopK",
    examples=[
        call(TIES, [3], outputs=2),
        call(literal([[0, 3, 1, 1, 3, 0, 0, 3, 3]]), [1], outputs=2),
        call(X, literal([2], "int64"), axis=1, largest=0, outputs=2),
    ],
)
def top_k(g: Builder, x: Value, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    """The `k` best entries and their positions, always sorted. MNN ranks the last axis only, so `axis` moves there.

    ONNX lists equal entries in their original order, and MNN in any. So the entries are chosen,
    and then ordered, by integer keys that have no ties.
    """
    k, rows = g.scalar(k), g.move(x, axis, -1)
    costs = rows if not largest else g.unary("NEG", rows) if is_real(x) else g.sub(-1, g.retyped(rows, INT))
    length, places = g.size(rows, -1), g.positions(rows, -1)
    worst = g.slice(smallest(g, costs, k)[0], -1, g.maximum(0, g.sub(k, 1)))
    if known(k) == 0:
        return [g.move(g.full(g.shape(worst), 0, dtype), -1, axis) for dtype in (x.dtype, INT64)]
    tiers = g.where(g.greater(worst, costs), places, g.where(g.at_least(worst, costs), g.add(places, length), INT_MAX))
    chosen = smallest(g, tiers, k)[1]
    if known(k) != 1:
        chosen = _take(g, chosen, _stable_order(g, _take(g, costs, chosen), k))
    return [g.move(result, -1, axis) for result in (_take(g, rows, chosen), chosen)]


def smallest(g: Builder, rows: Value, k: Any) -> list[Value]:
    """The `k` smallest entries of the last axis and their positions, with equal ones in any order."""
    dims = with_dim(rows, rows.rank - 1, g.dim(k))
    results = [Value("", rows.dtype, dims), Value("", INT64, dims)]
    return g.make_all("TopKV2", [rows, g.values(k)[0]], results, sorted=True, largest=False)


def _take(g: Builder, rows: Value, at: Value) -> Value:
    """Entries of the last axis, by positions of their own for each row."""
    *leading, length = g.sizes(rows)
    starts = g.reshape(g.mul(g.arange(g.mul(*leading)), length), [*leading, 1])
    return g.gather(g.reshape(rows, [-1]), g.add(starts, at))


def _stable_order(g: Builder, rows: Value, length: Any) -> Value:
    """The positions that sort the last axis, with equal entries in their original order.

    A key is the rank of an entry's value, followed by as many leading digits of its position as an int32 has
    room for. Up to 46,340 entries that is all of them; longer rows are sorted again by the digits that are left.
    """
    keys, order = smallest(g, rows, length)
    span = g.maximum(1, length)
    room, rest, rounds = g.div(INT_MAX, span), order, 0
    while span > 1 if isinstance(span, int) else rounds < 2:
        rises = g.retyped(g.greater(keys, g.gather(keys, g.maximum(0, g.sub(g.arange(length), 1)), -1)), INT64)
        span, rounds = g.add(g.div(g.sub(span, 1), room), 1), rounds + 1
        keys, moves = smallest(g, g.add(g.mul(g.running_sum(rises, -1), room), g.div(rest, span)), length)
        order, rest = _take(g, order, moves), _take(g, g.binary("MOD", rest, span), moves)
    return g.require(order, g.equal(span, 1), f"{PREFIX}: at most {_LONGEST_SORT} entries are sorted")
