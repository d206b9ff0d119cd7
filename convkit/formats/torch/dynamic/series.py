"""The contents of a list whose length is known only as the model runs. A series never changes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from convkit.formats.torch.compat import promise, pytree
from convkit.formats.torch.dynamic.markers import EMPTY_LIST, INSERTED, ITEM_AT, JOINED, REPLACED
from convkit.formats.torch.pieces import AS_SEQUENCE
from convkit.ir.origin import Origin

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBERS = {(bool, torch.SymBool): torch.bool, (int, torch.SymInt): torch.int64, (float, torch.SymFloat): torch.float64}


class Tracing(Protocol):
    """What lists need of the trace that is running."""

    def collect(self, series: Series, function: Callable[[Any], Sequence[Any]], column: int = -1) -> Series:
        """All that `function` gives for each item, through a loop."""

    def has_items(self, series: Series) -> bool:
        """Python's result for an empty list is often of another type."""

    def doubt(self, flag: Any) -> None:
        """The graph is taken to be right where this holds too. Real runs at such sizes confirm that."""

    def reduce(self, series: Series, step: Callable[[Any, Any], Any], start: Any) -> Any:
        """`start`, after `step` with each item."""

    def is_never_negative(self, gap: Any) -> bool:
        """Whether that is sure, in every round of the loops that are running."""

    def require(self, gaps: Sequence[Any], words: str) -> None:
        """Have the file check that none is negative, unless that is sure. `words` say what it means."""


TRACE: ContextVar[Tracing] = ContextVar("trace")


class Unconvertible(Exception):
    """The code does something with a loop or its lists that no graph can do. The message says what."""

    def __init__(self, cause: str, *, rewrite: str | None = None, origin: Origin | None = None) -> None:
        """`rewrite` replaces the advice on loops. `origin` is the line at fault, if that is not the running one."""
        super().__init__(cause)
        self.rewrite, self.origin = rewrite, origin


def dtype_of_number(value: Any) -> torch.dtype | None:
    """None for what is no Python number."""
    return next((dtype for kinds, dtype in _NUMBERS.items() if isinstance(value, kinds)), None)


def as_tensor(value: Any) -> Tensor:
    """A number as a 0-d tensor that is no constant to torch; a tensor as it is."""
    if isinstance(value, Tensor):
        return value
    if (dtype := dtype_of_number(value)) is None:
        raise Unconvertible(f"a list of dynamic length holds a {type(value).__name__}, which is no tensor or number")
    return torch.scalar_tensor(value, dtype=dtype)


def are_equal(one: Any, other: Any) -> bool:
    """Whether two sizes are the same for all inputs. None is one that varies."""
    return one is not None and other is not None and statically_known_true(one == other)


def at_least_zero(number: Any) -> Any:
    return number if statically_known_true(number >= 0) else torch.sym_max(number, 0)


class Series(ABC):
    count: Any

    @abstractmethod
    def at(self, index: Any) -> Any:
        """One item. A negative index counts from the end."""

    def nth(self, index: Any) -> Any:
        """The same for an index that is not negative."""
        return self.at(index)

    @abstractmethod
    def stored(self) -> Stored:
        """The same items, held in tensors."""

    def sliced(self, key: slice) -> Series:
        step = 1 if key.step is None else key.step
        if step < 0 and (key.start, key.stop) != (None, None):
            raise Unconvertible("a list of dynamic length is sliced backwards between bounds")
        start, stop = (self._bound(*pair) for pair in ((key.start, 0), (key.stop, self.count)))
        count = at_least_zero(stop - start + abs(step) - 1) // abs(step)
        first = start if step > 0 else self.count - 1
        return Computed(count, lambda index: self.nth(first + index * step))

    def position(self, index: Any) -> Any:
        """An index that may count from the end, as one that does not. The file checks that there is such an item."""
        is_from_start = statically_known_true(index >= 0)
        gaps = [self.count - 1 - index, *([] if is_from_start else [self.count + index])]
        TRACE.get().require(gaps, "finds the item")
        return index if is_from_start else index + self.count if isinstance(index, int) else index % self.count

    def _bound(self, bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        return at_least_zero(self.count + bound) if bound < 0 else torch.sym_min(bound, self.count)


@dataclass(frozen=True, eq=False, repr=False)
class Computed(Series):
    """Items that follow from their positions, as those of a `range` do."""

    count: Any
    item: Callable[[Any], Any]
    whole: Callable[[], Stored] | None = None
    """A shorter way than a loop to all of them."""

    def at(self, index: Any) -> Any:
        return self.item(self.position(index))

    def nth(self, index: Any) -> Any:
        return self.item(index)

    def stored(self) -> Stored:
        return self.whole() if self.whole else TRACE.get().collect(self, lambda item: [item]).stored()


@dataclass(frozen=True, eq=False, repr=False)
class Column:
    """One tensor or number of every item: as the rows of a tensor, or as a sequence if they may differ in shape."""

    data: Tensor
    is_number: bool
    sizes: tuple[Any, ...] | None = None
    """Those of a sequence's items, with None for one that varies."""

    def at(self, index: Any) -> Any:
        item = self.data.select(0, index) if self.sizes is None else ITEM_AT(self.data, index, _spelled(self.sizes))
        return item.item() if self.is_number else item

    def as_sequence(self) -> Column:
        if self.sizes is not None:
            return self
        return Column(AS_SEQUENCE(self.data, None, 0), self.is_number, tuple(self.data.shape[1:]))

    def inserted(self, leaf: Any, front: bool) -> Column:
        item, shared = self._joining(leaf)
        if self.sizes is None and all(size is not None for size in shared):
            return replace(self, data=torch.cat([item[None], self.data] if front else [self.data, item[None]]))
        return Column(INSERTED(self.as_sequence().data, item, front), self.is_number, shared)

    def replaced(self, index: Any, leaf: Any) -> Column:
        item, shared = self._joining(leaf)
        return Column(REPLACED(self.as_sequence().data, index, item), self.is_number, shared)

    def _joining(self, leaf: Any) -> tuple[Tensor, tuple[Any, ...]]:
        """A new item, and the sizes that it shares with the others."""
        item, sizes = as_tensor(leaf), self.data.shape[1:] if self.sizes is None else self.sizes
        if (item.dtype, item.ndim, leaf is not item) != (self.data.dtype, len(sizes), self.is_number):
            raise Unconvertible("the items of a list of dynamic length differ in dtype or rank")
        return item, tuple(size if are_equal(size, new) else None for size, new in zip(sizes, item.shape, strict=True))

    def joined(self, count: Any, axis: int, stack: bool) -> Tensor:
        sizes = list(self.data.shape[1:] if self.sizes is None else self.sizes)
        axis = range(len(sizes) + stack)[axis]
        if stack:
            sizes.insert(axis, count)
        else:
            sizes[axis] = None if sizes[axis] is None else count * sizes[axis]
        if self.sizes is not None:
            result: Tensor = JOINED(self.data, axis, stack, _spelled(sizes))
            return result
        moved = self.data.movedim(0, axis).clone(memory_format=torch.contiguous_format)
        return moved if stack else moved.flatten(axis, axis + 1)


@dataclass(frozen=True, eq=False, repr=False)
class Stored(Series):
    """Items of one structure, with a column for each leaf."""

    count: Any
    structure: Any
    columns: tuple[Column, ...]
    last: tuple[Stored, Any, bool] | None = None
    """The series that this one is one item more than, that item, and whether it is the first."""
    reads: list[None] = field(default_factory=list)
    """Grows when this series, or one that was made from it, is read."""

    @classmethod
    def of_rows(cls, rows: Tensor, is_number: bool = False) -> Stored:
        return cls(rows.shape[0], pytree.tree_structure(0), (Column(rows, is_number),))

    @classmethod
    def empty(cls, structure: Any, leaves: Sequence[tuple[torch.dtype, bool, tuple[Any, ...]]]) -> Stored:
        """For items whose leaves have this dtype, are numbers or not, and have these sizes."""
        likes = [EMPTY_LIST(torch.empty([1] * len(sizes), dtype=dtype)) for dtype, _, sizes in leaves]
        return cls(0, structure, tuple(Column(like, *leaf[1:]) for like, leaf in zip(likes, leaves, strict=True)))

    def at(self, index: Any) -> Any:
        if self.last and isinstance(index, int) and index == (0 if self.last[2] else -1):
            return self.last[1]
        return pytree.tree_unflatten([column.at(index) for column in self.read()], self.structure)

    def stored(self) -> Stored:
        return self

    def sliced(self, key: slice) -> Series:
        is_reversal = key == slice(None, None, -1)
        if any(column.sizes is not None for column in self.columns) or ((key.step or 1) < 0 and not is_reversal):
            return super().sliced(key)
        columns = [replace(each, data=each.data.flip(0) if is_reversal else each.data[key]) for each in self.read()]
        return Stored(columns[0].data.shape[0], self.structure, tuple(columns))

    def inserted(self, item: Any, front: bool = False) -> Stored:
        columns = tuple(column.inserted(leaf, front) for column, leaf in self._beside(item))
        return Stored(self.count + 1, self.structure, columns, (self, item, front), self.reads)

    def replaced(self, index: Any, item: Any) -> Stored:
        self.read()
        return Stored(self.count, self.structure, tuple(c.replaced(index, leaf) for c, leaf in self._beside(item)))

    def _beside(self, item: Any) -> Iterator[tuple[Column, Any]]:
        leaves, structure = pytree.tree_flatten(item)
        if structure != self.structure:
            raise Unconvertible("the items of a list of dynamic length differ in structure")
        return zip(self.columns, leaves, strict=True)

    def followed_by(self, other: Stored) -> Stored | None:
        """None unless both are rows of the same types."""
        pairs = list(zip(self.read(), other.read(), strict=False))
        if self.structure != other.structure or not all(_are_alike(*pair) for pair in pairs):
            return None
        columns = tuple(replace(one, data=torch.cat([one.data, two.data])) for one, two in pairs)
        return Stored(self.count + other.count, self.structure, columns)

    def column(self) -> Column:
        """That of items which are single tensors or numbers."""
        if not self.structure.is_leaf():
            raise Unconvertible("the items of the list are no tensors")
        return self.read()[0]

    def joined(self, axis: int = 0, *, stack: bool = True) -> Tensor:
        promise(self.count >= 0)
        return self.column().joined(self.count, axis, stack)

    def read(self) -> tuple[Column, ...]:
        self.reads.append(None)
        return self.columns


def _spelled(sizes: Sequence[Any]) -> list[Any]:
    return [-1 if size is None else size for size in sizes]


def _are_alike(one: Column, other: Column) -> bool:
    types = [(each.sizes is None, each.is_number, each.data.dtype, each.data.ndim) for each in (one, other)]
    return types[0] == types[1] and types[0][0] and all(map(are_equal, one.data.shape[1:], other.data.shape[1:]))
