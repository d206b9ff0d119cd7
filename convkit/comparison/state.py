"""Tell state, which changes a later result, from a cache or a log, by calling the real model again and again."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convkit.comparison.difference import Check, Tolerance, measure
from convkit.ir.graph import Array, Tensors, is_float
from convkit.ir.origin import Origin
from convkit.system.errors import ConvkitError, RunError, listed
from convkit.system.objects.changes import Change, changes
from convkit.system.objects.stores import Store
from convkit.system.objects.undo import Record

Result = list[Any] | None
"""A call's outputs, or None if the model refused it."""
_LATE = 720720 * 1000
"""A count that is past any warm-up, and a multiple of most periods."""
_SHIFTS = (0.37, 1000.0, -1000.0)
_LANDMARKS, _LONGEST, _SUSPECTS = 16, 10_000, 16


class Suspect(NamedTuple):
    """A place that the model assigns behind a branch, which no input at hand may take."""

    store: Store | None
    key: Any
    origin: Origin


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
    suspects: Mapping[str, Suspect] = field(default_factory=dict)

    def places(self) -> dict[str, Change]:
        """What the calls so far have changed, and what others might."""
        idle = {name: Change(self.record, each.store, each.key) for name, each in self.suspects.items()}
        return idle | changes(self.record)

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

    def rhythms(self, scripts: Sequence[Sequence[Tensors]]) -> dict[str, set[tuple[int, int]]]:
        """For each thing that changes, the calls that give it another value."""
        found: dict[str, set[tuple[int, int]]] = {}
        for number, script in enumerate(scripts):
            self.record.restore()
            last: dict[str, list[Array]] = {}
            for call, feeds in enumerate(script):
                self.result(feeds)
                for name, change in changes(self.record).items():
                    before, last[name] = last.get(name), _flat(self, change.get())
                    if before is None or not agree(before, last[name], exactly=True):
                        found.setdefault(name, set()).add((number, call))
        return found

    def origin(self, name: str, inputs: Sequence[Tensors]) -> Origin:
        """The line that changes `name`."""
        self.series(inputs)
        if (change := changes(self.record).get(name)) is None:
            return self.suspects[name].origin if name in self.suspects else Origin()
        return Origin.at(*change.line(lambda: [self.result(feeds) for feeds in inputs], self.is_theirs))


class StateError(ConvkitError):
    """A model keeps something from one call to the next that changes its results."""

    @classmethod
    def of(cls, model: str, name: str, origin: Origin, advice: str) -> StateError:
        where = f", which it changes at {origin.location}" if origin.location else ""
        statement = f"\n    {origin.text}" if origin.text else ""
        return cls(f"{model} keeps state that changes a later result: {name}{where}.{statement}\n{advice}")


def require_stateless(model: str, calls: Calls, inputs: Sequence[Tensors], advice: str) -> None:
    """Raise if a call on one of `inputs`, or on others like them, leaves something behind that changes a later one."""
    first, scripts = inputs[0], scripts_for(inputs)
    distinct = {id(feeds): feeds for script in scripts for feeds in script}
    fresh = {key: calls.series([feeds])[0] for key, feeds in distinct.items()}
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
    for name, script in delayed(calls, first):
        raise StateError.of(model, name, calls.origin(name, script), advice)


def scripts_for(inputs: Sequence[Tensors]) -> list[list[Tensors]]:
    """Series of calls in which state would show: the same again, other values and sizes, loud and silent ones."""
    first = inputs[0]
    others = [*inputs[1:], *(scaled for (scaled, _) in _extremes(first))]
    return [[first, first, first, varied(first)], *([first, *[other] * 3, first] for other in others)]


def _extremes(feeds: Tensors) -> Iterator[tuple[Tensors, Tensors]]:
    floats = [name for name, data in feeds.items() if is_float(data.dtype) and "mask" not in name]
    for factor in (100, -100, 0) if floats else ():
        one, other = (
            each | {name: np.asarray(each[name] * factor, each[name].dtype) for name in floats}
            for each in (varied(feeds), feeds)
        )
        yield one, other


def _drifts(calls: Calls, feeds: Tensors, kept: Collection[str] | None) -> bool:
    """A cache may round otherwise than the first call did, but a result that keeps moving is no rounding."""
    moves = (not agree(*pair, exactly=True) for pair in itertools.pairwise(calls.series([feeds] * 6, kept)))
    return all(moves) and agree(calls.series([feeds])[0], calls.series([feeds])[0], exactly=True)


def delayed(calls: Calls, example: Tensors) -> Iterator[tuple[str, list[Tensors]]]:
    """What changes a result once it has moved far enough, as a delay line or a warm-up does, and its inputs."""
    for pair in [(example, varied(example)), *_extremes(example)]:
        yield from ((name, list(pair)) for name in _delayed(calls, *pair))


def _delayed(calls: Calls, first: Tensors, second: Tensors) -> Iterator[str]:
    states = []
    for script in ([first, second], [first, second] * 2):
        expected = calls.series(script)[2:]
        states.append({name: _flat(calls, change.get()) for name, change in calls.places().items()})
    moving = [name for name, state in states[1].items() if not agree(state, states[0].get(name, []))]
    counters = [name for name in moving if _counts(states[0].get(name, []), states[1][name])]
    moving += [name for name in calls.suspects if name not in moving]
    landmarks = _landmarks(calls.record) if counters else []

    def matters(names: Sequence[str], move: _Move) -> bool:
        calls.series([first, second])
        with contextlib.ExitStack() as stack:
            for name, change in calls.places().items():
                if name in names and move == _Move():
                    change.undo()
                elif name in names:
                    grows = len(states[1][name]) > len(states[0].get(name, ()))
                    value = change.get()
                    unset = value is None and name in calls.suspects
                    stack.enter_context(change.holding(1.0 if unset else _moved(calls, value, move, grows)))
            return not all(map(agree, expected, map(calls.result, (first, second))))

    trials = [(moving, _Move(shift=shift)) for shift in (0, *_SHIFTS)] + [(counters, _Move(to=n)) for n in landmarks]
    for names, move in trials:
        if names and matters(names, move):
            yield from [name for name in names if matters([name], move)] or names


class _Move(NamedTuple):
    """With neither, back to the start."""

    shift: float = 0.0
    to: int = 0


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


def _moved(calls: Calls, value: Any, move: _Move, grows: bool = False) -> Any:
    """`value` as it may be many calls later: with other numbers, or having counted on."""
    if isinstance(value, dict):
        return value | {key: _moved(calls, item, move) for key, item in value.items()}
    if isinstance(value, (list, tuple, deque)):
        if move.to and grows:
            items = [*value, *[value[-1]] * (min(move.to, _LONGEST) - len(value))]
        else:
            items = [_moved(calls, item, move) for item in value]
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    for data in _flat(calls, value):
        if move.to:
            fits = data.size == 1 and data.dtype.kind in "if" and move.to < 256 ** (data.itemsize - 0.2)
            return value * 0 + move.to if fits else value
        if data.dtype.kind == "b":
            return not value if isinstance(value, bool) else ~value
        return value * 1.5 + move.shift if is_float(data.dtype) else value // 2 + 1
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
