"""The numbers that stand in for random ones while two sides are compared, so that both get the same.

A draw reads a table, from a place that follows from its layer, its position among that layer's draws, and the
rounds of the loops round it. So it needs no input and no state, and any runtime can compute it.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from convkit.ir.graph import Array

Kind = Literal["uniform", "normal"]
PERIOD = 65521
"""It is prime, so that the rows of a tensor differ."""


@cache
def table(kind: Kind) -> Array:
    """Numbers in [0, 1), or from the standard normal distribution."""
    random = np.random.default_rng(0)
    return (random.random if kind == "uniform" else random.standard_normal)(PERIOD, dtype=np.float32)


def start(layer: str, ordinal: int) -> int:
    """Where a draw outside any loop begins to read."""
    return zlib.crc32(f"{layer} {ordinal}".encode()) % PERIOD


def stride(depth: int) -> int:
    """How much further it begins with each round of a loop. The outermost has depth 0."""
    return pow(7919, depth + 1, PERIOD)


def drawn(kind: Kind, shape: Sequence[int], layer: str, ordinal: int = 0, rounds: Sequence[int] = ()) -> Array:
    """One draw."""
    first = start(layer, ordinal) + sum(stride(depth) * count for depth, count in enumerate(rounds))
    return np.resize(np.roll(table(kind), -first), math.prod(shape)).reshape(shape)
