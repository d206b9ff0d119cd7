"""The nonlinearities between a network's layers."""

from __future__ import annotations

import math
from typing import Any

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.promotion import as_result, widened
from convkit.routes.torch_onnx.rules import formulas, rule
from convkit.system.errors import Unsupported

_X = tensor(2, 3, low=-4, high=4)


@rule("aten.relu.default", examples=[call(_X), call(indices(4, low=-3, below=3))])
def relu(g: OnnxBuilder, x: Value) -> Value:
    """x where it is positive, else zero."""
    return g.Relu(x) if is_float(x.dtype) else g.most(x, 0)


@rule("aten.silu.default", examples=[call(_X)])
def silu(g: OnnxBuilder, x: Value) -> Value:
    """x times its own sigmoid."""
    return g.Mul(x, g.Sigmoid(x))


_GELU = [call(_X), call(_X, approximate="tanh")]


@rule("aten.gelu.default", examples=_GELU)
def gelu(g: OnnxBuilder, x: Value, *, approximate: str = "none") -> Value:
    """x times the chance that a standard normal is below x.

    The tanh form differs from the exact one by up to 5e-4, so each is written out as asked.
    """
    x = widened(g, x)
    if approximate == "tanh":
        inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
        return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


@rule("aten.gelu.default", since=20, examples=_GELU)
def gelu_node(g: OnnxBuilder, x: Value, *, approximate: str = "none") -> Value:
    """x times the chance that a standard normal is below x. From opset 20 this is one node."""
    return g.Gelu(widened(g, x), approximate=approximate)


@rule(
    "aten.clamp.default",
    "aten.clamp.Tensor",
    "aten.clip.default",
    "aten.clamp_min.default",
    "aten.clamp_min.Tensor",
    examples=[call(_X, -1, 1), call(_X, None, 0.5), call(_X, tensor(3), tensor(2, 1)).of("aten.clamp.Tensor")],
)
def clamp(g: OnnxBuilder, x: Value, low: Any = None, high: Any = None) -> Value:
    """Limit x to a range; either end may be open. If the ends cross, the upper one wins.

    Clip takes single numbers and passes over NaN in them, so other bounds go through Max and Min.
    """
    (x,) = as_result(g, x)
    floats = is_float(x.dtype)
    if floats and not any(isinstance(end, Value) or end != end for end in (low, high)):
        # Clip's own default is the largest finite number, which would cut inf.
        high = math.inf if high is None else high
        return g.Clip(x, *as_result(g, -math.inf if low is None else min(low, high), high))
    for bound, limit in ((low, g.Max if floats else g.most), (high, g.Min if floats else g.least)):
        x = x if bound is None else limit(x, g.cast(bound, x.dtype))
    return x


@rule("aten.clamp_max.default", "aten.clamp_max.Tensor", examples=[call(_X, 0.5)])
def clamp_max(g: OnnxBuilder, x: Value, high: Any) -> Value:
    """Limit x from above."""
    return clamp(g, x, None, high)


@rule("aten.hardtanh.default", examples=[call(_X), call(_X, 0.0, 2.0)])
def hardtanh(g: OnnxBuilder, x: Value, low: Any = -1, high: Any = 1) -> Value:
    """A clamp, by default to [-1, 1]."""
    return clamp(g, x, low, high)


@rule("aten.relu6.default", examples=[call(tensor(2, 3, high=9))])
def relu6(g: OnnxBuilder, x: Value) -> Value:
    """A clamp to [0, 6]."""
    return clamp(g, x, 0, 6)


@rule("aten.leaky_relu.default", examples=[call(_X), call(_X, 0.2)])
def leaky_relu(g: OnnxBuilder, x: Value, slope: float = 0.01) -> Value:
    """x where it is positive, else slope·x."""
    return g.LeakyRelu(x, alpha=slope)


@rule("aten.rrelu.default", examples=[call(_X, 0.1, 0.3)])
def rrelu(
    g: OnnxBuilder, x: Value, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, generator: Any = None
) -> Value:
    """A leaky ReLU whose slope is random in training, and the middle of its range otherwise."""
    if training:
        raise Unsupported("the slope is drawn at random in training", hint="pass training=False")
    return g.LeakyRelu(x, alpha=(low + high) / 2)


@rule("aten.prelu.default", examples=[call(tensor(2, 3, 4), tensor(3)), call(_X, tensor(1))])
def prelu(g: OnnxBuilder, x: Value, slope: Value) -> Value:
    """A leaky ReLU with a learned slope for each channel. ONNX broadcasts it from the last axis."""
    return g.PRelu(x, g.reshape(slope, [-1] + [1] * (x.rank - 2) if x.rank else []))


@rule("aten.elu.default", examples=[call(_X), call(_X, 0.5, 2.0, 1.5)])
def elu(g: OnnxBuilder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    """x where it is positive, else alpha·(exp(input_scale·x) - 1); all times `scale`."""
    x = widened(g, x)
    if input_scale == 1:
        return formulas.scaled(g, g.Elu(x, alpha=alpha), scale)
    below = g.Mul(formulas.expm1(g, g.Mul(x, input_scale)), alpha)
    return formulas.scaled(g, g.Where(g.Greater(x, 0), x, below), scale)


@rule("aten.celu.default", examples=[call(_X, 2.0)])
def celu(g: OnnxBuilder, x: Value, alpha: float = 1) -> Value:
    """An ELU whose slope is continuous at zero for every alpha."""
    return elu(g, x, alpha, 1, 1 / alpha)


@rule("aten.selu.default", examples=[call(_X)])
def selu(g: OnnxBuilder, x: Value) -> Value:
    """An ELU with the two constants that keep activations normalised. Both sides use the same."""
    return g.Selu(x)


@rule("aten.hardsigmoid.default", examples=[call(_X)])
def hardsigmoid(g: OnnxBuilder, x: Value) -> Value:
    """x/6 + 1/2, clamped to [0, 1]. ONNX's default slope is 1/5."""
    return g.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rule("aten.hardswish.default", examples=[call(_X)])
def hardswish(g: OnnxBuilder, x: Value) -> Value:
    """x times its own hard sigmoid."""
    x = widened(g, x)
    return g.Mul(x, hardsigmoid(g, x))


@rule("aten.softplus.default", examples=[call(_X), call(_X, 2.0, 1.0)])
def softplus(g: OnnxBuilder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    """log(1 + exp(beta·x)) / beta. torch switches to plain x once beta·x passes `threshold`."""
    x = widened(g, x)
    steep = formulas.scaled(g, x, beta)
    smooth = g.Softplus(steep) if x.dtype.itemsize == 4 else formulas.log_add_exp(g, steep, g.cast(0, x.dtype))
    return g.Where(g.Greater(steep, threshold), x, formulas.scaled(g, smooth, 1 / beta))


@rule("aten.mish.default", examples=[call(_X)])
def mish(g: OnnxBuilder, x: Value) -> Value:
    """x·tanh(softplus(x))."""
    x = widened(g, x)
    return g.Mul(x, g.Tanh(g.Softplus(x)))


@rule("aten.log_sigmoid.default", examples=[call(literal([-200, -1, 0, 30]))])
def log_sigmoid(g: OnnxBuilder, x: Value) -> Value:
    """log(sigmoid(x)), written as -softplus(-x), because the sigmoid of a very negative x is 0."""
    return g.Neg(softplus(g, g.Neg(x)))


@rule("aten.threshold.default", examples=[call(_X, 0.5, 9.0)])
def threshold(g: OnnxBuilder, x: Value, limit: Any, fill: Any) -> Value:
    """`fill` wherever x is at most `limit`."""
    limit, fill = as_result(g, limit, fill)
    return g.Where(g.at_least(limit, x), fill, x)


@rule("aten.hardshrink.default", examples=[call(_X, 1.0)])
def hardshrink(g: OnnxBuilder, x: Value, width: float = 0.5) -> Value:
    """Zero within `width` of zero, else x."""
    return g.Where(g.at_least(width, g.Abs(x)), 0, x)


@rule("aten.softshrink.default", examples=[call(_X, 1.0)])
def softshrink(g: OnnxBuilder, x: Value, width: float = 0.5) -> Value:
    """x moved towards zero by `width`, and no further than zero."""
    return g.Sub(x, clamp(g, x, -width, width))


@rule("aten.glu.default", examples=[call(tensor(2, 3, 4), -1)])
def glu(g: OnnxBuilder, x: Value, axis: int = -1) -> Value:
    """The first half of an axis, gated by the sigmoid of the second half."""
    values, gates = g.Split(widened(g, x), axis=axis, outputs=2)
    return g.Mul(values, g.Sigmoid(gates))


def _normalised(g: OnnxBuilder, op: str, x: Value, axis: int) -> Value:
    (x,) = as_result(g, x)
    return g.softmax(x, axis, op) if x.rank else g.squeeze(g.softmax(g.unsqueeze(x, 0), 0, op), 0)


_SCORES = [call(tensor(2, 3, 4), -1), call(tensor(2, 3, 4), 1)]


@rule("aten.softmax.int", "aten._softmax.default", examples=_SCORES)
def softmax(g: OnnxBuilder, x: Value, axis: int, dtype: Any = None) -> Value:
    """exp(x), scaled to sum to 1 along one axis.

    Before opset 13, ONNX's Softmax covers that axis and all later ones, so the axis is moved last.
    """
    return _normalised(g, "Softmax", x, axis)


@rule("aten.log_softmax.int", "aten._log_softmax.default", examples=_SCORES)
def log_softmax(g: OnnxBuilder, x: Value, axis: int, dtype: Any = None) -> Value:
    """The logarithm of the softmax, in one step, so that small chances do not become -inf."""
    return _normalised(g, "LogSoftmax", x, axis)


@rule("aten._safe_softmax.default", examples=[call(literal([[1, -math.inf], [-math.inf, -math.inf]]), 1)])
def safe_softmax(g: OnnxBuilder, x: Value, axis: int, dtype: Any = None) -> Value:
    """A softmax that gives zeros, not NaN, for a row that is all -inf."""
    alive = formulas.any_of(g, g.Not(g.Equal(*as_result(g, x, -math.inf))), [axis], keepdims=True)
    return g.Where(alive, softmax(g, x, axis), 0)
