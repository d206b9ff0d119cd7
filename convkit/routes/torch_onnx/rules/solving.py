"""Inverses, determinants and linear systems, by elimination in a Loop.

The work is in float64, and a step costs one pass over the matrices, so this suits small ones.
Where torch raises for a singular matrix, the converted model stops at a check.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.rules import formulas, rule
from convkit.routes.torch_onnx.rules.indexing import diagonal
from convkit.routes.torch_onnx.rules.shapes import tril, triu
from convkit.system.errors import Unsupported

SQUARE = literal([[0, 2, 1], [3, 1, 0], [1, -1, 4]])
POSITIVE = literal([[4, 1, 0], [1, 3, 1], [0, 1, 2]])


def exact(g: OnnxBuilder, x: Value) -> Value:
    """x in float64."""
    return g.cast(x, np.float64)


def identity(g: OnnxBuilder, like: Value, rows: Int, columns: Int) -> Value:
    """Identity matrices, with the batch axes of `like`."""
    ones = exact(g, g.Equal(g.unsqueeze(g.arange(rows), 1), g.arange(columns)))
    return g.expand(ones, [*g.sizes(like)[:-2], 1, 1])


def line(g: OnnxBuilder, matrix: Value, k: Value, axis: int) -> Value:
    """Row or column k, which keeps its axis."""
    return g.Gather(matrix, g.unsqueeze(k, 0), axis=axis)


def _exchange(g: OnnxBuilder, rows: Value, k: Value, other: Value) -> Value:
    return g.Where(g.Equal(rows, k), other, g.Where(g.Equal(rows, other), k, rows))


def _reordered(g: OnnxBuilder, matrix: Value, order: Value) -> Value:
    """The rows of `matrix` in `order`, which is a column."""
    matrix = g.expand(matrix, g.sizes(order))
    return g.GatherElements(matrix, g.full_like(matrix, order, np.int64), axis=-2)


def _factored(g: OnnxBuilder, a: Value) -> list[Value]:
    """L and U in one matrix, and as a column the row that each step exchanged its own with, as LAPACK does."""
    rows, columns = g.positions(a, -2), g.positions(a, -1)
    *batch, height, width = g.sizes(a)
    count = g.least(height, width)

    def eliminate(k: Value, a: Value, pivots: Value) -> list[Value]:
        best = g.ArgMax(g.Where(g.Less(rows, k), -1, g.Abs(line(g, a, k, -1))), axis=-2, keepdims=1)
        a = _reordered(g, a, _exchange(g, rows, k, best))
        row = line(g, a, k, -2)
        pivot = line(g, row, k, -1)
        factors = g.Where(g.Equal(pivot, 0), 0, g.Div(line(g, a, k, -1), pivot))
        lower = g.Where(g.Equal(columns, k), factors, g.Where(g.Greater(columns, k), g.Sub(a, g.Mul(factors, row)), a))
        return [g.Where(g.Greater(rows, k), lower, a), g.Where(g.Equal(g.positions(pivots, -2), k), best, pivots)]

    return g.loop(count, [exact(g, a), g.full([*batch, count, 1], 0, np.int64)], eliminate)


def _order(g: OnnxBuilder, pivots: Value, height: Int) -> Value:
    """The column of original rows that the exchanges leave."""
    rows = g.unsqueeze(g.arange(height), 1)

    def exchange(k: Value, order: Value) -> list[Value]:
        return [g.GatherElements(order, _exchange(g, rows, k, line(g, pivots, k, -2)), axis=-2)]

    return g.loop(g.size(pivots, -2), [g.expand(rows, [*g.sizes(pivots)[:-2], 1, 1])], exchange)[0]


def _substituted(g: OnnxBuilder, a: Value, b: Value, *, upper: bool, unit: bool = False) -> Value:
    """x with a·x = b, where only one triangle of a is read."""
    rows, count = g.positions(a, -2), g.size(a, -2)

    def settle(step: Value, x: Value) -> list[Value]:
        k = g.Sub(g.sub(count, 1), step) if upper else step
        column, row = line(g, a, k, -1), line(g, x, k, -2)
        row = row if unit else g.Div(row, line(g, column, k, -2))
        pending = g.Less(rows, k) if upper else g.Greater(rows, k)
        return [g.Where(g.Equal(rows, k), row, g.Where(pending, g.Sub(x, g.Mul(column, row)), x))]

    return g.loop(count, [g.expand(b, [*g.sizes(a)[:-2], 1, 1])], settle)[0]


def _solved(g: OnnxBuilder, lu: Value, pivots: Value, b: Value) -> Value:
    b = _reordered(g, exact(g, b), _order(g, pivots, g.size(lu, -2)))
    return _substituted(g, lu, _substituted(g, lu, b, upper=False, unit=True), upper=True)


def _first(g: OnnxBuilder, failed: Value) -> Value:
    """LAPACK's `info`: the first step that failed, counted from 1, or else 0."""
    none = g.full([*g.sizes(failed)[:-1], 1], 0, np.int32)
    return g.cast(g.ArgMax(g.concat([none, g.cast(failed, np.int32)], -1), axis=-1, keepdims=0), np.int32)


def _info(g: OnnxBuilder, lu: Value) -> Value:
    return _first(g, g.Equal(diagonal(g, lu, 0, -2, -1), 0))


def _checked(g: OnnxBuilder, x: Value, info: Value, asked: bool, kind: str = "invertible") -> Value:
    """The `_ex` forms return `info`, and raise only if asked to. The others always do."""
    raises = asked or "_ex." not in g.node.op
    return g.require(x, g.Equal(info, 0), f"the matrix is {kind}") if raises else x


@rule("aten.linalg_inv.default", "aten.inverse.default", "aten.linalg_inv_ex.default", examples=[call(SQUARE)])
def inverse(g: OnnxBuilder, a: Value, *, check_errors: bool = False) -> list[Value]:
    """The inverse. ONNX has none, so a Loop eliminates column by column, exchanging rows for the largest pivot."""
    (lu, pivots), size = _factored(g, a), g.size(a, -1)
    info = _info(g, lu)
    return [_checked(g, _solved(g, lu, pivots, identity(g, a, size, size)), info, check_errors), info]


@rule(
    "aten.linalg_solve.default",
    "aten.linalg_solve_ex.default",
    examples=[call(SQUARE, tensor(3)), call(SQUARE, tensor(2, 3), left=False)],
)
def solve(g: OnnxBuilder, a: Value, b: Value, *, left: bool = True, check_errors: bool = False) -> list[Value]:
    """x with a·x = b, or x·a = b. A b that has the shape of one column of a is a vector."""
    vector = b.rank == 1 or b.shape == a.shape[:-1]
    b = g.unsqueeze(b, -1) if vector else b
    a, b = (a, b) if left else (g.swap(a, -1, -2), g.swap(b, -1, -2))
    lu, pivots = _factored(g, a)
    x = _checked(g, _solved(g, lu, pivots, b), info := _info(g, lu), check_errors)
    x = x if left else g.swap(x, -1, -2)
    return [g.squeeze(x, -1) if vector else x, info]


@rule(
    "aten.linalg_solve_triangular.default",
    examples=[call(POSITIVE, tensor(3, 2), upper=True), call(POSITIVE, tensor(2, 3), upper=False, left=False)],
)
def solve_triangular(
    g: OnnxBuilder, a: Value, b: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    """x with a·x = b for a triangular a: each row is settled from those before it."""
    a, b = (exact(g, item if left else g.swap(item, -1, -2)) for item in (a, b))
    x = _substituted(g, a, b, upper=upper == left, unit=unitriangular)
    return x if left else g.swap(x, -1, -2)


def _signed_pivots(g: OnnxBuilder, a: Value) -> Value:
    """U's diagonal, each entry negated if its step exchanged two rows. Their product is the determinant."""
    lu, pivots = _factored(g, a)
    values = diagonal(g, lu, 0, -2, -1)
    return g.Where(g.Equal(g.squeeze(pivots, -1), g.positions(values, -1)), values, g.Neg(values))


@rule("aten.linalg_det.default", "aten.det.default", examples=[call(SQUARE)])
def det(g: OnnxBuilder, a: Value) -> Value:
    """The determinant: the product of the pivots, with a sign for each exchange of rows."""
    return g.reduce("ReduceProd", _signed_pivots(g, a), [-1])


@rule("aten.linalg_slogdet.default", "aten.slogdet.default", examples=[call(SQUARE)])
def slogdet(g: OnnxBuilder, a: Value) -> list[Value]:
    """The determinant's sign and the logarithm of its magnitude, summed so that nothing overflows."""
    values = _signed_pivots(g, a)
    return [g.reduce("ReduceProd", g.Sign(values), [-1]), g.reduce("ReduceSum", g.Log(g.Abs(values)), [-1])]


@rule("aten.logdet.default", examples=[call(POSITIVE)])
def logdet(g: OnnxBuilder, a: Value) -> Value:
    """The logarithm of the determinant; NaN if that is negative."""
    sign, magnitude = slogdet(g, a)
    return g.Where(g.Less(sign, 0), math.nan, magnitude)


@rule("aten.linalg_lu_factor.default", "aten.linalg_lu_factor_ex.default", examples=[call(SQUARE)])
def lu_factor(g: OnnxBuilder, a: Value, *, pivot: bool = True, check_errors: bool = False) -> list[Value]:
    """The two triangles of Gaussian elimination in one matrix, and the exchanges of rows, counted from 1."""
    if not pivot:
        raise Unsupported("elimination without pivoting, which torch has only on CUDA")
    lu, pivots = _factored(g, a)
    info, pivots = _info(g, lu), g.cast(g.Add(g.squeeze(pivots, -1), 1), np.int32)
    return [_checked(g, lu, info, check_errors) if "lu_factor" in g.node.op else lu, pivots, info]


def _from_lapack(g: OnnxBuilder, pivots: Value) -> Value:
    return g.unsqueeze(g.Sub(g.cast(pivots, np.int64), 1), -1)


@rule("aten.lu_unpack.default", examples=[call(SQUARE, literal([2, 3, 3], "int32"))])
def lu_unpack(
    g: OnnxBuilder, lu: Value, pivots: Value, unpack_data: bool = True, unpack_pivots: bool = True
) -> list[Any]:
    """The permutation and the two triangles that `lu_factor` packed."""
    lu, (height, width) = exact(g, lu), g.sizes(lu)[-2:]
    count, nothing = g.least(height, width), g.constant([], g.result.dtype)
    order = g.swap(_order(g, _from_lapack(g, pivots), height), -1, -2)
    lower = g.Add(tril(g, g.slice(lu, -1, 0, count), -1), identity(g, lu, height, count))
    triangles = [lower, triu(g, g.slice(lu, -2, 0, count))] if unpack_data else [nothing, nothing]
    return [exact(g, g.Equal(g.positions(lu, -2), order)) if unpack_pivots else nothing, *triangles]


@rule("aten.linalg_lu.default", examples=[call(SQUARE)])
def lu(g: OnnxBuilder, a: Value, *, pivot: bool = True) -> list[Any]:
    """a as a permutation times a lower and an upper triangle."""
    factors, pivots, _ = lu_factor(g, a, pivot=pivot)
    return lu_unpack(g, factors, pivots)


@rule(
    "aten.linalg_lu_solve.default",
    examples=[call(POSITIVE, literal([2, 3, 3], "int32"), tensor(3, 3), adjoint=flag) for flag in (False, True)],
)
def lu_solve(g: OnnxBuilder, lu: Value, pivots: Value, b: Value, *, left: bool = True, adjoint: bool = False) -> Value:
    """Solve a system whose matrix `lu_factor` has factored already."""
    lu, pivots, b = exact(g, lu), _from_lapack(g, pivots), exact(g, b if left else g.swap(b, -1, -2))
    if left != adjoint:
        x = _solved(g, lu, pivots, b)
    else:
        turned = g.swap(lu, -1, -2)
        x = _substituted(g, turned, _substituted(g, turned, b, upper=False), upper=True, unit=True)
        order = g.swap(_order(g, pivots, g.size(lu, -2)), -1, -2)
        x = _reordered(g, x, g.ArgMax(g.cast(g.Equal(g.positions(lu, -2), order), np.int32), axis=-1, keepdims=1))
    return x if left else g.swap(x, -1, -2)


@rule(
    "aten.linalg_cholesky.default",
    "aten.linalg_cholesky_ex.default",
    "aten.cholesky.default",
    examples=[call(POSITIVE), call(POSITIVE, upper=True)],
)
def cholesky(g: OnnxBuilder, a: Value, *, upper: bool = False, check_errors: bool = False) -> list[Value]:
    """The triangle L with L·Lᵀ = a, for a positive definite a. Each step takes one column out."""
    columns = g.positions(a, -1)

    def take_out(k: Value, a: Value) -> list[Value]:
        column = line(g, a, k, -1)
        column = g.Div(column, g.Sqrt(line(g, column, k, -2)))
        rest = g.Where(g.Greater(columns, k), g.Sub(a, g.Mul(column, g.swap(column, -1, -2))), a)
        return [g.Where(g.Equal(columns, k), column, rest)]

    lower = tril(g, g.loop(g.size(a, -1), [exact(g, g.swap(a, -1, -2) if upper else a)], take_out)[0])
    info = _first(g, formulas.is_nan(g, diagonal(g, lower, 0, -2, -1)))
    return [_checked(g, g.swap(lower, -1, -2) if upper else lower, info, check_errors, "positive definite"), info]


@rule("aten.cholesky_solve.default", examples=[call(tensor(3, 2), POSITIVE)])
def cholesky_solve(g: OnnxBuilder, b: Value, factor: Value, upper: bool = False) -> Value:
    """Solve a system, given the Cholesky factor of its matrix."""
    lower = exact(g, g.swap(factor, -1, -2) if upper else factor)
    return _substituted(g, g.swap(lower, -1, -2), _substituted(g, lower, exact(g, b), upper=False), upper=True)


@rule("aten.cholesky_inverse.default", examples=[call(POSITIVE, True)])
def cholesky_inverse(g: OnnxBuilder, factor: Value, upper: bool = False) -> Value:
    """The inverse of a matrix, given its Cholesky factor."""
    return cholesky_solve(g, identity(g, factor, *g.sizes(factor)[-2:]), factor, upper)


@rule("aten.triangular_solve.default", examples=[call(tensor(3, 2), POSITIVE, False, True)])
def triangular_solve(
    g: OnnxBuilder, b: Value, a: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> list[Value]:
    """The older spelling of `solve_triangular`, which also returns the matrix."""
    x = solve_triangular(
        g, g.swap(a, -1, -2) if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return [x, g.expand(a, [*g.sizes(x)[:-2], 1, 1])]
