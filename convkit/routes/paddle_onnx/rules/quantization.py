"""Quantized models, as QuantizeLinear and DequantizeLinear with int8 between them.

Paddle's scale is the largest magnitude, and ONNX's is the step. Other widths than 8 bits stay float arithmetic.
"""

from __future__ import annotations

import numpy as np

from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_TINY = 1e-30  # a channel of zeros has a scale of zero


def _aligned(g: PaddleBuilder, x: Value, scale: Value, axis: int) -> Value:
    return g.scalar(scale, scale.dtype) if axis < 0 else g.along(scale, axis, x.rank)


def _levels(bit_length: int, qmax: int, zero_point: Value) -> int:
    if zero_point.const is not None and zero_point.const.any():
        raise Unsupported("its zero point is not 0, and Paddle's CPU kernel would ignore that")
    return qmax if bit_length == 8 else 2 ** (bit_length - 1) - 1


def _has_ops(g: PaddleBuilder, scale: Value, axis: int) -> bool:
    return scale.dtype == np.float32 and g.opset >= (10 if axis < 0 else 13)


def _linear(g: PaddleBuilder, op: str, x: Value, scale: Value, axis: int, top: int) -> Value:
    if scale.const is None:
        step = g.Div(g.Add(scale, _TINY), top)
    else:
        step = g.constant((np.maximum(scale.const, _TINY) / top).astype(np.float32).reshape(-1 if axis >= 0 else ()))
    step = g.scalar(step, np.float32) if axis < 0 else g.flat(step)
    zero = g.constant(np.zeros(step.shape, np.int8))
    return g.op(op, x, step, zero, axis=None if axis < 0 else axis)


def _steps(g: PaddleBuilder, x: Value, scale: Value, axis: int, low: int, top: int, to_even: bool) -> Value:
    """The whole numbers, as floats, by Paddle's own arithmetic."""
    if x.const is not None and scale.const is not None:
        shape = [-1] + [1] * (x.rank - 1 - axis) if axis >= 0 else []
        steps = top * (1 / (scale.const.reshape(shape) + x.dtype.type(_TINY))) * x.const
        whole = np.rint(steps) if to_even else np.sign(steps) * np.floor(np.abs(steps) + 0.5)
        return g.constant(whole.clip(low, top), x.dtype)
    steps = g.Mul(g.Mul(g.Reciprocal(g.Add(_aligned(g, x, scale, axis), _TINY)), top), x)
    if to_even:
        return g.Clip(g.Round(steps), float(low), float(top))
    steps = g.Clip(steps, float(low), float(top))
    return g.Mul(g.Sign(steps), g.Floor(g.Add(g.Abs(steps), 0.5)))


def _quantized(g: PaddleBuilder, x: Value, scale: Value, axis: int, low: int, top: int, to_even: bool) -> Value:
    """In int8. A weight is rounded now, so that the file holds one byte for each.

    Anything else is rounded before its QuantizeLinear, which would break ties otherwise. That also keeps onnxruntime
    from folding the layer into an integer kernel: those round its bias, and on x86 their sums saturate.
    """
    steps = _steps(g, x, scale, axis, low, top, to_even)
    if x.const is not None or not _has_ops(g, scale, axis) or top != 127:
        return g.cast(steps, np.int8) if steps.const is None else g.constant(steps.const, np.int8)
    step = g.Div(g.Add(_aligned(g, x, scale, axis), _TINY), top)
    return _linear(g, "QuantizeLinear", g.Mul(steps, step), scale, axis, top)


def _dequantized(g: PaddleBuilder, x: Value, scale: Value, axis: int, top: int) -> Value:
    """A stored matrix ends in a Sum of itself alone, or onnxruntime would round what it is multiplied with."""
    if x.const is not None and np.array_equal(x.const, whole := x.const.clip(-128, 127).astype(np.int8)):
        x = g.constant(whole)
    if x.dtype == np.int8 and _has_ops(g, scale, axis):
        result = _linear(g, "DequantizeLinear", x, scale, axis, top)
        return g.Sum(result) if x.const is not None and x.rank == 2 else result
    return g.Mul(g.cast(x, scale.dtype), g.Div(_aligned(g, x, scale, axis), top))


@rule(
    "quantize_linear",
    examples=[
        call(tensor(3, 4), [1.5], [0.0], quant_axis=-1),
        call(tensor(3, 4), [1.0, 2.0, 3.0], [0.0, 0.0, 0.0], round_type=1),
    ],
)
def quantize_linear(
    g: PaddleBuilder,
    x: Value,
    scale: Value,
    zero_point: Value,
    *,
    quant_axis: int,
    bit_length: int,
    qmin: int,
    qmax: int,
    round_type: int,
    only_observer: bool,
) -> Value:
    """Round to whole steps. Paddle keeps them in floats; if only `dequantize_linear` reads them, they become int8."""
    if only_observer:
        return x
    top = _levels(bit_length, qmax, zero_point)
    low = max(qmin, -top - 1) if round_type == 0 else -top
    return (_quantized if g.result.dtype == np.int8 else _steps)(g, x, scale, quant_axis, low, top, round_type == 0)


@rule(
    "dequantize_linear",
    examples=[
        call(tensor(3, 4, low=-99, high=99), [1.5], [0.0], quant_axis=-1),
        call([[-128.0, 3, 0], [127, 5, -9]], literal([1.0, 2.0, 3.0]), [0.0, 0.0, 0.0], quant_axis=1),
    ],
)
def dequantize_linear(
    g: PaddleBuilder,
    x: Value,
    scale: Value,
    zero_point: Value,
    *,
    quant_axis: int,
    bit_length: int,
    qmin: int,
    qmax: int,
    round_type: int,
    only_observer: bool,
) -> Value:
    """Turn whole steps back into numbers: x · scale / qmax. `qmin` and `round_type` concern quantising alone."""
    if only_observer:
        return x
    return g.cast(_dequantized(g, x, scale, quant_axis, _levels(bit_length, qmax, zero_point)), g.result.dtype)


@rule(
    "fake_quantize_dequantize_moving_average_abs_max",
    "fake_quantize_dequantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
    examples=[
        call(tensor(3, 4), [1.5], is_test=True),
        call(tensor(3, 4), bit_length=4).of("fake_quantize_dequantize_abs_max"),
        call(tensor(3, 4), quant_axis=1).of("fake_channel_wise_quantize_dequantize_abs_max"),
    ],
)
def fake_quantize(
    g: PaddleBuilder,
    x: Value,
    scale: Value | None = None,
    *,
    bit_length: int,
    round_type: int,
    quant_axis: int = -1,
    is_test: bool = True,
) -> list[Value]:
    """What quantization-aware training leaves in a model: round to whole steps, and back.

    Without a stored scale, it is the largest magnitude of the tensor, or of each of its channels.
    """
    if not is_test:
        raise Unsupported("it was exported in training mode", hint="call layer.eval() before exporting")
    top, others = 2 ** (bit_length - 1) - 1, [axis for axis in range(x.rank) if axis != quant_axis]
    if scale is None and x.const is not None:
        scale = g.constant(np.abs(x.const).max(tuple(others)).reshape(-1))
    scale = scale or g.flat(g.reduce("ReduceMax", g.Abs(x), others))
    rounded = (_quantized if bit_length == 8 else _steps)(
        g, x, scale, quant_axis, -top - (not round_type), top, not round_type
    )
    return [_dequantized(g, rounded, scale, quant_axis, top), scale][: len(g.node.outputs)]


@rule("moving_average_abs_max_scale", examples=[call(tensor(3, 4), is_test=True)])
def observe(g: PaddleBuilder, x: Value) -> Value:
    """In training it records the range of a tensor, which it passes on as it is."""
    return x
