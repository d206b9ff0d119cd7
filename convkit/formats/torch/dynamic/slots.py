"""A list of dynamic length that starts as placeholders, such as `[None] * n`, and is filled by index."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from convkit.formats.torch.compat import pytree
from convkit.formats.torch.dynamic.series import TRACE, Column, Computed, Series, Stored, as_tensor, dtype_of_number

_WORDS = "reads only items that it has assigned"


class _Slot(NamedTuple):
    item: Any
    is_filled: Any
    """0 or 1."""


class Nones(Computed):
    """`[None] * count`."""


class Shared(Computed):
    """`[tensor] * count`, whose items are all one tensor."""


def with_item(held: Series, index: Any, item: Any) -> Series:
    """The series after `items[index] = item`. If that is of another kind than the rest, those were placeholders."""
    index = held.position(index)
    if isinstance(held, Shared) and item is held.nth(index):  # after `+=`, which has changed them all
        return held
    if not has_slots(held):
        if not isinstance(held, Nones) and _kind(item) == _kind_of_items(stored := held.stored()):
            return stored.replaced(index, item)
        leaves, structure = pytree.tree_flatten(_Slot(item, 0))
        zeros = ((x.new_zeros(held.count, *x.shape), x is not leaf) for leaf in leaves for x in [as_tensor(leaf)])
        held = Stored(held.count, structure, tuple(Column(*each) for each in zeros))
    return held.stored().replaced(index, _Slot(item, 1))


def as_read(held: Series) -> Series:
    """The items themselves. A graph has no None, so the file checks that none is read."""
    return _Filled(held.stored()) if has_slots(held) else held


def has_slots(held: Series | None) -> bool:
    return isinstance(held, Stored) and held.structure.context is _Slot


def _kind(item: Any) -> Any:
    leaves, structure = pytree.tree_flatten(item)
    return structure, [dtype_of_number(leaf) or (leaf.dtype, leaf.ndim) for leaf in leaves]


def _kind_of_items(stored: Stored) -> Any:
    ranks = ((c, c.data.ndim - 1 if c.sizes is None else len(c.sizes)) for c in stored.columns)
    return stored.structure, [c.data.dtype if c.is_number else (c.data.dtype, rank) for c, rank in ranks]


@dataclass(frozen=True, eq=False, repr=False)
class _Filled(Series):
    slots: Stored

    @property
    def count(self) -> Any:
        return self.slots.count

    def at(self, index: Any) -> Any:
        slot = self.slots.at(index)
        TRACE.get().require([slot.is_filled - 1], _WORDS)
        return slot.item

    def stored(self) -> Stored:
        *columns, marks = self.slots.read()
        TRACE.get().require([marks.joined(self.count, 0, True).sum().item() - self.count], _WORDS)
        return Stored(self.count, self.slots.structure.child(0), tuple(columns), reads=self.slots.reads)
