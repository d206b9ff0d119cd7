"""Seeded calls for the checker, each of which knows the simpler calls that are near it."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from convkit.ir.graph import Array, is_float
from convkit.mapping.examples import Example, Sample
from convkit.teaching.arguments import samples, with_samples

_T = TypeVar("_T")
Choices = dict[tuple[str, int], Any]
"""What each call of a `Draw` gave, by its method and its turn."""
EXTREME = 1000.0
"""Past where exp overflows, in float64 too."""
_WIDEST = 50 * EXTREME


class Draw:
    """What an exercise makes its calls from. Each method gives a seeded value, and can give a simpler one later."""

    def __init__(self, seed: int = 0, replay: Choices | None = None) -> None:
        self._random, self._replay = random.Random(seed), replay
        self._turns: Counter[str] = Counter()
        self._choices: Choices = {}
        self._simpler: dict[tuple[str, int], list[Any]] = {}

    def choice(self, *options: _T) -> _T:
        """One of `options`. List the simplest first."""
        return options[self._among("choice", range(len(options)))]

    def flag(self) -> bool:
        return bool(self._among("flag", (0, 1)))

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return self._among("integer", sorted(range(low, high + 1), key=lambda n: (abs(n), n < 0)))

    def axis(self, rank: int) -> int:
        """An axis of a tensor of this rank, counted from the front or from the back."""
        return self._among("axis", [*range(rank), *range(-1, -rank - 1, -1)])

    def shape(self, min_rank: int = 1, max_rank: int = 5, min_size: int = 1, max_size: int = 300) -> tuple[int, ...]:
        """Sizes are small, but now and then one of them is anything up to `max_size`."""
        key = self._key("shape")
        if self._replay is None:
            rank = self._random.randint(min_rank, max_rank)
            sizes = [self._random.randint(min_size, min(max_size, min_size + 4)) for _ in range(rank)]
            if sizes and self._random.random() < 0.2:
                sizes[self._random.randrange(rank)] = self._random.randint((min_size + max_size) // 2, max_size)
        else:
            sizes = [min(max(size, min_size), max_size) for size in self._replay.get(key, ())][:max_rank]
            sizes += [min_size] * (min_rank - len(sizes))
        shape = self._choices[key] = tuple(sizes)
        capped = [tuple(min(size, cap) for size in shape) for cap in (min_size, min_size + 1)]
        fewer = [shape[:i] + shape[i + 1 :] for i in range(len(shape)) if len(shape) > min_rank]
        smaller = [
            (*shape[:i], size, *shape[i + 1 :]) for i in range(len(shape)) for size in _below(shape[i], min_size)
        ]
        self._simpler[key] = [each for each in (capped[0][:min_rank], *capped, *fewer, *smaller) if each != shape]
        return shape

    def tensor(self, *shape: int, dtype: str = "float32", low: float = -_WIDEST, high: float = _WIDEST) -> Sample:
        """A tensor that the checker fills several times over, with ordinary and with extreme values in this range."""
        return Sample(shape, dtype, low, high)

    def indices(self, *shape: int, below: int, dtype: str = "int64") -> Sample:
        """A tensor of positions."""
        return Sample(shape, dtype, 0, below)

    def simpler(self) -> Iterator[Draw]:
        """Draws that repeat this one with one choice made simpler; shapes first."""
        for key in sorted(self._simpler, key=lambda key: key[0] != "shape"):
            for value in self._simpler[key]:
                yield Draw(replay=self._choices | {key: value})

    def _key(self, kind: str) -> tuple[str, int]:
        self._turns[kind] += 1
        return kind, self._turns[kind]

    def _among(self, kind: str, options: Sequence[int]) -> int:
        key = self._key(kind)
        wanted = self._random.choice(options) if self._replay is None else self._replay.get(key, options[0])
        value = min(options, key=lambda option: abs(option - wanted))
        self._choices[key], self._simpler[key] = value, list(options[: options.index(value)][:4])
        return value


def _below(size: int, least: int) -> list[int]:
    """Smaller sizes to try: halving the distance soon finds where a long axis starts to fail."""
    steps = {least, least + 1, *(size - ((size - least) >> shift) for shift in range(1, size.bit_length()))}
    return sorted(step for step in steps if step < size)


_Filling = Callable[[np.random.Generator, tuple[int, ...]], Any]
FILLINGS: tuple[_Filling, ...] = (
    lambda r, shape: r.integers(-16, 17, shape) / 4,  # zeros, ties, and the corners of piecewise functions
    lambda r, shape: r.normal(size=shape) * r.choice([0.1, 1, 3, 3, 10], shape),
    lambda r, shape: r.choice([0, 20, 100, 0.9 * EXTREME], shape) * r.choice([-1, 1], shape) + r.integers(0, 3, shape),
    lambda r, shape: r.choice([-0.9, 0.9, -40, 40]) * EXTREME + r.integers(0, 3, shape),  # all far out on one side
)


def filled(example: Example, filling: _Filling, seed: int) -> Example:
    """The example with values in each tensor that has none."""
    generator = np.random.default_rng(seed)

    def fill(sample: Sample) -> Sample:
        data = sample.draw(generator)
        if sample.data is None and is_float(data.dtype):
            wanted = filling(generator, sample.shape)
            data = np.where((sample.low <= wanted) & (wanted <= sample.high), wanted, data).astype(data.dtype)
        return replace(sample, data=data)

    return with_samples(example, [fill(sample) for sample in samples(example)])


def plainer(example: Example, fails: Callable[[Example], bool], budget: int) -> Example:
    """The example with values that are as plain as can be while it still `fails`."""
    tensors = samples(example)

    def attempt(index: int, data: Array) -> bool:
        nonlocal budget
        sample = tensors[index]
        if budget <= 0 or not sample.low <= data.min() <= data.max() <= sample.high:
            return False
        budget -= 1
        changed = [*tensors[:index], replace(sample, data=data.astype(sample.dtype)), *tensors[index + 1 :]]
        if fails(with_samples(example, changed)):
            tensors[:] = changed
            return True
        return False

    for index, sample in enumerate(tensors):
        if not (size := np.size(sample.data)) or attempt(index, np.arange(1, size + 1).reshape(sample.shape)):
            continue
        for place in np.ndindex(sample.shape) if is_float(np.dtype(sample.dtype)) else ():
            value = tensors[index].data[place]
            for plain in (np.sign(value), np.round(value, -2), np.round(value), np.round(value, 1)):
                data = np.array(tensors[index].data)
                data[place] = plain
                if plain == value or attempt(index, data):
                    break
    return with_samples(example, tensors)
