"""Where a right conversion may decide otherwise than its source: among equal values, and at the edge of a step."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convkit.comparison.difference import Difference, measure
from convkit.comparison.rounding import epsilon, kind_of, peak
from convkit.comparison.windows import Windows, source_values
from convkit.ir.graph import REQUIRED, Array, Node, Tensors, Value, is_float
from convkit.mapping.binding import signature
from convkit.mapping.source import GraphSource
from convkit.system.errors import RunError

_UNORDERED = re.compile(r"(aten|paddle)\.(topk|sort|argsort|kthvalue|median|nanmedian|mode)(\..*)?")
"""The ops that promise no order among equal values, unless they are asked to be stable. ONNX's TopK promises one."""
_STEPS = re.compile(
    r"floor.*|ceil|round|trunc|sign|frac|remainder|f?mod|heaviside|threshold|hardshrink|bernoulli|.*quantize.*"
)
_RANDOM_NUDGES = 3
_Nudge = Callable[[Value, Array], Array]


def among_ties(difference: Difference, node: Node, known: Tensors, reference: Array, actual: Array) -> Difference:
    """Positions are right if they lead to the same values, each position once."""
    if not _UNORDERED.fullmatch(node.op) or not (arguments := _arguments(node)) or arguments.get("stable"):
        return difference
    x = known.get(node.inputs[0].name, node.inputs[0].const)
    axis = arguments.get("dim", arguments.get("axis", -1))
    if not isinstance(x, np.ndarray) or not x.ndim or not isinstance(axis, int):
        return difference
    sides = [side if side.ndim == x.ndim else np.expand_dims(side, axis) for side in (reference, actual)]
    if reference.dtype.kind == "i" and not _are_values(node, reference, known):
        if (
            sides[1].min() < 0
            or sides[1].max() >= x.shape[axis]
            or (np.diff(np.sort(sides[1], axis), axis=axis) == 0).any()
        ):
            return difference
        sides = [np.take_along_axis(x, side, axis) for side in sides]
    if arguments.get("sorted") is False:
        sides = [np.sort(side, axis) for side in sides]
    if measure(sides[0], sides[1]).frontier or not np.array_equal(sides[0] != sides[0], sides[1] != sides[1]):
        return difference
    return replace(difference, frontier=(), excused=int((reference != actual).sum()))


def _are_values(node: Node, reference: Array, known: Tensors) -> bool:
    """Of two results, the first holds the values, which may be integers too."""
    return len(node.outputs) > 1 and known.get(node.outputs[0].name) is reference


def _arguments(node: Node) -> dict[str, Any]:
    declared = signature(node)
    defaults = {each.name: each.default for each in declared if each.default is not REQUIRED}
    return defaults | dict(zip((each.name for each in declared), node.args, strict=False)) | node.kwargs


def leeway(source: GraphSource, feeds: Tensors, chosen: Tensors, drift: Mapping[str, float]) -> dict[Value, Array]:
    """How far each element of each output could lie from its value, had the source decided otherwise.

    `chosen` holds what the other side made of ties. `drift` is how far each value is apart on the two sides.
    """
    nudges: list[_Nudge | None] = [None] if chosen else []
    if source.resumes and any(map(_step_inputs, source.graph.nodes)):
        nudges += [partial(_nudged, drift, seed, sign) for seed in range(_RANDOM_NUDGES + 1) for sign in (1, -1)]
    plain = source_values(source, source.graph.outputs, feeds) if nudges else {}
    own = {
        v: data
        for v in source.graph.outputs
        if isinstance(data := plain.get(v.name), np.ndarray) and data.dtype.kind != "c"
    }
    found = {value: np.zeros(data.shape) for value, data in own.items()}
    for nudge in nudges:
        with suppress(RunError), np.errstate(all="ignore"):
            outcome = _outcome(source, feeds, chosen, nudge)
            for value in (value for value in own if np.shape(outcome[value.name]) == own[value].shape):
                apart = np.abs(outcome[value.name].astype(float) - own[value].astype(float))
                found[value] = np.fmax(found[value], 2 * np.nan_to_num(apart, posinf=0.0))  # two steps can add up
    return found


def _nudged(drift: Mapping[str, float], seed: int, sign: int, value: Value, data: Array) -> Array:
    """`data` moved by about its rounding: all one way for seed 0, else each element its own."""
    unit = epsilon(data.dtype.name)
    size = min(4 * drift.get(value.name, 0.0), min(1e3 * unit, 1e-2) * peak(data)) + 4 * unit * np.abs(
        data.astype(float)
    )
    way = np.random.default_rng([seed, *value.name.encode()]).uniform(-2, 2, data.shape) if seed else 1
    return np.where(np.isfinite(data), data + sign * way * size, data).astype(data.dtype)


def within(difference: Difference, reference: Array, actual: Array, room: Array) -> Difference:
    """Leave out of `difference` what each element may differ by."""
    with np.errstate(all="ignore"):
        error = actual.astype(np.float64) - reference.astype(np.float64)
        closer = np.where(np.abs(error) <= room, reference, (actual - np.sign(error) * room).astype(actual.dtype))
    closer = np.where((room > 0) & np.isfinite(error), closer, actual)
    rest = measure(reference, closer)
    return replace(difference, frontier=rest.frontier, excused=int(((room > 0) & (error != 0)).sum()))


def _step_inputs(node: Node) -> list[Value]:
    """The computed floats in which a rounding error can change the node's result by a whole step."""
    is_step = _STEPS.fullmatch(kind_of(node)) or node.kwargs.get("rounding_mode")
    if is_step or any(not is_float(value.dtype) and value.kind == "tensor" for value in node.outputs):
        return [v for v in node.inputs if v.const is None and v.kind == "tensor" and is_float(v.dtype)][:1]
    return []


def _outcome(source: GraphSource, feeds: Tensors, chosen: Tensors, nudged: _Nudge | None) -> Tensors:
    nodes, outputs = source.graph.nodes, source.graph.outputs
    windows = Windows(source, nodes, feeds)
    known, start = feeds | chosen, 0
    found: Tensors = {}
    for end, node in enumerate(nodes, 1):
        moving = [value for value in _step_inputs(node) if value in source.wiring.maker] if nudged else []
        if nudged and moving and not any(value.name in chosen for value in node.outputs):
            made = (value for each in nodes[start : end - 1] for value in each.outputs)
            live = [value for value in made if value in outputs or windows.is_read_from(value.name, end - 1)]
            known = source_values(source, live, known)
            moved = {value.name: nudged(value, known[value.name]) for value in moving}
            known |= source.trace(known | moved, {value.name for value in node.outputs})
            found |= {value.name: known[value.name] for value in outputs if value.name in known}
            known, start = windows.carried(slice(start, end), known) | chosen, end
    return source_values(source, outputs, known | found)
