"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule

_IMAGE, _FOUR, _SPREAD = tensor(2, 4, 3, 5), tensor(4), tensor(4, low=0.5, high=2)


def _standardised(g: PaddleBuilder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    wide = g.cast(x, np.float32) if x.dtype.itemsize < 4 else x
    centred = g.Sub(wide, g.reduce("ReduceMean", wide, axes, True))
    variance = g.reduce("ReduceMean", g.Pow(centred, 2.0), axes, True)
    return g.cast(g.Div(centred, g.Sqrt(g.Add(variance, epsilon))), x.dtype)


def _by_channel(g: PaddleBuilder, x: Value, scale: Value | None, bias: Value | None, axis: int = 1) -> Value:
    for op, vector in (("Mul", scale), ("Add", bias)):
        if vector is not None:
            x = g.op(op, x, g.along(g.cast(vector, x.dtype), axis, x.rank))
    return x


@rule(
    "batch_norm",
    examples=[
        call(_IMAGE, _FOUR, _SPREAD, _FOUR, _FOUR, epsilon=1e-3),
        call(tensor(2, 3, 5, 4), _FOUR, _SPREAD, _FOUR, _FOUR, data_format="NHWC"),
        call(tensor(3, 4), _FOUR, _SPREAD, _FOUR, _FOUR),
    ],
)
def batch_norm(
    g: PaddleBuilder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    is_test: bool,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Value:
    """Standardise each channel with stored statistics, or with the batch's own if exported in training mode."""
    x = g.channels_first(x, data_format)
    if use_global_stats or (is_test and not trainable_statistics):
        vectors = (scale or g.full_like(mean, 1), bias or g.full_like(mean, 0), mean, variance)
        result = g.cast(g.BatchNormalization(g.cast(x, mean.dtype), *vectors, epsilon=float(epsilon)), x.dtype)
    else:
        result = _by_channel(g, _standardised(g, x, [0, *range(2, x.rank)], epsilon), scale, bias)
    return g.channels_back(result, data_format)


@rule(
    "layer_norm",
    examples=[
        call(_IMAGE, tensor(5), tensor(5), begin_norm_axis=3),
        call(_IMAGE, tensor(15), None, begin_norm_axis=2),
        call(_IMAGE),
    ],
)
def layer_norm(
    g: PaddleBuilder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float, begin_norm_axis: int
) -> Value:
    """Standardise over all axes from `begin_norm_axis` on. Paddle stores the scale and bias flattened."""
    axes = list(range(begin_norm_axis % x.rank, x.rank))

    def shaped(vector: Value) -> Value:
        vector = g.cast(vector, x.dtype)
        return vector if len(axes) == 1 else g.reshape(vector, [g.size(x, axis) for axis in axes])

    if g.opset >= 17 and scale is not None:
        return g.LayerNormalization(x, shaped(scale), bias and shaped(bias), axis=axes[0], epsilon=float(epsilon))
    result = _standardised(g, x, axes, epsilon)
    result = result if scale is None else g.Mul(result, shaped(scale))
    return result if bias is None else g.Add(result, shaped(bias))


@rule(
    "group_norm",
    examples=[
        call(_IMAGE, _FOUR, _FOUR, groups=2),
        call(tensor(2, 3, 5, 4), _FOUR, _FOUR, groups=2, data_format="NHWC"),
    ],
)
def group_norm(
    g: PaddleBuilder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    groups: int,
    data_format: str,
) -> Value:
    """Standardise each group of channels in each sample, then scale and shift each channel."""
    x = g.channels_first(x, data_format)
    grouped = _standardised(g, g.Reshape(x, [0, groups, -1]), [2], epsilon)
    return g.channels_back(_by_channel(g, g.reshape(grouped, g.sizes(x)), scale, bias), data_format)


@rule("instance_norm", examples=[call(_IMAGE, _FOUR, _FOUR), call(tensor(2, 4, 6))])
def instance_norm(g: PaddleBuilder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float) -> Value:
    """Standardise each channel of each sample by itself."""
    if scale is not None and bias is not None and x.rank > 2 and x.dtype == np.float32:
        return g.InstanceNormalization(x, scale, bias, epsilon=float(epsilon))
    return _by_channel(g, _standardised(g, x, range(2, x.rank), epsilon), scale, bias)


@rule("affine_channel", examples=[call(_IMAGE, _FOUR, _FOUR, data_layout="NCHW")])
def affine_channel(g: PaddleBuilder, x: Value, scale: Value, bias: Value, *, data_layout: str) -> Value:
    """Scale and shift each channel: a batch norm that was frozen."""
    return _by_channel(g, x, scale, bias, 1 if data_layout == "NCHW" else -1)


@rule("norm", examples=[call(_IMAGE, axis=1, epsilon=1e-3)])
def l2_normalize(g: PaddleBuilder, x: Value, *, axis: int, epsilon: float) -> list[Value]:
    """Divide by the length along an axis. Epsilon goes under the root, which ONNX's LpNormalization lacks."""
    length = g.Sqrt(g.Add(g.reduce("ReduceSum", g.Mul(x, x), [axis], True), epsilon))
    return [g.Div(x, length), length]


@rule("lrn", examples=[call(tensor(1, 6, 2, 3), n=3, alpha=0.2)])
def lrn(g: PaddleBuilder, x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: str) -> Value:
    """Damp each channel by its neighbours, as AlexNet did. ONNX divides alpha by n, and Paddle does not."""
    damped = g.LRN(g.channels_first(x, data_format), size=n, bias=float(k), alpha=float(alpha * n), beta=float(beta))
    return g.channels_back(damped, data_format)
