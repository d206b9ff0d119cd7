"""Inputs to check on: the user's, validated, and variations that expose baked-in sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from convkit.ir.graph import Array, Tensors, Value, is_float
from convkit.mapping.source import Case
from convkit.system.errors import ConvkitError, RunError
from convkit.system.limits import MADE_UP

Sizes = dict[str, int]
SECOND_SIZE = "second size"
_SIZES = (8, 32, 64, 224, 1, 3)  # tried in turn on the free axes; networks that pool need the larger ones


def as_feeds(wanted: Sequence[Value], given: Any) -> Tensors:
    """Arrays by input name, from one array, a tuple in order, or a dict; checked against `wanted`."""
    names = [value.name for value in wanted]
    if not isinstance(given, Mapping):
        several = isinstance(given, tuple) or (isinstance(given, list) and len(wanted) > 1)
        items = list(given) if several else [given]
        if len(items) != len(names):
            raise ConvkitError(f"Got {len(items)} inputs, but the model takes {len(names)}: {', '.join(names)}.")
        given = dict(zip(names, items, strict=True))
    problems = [f"unknown input {name!r}" for name in given if name not in names]
    problems += [f"missing input {name!r}" for name in names if name not in given]
    if problems:
        raise ConvkitError(f"Wrong inputs: {', '.join(problems)}. The model takes {', '.join(names)}.")
    feeds = {
        v.name: [_as_array(v, item) for item in given[v.name]] if v.kind == "sequence" else _as_array(v, given[v.name])
        for v in wanted
    }
    sizes_of(wanted, feeds)
    return feeds


def _as_array(wanted: Value, given: Any) -> Array:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConvkitError(f"Input {wanted.name!r} is not an array: {error}") from error
    if not hasattr(given, "dtype"):  # Python numbers have no width of their own
        if array.dtype.kind in ("biuf" if is_float(wanted.dtype) else "biu"):
            array = array.astype(wanted.dtype)
    problem = ""
    if array.dtype != wanted.dtype:
        problem = "dtype"
    elif wanted.dims is not None and array.ndim != wanted.rank:
        problem = "rank"
    elif any(isinstance(d, int) and d != n for d, n in zip(wanted.dims or (), array.shape, strict=False)):
        problem = "size on a fixed axis"
    if problem:
        got = Value.of("", array).type
        raise ConvkitError(f"Input {wanted.name!r} has the wrong {problem}: got {got}, expected {wanted.type}.")
    return array


def sizes_of(inputs: Sequence[Value], feeds: Tensors) -> Sizes:
    """The size that `feeds` give each named axis."""
    sizes: Sizes = {}
    for value in inputs:
        if value.kind == "sequence":
            continue
        for dim, size in zip(value.dims or (), feeds[value.name].shape, strict=False):
            if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
                raise ConvkitError(f"Axis {dim!r} is {size} in input {value.name!r} but {sizes[dim]} in another.")
    return sizes


def made_up(
    name: str, inputs: Sequence[Value], run: Callable[[Tensors], object], settle: Callable[[Sizes], Sizes] = dict
) -> Tensors:
    """Random inputs on which `run` raises no `RunError`. `settle` corrects sizes that depend on each other."""
    for value in inputs:
        if value.dims is None or value.kind == "sequence" or value.dtype.kind == "O":
            raise ConvkitError(f"Cannot make up the input {value!r} of {name}. Pass inputs.")
    batches, failure = {value.shape[0] for value in inputs if value.rank > 1}, None
    for size in _SIZES:
        free: dict[Any, int] = {d: min(2, size) if d in batches else size for value in inputs for d in value.shape}
        free |= settle({d: n for d, n in free.items() if isinstance(d, str)})
        shapes = {value: [d if isinstance(d, int) else free[d] for d in value.shape] for value in inputs}
        if (count := sum(map(math.prod, shapes.values()))) > MADE_UP.most and failure:
            continue
        MADE_UP.check(count, name, "Pass inputs.")
        for top in (100, 2, 1):
            random = np.random.default_rng(0)
            feeds = {value.name: _drawn(value, shape, top, random) for value, shape in shapes.items()}
            try:
                run(feeds)
            except RunError as error:
                failure = failure or error
                if all(is_float(value.dtype) for value in inputs):
                    break
            else:
                return feeds
    raise ConvkitError(f"{name} accepts none of the inputs that we made up ({failure}). Pass inputs.")


def _drawn(value: Value, shape: list[int], top: int, random: np.random.Generator) -> Array:
    if is_float(value.dtype) and "attention_mask" not in value.name:
        return np.asarray(random.standard_normal(shape)).astype(value.dtype)
    if "mask" in value.name and value.dtype.kind != "b":
        return np.ones(shape, value.dtype)
    top = 2 if value.dtype.kind == "b" else min(top, 2) if "type" in value.name else top
    return np.asarray(random.integers(0, top, shape)).astype(value.dtype)


def resized(inputs: Sequence[Value], feeds: Tensors, sizes: Sizes) -> Tensors:
    """`feeds` at other sizes. Entries come from the example, so ids and lengths stay plausible."""
    random = np.random.default_rng(0)
    result = dict(feeds)
    for value in inputs:
        if value.kind == "sequence":
            continue
        array = example = feeds[value.name]
        for axis, dim in enumerate(value.dims or ()):
            if isinstance(dim, str) and sizes.get(dim, array.shape[axis]) != array.shape[axis] > 0:
                array = np.take(array, np.arange(sizes[dim]) % array.shape[axis], axis)
        if array is not example and is_float(array.dtype) and len(np.unique(example)) > 2:
            # Repeated rows would hide a rule that mixes rows up.
            array = (array * random.uniform(0.5, 1, array.shape)).astype(array.dtype)
        result[value.name] = array
    return result


def variations(
    inputs: Sequence[Value],
    feeds: Tensors,
    accepts: Callable[[Tensors], bool],
    settle: Callable[[Sizes], Sizes | None] = lambda sizes: sizes,
) -> list[Case]:
    """A second size on every dynamic axis, a padded mask, and sizes 1 and 0 on each axis.

    `accepts` says whether the source runs on some inputs. `settle` corrects sizes that depend on
    each other, and gives None for sizes outside the range that the user declared.
    """
    start = sizes_of(inputs, feeds)
    steps: list[Callable[[int, int], int]] = [
        lambda size, index: size + 1 + 2 * index,
        lambda size, index: size + 1,
        lambda size, index: size * 2,
        lambda size, index: size + 32,
        lambda size, index: size - 1,
        lambda size, index: size // 2,
    ]

    def attempt(wish: Sizes) -> Sizes | None:
        sizes = settle(wish)
        usable = sizes and sizes != start and min(sizes.values()) > 0
        return sizes if sizes and usable and accepts(resized(inputs, feeds, sizes)) else None

    def search(base: Sizes, axes: Sequence[str]) -> Sizes | None:
        wishes = (base | {axis: step(start[axis], i) for i, axis in enumerate(axes)} for step in steps)
        return next(filter(None, map(attempt, wishes)), None)

    second = search(start, list(start))
    if second is None and len(start) > 1:  # the axes need different steps
        for axis in start:
            second = search(second or start, [axis]) or second
    cases = [Case(SECOND_SIZE, resized(inputs, feeds, second), generated=True)] if second else []
    if masked := _padded(cases[0].feeds if cases else feeds):
        cases.append(Case("padded mask", masked, generated=True))
    seen = [start, second]
    for axis, size in itertools.product(start, (1, 0)):
        if (sizes := settle(start | {axis: size})) and sizes[axis] == size and sizes not in seen:
            seen.append(sizes)
            cases.append(Case(f"{axis} of {size}", resized(inputs, feeds, sizes), generated=True, probe=True))
    return cases


def _padded(feeds: Tensors) -> Tensors | None:
    """The last row padded on the right and, if there are others, the first on the left."""
    changed = {}
    for name, mask in feeds.items():
        named = name == "mask" or name.endswith("attention_mask")
        if named and isinstance(mask, np.ndarray) and mask.ndim == 2 and mask.shape[1] > 1 and (mask == 1).any():
            if mask.size and np.isin(mask, (0, 1)).all() and (name != "mask" or mask.all()):
                padding = max(1, mask.shape[1] // 3)
                changed[name] = np.ones_like(mask)
                changed[name][-1, -padding:] = 0
                if len(mask) > 1:
                    changed[name][0, :padding] = 0
    return feeds | changed if changed else None
