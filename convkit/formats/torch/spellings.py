"""Calls that torch cannot trace, or not at dynamic sizes, spelled in others that it can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from convkit.formats.torch import distributions, fourier


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    if not input.ndim or input.ndim != indices.ndim:
        return torch.take_along_dim(input, indices, dim)
    dim %= input.ndim
    others = [[1 if axis == dim else size for axis, size in enumerate(each.shape)] for each in (input, indices)]
    shape = [-1 if axis == dim else size for axis, size in enumerate(torch.broadcast_shapes(*others))]
    return input.expand(shape).gather(dim, indices.expand(shape))


def _einsum(equation: Any, *operands: Any) -> Tensor:
    """opt_einsum, which orders the work of three operands or more, takes their sizes into Python."""
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], (list, tuple)) else operands
    if isinstance(equation, str) and len(listed) > 2 and any(isinstance(x.numel(), torch.SymInt) for x in listed):
        return torch.ops.aten.einsum(equation, list(listed))
    return torch.einsum(equation, *operands)


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """Its kernel for the CPU reads the length as a plain number, and that of two dimensions does not."""
    settings = (kernel_size, stride or kernel_size, padding, dilation)
    if not any(isinstance(size, torch.SymInt) for size in input.shape):
        return torch.max_pool1d(input, kernel_size, stride or [], padding, dilation, ceil_mode)
    lengths = (each[0] if isinstance(each, (list, tuple)) else each for each in settings)
    kernel, steps, pads, gaps = ([first, length] for first, length in zip((1, 1, 0, 1), lengths, strict=True))
    return torch.max_pool2d(input.unsqueeze(-2), kernel, steps, pads, gaps, ceil_mode).select(-2, 0)


def _set_data(x: Tensor, data: Tensor) -> None:
    torch.ops.aten.set_.source_Tensor(x, data.detach())


_SPELLINGS: dict[Any, Callable[..., Any]] = {
    **distributions.SPELLINGS,
    **fourier.SPELLINGS,
    Tensor.data.__get__: Tensor.detach,  # type: ignore[attr-defined]
    Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
    torch.einsum: _einsum,
    torch.max_pool1d: _max_pool1d,
    torch.nn.functional.max_pool1d: _max_pool1d,
    torch.take_along_dim: _take_along_dim,
    Tensor.take_along_dim: _take_along_dim,
}


class Spellings(TorchFunctionMode):
    """Puts the other spelling in the place of each such call."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or "out" in kwargs:
            return func(*args, **kwargs)
        return _SPELLINGS.get(func, func)(*args, **kwargs)
