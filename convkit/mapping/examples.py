"""Example calls of an op, as plain data. They feed the tests, the playground and the op tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convkit.ir.graph import Array, is_float
from convkit.system.errors import ConvkitError


@dataclass(frozen=True)
class Sample:
    """A tensor argument: `data` if given, else random numbers in [low, high)."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    data: Any = None

    def draw(self, random: np.random.Generator) -> Array:
        dtype = np.dtype(self.dtype)
        if self.data is not None:
            return np.array(self.data, dtype)
        if dtype.kind == "b":
            return np.asarray(random.random(self.shape) < 0.5)
        if dtype.kind == "c":
            real, imag = random.uniform(self.low, self.high, (2, *self.shape))
            return np.asarray(real + 1j * imag).astype(dtype)
        if is_float(dtype):
            return np.asarray(random.uniform(self.low, self.high, self.shape)).astype(dtype)
        return np.asarray(random.integers(int(self.low), int(self.high), self.shape)).astype(dtype)


@dataclass(frozen=True)
class Example:
    """The arguments of one call. `op` is empty for the rule's first op."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    op: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.kwargs, Mapping) or not isinstance(self.op, str):
            raise ConvkitError('An example takes its arguments as a tuple, as in Example((x, 2.0), {"dim": 1}).')
        if not isinstance(self.args, tuple):
            object.__setattr__(self, "args", tuple(self.args) if isinstance(self.args, list) else (self.args,))

    def of(self, op: str) -> Example:
        """The same call, of another of the rule's ops."""
        return replace(self, op=op)


def call(*args: Any, **kwargs: Any) -> Example:
    """An example, written as the call would be."""
    return Example(args, kwargs)


def tensor(*shape: int, dtype: str = "float32", low: float = -2, high: float = 2) -> Sample:
    """A random tensor."""
    return Sample(shape, dtype, low, high)


def indices(*shape: int, below: int, low: int = 0) -> Sample:
    """Random int64 positions."""
    return Sample(shape, "int64", low, below)


def literal(data: Any, dtype: str = "float32") -> Sample:
    """A tensor with chosen values."""
    return Sample(np.shape(data), dtype, data=data)
