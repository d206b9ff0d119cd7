"""Draw random numbers without touching the generator that the user's code draws from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from convkit.formats.torch.compat import OpOverload, TorchDispatchMode, named_arguments, schema
from convkit.formats.torch.distributions import Draw, recipe
from convkit.formats.torch.frames import current_line
from convkit.formats.torch.turns import turn
from convkit.ir.draws import Kind


@dataclass(frozen=True)
class Drawn:
    """The numbers that one node of a graph got, and its line."""

    kind: Kind
    numbers: torch.Tensor
    line: tuple[str, int]


def replaying(drawn: Sequence[Drawn], *, by_line: bool) -> Draw:
    """Gives a model what its graph drew. A draw that the graph does not make, as no output needs it, gets others."""
    left, generator = list(drawn), torch.Generator().manual_seed(0)

    def draw(kind: Kind, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        for index, each in enumerate(left):
            if (each.kind, each.numbers.shape) == (kind, tuple(shape)) and (not by_line or each.line == current_line()):
                return left.pop(index).numbers.to(dtype, copy=True)
        return (torch.rand if kind == "uniform" else torch.randn)(tuple(shape), dtype=dtype, generator=generator)

    return draw


@contextmanager
def own_generator(seed: int = 0, draw: Draw | None = None) -> Iterator[None]:
    """This thread draws what it would after `torch.manual_seed(seed)`, or makes its numbers of those from `draw`.

    `fork_rng` would rewind the draws that other threads make meanwhile.
    """
    with turn(), _Redirect(torch.Generator().manual_seed(seed), draw):
        yield


def _is_seeded(op: Any) -> bool:
    """Whether the op may draw random numbers."""
    return isinstance(op, OpOverload) and torch.Tag.nondeterministic_seeded in op.tags


def draws(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether this call draws random numbers. Dropout, attention and recurrent layers do so only in training."""
    if not _is_seeded(function):
        return False
    given = named_arguments(function, args, kwargs)
    return all(given.get(name, True) not in (False, 0) for name in ("train", "training", "dropout_p"))


class _Redirect(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, generator: torch.Generator, draw: Draw | None) -> None:
        super().__init__()
        self.generator, self.draw = generator, draw

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else torch.cond, which compiles itself, refuses to run

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.draw and _is_seeded(func) and (made := recipe(func, self.draw)):
            if func is torch.ops.aten.multinomial.default:  # it raises on weights that are no distribution, such as NaN
                func(*args, **kwargs | {"generator": self.generator})
            result = made(*args, **kwargs)
            return args[0].copy_(result) if schema(func).is_mutable else result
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
