"""Other values for a check that the example's own would let any rule pass."""

from __future__ import annotations

import re

import numpy as np

from convkit.comparison.rounding import kind_of
from convkit.ir.graph import Array, Node, Tensors, Value, is_float
from convkit.ir.wiring import Wiring
from convkit.mapping.source import Case, GraphSource
from convkit.system.errors import RunError

AT_OTHER_VALUES = " at other values"
"""How the name of a layer's value ends when the layer was fed a probe."""
_CURVES = re.compile(
    r"(hard|log)?(sigmoid|tanh|swish|softmax)|[cgs]?elu|(leaky|p)?relu6?|silu|mish|soft(plus|sign)|erf|glu|exp|abs|sin|cos|atan"
)
_CLIPPED = re.compile(r"relu6|hard.*")
"""These bend again further out."""
_FLAT, _SATURATED = 0.3, 4.0
_POINTS = 4099
"""A probe repeats after this many values. It is prime, so that the rows of a tensor differ."""


def other_values(source: GraphSource, example: Tensors) -> list[Case]:
    """A case of random numbers, if an input is one value throughout and the source takes others."""
    dull = [name for name, data in example.items() if "mask" not in name and _is_dull(data)]
    for low in (-2, 0.1) if dull else ():
        random = np.random.default_rng(0)
        feeds = example | {n: random.uniform(low, 2, example[n].shape).astype(example[n].dtype) for n in dull}
        try:
            results = [data for data in source.run(feeds) if isinstance(data, np.ndarray) and is_float(data.dtype)]
        except RunError:
            continue
        if all(np.isfinite(data).all() for data in results) and not source.broken(feeds):
            return [Case("other values", feeds, generated=True)]
    return []


def _is_dull(data: object) -> bool:
    if not isinstance(data, np.ndarray) or not is_float(data.dtype) or not data.size:
        return False
    return bool(data.min() == data.max() and (data.size > 1 or data.item() == 0))


def probe(node: Node, known: Tensors) -> Tensors:
    """Inputs for an activation that its own reach only where it is flat, straight or saturated; else nothing."""
    inputs = [value for value in node.inputs if value.const is None]
    x = known.get(inputs[0].name) if inputs and _CURVES.fullmatch(kind_of(node)) else None
    if not isinstance(x, np.ndarray) or not is_float(x.dtype) or not x.size:
        return {}
    if _covers_the_bend(x) and not (_CLIPPED.fullmatch(kind_of(node)) and (x.max() <= 6 or x.min() >= -3)):
        return {}
    others = {value.name: known[value.name] for value in node.inputs if value.name in known}
    spread = np.random.default_rng(0).permutation(np.linspace(-7, 7, min(x.size, _POINTS) + 2)[1:-1]) + 0.1
    return others | {inputs[0].name: np.resize(spread.astype(x.dtype), x.shape)}


def other_side(source: GraphSource, node: Node, known: Tensors) -> Tensors:
    """A branch's own inputs with the opposite condition, and its results. Other sizes serve for a branch on a size."""
    if kind_of(node) != "cond" or (flag := node.inputs[0]).name not in known or tests_a_size(source.wiring, flag):
        return {}
    inputs = {value.name: known[value.name] for value in node.inputs if value.name in known}
    inputs[flag.name] = np.asarray(np.logical_not(known[flag.name]))
    try:
        results = source.trace(inputs, {value.name for value in node.outputs})
    except RunError:
        return {}  # the condition was there to keep these values from that side
    return inputs | results if all(np.isfinite(data).all() for data in results.values()) else {}


def tests_a_size(wiring: Wiring, flag: Value) -> bool:
    """Whether a condition follows from the size of a tensor."""
    if flag.kind == "number":
        return True
    nodes, _ = wiring.before([flag], lambda value: bool(value.dims))
    return any(kind_of(node) in ("symsize", "symnumel") for node in nodes)


def _covers_the_bend(x: Array) -> bool:
    sample = x.flat[:: (x.size // 1024) | 1].astype(np.float64)
    return all(((side > _FLAT) & (side < _SATURATED)).mean() > 0.01 for side in (sample, -sample))
