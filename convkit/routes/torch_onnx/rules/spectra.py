"""Orthogonal factors, singular values and the matrix exponential, by iteration in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.rules import formulas, rule
from convkit.routes.torch_onnx.rules.ordering import sort
from convkit.routes.torch_onnx.rules.shapes import tril, triu
from convkit.routes.torch_onnx.rules.solving import POSITIVE, SQUARE, exact, identity, line
from convkit.system.errors import Unsupported

_TALL = tensor(2, 4, 3)
_MAX_SWEEPS = 60  # Jacobi's method converges quadratically, and needs about ten


def _dot(g: OnnxBuilder, a: Value, b: Value) -> Value:
    """The products of matching columns, as a row."""
    return g.reduce("ReduceSum", g.Mul(a, b), [-2], keepdims=True)


def _reflected(g: OnnxBuilder, x: Value, vector: Value, scale: Value) -> Value:
    return g.Sub(x, g.Mul(g.Mul(vector, scale), _dot(g, vector, x)))


@rule("aten.geqrf.default", examples=[call(_TALL)])
def householder(g: OnnxBuilder, a: Value) -> list[Value]:
    """R, with the reflections that made it stored below the diagonal, and their scales. The signs are LAPACK's."""
    rows, columns = g.positions(a, -2), g.positions(a, -1)
    *batch, height, width = g.sizes(a)
    count = g.least(height, width)

    def reflect(k: Value, a: Value, scales: Value) -> list[Value]:
        column = line(g, a, k, -1)
        head, tail = line(g, column, k, -2), g.Where(g.Greater(rows, k), column, 0)
        done = g.Equal(rest := _dot(g, tail, tail), 0)
        corner = g.Where(done, head, g.Neg(formulas.with_sign(g, g.Sqrt(g.Add(g.Mul(head, head), rest)), head)))
        scale = g.Where(done, 0, g.Div(g.Sub(corner, head), corner))
        vector = g.Where(g.Equal(rows, k), 1, g.Where(done, 0, g.Div(tail, g.Sub(head, corner))))
        stored = g.Where(g.Less(rows, k), column, g.Where(g.Equal(rows, k), corner, vector))
        a = g.Where(g.Greater(columns, k), _reflected(g, a, vector, scale), g.Where(g.Equal(columns, k), stored, a))
        return [a, g.Where(g.Equal(g.positions(scales, -1), k), g.squeeze(scale, -1), scales)]

    return g.loop(count, [exact(g, a), g.full([*batch, count], 0, np.float64)], reflect)


def _applied(g: OnnxBuilder, stored: Value, scales: Value, x: Value, *, transposed: bool = False) -> Value:
    """Q·x, or Qᵀ·x, for the Q that the stored reflections make up."""
    stored, scales = exact(g, stored), g.unsqueeze(exact(g, scales), -2)
    rows, count = g.positions(stored, -2), g.size(scales, -1)

    def reflect(step: Value, x: Value) -> list[Value]:
        k = step if transposed else g.Sub(g.sub(count, 1), step)
        vector = g.Where(g.Greater(rows, k), line(g, stored, k, -1), exact(g, g.Equal(rows, k)))
        return [_reflected(g, x, vector, line(g, scales, k, -1))]

    return g.loop(count, [exact(g, x)], reflect)[0]


@rule("aten.linalg_householder_product.default", examples=[call(_TALL, tensor(2, 3))])
def householder_product(g: OnnxBuilder, stored: Value, scales: Value) -> Value:
    """The first columns of the product of stored reflections."""
    return _applied(g, stored, scales, identity(g, stored, *g.sizes(stored)[-2:]))


@rule(
    "aten.ormqr.default", examples=[call(_TALL, tensor(2, 3), tensor(2, 5, 4), False, flag) for flag in (False, True)]
)
def times_q(
    g: OnnxBuilder, stored: Value, scales: Value, x: Value, left: bool = True, transpose: bool = False
) -> Value:
    """Multiply by the product of stored reflections, without forming it."""
    y = _applied(g, stored, scales, x if left else g.swap(x, -1, -2), transposed=transpose == left)
    return y if left else g.swap(y, -1, -2)


@rule("aten.linalg_qr.default", examples=[call(_TALL, mode) for mode in ("reduced", "complete")])
def qr(g: OnnxBuilder, a: Value, mode: str = "reduced") -> list[Value]:
    """a as an orthogonal matrix times an upper triangle. One reflection clears each column."""
    stored, scales = householder(g, a)
    height = g.size(a, -2)
    kept: Int = height if mode == "complete" else g.least(height, g.size(a, -1))
    q = g.constant([], a.dtype) if mode == "r" else _applied(g, stored, scales, identity(g, a, height, kept))
    return [q, triu(g, g.slice(stored, -2, 0, kept))]


def _orthogonalised(g: OnnxBuilder, a: Value) -> list[Value]:
    """a·V with orthogonal columns, whose lengths are the singular values, and V. Pairs are rotated until none moves."""
    height, width = g.sizes(a)[-2:]
    columns = g.positions(a, -1)
    pairs = g.NonZero(g.Less(g.unsqueeze(columns, 1), columns))

    def rotate(step: Value, both: Value, moved: Value) -> list[Value]:
        i, j = (g.Gather(g.Gather(pairs, side), step) for side in (0, 1))
        first, second = line(g, both, i, -1), line(g, both, j, -1)
        x, y = g.slice(first, -2, 0, height), g.slice(second, -2, 0, height)
        xx, yy, xy = _dot(g, x, x), _dot(g, y, y), _dot(g, x, y)
        skew = g.Greater(g.Abs(xy), g.Mul(g.Sqrt(g.Mul(xx, yy)), 1e-15))
        ratio = g.Div(g.Sub(yy, xx), g.Add(xy, xy))
        tangent = g.Reciprocal(g.Add(g.Abs(ratio), g.Sqrt(g.Add(g.Mul(ratio, ratio), 1))))
        tangent = g.Where(skew, formulas.with_sign(g, tangent, ratio), 0)
        secant = g.Sqrt(g.Add(g.Mul(tangent, tangent), 1))
        both = g.Where(g.Equal(columns, i), g.Div(g.Sub(first, g.Mul(tangent, second)), secant), both)
        both = g.Where(g.Equal(columns, j), g.Div(g.Add(second, g.Mul(tangent, first)), secant), both)
        return [both, g.Or(moved, formulas.any_of(g, skew, None))]

    def sweep(_: Value, both: Value, moved: Value) -> list[Value]:
        return g.loop(g.size(pairs, 1), [both, g.constant(False)], rotate)

    start = g.concat([a, identity(g, a, width, width)], -2)
    both = g.loop(_MAX_SWEEPS, [start, g.constant(True)], sweep, lambda both, moved: moved)[0]
    return [g.slice(both, -2, 0, height), g.slice(both, -2, height)]


def _is_wide(a: Value) -> bool:
    height, width = a.shape[-2:]
    return isinstance(height, int) and isinstance(width, int) and height < width


@rule("aten.linalg_svdvals.default", examples=[call(_TALL), call(tensor(2, 3))])
def singular_values(g: OnnxBuilder, a: Value, *, driver: str | None = None) -> Value:
    """The singular values, largest first, by Jacobi's rotations. `driver` picks a method and changes no value."""
    columns = _orthogonalised(g, exact(g, g.swap(a, -1, -2) if _is_wide(a) else a))[0]
    lengths = sort(g, g.reduce("ReduceL2", columns, [-2]), descending=True)[0]
    return g.slice(lengths, -1, 0, g.least(*g.sizes(a)[-2:]))


_NO_VECTORS = "{} are fixed only up to their signs, and torch's choice of these cannot be reproduced"


@rule("aten._linalg_svd.default", examples=[call(_TALL, False, False)])
def svd(
    g: OnnxBuilder, a: Value, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> list[Value]:
    """The singular values alone, as matrix norms and ranks ask for them."""
    if compute_uv:
        raise Unsupported(
            _NO_VECTORS.format("singular vectors"), hint="torch.linalg.svdvals and torch.linalg.pinv convert"
        )
    return [g.constant([], a.dtype), singular_values(g, a), g.constant([], a.dtype)]


def _symmetric(g: OnnxBuilder, a: Value) -> Value:
    return g.Add(tril(g, a), g.swap(tril(g, a, -1), -1, -2))


@rule("aten.linalg_eigvalsh.default", examples=[call(SQUARE), call(POSITIVE, "U")])
def eigenvalues(g: OnnxBuilder, a: Value, triangle: str = "L") -> Value:
    """The eigenvalues of a symmetric matrix. Shifted until none is negative, they are its singular values."""
    a = _symmetric(g, exact(g, a if triangle.upper() == "L" else g.swap(a, -1, -2)))
    shift = g.reduce("ReduceL2", a, [-2, -1], keepdims=True)
    shifted = g.Add(a, g.Mul(shift, identity(g, a, *g.sizes(a)[-2:])))
    return g.Sub(sort(g, singular_values(g, shifted))[0], g.squeeze(shift, -1))


@rule("aten._linalg_eigh.default", examples=[call(SQUARE, "L", False)])
def eigh(g: OnnxBuilder, a: Value, triangle: str = "L", compute_v: bool = True) -> list[Value]:
    """The eigenvalues alone of a symmetric matrix."""
    if compute_v:
        raise Unsupported(_NO_VECTORS.format("eigenvectors"), hint="torch.linalg.eigvalsh converts")
    return [eigenvalues(g, a, triangle), g.constant([], a.dtype)]


@rule(
    "aten.linalg_pinv.atol_rtol_float", "aten.linalg_pinv.atol_rtol_tensor", examples=[call(_TALL), call(tensor(2, 3))]
)
def pseudo_inverse(g: OnnxBuilder, a: Value, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Value:
    """The inverse in the least-squares sense. Singular values under the tolerance count as zero."""
    wide, matrix = _is_wide(a), _symmetric(g, exact(g, a)) if hermitian else exact(g, a)
    columns, rotation = _orthogonalised(g, g.swap(matrix, -1, -2) if wide else matrix)
    squares = _dot(g, columns, columns)
    floor = exact(g, 0 if atol is None else atol)  # type: ignore[arg-type]
    if rtol is None:
        rtol = g.Where(g.Greater(floor, 0), 0, g.Mul(exact(g, g.most(*g.sizes(a)[-2:])), np.finfo(a.dtype).eps))
    largest = g.Sqrt(g.reduce("ReduceMax", squares, [-2, -1]))
    cutoff = g.unsqueeze(g.Max(floor, g.Mul(largest, exact(g, rtol))), -2, -1)
    weights = g.Where(g.Greater(g.Sqrt(squares), cutoff), g.Reciprocal(squares), 0)
    result = g.MatMul(g.Mul(rotation, weights), g.swap(columns, -1, -2))
    return g.swap(result, -1, -2) if wide else result


@rule("aten.linalg_matrix_exp.default", "aten.matrix_exp.default", examples=[call(SQUARE)])
def matrix_exp(g: OnnxBuilder, a: Value) -> Value:
    """exp(a) for a matrix: halve it until its series converges fast, then square the result back."""
    a = exact(g, a)
    norm = g.reduce("ReduceSum", g.Abs(a), [-2, -1], keepdims=True)
    halvings = g.Where(g.And(g.Greater(norm, 1), g.Less(norm, math.inf)), g.Ceil(g.Div(g.Log(norm), math.log(2))), 0)
    small = g.Div(a, g.Pow(g.cast(2, np.float64), halvings))
    total = one = identity(g, a, *g.sizes(a)[-2:])
    for term in range(18, 0, -1):
        total = g.Add(one, g.Div(g.MatMul(small, total), term))

    def square(step: Value, total: Value) -> list[Value]:
        return [g.Where(g.Less(exact(g, step), halvings), g.MatMul(total, total), total)]

    return g.loop(g.reduce("ReduceMax", halvings, None), [total], square)[0]
