"""Sizes that the code holds in 0-d tensors. torch would take such a tensor's number for one that depends on data."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from convkit.formats.torch import compat

_HELD = "convkit_number"
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")},
    **dict.fromkeys(("floor_divide", "floordiv"), operator.floordiv),
    **dict.fromkeys(("tensor", "as_tensor", "scalar_tensor", "clone", "detach"), lambda number: number),
    "rsub": lambda a, b: b - a,
    "remainder": operator.mod,
}


def held(x: Tensor) -> Any:
    """The number, the truth value or the sizes that a tensor is known to hold; else None."""
    number, version = vars(x).get(_HELD, (None, None))
    return number if number is not None and version == compat.version(x) else None


def number_in(value: Any) -> Any:
    """The whole number that a value is or is known to hold; else None."""
    value = held(value) if isinstance(value, Tensor) else value
    return value if isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool) else None


def note_number(func: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """Remember what a call has put in its result, if that follows from sizes."""
    if func in (torch.tensor, torch.as_tensor) and args and isinstance(args[0], (tuple, list)):
        if result.dtype == torch.int64 and all(isinstance(each, (int, torch.SymInt)) for each in args[0]):
            vars(result)[_HELD] = tuple(args[0]), compat.version(result)
    if func is Tensor.__getitem__ and isinstance(vector := held(args[0]), tuple) and type(args[1]) is int:
        vars(result)[_HELD] = vector[args[1]], compat.version(result)
    if not isinstance(result, Tensor) or result.ndim or result.dtype not in (torch.int64, torch.bool) or not args:
        return
    name = getattr(func, "__name__", "").partition(".")[0]
    name = name.strip("_") if name.startswith("__") else name
    numbers = [number_in(arg) for arg in args]
    if any(number is None for number in numbers) or kwargs.get("alpha", 1) != 1:
        return
    if name == "div" and kwargs.get("rounding_mode") and len(numbers) == 2:
        is_floor = kwargs["rounding_mode"] == "floor" or all(compat.known_truth(each >= 0) for each in numbers)
        name = "floordiv" if is_floor else name
    if name in _OPERATORS and any(isinstance(arg, (Tensor, torch.SymInt)) for arg in args):
        number = _OPERATORS[name](*numbers[:2])
        if isinstance(number, (bool, torch.SymBool)) == (result.dtype == torch.bool):
            vars(result)[_HELD] = number, compat.version(result)


def item(x: Tensor) -> Any:
    """`x.item()`."""
    if (number := number_in(x)) is None and isinstance(number := x.item(), torch.SymInt) and not x.ndim:
        vars(x)[_HELD] = number, compat.version(x)
    return number


def forget(x: Tensor) -> None:
    """A later round of a loop may find another number in `x`."""
    vars(x).pop(_HELD, None)
    compat.forget_item(x)
