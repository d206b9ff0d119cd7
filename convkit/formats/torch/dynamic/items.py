"""What the model's code holds in place of a list whose length is known only as it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from convkit.formats.torch.dynamic import slots
from convkit.formats.torch.dynamic.arrays import TracedArray
from convkit.formats.torch.dynamic.series import TRACE, Computed, Series, Stored, Unconvertible
from convkit.formats.torch.pieces import Chunks, Pieces


class Items(list[Any]):
    """Whatever needs the length as a plain number fixes it."""

    def __init__(self, series: Series, kind: type = list, watches: Sequence[Callable[[], bool]] = ()) -> None:
        """`watches` say whether anything has changed that the generators of the items could see."""
        super().__init__([torch.empty(0)])  # torch checks for a list of tensors before it asks a mode
        self.held, self.kind, self.watches = series, kind, watches
        self.is_spent = False

    @property
    def series(self) -> Series:
        """The items. `held` may also say which of them are still placeholders."""
        return slots.as_read(self.held)

    @series.setter
    def series(self, series: Series) -> None:
        self.held = series

    def append(self, item: Any) -> None:
        self.series = self.series.stored().inserted(item)

    def insert(self, index: Any, item: Any) -> None:
        if not isinstance(index, int) or index:
            raise Unconvertible("an item is inserted in the middle of a list of dynamic length")
        self.series = self.series.stored().inserted(item, front=True)

    def extend(self, items: Iterable[Any]) -> None:
        if (series := series_of(items)) is None:
            for item in items:
                self.append(item)
            return
        ours, theirs = self.series.stored(), series.stored()
        if both := ours.followed_by(theirs):
            self.series = both
            return
        positions = Computed(ours.count + theirs.count, lambda index: index)
        self.series = TRACE.get().collect(
            positions, lambda i: [ours.nth(i) if i < ours.count else theirs.nth(i - ours.count)]
        )

    def reverse(self) -> None:
        self.series = self.series.sliced(slice(None, None, -1))

    def pop(self, index: Any = -1) -> Any:
        if index not in (0, -1):
            raise Unconvertible("an item is taken from the middle of a list of dynamic length")
        item, self.series = self[index], self.series.sliced(slice(None, -1) if index else slice(1, None))
        return item

    def copy(self) -> Items:
        return Items(self.held, self.kind)

    __copy__ = copy

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Items(self.series.sliced(key), self.kind)
        return self.series.at(key.item() if isinstance(key, Tensor) else key)

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(key, slice) or self.kind is not list:
            raise Unconvertible("a slice of a list of dynamic length is overwritten")
        self.held = slots.with_item(self.held, key.item() if isinstance(key, Tensor) else key, item)

    def __len__(self) -> int:
        return int(self.series.count)

    def __bool__(self) -> bool:
        return bool(self.series.count > 0)

    def __iter__(self) -> Iterator[Any]:
        series = used_up(self).series
        return iter([series.nth(index) for index in range(len(self))])

    def __next__(self) -> Any:
        if not self.unspent():
            raise StopIteration
        item, self.series = self.series.nth(0), self.series.sliced(slice(1, None))
        return item

    def unspent(self) -> Items:
        if self.is_spent:
            raise Unconvertible("an iterator of dynamic length is read by more than one loop")
        return self

    def __reversed__(self) -> Any:
        return self[::-1]

    def __add__(self, other: Any) -> Items:
        result = self.copy()
        result.extend(other)
        return result

    def __iadd__(self, other: Any) -> Items:
        result = self if self.kind is list else self.copy()
        result.extend(other)
        return result

    def __radd__(self, other: Any) -> Items:
        result = self.copy()
        for item in reversed(other):
            result.insert(0, item)
        return result

    def __repr__(self) -> str:
        return "<list of dynamic length>"

    def as_sequence(self) -> Tensor:
        """The list as one output of the graph."""
        return self.series.stored().column().as_sequence().data


def _refuse(self: Items, *_: Any, **__: Any) -> Any:
    raise Unconvertible("a list of dynamic length is searched, sorted, compared or shortened")


for _name in ("sort", "remove", "clear", "index", "count"):
    setattr(Items, _name, _refuse)
for _name in ("delitem", "contains", "mul", "rmul", "imul", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Items, f"__{_name}__", _refuse)


def used_up(value: Any) -> Any:
    """What a loop or a function gets to read. An iterator serves only one of them."""
    if not isinstance(value, Items) or value.kind is not Iterator:
        return value
    value.unspent().is_spent = True
    return Items(value.series, list, value.watches)


def series_of(value: Any) -> Series | None:
    """What a loop over `value` gets; None if it gets a fixed number of items."""
    series: Series | None = None
    if isinstance(value, Items):
        series = value.series
    elif isinstance(value, Chunks):
        series = None if value.is_even() else Computed(value.true_count(), value.nth)
    elif isinstance(value, Pieces):
        series = _pieces(value.whole, value.size, value.axis)
    elif isinstance(value, TracedArray) and value.ndim:
        series = Computed(value.shape[0], value.row)
    elif isinstance(value, Tensor) and value.ndim:
        series = _pieces(value, None, 0)
    if series is None or not isinstance(series.count, torch.SymInt) or series.count.node.expr.is_number:
        return None
    return series


def _pieces(whole: Tensor, size: int | None, axis: int) -> Series:
    if size is None:
        return Computed(
            whole.shape[axis], lambda i: whole.select(axis, i), lambda: Stored.of_rows(whole.movedim(axis, 0))
        )
    count = torch.sym_max((whole.shape[axis] + size - 1) // size, 1)
    return Computed(count, lambda index: whole[(*[slice(None)] * axis, slice(index * size, (index + 1) * size))])
