"""Quantized ops, computed in float32 and int32. The writer stores their weights in one byte each."""

from __future__ import annotations

from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import FLOAT, INT, NO_FRACTIONS
from convkit.formats.mnn.emitter import is_single
from convkit.formats.mnn.movement import axis_of
from convkit.ir.graph import Array, Value
from convkit.mapping.examples import call, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.routes.onnx_mnn.rules.convolution import by_matrices
from convkit.routes.onnx_mnn.windows import slides
from convkit.system.errors import Unsupported

X, BYTES = tensor(2, 3), tensor(2, 3, dtype="uint8", low=0, high=256)
SCALE, ZERO = np.float32(0.05), np.uint8(120)
_EXACT_TERMS = 256  # products of two bytes whose sum a float32 still holds exactly


def _spread(g: Builder, parameter: Value, x: Value, axis: int, block: int) -> Value:
    """A scale or zero point for the whole tensor, for each position on `axis`, or for each block along it."""
    if is_single(parameter):
        return g.reshape(parameter, [])
    if block:
        return g.gather(parameter, g.div(g.arange(g.size(x, axis)), block), axis)
    return g.along(parameter, axis_of(x, axis), x.rank)


@rule("onnx.QuantizeLinear", examples=[call(X, SCALE, ZERO), call(X, [0.01, 0.1], np.array([0, 5], np.int8), axis=0)])
def quantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Value:
    """Divide by the scale, round halves to even, add the zero point, and clip to the type's range."""
    dtype = g.result.dtype
    if dtype.kind not in "iu":
        raise Unsupported(f"MNN has no type for {dtype.name}")
    steps = g.div(g.cast(x, FLOAT), _spread(g, g.cast(scale, FLOAT), x, axis, block_size))
    offset, limits = _spread(g, g.cast(zero, FLOAT), x, axis, block_size) if zero else 0, np.iinfo(dtype)
    steps = g.add(g.clip(steps, g.sub(limits.min, offset), g.sub(limits.max, offset)), NO_FRACTIONS)
    return g.retyped(g.cast(g.sub(steps, g.sub(NO_FRACTIONS, offset)), INT), dtype)


@rule("onnx.DequantizeLinear", examples=[call(BYTES, SCALE, ZERO), call(BYTES, tensor(2, 2), block_size=2)])
def dequantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """(x - zero point) · scale. For stored weights this is done now, and the writer finds the bytes again."""
    steps = g.sub(g.cast(x, FLOAT), _spread(g, g.cast(zero, FLOAT), x, axis, block_size) if zero else 0)
    return g.cast(g.mul(steps, _spread(g, g.cast(scale, FLOAT), x, axis, block_size)), g.result.dtype)


def _by_row(g: Builder, parameter: Value) -> Value:
    """A vector that belongs to the first operand has one entry for each row."""
    return g.unsqueeze(parameter, 1) if parameter.rank == 1 and not is_single(parameter) else parameter


def _exact_terms(weight: Array, axis: int) -> int:
    """How many terms one piece may have. At worst, the other factor spans 255 between weights of unlike signs."""
    inner = terms = weight.shape[axis]
    while terms > _EXACT_TERMS:
        sums = (np.add.reduceat(np.maximum(x, 0), range(0, inner, terms), axis, float) for x in (weight, -weight))
        if 255 * max(each.max() for each in sums) <= 2**24:
            return int(terms)
        terms = -(-terms // 2)
    return _EXACT_TERMS


@rule(
    "onnx.MatMulInteger",
    examples=[call(tensor(2, 600, dtype="uint8", low=200, high=256), np.full((600, 2), 255, np.uint8), ZERO)],
)
def matmul_integer(g: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    """MNN multiplies matrices of floats only, so the sum is taken in pieces that a float32 holds exactly.

    That is 256 terms of any bytes, and more if the stored weights are small enough.
    """
    a = g.sub(g.cast(a, FLOAT), _by_row(g, g.cast(a_zero, FLOAT)) if a_zero else 0)
    b = g.sub(g.cast(b, FLOAT), g.cast(b_zero, FLOAT) if b_zero else 0)
    inner = g.size(b, -min(2, b.rank))
    if not isinstance(inner, int):
        return g.matmul(g.cast(a, INT), g.cast(b, INT))
    terms = _EXACT_TERMS if b.const is None or not b.const.size else _exact_terms(b.const, -min(2, b.rank))
    bounds = [(start, start + terms) for start in range(0, inner or 1, terms)]
    return g.add(*(g.cast(g.matmul(g.slice(a, -1, *part), g.slice(b, -min(2, b.rank), *part)), INT) for part in bounds))


@rule(
    "onnx.QLinearMatMul",
    examples=[
        call(
            BYTES,
            SCALE,
            ZERO,
            tensor(3, 2, dtype="uint8", low=0, high=256),
            SCALE,
            ZERO,
            np.float32(0.7),
            ZERO,
            opset=21,
        )
    ],
)
def quantized_matmul(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    """An integer product, scaled and quantized again."""
    a_scale, b_scale, scale = (g.cast(value, FLOAT) for value in (a_scale, b_scale, scale))
    product = g.cast(matmul_integer(g, a, b, a_zero, b_zero), FLOAT)
    return quantize(g, g.mul(product, g.div(g.mul(_by_row(g, a_scale), b_scale), scale)), g.constant(1.0), zero)


IMAGE, KERNEL = (
    tensor(1, 2, 4, 4, dtype="uint8", low=0, high=256),
    np.arange(0, 240, 10, dtype=np.uint8).reshape(3, 2, 2, 2),
)


@rule("onnx.ConvInteger", examples=[call(IMAGE, KERNEL, ZERO, pads=[1, 1, 1, 1])])
def conv_integer(
    g: Builder,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """The windows are gathered and multiplied as integers. Winograd's shortcut in MNN's own kernel would round."""
    x = g.sub(g.cast(x, FLOAT), g.reshape(g.cast(x_zero, FLOAT), []) if x_zero else 0)
    weight = g.sub(g.cast(weight, FLOAT), _spread(g, g.cast(weight_zero, FLOAT), weight, 0, 0) if weight_zero else 0)
    axes = slides(g, x, g.sizes(weight)[2:], strides, dilations, pads, auto_pad)
    return by_matrices(g, x, weight, axes, group, lambda a, b: matmul_integer(g, a, b))


@rule(
    "onnx.QLinearConv",
    examples=[call(IMAGE, SCALE, ZERO, KERNEL, SCALE, ZERO, np.float32(0.7), ZERO, np.array([1, 900, 3], np.int32))],
)
def quantized_conv(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    """An integer convolution, scaled and quantized again."""
    sums = conv_integer(g, x, weight, x_zero, weight_zero, **attributes)
    sums = g.cast(g.add(sums, g.along(bias, 1, sums.rank) if bias else 0), FLOAT)
    factor = _spread(g, g.div(g.mul(x_scale, weight_scale), scale), sums, 1, 0)
    return quantize(g, g.mul(sums, factor), g.constant(1.0), zero)
