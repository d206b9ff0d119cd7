"""A module whose state becomes extra inputs and outputs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from convkit.comparison.state import Calls, StateError, agree, delayed, scripts_for, varied
from convkit.formats.torch.axes import Axis, declared_axes
from convkit.formats.torch.calling import Arguments, by_name
from convkit.formats.torch.compat import pytree
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.tensors import to_numpy, to_torch
from convkit.ir.graph import Array, Tensors
from convkit.mapping.source import Case
from convkit.system.errors import ConvkitError, listed
from convkit.system.objects.changes import Change

STARTED = "state.started"
"""The input that tells a first call from a later one, where no value of the state can."""
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}
_CALLS = 4
_TENSORS_ONLY = (
    "state=True carries real tensors and numbers that the first call leaves, in tuples, lists and dicts that keep "
    "their length. Change an object's attributes, not the object, and keep a history as one tensor, with torch.cat. "
    "state=False makes every call like the first."
)


def with_state(plain: ModuleSource) -> ModuleSource:
    """`plain`, which makes every call like the first, with what its calls hand on to each other."""
    example = plain.examples[0]
    script = [example, example, varied(example), example]
    scripts = scripts_for([case.feeds for case in plain.cases() if not case.probe])
    with plain.calls() as calls:
        needed, doubtful = _needed(calls, scripts)
        slots = [_Slot.of(plain.name, calls, name, scripts) for name in needed]
        for name in doubtful:
            with suppress(StateError):
                slots.append(_Slot.of(plain.name, calls, name, scripts))
        shapes = [
            shape for each in scripts if slots for start in (0, 1) for shape in _shapes(calls, slots, each[start:])
        ]
        expected = calls.series(script)
    if slots:
        return StatefulSource(plain, slots, shapes, script, expected)
    plain.require_stateless()
    plain.notes.append(f"{plain.name} keeps no state that changes a result, so it gets no extra inputs.")
    return plain


def _needed(calls: Calls, scripts: Sequence[Sequence[Tensors]]) -> tuple[list[str], list[str]]:
    """What the calls change, without the caches and logs; and what only seems idle but changes in step with that."""
    late, rhythms = dict(delayed(calls, scripts[0][0])), calls.rhythms(scripts)
    names = list(rhythms | late)
    expected = [calls.series(script) for script in scripts]

    def suffices(kept: list[str]) -> bool:
        results = itertools.chain.from_iterable(calls.series(script, kept) for script in scripts)
        pairs = zip(itertools.chain(*expected), results, strict=True)
        return all(want is None or (got is not None and agree(want, got, exactly=True)) for want, got in pairs)

    for name in [name for name in names if name not in late]:
        if suffices(fewer := [other for other in names if other != name]):
            names = fewer
    beats = [rhythms.get(name) for name in names]
    return names, [name for name, rhythm in rhythms.items() if name not in names and rhythm in beats]


@dataclass(frozen=True)
class _Slot:
    """An attribute or a variable that is carried, as it is once the model runs."""

    name: str
    place: Change
    structure: Any
    dtypes: tuple[torch.dtype | None, ...]
    """For each leaf; None for one that is None."""
    inputs: tuple[str, ...]
    counts: frozenset[str]
    """The inputs that the model holds as Python's whole numbers."""

    @classmethod
    def of(cls, model: str, calls: Calls, name: str, scripts: Sequence[Sequence[Tensors]]) -> _Slot:
        script = scripts[0]
        forms, place = [], _place(calls, name, scripts)
        for count in (1, len(script)):
            calls.series(script[:count])
            place = calls.places().get(name) or place
            forms.append(pytree.tree_flatten_with_path(place.get()) if place and place.store else None)
        if place and forms[0] and forms[1]:
            (leaves, structure), kinds = forms[1], [[_kind(leaf) for _, leaf in form[0]] for form in forms if form]
            plain = all(leaf is None or _kind(leaf) is not None for _, leaf in leaves)
            empty = [[kind is None for kind in each] for each in kinds]
            if plain and any(kinds[1]) and forms[0][1] == structure and empty[0] == empty[1]:
                spelled = (f"{name.removeprefix('self.')}{pytree.keystr(path)}" for path, _ in leaves)
                inputs = tuple(".".join(["state", *re.findall(r"\w+", each)]) for each in spelled)
                counts = (each for each, (_, leaf) in zip(inputs, leaves, strict=True) if type(leaf) is int)
                return cls(name, place, structure, tuple(kinds[1]), inputs, frozenset(counts))
        raise StateError.of(model, name, calls.origin(name, script), _TENSORS_ONLY)

    def read(self) -> dict[str, torch.Tensor]:
        """What it holds now, by input name; nothing if that has another form, as before the first call."""
        leaves, structure = pytree.tree_flatten(self.place.get())
        found = zip(self.inputs, leaves, self.dtypes, strict=True) if structure == self.structure else ()
        return {
            name: leaf.to(dtype).clone() if isinstance(leaf, torch.Tensor) else torch.full((), leaf, dtype=dtype)
            for name, leaf, dtype in found
            if dtype and leaf is not None
        }

    def filled(self, state: Mapping[str, torch.Tensor]) -> Any:
        given = {name: state[name] for name, dtype in zip(self.inputs, self.dtypes, strict=True) if dtype}
        held = {name: tensor.item() if name in self.counts else tensor.clone() for name, tensor in given.items()}
        leaves = [held.get(name) for name in self.inputs]
        return pytree.tree_unflatten(leaves, self.structure)


def _place(calls: Calls, name: str, scripts: Sequence[Sequence[Tensors]]) -> Change | None:
    for script in scripts:
        calls.series(script)
        if place := calls.places().get(name):
            return place
    return None


def _kind(leaf: Any) -> torch.dtype | None:
    return leaf.dtype if isinstance(leaf, torch.Tensor) and not leaf.is_complex() else _NUMBERS.get(type(leaf))


def _read(slots: Sequence[_Slot]) -> dict[str, torch.Tensor]:
    return {name: tensor for slot in slots for name, tensor in slot.read().items()}


def _shapes(calls: Calls, slots: Sequence[_Slot], script: Sequence[Tensors]) -> list[dict[str, torch.Size]]:
    calls.record.restore()
    taken = itertools.takewhile(lambda feeds: calls.result(feeds) is not None, script)
    return [{name: tensor.shape for name, tensor in _read(slots).items()} for _ in taken]


@dataclass(frozen=True)
class _Carrier:
    """Puts the state where the model looks for it, calls the model, and returns what is there then."""

    slots: Sequence[_Slot]
    caller: Callable[[Any, Arguments], Any] | None

    def __call__(self, module: Any, call: Arguments) -> dict[str, Any]:
        state = {name: value for name, value in call.kwargs.items() if name.startswith("state.")}
        own = {name: value for name, value in call.kwargs.items() if name not in state}
        with ExitStack() as stack:
            started = STARTED not in state or bool(state[STARTED])
            for slot in self.slots:
                stack.enter_context(slot.place.holding(slot.filled(state) if started else slot.place.get()))
            result = replace(call, kwargs=own, caller=self.caller).on(module)
            after = _read(self.slots) | {STARTED: torch.ones((), dtype=torch.bool)}
        return by_name(result) | {f"next_{name}": after[name] for name in state}


class StatefulSource(ModuleSource):
    """After the module's own inputs come those of its state, and after its outputs their next values, in one order."""

    def __init__(
        self,
        plain: ModuleSource,
        slots: Sequence[_Slot],
        shapes: Sequence[Mapping[str, torch.Size]],
        script: Sequence[Tensors],
        expected: Sequence[Any],
    ) -> None:
        self.name, self.module, self.signature, self.draws = plain.name, plain.module, plain.signature, plain.draws
        self.suspects, self.export_path = plain.suspects, plain.export_path
        self._plain, self._slots = plain, slots
        if len({name for slot in slots for name in slot.inputs}) < sum(len(slot.inputs) for slot in slots):
            raise ConvkitError(f"{self.name} keeps two states of one name: {listed([slot.name for slot in slots])}.")
        for self._flagged in (False, True):
            try:
                series = self._series(script)
            except ConvkitError:
                continue
            if all(agree(want, got[: len(want or ())]) for want, (_, got) in zip(expected, series, strict=True)):
                break
        else:
            names = listed([slot.name for slot in slots])
            raise StateError(
                f"{self.name} gives other results when its state is passed in and out: {names}. "
                "It may keep views of that state, or change it in a library. Pass the state as an argument."
            )
        axes = _own_axes(plain)
        for name, data in series[1][0].items():
            seen = [shape[name] for shape in shapes if name in shape]
            seen += [feeds[name].shape for feeds, _ in series if name.startswith("state.")]
            if any(len(shape) != data.ndim for shape in seen):
                raise StateError(f"{self.name} keeps state whose rank changes from call to call: {name}.")
            if free := [axis for axis in range(data.ndim) if len({shape[axis] for shape in seen}) > 1]:
                axes[name] = {axis: Axis(f"{name.replace('.', '_')}_{axis}", required=False) for axis in free}
        self._capture([self._arguments(series[1][0])], axes, assume=plain.assume)
        self.notes += [note for note in plain.notes if note not in self.notes]
        self.examples = [series[1][0]]
        self._later = [self._series([other] * 2) for other in plain.examples[1:]]
        self._first = series

    def initial_state(self, inputs: Any = None) -> Tensors:
        """The state inputs of a first call on `inputs`, or on the example."""
        return self._initial(self._plain.examples[0] if inputs is None else self._plain.feeds(inputs))

    def _initial(self, feeds: Tensors) -> Tensors:
        with self._plain.calls() as calls:
            before, after = _read(self._slots), []
            for _ in range(2):
                calls.call(feeds)
                after.append(_read(self._slots))
        state = {name: _fitted(before.get(name), first, after[1][name]) for name, first in after[0].items()}
        return state | ({STARTED: to_numpy(False)} if self._flagged else {})

    def _series(self, script: Sequence[Tensors]) -> list[tuple[Tensors, list[Array]]]:
        """The inputs and outputs of calls that hand their state on."""
        state, series = self._initial(script[0]), []
        for feeds in script:
            with self.calls() as calls:
                results = calls.call(feeds | state)
            series.append((feeds | state, results))
            state = dict(zip(state, results[len(results) - len(state) :], strict=True))
        return series

    def _arguments(self, feeds: Tensors) -> Arguments:
        call = self._plain.call_of(feeds)
        state = {name: to_torch(data, copy=True) for name, data in feeds.items() if name.startswith("state.")}
        return replace(call, kwargs=call.kwargs | state, caller=_Carrier(self._slots, call.caller))

    def call_of(self, feeds: Tensors) -> Arguments:
        names = [*self._plain.examples[0], *(name for slot in self._slots for name in slot.inputs), STARTED]
        return self._arguments({name: feeds[name] for name in names if name in feeds})

    def grouped(self, results: list[Any]) -> list[Any]:
        return self._plain.grouped(results[: -self._count]) + results[-self._count :]

    @property
    def _count(self) -> int:
        return self._flagged + sum(dtype is not None for slot in self._slots for dtype in slot.dtypes)

    def feeds(self, inputs: Any) -> Tensors:
        """Inputs without their state are those of a first call."""
        if not self._holds_state(inputs):
            own = self._plain.feeds(inputs)
            inputs = own | self._initial(own)
        return super().feeds(inputs)

    def _holds_state(self, inputs: Any) -> bool:
        return isinstance(inputs, Mapping) and any(str(name).startswith("state.") for name in inputs)

    def cases(self, inputs: Any = None) -> list[Case]:
        if inputs is None:
            made = super().cases()[1:]
            runs = [("", self._first), *((f" on other input {n}", each) for n, each in enumerate(self._later, 1))]
        elif self._holds_state(inputs):
            return super().cases(inputs)
        else:
            made, runs = [], [(" on the given inputs", self._series([self._plain.feeds(inputs)] * _CALLS))]
        calls = [Case(f"call {n}{on}", feeds) for on, series in runs for n, (feeds, _) in enumerate(series, 1)]
        return [calls[1], calls[0], *calls[2:], *made]  # layers are judged on the first case, where state is alive


def _own_axes(plain: ModuleSource) -> dict[str, dict[int, Axis]]:
    declared = declared_axes(plain.call, [], plain.dynamic_shapes)
    axes: dict[str, dict[int, Axis]] = {}
    for value in plain.graph.inputs:
        for index, dim in enumerate(value.shape):
            if not isinstance(dim, int):
                axes.setdefault(value.name, {})[index] = declared.get((value.name, index), Axis())
    return axes


def _fitted(before: torch.Tensor | None, first: torch.Tensor, second: torch.Tensor) -> Array:
    """What stood there before any call, in the form that the state has after one. An axis that grows starts empty."""
    shape = [size if size == later else 0 for size, later in zip(first.shape, second.shape, strict=False)]
    if before is not None and before.ndim == first.ndim:
        pairs = zip(before.shape, shape, strict=False)
        return to_numpy(before.expand([size if own == 1 and size else own for own, size in pairs])).copy()
    if before is not None and before.ndim < first.ndim:
        if all(own in (1, size) for own, size in zip(before.shape[::-1], shape[::-1], strict=False)):
            return to_numpy(before.expand(shape)).copy()
    return to_numpy(first.new_zeros(shape))
