"""Reading an image at arbitrary points."""

from __future__ import annotations

import itertools
from functools import reduce

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.promotion import widened
from convkit.routes.torch_onnx.rules import rule
from convkit.routes.torch_onnx.rules.resizing import keys_filter, triangle_filter

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _folded(g: OnnxBuilder, place: Value, size: Value, padding: int, corners: bool) -> Value:
    """A place outside the image, brought inside as the padding mode says."""
    if padding == _REFLECTION:
        low, span = (0.0, g.Max(g.Sub(size, 1), 1)) if corners else (-0.5, size)
        phase = g.Mod(g.Abs(g.Sub(place, low)), g.Add(span, span), fmod=1)
        place = g.Add(g.Min(phase, g.Sub(g.Add(span, span), phase)), low)
    return place if padding == _ZEROS else g.Min(g.Max(place, 0), g.Sub(size, 1))


def _taps(g: OnnxBuilder, point: Value, size: Value, mode: int, padding: int, corners: bool) -> list[tuple[Value, ...]]:
    """Along one axis, each cell that a point reads: its position, its weight and whether it is inside."""
    half = g.Mul(g.Add(point, 1), 0.5)
    place = g.Mul(half, g.Sub(size, 1)) if corners else g.Sub(g.Mul(half, size), 0.5)
    place = place if mode == _CUBIC else _folded(g, place, size, padding, corners)
    taps: list[tuple[Value, ...]] = []
    for offset in {_LINEAR: (0, 1), _NEAREST: (0,), _CUBIC: (-1, 0, 1, 2)}[mode]:
        cell = g.Round(place) if mode == _NEAREST else g.Add(g.Floor(place), offset)
        distance = g.cast(0, place.dtype) if mode == _NEAREST else g.Sub(cell, place)
        weight = keys_filter(g, distance, -0.75) if mode == _CUBIC else triangle_filter(g, distance)
        cell = _folded(g, cell, size, padding, corners) if mode == _CUBIC else cell
        inside = g.And(g.Greater(cell, -1), g.Less(cell, size))
        taps.append((g.cast(g.Where(inside, cell, 0), np.int64), weight, inside))
    return taps


@rule(
    "aten.grid_sampler.default",
    "aten.grid_sampler_2d.default",
    "aten.grid_sampler_3d.default",
    examples=[
        *(call(tensor(1, 2, 4, 5), tensor(1, 3, 3, 2), mode, mode, mode == 1) for mode in range(3)),
        call(tensor(1, 2, 3, 4, 5), tensor(1, 2, 3, 3, 3), _LINEAR, _REFLECTION, True),
    ],
)
def grid_sample(g: OnnxBuilder, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    """Read an image at given points, where -1 and 1 are its edges and x comes before y.

    GridSample came with opset 16, and for volumes with opset 20. Before that, and for the cubic
    mode, whose border onnxruntime treats differently, the neighbouring cells are gathered and blended.
    """
    if mode != _CUBIC and g.opset >= (16 if x.rank == 4 and x.dtype != np.float64 else 20):
        name = "nearest" if mode == _NEAREST else "linear" if g.opset >= 20 else "bilinear"
        outside = ("zeros", "border", "reflection")[padding]
        return g.GridSample(x, grid, mode=name, padding_mode=outside, align_corners=int(align_corners))
    batch, channels, *sizes = g.sizes(x)
    count = g.mul(*g.sizes(grid)[1:-1])
    cells = g.reshape(widened(g, x), [batch, channels, g.mul(*sizes)])
    points = g.reshape(widened(g, grid), [batch, 1, count, len(sizes)])
    by_axis = [
        _taps(g, g.Gather(points, -1 - axis, axis=-1), g.cast(size, cells.dtype), mode, padding, align_corners)
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for corner in itertools.product(*by_axis):
        positions, weights, insides = zip(*corner, strict=True)
        place = reduce(g.Add, (g.Mul(each, g.mul(*sizes[axis + 1 :])) for axis, each in enumerate(positions)))
        values = g.GatherElements(cells, g.expand(place, [1, channels, 1]), axis=2)
        terms.append(g.Where(reduce(g.And, insides), g.Mul(values, reduce(g.Mul, weights)), 0))
    return g.reshape(reduce(g.Add, terms), [batch, channels, *g.sizes(grid)[1:-1]])
