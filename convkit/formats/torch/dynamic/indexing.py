"""torch's functions on lists of dynamic length, and indexing by numbers that are known only as the model runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
import torch.fx.traceback as fx_traceback
from torch import Tensor
from torch.overrides import TorchFunctionMode

from convkit.formats.torch import compat
from convkit.formats.torch.dynamic.arithmetic import number
from convkit.formats.torch.dynamic.arrays import untraced
from convkit.formats.torch.dynamic.items import Items
from convkit.formats.torch.dynamic.rounds import expression
from convkit.formats.torch.dynamic.series import SYMBOLIC, TRACE, Computed, as_tensor, dtype_of_number

_SAME_SIZES = "convkit_same_sizes"
_JOINS = {torch.cat: False, torch.concat: False, torch.concatenate: False, torch.stack: True}
_CUTS = {torch.chunk: True, Tensor.chunk: True, torch.split: False, Tensor.split: False}
_FROM_DATA = (torch.tensor, torch.as_tensor, Tensor.new_tensor)


class DynamicCalls(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        args = untraced(args)
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            return self._indexed(func, *args)
        if func in _CUTS and len(args) > 1 and isinstance(args[1], torch.SymInt):
            return _cut(_CUTS[func], *args, **kwargs)
        if func in _FROM_DATA:
            return _from_data(func, args, kwargs)
        if not any(isinstance(arg, Items) for arg in (*args, *kwargs.values())):
            return func(*args, **kwargs)
        first = args[0] if args else kwargs.get("tensors")
        if func in _JOINS and "out" not in kwargs:
            axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis", 0))
            return first.series.stored().joined(axis, stack=_JOINS[func])
        if func in (torch.split, Tensor.split) and len(args) > 1:
            return _split(*args, **kwargs)
        args, kwargs = compat.pytree.tree_map_only(Items, list, (args, kwargs), lambda x: isinstance(x, Items))
        return func(*args, **kwargs)

    def _indexed(self, func: Callable[..., Any], x: Tensor, index: Any, *value: Any) -> Any:
        """Whole numbers and slices are applied first, as torch does, and then any tensors."""
        parts = [_plain(part) for part in (index if type(index) is tuple else (index,))]
        bounds = [each for part in parts for each in ((part.start, part.stop) if isinstance(part, slice) else (part,))]
        if not any(isinstance(each, SYMBOLIC) for each in (*bounds, *value)):
            return func(x, tuple(parts) if type(index) is tuple else parts[0], *value)
        axis, rest, spare = 0, [], x.ndim - sum(map(_axes_taken, parts))
        for part in parts:
            if isinstance(part, (int, torch.SymInt)) and not isinstance(part, bool):
                x = x.select(axis, part)
                continue
            width = spare if part is Ellipsis else 1 if part is None else _axes_taken(part)
            x = x.unsqueeze(axis) if part is None else self._sliced(x, axis, part) if isinstance(part, slice) else x
            rest += [slice(None)] * width if part is None or part is Ellipsis or isinstance(part, slice) else [part]
            axis += width
        value = tuple(as_tensor(each).to(x.dtype) if isinstance(each, SYMBOLIC) else each for each in value)
        if not all(isinstance(part, slice) for part in rest):
            return func(x, tuple(rest), *value)
        if value and isinstance(new := value[0], Tensor):
            x.copy_(new.reshape(new.shape[new.ndim - x.ndim :]) if new.ndim > x.ndim else new)
        elif value:
            x.fill_(value[0])
        return x

    def _sliced(self, x: Tensor, axis: int, part: slice) -> Tensor:
        """torch cannot tell that `x[i : i + 3]` has 3 rows in every round."""
        if part.start is None and part.stop is None and part.step is None:
            return x
        start, stop = 0 if part.start is None else part.start, x.shape[axis] if part.stop is None else part.stop
        result: Tensor = torch.ops.aten.slice(x, axis, part.start, part.stop, 1 if part.step is None else part.step)
        if part.step is None and compat.depends_on_data(result.shape[axis]):
            length, trace = stop - start, TRACE.get()
            is_single = compat.known_truth(length == 1) and expression(start).as_coeff_Add()[1].is_Symbol
            if is_single or all(map(trace.is_never_negative, (start, length, x.shape[axis] - stop))):
                trace.require([start, x.shape[axis] - stop], "slices inside the tensor")
                compat.promise(length >= 0)
                with fx_traceback.annotate({_SAME_SIZES: True}):  # `reshape` would copy, and `view` would refuse
                    sizes = [length if index == axis else size for index, size in enumerate(x.shape)]
                    return torch.ops.aten.as_strided(result, sizes, result.stride())
        return result


def restore_views(module: torch.fx.GraphModule) -> None:
    """Make a plain view of each op that only told torch the sizes of a slice."""
    for node in (x for part in module.modules() if isinstance(part, torch.fx.GraphModule) for x in part.graph.nodes):
        if node.target is torch.ops.aten.as_strided.default and _SAME_SIZES in node.meta.get("custom", ()):
            node.target, node.args = torch.ops.aten.view.default, node.args[:2]


def _plain(part: Any) -> Any:
    if isinstance(part, slice):
        return slice(*map(number, (part.start, part.stop, part.step)))
    if isinstance(part, Items):
        return part.series.stored().joined()
    if isinstance(part, list) and any(isinstance(each, SYMBOLIC) for each in part):
        return torch.stack([as_tensor(each) for each in part])
    return part


def _axes_taken(part: Any) -> int:
    if isinstance(part, Tensor) and part.dtype in (torch.bool, torch.uint8):
        return part.ndim
    return int(not (part is None or part is Ellipsis or isinstance(part, bool)))


def stacked(part: Any, *, as_numbers: bool = False) -> Tensor:
    """Nested lists as one tensor. Numbers keep Python's precision. With `as_numbers`, a tensor is its one element."""
    if isinstance(part, Items):
        stored = part.series.stored()
        columns = [column.joined(stored.count, 0, True) for column in stored.read()]
        columns = [each.reshape(stored.count) for each in columns] if as_numbers else columns
        return _joined(compat.pytree.tree_unflatten(columns, stored.structure))
    if isinstance(part, (list, tuple)):
        return torch.stack([stacked(each, as_numbers=as_numbers) for each in part])
    return as_tensor(part).reshape(()) if as_numbers and isinstance(part, Tensor) else as_tensor(part)


def _joined(columns: Any) -> Tensor:
    return columns if isinstance(columns, Tensor) else torch.stack([_joined(each) for each in columns], 1)


def holds_unknowns(data: Any) -> bool:
    """Whether it is or holds a number that is not known yet. In a list, a tensor counts as one."""
    if isinstance(data, (Items, *SYMBOLIC)):
        return True
    return isinstance(data, (list, tuple)) and any(
        compat.lacks_data(each) if isinstance(each, Tensor) else holds_unknowns(each) for each in data
    )


def _dtypes(data: Any) -> list[torch.dtype]:
    """Those that `torch.tensor` sees."""
    if isinstance(data, Items):
        leaves = [(column.data.dtype, column.is_number) for column in data.series.stored().columns]
    elif isinstance(data, (list, tuple)):
        return [dtype for each in data for dtype in _dtypes(each)]
    else:
        leaves = [(dtype_of_number(data) or data.dtype, not isinstance(data, Tensor))]
    return [torch.get_default_dtype() if is_number and own == torch.float64 else own for own, is_number in leaves]


def _stored(data: Any) -> Any:
    """With each list of dynamic length computed, so that it is only once."""
    if isinstance(data, Items):
        return Items(data.series.stored())
    return [_stored(each) for each in data] if isinstance(data, (list, tuple)) else data


def _from_data(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`torch.tensor` of numbers that are not known yet."""
    *owner, data = args or [None]
    if not holds_unknowns(data):
        return func(*args, **kwargs)
    dtype, data = kwargs.get("dtype") or (owner[0].dtype if owner else None), _stored(data)
    if isinstance(data, Items):
        stored = data.series.stored()
        is_vector = stored.structure.is_leaf() and stored.column().sizes is None and stored.column().data.ndim == 1
        if not (dtype and is_vector) and not TRACE.get().has_items(stored):
            return torch.zeros(0, dtype=dtype)
    result = stacked(data, as_numbers=True)
    return (result.detach() if result.requires_grad else result).to(dtype or reduce(torch.promote_types, _dtypes(data)))


def _cut(is_count: bool, x: Tensor, given: Any, dim: int = 0) -> Any:
    """`chunk` or `split` by a computed number."""
    length = x.shape[dim]
    size = torch.sym_max((length + given - 1) // torch.sym_max(given, 1) if is_count else given, 1)
    if not is_count and (count := expression(length) / expression(given)).is_Integer:
        return x.split_with_sizes([given] * int(count), dim)
    count = torch.sym_max((length + size - 1) // size, 1)
    return Items(Computed(count, lambda i: torch.ops.aten.slice(x, dim, i * size, (i + 1) * size)), tuple)


def _split(x: Tensor, lengths: Items, dim: int = 0) -> Items:
    ends = lengths.series.stored().joined().cumsum(0)

    def piece(index: Any) -> Any:
        end = ends.select(0, index).item()
        return torch.ops.aten.slice(x, dim, end - lengths[index], end)

    return Items(Computed(lengths.series.count, piece), tuple)
