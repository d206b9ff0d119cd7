"""Pooling. MNN's kernel does the plain 2-D cases; any other is gathered and reduced one axis at a time."""

from __future__ import annotations

import math
from typing import Any

from convkit.formats.mnn.dtypes import FLOAT, INT_MAX
from convkit.formats.mnn.emitter import is_real
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.routes.onnx_mnn.rules.indexing import scatter_rows
from convkit.routes.onnx_mnn.windows import Slide, slides

IMAGE = tensor(2, 3, 6, 5)


def _is_plain(g: Builder, x: Value, axes: list[Slide], ceil: int) -> bool:
    """Whether MNN's kernel counts and fills windows as ONNX does."""
    if len(axes) != 2 or not is_real(x):
        return False
    for axis, dim in zip(axes, x.shape[2:], strict=True):
        if axis.dilation != 1 or axis.before != axis.after or isinstance(axis.before, Value):
            return False
        if ceil and axis.stride > 1 and not (isinstance(dim, int) and axis.count(g, dim, True) == axis.count(g, dim)):
            return False
    return True


def _native(g: Builder, x: Value, axes: list[Slide], **attributes: Any) -> Value:
    for name, axis in zip("YX", axes, strict=True):
        attributes |= {f"kernel{name}": axis.kernel, f"stride{name}": axis.stride, f"pad{name}": axis.before}
    dims = (*x.shape[:2], *(axis.dim(g, dim) for axis, dim in zip(axes, x.shape[2:], strict=True)))
    return g.packed("Pooling", x, dims, ceilModel=False, padType="CAFFE", **attributes)


def _native_max(g: Builder, x: Value, axes: list[Slide]) -> Value:
    y = _native(g, x, axes, type="MAXPOOL")
    if x in g.floored:
        g.floored.add(y)
        return y
    scale = 2.0**104  # takes the kernel's floor to -inf
    low = g.mul(_native(g, g.mul(x, 1 / scale), axes, type="MAXPOOL"), scale)
    return g.where(g.at_least(-(2.0**24), y), low, y)


def _windows(g: Builder, x: Value, index: int, axis: Slide, ceil: int, fill: Any) -> Value:
    """`x` with one axis turned into [windows, kernel]."""
    count = axis.count(g, g.size(x, index), bool(ceil))
    pads = [(axis.before, g.add(axis.after, axis.stride - 1 if ceil else 0)), *[(0, 0)] * (x.rank - index - 1)]
    return g.gather(g.pad(x, pads, fill), axis.taps(g, count), index)


def _pooled(g: Builder, kind: str, x: Value, axes: list[Slide], ceil: int) -> Value:
    for index, axis in enumerate(axes, 2):
        x = g.reduce(kind, _windows(g, x, index, axis, ceil, g.neutral(kind, x)), [index + 1])
    return x


@rule(
    "onnx.MaxPool",
    examples=[
        call(IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        call(IMAGE, kernel_shape=[2, 2]),
        call(literal([[[[-1e9, -3e38, -math.inf, -math.inf, 1e-30, -1]]]]), kernel_shape=[1, 2]),
        call(IMAGE, kernel_shape=[2, 2], strides=[3, 2], dilations=[2, 1], ceil_mode=1, outputs=2),
        call(tensor(1, 2, 7), kernel_shape=[2], strides=[2], auto_pad="SAME_UPPER"),
    ],
)
def max_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
) -> list[Value]:
    """The largest entry of each window, and on request its position in the flattened input.

    Strides are always written, as MNN crashes without them. Its kernel gives nothing below -2^24,
    so unless `x` comes from a ReLU, such windows are read from a second pool on a scaled copy.
    """
    axes = slides(g, x, kernel_shape, strides, dilations, pads, auto_pad)
    if len(g.node.outputs) == 1:
        plain = _is_plain(g, x, axes, ceil_mode)
        return [_native_max(g, x, axes) if plain else _pooled(g, "MAXIMUM", x, axes, ceil_mode)]
    sizes = g.sizes(x)
    order = [0, 1, *(range(x.rank - 1, 1, -1) if storage_order else range(2, x.rank))]
    places = g.transpose(g.reshape(g.arange(g.mul(*sizes)), [sizes[axis] for axis in order]), order)
    for index, axis in reversed(list(enumerate(axes, 2))):  # the last axis first, so that the first of equals wins
        values = _windows(g, x, index, axis, ceil_mode, g.neutral("MAXIMUM", x))
        x = g.reduce("MAXIMUM", values, [index + 1])
        best = g.equal(values, g.unsqueeze(x, index + 1))
        places = g.where(best, _windows(g, places, index, axis, ceil_mode, INT_MAX), INT_MAX)
        places = g.reduce("MINIMUM", places, [index + 1])
    return [x, places]


@rule(
    "onnx.AveragePool",
    examples=[
        call(IMAGE, kernel_shape=[2, 2], strides=[2, 2]),
        *(call(IMAGE, kernel_shape=[3, 3], strides=[2, 1], pads=[1, 1, 1, 1], count_include_pad=n) for n in (0, 1)),
        call(IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1, count_include_pad=1),
    ],
)
def average_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """The mean of each window. `count_include_pad` counts the padding, but never what `ceil_mode` overhangs."""
    axes = slides(g, x, kernel_shape, strides, dilations, pads, auto_pad)
    if _is_plain(g, x, axes, ceil_mode):
        counting = "INCLUDE_PADDING" if count_include_pad else "EXCLUDE_PADDING"
        return _native(g, x, axes, type="AVEPOOL", countType=counting)
    y = _pooled(g, "SUM", x, axes, ceil_mode)
    for index, axis in enumerate(axes, 2):
        taps, end = axis.taps(g, g.size(y, index)), g.add(g.size(x, index), axis.before)
        low, high = (0, g.add(end, axis.after)) if count_include_pad else (axis.before, end)
        counts = g.reduce("SUM", g.cast(g.both(g.at_least(taps, low), g.greater(high, taps)), FLOAT), [1])
        y = g.div(y, g.along(counts, index, x.rank))
    return y


@rule("onnx.LpPool", examples=[call(IMAGE, kernel_shape=[2, 2], p=3)])
def lp_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    p: float = 2,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """The p-norm of each window."""
    axes = slides(g, x, kernel_shape, strides, dilations, pads, auto_pad)
    return g.binary("POW", _pooled(g, "SUM", g.binary("POW", g.abs(x), p), axes, ceil_mode), 1 / p)


@rule(
    "onnx.GlobalAveragePool",
    "onnx.GlobalMaxPool",
    examples=[call(IMAGE), call(tensor(2, 3, 4)), call(IMAGE).of("onnx.GlobalMaxPool")],
)
def global_pool(g: Builder, x: Value) -> Value:
    """One number for each channel. The mean of an image uses Pooling, which needs no change of layout."""
    if g.node.op == "onnx.GlobalAveragePool" and x.rank == 4:
        return g.packed("Pooling", x, (*x.shape[:2], 1, 1), type="AVEPOOL", isGlobal=True, strideX=1, strideY=1)
    return g.reduce("MAXIMUM" if g.node.op == "onnx.GlobalMaxPool" else "MEAN", x, range(2, x.rank), keep=True)


@rule("onnx.GlobalLpPool", examples=[call(IMAGE, p=3, opset=21)])
def global_lp_pool(g: Builder, x: Value, *, p: float = 2) -> Value:
    """The p-norm of each channel."""
    return g.binary("POW", g.reduce("SUM", g.binary("POW", g.abs(x), p), range(2, x.rank), keep=True), 1 / p)


@rule("onnx.MaxUnpool", examples=[call(tensor(1, 1, 2), literal([[[1, 2]]], "int64"), kernel_shape=[2], strides=[2])])
def max_unpool(
    g: Builder,
    x: Value,
    at: Value,
    shape: Value | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """Put each value back where MaxPool found it, among zeros. `at` counts in the flattened result."""
    sizes = g.sizes(x) if shape is None else g.items(shape)
    for index, axis in enumerate(slides(g, x, kernel_shape, strides, None, pads) if shape is None else (), 2):
        sizes[index] = g.add(g.mul(g.sub(sizes[index], 1), axis.stride), axis.kernel - axis.before - axis.after)
    return g.reshape(scatter_rows(g, g.full([g.mul(*sizes)], 0, x.dtype), at, x), sizes)
