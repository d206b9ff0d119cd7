"""Arithmetic on two broadcast operands."""

from __future__ import annotations

from typing import Any

from convkit.core.examples import call, indices, tensor
from convkit.core.graph import Value
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.routes.torch_onnx.promotion import as_result
from convkit.routes.torch_onnx.registry import rule

_A, _B = tensor(2, 3), tensor(3)


def _scaled(g: OnnxBuilder, x: Value, factor: Any) -> Value:
    return x if factor == 1 else g.Mul(x, g.cast(factor, x.dtype))


@rule(
    "aten.add.Tensor", "aten.add.Scalar", examples=[call(_A, _B), call(_A, _B, alpha=2), call(indices(3, below=5), 0.5)]
)
def add(g: OnnxBuilder, x: Value, y: Any, alpha: Any = 1) -> Value:
    """x + alpha·y. torch promotes mixed dtypes by itself; ONNX needs a Cast."""
    x, y = as_result(g, x, y)
    return g.Add(x, _scaled(g, y, alpha))


@rule("aten.sub.Tensor", "aten.sub.Scalar", examples=[call(_A, _B), call(_A, _B, alpha=2)])
def sub(g: OnnxBuilder, x: Value, y: Any, alpha: Any = 1) -> Value:
    """x - alpha·y."""
    x, y = as_result(g, x, y)
    return g.Sub(x, _scaled(g, y, alpha))


@rule("aten.rsub.Scalar", "aten.rsub.Tensor", examples=[call(_A, 1.0), call(_A, 1.0, 2)])
def rsub(g: OnnxBuilder, x: Value, y: Any, alpha: Any = 1) -> Value:
    """y - alpha·x, which is what Python calls for `1 - x`."""
    x, y = as_result(g, x, y)
    return g.Sub(y, _scaled(g, x, alpha))


@rule("aten.mul.Tensor", "aten.mul.Scalar", examples=[call(_A, _B), call(tensor(3, dtype="bool"), 2.5)])
def mul(g: OnnxBuilder, x: Value, y: Any) -> Value:
    """The product, element by element."""
    return g.Mul(*as_result(g, x, y))


@rule("aten.div.Tensor", "aten.div.Scalar", examples=[call(_A, tensor(3, low=1)), call(indices(4, below=9), 2)])
def div(g: OnnxBuilder, x: Value, y: Any) -> Value:
    """True division. Integers give floats in torch, while ONNX's Div would truncate them."""
    return g.Div(*as_result(g, x, y))


@rule(
    "aten.pow.Tensor_Scalar",
    "aten.pow.Tensor_Tensor",
    "aten.pow.Scalar",
    examples=[call(_A, 2), call(10000, _B).of("aten.pow.Scalar")],
)
def power(g: OnnxBuilder, x: Any, exponent: Any) -> Value:
    """x to a power."""
    return g.Pow(*as_result(g, x, exponent))


@rule("aten.minimum.default", "aten.min.other", examples=[call(_A, _B)])
def minimum(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """The smaller of two, element by element."""
    return g.Min(*as_result(g, x, y))


@rule("aten.maximum.default", "aten.max.other", examples=[call(_A, _B)])
def maximum(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """The larger of two, element by element."""
    return g.Max(*as_result(g, x, y))
