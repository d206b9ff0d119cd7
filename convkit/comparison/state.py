"""Tell state, which changes a later result, from a cache or a log, by calling the real model again and again."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convkit.comparison.difference import Check, Tolerance, measure
from convkit.ir.graph import Array, Tensors, is_float
from convkit.ir.origin import Origin
from convkit.system.errors import ConvkitError, RunError
from convkit.system.objects.changes import changes
from convkit.system.objects.undo import Record

Result = list[Any] | None
"""A call's outputs, or None if the model refused it."""
_LATE = 720720 * 1000
"""A count that is past any warm-up, and a multiple of most periods."""
_LANDMARKS, _LONGEST, _SUSPECTS = 16, 10_000, 16


@dataclass(frozen=True)
class Calls:
    """A model that can be called several times, each call seeing what the last one left."""

    record: Record
    call: Callable[[Tensors], list[Any]]
    """Raises `RunError`."""
    array: Callable[[Any], Array | None]
    """A copy of the elements of a tensor; None for anything else."""
    is_theirs: Callable[[str], bool]
    """Whether a file is the model's, not the framework's."""

    def result(self, feeds: Tensors) -> Result:
        with contextlib.suppress(RunError):
            return self.call(feeds)
        return None

    def series(self, inputs: Sequence[Tensors], kept: Collection[str] | None = None) -> list[Result]:
        """Call on each of `inputs` from a fresh start. With `kept`, every other change is undone between calls."""
        self.record.restore()
        results = []
        for feeds in inputs:
            results.append(self.result(feeds))
            for name, change in changes(self.record).items() if kept is not None else ():
                if name not in (kept or ()):
                    change.undo()
        return results

    def origin(self, name: str, inputs: Sequence[Tensors]) -> Origin:
        """The line that changes `name`."""
        self.series(inputs)
        if (change := changes(self.record).get(name)) is None:
            return Origin()
        return Origin.at(*change.line(lambda: [self.result(feeds) for feeds in inputs], self.is_theirs))


class StateError(ConvkitError):
    """A model keeps something from one call to the next that changes its results."""

    @classmethod
    def of(cls, model: str, name: str, origin: Origin, advice: str) -> StateError:
        where = f", which it changes at {origin.location}" if origin.location else ""
        statement = f"\n    {origin.text}" if origin.text else ""
        return cls(f"{model} keeps state that changes a later result: {name}{where}.{statement}\n{advice}")


def require_stateless(model: str, calls: Calls, inputs: Sequence[Tensors], advice: str) -> None:
    """Raise if a call on one of `inputs` leaves something behind that changes a later one."""
    first, second = inputs[0], varied(inputs[0])
    fresh = {id(feeds): calls.series([feeds])[0] for feeds in (second, *inputs)}
    scripts = [[first, first, first, second, *inputs[1:], first], *([other, first] for other in inputs[1:])]
    for script in scripts:

        def differs(kept: Collection[str] | None = None, script: Sequence[Tensors] = script) -> bool:
            results = calls.series(script, kept)
            wrong = any(not agree(fresh[id(feeds)], result) for feeds, result in zip(script, results, strict=True))
            return wrong or (
                script is scripts[0] and not agree(*results[1:3], exactly=True) and _drifts(calls, first, kept)
            )

        if differs():
            calls.series(script)
            names = list(changes(calls.record))
            if guilty := [*itertools.islice((name for name in names[:_SUSPECTS] if differs([name])), 1)] or names:
                raise StateError.of(model, listed(guilty), calls.origin(guilty[0], script), advice)
    if late := next(delayed(calls, first, second), None):
        raise StateError.of(model, late, calls.origin(late, [first, second]), advice)


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _drifts(calls: Calls, feeds: Tensors, kept: Collection[str] | None) -> bool:
    """A cache may round otherwise than the first call did, but a result that keeps moving is no rounding."""
    moves = (not agree(*pair, exactly=True) for pair in itertools.pairwise(calls.series([feeds] * 6, kept)))
    return all(moves) and agree(calls.series([feeds])[0], calls.series([feeds])[0], exactly=True)


def delayed(calls: Calls, first: Tensors, second: Tensors) -> Iterator[str]:
    """What moves with each call, and changes a result once it has moved far enough: a delay line, or a warm-up."""
    states = []
    for script in ([first, second], [first, second] * 2):
        expected = calls.series(script)[2:]
        states.append({name: _flat(calls, change.get()) for name, change in changes(calls.record).items()})
    moving = [name for name, state in states[1].items() if not agree(state, states[0].get(name, []))]
    landmarks = _landmarks(calls.record) if moving else []

    def matters(names: Sequence[str], count: int | None) -> bool:
        calls.series([first, second])
        with contextlib.ExitStack() as stack:
            for name, change in changes(calls.record).items():
                if name in names:
                    grows = len(states[1][name]) > len(states[0].get(name, ()))
                    stack.enter_context(change.holding(_moved(calls, change.get(), count, grows)))
            return not all(map(agree, expected, map(calls.result, (first, second))))

    counters = [name for name in moving if _counts(states[0].get(name, []), states[1][name])]
    trials = [(moving, None), *((counters, count) for count in landmarks)]
    for names, count in trials:
        if names and matters(names, count):
            yield from [name for name in names if matters([name], count)] or names


def _counts(before: list[Array], after: list[Array]) -> bool:
    return len(after) > len(before) or any(each.size == 1 for each in after)


def _landmarks(record: Record) -> list[int]:
    """Counts just before those at which the model may do something else: the whole numbers that its code names."""
    codes = [found.value.__code__ for found in record.reach.functions]
    named = [each for code in codes if "-packages" not in code.co_filename for each in code.co_consts]
    changed = [change.store for change in changes(record).values() if change.store]
    held = [each for store in changed for each in record.entries[store].values()]
    counts = dict.fromkeys(each for each in (*held, *named) if type(each) is int and each > 3)
    return [count - 1 for count in (_LATE, *itertools.islice(counts, _LANDMARKS))]


def _flat(calls: Calls, value: Any) -> list[Array]:
    if isinstance(value, (list, tuple, deque, dict)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _flat(calls, item)]
    if isinstance(value, (bool, int, float, np.ndarray)):
        return [np.array(value)]
    return [] if (data := calls.array(value)) is None else [data]


def _moved(calls: Calls, value: Any, count: int | None, grows: bool) -> Any:
    """`value` as it may be many calls later: with other numbers, or having counted to `count`."""
    if isinstance(value, dict):
        return value | {key: _moved(calls, item, count, False) for key, item in value.items()}
    if isinstance(value, (list, tuple, deque)):
        items = [_moved(calls, item, count, False) if count is None or not grows else item for item in value]
        items += items[-1:] * (min(count, _LONGEST) - len(items)) if count and grows else []
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    for data in _flat(calls, value):
        if count is None and (is_float(data.dtype) or (data.dtype.kind in "iu" and data.size > 1)):
            return value * 1.5 + 0.37 if is_float(data.dtype) else value // 2 + 1
        if count is not None and data.size == 1 and data.dtype.kind in "if" and count < 256 ** (data.itemsize - 0.2):
            return value * 0 + count
    return value


def varied(feeds: Tensors) -> Tensors:
    """Other values at the same sizes. Whole numbers come from the example, so that ids stay valid."""
    random = np.random.default_rng(0)

    def other(name: str, data: Array) -> Array:
        if "mask" in name or not data.size:
            return data
        if not is_float(data.dtype):
            return np.roll(data, 1)
        shift = random.uniform(0.1, 1, data.shape) if data.min() == data.max() else 0
        return np.asarray(data * random.uniform(0.5, 1, data.shape) + shift).astype(data.dtype)

    return {name: other(name, data) for name, data in feeds.items()}


def agree(one: Result, other: Result, *, exactly: bool = False) -> bool:
    """Whether two results differ by no more than rounding. A call that the model refuses gives nothing to differ."""
    if one is None or other is None:
        return True
    tolerance = Tolerance(0, 0) if exactly else Tolerance()
    return len(one) == len(other) and all(Check(measure(*pair), tolerance).ok for pair in zip(one, other, strict=True))
