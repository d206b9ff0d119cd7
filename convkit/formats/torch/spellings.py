"""Calls that torch cannot trace, or not at dynamic sizes, spelled in others that it can."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from convkit.formats.torch import (
    attention,
    boxes,
    compat,
    distributions,
    fourier,
    packed,
    quantizers,
    scaling,
    sliding,
    statistics,
    windows,
)

_SYMBOLIC = (torch.SymInt, torch.SymFloat)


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


def _on_any_number_of_rows(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """These ask whether there are none, one or few, as after a mask, only to choose a way to the same result."""
    with compat.as_if_large():
        return function(*args, **kwargs)


def _set_data(x: Tensor, data: Tensor) -> None:
    torch.ops.aten.set_.source_Tensor(x, data.detach())


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **placement: Any) -> Tensor:
    if not any(isinstance(each, _SYMBOLIC) for each in (start, end, steps)):
        return torch.linspace(start, end, steps, dtype=dtype, **placement)
    places = torch.arange(steps, dtype=torch.float64)
    step = torch.scalar_tensor(steps - 1, dtype=torch.float64).clamp(min=1).reciprocal() * (end - start)
    return (places * step + start).to(dtype or torch.get_default_dtype())


def _item(x: Tensor, index: Any) -> Any:
    return x[_unboxed(index)] if (size := packed.largest_batch(x, index)) is None else size


def _set_item(x: Tensor, index: Any, value: Any) -> None:
    x[_unboxed(index)] = value


def _shape_as_tensor(x: Tensor) -> Tensor:
    result = torch.tensor(list(x.shape), dtype=torch.int64)
    boxes.note_number(torch.tensor, (list(x.shape),), {}, result)
    return result


def _new(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    sizes = args[0] if args and isinstance(args[0], torch.Size) else args
    if any(isinstance(each, torch.SymInt) for each in sizes):
        return x.new_empty(sizes)
    return x.new(*args, **kwargs)


def _unboxed(index: Any) -> Any:
    if isinstance(index, slice):
        return slice(*map(_unboxed, (index.start, index.stop, index.step)))
    if type(index) is tuple:
        return tuple(map(_unboxed, index))
    if isinstance(index, Tensor) and index.dtype == torch.uint8:  # an old kind of mask
        return index.bool()
    return index if (number := boxes.number_in(index)) is None else number


def _unique_consecutive(input: Tensor, *args: Any, dim: int | None = None, **options: Any) -> Any:
    """For a negative axis, the trace gets a wrong shape."""
    return torch.unique_consecutive(input, *args, dim=dim if dim is None else dim % max(input.ndim, 1), **options)


def _as_strided(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Strides address memory, so a transposed tensor is first put in that order."""
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in x.stride()]
    if None not in strides and (order := sorted(range(x.ndim), key=lambda axis: -strides[axis])) != sorted(order):
        x = x.permute(order)
    return _with_sizes(Tensor.as_strided, slice(1, None), x, *args, **kwargs)


def _with_sizes(function: Callable[..., Any], places: slice, *args: Any, **kwargs: Any) -> Any:
    """torch takes a tensor of one element for a size, but does not trace that."""

    def size(arg: Any) -> Any:
        if isinstance(arg, (list, tuple)) and any(isinstance(each, Tensor) for each in arg):
            return [size(each) for each in arg]
        return boxes.item(arg) if isinstance(arg, Tensor) and not arg.is_floating_point() else arg

    given = list(args)
    given[places] = map(size, given[places])
    return function(*given, **{k: size(v) if k in ("size", "shape", "stride") else v for k, v in kwargs.items()})


_SIZED: dict[Any, slice] = {
    **dict.fromkeys((torch.zeros, torch.ones, torch.empty, torch.rand, torch.randn, torch.eye), slice(None)),
    **dict.fromkeys((Tensor.view, Tensor.reshape, Tensor.expand, Tensor.repeat, torch.reshape), slice(1, None)),
    **dict.fromkeys((Tensor.new_zeros, Tensor.new_ones, Tensor.new_empty), slice(1, None)),
    **dict.fromkeys((Tensor.narrow, torch.narrow, Tensor.topk, torch.topk), slice(1, None)),
    **{torch.full: slice(1), Tensor.new_full: slice(1, 2), F.pad: slice(1, 2)},
}
_ASKING_FOR_ROWS: tuple[Any, ...] = (
    *(F.batch_norm, torch.batch_norm, F.instance_norm),
    *(F.bilinear, torch.cdist, F.multi_head_attention_forward, F.group_norm),
    *(getattr(owner, name) for owner in (torch, Tensor) for name in ("logsumexp", "cummax", "cummin")),
)
_MADE_OF_OTHERS = (F.lp_pool1d, F.lp_pool2d, F.lp_pool3d)
"""The calls inside these need their spellings, at a computed size."""
_SPELLINGS: dict[Any, Callable[..., Any]] = {
    **distributions.SPELLINGS,
    **fourier.SPELLINGS,
    Tensor.data.__get__: Tensor.detach,  # type: ignore[attr-defined]
    Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
    **packed.SPELLINGS,
    **quantizers.SPELLINGS,
    **{function: partial(_with_sizes, function, places) for function, places in _SIZED.items()},
    **{function: partial(_on_any_number_of_rows, function) for function in _ASKING_FOR_ROWS},
    **{f: partial(_on_any_number_of_rows, partial(_with_sizes, f, slice(1, None))) for f in (Tensor.roll, torch.roll)},
    **statistics.SPELLINGS,
    **dict.fromkeys((torch.unique_consecutive, Tensor.unique_consecutive), _unique_consecutive),
    compat.function("_is_all_true"): torch.all,
    **scaling.SPELLINGS,
    **sliding.SPELLINGS,
    **windows.SPELLINGS,
    **attention.SPELLINGS,
    Tensor.__getitem__: _item,
    Tensor.as_strided: _as_strided,
    Tensor.__setitem__: _set_item,
    Tensor.data_ptr: compat.address,
    Tensor.new: _new,
    compat.function("_shape_as_tensor"): _shape_as_tensor,
    Tensor.item: boxes.item,
    torch.einsum: _einsum,
    torch.linspace: _linspace,
    torch.take_along_dim: _take_along_dim,
    Tensor.take_along_dim: _take_along_dim,
}


class Spellings(TorchFunctionMode):
    """Puts the other spelling in the place of each such call."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        if (out := kwargs.get("out")) is not None:
            if func is not torch.arange or not any(isinstance(arg, torch.SymInt) for arg in args):
                return func(*args, **kwargs)
            result = torch.arange(*args, dtype=out.dtype)  # as old code gives a dtype
            return out.copy_(result) if compat.known_truth(out.numel() == result.numel()) else result
        if func in _MADE_OF_OTHERS and any(
            isinstance(x, torch.SymInt) for x in compat.pytree.tree_leaves((args, kwargs))
        ):
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        result = _SPELLINGS.get(func, func)(*args, **kwargs)
        boxes.note_number(func, args, kwargs, result)
        return result
