"""Losses, as functions."""

from typing import Any

import paddle
import paddle.nn.functional as F

from convkit.routes.torch_paddle.runtime.base import cast, category, promote
from convkit.routes.torch_paddle.runtime.elementwise import clamp, masked_fill, xlogy
from convkit.routes.torch_paddle.runtime.functional import log_softmax, pairwise_distance
from convkit.routes.torch_paddle.runtime.shapes import gather

SERVES = ("torch.nn.functional",)


def _reduction(size_average: Any, reduce: Any, reduction: Any) -> Any:
    """The two old switches win over `reduction` if either is given."""
    if size_average is None and reduce is None:
        if reduction not in ("none", "mean", "sum", "batchmean"):
            raise ValueError(f"{reduction} is not a valid value for reduction")
        return reduction
    return "none" if reduce is not None and not reduce else "mean" if size_average is None or size_average else "sum"


def _reduced(losses: Any, size_average: Any, reduce: Any, reduction: Any, count: Any = None) -> Any:
    reduction = _reduction(size_average, reduce, reduction)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean() if count is None else losses.sum() / count


def _error(input: Any, target: Any) -> Any:
    input, target = promote(input, target)
    return input - target


def mse_loss(
    input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean", weight: Any = None
) -> Any:
    """The third and fourth arguments are the old switches for `reduction`."""
    losses = paddle.square(_error(input, target))
    if weight is None:
        return _reduced(losses, size_average, reduce, reduction)
    return _reduced(losses * weight, size_average, reduce, reduction, weight.sum())


def l1_loss(input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> Any:
    return _reduced(paddle.abs(_error(input, target)), size_average, reduce, reduction)


def smooth_l1_loss(
    input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean", beta: Any = 1.0
) -> Any:
    """Paddle's function of this name is the Huber loss, which is `beta` times as large."""
    error = paddle.abs(_error(input, target))
    losses = paddle.where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta) if beta else error
    return _reduced(losses, size_average, reduce, reduction)


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: Any = 1.0) -> Any:
    return smooth_l1_loss(input, target, reduction=reduction, beta=delta) * delta


def _picked(scores: Any, target: Any, weight: Any, ignore_index: int) -> Any:
    """Minus the weighted score of each target, the weight that each has, and which are ignored."""
    axis, target = int(scores.ndim > 1), cast(target, "int64")
    target = target if axis else target.reshape([])
    ignored = target == ignore_index
    target = masked_fill(target, ignored, 0)
    weights = (~ignored).astype(scores.dtype)
    if weight is not None:
        weights = weights * weight[target.flatten()].reshape(target.shape)
    chosen = gather(scores, axis, target.unsqueeze(axis)).squeeze(axis)
    return masked_fill(-chosen, ignored, 0) * weights, weights, ignored


def nll_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
) -> Any:
    losses, weights, _ = _picked(input, target, weight, ignore_index)
    return _reduced(losses, size_average, reduce, reduction, weights.sum())


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """Classes are on axis 1; in Paddle they are on the last. A float target holds probabilities."""
    axis = int(input.ndim > 1)
    scores, classes = log_softmax(input, axis), input.shape[axis]
    weighted = scores if weight is None else scores * weight.reshape([-1] + [1] * (input.ndim - axis - 1))
    if category(target.dtype) == 2:
        weighted, target = promote(weighted, target * (1 - label_smoothing) + label_smoothing / classes)
        return _reduced(-(weighted * target).sum(axis), size_average, reduce, reduction)
    losses, weights, ignored = _picked(scores, target, weight, ignore_index)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * masked_fill(weighted.mean(axis), ignored, 0)
    return _reduced(losses, size_average, reduce, reduction, weights.sum())


def binary_cross_entropy(
    input: Any, target: Any, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> Any:
    """The logarithms stop at -100, so that a certain and wrong answer has a finite loss."""
    losses = F.binary_cross_entropy(input, cast(target, input.dtype).detach(), reduction="none")
    if not target.stop_gradient:  # Paddle's has no gradient for the target
        slope = (clamp(paddle.log1p(-input), -100) - clamp(paddle.log(input), -100)).detach()
        losses = losses + (target - target.detach()) * slope
    return _reduced(losses if weight is None else losses * weight, size_average, reduce, reduction)


def binary_cross_entropy_with_logits(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    pos_weight: Any = None,
) -> Any:
    """The fourth and fifth arguments are the old switches for `reduction`."""
    input, target = promote(input, target)
    emphasis = 1 if pos_weight is None else 1 + (cast(pos_weight, input.dtype) - 1) * target
    losses = (1 - target) * input - emphasis * F.log_sigmoid(input)
    return _reduced(losses if weight is None else losses * cast(weight, input.dtype), size_average, reduce, reduction)


def kl_div(
    input: Any,
    target: Any,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Any:
    input, target = promote(input, target)
    losses = paddle.exp(target) * (target - input) if log_target else xlogy(target, target) - target * input
    by_batch = _reduction(size_average, reduce, reduction) == "batchmean" and input.ndim
    return _reduced(losses, size_average, reduce, reduction, len(input) if by_batch else None)


def margin_ranking_loss(
    input1: Any,
    input2: Any,
    target: Any,
    margin: float = 0.0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Any:
    return _reduced(clamp(margin - cast(target, input1.dtype) * (input1 - input2), 0), size_average, reduce, reduction)


def soft_margin_loss(
    input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> Any:
    return _reduced(-F.log_sigmoid(input * cast(target, input.dtype)), size_average, reduce, reduction)


def cosine_embedding_loss(
    input1: Any,
    input2: Any,
    target: Any,
    margin: float = 0.0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Any:
    sizes = ((input1 * input1).sum(-1) + 1e-12) * ((input2 * input2).sum(-1) + 1e-12)
    cosine = (input1 * input2).sum(-1) / paddle.sqrt(sizes)
    return _reduced(paddle.where(target == 1, 1 - cosine, clamp(cosine - margin, 0)), size_average, reduce, reduction)


def triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: Any = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Any:
    apart = pairwise_distance(anchor, negative, p, eps)
    if swap:
        apart = paddle.minimum(apart, pairwise_distance(positive, negative, p, eps))
    losses = clamp(margin + pairwise_distance(anchor, positive, p, eps) - apart, 0)
    return _reduced(losses, size_average, reduce, reduction)
