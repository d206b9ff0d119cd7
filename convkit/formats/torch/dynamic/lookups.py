"""Lists, dicts and sets, for an index or a key that is known only as the model runs. Each candidate is a branch."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from convkit.formats.torch.compat import known_truth, lacks_data, own_state
from convkit.formats.torch.dynamic.series import SYMBOLIC, TRACE, Unconvertible
from convkit.formats.torch.dynamic.texts import Text, on_characters
from convkit.formats.torch.frames import current_line, is_users
from convkit.ir.origin import Origin

_MOST_BRANCHES = 16
_LISTS = (nn.ModuleList, nn.Sequential, nn.ParameterList)
_KEYS: Any = type({}.keys())
_KEYED = (dict, MappingProxyType, set, frozenset, nn.ModuleDict, nn.ParameterDict)


def looked_up(container: Any, is_cache: bool = False) -> Any:
    """What to index or search in place of `container`."""
    if type(container) in (list, tuple, torch.Size) or isinstance(container, _LISTS):
        return _Listed(container)
    if type(container) is str:
        return _Searched(container)
    container = container.mapping if isinstance(container, _KEYS) else container
    return _Keyed(container, is_cache) if isinstance(container, _KEYED) else container


def attribute(function: Callable[..., Any], owner: Any, name: Any, *args: Any, **kwargs: Any) -> Any:
    """`getattr`, `hasattr`, `setattr` or `register_buffer`."""
    if not isinstance(name, Text):
        return NotImplemented
    names = sorted({*dir(owner), *(own_state(owner) if isinstance(owner, nn.Module) else ())})
    return function(owner, next((each for each in names if name == each), str(name)), *args, **kwargs)


@dataclass
class _Searched:
    text: str

    def __getitem__(self, index: Any) -> str:
        return self.text[index]

    def __contains__(self, part: Any) -> bool:
        return bool(on_characters(operator.contains, self.text, part))


@dataclass
class _Listed:
    items: Any

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index := _number(index), torch.SymInt) and _are_numbers(self.items):
            table = torch.tensor(self.items, dtype=torch.float64 if isinstance(self.items[0], float) else None)
            return table.select(0, self._inside(index)).item()
        return self.items[self._position(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.items[self._position(_number(index))] = value

    def __contains__(self, item: Any) -> bool:
        return item in self.items

    def _inside(self, index: Any) -> Any:
        count, trace = len(self.items), TRACE.get()
        if trace.is_never_negative(index):
            trace.require([count - 1 - index], "finds the item")
            return index
        trace.require([count - 1 - index, count + index], "finds the item")
        return index % count

    def _position(self, index: Any) -> Any:
        if not isinstance(index, torch.SymInt) or not 0 < len(self.items) <= _MOST_BRANCHES:
            return index
        index, last = self._inside(index), len(self.items) - 1
        for position in range(last):
            if index == position:
                return position
        return last


@dataclass(frozen=True)
class _Key:
    """Stands in a dict for a key with sizes in it, which have no hash."""

    key: Any
    origin: Origin

    def __hash__(self) -> int:
        return hash(_Key)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Key) and is_users(sys._getframe(1).f_code.co_filename):
            raise _refusal(self.origin)
        return self is other

    def __str__(self) -> str:
        raise _refusal(self.origin)

    def __repr__(self) -> str:
        return "a key that is known only as the model runs is missing"


@dataclass
class _Keyed:
    """With `is_cache`, the code fills the dict as it goes, so the tensors that earlier calls left can be made again."""

    container: Any
    is_cache: bool

    def __getitem__(self, key: Any) -> Any:
        return self.container[self._found(key, adds=hasattr(self.container, "__missing__"))]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.container[self._found(key, adds=True)] = value

    def __contains__(self, key: Any) -> bool:
        return self._found(key) in self.container

    def call(self, method: Any, key: Any, *rest: Any) -> Any:
        """Such as `get`."""
        return method(self._found(key, adds=method.__name__ in ("add", "setdefault")), *rest)

    def _found(self, key: Any, adds: bool = False) -> Any:
        if not _is_symbolic(key):
            names = (x for x in self.container if isinstance(x, _Key) and isinstance(x.key, Text))
            return next((x for x in names if x.key == key), key) if isinstance(key, str) else key
        for held in self.container:
            if isinstance(held, _Key):
                if known_truth(is_same := _equal(key, held.key)) or (not self.is_cache and is_same):
                    return held
                TRACE.get().doubt(is_same)
            elif (
                self.is_cache
                and isinstance(self.container, Mapping)
                and not isinstance(self.container[held], (int, float, str))
            ):
                TRACE.get().doubt(_equal(key, held))
            elif _equal(key, held):
                return held
        if adds and not self.is_cache and not (isinstance(key, Text) and key.is_of_sizes()):
            raise _refusal()
        return _Key(key, Origin.at(*current_line()))


def _refusal(origin: Origin | None = None) -> Unconvertible:
    cause = "a dict or a set gets a key that is known only as the model runs"
    return Unconvertible(cause, rewrite="use a list, or keys that are the same for all inputs", origin=origin)


def _number(index: Any) -> Any:
    is_number = isinstance(index, Tensor) and lacks_data(index) and not index.is_floating_point()
    index = index.item() if is_number else index
    return bool(index) if isinstance(index, torch.SymBool) else index


def _are_numbers(items: Iterable[Any]) -> bool:
    return set(map(type, items)) in ({int}, {float})


def _is_symbolic(key: Any) -> bool:
    return any(map(_is_symbolic, key)) if isinstance(key, tuple) else isinstance(key, (Text, *SYMBOLIC))


def _equal(one: Any, other: Any) -> Any:
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        parts = [same for same in map(_equal, one, other) if same is not True]
        return all(same is not False for same in parts) and reduce(operator.and_, parts or [True])
    if isinstance(one, Text):
        return one.equals(other)
    one, other = (bool(each) if isinstance(each, torch.SymBool) else each for each in (one, other))
    are_numbers = all(isinstance(each, (int, float, *SYMBOLIC)) for each in (one, other))
    return (are_numbers or not (_is_symbolic(one) or _is_symbolic(other))) and one == other
