"""Undo the assignments that a call of a model makes."""

from __future__ import annotations

import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from convkit.system.objects.caches import StandIn
from convkit.system.objects.reach import Reach
from convkit.system.objects.stores import ABSENT, Items, Store, entry, replaced

_CODE = (type, types.FunctionType, types.ModuleType)


@dataclass(frozen=True)
class Swap:
    """An entry of a class or a global that holds `ours` while the model's copy runs."""

    store: Store
    key: Any
    theirs: Any
    ours: Any


class Record:
    """What the stores that a model reaches hold at one time."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.entries = {store: store.read() for store in reach.stores}

    def changed_keys(self, store: Store) -> list[Any]:
        """The entries that were assigned, added or removed."""
        before, now = self.entries[store], store.read()
        if list(before) == list(now) and all(map(operator.is_, before.values(), now.values())):
            return []
        keys = [key for key in before | now if before.get(key, ABSENT) is not now.get(key, ABSENT)]
        if store.library:  # what a package notes about itself, such as a warning given or an op registered, stays
            return keys if Reach([now.get(key) for key in keys], code=False).contents else []
        if store.shared:  # an import happens once, and so does what it registers
            return [key for key in keys if key in before or not isinstance(now[key], _CODE)]
        return keys or list(now)

    def restore_keys(self, store: Store, keys: Sequence[Any]) -> None:
        before, wanted = self.entries[store], set(keys)
        kept = {key: value for key, value in store.read().items() if key not in wanted}
        store.write({key: value for key, value in (before | kept).items() if key in wanted or key in kept})

    def is_changed(self, value: Any) -> bool:
        """Whether a tensor, an array or a generator was changed in place. A plain record does not look."""
        return False

    def restore_contents(self, value: Any) -> None:
        """Undo such a change."""

    def restore(self) -> None:
        for store in self.entries:
            if keys := self.changed_keys(store):
                self.restore_keys(store, keys)
        for found in self.reach.contents:
            if self.is_changed(found.value):
                self.restore_contents(found.value)


@contextmanager
def diverted(roots: Sequence[Any], swaps: Iterable[Swap]) -> Iterator[Reach]:
    """What `roots` reach, while the `swaps` are made and each `functools.cache` has a stand-in."""
    with ExitStack() as stack:
        for swap in swaps:
            _swap(stack, swap)
        reach = Reach(roots)
        stand_ins = {id(found.value): StandIn(found.value) for found in reach.caches}
        for found in reach.caches:
            if (store := found.store) is not None:
                theirs = entry(store, found.key)
                ours = replaced(theirs, lambda part: stand_ins.get(id(part), part))
                _swap(stack, Swap(store, found.key, theirs, ours))
                reach.stores.append(Items(stand_ins[id(found.value)].results, store, found.key, library=store.library))
        yield reach


def _swap(stack: ExitStack, swap: Swap) -> None:
    def put(old: Any, new: Any) -> None:
        if old is not new and entry(swap.store, swap.key) is old:  # else the user has assigned it since
            swap.store.put(swap.key, new)

    stack.callback(put, swap.ours, swap.theirs)
    put(swap.theirs, swap.ours)
