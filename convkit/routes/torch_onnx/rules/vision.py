"""torchvision's ops. They exist only where it is installed, and so do these rules."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.rules import rule
from convkit.routes.torch_onnx.rules.sampling import grid_sample


def nms(g: OnnxBuilder, boxes: Value, scores: Value, threshold: float) -> Value:
    """The positions of the boxes that no better one overlaps by more than `threshold`, the best first.

    ONNX swaps the corners of a box that is inside out. torchvision gives it no area.
    """
    boxes, scores = g.cast(boxes, np.float32), g.cast(scores, np.float32)
    first, second = g.slice(boxes, 1, 0, 2), g.slice(boxes, 1, 2, 4)
    boxes, most = g.unsqueeze(g.concat([first, g.Max(first, second)], 1), 0), g.ints([g.size(scores, 0)])
    kept = g.NonMaxSuppression(boxes, g.unsqueeze(scores, 0, 1), most, np.float32([min(threshold, 1)]))  # type: ignore[arg-type]
    result: Value = g.Gather(kept, 2, axis=1)
    return result


def roi_align(
    g: OnnxBuilder, x: Value, rois: Value, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Value:
    """Average each region down to a fixed size. A row of `rois` is an image's number and a box.

    `aligned` shifts the box by half a pixel, which ONNX calls half_pixel and has since opset 16.
    """
    if aligned and g.opset < 16:
        raise needs("RoiAlign with aligned=True", 16)
    convention = None if g.opset < 16 else "half_pixel" if aligned else "output_half_pixel"
    images, boxes = g.cast(g.Gather(rois, 0, axis=1), np.int64), g.slice(rois, 1, 1)
    options = {"output_height": height, "output_width": width, "sampling_ratio": max(samples, 0)}
    return g.RoiAlign(x, boxes, images, spatial_scale=scale, coordinate_transformation_mode=convention, **options)


def deform_conv2d(
    g: OnnxBuilder, x: Value, weight: Value, offset: Value, mask: Value, bias: Value, *rest: Any
) -> Value:
    """A convolution whose taps are each moved by an offset, and scaled by a mask.

    The taps are read with GridSample and then mixed by a 1×1 convolution. Few runtimes have ONNX's DeformConv.
    """
    strides, pads, gaps, (groups, shares, has_mask) = rest[0:2], rest[2:4], rest[4:6], rest[6:]
    (batch, channels, *sizes), out = g.sizes(x), g.sizes(offset)[2:]
    filters, depth, *kernel = weight.shape
    taps, images, own = g.mul(*kernel), g.mul(batch, shares), g.div(channels, shares)  # type: ignore[arg-type]
    moves = g.reshape(offset, [images, taps, 2, *out])

    def coordinate(axis: int) -> Value:
        within = np.indices(kernel)[axis].reshape(-1, 1, 1) * gaps[axis] - pads[axis]  # type: ignore[arg-type]
        starts = g.unsqueeze(g.arange(g.mul(out[axis], strides[axis]), step=strides[axis]), 1 - axis)
        place = g.Add(g.Gather(moves, axis, axis=2), g.cast(g.Add(starts, within), x.dtype))
        return g.unsqueeze(g.Sub(g.Div(g.Add(g.Add(place, place), 1), g.cast(sizes[axis], x.dtype)), 1), -1)

    rows: Int = g.mul(taps, out[0])
    grid = g.reshape(g.concat([coordinate(1), coordinate(0)], -1), [images, rows, out[1], 2])
    read = grid_sample(g, g.reshape(x, [images, own, *sizes]), grid, 0, 0, False)
    read = g.Mul(read, g.reshape(mask, [images, 1, rows, out[1]])) if has_mask else read
    mixing = g.reshape(weight, [filters, g.mul(depth, taps), 1, 1])  # type: ignore[arg-type,list-item]
    return g.Conv(g.reshape(read, [batch, g.mul(channels, taps), *out]), mixing, bias, group=groups)


_BOXES = literal([[0, 0, 4, 4], [1, 0, 4, 4], [5, 5, 6, 7], [3, 3, 1, 1]])
_REGIONS = tensor(2, 3, 6, 7), literal([[1, 0.5, 1, 9, 8], [0, 2, 2, 2.5, 14]])
_DEFORMED = tensor(2, 4, 5, 6), tensor(6, 2, 3, 2), tensor(2, 24, 3, 4), tensor(2, 12, 3, 4), tensor(6)
if find_spec("torchvision"):
    rule("torchvision.nms.default", examples=[call(_BOXES, literal([0.5, 0.9, 0.1, 0.3]), 0.5)])(nms)
    _examples = [call(*_REGIONS, 0.5, 2, 3, 2, False), call(*_REGIONS, 0.5, 2, 3, -1, True)]
    rule("torchvision.roi_align.default", examples=_examples)(roi_align)
    _examples = [call(*_DEFORMED, 2, 1, 1, 0, 1, 2, 2, 2, has_mask) for has_mask in (True, False)]
    rule("torchvision.deform_conv2d.default", examples=_examples)(deform_conv2d)
