"""Ops that read an image between its pixels, at places that the model computes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import FLOAT, INT64
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.routes.onnx_mnn.windows import slides
from convkit.system.errors import Unsupported

_Taps = list[tuple[Value, Value]]
"""Along one axis, the two pixels round each point, each with its weight."""


def _corners(g: Builder, pixels: Value, image: Value, axes: list[tuple[Any, _Taps]]) -> list[Value]:
    """The weighted pixels round each point. `pixels` has a row for each, and `image` counts whole images in it."""
    terms = []
    for corner in itertools.product(*(taps for _, taps in axes)):
        offset = image
        for (place, _), (length, _) in zip(corner, axes, strict=True):
            offset = g.add(g.mul(offset, length), g.cast(place, INT64))
        terms.append(g.mul(g.gather(pixels, offset), g.unsqueeze(g.mul(*(weight for _, weight in corner)), -1)))
    return terms


_REGIONS = literal([[0, 1, 9, 8], [2.5, 3, 6, 11], [4, 4, 4.5, 4.5], [-5, -3, 20, 4]])
_OWNERS = literal([0, 1, 1, 0], "int64")


@rule(
    "onnx.RoiAlign",
    examples=[
        call(
            tensor(2, 3, 6, 5), _REGIONS, _OWNERS, output_height=2, output_width=3, spatial_scale=0.5, **more, opset=16
        )
        for more in (
            {},
            {"sampling_ratio": 2, "coordinate_transformation_mode": "output_half_pixel"},
            {"mode": "max"},
        )
    ],
)
def roi_align(
    g: Builder,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Pool each box to a fixed size, from points that are spread evenly over each cell.

    MNN's own op has no `max` as ONNX means it, and takes no empty list of boxes. So each neighbour of a point is a
    gather. Without a `sampling_ratio`, all boxes get as many points as the largest, and the spare ones weigh nothing.
    """
    aligned = coordinate_transformation_mode == "half_pixel" and g.version >= 16
    count, channels = g.size(rois, 0), g.size(x, 1)
    boxes = g.concat([g.cast(rois, FLOAT), g.constant(np.zeros((1, 4)), FLOAT)], 0)  # a spare one, for MNN's sake
    boxes = g.sub(g.mul(boxes, float(spatial_scale)), 0.5 * aligned)
    owners = g.concat([g.cast(batch_indices, INT64), g.ints([0])], 0)
    axes, used, counts = [], [], []
    for first, cells, length, shape in (
        (1, output_height, g.size(x, 2), (1, 3)),
        (0, output_width, g.size(x, 3), (2, 4)),
    ):
        start, end = (g.along(g.gather(boxes, at, 1), 0, 5) for at in (first, first + 2))
        cell = g.div(g.sub(end, start) if aligned else g.maximum(1, g.sub(end, start)), cells)
        points = g.maximum(0, g.unary("CEIL", cell)) if sampling_ratio <= 0 else g.constant(sampling_ratio, FLOAT)
        most = sampling_ratio if sampling_ratio > 0 else g.maximum(1, g.cast(g.reduce("MAXIMUM", points, None), INT64))
        bins, steps = (
            g.along(g.cast(g.arange(n), FLOAT), axis, 5) for n, axis in zip((cells, most), shape, strict=True)
        )
        at = g.add(g.add(start, g.mul(bins, cell)), g.div(g.mul(g.add(steps, 0.5), cell), g.maximum(1, points)))
        last = g.cast(g.sub(length, 1), FLOAT)
        inside = g.cast(g.both(g.at_least(at, -1), g.at_least(g.add(last, 1), at)), FLOAT)
        at = g.clip(at, 0, last)
        low = g.unary("FLOOR", at)
        share = g.sub(at, low)
        axes.append(
            (length, [(low, g.mul(g.sub(1, share), inside)), (g.minimum(last, g.add(low, 1)), g.mul(share, inside))])
        )
        used.append(g.cast(g.greater(points, steps), FLOAT))
        counts.append(points)
    terms = _corners(g, g.reshape(g.move(g.cast(x, FLOAT), 1, -1), [-1, channels]), g.along(owners, 0, 5), axes)
    live, total = g.unsqueeze(g.mul(*used), -1), g.reshape(g.mul(*counts), [-1, 1, 1, 1])
    if mode == "avg":
        pooled = g.div(g.reduce("SUM", g.mul(g.add(*terms), live), [3, 4]), g.maximum(1, total))
    else:
        best = g.maximum(g.maximum(terms[0], terms[1]), g.maximum(terms[2], terms[3]))
        best = g.add(g.mul(best, live), g.mul(g.sub(live, 1), float(np.finfo(np.float32).max)))
        pooled = g.mul(g.reduce("MAXIMUM", best, [3, 4]), g.minimum(1, total))
    return g.cast(g.slice(g.move(pooled, 3, 1), 0, 0, count), x.dtype)


@rule(
    "onnx.DeformConv",
    examples=[
        call(tensor(2, 4, 5, 4), tensor(3, 4, 2, 2), tensor(2, 8, 4, 3), opset=22),
        call(
            tensor(1, 4, 5, 4),
            np.linspace(-1, 1, 48, dtype=np.float32).reshape(4, 2, 3, 2),
            tensor(1, 24, 3, 4),
            tensor(4),
            tensor(1, 12, 3, 4, low=0, high=1),
            dilations=[1, 2],
            group=2,
            offset_group=2,
            pads=[1, 0, 1, 2],
            strides=[2, 1],
            opset=22,
        ),
    ],
)
def deform_conv(
    g: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    offset_group: int = 1,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """A convolution whose every tap is moved by an offset, and weighed by `mask`. Beyond the edge it reads zeros.

    MNN has no such op. The taps are gathered, and a 1×1 convolution multiplies them by the weights.
    """
    if x.rank != 4:
        raise Unsupported("it is not over two axes")
    (batch, channels, *lengths), (outer, _, *kernel), cells = g.sizes(x), g.sizes(weight), g.sizes(offset)[2:]
    grid = [g.mul(batch, offset_group), *kernel, *cells]
    moves, axes = g.reshape(g.cast(offset, FLOAT), [*grid[:3], 2, *cells]), []
    for index, (slide, length) in enumerate(zip(slides(g, x, kernel, strides, dilations, pads), lengths, strict=True)):
        taps = g.along(g.mul(g.arange(kernel[index]), slide.dilation), 1 + index, 5)
        starts = g.along(g.sub(g.mul(g.arange(cells[index]), slide.stride), slide.before), 3 + index, 5)
        at = g.add(g.gather(moves, index, 3), g.cast(g.add(taps, starts), FLOAT))
        low, last, found = g.unary("FLOOR", at), g.cast(g.sub(length, 1), FLOAT), []
        for tap, share in ((low, g.sub(g.add(low, 1), at)), (g.add(low, 1), g.sub(at, low))):
            found.append((inside := g.clip(tap, 0, last), g.where(g.equal(tap, inside), share, 0)))
        axes.append((length, found))
    width = g.div(channels, offset_group)
    pixels = g.reshape(g.move(g.reshape(g.cast(x, FLOAT), [grid[0], width, -1]), 1, 2), [-1, width])
    patches = g.add(*_corners(g, pixels, g.along(g.arange(grid[0]), 0, 5), axes))
    patches = g.mul(patches, g.reshape(g.cast(mask, FLOAT), [*grid, 1])) if mask else patches
    columns = g.cast(g.reshape(g.move(patches, 5, 1), [batch, g.mul(channels, *kernel), *cells]), x.dtype)
    return g.Conv(columns, g.reshape(weight, [outer, -1, 1, 1]), bias, group=group)
