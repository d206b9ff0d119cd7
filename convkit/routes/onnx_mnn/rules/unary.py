"""Functions of one tensor, and activations."""

from __future__ import annotations

import math
from typing import Any

from convkit.formats.mnn.dtypes import FLOAT, INT_MAX
from convkit.formats.mnn.emitter import is_real
from convkit.formats.mnn.movement import axis_of, known
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.system.errors import Unsupported

X, INSIDE = tensor(2, 3), tensor(2, 3, low=0.1, high=0.9)
_PLAIN = "Sqrt Log Reciprocal Floor Ceil Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh Erf Sigmoid Tanh HardSwish"


@rule(
    *(f"onnx.{name}" for name in (*_PLAIN.split(), "Acosh", "Sign")),
    examples=[
        *(call(INSIDE).of(f"onnx.{name}") for name in _PLAIN.split()),
        call(tensor(3, low=1)).of("onnx.Acosh"),
        call(tensor(4, dtype="int32")).of("onnx.Sign"),
    ],
)
def function(g: Builder, x: Value) -> Value:
    """A function that MNN's UnaryOp computes as ONNX does. Its Sigmoid, Tanh and Sign give a number for NaN."""
    name = g.node.op.removeprefix("onnx.").upper()
    return g.unary(name, x) if is_real(x) or name == "SIGN" else g.cast(g.unary(name, g.cast(x, FLOAT)), x.dtype)


@rule("onnx.Neg", "onnx.Abs", examples=[call(X), call(literal([-128, 5], "int8")), call(X).of("onnx.Abs")])
def magnitude(g: Builder, x: Value) -> Value:
    """Negate, or drop the sign. MNN's own ABS turns NaN into 0, so floats take the larger of x and -x."""
    return g.wrapped(g.unary("NEG", x) if g.node.op == "onnx.Neg" else g.abs(x))


@rule("onnx.Exp", examples=[call(X), call(literal([-math.inf, -100, 88, 100]))])
def exp(g: Builder, x: Value) -> Value:
    """MNN's EXP stops at e^±87 and so reaches neither 0 nor infinity. The square of e^(x/2) reaches both."""
    return g.exp(x)


@rule("onnx.Round", examples=[call(literal([0.5, 1.5, 2.5, -2.5, 1.2]))])
def round_(g: Builder, x: Value) -> Value:
    """ONNX rounds halves to the even neighbour and MNN away from zero, so halves are treated apart."""
    return g.round(x)


@rule("onnx.Relu", examples=[call(X), call(literal([-math.inf, 1]))])
def relu(g: Builder, x: Value) -> Value:
    """max(0, x). MNN's own ReLU multiplies by a slope of 0, which makes NaN of -inf. A convolution absorbs this."""
    g.floored.add(y := g.maximum(0, x))
    return y


@rule("onnx.LeakyRelu", examples=[call(X, alpha=0.1)])
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    """Negative entries are scaled by `alpha`. This is MNN's ReLU with a slope."""
    return g.op("ReLU", x, slope=alpha)


@rule("onnx.PRelu", examples=[call(X, tensor(3))])
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    """A learned slope for negative entries. Before opset 7 it ran along the channels, and now it broadcasts."""
    if g.version < 7 and slope.rank == 1 and x.rank > 1:
        slope = g.along(slope, 1, x.rank)
    return g.add(g.maximum(0, x), g.mul(g.minimum(0, x), slope))


@rule("onnx.Elu", examples=[call(X, alpha=0.5)])
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """alpha · (e^x - 1) below zero, and x above."""
    return g.where(g.greater(0, x), g.mul(g.unary("EXPM1", x), alpha), x)


@rule("onnx.Selu", examples=[call(X)])
def selu(g: Builder, x: Value, *, alpha: float, gamma: float) -> Value:
    """An ELU, scaled so that activations keep their variance."""
    return g.mul(elu(g, x, alpha=alpha), gamma)


@rule("onnx.HardSigmoid", examples=[call(X, alpha=0.5)])
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """A line, clipped to between 0 and 1."""
    return g.clip(g.add(g.mul(x, alpha), beta), 0, 1)


@rule("onnx.Softplus", examples=[call(literal([-100, -1, 0, 1, 100]))])
def softplus(g: Builder, x: Value) -> Value:
    """log(1 + e^x), written so that it cannot overflow."""
    return g.add(g.maximum(0, x), g.unary("LOG1P", g.unary("EXP", g.unary("NEG", g.unary("ABS", x)))))


@rule("onnx.Gelu", examples=[call(X), call(X, approximate="tanh")])
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    """The exact GELU is MNN's GELU_STANDARD. Its plain GELU approximates even the tanh form, so that is spelled out."""
    if approximate == "none":
        return g.unary("GELU_STANDARD", x)
    inner = g.mul(x, g.add(g.mul(g.unary("SQUARE", x), 0.044715), 1), math.sqrt(2 / math.pi))
    return g.mul(x, g.add(g.unary("TANH", inner), 1), 0.5)


@rule(
    "onnx.Softmax",
    "onnx.LogSoftmax",
    "onnx.Hardmax",
    examples=[
        call(tensor(2, 3, 4), axis=1),
        call(tensor(2, 3, 4), axis=1, opset=11),
        call(X).of("onnx.LogSoftmax"),
        call(X, axis=0).of("onnx.Hardmax"),
    ],
)
def softmax(g: Builder, x: Value, *, axis: int) -> Value:
    """Normalise along `axis`. Before opset 13 that meant `axis` and every later axis together."""
    if g.version < 13 and axis != -1 and axis_of(x, axis) != x.rank - 1:
        rows = g.reshape(x, [g.mul(*g.sizes(x)[: axis_of(x, axis)]), -1])
        return g.reshape(softmax(g, rows, axis=-1), g.sizes(x))
    if g.node.op == "onnx.Softmax":
        return g.softmax(x, axis)
    top = g.reduce("MAXIMUM", x, [axis], keep=True)
    if g.node.op == "onnx.Hardmax":
        places = g.positions(x, axis)
        first = g.reduce("MINIMUM", g.where(g.at_least(x, top), places, INT_MAX), [axis], keep=True)
        return g.cast(g.equal(first, places), x.dtype)
    shifted = g.sub(x, top)
    return g.sub(shifted, g.unary("LOG", g.reduce("SUM", g.unary("EXP", shifted), [axis], keep=True)))


@rule("onnx.Identity", examples=[call(X)])
def identity(g: Builder, x: Value) -> Value:
    """Pass a value on. It leaves no node in the saved model."""
    return x


@rule("onnx.Dropout", examples=[call(X), call(X, 0.5, outputs=2)])
def dropout(
    g: Builder, x: Value, ratio: Any = None, training: Value | None = None, *, seed: Any = None, is_test: int = 1
) -> list[Value]:
    """At inference nothing is dropped, and the mask is all true."""
    if training is not None and known(g.scalar(training)) is not False and (ratio is None or known(ratio) != 0):
        raise Unsupported("it may be in training mode, where it is random", hint="export the model in eval mode")
    return [x, *(g.full(g.shape(x), 1, mask.dtype) for mask in g.node.outputs[1:])]
