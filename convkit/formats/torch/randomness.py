"""Draw random numbers without touching the generator that the user's code draws from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from convkit.formats.torch.compat import OpOverload, TorchDispatchMode, schema
from convkit.formats.torch.turns import turn


@contextmanager
def own_generator(seed: int = 0) -> Iterator[None]:
    """This thread draws what it would after `torch.manual_seed(seed)`.

    `fork_rng` would rewind the draws that other threads make meanwhile.
    """
    with turn(), _Redirect(torch.Generator().manual_seed(seed)):
        yield


def _is_seeded(op: Any) -> bool:
    """Whether the op may draw random numbers."""
    return isinstance(op, OpOverload) and torch.Tag.nondeterministic_seeded in op.tags


def draws(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether this call draws random numbers. Dropout, attention and recurrent layers do so only in training."""
    if not _is_seeded(function):
        return False
    defaults = {a.name: a.default_value for a in schema(function).arguments if a.has_default_value()}
    given = defaults | dict(zip(_names(function), args, strict=False)) | dict(kwargs)
    return all(given.get(name, True) not in (False, 0) for name in ("train", "training", "dropout_p"))


class _Redirect(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else torch.cond, which compiles itself, refuses to run

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_seeded(func) and (seeded := _with_generator(func)):
            given = dict(zip(_names(func), args, strict=False)) | kwargs
            devices = [given.get("device"), *(arg.device for arg in args if isinstance(arg, torch.Tensor))]
            if given.get("generator") is None and all(d is None or d.type == "cpu" for d in devices):
                return seeded(*args, **kwargs | {"generator": self.generator})
        return func(*args, **kwargs)


def _names(op: OpOverload) -> list[str]:
    return [argument.name for argument in schema(op).arguments]


@cache
def _with_generator(op: OpOverload) -> OpOverload | None:
    """The op itself if it takes a generator, or else the overload that differs in that alone."""
    if "generator" in _names(op):
        return op

    def others(overload: OpOverload) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in schema(overload).arguments if a.name != "generator"]

    overloads = (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())
    return next((o for o in overloads if "generator" in _names(o) and others(o) == others(op)), None)
