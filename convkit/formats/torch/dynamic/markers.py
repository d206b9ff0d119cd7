"""Ops that mark places in a trace, and that stand for lists whose length is not fixed.

In a trace, such a list is a tensor with the dtype and rank of its items. A size of -1 is one that varies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("convkit", "FRAGMENT")


def _op(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Define an op by the types of its results. It runs only in a trace."""

    def define(types: Callable[..., Any]) -> Any:
        name = signature.partition("(")[0]
        _LIBRARY.define(signature)
        torch.library.register_fake(f"convkit::{name}", types, lib=_LIBRARY)
        return getattr(torch.ops.convkit, name).default

    return define


def _sized(like: Tensor, sizes: Sequence[Any]) -> Tensor:
    unknown = torch.library.get_ctx().new_dynamic_size
    return like.new_empty([unknown() if isinstance(size, int) and size < 0 else size for size in sizes])


def _carried(values: Sequence[Tensor], varying: Sequence[int]) -> list[Tensor]:
    """Each of `varying` has a bit for each axis of its value."""
    pairs = zip(values, varying, strict=True)
    return [_sized(x, [-1 if bits >> axis & 1 else size for axis, size in enumerate(x.shape)]) for x, bits in pairs]


@_op("asked(Tensor flag, Tensor[] tensors, Scalar[] numbers) -> Tensor")
def ASKED(flag: Tensor, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Tensor:
    """A question about data, with what the model's variables hold as it is asked."""
    return flag.new_empty(flag.shape)


@_op("loop_begin(Tensor going, SymInt? limit, Tensor[] start, int[] varying, Tensor[] written) -> Tensor[]")
def BEGIN(
    going: Tensor, limit: Any, start: Sequence[Tensor], varying: Sequence[int], written: Sequence[Tensor]
) -> list[Tensor]:
    """The number of a round, and the values that it starts with. Some path through it changes `written` in place."""
    return [going.new_empty((), dtype=torch.int64), *_carried(start, varying)]


@_op("loop_end(Tensor index, Tensor going, Tensor[] rows, Tensor[] carried, int[] varying, SymInt[] sizes) -> Tensor[]")
def END(
    index: Tensor,
    going: Tensor,
    rows: Sequence[Tensor],
    carried: Sequence[Tensor],
    varying: Sequence[int],
    sizes: Sequence[Any],
) -> list[Tensor]:
    """A token, each of `rows` stacked over the rounds, and the last values.

    `sizes` are the number of rounds, and then those of each row.
    """
    stacked, given = [], iter(sizes)
    count = next(given)
    for row in rows:
        stacked.append(_sized(row, [count, *(next(given) for _ in row.shape)]))
        count = stacked[-1].shape[0]
    return [index.new_empty(()), *stacked, *_carried(carried, varying)]


@_op("empty_list(Tensor like) -> Tensor")
def EMPTY_LIST(like: Tensor) -> Tensor:
    return like.new_empty([1] * like.ndim)


@_op("inserted(Tensor items, Tensor item, bool front) -> Tensor")
def INSERTED(items: Tensor, item: Tensor, front: bool) -> Tensor:
    return items.new_empty(items.shape)


@_op("replaced(Tensor items, SymInt index, Tensor item) -> Tensor")
def REPLACED(items: Tensor, index: Any, item: Tensor) -> Tensor:
    return items.new_empty(items.shape)


@_op("item_at(Tensor items, SymInt index, SymInt[] sizes) -> Tensor")
def ITEM_AT(items: Tensor, index: Any, sizes: Sequence[Any]) -> Tensor:
    return _sized(items, sizes)


@_op("joined(Tensor items, int axis, bool stack, SymInt[] sizes) -> Tensor")
def JOINED(items: Tensor, axis: int, stack: bool, sizes: Sequence[Any]) -> Tensor:
    return _sized(items, sizes)


def loop(
    going: Any,
    limit: Any,
    body: Callable[..., Any],
    carried: Sequence[Any],
    others: Sequence[Any],
    sizes: Sequence[Any],
) -> list[Any]:
    """What a loop's two markers become, as torch runs it.

    `body(index, *carried, *others)` gives whether to go on, a row for each of `sizes`, and the next `carried`.
    """
    rows: list[list[Tensor]] = [[] for _ in sizes]
    index = 0
    while going and (limit is None or index < limit):
        going, *results = body(torch.tensor(index), *carried, *others)
        for column, row in zip(rows, results, strict=False):
            column.append(row)
        index, carried = index + 1, results[len(rows) :]
    pairs = zip(rows, sizes, strict=True)
    return [
        *(torch.stack(each) if each else torch.empty(0, *shape, dtype=dtype) for each, (dtype, *shape) in pairs),
        *carried,
    ]


def _joined(items: Sequence[Tensor], axis: int, stack: bool, sizes: Sequence[int]) -> Tensor:
    return (torch.stack if stack else torch.cat)(list(items), axis)


STAND_INS: dict[Any, Callable[..., Any]] = {
    ASKED: lambda flag, tensors, numbers: flag,
    EMPTY_LIST: lambda like: [],
    INSERTED: lambda items, item, front: [item, *items] if front else [*items, item],
    REPLACED: lambda items, index, item: [*items[:index], item, *items[index + 1 :]],
    ITEM_AT: lambda items, index, sizes: items[index],
    JOINED: _joined,
}
"""What each does on real tensors and lists."""
