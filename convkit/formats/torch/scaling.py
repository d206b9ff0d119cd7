"""Resizing and pooling by numbers that are computed as the model runs, where torch's own ops take plain ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_LIBRARY = torch.library.Library("convkit", "FRAGMENT")
_BLENDING = {"linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_OPS = {"nearest": "nearest", "nearest-exact": "nearest_exact", **_BLENDING}


def _run(op: str, x: Tensor, sizes: Sequence[int] | None, *rest: Any) -> Tensor:
    *corners, factors = rest
    modes = [mode for mode, own in _OPS.items() if own == op]
    mode = modes[x.ndim - 3 if op == "linear" else 0]
    return F.interpolate(x, None if factors else sizes, factors, mode, *corners)


def _shape(x: Tensor, sizes: Sequence[Any] | None, *rest: Any) -> Tensor:
    return x.new_empty([*x.shape[:2], *(sizes or _scaled(x, rest[-1]))])


def _scaled(x: Tensor, factors: Sequence[Any]) -> list[Any]:
    return [torch.sym_int(torch.sym_float(size) * factor) for size, factor in zip(x.shape[2:], factors, strict=True)]


for _op in dict.fromkeys(_OPS.values()):
    _corners = "bool align_corners, " if _op in _BLENDING.values() else ""
    _LIBRARY.define(f"scaled_{_op}(Tensor x, SymInt[]? sizes, {_corners}Scalar[]? factors) -> Tensor")
    _LIBRARY.impl(f"scaled_{_op}", partial(_run, _op), "CompositeExplicitAutograd")
    torch.library.register_fake(f"convkit::scaled_{_op}", _shape, lib=_LIBRARY)


def _interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any
) -> Any:
    factors = list(scale_factor) if isinstance(scale_factor, (list, tuple)) else [scale_factor] * (input.ndim - 2)
    if size is None and any(isinstance(factor, (torch.SymInt, torch.SymFloat)) for factor in factors):
        if options.get("recompute_scale_factor") or mode == "area":
            options["recompute_scale_factor"] = None
            return F.interpolate(input, _scaled(input, factors), None, mode, **options)
        if not options.get("antialias"):
            corners = [bool(options.get("align_corners"))] if mode in _BLENDING else []
            scaled = getattr(torch.ops.convkit, f"scaled_{_OPS[mode]}")
            return scaled(input, _scaled(input, factors), *corners, [torch.sym_float(each) for each in factors])
    return F.interpolate(input, size, scale_factor, mode, **options)


_LIBRARY.define("adaptive_max_pool(Tensor x, SymInt[] sizes) -> (Tensor, Tensor)")


@torch.library.impl(_LIBRARY, "adaptive_max_pool", "CompositeExplicitAutograd")
def _pooled(x: Tensor, sizes: Sequence[int]) -> Any:
    return getattr(torch.ops.aten, f"adaptive_max_pool{len(sizes)}d")(x, sizes)


@torch.library.register_fake("convkit::adaptive_max_pool", lib=_LIBRARY)
def _pooled_shape(x: Tensor, sizes: Sequence[Any]) -> tuple[Tensor, Tensor]:
    shape = [*x.shape[: -len(sizes)], *sizes]
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _adaptive_max_pool(axes: int, both: bool, input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    wishes = output_size if isinstance(output_size, (list, tuple)) else [output_size] * axes
    sizes = [own if wish is None else wish for wish, own in zip(wishes, input.shape[-axes:], strict=True)]
    is_fixed = not any(isinstance(size, torch.SymInt) for size in sizes)
    own = getattr(torch.ops.aten, f"adaptive_max_pool{axes}d")
    results = (own if is_fixed else torch.ops.convkit.adaptive_max_pool)(input, sizes)
    return results if both else results[0]


def _adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    size: Any = output_size[0] if isinstance(output_size, (list, tuple)) else output_size
    if not isinstance(size, torch.SymInt):
        return F.adaptive_avg_pool1d(input, output_size)
    return torch.ops.aten.adaptive_avg_pool2d(input.unsqueeze(-2), (1, size)).select(-2, 0)


SPELLINGS: dict[Any, Callable[..., Any]] = {F.interpolate: _interpolate, F.adaptive_avg_pool1d: _adaptive_avg_pool1d}
SPELLINGS |= {
    getattr(F, f"adaptive_max_pool{axes}d{ending}"): partial(_adaptive_max_pool, axes, bool(ending))
    for axes in (1, 2, 3)
    for ending in ("", "_with_indices")
}
