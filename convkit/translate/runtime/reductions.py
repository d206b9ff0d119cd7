"""Reductions, sorting and matrix products."""

import collections
import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import amax, amin, any, argmax, argmin, maximum, minimum
from convkit.translate.runtime.base import along, as_float, cast, category, op, refuse, sizes_of, widened
from convkit.translate.runtime.elementwise import real, where

SERVES = ("torch", "torch.Tensor")

_Ranked = collections.namedtuple("_Ranked", "values indices")
_Extremes = collections.namedtuple("_Extremes", "min max")


def _axes(input: Any, dim: Any) -> Any:
    """The axes to reduce; None, for all of them, also stands for an empty list."""
    axes = list(dim) if isinstance(dim, (tuple, list)) else [] if dim is None else [dim]
    return [int(axis) % input.ndim for axis in axes] if axes and input.ndim else None


def _summable(input: Any, dtype: Any) -> Any:
    return cast(input, dtype or (input.dtype if category(input.dtype) >= 2 else "int64"))


@op
def sum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """Add up over some axes, or over all. Integers and booleans add up in int64; in Paddle a sum of bytes overflows."""
    return cast(paddle.sum(_summable(cast(input, dtype), None), _axes(input, dim), keepdim=bool(keepdim)), dtype)


@op
def mean(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """The mean over some axes, or over all. Paddle's takes no `dtype` to compute in."""
    return paddle.mean(cast(input, dtype), _axes(input, dim), bool(keepdim))


@op
def prod(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """Integers multiply in int64. Paddle's gradient is NaN at a zero, so zeros are set aside."""
    input, axes = _summable(input, dtype), _axes(input, dim)
    if input.stop_gradient or not input.ndim:
        return paddle.prod(input, axes, keepdim=keepdim) if input.ndim else input.clone()
    zero = input == 0
    zeros = sum(zero, axes, keepdim)
    lone = sum(where(zero, input, 0), axes, keepdim)
    return paddle.prod(where(zero, 1, input), axes, keepdim=keepdim) * where(zeros == 0, 1, where(zeros == 1, lone, 0))


@op
def nansum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """A sum in which NaN counts as zero."""
    return sum(paddle.where(input != input, paddle.zeros_like(input), input), dim, keepdim, dtype=dtype)


@op
def nanmean(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """The mean of the elements that are not NaN."""
    total = nansum(input, dim, keepdim, dtype=dtype)
    return total / sum(input == input, dim, keepdim).astype(total.dtype)


def _logical(function: Any, input: Any, dim: Any, keepdim: Any) -> Any:
    result = function(cast(input, "bool"), _axes(input, dim), keepdim)
    return cast(result, "uint8" if input.dtype == paddle.uint8 else None)


@op
def aminmax(input: Any, *, dim: Any = None, keepdim: bool = False) -> Any:
    """The smallest and the largest value, as `min` and `max`."""
    return _Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))


def _position(function: Any, input: Any, dim: Any, keepdim: Any) -> Any:
    values = input.detach() if category(input.dtype) >= 2 else input.astype("int64")
    if category(input.dtype) == 2:  # torch finds the first NaN
        extreme = math.inf if function is paddle.argmax else -math.inf
        values = paddle.where(paddle.isnan(values), paddle.full_like(values, extreme), values)
    if dim is None or not input.ndim:
        return function(values.flatten()).reshape([1] * input.ndim if keepdim else [])
    return function(values, int(dim), keepdim=bool(keepdim))


def _ranked(input: Any, indices: Any, dim: Any, keepdim: bool = True) -> Any:
    if not input.ndim:
        return _Ranked(input.clone(), indices)
    indices.stop_gradient = True
    values = widened(paddle.take_along_axis, input, indices, dim % input.ndim, False)
    return _Ranked(values, indices) if keepdim else _Ranked(values.squeeze(dim), indices.squeeze(dim))


@op
def max(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest value.

    With an axis, values and indices, where Paddle gives values alone. With a tensor, the larger of each pair.
    """
    if other is not None or paddle.is_tensor(dim):
        return maximum(input, dim if other is None else other)
    return amax(input) if dim is None else _ranked(input, argmax(input, dim, True), dim, keepdim)


@op
def min(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest value.

    With an axis, values and indices, where Paddle gives values alone. With a tensor, the smaller of each pair.
    """
    if other is not None or paddle.is_tensor(dim):
        return minimum(input, dim if other is None else other)
    return amin(input) if dim is None else _ranked(input, argmin(input, dim, True), dim, keepdim)


@op
def argsort(input: Any, dim: Any = -1, descending: bool = False, *, stable: bool = False) -> Any:
    """The indices that sort an axis. Always stable, as torch's is on the CPU."""
    values = input.detach() if category(input.dtype) >= 2 else input.astype("int64")
    return paddle.argsort(values, dim, bool(descending), stable=True)


@op
def sort(input: Any, dim: Any = -1, descending: bool = False, *, stable: bool = False) -> Any:
    """Sort along an axis. Values and indices, where Paddle gives values alone."""
    return _ranked(input, argsort(input, dim, descending), dim)


@op
def topk(input: Any, k: Any, dim: Any = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The `k` largest or smallest values, and their indices. The result is sorted even if it need not be."""
    values = input.detach() if category(input.dtype) >= 2 else input.astype("int64")
    return _ranked(input, paddle.topk(values, int(k), dim, bool(largest))[1], dim)


@op
def kthvalue(input: Any, k: Any, dim: Any = -1, keepdim: bool = False) -> Any:
    """The `k`th smallest value and its index. Among equal values, torch may name another."""
    order = argsort(input, dim)
    return _ranked(input, along(order, dim, slice(k - 1, k)) if input.ndim else order, dim, keepdim)


@op
def median(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The middle value. Of an even count, the lower middle value; Paddle takes the mean of the two. A NaN wins."""
    if dim is None:
        return median(input.flatten(), 0).values
    if not input.ndim:
        return kthvalue(input, 1)
    middle = kthvalue(input, (sizes_of(input)[dim] + 1) // 2, dim, True).indices
    missing = input != input
    return _ranked(input, paddle.where(any(missing, dim, True), argmax(missing, dim, True), middle), dim, keepdim)


@op
def var(input: Any, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = None) -> Any:
    """The variance. A lone boolean is `unbiased`, not an axis."""
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    count = math.prod(sizes_of(input)[axis] for axis in _axes(input, dim) or range(input.ndim))
    freedom: Any = count - (int(unbiased) if correction is None else correction)
    centred = input - mean(input, dim, True)
    squares = sum(real(centred * centred.conj()) if input.is_complex() else centred * centred, dim, keepdim)
    if paddle.is_tensor(freedom):
        return squares / freedom.astype(squares.dtype)
    return squares / freedom if freedom > 0 else squares * math.inf


@op
def std(input: Any, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = None) -> Any:
    """The standard deviation. A lone boolean is `unbiased`, not an axis."""
    return paddle.sqrt(var(input, dim, unbiased, keepdim, correction=correction))


@op
def norm(input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    """The vector norm over all of `dim`; given two axes, Paddle's is a matrix norm."""
    input = cast(input, dtype)
    if p == "nuc":
        return paddle.linalg.matrix_norm(input, "nuc", _axes(input, dim) or [0, 1], keepdim)
    p, size = 2 if p in ("fro", None) else p, real(paddle.abs(input))
    if math.isinf(p):
        return (amax if p > 0 else amin)(size, dim, keepdim)
    if p in (0, 1):
        return sum(size if p else (size != 0).astype(size.dtype), dim, keepdim)
    total = sum(size ** float(p), dim, keepdim)
    zero = (total == 0).astype(total.dtype)  # keeps the gradient of a zero vector at zero, not NaN
    return (total + zero) ** (1 / p) * (1 - zero)


@op
def renorm(input: Any, p: Any, dim: Any, maxnorm: Any) -> Any:
    """Scale down each slice along `dim` whose norm exceeds `maxnorm`."""
    sizes = norm(input, p, [axis for axis in range(input.ndim) if axis != dim % input.ndim], True)
    return input * where(sizes > maxnorm, maxnorm / (sizes + 1e-7), 1.0)


def pdist(input: Any, p: Any = 2.0) -> Any:
    """The distance between each pair of rows, in the order of the upper triangle."""
    first, second = map(paddle.to_tensor, np.triu_indices(len(input), 1))
    return norm(input[first] - input[second], p, -1)


def cdist(x1: Any, x2: Any, p: Any = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Any:
    """The distance from each row of `x1` to each row of `x2`."""
    return norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@op
def logsumexp(input: Any, dim: Any, keepdim: bool = False) -> Any:
    """The logarithm of a sum of exponentials, without overflow."""
    input = as_float(input)
    peak = amax(input.detach(), dim, True)
    peak = paddle.where(paddle.isinf(peak), paddle.zeros_like(peak), peak)
    total = paddle.log(sum(paddle.exp(input - peak), dim, keepdim))
    return total + peak.reshape(sizes_of(total))


@op
def logcumsumexp(input: Any, dim: Any) -> Any:
    """The logarithm of a running sum of exponentials, without overflow."""
    refuse(complex_input=input.is_complex())
    if not input.ndim:
        return input.clone()
    return _LogCumSumExp.apply(input, dim % input.ndim)


class _LogCumSumExp(paddle.autograd.PyLayer):
    """The gradient is taken in logarithms, and rounded where torch rounds it, which shows for large inputs."""

    @staticmethod
    def forward(ctx: Any, input: Any, dim: Any) -> Any:
        result = cast(paddle.logcumsumexp(cast(input, "float64"), dim), input.dtype)
        ctx.held = input.detach(), result.detach(), dim
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        input, result, dim = ctx.held
        lowest = paddle.finfo(input.dtype).min
        logs = (where(part > 0, paddle.log(part), lowest) - result for part in (gradient, -gradient))
        up, down = (paddle.exp(logcumsumexp(each.flip(dim), dim).flip(dim) + input) for each in logs)
        return up - down
