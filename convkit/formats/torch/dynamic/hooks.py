"""What rewritten code calls."""

from __future__ import annotations

import gc
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

import torch

from convkit.formats.torch.compat import lacks_data
from convkit.formats.torch.dynamic import arithmetic, builtins, lookups, texts
from convkit.formats.torch.dynamic.arrays import untraced
from convkit.formats.torch.dynamic.items import Items, series_of, used_up
from convkit.formats.torch.dynamic.loops import Loop, Loops, Outgrown, Site
from convkit.formats.torch.dynamic.series import Unconvertible
from convkit.formats.torch.dynamic.variables import ABSENT, Shot, changes, shot

LOOPS: ContextVar[Loops | None] = ContextVar("loops", default=None)
text, filled, with_methods = texts.text, texts.filled, arithmetic.with_methods


def _loops() -> Loops | None:
    """None in another thread, and in the functions that `torch.cond` traces by itself."""
    return None if torch.compiler.is_dynamo_compiling() else LOOPS.get()


def pick(function: Any, is_of_cache: bool = False) -> Any:
    if (loops := _loops()) is None:
        return function
    if isinstance(function, BuiltinMethodType) and isinstance(owner := function.__self__, (dict, set)):
        if function.__name__ in ("get", "setdefault", "add") or (
            function.__name__ == "pop" and isinstance(owner, dict)
        ):
            return partial(lookups.looked_up(owner, is_of_cache).call, function)
    if texts.reads_characters(function):
        return partial(texts.on_characters, function)
    if inspect.isgeneratorfunction(function) and (twin := loops.lessons.listing.get(place(function))):
        listed = _with_code(function, twin)
        return lambda *args, **kwargs: _at_once(function, partial(listed, *args, **kwargs), args, kwargs)
    return builtins.stand_in(function)


def place(function: Any) -> Any:
    code = getattr(function, "__code__", function)
    return isinstance(code, CodeType) and (code.co_filename, code.co_firstlineno, code.co_name)


def _with_code(function: Any, code: CodeType) -> Any:
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return MethodType(twin, function.__self__) if inspect.ismethod(function) else twin


def _at_once(generator: Any, collect: Callable[[], Any], *given: Any) -> Any:
    """All that a generator gives. That is the same as one by one, unless it or its reader changes what both see."""
    cells = generator.__closure__ or ()

    def seen() -> Shot:
        return shot([given, getattr(generator, "__self__", None), [gc.get_referents(cell) for cell in cells]])

    def has_changed() -> bool:
        return any(not change.rebound for change in changes(before, seen()))

    before, items = seen(), collect()
    if has_changed():
        raise Unconvertible("a generator of dynamic length changes something that its reader may see")
    if not isinstance(items, Items):
        return iter(items)
    return Items(items.series, Iterator, [has_changed])


def looked_up(container: Any, is_cache: bool) -> Any:
    return lookups.looked_up(container, is_cache) if _loops() else container


def update(container: Any, key: Any, value: Any, is_cache: bool) -> Any:
    """`container.update({key: value})`, whose own dict would need the key's hash."""
    if type(container) not in (dict, OrderedDict):
        return container.update({key: value})
    looked_up(container, is_cache)[key] = value


def extended(held: Any, items: Any, name: str) -> Any:
    """`held`, after `held.extend(items)`. A plain list cannot take a dynamic length, so another takes its place."""
    loops, items = _loops(), used_up(items)
    if not loops or loops.steering.real or type(held) is not list or not (series := series_of(items)):
        held.extend(items)
        return held
    loops.doubt(True)
    longer, held[:] = held + Items(series), [Outgrown(name)]
    return longer


def is_same(value: Any, truth: bool) -> bool:
    return (bool(value) if isinstance(value, torch.SymBool) else value) is truth


def repeated(items: Sequence[Any], count: Any) -> Any:
    return builtins.repeated(items, count) if _loops() else items * count


def nones(over: Any) -> Any:
    """`[None for _ in over]`."""
    series = series_of(over := used_up(over)) if _loops() else None
    return repeated([None], series.count) if series else [None for _ in over]


def unzipped(function: Any, items: Any) -> Any:
    return builtins.unzipped(items) if function is zip and _loops() else pick(function)(*items)


def as_index(value: Any) -> Any:
    return value.series.stored().joined() if isinstance(value, Items) else untraced(value)


def negated(value: Any) -> Any:
    if isinstance(value, torch.SymBool):
        return torch.sym_not(value)
    return value.logical_not() if isinstance(value, torch.Tensor) and lacks_data(value) else not value


def loop(site: Site, last_line: int, breaks: bool, over: Any = ABSENT) -> Loop:
    loops = _loops()
    return Loop(None if loops and loops.steering.real else loops, site, used_up(over), last_line, breaks)


def comprehend(over: Any, alone: Callable[[Any], list[Any]], column: int, is_lazy: bool) -> Any:
    """`alone` gives the comprehension of one item."""
    if (loops := _loops()) and not loops.steering.real and (series := series_of(over := used_up(over))):

        def collected() -> Items:
            return Items(loops.collect(series, alone, column))

        return _at_once(alone, collected) if is_lazy else collected()
    if is_lazy:
        return (result for item in over for result in alone(item))
    return chained(alone(item) for item in over)


def chained(lists: Iterable[list[Any]]) -> list[Any]:
    """One list of them all, of which any may have a dynamic length."""
    whole: list[Any] = []
    for each in lists:
        whole += each
    return whole
