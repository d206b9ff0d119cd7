"""From a module and its examples to a graph, or to the error that says why there is none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from convkit.formats.torch import conditions, failures
from convkit.formats.torch.axes import Axis, Place, declared_axes, widened
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.capture import Capture, capture
from convkit.formats.torch.conditions import Point
from convkit.formats.torch.decisions import Steering
from convkit.formats.torch.paths import Resolved, resolve
from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.turns import tracing, turn
from convkit.system.errors import Cancelled, ConvkitError


@turn()
def capture_module(
    name: str, module: nn.Module, calls: Sequence[Arguments], dynamic_shapes: Any, *, assume: bool = False
) -> Resolved:
    """Capture `module` with the axes dynamic that `dynamic_shapes` names, or on which the `calls` differ."""
    axes = declared_axes(calls[0], calls[1:], dynamic_shapes)
    # torch takes an axis of 1 for one that is broadcast, so capture on an example that has none.
    example = min(calls, key=lambda call: sum(call.tensors()[owner].shape[index] < 2 for owner, index in axes))
    notes = []
    if not axes and any(tensor.shape[:1] == (1,) for tensor in example.tensors().values()):
        notes.append("The batch is fixed at 1, as in the example. dynamic_shapes or other_inputs makes it dynamic.")
    while True:
        tensors = widened(example.tensors(), axes)
        try:
            captured = follow_example(module, example.with_tensors(list(tensors.values())), axes)
            fixed = dict(captured.fixed_by)
            if not any(axes[place].required for place in fixed):
                resolved = _resolve(name, module, example, captured, assume)
                for decision in resolved.pins:
                    symbol = conditions.pinned(decision.condition)
                    fixed |= {place: decision.origin for place in axes if _size(captured, place) == symbol}
        except (Cancelled, ConvkitError):
            raise
        except Exception as error:
            raise failures.explain(error, module, example, partial(_resolve_part, assume=assume)) from error
        for (owner, index), origin in fixed.items():
            size = tensors[owner].shape[index]
            if axes[owner, index].required or size != example.tensors()[owner].shape[index]:
                raise failures.fixed_axis(module, (owner, index), axes[owner, index], size, origin)
            notes.append(f"Axis {index} of {owner!r} is fixed by the model's code, at {origin.location}.")
        if not resolved.pins:
            resolved.notes += notes
            return resolved
        axes = {place: axis for place, axis in axes.items() if place not in fixed}


def follow_example(module: nn.Module, example: Arguments, axes: Mapping[Place, Axis]) -> Capture:
    """The path that the example takes. Some of torch, such as `cond`, traces only if no size can be 0 or 1."""
    try:
        return _follow(module, example, axes, bool(axes))
    except (Cancelled, ConvkitError):
        raise
    except Exception:
        if not axes:
            raise
    return _follow(module, example, axes, False)


def _follow(module: nn.Module, example: Arguments, axes: Mapping[Place, Axis], any_size: bool) -> Capture:
    """The example's values are computed only if the model asks about them."""
    steering = Steering()
    try:
        return capture(module, example, axes, steering, any_size)
    except Exception:
        if not steering.needs_values:
            raise
    # torch takes for granted whatever it learns from real values, so that trace gives the answers alone.
    steering = Steering(real=True)
    with own_generator():
        capture(module, example, axes, steering, any_size)
    return capture(module, example, axes, Steering({each.key: each.answer for each in steering.decisions}), any_size)


def _resolve(name: str, module: nn.Module, example: Arguments, captured: Capture, assume: bool) -> Resolved:
    def retrace(steering: Steering, point: Point) -> Capture:
        shapes = ([conditions.size_at(size, point) for size in fake.shape] for fake in captured.fakes.values())
        pairs = zip(shapes, captured.fakes.values(), strict=True)
        call = example.with_tensors([torch.empty(shape, dtype=fake.dtype) for shape, fake in pairs])
        return capture(module, call, captured.axes, steering, captured.any_size)

    with tracing():
        return resolve(name, captured, retrace, assume=assume)


def _resolve_part(part: nn.Module, call: Arguments, assume: bool) -> None:
    _resolve(type(part).__name__, part, call, follow_example(part, call, {}), assume)


def _size(captured: Capture, place: Place) -> Any:
    size = captured.fakes[place[0]].shape[place[1]]
    return size.node.expr if isinstance(size, torch.SymInt) else size
