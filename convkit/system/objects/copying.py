"""Copy a model with all that it holds."""

from __future__ import annotations

import functools
import types
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from convkit.system.objects.caches import LRU_CACHE
from convkit.system.objects.reach import Reach, is_layer
from convkit.system.objects.stores import ABSENT, Attributes, Items, Store, entry, replaced
from convkit.system.objects.undo import Swap


class Copier(ABC):
    """Unlike `deepcopy`, this copies closures too, and shares whatever it cannot copy.

    A class or a global may lead back to the model. `swaps` make it lead to the copy.
    """

    def __init__(self, model: Any, hooks: Sequence[Any] = ()) -> None:
        self.reach, owned = Reach([model, *hooks]), Reach([model], code=False)
        self.copies = {id(found.value): self.contents(found.value) for found in owned.contents}
        self._functions = {id(found.value) for found in owned.functions}
        pinned = {id(found.value) for found in self.reach.crossings if type(found.value) is types.CellType}
        for store in owned.stores:
            if not any(id(store.owner) in known for known in (self.copies, pinned, self._functions)):
                self.copies[id(store.owner)] = _empty_like(store.owner)
        # Attributes come first, since an object's hash may depend on them.
        for store in sorted(owned.stores, key=lambda store: not isinstance(store, Attributes)):
            if (twin := self.copy(store.owner)) is not store.owner:
                type(store)(twin).write({self.copy(key): self.copy(value) for key, value in store.read().items()})
        crossings: list[tuple[Store, Any]] = [(each.store, each.key) for each in self.reach.crossings if each.store]
        crossings += [(store, None) for store in owned.stores if id(store.owner) in pinned]
        self.swaps = [Swap(store, key, theirs := entry(store, key), self.copy(theirs)) for store, key in crossings]
        for store in self.reach.stores:
            if store.shared and isinstance(store, Items):  # such as names by layer, for a hook to look up
                keys = (key for key in store.read() if is_layer(type(key)) and id(key) in self.copies)
                self.swaps += [Swap(store, self.copy(key), ABSENT, entry(store, key)) for key in keys]
        self.twin = self.copy(model)

    @abstractmethod
    def contents(self, value: Any) -> Any:
        """What the copy holds for a tensor, an array or a random generator."""

    @abstractmethod
    def uncompiled(self, value: Any) -> Any:
        """The Python function inside a framework's compiled one, which is tied to the user's model; else `value`."""

    def copy(self, value: Any) -> Any:
        return replaced(value, self._part)

    def _part(self, value: Any) -> Any:
        if id(value) not in self.copies and callable(value):
            if (inner := self.uncompiled(value)) is not value:
                self.copies[id(value)] = self.copy(inner)
            elif id(value) in self._functions:
                self.copies[id(value)] = self._function(value)
            elif type(value) is LRU_CACHE and type(value.__wrapped__) is types.MethodType:
                self.copies[id(value)] = functools.cache(self.copy(value.__wrapped__))
        return self.copies.get(id(value), value)

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        cells = tuple(self.copies.get(id(cell), cell) for cell in function.__closure__ or ())
        defaults = self.copy(function.__defaults__)
        if not cells and defaults is function.__defaults__ and not function.__kwdefaults__:
            return function
        twin = types.FunctionType(function.__code__, function.__globals__, function.__name__, defaults, cells)
        twin.__kwdefaults__ = {name: self.copy(value) for name, value in (function.__kwdefaults__ or {}).items()}
        twin.__qualname__, twin.__module__ = function.__qualname__, function.__module__
        vars(twin).update(vars(function))
        return twin


def _empty_like(value: Any) -> Any:
    """An object of the same class that holds nothing yet; `value` itself if there can be none."""
    kind = type(value)
    if kind is types.CellType:
        return types.CellType()
    if hasattr(kind, "__del__") and not is_layer(kind):  # it would release what the two share
        return value
    base: Any = next(each for each in kind.__mro__ if isinstance(vars(each).get("__new__"), types.BuiltinFunctionType))
    if base not in (object, dict, list, set, deque, types.SimpleNamespace):
        return value
    empty = base.__new__(kind)
    if isinstance(value, deque):
        deque.__init__(empty, (), value.maxlen)
    if isinstance(value, defaultdict):
        empty.default_factory = value.default_factory
    return empty
