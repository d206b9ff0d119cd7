"""Losses, as layers."""

from typing import Any

import paddle

from convkit.translate.runtime.losses import (
    _reduction,
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    cross_entropy,
    ctc_loss,
    gaussian_nll_loss,
    hinge_embedding_loss,
    huber_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    multilabel_soft_margin_loss,
    nll_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    soft_margin_loss,
    triplet_margin_loss,
)

SERVES = ("torch.nn",)


class MSELoss(paddle.nn.Layer):
    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        super().__init__()
        self.size_average, self.reduce, self.reduction = size_average, reduce, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return mse_loss(input, target, self.size_average, self.reduce, self.reduction)


class L1Loss(paddle.nn.Layer):
    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        super().__init__()
        self.size_average, self.reduce, self.reduction = size_average, reduce, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return l1_loss(input, target, self.size_average, self.reduce, self.reduction)


class SmoothL1Loss(paddle.nn.Layer):
    """A squared error up to `beta`, and the size of the error beyond.

    Paddle's layer of this name is the Huber loss, which is `beta` times as large.
    """

    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean", beta: Any = 1.0) -> None:
        super().__init__()
        self.size_average, self.reduce, self.reduction = size_average, reduce, reduction
        self.beta = beta

    def forward(self, input: Any, target: Any) -> Any:
        return smooth_l1_loss(input, target, self.size_average, self.reduce, self.reduction, self.beta)


class HuberLoss(paddle.nn.Layer):
    def __init__(self, reduction: str = "mean", delta: Any = 1.0) -> None:
        super().__init__()
        self.reduction, self.delta = reduction, delta

    def forward(self, input: Any, target: Any) -> Any:
        return huber_loss(input, target, self.reduction, self.delta)


class NLLLoss(paddle.nn.Layer):
    def __init__(
        self,
        weight: Any = None,
        size_average: Any = None,
        ignore_index: int = -100,
        reduce: Any = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.register_buffer("weight", None if weight is None else weight.detach())
        self.size_average, self.ignore_index, self.reduce = size_average, ignore_index, reduce
        self.reduction = reduction

    def forward(self, input: Any, target: Any) -> Any:
        return nll_loss(input, target, self.weight, self.size_average, self.ignore_index, self.reduce, self.reduction)


class CrossEntropyLoss(paddle.nn.Layer):
    """Minus the log softmax at the target class. Classes are on axis 1; in Paddle they are on the last."""

    def __init__(
        self,
        weight: Any = None,
        size_average: Any = None,
        ignore_index: int = -100,
        reduce: Any = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", None if weight is None else weight.detach())
        self.size_average, self.ignore_index, self.reduce = size_average, ignore_index, reduce
        self.reduction, self.label_smoothing = reduction, label_smoothing

    def forward(self, input: Any, target: Any) -> Any:
        return cross_entropy(
            input,
            target,
            self.weight,
            self.size_average,
            self.ignore_index,
            self.reduce,
            self.reduction,
            self.label_smoothing,
        )


class BCELoss(paddle.nn.Layer):
    def __init__(
        self, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.register_buffer("weight", None if weight is None else weight.detach())
        self.size_average, self.reduce, self.reduction = size_average, reduce, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return binary_cross_entropy(input, target, self.weight, self.size_average, self.reduce, self.reduction)


class BCEWithLogitsLoss(paddle.nn.Layer):
    def __init__(
        self,
        weight: Any = None,
        size_average: Any = None,
        reduce: Any = None,
        reduction: str = "mean",
        pos_weight: Any = None,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", None if weight is None else weight.detach())
        self.register_buffer("pos_weight", None if pos_weight is None else pos_weight.detach())
        self.size_average, self.reduce, self.reduction = size_average, reduce, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, self.size_average, self.reduce, self.reduction, self.pos_weight
        )


class KLDivLoss(paddle.nn.Layer):
    def __init__(
        self, size_average: Any = None, reduce: Any = None, reduction: str = "mean", log_target: bool = False
    ) -> None:
        super().__init__()
        self.size_average, self.reduce, self.reduction = size_average, reduce, reduction
        self.log_target = log_target

    def forward(self, input: Any, target: Any) -> Any:
        return kl_div(input, target, self.size_average, self.reduce, self.reduction, self.log_target)


class SoftMarginLoss(paddle.nn.Layer):
    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        super().__init__()
        self.size_average, self.reduce, self.reduction = size_average, reduce, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return soft_margin_loss(input, target, self.size_average, self.reduce, self.reduction)


class MarginRankingLoss(paddle.nn.Layer):
    def __init__(
        self, margin: float = 0.0, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.margin, self.size_average, self.reduce = margin, size_average, reduce
        self.reduction = reduction

    def forward(self, input1: Any, input2: Any, target: Any) -> Any:
        return margin_ranking_loss(input1, input2, target, self.margin, self.size_average, self.reduce, self.reduction)


class CosineEmbeddingLoss(paddle.nn.Layer):
    def __init__(
        self, margin: float = 0.0, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.margin, self.size_average, self.reduce = margin, size_average, reduce
        self.reduction = reduction

    def forward(self, input1: Any, input2: Any, target: Any) -> Any:
        return cosine_embedding_loss(
            input1, input2, target, self.margin, self.size_average, self.reduce, self.reduction
        )


class TripletMarginLoss(paddle.nn.Layer):
    def __init__(
        self,
        margin: float = 1.0,
        p: Any = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: Any = None,
        reduce: Any = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.margin, self.p, self.eps = margin, p, eps
        self.swap, self.size_average, self.reduce = swap, size_average, reduce
        self.reduction = reduction

    def forward(self, anchor: Any, positive: Any, negative: Any) -> Any:
        return triplet_margin_loss(
            anchor,
            positive,
            negative,
            self.margin,
            self.p,
            self.eps,
            self.swap,
            self.size_average,
            self.reduce,
            self.reduction,
        )


class HingeEmbeddingLoss(paddle.nn.Layer):
    def __init__(
        self, margin: float = 1.0, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.margin, self.size_average, self.reduce, self.reduction = margin, size_average, reduce, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return hinge_embedding_loss(input, target, self.margin, self.size_average, self.reduce, self.reduction)


class MultiLabelSoftMarginLoss(BCELoss):
    def forward(self, input: Any, target: Any) -> Any:
        return multilabel_soft_margin_loss(input, target, self.weight, self.size_average, self.reduce, self.reduction)


class PoissonNLLLoss(paddle.nn.Layer):
    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: Any = None,
        eps: float = 1e-8,
        reduce: Any = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.log_input, self.full, self.eps = log_input, full, eps
        self.reduction = _reduction(size_average, reduce, reduction)

    def forward(self, log_input: Any, target: Any) -> Any:
        return poisson_nll_loss(log_input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction)


class GaussianNLLLoss(paddle.nn.Layer):
    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__()
        self.full, self.eps, self.reduction = full, eps, reduction

    def forward(self, input: Any, target: Any, var: Any) -> Any:
        return gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class CTCLoss(paddle.nn.Layer):
    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__()
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def forward(self, log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any) -> Any:
        settings = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)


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
