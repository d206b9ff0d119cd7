"""Python's and NumPy's functions of numbers, for those that are known only as the model runs.

Each gives `NotImplemented` where the plain function will do.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convkit.formats.torch.compat import lacks_data
from convkit.formats.torch.dynamic.series import SYMBOLIC, as_tensor, at_least_zero


def number(value: Any) -> Any:
    """The element of a traced tensor that has one; else `value`."""
    return value.item() if isinstance(value, Tensor) and lacks_data(value) else value


def _int(value: Any = 0, *rest: Any) -> Any:
    value = number(value.long() if isinstance(value, Tensor) else value)
    if isinstance(value, torch.SymBool):
        return as_tensor(value).long().item()
    return torch.sym_int(value) if isinstance(value, SYMBOLIC) else NotImplemented


def _float(value: Any = 0.0) -> Any:
    value = number(value.double() if isinstance(value, Tensor) else value)
    if isinstance(value, torch.SymBool):
        return as_tensor(value).double().item()
    return torch.sym_float(value) if isinstance(value, SYMBOLIC) else NotImplemented


def _of_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_numbers(*args: Any) -> Any:
        args = tuple(number(arg) for arg in args)
        is_plain = all(isinstance(arg, (int, float, *SYMBOLIC)) for arg in args)
        return function(*args) if is_plain and any(isinstance(arg, SYMBOLIC) for arg in args) else NotImplemented

    return on_numbers


def _through_tensor(name: str, *numbers: Any) -> Any:
    return getattr(torch, name)(*(as_tensor(each).double() for each in numbers)).item()


def _log(x: Any, base: Any = None) -> Any:
    return _through_tensor("log", x) / (
        1 if base is None else _log(base) if isinstance(base, SYMBOLIC) else math.log(base)
    )


def _logarithm(name: str, x: Any) -> Any:
    result = _through_tensor(name, x)
    return torch.sym_max(result, 0.0) if isinstance(x, torch.SymInt) else result  # `2 ** ceil(it)` is then whole


@dataclass
class _Scalar:
    """A number that NumPy's functions have made, and which so has the methods of its scalars."""

    value: Any

    def item(self) -> Any:
        return self.value

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype) == np.int64 and not isinstance(self.value, torch.SymBool):
            return torch.sym_int(self.value)
        return as_tensor(self.value).to(getattr(torch, np.dtype(dtype).name)).item()


def with_methods(value: Any) -> Any:
    return _Scalar(value) if isinstance(value, SYMBOLIC) else value


def rounded(x: Any, digits: Any) -> Any:
    """Python rounds the exact value, so a product that only seems a tie goes the way of its rounding error."""
    if not isinstance(digits, int) or not 0 <= digits <= 7:
        return round(float(x), digits)
    x, scale = as_tensor(x), 10**digits
    product, high = x * scale, x.float().double()
    error = (high * scale - product) + (x - high) * scale
    is_false_tie = (product - product.floor() == 0.5) & (error != 0)
    return (torch.where(is_false_tie, product + error.sign() / 2, product.round()) / scale).item()


def bit_length(n: Any) -> Any:
    powers = 2 ** torch.arange(63)
    return at_least_zero((powers <= as_tensor(n).abs()).sum().item())


def _product(factors: Any, **options: Any) -> Any:
    is_symbolic = isinstance(factors, (list, tuple)) and any(isinstance(each, SYMBOLIC) for each in factors)
    return math.prod(factors) if is_symbolic and not options else NotImplemented


_ON_NUMBERS: dict[Any, Callable[..., Any]] = {
    divmod: lambda a, b: (a // b, a % b),
    round: round,
    math.log: _log,
    **{function: function for function in (math.floor, math.ceil, math.trunc)},
    **{module.sqrt: torch.sym_sqrt for module in (math, np)},
    **{module.fabs: lambda x: abs(torch.sym_float(x)) for module in (math, np)},
    **{module.log2: partial(_logarithm, "log2") for module in (math, np)},
    **{module.log10: partial(_logarithm, "log10") for module in (math, np)},
    **{
        getattr(module, name): partial(_through_tensor, name)
        for name in ("exp", "expm1", "log1p", "sin", "cos", "tan", "tanh", "hypot")
        for module in (math, np)
    },
    **{getattr(math, name): partial(_through_tensor, name) for name in ("asin", "acos", "atan", "atan2", "erf")},
    **{getattr(math, name): partial(_through_tensor, name) for name in ("isnan", "isinf", "isfinite")},
    **{np.log: _log, np.power: operator.pow, np.abs: abs, np.minimum: torch.sym_min, np.maximum: torch.sym_max},
    **{np.floor: lambda x: torch.sym_float(math.floor(x)), np.ceil: lambda x: torch.sym_float(math.ceil(x))},
    np.round: lambda x: torch.sym_float(round(x)),
}
STAND_INS: dict[Any, Callable[..., Any]] = {
    **{function: _of_numbers(own) for function, own in _ON_NUMBERS.items()},
    **{int: _int, float: _float, np.prod: _product},
}
