"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
from typing import Any

from convkit.core.examples import call, tensor
from convkit.core.graph import Value, is_float
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.routes.torch_onnx.promotion import as_result
from convkit.routes.torch_onnx.registry import rule

# op: the ONNX op, what it computes, and a range in which it is defined
_TWINS = {
    "abs": ("Abs", "The absolute value.", -2, 2),
    "neg": ("Neg", "The negative.", -2, 2),
    "exp": ("Exp", "e to the power of x.", -2, 2),
    "log": ("Log", "The natural logarithm.", 0.1, 3),
    "sqrt": ("Sqrt", "The square root.", 0, 3),
    "reciprocal": ("Reciprocal", "One over x.", 0.5, 3),
    "sin": ("Sin", "The sine, of radians.", -3, 3),
    "cos": ("Cos", "The cosine, of radians.", -3, 3),
    "tanh": ("Tanh", "The hyperbolic tangent, which squashes x into (-1, 1).", -2, 2),
    "erf": ("Erf", "The Gaussian error function.", -2, 2),
    "sigmoid": ("Sigmoid", "1 / (1 + exp(-x)), which squashes x into (0, 1).", -2, 2),
    "relu": ("Relu", "x where it is positive, else zero.", -2, 2),
}


def _twin(name: str, op: str, meaning: str, low: float, high: float) -> None:
    def twin(g: OnnxBuilder, x: Value) -> Value:
        return g.op(op, *as_result(g, x))

    twin.__name__ = name
    twin.__doc__ = f"{meaning}\n\nONNX's {op} is the same, but keeps its input's dtype, so an integer is cast first."
    rule(f"aten.{name}.default", examples=[call(tensor(2, 3, low=low, high=high))])(twin)


for _name, _row in _TWINS.items():
    _twin(_name, *_row)


@rule("aten.rsqrt.default", examples=[call(tensor(2, 3, low=0.1))])
def rsqrt(g: OnnxBuilder, x: Value) -> Value:
    """One over the square root."""
    return g.Reciprocal(g.Sqrt(*as_result(g, x)))


@rule("aten.silu.default", examples=[call(tensor(2, 3))])
def silu(g: OnnxBuilder, x: Value) -> Value:
    """x times its own sigmoid."""
    return g.Mul(x, g.Sigmoid(x))


_GELU = [call(tensor(2, 3)), call(tensor(2, 3), approximate="tanh")]


@rule("aten.gelu.default", examples=_GELU)
def gelu(g: OnnxBuilder, x: Value, *, approximate: str = "none") -> Value:
    """x times the chance that a standard normal is below x.

    The tanh form differs from the exact one by up to 5e-4, so each is written out as asked.
    """
    if approximate == "tanh":
        inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
        return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


@rule("aten.gelu.default", since=20, examples=_GELU)
def gelu_node(g: OnnxBuilder, x: Value, *, approximate: str = "none") -> Value:
    """x times the chance that a standard normal is below x. From opset 20 this is one node."""
    return g.Gelu(x, approximate=approximate)


@rule("aten.clamp.default", examples=[call(tensor(2, 3), -1, 1), call(tensor(2, 3), None, 0.5)])
def clamp(g: OnnxBuilder, x: Value, low: Any = None, high: Any = None) -> Value:
    """Limit x to a range; either end may be open."""
    bounds = [None if bound is None else g.cast(bound, g.result.dtype) for bound in (low, high)]
    if is_float(g.result.dtype):  # Clip's own default is the largest finite number, which would cut inf
        bounds = [b or g.cast(end, g.result.dtype) for b, end in zip(bounds, (-math.inf, math.inf), strict=True)]
    return g.Clip(*as_result(g, x), *bounds)
