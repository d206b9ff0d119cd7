"""What a model's variables hold at one time, down to the tensors and numbers in their containers and objects."""

from __future__ import annotations

import array
import copy
import itertools
import operator
import sys
import types
import zlib
from collections import deque
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from convkit.formats.torch import compat
from convkit.formats.torch.dynamic.items import Items
from convkit.formats.torch.dynamic.series import Stored
from convkit.formats.torch.frames import is_users
from convkit.formats.torch.pieces import Pieces

Path = tuple[Any, ...]
"""A variable's name, and then keys, positions and attributes."""
ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "no value"})()
OURS = "_convkit_loop"
"""How the names of the variables begin that hold a rewritten function's loops."""
_LONGEST = 4096  # a model may hold a whole data set
_CODE = (type, types.FunctionType, types.MethodType, types.ModuleType)


@dataclass(frozen=True, eq=False)
class Shot:
    """A value, with its parts as they were."""

    value: Any
    parts: dict[Any, Shot] | None = None
    series: Any = None
    """That of a list of dynamic length."""
    mark: Hashable = None
    """For a value without parts, something that a change in place changes."""

    def at(self, path: Path) -> Shot:
        return (self.parts or {}).get(path[0], Shot(ABSENT)).at(path[1:]) if path else self

    def tensors(self, path: Path = ()) -> Iterator[tuple[Path, torch.Tensor]]:
        """Of a list of dynamic length, they are those of the item that it got last."""
        if isinstance(self.value, torch.Tensor):
            yield path, self.value
        if isinstance(self.series, Stored) and self.series.last:
            yield from shot(self.series.last[1]).tensors((*path, -1))
        for key, part in (self.parts or {}).items():
            yield from part.tensors((*path, key))


def shot(value: Any, *, modules: bool = True, _outer: tuple[int, ...] = (), _seen: set[int] | None = None) -> Shot:
    """With `modules`, their attributes and buffers are parts too."""
    seen = set() if _seen is None else _seen
    if isinstance(value, Items):
        return Shot(value, series=value.held)
    if id(value) in _outer or (isinstance(value, nn.Module) and (id(value) in seen or not modules)):
        return Shot(value)
    seen.add(id(value))
    if (parts := _parts(value)) is None or len(parts) > _LONGEST:
        return Shot(value, mark=_mark(value))
    outer = (*_outer, id(value))
    return Shot(value, {key: shot(part, modules=modules, _outer=outer, _seen=seen) for key, part in parts.items()})


def _mark(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return None if value.is_inference() else compat.version(value)
    if isinstance(value, (np.ndarray, bytearray, array.array)):
        return zlib.crc32(np.asarray(value).tobytes())
    if isinstance(value, (dict, list, set, deque)):
        items = value.values() if isinstance(value, dict) else value
        return hash(tuple(repr(item) if isinstance(item, (int, float, str)) else id(item) for item in items))
    if isinstance(value, itertools.count):
        return repr(value)
    return operator.length_hint(value) if isinstance(value, Iterator) else None


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, (torch.Tensor, Pieces, *_CODE)):
        return None
    if isinstance(value, nn.Module):
        return compat.own_state(value)
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, (list, tuple, deque)):
        return dict(enumerate(value))
    if isinstance(value, set):
        return dict.fromkeys(value)
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    return dict(vars(value)) if hasattr(value, "__dict__") and (file is None or is_users(file)) else None


@dataclass(frozen=True, eq=False)
class Change:
    """A leaf that differs, a list that has another length, or a container that is `rebound` to one like it.

    With `in_place`, the old leaf itself has changed, whatever stands in its place now.
    """

    path: Path
    old: Shot
    new: Shot
    rebound: bool = False
    in_place: bool = False


def changes(old: Shot, new: Shot, path: Path = ()) -> Iterator[Change]:
    if old.mark is not None and old.mark != _mark(old.value):
        yield Change(path, old, new, in_place=True)
    if old.parts is None or new.parts is None:
        plain = type(old.value) is type(new.value) and isinstance(old.value, (int, float, str, torch.dtype, range))
        same = old.value is new.value or (plain and old.value == new.value)
        if old.series is not new.series or not (same or old.series):
            yield Change(path, old, new)
    elif path and _outline(old) != _outline(new):
        yield Change(path, old, new)
    else:
        if path and old.value is not new.value:
            yield Change(path, old, new, rebound=True)
        for key in old.parts | new.parts:
            yield from changes(old.at((key,)), new.at((key,)), (*path, key))


def _outline(container: Shot) -> object:
    is_listed = isinstance(container.value, (list, tuple, deque))
    return (
        len(container.parts or ())
        if is_listed
        else "dict"
        if isinstance(container.value, dict)
        else type(container.value)
    )


def put(container: Any, path: Path, value: Any, rebound: Collection[Path] = (), _done: Path = ()) -> Any:
    """`container` with `value` at `path`. Tuples, and the containers at the `rebound` paths, are copied."""
    key, here = path[0], (*_done, path[0])
    if len(path) > 1:
        inner = (_parts(container) or {})[key]
        if (value := put(inner, path[1:], value, rebound, here)) is inner:
            return container
    if isinstance(container, tuple):
        items = [*container[:key], value, *container[key + 1 :]]
        return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)
    container = copy.copy(container) if _done in rebound else container
    if isinstance(container, nn.Module):
        compat.set_own_state(container, key, value)
    else:
        (container if isinstance(container, (dict, list, deque)) else vars(container))[key] = value
    return container


def name_of(path: Path) -> str:
    """Such as `state[0]` or `self.h`."""
    return str(path[0]) + "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path[1:])
