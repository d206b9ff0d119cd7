"""NumPy arrays of a dynamic size, such as `np.arange(length)`. torch's own NumPy computes them as tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convkit.formats.torch.compat import numpy_on_tensors as twin
from convkit.formats.torch.dynamic.series import SYMBOLIC, TRACE, Unconvertible, as_tensor, at_least_zero

_MAKERS = ("arange", "zeros", "ones", "full", "eye", "tile", "repeat")
_REDUCTIONS = ("max", "mean", "min", "prod", "sum")
_METHODS = (*_REDUCTIONS, "astype", "copy", "cumsum", "flatten", "ravel", "repeat", "reshape", "swapaxes", "transpose")
_FUNCTIONS = (
    *_MAKERS,
    *_METHODS,
    *("clip", "concatenate", "expand_dims", "flip", "hstack", "meshgrid", "ones_like", "outer", "stack", "tril"),
    *("einsum", "triu", "vstack", "where", "zeros_like"),
)
"""Those for which torch's gives what NumPy's gives."""
_WEAK = {torch.SymInt: int, torch.SymFloat: float, int: int, float: float}
"""A Python number takes the dtype of the array that it meets."""
_IN_TORCH = "use torch's function of the same name"
_MIRRORED = "convkit_is_mirrored"


class TracedArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape, self.ndim = tensor, tuple(tensor.shape), tensor.ndim
        self.dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = (), **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.nout != 1 or not hasattr(twin, ufunc.__name__):
            raise _refusal(ufunc.__name__)
        kinds = (_WEAK.get(type(x)) or (x if isinstance(x, TracedArray) else np.asarray(x)).dtype for x in args)
        *types, _ = (getattr(torch, dtype.name) for dtype in ufunc.resolve_dtypes((*kinds, None)))
        given = (as_tensor(x) if type(x) in _WEAK else torch.as_tensor(untraced(x)) for x in args)
        result = _call(getattr(twin, ufunc.__name__), *(x.to(dtype) for x, dtype in zip(given, types, strict=True)))
        if out and isinstance(out[0], TracedArray):
            out[0].writable().tensor.copy_(result.tensor)
        elif out:
            raise _refusal(f"{ufunc.__name__} in place")
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            raise _refusal(function.__name__)
        result = _call(getattr(twin, function.__name__), *args, **kwargs)
        return self._mirrored_by(result) if function is np.flip else result

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _refusal("array")

    def __getattr__(self, name: str) -> Any:
        if name == "T":
            return self.transpose()
        if name in ("tolist", "item"):
            return getattr(self.tensor, name)
        if name not in _METHODS:
            raise AttributeError(name) if name.startswith("_") or name == "node" else _refusal(name)
        return partial(_call, getattr(twin.ndarray, name), self)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (int, torch.SymInt)):
            return self.row(index)
        result = _call(twin.ndarray.__getitem__, self, index)
        steps = (part.step for part in (index if isinstance(index, tuple) else (index,)) if isinstance(part, slice))
        return self._mirrored_by(result) if any(step is not None and step < 0 for step in steps) else result

    def __setitem__(self, index: Any, value: Any) -> None:
        _call(twin.ndarray.__setitem__, self.writable(), index, value)

    def _mirrored_by(self, other: TracedArray) -> TracedArray:
        """NumPy's reversed array is a view, and torch's is a copy."""
        for each in (self, other):
            setattr(each.tensor.untyped_storage(), _MIRRORED, True)
        return other

    def writable(self) -> TracedArray:
        if hasattr(self.tensor.untyped_storage(), _MIRRORED):
            raise Unconvertible("NumPy's array is written to, and shares memory with a reversed one", rewrite=_IN_TORCH)
        return self

    def __len__(self) -> Any:
        return self.shape[0]

    def __iter__(self) -> Any:
        return map(self.row, range(len(self)))

    def row(self, index: Any) -> Any:
        row = self.tensor.select(0, index)
        return TracedArray(row) if row.ndim else row.item()

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __int__(self) -> int:
        return int(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)


def untraced(value: Any, kind: Callable[[Tensor], Any] = lambda tensor: tensor) -> Any:
    """With the tensor, or a `kind` of it, in place of each traced array."""
    if type(value) in (list, tuple):
        parts = [untraced(each, kind) for each in value]
        return value if all(new is old for new, old in zip(parts, value, strict=True)) else type(value)(parts)
    if holds_sizes(value):
        return kind(torch.stack([as_tensor(each) for each in value.flat]).reshape(value.shape))
    return kind(value.tensor) if isinstance(value, TracedArray) else value


def holds_sizes(value: Any) -> bool:
    """NumPy keeps dynamic numbers as objects, as in `np.array([height, width])`."""
    return isinstance(value, np.ndarray) and value.dtype == object and any(isinstance(x, SYMBOLIC) for x in value.flat)


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def given(value: Any) -> Any:
        return np.dtype(value).name if isinstance(value, (type, np.dtype)) else untraced(value, twin.ndarray)

    result = function(*map(given, args), **{name: given(value) for name, value in kwargs.items()})
    if isinstance(result, (list, tuple)):
        return tuple(TracedArray(each.tensor) for each in result)
    if not isinstance(result, twin.ndarray):
        return result
    return result.tensor.item() if function.__name__ in _REDUCTIONS and not result.ndim else TracedArray(result.tensor)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    """With NumPy's own roundings, since the points are often cut to indices."""
    first, last, gaps = (as_tensor(each).double() for each in (start, stop, num - bool(endpoint)))
    places = torch.arange(num).double()
    points = places * _kept((last - first) / gaps.clamp(min=1)) + first
    points = torch.where((places == gaps) & (gaps > 0), last, points)
    return twin.ndarray(points.floor() if np.issubdtype(dtype, np.integer) else points).astype(dtype or "float64")


def _arange(*bounds: Any, **options: Any) -> Any:
    """NumPy steps by the distance between its first two points, which is not quite the step."""
    if options.keys() - {"dtype"} or not any(isinstance(each, (float, torch.SymFloat)) for each in bounds):
        return vars(twin)["arange"](*bounds, **options)
    dtype = np.dtype(options.get("dtype") or "float64")
    given = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, stop, step = (as_tensor(each).double() for each in given)
    count = at_least_zero(((stop - start) / _kept(step)).ceil().long().item())
    first, second = (each.to(getattr(torch, dtype.name)) for each in (start, start + step))
    return twin.ndarray(first + torch.arange(count).to(first.dtype) * (second - first))


def _kept(quotient: Tensor) -> Tensor:
    """onnxruntime would make `a / n` of `a * (1 / n)`, which rounds otherwise."""
    return torch.where(quotient == 0, 0, quotient)


def _made(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    parts = (part for x in (*args, *kwargs.values()) for part in (x if isinstance(x, (list, tuple)) else (x,)))
    if not any(isinstance(part, SYMBOLIC) for part in parts):
        return NotImplemented
    TRACE.get().doubt(True)
    return _call(function, *args, **kwargs)


def _refusal(name: str) -> Unconvertible:
    return Unconvertible(f"NumPy's `{name}` gets an array of a dynamic size, or one from the inputs", rewrite=_IN_TORCH)


STAND_INS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): partial(_made, getattr(twin, name)) for name in _MAKERS},
    np.arange: partial(_made, _arange),
    np.linspace: partial(_made, _linspace),
    torch.from_numpy: lambda array: NotImplemented if isinstance(array, Tensor) else untraced(array),
}
