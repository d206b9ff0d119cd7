"""The windows of signal processing, as formulas. torch has one only for Hann's, and none for a dynamic length."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from convkit.formats.torch.compat import OpOverload, short_name


def _hamming(place: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha + beta * (math.pi * place).cos()


def _kaiser(place: Tensor, beta: float = 12.0) -> Tensor:
    return (beta * (1 - place * place).clamp(min=0).sqrt()).i0() / place.new_full((), beta).i0()


_CURVES: dict[str, Callable[..., Tensor]] = {
    "bartlett_window": lambda place: 1 - place.abs(),
    "blackman_window": lambda place: _hamming(place, 0.42, 0.5) + 0.08 * (2 * math.pi * place).cos(),
    "hamming_window": _hamming,
    "hann_window": partial(_hamming, alpha=0.5, beta=0.5),
    "kaiser_window": _kaiser,
}
"""Each over the places from -1 to 1."""


def _window(name: str, window_length: Any, periodic: bool = True, *shape: float, **options: Any) -> Tensor:
    dtype = options.get("dtype") or torch.get_default_dtype()
    working = torch.promote_types(dtype, torch.float32)
    length = torch.scalar_tensor(window_length, dtype=working)
    places = 2 * torch.arange(window_length, dtype=working) / (length if periodic else length - 1).clamp(min=1) - 1
    curve = _CURVES[name](places, *shape, **{key: options[key] for key in ("alpha", "beta") if key in options})
    return torch.where(length == 1, 1, curve).to(dtype)


def recipe(op: OpOverload) -> Callable[..., Tensor] | None:
    """The formula for `op`, if that makes a window."""
    return partial(_window, short_name(op)) if op.namespace == "aten" and short_name(op) in _CURVES else None


def _of_any_length(name: str, window_length: Any, *args: Any, **kwargs: Any) -> Any:
    make = partial(_window, name) if isinstance(window_length, torch.SymInt) else getattr(torch, name)
    return make(window_length, *args, **kwargs)


SPELLINGS = {getattr(torch, name): partial(_of_any_length, name) for name in _CURVES}
