"""The course's exercises: for each, the calls that a rule must get right."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from convkit import api
from convkit.mapping.examples import Example, Sample, call, literal, tensor
from convkit.mapping.rules import Rule
from convkit.mapping.source import Source
from convkit.teaching import solutions
from convkit.teaching.checker import Exercise
from convkit.teaching.draws import Draw


def _anything(draw: Draw) -> Sample:
    return draw.tensor(*draw.shape(min_rank=0))


def _data(draw: Draw, *shape: int) -> Sample:
    """For ops that only move elements, and so work on any dtype."""
    if draw.choice(False, False, True):
        return draw.tensor(*shape, dtype="int64", low=-(2**60), high=2**60)  # more digits than any float keeps
    return draw.tensor(*shape)


def _along_an_axis(draw: Draw) -> Example:
    shape = draw.shape()
    return call(draw.tensor(*shape), draw.axis(len(shape)))


def _reduction(draw: Draw, **values: Any) -> Example:
    shape = draw.shape()
    picked = [draw.axis(len(shape)) for _ in range(draw.integer(1, 3))]
    axes = list({axis % len(shape): axis for axis in picked}.values())
    return call(draw.tensor(*shape, **values), axes, draw.flag())


def _pad(draw: Draw) -> Example:
    """A negative width cuts."""
    shape = draw.shape()
    widths = []
    for size in shape[::-1][: draw.integer(1, len(shape))]:
        before = draw.integer(-1 if size > 1 else 0, 3)
        widths += [before, draw.integer(-1 if size + min(before, 0) > 1 else 0, 3)]
    x = _data(draw, *shape)
    return call(x, widths, draw.choice(0, 7, -2 if x.dtype == "int64" else -2.5))


def _conv2d(draw: Draw) -> Example:
    groups, batch, reads, makes = (draw.integer(1, 3) for _ in range(4))
    kernel, stride, dilation = ([draw.integer(1, 3), draw.integer(1, 3)] for _ in range(3))
    padding = [draw.integer(0, 2), draw.integer(0, 2)]
    axes = zip(kernel, dilation, padding, strict=True)
    sizes = [max(1, d * (k - 1) + 1 - 2 * p) + draw.integer(0, 4) for k, d, p in axes]
    x, weight = tensor(batch, groups * reads, *sizes, low=-4, high=4), tensor(groups * makes, reads, *kernel)
    return call(x, weight, draw.choice(None, tensor(groups * makes)), stride, padding, dilation, groups)


def _common_convolutions() -> list[Example]:
    """Those of real networks, on which a special case in a rule is likely to act."""
    forms = ((3, 1, 1), (3, 2, 1), (1, 2, 0), (7, 2, 3), (5, 1, 2), (2, 2, 0), (4, 2, 1))
    return [
        call(tensor(1, 2, 4, 5), tensor(2, 2 // groups, k, k), tensor(2), [stride] * 2, [pad] * 2, [1, 1], groups)
        for (k, stride, pad), groups in zip(forms, (2, 1, 1, 1, 1, 1, 1), strict=True)
    ]


def _embedding(draw: Draw) -> Example:
    rows, width = draw.shape(2, 2)
    ids = draw.indices(*draw.shape(0, 3, max_size=9), below=rows, dtype=draw.choice("int64", "int64", "int32"))
    return call(draw.tensor(rows, width), ids, draw.integer(-1, rows - 1))


def _gather(draw: Draw) -> Example:
    """Off the axis, the index may be smaller than the input."""
    shape = draw.shape()
    axis = draw.axis(len(shape))
    sizes = [max(1, size - draw.choice(0, 0, 1)) for size in shape]
    sizes[axis] = draw.integer(1, 6)
    return call(_data(draw, *shape), axis, draw.indices(*sizes, below=shape[axis]))


def _stack(draw: Draw) -> Example:
    shape = draw.shape(0, 4)
    return call([_data(draw, *shape)] * draw.choice(1, 2, 2, 3, 4, 11), draw.axis(len(shape) + 1))


def _branches() -> list[Example]:
    """In the last calls, the branch that is not taken would give NaN, or fail."""
    x, ids = tensor(3), literal([5], "int64")
    both = [
        (lambda x: x + 1, lambda x: x * 2, (x,)),
        (lambda x, y: (x - y, x * y), lambda x, y: (x + 1, x / 2 + y), (tensor(2, 3), x)),
    ]
    calls = [call(literal(flag, "bool"), *branches) for branches in both for flag in (True, False)]
    calls.append(call(literal([True], "bool"), lambda x: -x, lambda x: x.log(), (literal([-1, 2]),)))
    return [*calls, call(literal(False, "bool"), lambda x, i: x[i], lambda x, i: x[i - 4], (x, ids))]


def _flatten(draw: Draw) -> Example:
    rank = len(shape := draw.shape(2, 5))
    first = draw.integer(0, rank - 2)
    last = min(first + draw.choice(1, 1, 2, 0, 4), rank - 1)
    return call(draw.tensor(*shape), first - rank * draw.flag(), last - rank * draw.flag())


def _with_dynamic_sizes(op: str, example: Example) -> Source:
    """Captured on other sizes than the call has, with every axis dynamic."""
    x, *rest = example.args

    class Call(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> Any:
            return operator.attrgetter(op)(torch.ops)(x, *rest)

    axes = {axis: f"size{axis}" for axis in range(len(x.shape))}
    return api.load(Call().eval(), torch.zeros([6 + axis for axis in axes]), dynamic_shapes={"x": axes})


_GRIDS = (-128, 127), (0, 255), (-8, 7), (0, 15)
_SCALES = 1.0, 0.5, 2.0, 0.125  # powers of two, so that dividing is exact and a tie is one on both sides


def _per_tensor(draw: Draw) -> Example:
    low, high = draw.choice(*_GRIDS)
    point = draw.choice(*range(max(low, -3), 6), low, high, (low + high + 1) // 2, high - 2)
    return call(_anything(draw), draw.choice(*_SCALES), point, low, high)


def _per_channel(draw: Draw) -> Example:
    shape, (low, high) = draw.shape(1, 4), draw.choice(*_GRIDS)
    axis = draw.integer(0, len(shape) - 1)
    scales = np.resize(np.roll(_SCALES, draw.integer(0, 3)), shape[axis])
    points = tensor(shape[axis], dtype="int32", low=low, high=high + 1)
    return call(draw.tensor(*shape), Sample(scales.shape, low=0.1, high=2, data=scales), points, axis, low, high)


def _exercise(solution: Rule, *args: Any, **options: Any) -> tuple[str, Exercise]:
    return solution.name, replace(Exercise(solution.ops[0], *args, **options), solution=solution)


_LINE = Sample((513,), low=-8, high=8, data=np.linspace(-8, 8, 513))
_MASKED = literal([[1, -np.inf, 2], [-np.inf, 0, -np.inf]])
_OFF_TIES = literal([-7.1, 0.4, 3, 9])
_DYNAMIC = {
    "build": _with_dynamic_sizes,
    "hint": "`x.shape` holds names here, not numbers. `g.size(x, axis)` gives a size as the model runs.",
    "draws": 24,
}
EXERCISES = dict(
    [
        _exercise(solutions.silu, lambda draw: call(_anything(draw)), [call(_LINE)], draws=16),
        _exercise(
            solutions.leaky_relu,
            lambda draw: call(_anything(draw), draw.choice(0.01, 2.0, 0.3, 0.0, 1.0, -0.5, -3.0, 1.25)),
            [call(_LINE)],
        ),
        _exercise(
            solutions.hardswish,
            lambda draw: call(_anything(draw)),
            [call(_LINE)],
            (18, 11, 12, 13, 14),
            hint="`g.opset` tells which opset the rule is writing for.",
            draws=16,
        ),
        _exercise(
            solutions.softmax,
            _along_an_axis,
            [call(_MASKED, 1)],
            opsets=(18, 11, 12, 13),
            hint="`x.rank` counts the axes.",
        ),
        _exercise(solutions.pad, _pad, hint="Pad wants two numbers for every axis, and `x.rank` counts the axes."),
        _exercise(
            solutions.conv2d,
            _conv2d,
            _common_convolutions(),
            hint="Conv's attributes are `strides`, `pads`, `dilations` and `group`.",
        ),
        _exercise(solutions.embedding, _embedding),
        _exercise(solutions.gather, _gather, hint="The result has the shape of the index."),
        _exercise(solutions.stack, _stack, hint="The result has one axis more than each part."),
        _exercise(
            solutions.cond,
            examples=_branches(),
            hint="`on_true` and `on_false` are torch's graphs. `g.inline(on_true, operands)` maps one, and "
            "`g.subgraph([], lambda: ...)` makes a branch for `g.If` of what it emits.",
        ),
        _exercise(
            solutions.logsumexp,
            _reduction,
            [call(_MASKED, [1], False)],
            hint="ONNX's reductions keep their axes, unless `keepdims=0`.",
        ),
        _exercise(
            solutions.gelu,
            lambda draw: call(_anything(draw), approximate=draw.choice("none", "tanh")),
            [call(_LINE, approximate=form) for form in ("none", "tanh")],
            hint="ONNX has no Gelu at this opset. It has `Erf` and `Tanh`.",
            draws=16,
        ),
        _exercise(solutions.flatten, _flatten, **_DYNAMIC),
        _exercise(solutions.mean, lambda draw: _reduction(draw, low=-4, high=4), **_DYNAMIC),
        _exercise(solutions.fake_quantize, _per_tensor, [call(_OFF_TIES, scale, 0, -128, 127) for scale in (0.3, 2.5)]),
        _exercise(solutions.per_channel, _per_channel, hint="The scales must lie along `axis` to broadcast."),
    ]
)
