"""Keep sizes dynamic through `torch.fft`, whose own code asks about them or takes them as plain numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor


def _transform(function: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """torch asks whether to pad or to cut, and which stride is the largest. The rule is right either way."""
    shapes = getattr(getattr(input, "fake_mode", None), "shape_env", None)
    with shapes.suppress_guards() if shapes else nullcontext():
        return function(input, *args, **kwargs)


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
    """ATen's op takes `length` as a plain number, so a dynamic one goes to an op of ours."""
    op = torch.ops.convkit.istft if isinstance(length, torch.SymInt) else torch.istft
    return op(input, n_fft, hop_length, win_length, window, center, normalized, onesided, length, return_complex)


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
SPELLINGS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_transform, function) for function in _TRANSFORMS},
    torch.istft: _istft,
    Tensor.istft: _istft,
    torch.fft.fftshift: partial(_shift, 0),
    torch.fft.ifftshift: partial(_shift, 1),
    torch.fft.fftfreq: partial(_frequencies, False),
    torch.fft.rfftfreq: partial(_frequencies, True),
}
