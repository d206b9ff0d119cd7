"""What a model's variables hold at one time, down to the tensors and numbers in their containers and objects."""

from __future__ import annotations

import copy
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import nn

from convkit.formats.torch import compat
from convkit.formats.torch.dynamic.bytecode import live_variables
from convkit.formats.torch.dynamic.items import Items
from convkit.formats.torch.dynamic.series import SYMBOLIC, Stored
from convkit.formats.torch.frames import is_model_code, is_users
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

    def at(self, path: Path) -> Shot:
        return (self.parts or {}).get(path[0], Shot(ABSENT)).at(path[1:]) if path else self


def shot(value: Any, *, modules: bool = True, _outer: tuple[int, ...] = (), _seen: set[int] | None = None) -> Shot:
    """With `modules`, their attributes and buffers are parts too."""
    seen = set() if _seen is None else _seen
    if isinstance(value, Items):
        return Shot(value, series=value.series)
    if id(value) in _outer or (isinstance(value, nn.Module) and (id(value) in seen or not modules)):
        return Shot(value)
    seen.add(id(value))
    if (parts := _parts(value)) is None or len(parts) > _LONGEST:
        return Shot(value)
    outer = (*_outer, id(value))
    return Shot(value, {key: shot(part, modules=modules, _outer=outer, _seen=seen) for key, part in parts.items()})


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
    """A leaf that differs, a list that has another length, or a container that is `rebound` to one like it."""

    path: Path
    old: Shot
    new: Shot
    rebound: bool = False


def changes(old: Shot, new: Shot, path: Path = ()) -> Iterator[Change]:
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


class Situation:
    """Where the model is, and what its variables hold, but for the elements of tensors.

    Two runs that are in one situation go on alike, each with its own `tensors` and `numbers`.
    """

    def __init__(self, is_fixed: Callable[[sympy.Symbol], bool], frames: Iterable[types.FrameType] = ()) -> None:
        """`is_fixed` says whether a symbol means the same in every trace."""
        self._is_fixed = is_fixed
        self._symbols: dict[sympy.Symbol, sympy.Symbol] = {}
        self._positions: dict[int, int] = {}
        self.tensors: list[torch.Tensor] = []
        self.numbers: list[Any] = []
        self.key = tuple(self._frame(frame) for frame in frames if is_model_code(frame.f_code.co_filename))

    def _frame(self, frame: types.FrameType) -> Hashable:
        # A loop's position is hidden in its iterator, so its last item speaks for it, even if it is not read again.
        last = {name: value for name, value in frame.f_locals.items() if isinstance(value, (int, nn.Module))}
        held = {name: value for name, value in (last | live_variables(frame)).items() if not name.startswith(OURS)}
        return frame.f_code, frame.f_lasti, self.of(dict(sorted(held.items())))

    def of(self, value: Any) -> Hashable:
        """A value as a part of the key."""
        return self._described(shot(value, modules=False))

    def _described(self, each: Shot) -> Hashable:
        value = each.value
        if each.parts is not None:
            return type(value).__qualname__, tuple((key, self._described(part)) for key, part in each.parts.items())
        if isinstance(each.series, Stored):
            return self.of([each.series.count, *((c.data, c.sizes) for c in each.series.columns)])
        if isinstance(value, Pieces):
            return self.of([value.whole, value.size, value.axis])
        if isinstance(value, torch.Tensor) and compat.is_fake(value):
            if (position := self._positions.setdefault(id(value), len(self.tensors))) == len(self.tensors):
                self.tensors.append(value)
            return position, value.dtype, tuple(map(self._number, value.shape))
        if isinstance(value, SYMBOLIC):
            self.numbers += [] if all(map(self._is_fixed, value.node.expr.free_symbols)) else [value]
            return self._number(value)
        if isinstance(value, (torch.Tensor, nn.Module)):
            return id(value)
        return re.sub(r"0x[0-9a-f]+", "", repr(getattr(value, "__qualname__", value)))

    def _number(self, number: Any) -> Hashable:
        if not isinstance(number, SYMBOLIC):
            return int(number)
        own = sorted((s for s in number.node.expr.free_symbols if not self._is_fixed(s)), key=compat.age)
        for symbol in own:
            self._symbols.setdefault(symbol, sympy.Symbol(f"v{len(self._symbols)}", **symbol.assumptions0))
        return number.node.expr.xreplace(self._symbols), tuple(compat.bounds(number, symbol) for symbol in own)
