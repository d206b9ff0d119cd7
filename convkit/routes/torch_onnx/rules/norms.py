"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.core.examples import call, tensor
from convkit.core.graph import Value
from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.routes.torch_onnx.promotion import as_result
from convkit.routes.torch_onnx.registry import rule

_LAYER_NORM = [call(tensor(2, 3, 4), [4], tensor(4), tensor(4)), call(tensor(2, 3, 4), [3, 4])]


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
    axes = list(range(-len(shape), 0))
    wide = g.cast(x, np.float32) if x.dtype.itemsize < 4 else x
    centred = g.Sub(wide, g.reduce("ReduceMean", wide, axes, keepdims=True))
    variance = g.reduce("ReduceMean", g.Pow(centred, 2.0), axes, keepdims=True)
    y = g.Div(centred, g.Sqrt(g.Add(variance, eps)))
    y = y if weight is None else g.Mul(y, g.cast(weight, y.dtype))
    return g.cast(y if bias is None else g.Add(y, g.cast(bias, y.dtype)), x.dtype)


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
        axes = [0, *range(2, x.rank)]
        centre = g.reduce("ReduceMean", x, axes, keepdims=True)
        mean, variance = g.squeeze(centre, axes), g.reduce("ReduceMean", g.Pow(g.Sub(x, centre), 2.0), axes)
    weight, bias = weight or g.full_like(mean, 1), bias or g.full_like(mean, 0)
    return g.BatchNormalization(x, *as_result(g, weight, bias, mean, variance), epsilon=eps)
