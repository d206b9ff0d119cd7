"""Losses. Paddle reduces most of them with an op of its own afterwards."""

from __future__ import annotations

from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.routes.paddle_onnx.rules.activations import log_softmax

_SCORES, _CLASSES = tensor(4, 5), literal([1, 4, 2, 0], "int64")


@rule(
    "cross_entropy_with_softmax",
    examples=[
        call(tensor(4, 5), literal([[1], [4], [2], [0]], "int64"), ignore_index=2),
        call(tensor(2, 3, 4), tensor(2, 3, 4, low=0, high=1), soft_label=True, axis=1),
    ],
)
def cross_entropy_with_softmax(
    g: PaddleBuilder, x: Value, label: Value, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> list[Value]:
    """The softmax of the logits, and the loss against labels that are class numbers or distributions."""
    logs = log_softmax(g, x, axis=axis) if use_softmax else g.Log(x)
    if soft_label:
        return [g.Exp(logs), g.Neg(g.reduce("ReduceSum", g.Mul(logs, label), [axis], True))]
    ignored = g.Equal(label, ignore_index)
    picked = g.GatherElements(logs, g.Where(ignored, 0, label), axis=axis)
    return [g.Exp(logs), g.Where(ignored, 0, g.Neg(picked))]


@rule(
    "nll_loss",
    examples=[
        call(_SCORES, _CLASSES),
        call(_SCORES, _CLASSES, tensor(5, low=1, high=2), ignore_index=2),
        call(_SCORES, literal([-100] * 4, "int64")),
        call(_SCORES, _CLASSES, reduction="sum"),
        call(tensor(1, 3, 1, 2), literal([[[2, 0]]], "int64"), tensor(3, low=1, high=2), reduction="none"),
    ],
)
def nll_loss(
    g: PaddleBuilder, x: Value, label: Value, weight: Value | None = None, *, ignore_index: int, reduction: str
) -> list[Value]:
    """Minus the weighted score of each label's class, and the sum of those weights. The mean of no labels is 0."""
    ignored = g.Equal(label, ignore_index)
    label = g.Where(ignored, 0, label)
    picked = g.squeeze(g.GatherElements(x, g.unsqueeze(label, 1), axis=1), 1)
    weights = g.Where(ignored, 0, g.full_like(picked, 1) if weight is None else g.Gather(weight, label))
    losses, total = g.Where(ignored, 0, g.Neg(g.Mul(picked, weights))), g.reduce("ReduceSum", weights, None)
    if reduction == "none":
        return [losses, g.full_like(total, 0)]
    summed = g.reduce("ReduceSum", losses, None)
    return [summed if reduction == "sum" else g.Div(summed, g.Where(g.Equal(total, 0), 1, total)), total]


@rule("huber_loss", examples=[call(_SCORES, tensor(4, 5, low=-3, high=3), delta=0.8)])
def huber_loss(g: PaddleBuilder, x: Value, label: Value, *, delta: float) -> list[Value]:
    """Half the squared error up to `delta`, and a straight line beyond. The error is the second result."""
    error = g.Sub(label, x)
    size = g.Abs(error)
    near = g.smaller(size, delta)
    return [g.Mul(near, g.Sub(size, g.Mul(near, 0.5))), error]


@rule("bce_loss", examples=[call(literal([[0.0, 0.3, 1.0], [1.0, 0.9, 0.0]]), tensor(2, 3, low=0, high=1))])
def bce_loss(g: PaddleBuilder, x: Value, label: Value) -> Value:
    """Minus the log likelihood of labels, given probabilities. The logarithms stop at -100."""
    hit, miss = (g.larger(g.Log(chance), -100.0) for chance in (x, g.Sub(1, x)))
    return g.Sub(g.Mul(g.Sub(label, 1), miss), g.Mul(label, hit))
