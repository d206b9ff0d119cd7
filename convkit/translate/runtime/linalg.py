"""Norms and decompositions from `torch.linalg`."""

import collections
import math
from typing import Any

import paddle

from convkit.translate.runtime import mul
from convkit.translate.runtime.base import all_learning, cast, op, refuse, sizes_of
from convkit.translate.runtime.creation import as_tensor
from convkit.translate.runtime.elementwise import div, masked_fill, real, where
from convkit.translate.runtime.reductions import norm
from convkit.translate.runtime.shapes import adjoint, transpose

SERVES = ("torch.linalg",)
PREFIX = "linalg_"

_WithV = collections.namedtuple("_WithV", "U S V")
_WithVh = collections.namedtuple("_WithVh", "U S Vh")
_Eigen = collections.namedtuple("_Eigen", "eigenvalues eigenvectors")
_Determinant = collections.namedtuple("_Determinant", "sign logabsdet")


@op
def vector_norm(input: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """The norm over all of `dim`, taken as one vector."""
    return norm(input, ord, dim, keepdim, dtype=dtype)


@op
def linalg_norm(input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """A vector norm or a matrix norm. Over two axes, `ord` names a matrix norm."""
    axes = list(range(input.ndim)) if dim is None else list(dim) if isinstance(dim, (tuple, list)) else [dim]
    if ord is None or len(axes) == 1:
        return norm(input, ord, dim, keepdim, dtype=dtype)
    return real(paddle.linalg.matrix_norm(cast(input, dtype), ord, axes, keepdim))


@op
def matrix_norm(input: Any, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: Any = None) -> Any:
    """A norm of each matrix, by default the root of its sum of squares."""
    return linalg_norm(input, None if ord == "fro" else ord, dim, keepdim, dtype=dtype)


@op
def linalg_svd(A: Any, full_matrices: bool = True) -> Any:
    """`U`, `S` and `Vh`. They are full unless told; in Paddle they are not. A pair of vectors may differ in sign."""
    return _WithVh(*paddle.linalg.svd(A, full_matrices))


def _svd_with_v(input: Any, some: bool = True, compute_uv: bool = True) -> Any:
    """`U`, `S` and `V`, where Paddle's gives the transpose of `V`. A pair of vectors may differ in sign."""
    u, s, vh = paddle.linalg.svd(input, not some or not compute_uv)
    u, vh = (u, vh) if compute_uv else (paddle.zeros_like(u), paddle.zeros_like(vh))
    return _WithV(u, s, adjoint(vh))


svd_with_v = op(_svd_with_v, "svd")


def older_qr(input: Any, some: bool = True) -> Any:
    """The older `torch.qr`, which says by a flag whether Q is reduced."""
    return collections.namedtuple("qr", "Q R")(*paddle.linalg.qr(input, "reduced" if some else "complete"))


@op
def slogdet(input: Any) -> Any:
    """The determinant's sign and the logarithm of its size, as a pair; Paddle stacks them."""
    both = paddle.linalg.slogdet(input)
    return _Determinant(both[0].detach(), real(both[1]))


@op
def logdet(input: Any) -> Any:
    """The logarithm of the determinant: NaN if that is negative."""
    found = slogdet(input)
    if input.is_complex():
        return paddle.complex(found.logabsdet, paddle.angle(found.sign))
    return where(found.sign < 0, math.nan, found.logabsdet)


@op
def solve_triangular(A: Any, B: Any, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    """`X` such that `A @ X` is `B`, or `X @ A` if not `left`."""
    A = masked_fill(A, paddle.eye(sizes_of(A)[-1]) > 0, 1) if unitriangular else A
    A, B = all_learning(A, B)
    solved = paddle.linalg.triangular_solve(A, B if left else transpose(B, -1, -2), upper, not left)
    return solved if left else transpose(solved, -1, -2)


@op
def solve(A: Any, B: Any, *, left: bool = True) -> Any:
    """`X` such that `A @ X` is `B`. A `B` with one vector for each matrix is read as vectors; Paddle reads a matrix."""
    if not left:
        return transpose(solve(transpose(A, -1, -2), transpose(B, -1, -2)), -1, -2)
    A, B = all_learning(A, B)
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        return paddle.linalg.solve(A, B.unsqueeze(-1)).squeeze(-1)
    return paddle.linalg.solve(A, B)


@op
def svdvals(A: Any) -> Any:
    """The singular values of each matrix, the largest first."""
    return paddle.linalg.svd(A)[1].reshape([*sizes_of(A)[:-2], min(sizes_of(A)[-2:])])


@op
def pinv(input: Any, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Any:
    """The pseudo-inverse. Singular values up to the larger tolerance count as zero; Paddle's default is smaller."""
    refuse(hermitian=hermitian)
    if 0 in input.shape:
        return adjoint(input)
    u, values, vh = paddle.linalg.svd(input.detach())
    values, rtol = real(values), rcond if rtol is None else rtol
    default = 0.0 if atol else paddle.finfo(values.dtype).eps * max(sizes_of(input)[-2:])
    low, share = (
        as_tensor(each, values.dtype).unsqueeze(-1) for each in (atol or 0.0, default if rtol is None else rtol)
    )
    dropped = values <= paddle.maximum(low, share * values[..., :1])
    result = mul(adjoint(vh), masked_fill(1 / masked_fill(values, dropped, 1), dropped, 0).unsqueeze(-2)) @ adjoint(u)
    if input.stop_gradient:
        return result
    # As in torch, the gradient is that of a matrix whose rank stays as it is.
    fixed, change = input.detach(), input - input.detach()
    left, right = result @ adjoint(result) @ adjoint(change), adjoint(change) @ adjoint(result) @ result
    return result - result @ change @ result + left - left @ fixed @ result + right - result @ fixed @ right


@op
def eigh(input: Any, UPLO: str = "L") -> Any:
    """The eigenvalues of a symmetric matrix, ascending, and its eigenvectors, whose signs are free."""
    # Paddle's gradient is wrong for some batches, so the results are moved to first order instead.
    values, vectors = paddle.linalg.eigh(input.detach(), UPLO)
    values = real(values)
    if not input.stop_gradient:
        change = adjoint(vectors) @ (input - input.detach()) @ vectors
        gaps = masked_fill(
            values.unsqueeze(-2) - values.unsqueeze(-1), values.unsqueeze(-2) == values.unsqueeze(-1), math.inf
        )
        values, vectors = values + real(paddle.diagonal(change, 0, -2, -1)), vectors + vectors @ div(change, gaps)
    return _Eigen(values, vectors)
