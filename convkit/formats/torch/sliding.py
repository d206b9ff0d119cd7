"""Pooling, `unfold` and `fold` by windows that are computed as the model runs. torch's ops take plain numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from convkit.formats.torch import compat

_LIBRARY = torch.library.Library("convkit", "FRAGMENT")
_POOL = "Tensor x, SymInt[] kernel, SymInt[] stride, SymInt[] padding"
_PATCHES = "SymInt[] kernel, SymInt[] dilation, SymInt[] padding, SymInt[] stride"


def _counts(sizes: Sequence[Any], *windows: Sequence[Any], ceil_mode: bool = False) -> list[Any]:
    """How many windows fit along each axis. `windows` are the kernel, stride, padding and dilation."""
    counts = []
    for size, kernel, stride, padding, dilation in zip(sizes, *windows, strict=True):
        room, stride = size + 2 * padding - dilation * (kernel - 1) - 1, torch.sym_max(stride, 1)
        last = torch.sym_min(room + stride - 1, size + padding - 1) if ceil_mode else room
        counts.append(torch.sym_max(last // stride + 1, 1))  # with fewer, the op itself fails
    return counts


def _averages(x: Tensor, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, *_: Any) -> Tensor:
    return _maxima(x, kernel, stride, padding, [1] * len(kernel), ceil_mode)[0]


def _maxima(x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> tuple[Tensor, Tensor]:
    front, sizes = x.shape[: -len(kernel)], x.shape[-len(kernel) :]
    shape = [*front, *_counts(sizes, kernel, stride, padding, dilation, ceil_mode=ceil_mode)]
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _columns(x: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    counts = _counts(x.shape[-2:], kernel, stride, padding, dilation)
    return x.new_empty([*x.shape[:-3], x.shape[-3] * math.prod(kernel), math.prod(counts)])


def _image(x: Tensor, sizes: Any, kernel: Any, *_: Any) -> Tensor:
    return x.new_empty([*x.shape[:-2], x.shape[-2] // torch.sym_max(math.prod(kernel), 1), *sizes])


def _define(name: str, schema: str, shape: Callable[..., Any]) -> None:
    """An op that runs as ATen's of the same name."""
    _LIBRARY.define(name + schema)
    _LIBRARY.impl(name, getattr(torch.ops.aten, name), "CompositeExplicitAutograd")
    torch.library.register_fake(f"convkit::{name}", shape, lib=_LIBRARY)


_define("im2col", f"(Tensor x, {_PATCHES}) -> Tensor", _columns)
_define("col2im", f"(Tensor x, SymInt[] sizes, {_PATCHES}) -> Tensor", _image)
for _axes in (1, 2, 3):
    _divisor = ", int? divisor" if _axes > 1 else ""
    _define(f"avg_pool{_axes}d", f"({_POOL}, bool ceil_mode, bool count_include_pad{_divisor}) -> Tensor", _averages)
    _define(f"max_pool{_axes}d_with_indices", f"({_POOL}, SymInt[] dilation, bool ceil) -> (Tensor, Tensor)", _maxima)


def each(values: Any, count: int) -> list[Any]:
    """One number for each spatial axis; torch lets a single one stand for all."""
    listed = list(values) if isinstance(values, (list, tuple)) else [values]
    return listed * count if len(listed) == 1 else listed


def _pool_settings(axes: int, kernel: Any, stride: Any, *rest: Any) -> list[list[Any]]:
    is_default = stride is None or (isinstance(stride, (list, tuple)) and not stride)
    return [each(values, axes) for values in (kernel, kernel if is_default else stride, *rest)]


def _are_computed(settings: list[list[Any]]) -> bool:
    return any(isinstance(number, torch.SymInt) for values in settings for number in values)


def _covers_all(x: Tensor, kernel: list[Any], padding: list[Any]) -> bool:
    pairs = zip([*kernel, *padding], [*x.shape[-len(kernel) :], *[0] * len(padding)], strict=True)
    return all(compat.known_truth(one == other) for one, other in pairs)


def _avg_pool(
    axes: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if not _are_computed(settings := _pool_settings(axes, kernel_size, stride, padding)):
        return NotImplemented
    if divisor_override is None and _covers_all(input, settings[0], settings[2]):
        return input.mean(list(range(-axes, 0)), keepdim=True)
    divisor = [divisor_override] if axes > 1 else []
    return getattr(torch.ops.convkit, f"avg_pool{axes}d")(input, *settings, ceil_mode, count_include_pad, *divisor)


def _max_pool(
    axes: int,
    with_indices: bool,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    settings = _pool_settings(axes, kernel_size, stride, padding, dilation)
    if _are_computed(settings):
        if not with_indices and _covers_all(input, settings[0], settings[2]):
            return input.amax(list(range(-axes, 0)), keepdim=True)
        results = getattr(torch.ops.convkit, f"max_pool{axes}d_with_indices")(input, *settings, ceil_mode)
        return results if with_indices else results[0]
    if axes > 1 or with_indices or not any(isinstance(size, torch.SymInt) for size in input.shape):
        return NotImplemented
    # The CPU's kernel for one axis reads the length as a plain number, and that for two does not.
    kernel, steps, pads, gaps = ([first, *rest] for first, rest in zip((1, 1, 0, 1), settings, strict=True))
    return torch.max_pool2d(input.unsqueeze(-2), kernel, steps, pads, gaps, ceil_mode).select(-2, 0)


def _unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    settings = [each(values, 2) for values in (kernel_size, dilation, padding, stride)]
    return torch.ops.convkit.im2col(input, *settings) if _are_computed(settings) else NotImplemented


def _fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    sizes, *settings = (each(values, 2) for values in (output_size, kernel_size, dilation, padding, stride))
    return torch.ops.convkit.col2im(input, sizes, *settings) if _are_computed(settings) else NotImplemented


def _either(function: Callable[..., Any], own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = own(*args, **kwargs)
    return function(*args, **kwargs) if result is NotImplemented else result


_OWN: dict[Any, Callable[..., Any]] = {F.unfold: _unfold, F.fold: _fold}
for _axes in (1, 2, 3):
    _OWN[getattr(F, f"avg_pool{_axes}d")] = partial(_avg_pool, _axes)
    _OWN[getattr(F, f"max_pool{_axes}d_with_indices")] = partial(_max_pool, _axes, True)
    _OWN |= {getattr(owner, f"max_pool{_axes}d"): partial(_max_pool, _axes, False) for owner in (F, torch)}
SPELLINGS = {function: partial(_either, function, own) for function, own in _OWN.items()}
