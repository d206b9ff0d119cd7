"""Activations with settings, and the softmax family."""

from __future__ import annotations

import math

from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_X, _WIDE = tensor(2, 3, 4), tensor(3, 8, low=-9, high=9)


@rule("relu6", examples=[call(_WIDE)])
def relu6(g: PaddleBuilder, x: Value, *, threshold: float = 6.0) -> Value:
    """ReLU that stops rising at 6."""
    return g.Clip(x, 0.0, float(threshold))


@rule("hardtanh", examples=[call(_WIDE, t_min=-1.0, t_max=3.0)])
def hardtanh(g: PaddleBuilder, x: Value, *, t_min: float, t_max: float) -> Value:
    """Clip to a fixed range. The legacy format calls it a bounded ReLU."""
    return g.Clip(x, float(t_min), float(t_max))


@rule("hardsigmoid", examples=[call(_WIDE), call(_WIDE, slope=1 / 6, offset=0.4)])
def hardsigmoid(g: PaddleBuilder, x: Value, *, slope: float, offset: float) -> Value:
    """slope · x + offset, clipped to [0, 1]. The op's default slope is 0.2, and the layer's is 1/6."""
    return g.HardSigmoid(x, alpha=float(slope), beta=float(offset))


@rule("hardswish", examples=[call(_WIDE)])
def hardswish(g: PaddleBuilder, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Value:
    """x · clip(x + 3, 0, 6) / 6: MobileNetV3's cheap swish. ONNX has it as one op from opset 14."""
    if (threshold, scale, offset) != (6, 6, 3):
        return g.Div(g.Mul(x, g.Clip(g.Add(x, offset), 0.0, float(threshold))), scale)
    return g.HardSwish(x) if g.opset >= 14 else g.Mul(x, g.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@rule("swish", examples=[call(_WIDE)])
def swish(g: PaddleBuilder, x: Value, *, beta: float = 1.0) -> Value:
    """x times the sigmoid of beta · x."""
    return g.Mul(x, g.Sigmoid(x if beta == 1 else g.Mul(x, beta)))


@rule("leaky_relu", examples=[call(_X), call(_X, negative_slope=0.3)])
def leaky_relu(g: PaddleBuilder, x: Value, *, negative_slope: float) -> Value:
    """Scale the negative elements. The defaults differ, 0.02 against ONNX's 0.01, so it is always written."""
    return g.LeakyRelu(x, alpha=float(negative_slope))


@rule("elu", examples=[call(_X, alpha=0.7)])
def elu(g: PaddleBuilder, x: Value, *, alpha: float) -> Value:
    """x where positive, else alpha · (exp(x) − 1)."""
    return g.Elu(x, alpha=float(alpha))


@rule("celu", examples=[call(_X, alpha=0.7)])
def celu(g: PaddleBuilder, x: Value, *, alpha: float) -> Value:
    """An ELU whose slope is continuous at zero: alpha · (exp(x / alpha) − 1) on the negative side."""
    return g.Celu(x, alpha=float(alpha))


@rule("selu", examples=[call(_X), call(_X, scale=1.5, alpha=2.0)])
def selu(g: PaddleBuilder, x: Value, *, scale: float, alpha: float) -> Value:
    """A scaled ELU. ONNX calls the scale gamma."""
    return g.Selu(x, alpha=float(alpha), gamma=float(scale))


@rule("gelu", examples=[call(_X), call(_X, approximate=True)])
def gelu(g: PaddleBuilder, x: Value, *, approximate: bool) -> Value:
    """x times the normal distribution's CDF, exactly with erf or approximately with tanh."""
    if g.opset >= 20:
        return g.Gelu(x, approximate="tanh" if approximate else "none")
    if approximate:
        curve = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        curve = g.Erf(g.Div(x, math.sqrt(2)))
    return g.Mul(g.Mul(x, g.Add(curve, 1)), 0.5)


def _softplus(g: PaddleBuilder, x: Value, threshold: float) -> Value:
    # Above 20, softplus(x) and x are the same number in float32.
    return g.Softplus(x) if threshold >= 20 else g.Where(g.Greater(x, threshold), x, g.Softplus(x))


@rule("softplus", examples=[call(_WIDE), call(_WIDE, beta=2.0, threshold=1.0)])
def softplus(g: PaddleBuilder, x: Value, *, beta: float, threshold: float) -> Value:
    """log(1 + exp(beta · x)) / beta, and x itself once beta · x passes `threshold`. ONNX has neither setting."""
    return _softplus(g, x, threshold) if beta == 1 else g.Div(_softplus(g, g.Mul(x, beta), threshold), beta)


@rule("mish", examples=[call(_WIDE), call(_WIDE, **{"lambda": 1.0})])
def mish(g: PaddleBuilder, x: Value, *, lambda_: float) -> Value:
    """x · tanh(softplus(x)), where softplus turns linear above `lambda`."""
    return g.Mul(x, g.Tanh(_softplus(g, x, lambda_)))


@rule("stanh", examples=[call(_X)])
def stanh(g: PaddleBuilder, x: Value, *, scale_a: float, scale_b: float) -> Value:
    """scale_b · tanh(scale_a · x)."""
    return g.Mul(g.Tanh(g.Mul(x, scale_a)), scale_b)


@rule("hardshrink", examples=[call(_X), call(literal([-1, -0.5, 0, 1, 1.5]), threshold=1.0)])
def hardshrink(g: PaddleBuilder, x: Value, *, threshold: float) -> Value:
    """Zero the elements nearer to zero than `threshold`. Paddle keeps one right on it, and ONNX's Shrink does not."""
    return g.Where(g.Less(g.Abs(x), threshold), 0, x)


@rule("softshrink", examples=[call(_X, threshold=0.8)])
def softshrink(g: PaddleBuilder, x: Value, *, threshold: float) -> Value:
    """Move every element towards zero by `threshold`, and stop there."""
    return g.Shrink(x, lambd=float(threshold), bias=float(threshold))


@rule("thresholded_relu", examples=[call(_X), call(_X, threshold=0.5, value=-3.0)])
def thresholded_relu(g: PaddleBuilder, x: Value, *, threshold: float, value: float) -> Value:
    """x above `threshold`, else `value`."""
    return g.Where(g.Greater(x, threshold), x, value)


@rule(
    "prelu",
    examples=[
        call(_X, tensor(1)),
        call(_X, tensor(3), mode="channel"),
        call(tensor(2, 3, 3, 4), tensor(4), mode="channel", data_format="NHWC"),
        call(_X, tensor(1, 3, 4), mode="element"),
    ],
)
def prelu(g: PaddleBuilder, x: Value, alpha: Value, *, data_format: str, mode: str) -> Value:
    """A leaky ReLU with learned slopes. ONNX broadcasts them from the right, so a channel's need new axes."""
    if mode == "channel":
        alpha = g.along(alpha, -1 if data_format.endswith("C") else 1, x.rank)
    return g.PRelu(x, g.scalar(alpha, x.dtype) if mode == "all" else alpha)


@rule("rrelu", examples=[call(_X, is_test=True)])
def rrelu(g: PaddleBuilder, x: Value, *, lower: float, upper: float, is_test: bool) -> Value:
    """A leaky ReLU whose slope is random in training, and the middle of its range in inference."""
    if not is_test:
        raise Unsupported("it was exported in training mode", hint="call layer.eval() before exporting")
    return g.LeakyRelu(x, alpha=(lower + upper) / 2)


@rule("logit", examples=[call(tensor(9, low=0, high=1), eps=0.2)])
def logit(g: PaddleBuilder, x: Value, *, eps: float) -> Value:
    """The inverse of the sigmoid, after x is kept `eps` away from 0 and 1."""
    x = g.Clip(x, float(eps), 1.0 - eps) if eps else x
    return g.Log(g.Div(x, g.Sub(1, x)))


@rule("maxout", examples=[call(tensor(2, 6, 2, 3), groups=2)])
def maxout(g: PaddleBuilder, x: Value, *, groups: int, axis: int) -> Value:
    """The largest of each run of `groups` channels."""
    sizes, axis = g.sizes(x), axis % x.rank
    runs = g.reshape(x, [*sizes[:axis], g.div(sizes[axis], groups), groups, *sizes[axis + 1 :]])
    return g.reduce("ReduceMax", runs, [axis + 1])


@rule("softmax", examples=[call(_X), call(_X, axis=1)])
def softmax(g: PaddleBuilder, x: Value, *, axis: int) -> Value:
    """Exponentials that sum to 1 along one axis. Before opset 13 that axis is moved to the end first."""
    return g.softmax(x, axis) if x.rank else g.full_like(x, 1)


@rule("log_softmax", examples=[call(_X), call(_X, axis=0)])
def log_softmax(g: PaddleBuilder, x: Value, *, axis: int) -> Value:
    """The logarithm of softmax. Paddle counts no entry as more than 64 below the largest; ONNX has no such floor."""
    if not x.rank:
        return g.full_like(x, 0)
    shifted = g.Sub(x, g.reduce("ReduceMax", x, [axis], True))
    return g.softmax(g.Clip(shifted, -64.0, 0.0), axis, "LogSoftmax")
