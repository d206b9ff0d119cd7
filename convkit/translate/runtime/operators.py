"""Python's operators on values that may be tensors. Anything else gets the operator itself."""

import numbers
import operator
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime.aliasing import write
from convkit.translate.runtime.base import kept, promote
from convkit.translate.runtime.elementwise import real


def _promoting(function: Any, kinds: Any = np.floating) -> Any:
    """An operator that mixes integer, boolean and float tensors as torch does. Paddle's raises."""

    def call(a: Any, b: Any) -> Any:
        tensors = [each for each in (a, b) if paddle.is_tensor(each)]
        if len(tensors) == 2:
            a, b = promote(a, b) if a.dtype != b.dtype else (a, b)
        elif tensors and isinstance(b if tensors[0] is a else a, kinds):
            a, b = promote(a, b)
        return function(a, b)

    return call


def _updating(function: Any, fallback: Any) -> Any:
    """An augmented assignment that changes a tensor in place, so that its aliases see it. Paddle's rebinds."""

    def call(a: Any, b: Any, unshared: bool = False) -> Any:
        if not paddle.is_tensor(a):
            return fallback(a, b)
        old = a if function in (operator.add, operator.sub) else kept(a, b)
        operands = (
            promote(old, old if b is a else b) if paddle.is_tensor(b) or isinstance(b, numbers.Number) else (old, b)
        )
        return write(a, function(*operands), unshared=unshared)

    return call


def op_contains(tensor: Any, value: Any) -> Any:
    """`value in tensor`."""
    if paddle.is_tensor(tensor):
        return bool(operator.eq(*promote(tensor, value)).any())
    return value in tensor


def truth(value: Any) -> Any:
    """A value as a condition. To Paddle, a tensor that is negative is false."""
    return value.astype("bool") if paddle.is_tensor(value) else value


def op_number(value: Any) -> Any:
    """What `float` and `int` need: Paddle's take no tensor with axes, torch's any with one element."""
    return value.item() if isinstance(value, (paddle.Tensor, np.generic)) else value


def real_part(value: Any) -> Any:
    """`value.real`, which in Paddle is a method."""
    if paddle.is_tensor(value):
        return real(value)
    return value.real


def imag_part(value: Any) -> Any:
    """`value.imag`, which in Paddle is a method."""
    return value.imag() if paddle.is_tensor(value) else value.imag


def through_numpy(function: Any) -> Any:
    """One of NumPy's elementwise functions. As with torch, it gives a tensor if it is given one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*(arg.numpy() if paddle.is_tensor(arg) else arg for arg in args), **kwargs)
        return paddle.to_tensor(np.asarray(result)) if any(paddle.is_tensor(arg) for arg in args) else result

    return call
