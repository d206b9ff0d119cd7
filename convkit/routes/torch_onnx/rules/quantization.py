"""Rounding to a grid of integers, as quantization-aware training does."""

from __future__ import annotations

import numpy as np

from convkit.formats.onnx import spec
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.rules import rule


def _has_kernels(g: OnnxBuilder) -> bool:
    """onnxruntime's lag behind the newest opset."""
    return spec.is_runnable("QuantizeLinear", g.opset, ())


@rule(
    "convkit.fake_quantize.default",
    examples=[
        call(tensor(2, 3), literal([0.01]), literal([128], "int32"), None, 0, 255),
        call(tensor(2, 3), literal([0.02]), literal([60], "int32"), None, 0, 127),
        call(tensor(2, 3), literal([0.01, 0.1]), literal([0, 0], "int32"), 0, -128, 127),
        call(tensor(2, 3), literal([0.001]), literal([0], "int32"), None, -1000, 1000),
    ],
)
def fake_quantize(g: OnnxBuilder, x: Value, scale: Value, zero: Value, axis: int | None, low: int, high: int) -> Value:
    """Round to the nearest of the values `(q - zero)·scale`, for whole `q` from `low` to `high`.

    That is QuantizeLinear and DequantizeLinear, kept apart from the layers on both sides. onnxruntime would fold
    them into integer kernels, which also round a layer's bias and its other operand. So the value is first rounded
    as torch does it, with the scale's inverse, and a stored matrix ends in a Sum of itself alone.
    """
    y = quantized(g, rounded(g, x, scale, axis), scale, zero, axis, low, high)
    return g.cast(g.Sum(y) if x.const is not None and x.rank == 2 else y, x.dtype)


def rounded(g: OnnxBuilder, x: Value, scale: Value, axis: int | None) -> Value:
    """ONNX divides by the scale, which breaks ties otherwise. The largest weight is always such a tie."""
    step = _aligned(g, scale, x, axis)
    return g.Mul(g.Round(g.Mul(g.cast(x, np.float32), g.Reciprocal(step))), step)


def quantized(g: OnnxBuilder, y: Value, scale: Value, zero: Value, axis: int | None, low: int, high: int) -> Value:
    """The two ops know only the whole range of a byte, so a narrower one is clipped, and a wider one written out."""
    dtype, step, offset = np.iinfo(np.int8 if low < 0 else np.uint8), *(_aligned(g, v, y, axis) for v in (scale, zero))
    if low < dtype.min or high > dtype.max or is_float(zero.dtype) or not _has_kernels(g):
        whole = g.Clip(g.Add(g.Round(g.Div(y, step)), offset), low, high)
        return g.Mul(g.Sub(whole, offset), step)
    if axis is not None and g.opset < 13:
        raise needs("a scale for each channel", 13)
    shape = [] if axis is None else [-1]
    grid = [g.reshape(each, shape) for each in (g.cast(scale, np.float32), g.cast(zero, dtype.dtype))]
    whole = g.QuantizeLinear(y, *grid, axis=axis)
    if (low, high) != (dtype.min, dtype.max):
        whole = (
            g.Clip(whole, low, high)
            if g.opset >= 12
            else g.cast(g.Clip(g.cast(whole, y.dtype), low, high), whole.dtype)
        )
    return g.DequantizeLinear(whole, *grid, axis=axis)


def _aligned(g: OnnxBuilder, value: Value, x: Value, axis: int | None) -> Value:
    shape = [] if axis is None else [-1 if each == axis else 1 for each in range(x.rank)]
    return g.reshape(g.cast(value, np.float32), shape)
