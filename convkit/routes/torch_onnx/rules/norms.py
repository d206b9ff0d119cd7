"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.promotion import widened, working
from convkit.routes.torch_onnx.rules import rule

_LAYER_NORM = [call(tensor(2, 3, 4), [4], tensor(4), tensor(4)), call(tensor(2, 3, 4), [3, 4])]


def _standardised(g: OnnxBuilder, x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value, Value]:
    """x with mean 0 and variance 1, and the mean and deviation that it had. onnxruntime fuses this very pattern."""
    x = widened(g, x)
    centre = g.reduce("ReduceMean", x, axes, keepdims=True)
    centred = g.Sub(x, centre)
    deviation = g.Sqrt(g.Add(g.reduce("ReduceMean", g.Pow(centred, 2.0), axes, keepdims=True), eps))
    return g.Div(centred, deviation), centre, deviation


def _affine(g: OnnxBuilder, y: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    """y·weight + bias, where `trailing` axes of y follow those that the two cover."""
    for op, operand in (("Mul", weight), ("Add", bias)):
        if operand is not None:
            y = g.op(op, y, g.unsqueeze(g.cast(operand, y.dtype), list(range(1, trailing + 1))))
    return y


@rule("aten.layer_norm.default", examples=_LAYER_NORM)
def layer_norm(
    g: OnnxBuilder,
    x: Value,
    shape: Sequence[Int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    """Shift and scale the last axes to mean 0 and variance 1, then apply a weight and a bias.

    Half precision is widened for the statistics, as torch does, because the squares overflow.
    """
    return _affine(g, _standardised(g, x, list(range(-len(shape), 0)), eps)[0], weight, bias)


@rule("aten.layer_norm.default", since=17, examples=_LAYER_NORM)
def layer_norm_node(
    g: OnnxBuilder,
    x: Value,
    shape: Sequence[Int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    """Shift and scale the last axes to mean 0 and variance 1. From opset 17 this is one node."""
    scale = g.full(shape, 1, x.dtype) if weight is None else g.cast(weight, x.dtype)
    return g.LayerNormalization(x, scale, bias and g.cast(bias, x.dtype), axis=-len(shape), epsilon=eps)


@rule("aten.native_layer_norm.default", examples=[call(tensor(2, 3, 4), [3, 4], None, tensor(3, 4), 1e-5)])
def native_layer_norm(
    g: OnnxBuilder, x: Value, shape: Sequence[Int], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    """A layer norm that also gives the mean and the inverse deviation that it used."""
    y, centre, deviation = _standardised(g, x, list(range(-len(shape), 0)), eps)
    return [_affine(g, y, weight, bias), centre, g.Reciprocal(deviation)]


@rule(
    "aten.batch_norm.default",
    examples=[
        call(tensor(2, 3, 4), tensor(3), tensor(3), tensor(3), tensor(3, low=0.5), False, 0.1, 1e-5, False),
        call(tensor(4, 3, 2), None, None, None, None, True, 0.1, 1e-5, False),
    ],
)
def batch_norm(
    g: OnnxBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    """Normalise each channel by stored statistics or, with `training`, by the batch's own.

    `momentum` only updates the stored statistics, which a converted model never does.
    """
    if training or mean is None or variance is None:
        return _affine(g, _standardised(g, x, [0, *range(2, x.rank)], eps)[0], weight, bias, x.rank - 2)
    weight, bias = weight or g.full_like(mean, 1), bias or g.full_like(mean, 0)
    return g.BatchNormalization(*working(g, x, weight, bias, mean, variance), epsilon=eps)


@rule(
    "aten._native_batch_norm_legit_no_training.default",
    examples=[call(tensor(2, 3, 4), tensor(3), tensor(3), tensor(3), tensor(3, low=0.5), 0.1, 1e-5)],
)
def stored_batch_norm(
    g: OnnxBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Value]:
    """Batch norm by stored statistics. The other two results serve the gradient, and are empty."""
    nothing = g.constant([], g.node.outputs[1].dtype)
    return [batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps, False), nothing, nothing]


@rule(
    "aten.native_batch_norm.default",
    examples=[call(tensor(4, 3, 2), tensor(3), None, None, None, True, 0.1, 1e-5)],
)
def native_batch_norm(
    g: OnnxBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Value]:
    """Batch norm that, in training, also gives the batch's mean and inverse deviation."""
    if not training:
        return stored_batch_norm(g, x, weight, bias, mean, variance, momentum, eps)
    y, centre, deviation = _standardised(g, x, [0, *range(2, x.rank)], eps)
    return [_affine(g, y, weight, bias, x.rank - 2), g.flatten(centre), g.flatten(g.Reciprocal(deviation))]


@rule(
    "aten.instance_norm.default",
    examples=[call(tensor(2, 3, 4), tensor(3), tensor(3), None, None, True, 0.1, 1e-5, False)],
)
def instance_norm(
    g: OnnxBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    """Normalise each channel of each sample by its own statistics. With stored ones it is a batch norm."""
    if not use_input_stats:
        return batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps, False)
    if x.dtype == np.float64:
        return _affine(g, _standardised(g, x, range(2, x.rank), eps)[0], weight, bias, x.rank - 2)
    channels = [g.size(x, 1)]
    weight, bias = weight or g.full(channels, 1, x.dtype), bias or g.full(channels, 0, x.dtype)
    return g.InstanceNormalization(*working(g, x, weight, bias), epsilon=eps)


@rule("aten.group_norm.default", examples=[call(tensor(2, 6, 4), 3, tensor(6), tensor(6)), call(tensor(2, 4), 1)])
def group_norm(
    g: OnnxBuilder,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    """Normalise groups of channels: an instance norm with each group folded into one channel.

    ONNX's own GroupNormalization scaled by group until opset 21, where torch scales by channel.
    """
    batch, *rest = g.sizes(x)
    folded = g.reshape(x, [batch, groups, g.div(g.mul(*rest), groups)])
    y = instance_norm(g, folded, None, None, None, None, True, 0, eps, False)
    return _affine(g, g.reshape_like(y, x), weight, bias, x.rank - 2)


@rule("aten.rms_norm.default", examples=[call(tensor(2, 3, 4), [4], tensor(4), 1e-6), call(tensor(2, 3, 4), [3, 4])])
def rms_norm(
    g: OnnxBuilder, x: Value, shape: Sequence[Int], weight: Value | None = None, eps: float | None = None
) -> Value:
    """Divide by the root of the mean square: a layer norm that does not centre. `eps` defaults to the float's."""
    x = widened(g, x)
    square = g.reduce("ReduceMean", g.Pow(x, 2.0), list(range(-len(shape), 0)), keepdims=True)
    return _affine(g, g.Div(x, g.Sqrt(g.Add(square, np.finfo(x.dtype).eps if eps is None else eps))), weight, None)
