"""From a module and its examples to a graph, or to the error that says why there is none."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from convkit.formats.torch import conditions, failures, interpreter
from convkit.formats.torch.axes import Axis, Place, declared_axes, repeated, widened
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.capture import Capture, TooShort, capture
from convkit.formats.torch.conditions import Point
from convkit.formats.torch.decisions import Steering
from convkit.formats.torch.dynamic.learning import rewrite_type_tests
from convkit.formats.torch.dynamic.plans import Again, ExportPath, Lessons
from convkit.formats.torch.dynamic.series import Unconvertible
from convkit.formats.torch.paths import Resolved, Unconverted, resolve, with_guesses, wrongly_guessed
from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.scripted import Scripted
from convkit.formats.torch.tensors import to_numpy
from convkit.formats.torch.turns import tracing, turn
from convkit.ir.wiring import Wiring
from convkit.system.errors import Cancelled, ConvkitError, RunError

_Learnt = tuple[Capture, Resolved | None]
_MOST_GROWTHS, _MOST_ELEMENTS = 5, 2**23


@turn()
def capture_module(
    name: str,
    module: nn.Module,
    calls: Sequence[Arguments],
    dynamic_shapes: Any,
    *,
    assume: bool,
    export_path: ExportPath,
) -> Resolved:
    """Capture `module` with the axes dynamic that `dynamic_shapes` names, or on which the `calls` differ."""
    axes = declared_axes(calls[0], calls[1:], dynamic_shapes)
    # torch takes an axis of 1 for one that is broadcast, so capture on an example that has none.
    example = min(calls, key=lambda call: sum(call.tensors()[owner].shape[index] < 2 for owner, index in axes))
    notes = []
    if not axes and any(tensor.shape[:1] == (1,) for tensor in example.tensors().values()):
        notes.append("The batch is fixed at 1, as in the example. dynamic_shapes or other_inputs makes it dynamic.")
    lessons = Lessons(export_path=export_path)
    if axes:
        rewrite_type_tests(module, lessons)
    while True:
        tensors = widened(example.tensors(), axes)
        try:
            learn = partial(_learn, name, module, axes=axes, assume=assume)
            lessons.may_grow = not assume and not any(axis.sum_of or axis.derived for axis in axes.values())
            captured, resolved = _long_enough(learn, example.with_tensors(list(tensors.values())), lessons)
            fixed = dict(captured.fixed_by)
            for decision in resolved.pins if resolved else ():
                symbol = conditions.pinned(decision.condition)
                fixed |= {place: decision.origin for place in axes if _size(captured, place) == symbol}
            if lessons.setback and any(axes[place].required for place in fixed):
                raise lessons.setback[0]
        except (Cancelled, ConvkitError):
            raise
        except Exception as error:
            cause, loop = lessons.setback or (error, None)
            raise failures.explain(cause, module, example, partial(_resolve_part, assume=assume), loop) from cause
        for (owner, index), origin in fixed.items():
            size = tensors[owner].shape[index]
            if axes[owner, index].required or size != example.tensors()[owner].shape[index]:
                raise failures.fixed_axis(module, (owner, index), axes[owner, index], size, origin, lessons.unread)
            notes.append(f"Axis {index} of {owner!r} is fixed by the model's code, at {origin.location}.")
        assert resolved
        if not resolved.pins:
            resolved.notes += notes
            resolved.has_scripts = bool(lessons.scripts) or any(isinstance(x, Scripted) for x in module.modules())
            return resolved
        axes = {place: axis for place, axis in axes.items() if place not in fixed}


def _long_enough(learn: Callable[..., _Learnt], example: Arguments, lessons: Lessons) -> _Learnt:
    """On the example repeated, if that is too short and the graph then serves the example too. Else on the example."""
    call, own = example, lessons
    for _ in range(_MOST_GROWTHS):
        try:
            captured, resolved = learn(call, lessons=own)
        except TooShort as error:
            times = {
                name: math.prod(n for (owner, _), n in error.times.items() if owner == name) for name in call.tensors()
            }
            if sum(x.numel() * times[name] for name, x in call.tensors().items()) > _MOST_ELEMENTS:
                break
            call = call.with_tensors(list(repeated(call.tensors(), error.times).values()))
            own = own.of_the_code()
            continue
        except Exception as error:
            if call is example or isinstance(error, Cancelled):
                raise
            break
        point = {_size(captured, place): example.tensors()[place[0]].shape[place[1]] for place in captured.axes}
        serves_example = resolved and conditions.holds([each.condition for each in resolved.checked], point)
        if call is example or (serves_example and not captured.fixed_by):
            return captured, resolved
        break
    lessons.may_grow = False
    return learn(example, lessons=lessons)


def _learn(
    name: str, module: nn.Module, example: Arguments, axes: Mapping[Place, Axis], assume: bool, lessons: Lessons
) -> _Learnt:
    """Trace until nothing more is learnt. There is no graph if an axis got fixed that must not be."""

    def retrace(steering: Steering, point: Point) -> Capture:
        shapes = ([conditions.size_at(size, point) for size in fake.shape] for fake in captured.fakes.values())
        pairs = zip(shapes, captured.fakes.values(), strict=True)
        call = example.with_tensors([torch.empty(shape, dtype=fake.dtype) for shape, fake in pairs])
        return capture(module, call, captured.axes, steering, captured.any_size, lessons)

    while True:
        lessons.is_stale = False
        with suppress(Again):
            try:
                captured = _follow_example(module, example, axes, lessons)
                if any(axes[place].required for place in captured.fixed_by):
                    return captured, None
                with tracing():
                    resolved = resolve(name, captured, retrace, assume=assume)
                if lessons.plans or lessons.has_guessed or any(each.is_array for each in captured.decisions):
                    _correct_guesses(resolved, example, lessons)
                return captured, resolved
            except (Cancelled, ConvkitError):
                raise
            except Exception as error:
                lessons.retreat(error, error.loop if isinstance(error, Unconverted) else lessons.running)
                raise


def _follow_example(module: nn.Module, example: Arguments, axes: Mapping[Place, Axis], lessons: Lessons) -> Capture:
    """The path that the example takes. Some of torch, such as `cond`, traces only if no size can be 0 or 1."""
    try:
        return _follow(module, example, axes, bool(axes), lessons)
    except (Cancelled, ConvkitError):
        raise
    except Exception as error:
        if not axes or isinstance(error, Unconvertible):
            raise
    return _follow(module, example, axes, False, lessons)


def _follow(
    module: nn.Module, example: Arguments, axes: Mapping[Place, Axis], any_size: bool, lessons: Lessons
) -> Capture:
    """The example's values are computed only if the model asks about them. With loops, it guesses."""

    def attempt(steering: Steering) -> Capture:
        return capture(module, example, axes, steering, any_size, lessons, may_grow=lessons.may_grow)

    if not lessons.has_loops and not lessons.has_guessed:
        steering = Steering()
        try:
            return attempt(steering)
        except Exception:
            if not steering.needs_values:
                raise
    if not lessons.has_loops and not lessons.has_guessed:
        # torch takes for granted whatever it learns from real values, so that trace gives the answers alone.
        steering = Steering(real=True)
        try:
            with own_generator():
                attempt(steering)
        except Cancelled:
            raise
        except Exception:  # torch cannot carry values through every op
            lessons.has_guessed = True
        lessons.answers = {each.key: each.answer for each in steering.decisions}
    return with_guesses(attempt, {}, lessons.answers)


def _correct_guesses(resolved: Resolved, example: Arguments, lessons: Lessons) -> None:
    """Raises `Again` if a guess has made the graph keep a path that the example does not take."""
    wrong = wrongly_guessed(resolved.first)
    guessed = {each.origin.location: each for each in reversed(resolved.first.decisions) if each.situation}
    if not wrong and any(each.origin.location in guessed for each in resolved.reader.assumptions.values()):
        graph = resolved.graph
        feeds = {value.name: to_numpy(x) for value, x in zip(graph.inputs, example.tensors().values(), strict=True)}
        try:
            interpreter.trace(Wiring(graph.nodes), feeds, {value.name for value in graph.outputs})
        except RunError as error:
            wrong = guessed.get(str(error).rpartition(" at ")[2])
            wrong = wrong and replace(wrong, answer=not wrong.answer)
    if wrong and (wrong.key not in lessons.corrected or wrong.is_array):
        lessons.has_guessed |= wrong.is_array  # a trace with real values would answer anew
        lessons.corrected.add(wrong.key)
        lessons.answers[wrong.key] = wrong.answer
        raise lessons.again()


def _resolve_part(part: nn.Module, call: Arguments, assume: bool) -> None:
    _learn(type(part).__name__, part, call, {}, assume, Lessons())


def _size(captured: Capture, place: Place) -> Any:
    size = captured.fakes[place[0]].shape[place[1]]
    return size.node.expr if isinstance(size, torch.SymInt) else size
