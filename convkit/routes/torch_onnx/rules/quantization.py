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
        call(tensor(2, 3), literal([0.01]), literal([128], "int32"), None, 0, 255, False),
        call(tensor(2, 3), literal([0.02]), literal([60], "int32"), None, 0, 127, False),
        call(tensor(2, 3), literal([0.01, 0.1]), literal([0, 0], "int32"), 0, -128, 127, True),
        call(tensor(2, 3), literal([0.001]), literal([0], "int32"), None, -1000, 1000, False),
    ],
)
def fake_quantize(
    g: OnnxBuilder, x: Value, scale: Value, zero: Value, axis: int | None, low: int, high: int, exact: bool
) -> Value:
    """Round to the nearest of the values `(q - zero)·scale`, for whole `q` from `low` to `high`.

    That is QuantizeLinear and DequantizeLinear, which a runtime can fold into integer kernels. They know
    only the whole range of a byte, so a narrower one is clipped first, and a wider one is written out.
    With `exact`, which is for weights, ties are first rounded as torch does it.
    """
    dtype, shape = np.iinfo(np.int8 if low < 0 else np.uint8), [-1 if each == axis else 1 for each in range(x.rank)]
    step, offset = (g.reshape(g.cast(each, np.float32), shape if axis is not None else []) for each in (scale, zero))
    y = g.cast(x, np.float32)
    if exact:
        y = g.Mul(g.Round(g.Mul(y, g.Reciprocal(step))), step)
    if low < dtype.min or high > dtype.max or is_float(zero.dtype) or not _has_kernels(g):
        whole = g.Clip(g.Add(g.Round(g.Div(y, step)), offset), low, high)
        return g.cast(g.Mul(g.Sub(whole, offset), step), x.dtype)
    if axis is not None and g.opset < 13:
        raise needs("a scale for each channel", 13)
    if (low, high) != (dtype.min, dtype.max):
        ends = [g.Mul(g.Sub(end, offset), step) for end in (low, high)]
        y = g.Clip(y, *ends) if axis is None else g.Min(g.Max(y, ends[0]), ends[1])
    grid = [
        g.reshape(each, [] if axis is None else [-1]) for each in (g.cast(scale, np.float32), g.cast(zero, dtype.dtype))
    ]
    return g.cast(g.DequantizeLinear(g.QuantizeLinear(y, *grid, axis=axis), *grid, axis=axis), x.dtype)
