"""Losses, as functions."""

import math
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F

from convkit.translate.runtime import pairwise_distance
from convkit.translate.runtime.base import cast, category, ntuple, promote, sizes_of
from convkit.translate.runtime.elementwise import clamp, masked_fill, xlogy
from convkit.translate.runtime.functional import log_softmax
from convkit.translate.runtime.indexing import gather
from convkit.translate.runtime.reductions import logsumexp
from convkit.translate.runtime.spatial import pad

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
    """The squared error. The third and fourth arguments are the old switches for `reduction`."""
    losses = paddle.square(_error(input, target))
    if weight is None:
        return _reduced(losses, size_average, reduce, reduction)
    return _reduced(losses * weight, size_average, reduce, reduction, weight.sum())


def l1_loss(input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> Any:
    """The size of the error. The third and fourth arguments are the old switches for `reduction`."""
    return _reduced(paddle.abs(_error(input, target)), size_average, reduce, reduction)


def smooth_l1_loss(
    input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean", beta: Any = 1.0
) -> Any:
    """A squared error up to `beta`, and the size of the error beyond.

    Paddle's function of this name is the Huber loss, which is `beta` times as large.
    """
    error = paddle.abs(_error(input, target))
    losses = paddle.where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta) if beta else error
    return _reduced(losses, size_average, reduce, reduction)


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: Any = 1.0) -> Any:
    """Half the squared error up to `delta`, and a straight line beyond."""
    return smooth_l1_loss(input, target, reduction=reduction, beta=delta) * delta


def _picked(scores: Any, target: Any, weight: Any, ignore_index: int) -> Any:
    """Minus the weighted score of each target, the weight that each has, and which are ignored."""
    axis, target = int(scores.ndim > 1), cast(target, "int64")
    target = target if axis else target.reshape([])
    ignored = target == ignore_index
    target = masked_fill(target, ignored, 0)
    weights = (~ignored).astype(scores.dtype)
    if weight is not None:
        weights = weights * weight[target.flatten()].reshape(sizes_of(target))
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
    """Minus the score of each target class. The mean is over the targets' weights, not over their count."""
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
    """Minus the log softmax at the target class.

    Classes are on axis 1; in Paddle they are on the last. A float target holds probabilities.
    """
    axis = int(input.ndim > 1)
    scores, classes = log_softmax(input, axis), sizes_of(input)[axis]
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
    """Minus the log likelihood of targets, given probabilities.

    The logarithms stop at -100, so that a certain and wrong answer has a finite loss.
    """
    losses = F.binary_cross_entropy(input, cast(target, input.dtype).detach(), reduction="none")
    if not target.stop_gradient:  # Paddle's has no gradient for the target
        slope = (paddle.log1p(-input).clip(-100) - paddle.log(input).clip(-100)).detach()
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
    """Minus the log likelihood of targets, given logits.

    The fourth and fifth arguments are the old switches for `reduction`.
    """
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
    """`target * (log(target) - input)`, for an `input` of log probabilities. `batchmean` divides by the batch."""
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
    """By how much the input that `target` favours fails to lead by `margin`."""
    return _reduced(clamp(margin - cast(target, input1.dtype) * (input1 - input2), 0), size_average, reduce, reduction)


def soft_margin_loss(
    input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> Any:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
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
    """One less the cosine where the target is 1, and its excess over `margin` where that is -1."""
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
    """By how much the negative fails to lie `margin` farther from the anchor than the positive."""
    apart = pairwise_distance(anchor, negative, p, eps)
    if swap:
        apart = paddle.minimum(apart, pairwise_distance(positive, negative, p, eps))
    losses = clamp(margin + pairwise_distance(anchor, positive, p, eps) - apart, 0)
    return _reduced(losses, size_average, reduce, reduction)


def hinge_embedding_loss(
    input: Any, target: Any, margin: float = 1.0, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> Any:
    """The distance itself where the target is 1, and what it lacks of `margin` where that is -1."""
    losses = masked_fill(clamp(margin - input, 0), target == 1, 0) + masked_fill(input, target == -1, 0)
    return _reduced(losses, size_average, reduce, reduction)


def multilabel_soft_margin_loss(
    input: Any, target: Any, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> Any:
    """The binary cross entropy of logits, averaged over the classes of each sample."""
    losses = binary_cross_entropy_with_logits(input, target, weight, reduction="none")
    return _reduced(losses.mean(-1), size_average, reduce, reduction)


def poisson_nll_loss(
    input: Any,
    target: Any,
    log_input: bool = True,
    full: bool = False,
    size_average: Any = None,
    eps: float = 1e-8,
    reduce: Any = None,
    reduction: str = "mean",
) -> Any:
    """Minus the log likelihood of counts. `full` adds Stirling's estimate of the term that is constant."""
    input, target = promote(input, target)
    losses = paddle.exp(input) - target * input if log_input else input - target * paddle.log(input + eps)
    if full:
        stirling = target * paddle.log(target) - target + 0.5 * paddle.log(2 * math.pi * target)
        losses = losses + masked_fill(stirling, target <= 1, 0)
    return _reduced(losses, size_average, reduce, reduction)


def gaussian_nll_loss(
    input: Any, target: Any, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Any:
    """Minus the log likelihood under a normal distribution. `eps` bounds the variance, and not its gradient."""
    var = var if paddle.is_tensor(var) else paddle.full_like(input, var)
    var = var.unsqueeze(-1) if var.ndim < input.ndim else var
    var = clamp(var.detach(), eps) + (var - var.detach())
    losses = 0.5 * (paddle.log(var) + (input - target) ** 2 / var + math.log(2 * math.pi) * full)
    return _reduced(losses, None, None, reduction)


def ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Any:
    """Minus the log probability of all alignments. It takes log probabilities; Paddle's takes logits."""
    single = log_probs.ndim == 2
    log_probs = log_probs.unsqueeze(1) if single else log_probs
    steps, sizes = ntuple(input_lengths, 1), ntuple(target_lengths, 1)
    given = targets.numpy()
    rows = given if given.ndim == 2 else np.split(given, np.cumsum(sizes))
    labels = np.full((len(sizes), 2 * max(sizes) + 1), blank)
    for row, size in enumerate(sizes):
        labels[row, 1 : 2 * size : 2] = rows[row][:size]
    earlier = np.pad(labels, [(0, 0), (2, 0)], constant_values=blank)[:, :-2]
    repeats, never = paddle.to_tensor(labels == earlier), -1e30  # -inf would make the gradient NaN
    scores = clamp(gather(log_probs, 2, paddle.to_tensor(labels).expand([len(log_probs), -1, -1])), never)
    paths = masked_fill(paddle.zeros_like(scores[0]), paddle.arange(sizes_of(labels)[1]) > 0, never)
    for step in range(max(steps)):
        moved, jumped = (pad(paths, [by, 0], value=never)[:, :-by] for by in (1, 2))
        ways = paddle.stack([paths, moved, masked_fill(jumped, repeats, never)])
        paths = paddle.where(paddle.to_tensor(steps).unsqueeze(1) > step, logsumexp(ways, 0) + scores[step], paths)
    ends = paddle.to_tensor([[2 * size, 2 * size + 1] for size in sizes])
    losses = -logsumexp(gather(pad(paths, [1, 0], value=never), 1, ends), 1)
    # torch's gradient is that of the logits, which adds the probabilities themselves.
    live = paddle.arange(len(log_probs)).unsqueeze(1) < paddle.to_tensor(steps)
    mass = masked_fill(paddle.exp(log_probs).sum(2), ~live, 0).sum(0)
    losses = masked_fill(losses + (mass - mass.detach()), losses > -never / 2, 0 if zero_infinity else math.inf)
    if reduction == "mean":
        losses = losses / clamp(paddle.to_tensor(sizes, losses.dtype), 1)
    return _reduced(losses.squeeze(0) if single else losses, None, None, reduction)


class _Loss(paddle.nn.Layer):
    """A base for losses of your own, which turns the two old switches into `reduction`."""

    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = _reduction(size_average, reduce, reduction)


class _WeightedLoss(_Loss):
    """A base for losses of your own, with the class weights as a buffer."""

    def __init__(
        self, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", None if weight is None else weight.detach())
