"""Keep sizes dynamic through `torch.fft` and complex arithmetic, whose own code takes them as plain numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from convkit.formats.torch import compat


def _transform(function: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """torch asks whether to pad or to cut, and which stride is the largest. The rule is right either way."""
    shapes = getattr(getattr(input, "fake_mode", None), "shape_env", None)
    given = dict(zip(("n", "dim"), args, strict=False)) | kwargs
    is_half, axis = function in (torch.fft.irfft, torch.fft.hfft), given.get("dim", -1)
    if isinstance(n := given.get("n"), torch.SymInt) and compat.depends_on_data(n):  # as a power of 2 is, to torch
        compat.promise(n >= 1)
        input = _resized(input, n // 2 + 1 if is_half else n, axis)
    elif is_half and n is None and input.ndim and compat.depends_on_data(input.shape[axis]):
        compat.promise(2 * (input.shape[axis] - 1) >= 1)
    with shapes.suppress_guards() if shapes else nullcontext():
        return function(input, *args, **kwargs)


def _resized(x: Tensor, size: Any, axis: int) -> Tensor:
    """Cut, or filled with zeros."""
    zero = x.new_zeros([1 if each == axis % x.ndim else length for each, length in enumerate(x.shape)])
    return torch.cat([x, zero], axis).index_select(axis, torch.arange(size).clamp(max=x.shape[axis]))


def _shift(extra: int, input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    axes = list(range(input.ndim)) if dim is None else [dim] if isinstance(dim, int) else list(dim)
    return input.roll([(input.shape[axis] + extra) // 2 for axis in axes], axes) if axes else input.clone()


def _frequencies(half: bool, n: Any, d: Any = 1.0, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    bins = torch.arange(n // 2 + 1 if half else n, device=device)
    bins = bins if half else (bins + n // 2) % n - n // 2
    return bins.to(dtype or torch.get_default_dtype()) / (n * d)


def _istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Tensor:
    """ATen's op takes `length` as a plain number, and its trace fails on an odd `n_fft`. Those go to an op of ours."""
    if length is None and n_fft % 2:
        length = (hop_length or n_fft // 4) * (input.shape[-1] - 1) + (1 if center else n_fft)
    op = torch.ops.convkit.istft if isinstance(length, torch.SymInt) or n_fft % 2 else torch.istft
    return op(input, n_fft, hop_length, win_length, window, center, normalized, onesided, length, return_complex)


def _mean(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A complex mean would take its count as a plain number."""
    if not input.is_complex() or kwargs.get("dtype"):
        return torch.mean(input, *args, **kwargs)
    return torch.complex(input.real.mean(*args, **kwargs), input.imag.mean(*args, **kwargs))


def _arithmetic(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """A size that meets a complex tensor would become a plain complex number, so it is made a tensor first."""
    z = next((each for each in args if isinstance(each, Tensor) and each.is_complex()), None)
    if z is not None:
        sizes: Any = (torch.SymInt, torch.SymFloat)
        args = tuple(
            torch.full((), each, dtype=z.dtype.to_real()) if isinstance(each, sizes) else each for each in args
        )
    return function(*args, **kwargs)


def _signal_shape(z: Tensor, *settings: Any) -> Tensor:
    *_, length, return_complex = settings
    return z.new_empty([*z.shape[:-2], length], dtype=z.dtype if return_complex else z.dtype.to_real())


_LIBRARY = torch.library.Library("convkit", "FRAGMENT")
_LIBRARY.define(
    "istft(Tensor self, int n_fft, int? hop_length, int? win_length, Tensor? window, bool center, bool normalized, "
    "bool? onesided, SymInt length, bool return_complex) -> Tensor"
)
_LIBRARY.impl("istft", torch.istft, "CompositeExplicitAutograd")
torch.library.register_fake("convkit::istft", _signal_shape, lib=_LIBRARY)
_TRANSFORMS = [
    getattr(torch.fft, f"{way}{kind}fft{axes}")
    for way in ("", "i")
    for kind in ("", "r", "h")
    for axes in ("", "2", "n")
]
_ARITHMETIC = [
    *(getattr(owner, name) for owner in (torch, Tensor) for name in ("add", "sub", "mul", "div")),
    *(getattr(Tensor, name) for name in ("add_", "sub_", "mul_", "div_", "__rsub__", "__rdiv__")),
]
SPELLINGS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_transform, function) for function in _TRANSFORMS},
    **{function: partial(_arithmetic, function) for function in _ARITHMETIC},
    torch.mean: _mean,
    Tensor.mean: _mean,
    torch.istft: _istft,
    Tensor.istft: _istft,
    torch.fft.fftshift: partial(_shift, 0),
    torch.fft.ifftshift: partial(_shift, 1),
    torch.fft.fftfreq: partial(_frequencies, False),
    torch.fft.rfftfreq: partial(_frequencies, True),
}
