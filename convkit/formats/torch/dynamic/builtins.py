"""Python's functions of lists and types, for arguments that are known only as the model runs.

Each gives `NotImplemented` where the plain function will do.
"""

from __future__ import annotations

import builtins
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import rnn

from convkit.formats.torch.compat import lacks_data, promise, pytree
from convkit.formats.torch.dynamic import arithmetic, arrays
from convkit.formats.torch.dynamic.arithmetic import number
from convkit.formats.torch.dynamic.arrays import TracedArray
from convkit.formats.torch.dynamic.indexing import holds_unknowns, stacked
from convkit.formats.torch.dynamic.items import Items, series_of, used_up
from convkit.formats.torch.dynamic.lookups import attribute, looked_up
from convkit.formats.torch.dynamic.series import (
    SYMBOLIC,
    TRACE,
    Column,
    Computed,
    Series,
    Stored,
    as_tensor,
    at_least_zero,
)
from convkit.formats.torch.dynamic.slots import Nones, Shared
from convkit.formats.torch.dynamic.texts import Text, text
from convkit.formats.torch.pieces import Pieces

_PLAIN = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}


def _len(value: Any) -> Any:
    if series := series_of(value):
        return series.count
    own = getattr(type(value), "__len__", None)
    return own(value) if inspect.isfunction(own) else NotImplemented


def _isinstance(value: Any, kinds: Any) -> Any:
    if isinstance(value, Items):
        return issubclass(value.kind, kinds)
    if isinstance(value, TracedArray):
        return issubclass(np.ndarray, kinds)
    return isinstance(value, kinds) or isinstance(_PLAIN.get(type(value), value), kinds)


def _type(value: Any, *rest: Any) -> Any:
    if isinstance(value, Items):
        return value.kind
    if isinstance(value, (TracedArray, Text)):
        return str if isinstance(value, Text) else np.ndarray
    return type(_PLAIN[type(value)]) if type(value) in _PLAIN else NotImplemented


def _range(*bounds: Any) -> Any:
    bounds = tuple(map(number, bounds))
    if not any(isinstance(each, torch.SymInt) for each in bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, torch.SymInt):
        promise(step != 0)
    forwards = bool(step > 0)
    span, stride = (stop - start, step) if forwards else (start - stop, -step)
    count = at_least_zero((span + stride - 1) // stride)
    return Items(
        Computed(count, lambda i: start + i * step, lambda: Stored.of_rows(torch.arange(count) * step + start, True)),
        range,
    )


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    series = series_of(iterable)
    return Items(Computed(series.count, lambda i: (start + i, series.nth(i)))) if series else NotImplemented


def _reversed(iterable: Any) -> Any:
    series = series_of(iterable)
    return Items(series.sliced(slice(None, None, -1))) if series else NotImplemented


def _zip(*iterables: Any, strict: bool = False) -> Any:
    found = [series_of(each) for each in iterables]
    dynamic = [series for series in found if series]
    if not dynamic:
        return NotImplemented
    if len(dynamic) < len(found):
        pairs = zip(iterables, found, strict=True)
        return zip(*(_while_it_lasts(series) if series else each for each, series in pairs), strict=strict)
    count = reduce(torch.sym_min, (series.count for series in dynamic))
    return Items(Computed(count, lambda index: tuple(series.nth(index) for series in dynamic)))


def _while_it_lasts(series: Series) -> Iterator[Any]:
    index = 0
    while index < series.count:
        yield series.nth(index)
        index += 1


def unzipped(items: Any) -> Any:
    """`zip(*items)`."""
    if (series := series_of(items)) is None:
        return zip(*items, strict=False)
    stored = series.stored()
    parts = pytree.tree_unflatten(list(stored.read()), stored.structure)
    if isinstance(parts, Column):
        return zip(*items, strict=False)
    flat = (pytree.tree_flatten(part) for part in parts)
    return iter([Items(Stored(stored.count, structure, tuple(columns)), tuple) for columns, structure in flat])


def _listed(kind: type, iterable: Any = ()) -> Any:
    series = series_of(iterable)
    return Items(series, kind) if series else NotImplemented


def _map(function: Callable[..., Any], *iterables: Any) -> Any:
    function, series = stand_in(function), series_of(_zip(*iterables))
    if series is None:
        results = map(function, *iterables)
        return map(text, results) if function in (str, repr, format) else results
    return Items(TRACE.get().collect(series, lambda items: [function(*items)]))


def _filter(keeps: bool, function: Callable[..., Any] | None, iterable: Any) -> Any:
    if (series := series_of(iterable)) is None:
        return NotImplemented
    test = stand_in(function or bool)
    return Items(TRACE.get().collect(series, lambda item: [item] if bool(test(item)) == keeps else []))


def _chain(*iterables: Any) -> Any:
    if not any(map(series_of, iterables)):
        return NotImplemented
    return reduce(operator.add, (Items(series) if (series := series_of(x)) else list(x) for x in iterables))


def _islice(iterable: Any, *bounds: Any) -> Any:
    series = series_of(iterable)
    return Items(series.sliced(slice(*bounds))) if series else NotImplemented


def _fold(function: Callable[[Any, Any], Any], iterable: Any, *start: Any) -> Any:
    if (series := series_of(iterable)) is None:
        return NotImplemented
    rest, first = (series, start[0]) if start else (series.sliced(slice(1, None)), series.at(0))
    return TRACE.get().reduce(rest, stand_in(function), first)


def _accumulate(iterable: Any, func: Any = operator.add, *, initial: Any = None) -> Any:
    if (series := series_of(iterable)) is None:
        return NotImplemented
    rest, first = (series.sliced(slice(1, None)), series.at(0)) if initial is None else (series, initial)

    def step(so_far: Any, item: Any) -> Any:
        total = stand_in(func)(so_far[0], item)
        so_far[1].append(total)
        return total, so_far[1]

    return TRACE.get().reduce(rest, step, (first, [first]))[1]


def _pairwise(iterable: Any) -> Any:
    series = series_of(iterable)
    return _zip(iterable, Items(series.sliced(slice(1, None)))) if series else NotImplemented


def _combinations(*iterables: Any, repeat: int = 1) -> Any:
    """`itertools.product`."""
    if not any(map(series_of, iterables)):
        return NotImplemented
    fixed = (list(each) for each in iterables if not series_of(each))
    parts = [series_of(each) or _picked_from(next(fixed)) for each in iterables] * repeat
    steps = [math.prod(part.count for part in parts[place + 1 :]) for place in range(len(parts))]

    def item(index: Any) -> Any:
        return tuple(part.nth(index // step % part.count) for part, step in zip(parts, steps, strict=True))

    return Items(Computed(steps[0] * parts[0].count, item))


def _picked_from(items: list[Any]) -> Series:
    return Computed(len(items), looked_up(items).__getitem__)


def _sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    if (series := series_of(iterable)) is None:
        return NotImplemented
    stored = series.stored()
    keys = TRACE.get().collect(stored, lambda item: [stand_in(key)(item)]).stored() if key else stored
    order = torch.arange(keys.count)
    for column in reversed(keys.read()):  # the last part of a tuple counts least
        order = order[column.joined(keys.count, 0, True).reshape(-1)[order].argsort(descending=reverse, stable=True)]
    return Items(Computed(stored.count, lambda index: stored.at(order.select(0, index).item())))


def _reduced(name: str, iterable: Any, *rest: Any, **options: Any) -> Any:
    if options.keys() == {"key"} and not rest and series_of(iterable):
        return _sorted(iterable, reverse=name == "max", **options)[0]
    if options.keys() == {"default"} and isinstance(iterable, Items):
        return _reduced(name, iterable) if iterable else options["default"]
    if (series := series_of(iterable)) is None or options or (rest and name != "sum"):
        numbers = (iterable, *rest) if rest else iterable if isinstance(iterable, (list, tuple)) else ()
        is_symbolic = any(isinstance(each, SYMBOLIC) for each in numbers) and not options
        if name in ("min", "max") and is_symbolic and not any(isinstance(each, Tensor) for each in numbers):
            return reduce(getattr(torch, f"sym_{name}"), numbers)
        return NotImplemented
    stored = series.stored()
    if name == "sum" and not stored.column().is_number and not TRACE.get().has_items(stored):
        return sum(rest)
    rows = stored.joined()
    result = rows.bool() if name in ("any", "all") else rows
    result = getattr(result, {"min": "amin", "max": "amax"}.get(name, name))(0)
    return sum(rest, result.item() if stored.column().is_number else result)


def repeated(items: Sequence[Any], count: Any) -> Any:
    """`[item] * count`."""
    if not isinstance(count, torch.SymInt):
        return items * count
    count, (item,) = at_least_zero(count), items
    if not isinstance(item, (Tensor, int, float, *SYMBOLIC)):
        return Items((Nones if item is None else Computed)(count, lambda _: item), type(items))

    def rows() -> Stored:
        row = as_tensor(item)
        return Stored.of_rows(row.expand(count, *row.shape), row is not item)

    return Items(Shared(count, lambda _: item, rows) if isinstance(item, Tensor) else rows(), type(items))


def _tolist(x: Tensor) -> Any:
    if not x.ndim:
        return x.item()
    if series_of(x) is None:
        return [_tolist(row) for row in x] if lacks_data(x) else NotImplemented
    wide = x if x.dtype == torch.bool else x.double() if x.is_floating_point() else x.long()
    whole = (lambda: Stored.of_rows(wide, True)) if x.ndim == 1 else None
    return Items(Computed(x.shape[0], lambda index: _tolist(x.select(0, index)), whole))


def _pad_sequence(
    sequences: Any, batch_first: bool = False, padding_value: float = 0, padding_side: str = "right"
) -> Any:
    series, collect = series_of(sequences), TRACE.get().collect
    if series is None and not any(isinstance(each.shape[0], torch.SymInt) for each in sequences):
        return NotImplemented
    if series is None:
        longest = reduce(torch.sym_max, [each.shape[0] for each in sequences])
    else:
        longest = collect(series, lambda each: [each.shape[0]]).stored().joined().max().item()

    def padded(x: Tensor) -> Tensor:
        missing = longest - x.shape[0]
        promise(missing >= 0)
        parts = [x, x.new_full((missing, *x.shape[1:]), padding_value)]
        return torch.cat(parts if padding_side == "right" else parts[::-1])

    if series is None:
        return torch.stack([padded(each) for each in sequences], 1 - batch_first)
    return collect(series, lambda each: [padded(each)]).stored().joined(1 - batch_first)


def _typed_tensor(dtype: torch.dtype, *data: Any) -> Any:
    """Such as `torch.LongTensor([n])`."""
    if data and (isinstance(data[0], TracedArray) or arrays.holds_sizes(data[0])):
        return arrays.untraced(data[0]).to(dtype, copy=True)
    if not any(map(holds_unknowns, data)):
        return NotImplemented
    is_shape = not isinstance(data[0], (list, tuple)) or isinstance(data[0], torch.Size)
    return torch.empty(*data, dtype=dtype) if is_shape else torch.tensor(data[0], dtype=dtype)


def _array(data: Any, dtype: Any = None) -> Any:
    """`np.array`, of a list of dynamic length, of a traced array, or of dynamic numbers that are to get a dtype."""
    leaves = pytree.tree_leaves(data, lambda each: isinstance(each, Items))
    if not any(isinstance(leaf, (Items, TracedArray, *(() if dtype is None else SYMBOLIC))) for leaf in leaves):
        return NotImplemented
    is_empty = isinstance(data, Items) and not TRACE.get().has_items(data.series)
    array = TracedArray(torch.zeros(0).double() if is_empty else stacked(arrays.untraced(data)).clone())
    return array if dtype is None else array.astype(dtype)


_STAND_INS: dict[Any, Callable[..., Any]] = {
    **arithmetic.STAND_INS,
    **{len: _len, isinstance: _isinstance, range: _range, enumerate: _enumerate},
    **{reversed: _reversed, zip: _zip, map: _map, list: partial(_listed, list), tuple: partial(_listed, tuple)},
    **{function: partial(_reduced, function.__name__) for function in (sum, any, all)},
    **{type: _type, reduce: _fold, sorted: _sorted, iter: partial(_listed, list)},
    **{itertools.accumulate: _accumulate, itertools.pairwise: _pairwise, itertools.product: _combinations},
    **{filter: partial(_filter, True), itertools.filterfalse: partial(_filter, False)},
    **{itertools.chain: _chain, itertools.islice: _islice},
    **{function: partial(attribute, function) for function in (getattr, hasattr, setattr)},
    rnn.pad_sequence: _pad_sequence,
    **arrays.STAND_INS,
    np.array: lambda data, dtype=None, **more: NotImplemented if more else _array(data, dtype),
    **{torch.Tensor: partial(_typed_tensor, torch.float32), torch.FloatTensor: partial(_typed_tensor, torch.float32)},
    **{torch.LongTensor: partial(_typed_tensor, torch.int64), torch.IntTensor: partial(_typed_tensor, torch.int32)},
}
_LAZY = (iter, zip, map, filter, enumerate, reversed, *(x for x in _STAND_INS if x in vars(itertools).values()))
_BY_IDENTITY = {id(function): own for function, own in _STAND_INS.items()}


def stand_in(function: Any) -> Any:
    """What to call in place of `function`."""
    own = _BY_IDENTITY.get(id(function))
    if function is builtins.min or function is builtins.max:  # torch has replaced these two
        own = partial(_reduced, "min" if function is builtins.min else "max")
    elif inspect.ismethod(function) and function.__name__ == "tolist" and isinstance(function.__self__, Tensor):
        own = partial(_tolist, function.__self__)
    elif inspect.ismethod(function) and function.__name__ == "bit_length" and type(function.__self__) in _PLAIN:
        own = partial(arithmetic.bit_length, function.__self__)
    elif inspect.ismethod(function) and function.__func__ is torch.nn.Module.register_buffer:
        own = partial(attribute, function.__func__, function.__self__)
    if own is None:
        return function

    def either(*args: Any, **kwargs: Any) -> Any:
        is_ours = function in (map, len) or inspect.ismethod(function) or _is_traced((args, kwargs))
        args = args if function in (isinstance, type, getattr, hasattr, setattr) else tuple(map(used_up, args))
        result = own(*args, **kwargs) if is_ours else NotImplemented
        if isinstance(result, Items) and function in _LAZY:
            return Items(result.series, Iterator, [x for arg in args if isinstance(arg, Items) for x in arg.watches])
        return function(*args, **kwargs) if result is NotImplemented else result

    return either


def _is_traced(value: Any) -> bool:
    if isinstance(value, (Items, Pieces, Tensor, Text, TracedArray, *SYMBOLIC)) or arrays.holds_sizes(value):
        return True
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return any(map(_is_traced, parts))
