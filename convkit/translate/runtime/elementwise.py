"""Elementwise arithmetic, comparison and logic."""

import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import add, eq, floor_divide, fmod, gt, logaddexp, lt, mul, sub
from convkit.translate.runtime.base import (
    all_learning,
    as_float,
    broadcast_tensors,
    cast,
    category,
    common_dtype,
    op,
    promote,
    widened,
)

SERVES = ("torch", "torch.Tensor")


def _binary(function: Any, input: Any, other: Any) -> Any:
    input, other = promote(input, other)
    return widened(lambda x: function(x, other.astype(x.dtype)), input)


def _test(function: Any, input: Any, other: Any) -> Any:
    result = function(*promote(input, other))
    result.stop_gradient = True
    return result


def _added(function: Any, input: Any, other: Any, scaled: Any, alpha: Any) -> Any:
    alpha, other = (other, *scaled) if scaled else (alpha, other)
    input, other = promote(input, other)
    return widened(lambda x: function(x, (other if alpha == 1 else other * alpha).astype(x.dtype)), input)


@op
def div(input: Any, other: Any, *, rounding_mode: Any = None) -> Any:
    """True division, or division rounded down or toward zero."""
    input, other = promote(input, other)
    if rounding_mode is None:
        return as_float(input) / as_float(other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if category(input.dtype) >= 2:
        return paddle.trunc(input / other)
    return floor_divide(sub(input, fmod(input, other)), other)


@op
def pow(input: Any, exponent: Any) -> Any:
    """Raise to a power. Either the base or the exponent may be a number."""
    if not paddle.is_tensor(exponent) and category(input.dtype) == 2:
        return input ** float(exponent)
    return paddle.pow(*promote(input, exponent))


@op
def square(input: Any) -> Any:
    """Each element times itself. Booleans become integers."""
    input = cast(input, None if category(input.dtype) else "int64")
    return mul(input, input)


@op
def float_power(input: Any, exponent: Any) -> Any:
    """Raise to a power, in double precision."""
    dtype = "complex128" if category(common_dtype(input, exponent)) == 3 else "float64"
    return pow(*(cast(x, dtype) if paddle.is_tensor(x) else x for x in (input, exponent)))


@op
def logaddexp2(input: Any, other: Any) -> Any:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


@op
def atan2(input: Any, other: Any) -> Any:
    """The angle of the point (`other`, `input`). Integers become floats, and shapes are broadcast."""
    return paddle.atan2(*all_learning(*broadcast_tensors(*map(as_float, promote(input, other)))))


@op
def signbit(input: Any) -> Any:
    """Whether the sign bit is set, as it is for -0.0."""
    return paddle.to_tensor(np.array(np.signbit(as_float(input).numpy())), place=input.place)


@op
def copysign(input: Any, other: Any) -> Any:
    """The size of `input` with the sign of `other`, which may be a number."""
    input, other = (as_float(x) for x in promote(input, other))
    return paddle.abs(input) * (1 - 2 * signbit(other).astype(input.dtype))


@op
def heaviside(input: Any, values: Any) -> Any:
    """0 below zero, 1 above it, and `values` at zero."""
    return where(input == 0, values, (input > 0).astype(input.dtype))


def real(input: Any) -> Any:
    """The real part. A tensor that is not complex is its own, where Paddle raises."""
    return input.real() if input.is_complex() else input


@op
def round(input: Any, *, decimals: Any = 0) -> Any:
    """Round to the nearest. Halves go to the even neighbour."""
    return paddle.round(input, decimals) if category(input.dtype) >= 2 else input.clone()


@op
def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    """Keep each element within bounds.

    Bounds may be tensors, a float bound makes an integer tensor float, and if they cross `max` wins.
    """
    bounds = [bound for bound in (min, max) if bound is not None]
    input = promote(input, *bounds)[0]
    if min is not None:
        input = where(lt(input, min), min, input)
    return input if max is None else where(gt(input, max), max, input)


def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    """Choose by element. With the condition alone, the positions where it holds, one tensor an axis."""
    if input is None:
        return tuple(paddle.nonzero(condition).unbind(1))
    input, other = promote(input, other)
    return widened(lambda x: paddle.where(cast(condition, "bool"), x, other.astype(x.dtype)), input)


@op
def masked_fill(input: Any, mask: Any, value: Any) -> Any:
    """`value` wherever `mask` holds. `value` takes the dtype of `input`, and `mask` may be broadcast."""
    value = value if paddle.is_tensor(value) else paddle.full([], value, input.dtype)
    return where(mask, cast(value, input.dtype), input)


@op
def addcmul(input: Any, tensor1: Any, tensor2: Any, *scaled: Any, value: Any = 1) -> Any:
    """`input + value * tensor1 * tensor2`. The old form, with `value` second, works too."""
    value, tensor1, tensor2 = (tensor1, tensor2, *scaled) if scaled else (value, tensor1, tensor2)
    return add(input, mul(tensor1, tensor2), alpha=value)


@op
def addcdiv(input: Any, tensor1: Any, tensor2: Any, *scaled: Any, value: Any = 1) -> Any:
    """`input + value * tensor1 / tensor2`. The old form, with `value` second, works too."""
    value, tensor1, tensor2 = (tensor1, tensor2, *scaled) if scaled else (value, tensor1, tensor2)
    return add(input, div(tensor1, tensor2), alpha=value)


@op
def lerp(input: Any, end: Any, weight: Any) -> Any:
    """The point that lies a share `weight` of the way from `input` to `end`."""
    return input + weight * (end - input)


@op
def logit(input: Any, eps: Any = None) -> Any:
    """The inverse of the sigmoid. `eps` keeps the input away from 0 and 1."""
    input = as_float(input) if eps is None else clamp(input, eps, 1 - eps)
    return paddle.log(input / (1 - input))


@op
def xlogy(input: Any, other: Any) -> Any:
    """`input * log(other)`, which is zero where `input` is."""
    input, other = (as_float(x) for x in promote(input, other))
    return input * paddle.log(where((input == 0) & ~paddle.isnan(other), 1.0, other))


@op
def digamma(input: Any) -> Any:
    """The derivative of `lgamma`. Paddle's gradient is wrong below zero, so there it is taken by reflection."""
    input = as_float(input)
    if input.stop_gradient:
        return paddle.digamma(input)
    negative, exact = input < 0, cast(input, "float64")
    turn = math.pi / paddle.tan(math.pi * where(negative, exact, 0.5))
    return cast(paddle.digamma(where(negative, 1 - exact, exact)) - turn, input.dtype)


@op
def nan_to_num(input: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """Replace NaN, and by default put the largest finite numbers for the infinities."""
    if category(input.dtype) < 2:
        return input.clone()
    limits = paddle.finfo(input.dtype)
    result = masked_fill(input, input == math.inf, limits.max if posinf is None else posinf)
    result = masked_fill(result, input == -math.inf, limits.min if neginf is None else neginf)
    return masked_fill(result, paddle.isnan(input), nan or 0.0)


@op
def isclose(input: Any, other: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Whether each pair is within `atol + rtol * abs(other)`. Paddle's does not broadcast."""
    input, other = paddle.broadcast_tensors([as_float(x.detach()) for x in promote(input, other)])
    return paddle.isclose(input, other, float(rtol), float(atol), equal_nan)


@op
def allclose(input: Any, other: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Whether every pair is close. A Python bool; Paddle's is a tensor, and does not broadcast."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@op
def equal(input: Any, other: Any) -> Any:
    """Whether two tensors are the same throughout. Paddle's `equal` compares element by element."""
    return input.shape == other.shape and bool(eq(input, other).all())
