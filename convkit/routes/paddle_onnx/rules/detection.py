"""The heads of object detectors: anchors, box decoding and region pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.routes.paddle_onnx.rules.shapes import owners
from convkit.system.errors import Unsupported

_REGIONS = literal([[0, 1, 9, 8], [2.5, 3, 6, 11], [4, 4, 4.5, 4.5]])
_COUNTS = literal([2, 1], "int32")


@rule(
    "roi_align",
    examples=[
        call(tensor(2, 2, 6, 6), _REGIONS, _COUNTS, pooled_height=2, pooled_width=3, spatial_scale=0.5, aligned=aligned)
        for aligned in (False, True)
    ],
)
def roi_align(
    g: PaddleBuilder,
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    """Pool each box to a fixed size. Paddle counts the boxes of each image; ONNX names each box's image."""
    if boxes_num is None and x.shape[0] != 1:
        raise Unsupported("its boxes are a LoD tensor", hint="pass boxes_num to roi_align, and export again")
    if aligned and g.opset < 16:
        raise needs("RoiAlign with aligned boxes", 16)
    convention = "half_pixel" if aligned else "output_half_pixel"
    return g.RoiAlign(
        x,
        boxes,
        g.full([g.size(boxes, 0)], 0, np.int64) if boxes_num is None else owners(g, boxes_num),
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=float(spatial_scale),
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode=convention if g.opset >= 16 else None,
    )


def _cells(g: PaddleBuilder, height: Int, width: Int, dtype: Any) -> Value:
    """The x and y of every cell, as [height, width, 2]."""
    columns, rows = g.unsqueeze(g.arange(width), 1), g.unsqueeze(g.arange(height), 1, 2)
    return g.cast(g.Add(g.Mul(columns, [1, 0]), g.Mul(rows, [0, 1])), dtype)


_PICTURES = literal([[96, 128], [60, 50]], "int32")
_YOLO = {"anchors": [10, 13, 40, 30], "class_num": 2, "conf_thresh": 0.4}


@rule(
    "yolo_box",
    examples=[
        call(tensor(2, 14, 3, 4), _PICTURES, **_YOLO),
        call(tensor(2, 16, 3, 3), _PICTURES, **_YOLO, clip_bbox=False, scale_x_y=1.05, iou_aware=True),
    ],
)
def yolo_box(
    g: PaddleBuilder,
    x: Value,
    img_size: Value,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> list[Value]:
    """Decode a YOLO head into corner boxes in pixels and class scores; both are zero below `conf_thresh`."""
    count, (batch, _, height, width) = len(anchors) // 2, g.sizes(x)

    def by_anchor(part: Value, fields: int) -> Value:
        return g.transpose(g.reshape(part, [batch, count, fields, height, width]), [0, 1, 3, 4, 2])

    head = by_anchor(g.slice(x, 1, count if iou_aware else 0), 5 + class_num)
    confidence = g.Sigmoid(g.slice(head, 4, 4, 5))
    if iou_aware:
        overlap = g.Sigmoid(by_anchor(g.slice(x, 1, 0, count), 1))
        confidence = g.Mul(g.Pow(confidence, 1.0 - iou_aware_factor), g.Pow(overlap, float(iou_aware_factor)))
    picture = g.unsqueeze(g.cast(g.Gather(img_size, [1, 0], axis=1), x.dtype), 1, 2, 3)
    cell = g.Div(picture, g.cast(g.ints([width, height]), x.dtype))
    within = g.Sub(g.Mul(g.Sigmoid(g.slice(head, 4, 0, 2)), scale_x_y), (scale_x_y - 1) / 2)
    centre = g.Mul(g.Add(within, _cells(g, height, width, x.dtype)), cell)
    halves = g.constant(np.reshape(anchors, (count, 1, 1, 2)) / (2 * downsample_ratio), x.dtype)
    half = g.Mul(g.Mul(g.Exp(g.slice(head, 4, 2, 4)), halves), cell)
    low, high = g.Sub(centre, half), g.Add(centre, half)
    if clip_bbox:
        low, high = g.Relu(low), g.smaller(high, g.Sub(picture, 1))
    scores = g.Mul(g.Sigmoid(g.slice(head, 4, 5)), confidence)
    weak = g.Less(confidence, conf_thresh)
    results = ((g.concat([low, high], 4), 4), (scores, class_num))
    return [g.reshape(g.Where(weak, 0, each), [batch, -1, fields]) for each, fields in results]


_PRIORS = {"min_sizes": [4.0, 6.0], "max_sizes": [9.0, 12.0], "aspect_ratios": [2.0], "variances": [0.1, 0.1, 0.2, 0.2]}


@rule(
    "prior_box",
    examples=[
        call(tensor(1, 2, 3, 4), tensor(1, 3, 18, 20), **_PRIORS, min_max_aspect_ratios_order=order)
        for order in (False, True)
    ],
)
def prior_box(
    g: PaddleBuilder,
    x: Value,
    image: Value,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> list[Value]:
    """SSD's anchors: boxes of several sizes and shapes around each cell, as fractions of the image."""
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    shapes = []
    for index, size in enumerate(min_sizes):
        square, *oblong = ([size * ratio**0.5, size / ratio**0.5] for ratio in ratios)
        large = [[(size * max_sizes[index]) ** 0.5] * 2] if max_sizes else []
        shapes += [square, *large, *oblong] if min_max_aspect_ratios_order else [square, *oblong, *large]
    height, width = g.sizes(x)[2:]
    picture, grid = (g.cast(g.ints(g.sizes(each)[:1:-1]), x.dtype) for each in (image, x))
    step = g.constant([step_w, step_h], x.dtype) if step_w and step_h else g.Div(picture, grid)
    centres = g.unsqueeze(g.Mul(g.Add(_cells(g, height, width, x.dtype), offset), step), 2)
    halves = g.constant(np.array(shapes) / 2, x.dtype)
    boxes = g.concat([g.Div(g.op(op, centres, halves), picture) for op in ("Sub", "Add")], 3)
    spread = g.expand(g.constant(variances, x.dtype), [height, width, len(shapes), 4])
    return [g.Clip(boxes, 0.0, 1.0) if clip else boxes, spread]


@rule(
    "box_coder",
    examples=[
        call(_REGIONS, tensor(3, 4, low=0.1, high=1), tensor(2, 3, 4), code_type="decode_center_size"),
        call(_REGIONS, None, tensor(3, 2, 4), code_type="decode_center_size", axis=1, box_normalized=False),
        call(_REGIONS, None, literal([[1, 1, 5, 7], [0, 2, 3, 4]]), variance=[0.1, 0.1, 0.2, 0.2]),
    ],
)
def box_coder(
    g: PaddleBuilder,
    priors: Value,
    spread: Value | None,
    target: Value,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Sequence[float],
) -> Value:
    """Turn offsets from anchors into corner boxes, or the reverse: a shift of the centre and a log of the size."""
    last_pixel, decoding = 0 if box_normalized else 1, code_type == "decode_center_size"
    spread = spread or g.constant(variance or [1.0] * 4, target.dtype)
    if decoding and axis == 1:
        priors, spread = g.unsqueeze(priors, 1), g.unsqueeze(spread, -2)

    def halves(boxes: Value) -> tuple[Value, Value]:
        return g.slice(boxes, -1, 0, 2), g.slice(boxes, -1, 2, 4)

    low, high = halves(priors)
    size = g.Add(g.Sub(high, low), last_pixel)
    centre = g.Add(low, g.Div(size, 2))
    if not decoding:
        low, high = halves(g.unsqueeze(target, 1))
        shift = g.Div(g.Sub(g.Div(g.Add(low, high), 2), centre), size)
        growth = g.Log(g.Abs(g.Div(g.Add(g.Sub(high, low), last_pixel), size)))
        return g.Div(g.concat([shift, growth], 2), spread)
    shift, growth = halves(g.Mul(target, spread))
    middle, half = g.Add(g.Mul(shift, size), centre), g.Div(g.Mul(g.Exp(growth), size), 2)
    return g.concat([g.Sub(middle, half), g.Sub(g.Add(middle, half), last_pixel)], 2)
