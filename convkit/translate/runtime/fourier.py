"""The transforms of `torch.fft` that Paddle spells otherwise."""

from typing import Any

import paddle

from convkit.translate.runtime.base import as_float, ntuple, op, sizes_of
from convkit.translate.runtime.shapes import roll

SERVES = ("torch.fft",)


def _over_axes(function: Any, default: Any) -> Any:
    """A Fourier transform over several axes. One axis may be given as a number, which Paddle refuses."""

    def call(input: Any, s: Any = None, dim: Any = default, norm: Any = None) -> Any:
        input = as_float(input)
        if function is paddle.fft.irfftn and not input.is_complex():
            input = paddle.complex(input, paddle.zeros_like(input))
        axes = None if dim is None else list(ntuple(dim, 1))
        if s is not None:
            s = ntuple(s, 1)
            axes = axes or list(range(-len(s), 0))
            s = [sizes_of(input)[axis] if size == -1 else size for size, axis in zip(s, axes, strict=True)]
        return function(input, s, axes, norm or "backward")

    return op(call, f"fft_{function.__name__}")


def fftshift(input: Any, dim: Any = None) -> Any:
    """Move the frequency zero to the middle."""
    axes = list(range(input.ndim) if dim is None else ntuple(dim, 1))
    return roll(input, [sizes_of(input)[axis] // 2 for axis in axes], axes)


def ifftshift(input: Any, dim: Any = None) -> Any:
    """Undo `fftshift`."""
    axes = list(range(input.ndim) if dim is None else ntuple(dim, 1))
    return roll(input, [-(sizes_of(input)[axis] // 2) for axis in axes], axes)
