"""Reductions, sorting and matrix products."""

import builtins
import collections
import math
from typing import Any

import numpy as np
import paddle

from convkit.routes.torch_paddle.runtime.base import (
    along,
    as_float,
    cast,
    category,
    in_place,
    op,
    promote,
    refuse,
    widened,
)
from convkit.routes.torch_paddle.runtime.elementwise import maximum, minimum

SERVES = ("torch", "torch.Tensor")

_Ranked = collections.namedtuple("_Ranked", "values indices")


def _axes(input: Any, dim: Any) -> Any:
    """The axes to reduce; None, for all of them, also stands for an empty list."""
    axes = list(dim) if isinstance(dim, (tuple, list)) else [] if dim is None else [dim]
    return [int(axis) % input.ndim for axis in axes] if axes and input.ndim else None


def _summable(input: Any, dtype: Any) -> Any:
    return cast(input, dtype or (input.dtype if category(input.dtype) >= 2 else "int64"))


@op
def sum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """Integers and booleans add up in int64; in Paddle a sum of bytes overflows."""
    return cast(paddle.sum(_summable(cast(input, dtype), None), _axes(input, dim), keepdim=bool(keepdim)), dtype)


@op
def mean(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return paddle.mean(cast(input, dtype), _axes(input, dim), bool(keepdim))


@op
def prod(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return paddle.prod(_summable(input, dtype), _axes(input, dim), keepdim=keepdim)


@op
def nansum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return sum(paddle.where(input != input, paddle.zeros_like(input), input), dim, keepdim, dtype=dtype)


@op
def nanmean(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    total = nansum(input, dim, keepdim, dtype=dtype)
    return total / sum(input == input, dim, keepdim).astype(total.dtype)


@op
def count_nonzero(input: Any, dim: Any = None) -> Any:
    return sum(cast(input, "bool"), dim)


@op
def all(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    result = paddle.all(cast(input, "bool"), _axes(input, dim), keepdim)
    return cast(result, "uint8" if input.dtype == paddle.uint8 else None)


@op
def any(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    result = paddle.any(cast(input, "bool"), _axes(input, dim), keepdim)
    return cast(result, "uint8" if input.dtype == paddle.uint8 else None)


@op
def amax(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return widened(paddle.amax, input, _axes(input, dim), keepdim)


@op
def amin(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return widened(paddle.amin, input, _axes(input, dim), keepdim)


def _position(function: Any, input: Any, dim: Any, keepdim: Any) -> Any:
    values = input.detach() if category(input.dtype) >= 2 else input.astype("int64")
    if category(input.dtype) == 2:  # torch finds the first NaN
        extreme = math.inf if function is paddle.argmax else -math.inf
        values = paddle.where(paddle.isnan(values), paddle.full_like(values, extreme), values)
    if dim is None or not input.ndim:
        return function(values.flatten()).reshape([1] * input.ndim if keepdim else [])
    return function(values, int(dim), keepdim=bool(keepdim))


@op
def argmax(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _position(paddle.argmax, input, dim, keepdim)


@op
def argmin(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _position(paddle.argmin, input, dim, keepdim)


def _ranked(input: Any, indices: Any, dim: Any, keepdim: bool = True) -> Any:
    if not input.ndim:
        return _Ranked(input.clone(), indices)
    indices.stop_gradient = True
    values = widened(paddle.take_along_axis, input, indices, dim % input.ndim, False)
    return _Ranked(values, indices) if keepdim else _Ranked(values.squeeze(dim), indices.squeeze(dim))


@op
def max(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """With an axis, values and indices, where Paddle gives values alone. With a tensor, the larger of each pair."""
    if other is not None or isinstance(dim, paddle.Tensor):
        return maximum(input, dim if other is None else other)
    return amax(input) if dim is None else _ranked(input, argmax(input, dim, True), dim, keepdim)


@op
def min(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """With an axis, values and indices, where Paddle gives values alone. With a tensor, the smaller of each pair."""
    if other is not None or isinstance(dim, paddle.Tensor):
        return minimum(input, dim if other is None else other)
    return amin(input) if dim is None else _ranked(input, argmin(input, dim, True), dim, keepdim)


@op
def argsort(input: Any, dim: Any = -1, descending: bool = False, *, stable: bool = False) -> Any:
    """Always stable, as torch's is on the CPU."""
    values = input.detach() if category(input.dtype) >= 2 else input.astype("int64")
    return paddle.argsort(values, dim, bool(descending), stable=True)


@op
def sort(input: Any, dim: Any = -1, descending: bool = False, *, stable: bool = False) -> Any:
    """Values and indices, where Paddle gives values alone."""
    return _ranked(input, argsort(input, dim, descending), dim)


@op
def topk(input: Any, k: Any, dim: Any = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The result is sorted even if it need not be."""
    values = input.detach() if category(input.dtype) >= 2 else input.astype("int64")
    return _ranked(input, paddle.topk(values, int(k), dim, bool(largest))[1], dim)


@op
def kthvalue(input: Any, k: Any, dim: Any = -1, keepdim: bool = False) -> Any:
    return _ranked(input, along(argsort(input, dim), dim, slice(k - 1, k)), dim, keepdim)


@op
def median(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """Of an even count, the lower middle value; Paddle takes the mean of the two. A NaN wins."""
    if dim is None:
        return median(input.flatten(), 0).values
    middle = kthvalue(input, (input.shape[dim] + 1) // 2, dim, True).indices
    missing = input != input
    return _ranked(input, paddle.where(any(missing, dim, True), argmax(missing, dim, True), middle), dim, keepdim)


@op
def var(input: Any, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = None) -> Any:
    """A lone boolean is `unbiased`, not an axis."""
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    count = math.prod(input.shape[axis] for axis in _axes(input, dim) or range(input.ndim))
    freedom = count - (int(unbiased) if correction is None else correction)
    squares = sum(paddle.square(input - mean(input, dim, True)), dim, keepdim)
    return squares / freedom if freedom > 0 else squares * math.inf


@op
def std(input: Any, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = None) -> Any:
    """A lone boolean is `unbiased`, not an axis."""
    return paddle.sqrt(var(input, dim, unbiased, keepdim, correction=correction))


def var_mean(
    input: Any, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = None
) -> Any:
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def std_mean(
    input: Any, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = None
) -> Any:
    spread, centre = var_mean(input, dim, unbiased, keepdim, correction=correction)
    return paddle.sqrt(spread), centre


@op
def norm(input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    """The vector norm over all of `dim`; given two axes, Paddle's is a matrix norm."""
    input = cast(input, dtype)
    if p == "nuc":
        return paddle.linalg.matrix_norm(input, "nuc", _axes(input, dim) or [0, 1], keepdim)
    p, size = 2 if p in ("fro", None) else p, paddle.abs(input)
    if math.isinf(p):
        return (amax if p > 0 else amin)(size, dim, keepdim)
    if p in (0, 1):
        return sum(size if p else (size != 0).astype(size.dtype), dim, keepdim)
    total = sum(size ** float(p), dim, keepdim)
    zero = (total == 0).astype(total.dtype)  # keeps the gradient of a zero vector at zero, not NaN
    return (total + zero) ** (1 / p) * (1 - zero)


@op
def dist(input: Any, other: Any, p: Any = 2) -> Any:
    return norm(input - other, p)


def cdist(x1: Any, x2: Any, p: Any = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Any:
    return norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@op
def logsumexp(input: Any, dim: Any, keepdim: bool = False) -> Any:
    input = as_float(input)
    peak = amax(input.detach(), dim, True)
    peak = paddle.where(paddle.isinf(peak), paddle.zeros_like(peak), peak)
    total = paddle.log(sum(paddle.exp(input - peak), dim, keepdim))
    return total + peak.reshape(total.shape)


@op
def cumsum(input: Any, dim: Any, *, dtype: Any = None) -> Any:
    return cast(paddle.cumsum(_summable(input, dtype), dim), dtype)


@op
def cumprod(input: Any, dim: Any, *, dtype: Any = None) -> Any:
    return paddle.cumprod(_summable(input, dtype), dim)


@op
def cummax(input: Any, dim: Any) -> Any:
    return _Ranked(*paddle.cummax(input, dim))


@op
def cummin(input: Any, dim: Any) -> Any:
    return _Ranked(*paddle.cummin(input, dim))


@op
def unique(
    input: Any, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """The inverse has the shape of `input`, where Paddle's is flat."""
    values, inverse, counts = np.unique(input.numpy(), return_inverse=True, return_counts=True, axis=dim)
    inverse = inverse.reshape(input.shape if dim is None else -1)
    found = [paddle.to_tensor(part) for part in [values] + [inverse] * return_inverse + [counts] * return_counts]
    return tuple(found) if len(found) > 1 else found[0]


@op
def bincount(input: Any, weights: Any = None, minlength: Any = 0) -> Any:
    return paddle.bincount(input.astype("int64"), weights, minlength)


@op
def quantile(input: Any, q: Any, dim: Any = None, keepdim: bool = False, *, interpolation: str = "linear") -> Any:
    return paddle.quantile(input, q.tolist() if isinstance(q, paddle.Tensor) else q, dim, keepdim, interpolation)


@op
def matmul(input: Any, other: Any) -> Any:
    return widened(lambda x: paddle.matmul(x, other.astype(x.dtype)), input)


@op
def mm(input: Any, mat2: Any) -> Any:
    return matmul(input, mat2)


bmm = op(mm, "bmm")


@op
def mv(input: Any, vec: Any) -> Any:
    return matmul(input, vec)


@op
def dot(input: Any, tensor: Any) -> Any:
    return matmul(input, tensor)


@op
def outer(input: Any, vec2: Any) -> Any:
    input, vec2 = promote(input, vec2)
    return input.unsqueeze(1) * vec2.unsqueeze(0)


ger = op(outer, "ger")


@op
def addmm(input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    product = alpha * matmul(mat1, mat2)
    return product + beta * input if beta else product


addmm_ = in_place(addmm)


@op
def baddbmm(input: Any, batch1: Any, batch2: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return addmm(input, batch1, batch2, beta=beta, alpha=alpha)


@op
def cross(input: Any, other: Any, dim: Any = None) -> Any:
    return paddle.cross(input, other, list(input.shape).index(3) if dim is None else dim)


@op
def trace(input: Any) -> Any:
    return sum(paddle.diagonal(input))


@op
def multinomial(input: Any, num_samples: Any, replacement: bool = False, *, generator: Any = None) -> Any:
    refuse(generator=generator)
    return paddle.multinomial(input.detach(), num_samples, replacement)


def einsum(equation: Any, *operands: Any) -> Any:
    """Also takes the operands as one list, integer tensors, and axes named by numbers."""
    if not isinstance(equation, str):
        items = (equation, *operands)
        letters = ["".join("..." if n is Ellipsis else chr(ord("a") + n) for n in item) for item in items[1::2]]
        result = "".join("..." if n is Ellipsis else chr(ord("a") + n) for n in items[-1]) if len(items) % 2 else None
        equation, operands = ",".join(letters) + ("" if result is None else f"->{result}"), items[:-1:2]
    elif len(operands) == 1 and isinstance(operands[0], (tuple, list)):
        operands = tuple(operands[0])
    equation = equation.replace(" ", "")
    # Paddle folds capitals into small letters, so they need letters of their own, in the same order.
    used = sorted({letter for letter in equation if letter.isalpha()})
    equation = equation.translate({ord(letter): ord("a") + index for index, letter in enumerate(used)})
    if builtins.all(category(x.dtype) >= 2 for x in operands):
        return paddle.einsum(equation, *operands)
    return paddle.einsum(equation, *(x.astype("float64") for x in operands)).astype(promote(*operands)[0].dtype)
