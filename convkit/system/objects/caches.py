"""Use a function under `functools.cache` without filling its cache, from which one entry cannot be removed."""

from __future__ import annotations

import functools
import gc
import types
from typing import Any

LRU_CACHE = type(functools.cache(len))


class StandIn:
    """Gives what the cached function holds already, and keeps new results to itself."""

    def __init__(self, cached: Any) -> None:
        self.cached, self.function = cached, cached.__wrapped__
        self.results: dict[Any, Any] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key = (args, tuple(kwargs.items()), tuple(map(type, args)))
        try:
            hash(key)
        except TypeError:  # a symbolic size, so the function is captured like any other
            return self.function(*args, **kwargs)
        if key not in self.results:
            if _holds(self.cached, args, kwargs):
                return self.cached(*args, **kwargs)
            self.results[key] = self.function(*args, **kwargs)
        return self.results[key]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name == "cache_clear":
            return self.results.clear
        return getattr(vars(self).get("cached"), name)


def cached_results(cached: Any) -> list[Any]:
    """What the cache holds, among other things."""
    before, table, _ = _insides(cached)
    return [*before, *table.values()]


def _holds(cached: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """The keys are built as CPython builds them."""
    _, table, mark = _insides(cached)
    key = args + ((mark, *(part for pair in kwargs.items() for part in pair)) if kwargs else ())
    if cached.cache_parameters()["typed"]:
        return (*key, *map(type, (*args, *kwargs.values()))) in table
    return (key[0] if len(key) == 1 and type(key[0]) in (int, str) else key) in table


def _insides(cached: Any) -> tuple[list[Any], dict[Any, Any], Any]:
    """Only the collector can look in. It sees a bounded cache's entries, the table, the function, and a key's mark."""
    held = gc.get_referents(cached)
    index = max(index for index, part in enumerate(held) if type(part) is object)
    return held[: index - 2], held[index - 2], held[index]
