"""Choosing among boxes: suppression in its forms, region proposals, and their levels in a feature pyramid.

The rules work on [image, ...] tensors of a fixed size with a mask, and drop what is masked at the very end.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convkit.formats.onnx.builder import Int
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.routes.paddle_onnx.rules.sequences import chosen, spread
from convkit.routes.paddle_onnx.rules.shapes import owners
from convkit.system.errors import Unsupported


@dataclass(frozen=True)
class _Overlap:
    """A box goes if it overlaps a kept one by more than `threshold`, which falls by `eta` while it is above a half."""

    threshold: float
    eta: float
    last_pixel: int


@dataclass(frozen=True)
class _Limits:
    score: float
    candidates: int
    results: int
    background: int


def _corners(g: PaddleBuilder, boxes: Value) -> tuple[Value, Value]:
    return g.slice(boxes, -1, 0, 2), g.slice(boxes, -1, 2, 4)


def _area(g: PaddleBuilder, low: Value, high: Value, last_pixel: int) -> Value:
    """Zero if a box is inside out."""
    sides = g.Where(g.Less(high, low), 0, g.Add(g.Sub(high, low), last_pixel))
    return g.Mul(g.Gather(sides, 0, axis=-1), g.Gather(sides, 1, axis=-1))


def _iou(g: PaddleBuilder, one: Value, other: Value, last_pixel: int) -> Value:
    """As in Paddle, it is NaN for two boxes without area that touch."""
    (low, high), (other_low, other_high) = _corners(g, one), _corners(g, other)
    sides = g.Add(g.Sub(g.smaller(high, other_high), g.larger(low, other_low)), last_pixel)
    shared = g.Mul(g.Gather(sides, 0, axis=-1), g.Gather(sides, 1, axis=-1))
    union = g.Sub(g.Add(_area(g, low, high, last_pixel), _area(g, other_low, other_high, last_pixel)), shared)
    apart = g.Or(g.Greater(other_low, high), g.Less(other_high, low))
    return g.Where(g.Or(g.Gather(apart, 0, axis=-1), g.Gather(apart, 1, axis=-1)), 0, g.Div(shared, union))


def _best(g: PaddleBuilder, scores: Value, count: int) -> tuple[Value, Value]:
    """The best scores along the last axis, or all for a negative count, in order, and their places."""
    if g.opset < 11:
        raise needs("a choice among boxes", 11)
    size = g.cast(g.size(scores, -1), np.int64)
    best, places = g.TopK(scores, g.ints([size if count < 0 else g.smaller(size, count)]), axis=-1)
    return best, places


def _rows(g: PaddleBuilder, boxes: Value, places: Value) -> Value:
    """For [group, box, 4] and [group, n], each group's boxes at its places."""
    return g.GatherElements(boxes, g.expand(g.unsqueeze(places, 2), [1, 1, 4]), axis=1)


def _count(g: PaddleBuilder, mask: Value, axes: list[int] | None) -> Value:
    return g.reduce("ReduceSum", g.cast(mask, np.int32), axes)


def _survivors(g: PaddleBuilder, boxes: Value, valid: Value, most: Int, overlap: _Overlap) -> Value:
    """Which of [group, box, 4], best first, are kept. Each round of a Loop keeps one more box of every group."""
    order = g.positions(valid, 1)

    def step(_: Value, kept: Value, left: Value, worst: Value, limit: Value) -> list[Value]:
        free = g.And(left, g.at_least(limit, worst))
        first = g.ArgMax(g.cast(free, np.float32), axis=1, keepdims=1)
        found = g.GatherElements(free, first, axis=1)
        iou = _iou(g, boxes, _rows(g, boxes, first), overlap.last_pixel)
        worst = g.larger(worst, g.Where(g.IsNaN(iou), np.inf, iou))
        limit = g.Where(g.Greater(limit, 0.5), g.Mul(limit, float(overlap.eta)), limit) if overlap.eta < 1 else limit
        left = g.And(g.And(left, found), g.Greater(order, first))
        return [g.Or(kept, g.And(found, g.Equal(order, first))), left, worst, limit]

    start = [
        g.And(valid, False),
        valid,
        g.full_like(valid, -np.inf, boxes.dtype),
        g.constant(overlap.threshold, boxes.dtype),
    ]
    return g.loop(most, start, step, lambda _, left, *__: g.Greater(_count(g, left, None), 0))[0]


def _in_a_loop(
    g: PaddleBuilder, boxes: Value, scores: Value, rois_num: Value | None, limits: _Limits, overlap: _Overlap
) -> list[Value]:
    """Suppression by class. Where each class has its own boxes, the results are in their order, not the scores'."""
    own = scores.rank == 2
    if own and rois_num is None:
        raise Unsupported("its boxes are a LoD tensor", hint="pass rois_num, and export again")
    flat = g.reshape(boxes, [-1, 4])
    if rois_num is not None and own:
        places = g.swap(spread(g, g.reshape(g.arange(g.size(flat, 0)), g.sizes(scores)), rois_num, -1), 1, 2)
        scores = g.swap(spread(g, scores, rois_num, -np.inf), 1, 2)
    else:
        places = g.expand(
            g.reshape(g.arange(g.size(flat, 0)), [g.size(scores, 0), 1, g.size(scores, 2)]), g.sizes(scores)
        )
    flat = g.concat([flat, g.full([1, 4], 0, flat.dtype)], 0)
    (batch, classes, _), labels = g.sizes(scores), g.positions(scores, 1)
    best, order = _best(g, g.Where(g.Equal(labels, limits.background), -np.inf, scores), limits.candidates)
    count, groups = g.size(best, 2), g.mul(batch, classes)
    candidates = g.reshape(g.Gather(flat, g.GatherElements(places, order, axis=2)), [groups, count, 4])
    valid = g.reshape(g.Greater(best, float(limits.score)), [groups, count])
    kept = _survivors(g, candidates, valid, count if limits.results < 0 else limits.results, overlap)
    best = g.Where(g.reshape(kept, [batch, classes, count]), best, -np.inf)
    if limits.results >= 0:
        best = g.reshape(_only_best(g, g.reshape(best, [batch, -1]), limits.results), [batch, classes, count])
    if own:
        best = g.ScatterElements(g.full_like(scores, -np.inf), order, best, axis=2)
    places = places if own else g.GatherElements(places, order, axis=2)
    return _detections(g, flat, g.expand(labels, g.sizes(best)), best, places)


def _detections(g: PaddleBuilder, boxes: Value, labels: Value, scores: Value, places: Value) -> list[Value]:
    """The rows of class, score and corners whose score is not -inf, their places among `boxes`, and their counts."""
    kept = g.Greater(scores, -np.inf)
    label, score, place = (chosen(g, each, kept) for each in (labels, scores, places))
    rows = g.concat([g.unsqueeze(g.cast(label, scores.dtype), 1), g.unsqueeze(score, 1), g.Gather(boxes, place)], 1)
    return [rows, g.unsqueeze(g.cast(place, np.int32), 1), _count(g, kept, list(range(1, scores.rank)))]


def _only_best(g: PaddleBuilder, scores: Value, count: int) -> Value:
    """The scores, with all but the best `count` along the last axis at -inf."""
    best, places = _best(g, scores, count)
    return g.ScatterElements(g.full_like(scores, -np.inf), places, best, axis=-1)


_BOXES = literal([[[0, 0, 4, 4], [1, 0, 5, 4], [6, 6, 9, 9], [0, 3, 4, 8], [6, 7, 9, 9]]] * 2)
_BY_CLASS = literal(np.swapaxes(_BOXES.data, 0, 1).tolist())
_SCORES = tensor(2, 3, 5, low=0, high=1)


@rule(
    "multiclass_nms3",
    examples=[
        call(_BOXES, _SCORES, score_threshold=0.2, nms_threshold=0.5),
        call(_BOXES, _SCORES, nms_top_k=3, keep_top_k=4, nms_threshold=0.65, normalized=False, background_label=-1),
        call(_BOXES, _SCORES, score_threshold=2.0, keep_top_k=4),
        call(_BOXES, _SCORES, nms_threshold=0.7, nms_eta=0.8, background_label=-1, normalized=False),
        call(_BY_CLASS, tensor(5, 2, low=0, high=1), literal([3, 0, 2], "int32"), background_label=-1, keep_top_k=3),
        call(_BY_CLASS, tensor(5, 2, low=0, high=1), literal([5], "int32"), score_threshold=2.0, nms_top_k=2),
    ],
)
def multiclass_nms(
    g: PaddleBuilder,
    boxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> list[Value]:
    """For each class, drop the boxes that overlap a better one. A row is class, score and four corners.

    NonMaxSuppression is the middle step alone. Paddle also keeps `nms_top_k` candidates before it and
    `keep_top_k` results an image after it, and unless `normalized`, a box includes its last pixel.
    It takes neither boxes for each class nor a threshold that falls by `nms_eta`, so those become a Loop.
    """
    if isinstance(width := boxes.shape[-1], int) and width != 4:
        raise Unsupported("its boxes are polygons, whose overlap ONNX cannot compute")
    if scores.rank != 3 or nms_eta < 1:
        limits = _Limits(score_threshold, nms_top_k, keep_top_k, background_label)
        return _in_a_loop(g, boxes, scores, rois_num, limits, _Overlap(nms_threshold, nms_eta, int(not normalized)))
    batch, classes, count = g.sizes(scores)
    candidates = _only_best(g, scores, nms_top_k) if nms_top_k >= 0 else scores
    if background_label >= 0:
        candidates = g.Where(g.unsqueeze(g.Equal(g.arange(classes), background_label), 1), -np.inf, candidates)
    corners = boxes if normalized else g.Add(boxes, [0.0, 0.0, 1.0, 1.0])
    kept = g.NonMaxSuppression(corners, candidates, g.ints([count]), [float(nms_threshold)], [float(score_threshold)])
    kept.dims = (None, 3)
    if keep_top_k >= 0:
        survivors = g.ScatterND(g.full_like(scores, -np.inf), kept, g.GatherND(scores, kept))
        best = g.reshape(_only_best(g, g.reshape(survivors, [batch, -1]), keep_top_k), [batch, classes, count])
        kept = g.Compress(kept, g.Greater(g.GatherND(best, kept), -np.inf), axis=0)
        kept.dims = (None, 3)
    image, label, box = (g.slice(kept, 1, column, column + 1) for column in range(3))
    score = g.unsqueeze(g.GatherND(scores, kept), 1)
    rows = g.concat([g.cast(label, scores.dtype), score, g.GatherND(boxes, g.concat([image, box], 1))], 1)
    counts = g.reduce("ReduceSum", g.cast(g.Equal(image, g.arange(batch)), np.int32), [0])
    return [rows, g.cast(g.Add(g.Mul(image, count), box), np.int32), counts]


@rule("nms", examples=[call(literal(_BOXES.data[0]), threshold=0.5)])
def nms(g: PaddleBuilder, boxes: Value, *, threshold: float) -> Value:
    """The positions of the boxes that overlap no earlier survivor. Their order stands in for the scores."""
    count = g.size(boxes, 0)
    scores = g.unsqueeze(g.cast(g.arange(0, count, -1), np.float32), 0, 1)
    return g.Gather(g.NonMaxSuppression(g.unsqueeze(boxes, 0), scores, g.ints([count]), [float(threshold)]), 2, axis=1)


@rule(
    "matrix_nms",
    examples=[
        call(_BOXES, _SCORES, score_threshold=0.2, post_threshold=0.1),
        call(_BOXES, _SCORES, nms_top_k=3, keep_top_k=4, use_gaussian=True, normalized=False, background_label=-1),
        call(_BOXES, _SCORES, score_threshold=2.0),
    ],
)
def matrix_nms(
    g: PaddleBuilder,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> list[Value]:
    """Lower each box's score by its overlap with better ones, less so if those are overlapped themselves.

    A Loop takes one class of one image at a time, since the overlaps grow with the square of its candidates.
    """
    (batch, classes, total), flat = g.sizes(scores), g.reshape(boxes, [-1, 4])
    best, order = _best(g, g.Where(g.Equal(g.positions(scores, 1), background_label), -np.inf, scores), nms_top_k)
    places, count = g.Add(order, g.Mul(g.positions(order, 0), total)), g.size(best, 2)
    counts = g.cast(g.flat(_count(g, g.Greater(best, float(score_threshold)), [2])), np.int64)
    by_group, group_scores = g.reshape(places, [-1, count]), g.reshape(best, [-1, count])

    def decayed(group: Value, results: Value) -> list[Value]:
        taken = g.arange(g.Gather(counts, group))
        own = g.Gather(flat, g.Gather(g.Gather(by_group, group), g.arange(g.most(g.Gather(counts, group), 1))))
        iou = _iou(g, g.unsqueeze(own, 1), g.unsqueeze(own, 0), int(not normalized))
        better = g.Greater(g.positions(iou, 0), g.positions(iou, 1))
        worst = g.reduce("ReduceMax", g.Where(g.And(better, g.Greater(iou, 0)), iou, 0), [1])
        if use_gaussian:
            decay = g.Exp(g.Mul(g.Sub(g.Mul(worst, worst), g.Mul(iou, iou)), float(gaussian_sigma)))
        else:
            decay = g.Div(g.Sub(1, iou), g.Sub(1, worst))
        decay = g.reduce("ReduceMin", g.Where(g.And(better, g.Less(decay, 1)), decay, 1), [1])
        lowered = g.Mul(g.Gather(decay, taken), g.Gather(g.Gather(group_scores, group), taken))
        return [g.ScatterElements(results, g.Add(taken, g.Mul(group, count)), lowered, axis=0)]

    (lowered,) = g.loop(g.mul(batch, classes), [g.full([g.mul(batch, classes, count)], -np.inf, scores.dtype)], decayed)
    lowered = g.reshape(g.Where(g.Greater(lowered, float(post_threshold)), lowered, -np.inf), [batch, -1])
    final, ranks = _best(g, lowered, keep_top_k)
    return _detections(
        g, flat, g.Div(ranks, count), final, g.GatherElements(g.reshape(places, [batch, -1]), ranks, axis=1)
    )


_ANCHORS = literal([[[[x, y, x + size, y + size] for size in (6, 9)] for x in (0, 4, 8)] for y in (0, 4)])
_PROPOSED = tensor(2, 2, 2, 3, low=0, high=1), tensor(2, 8, 2, 3, low=-0.4, high=0.4), literal([[14, 15], [9, 12]])
_PROPOSED += _ANCHORS, tensor(2, 3, 2, 4, low=0.5, high=1)  # type: ignore[assignment]


@rule(
    "generate_proposals",
    examples=[
        call(*_PROPOSED, pre_nms_top_n=9, post_nms_top_n=4, nms_thresh=0.3, pixel_offset=False),
        call(*_PROPOSED, nms_thresh=0.7, eta=0.8, min_size=5.0),
        call(*_PROPOSED, min_size=99.0, pixel_offset=False),
    ],
)
def generate_proposals(
    g: PaddleBuilder,
    scores: Value,
    deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> list[Value]:
    """The first stage of a two-stage detector: move the best anchors, clip them, drop small ones, and suppress.

    An image that is left with none gets one box of zeros.
    """
    batch, last_pixel = g.size(scores, 0), int(pixel_offset)
    best, order = _best(g, g.reshape(g.move(scores, 1, 3), [batch, -1]), pre_nms_top_n if pre_nms_top_n > 0 else -1)
    anchors, variances = (g.Gather(g.reshape(each, [-1, 4]), order) for each in (anchors, variances))
    shift, growth = _corners(g, g.Mul(variances, _rows(g, g.reshape(g.move(deltas, 1, 3), [batch, -1, 4]), order)))
    low, high = _corners(g, anchors)
    size, picture = g.Add(g.Sub(high, low), last_pixel), g.unsqueeze(g.Gather(im_shape, [1, 0], axis=1), 1)
    middle = g.Add(g.Mul(shift, size), g.Add(low, g.Mul(size, 0.5)))
    half = g.Mul(g.Mul(g.Exp(g.smaller(growth, math.log(1000 / 16))), size), 0.5)
    ends = g.Sub(middle, half), g.Sub(g.Add(middle, half), last_pixel)
    low, high = (g.Relu(g.smaller(each, g.Sub(picture, last_pixel))) for each in ends)
    boxes, size = g.concat([low, high], 2), g.Add(g.Sub(high, low), last_pixel)
    kept = g.at_least(g.reduce("ReduceMin", size, [2]), float(max(min_size, 1)))
    most = post_nms_top_n if post_nms_top_n > 0 else g.size(best, 1)
    if nms_thresh > 0 and (eta < 1 or pixel_offset):
        kept = _survivors(g, boxes, kept, most, _Overlap(nms_thresh, eta, last_pixel))
    elif nms_thresh > 0:
        ranks = g.Where(kept, g.cast(g.Sub(g.size(best, 1), g.positions(best, 1)), np.float32), 0)
        found = g.NonMaxSuppression(
            g.cast(boxes, np.float32), g.unsqueeze(ranks, 1), g.ints([most]), [float(nms_thresh)], [0.5]
        )
        found.dims = (None, 3)
        found = g.Gather(found, [0, 2], axis=1)
        kept = g.Greater(g.ScatterND(g.full_like(ranks, 0), found, g.GatherND(ranks, found)), 0)
    boxes, best = g.Where(g.unsqueeze(kept, 2), boxes, 0), g.Where(kept, best, 0)
    kept = g.Or(kept, g.And(g.unsqueeze(g.Equal(_count(g, kept, [1]), 0), 1), g.Equal(g.positions(best, 1), 0)))
    return [chosen(g, boxes, kept), g.unsqueeze(chosen(g, best, kept), 1), _count(g, kept, [1])]


_REGIONS = literal([[0, 0, 300, 400], [5, 5, 20, 30], [0, 0, 130, 120], [9, 9, 4, 4], [2, 2, 50, 40]])


@rule(
    "distribute_fpn_proposals",
    examples=[call(_REGIONS, literal([2, 3], "int32"), pixel_offset=offset) for offset in (True, False)],
)
def distribute_fpn_proposals(
    g: PaddleBuilder,
    rois: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> list[Value]:
    """Sort boxes into the levels of a pyramid by their size: the boxes of each, their counts, and the way back."""
    scale = g.Add(g.Div(g.Sqrt(_area(g, *_corners(g, rois), int(pixel_offset))), refer_scale), 1e-6)
    bounds = g.constant(2.0 ** (np.arange(min_level + 1, max_level + 1) - refer_level), rois.dtype)
    level = _count(g, g.at_least(g.unsqueeze(scale, 1), bounds), [1])
    masks, positions = [g.Equal(level, index) for index in range(max_level - min_level + 1)], g.arange(g.size(rois, 0))
    order = g.concat([chosen(g, positions, mask) for mask in masks], 0)
    restore = g.unsqueeze(g.cast(g.ScatterElements(positions, order, positions, axis=0), np.int32), 1)
    counts = [g.unsqueeze(_count(g, mask, None), 0) for mask in masks][: len(g.node.outputs) - len(masks) - 1]
    if rois_num is not None:
        images = g.Equal(g.unsqueeze(g.arange(g.size(rois_num, 0)), 1), owners(g, rois_num))
        counts = [_count(g, g.And(images, mask), [1]) for mask in masks]
    return [*(chosen(g, rois, mask) for mask in masks), *counts, restore]
