"""Convolution, and its transpose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.mnn import int8
from convkit.formats.mnn.dtypes import FLOAT
from convkit.formats.mnn.emitter import is_real
from convkit.formats.mnn.write import WEIGHT_ELEMENTS
from convkit.ir.graph import Array, Value
from convkit.mapping.examples import call, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.routes.onnx_mnn.rules.indexing import scatter_rows
from convkit.routes.onnx_mnn.windows import Slide, halves, slides
from convkit.system.errors import Unsupported

IMAGE = tensor(2, 4, 6, 5)


def _weights(*shape: int) -> Array:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


@rule(
    "onnx.Conv",
    examples=[
        call(IMAGE, _weights(3, 4, 3, 3), _weights(3), pads=[1, 1, 1, 1], strides=[2, 1]),
        call(IMAGE, _weights(4, 1, 3, 2), group=4, pads=[0, 2, 1, 0], dilations=[1, 2]),
        call(IMAGE, _weights(6, 2, 2, 2), group=2, auto_pad="SAME_LOWER"),
        call(IMAGE, _weights(8, 1, 1, 1), group=4, pads=[1, 1, 1, 1]),
        call(tensor(1, 2, 7), _weights(3, 2, 3), strides=[2]),
        call(tensor(1, 2, 3, 4, 4), _weights(3, 2, 2, 2, 3), pads=[1, 0, 1, 0, 1, 1]),
        call(IMAGE, tensor(6, 2, 3, 3), tensor(6), group=2, strides=[2, 2]),
    ],
)
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """MNN's Convolution is 2-D, keeps its weights inside the op, and wants channels packed in fours (NC4HW4).

    A 1-D convolution gets a height of 1. For 3-D, and for weights that are computed, the windows
    are gathered and multiplied as matrices.
    """
    return convolve(g, x, weight, bias, slides(g, x, g.sizes(weight)[2:], strides, dilations, pads, auto_pad), group)


def convolve(g: Builder, x: Value, weight: Value, bias: Value | None, axes: list[Slide], group: int) -> Value:
    """A convolution whose padding is settled."""
    if x.dims is None:
        x = g.make("Identity", [x], x.dtype, (None,) * weight.rank)
    if weight.const is None or len(axes) > 2 or not is_real(x):
        return _with_bias(g, by_matrices(g, x, weight, axes, group, g.matmul), bias)
    if len(axes) == 1:
        flat = convolve(g, g.unsqueeze(x, 2), g.unsqueeze(weight, 2), bias, [Slide(1, 1, 1, 0, 0), *axes], group)
        return g.squeeze(flat, 2)
    if any(axis.before != axis.after or isinstance(axis.before, Value) for axis in axes):
        x = g.pad(x, [(axis.before, axis.after) for axis in axes])
        axes = [replace(axis, before=0, after=0) for axis in axes]
    outer, inner = weight.const.shape[0], weight.const.shape[1] * group
    if isinstance(x.shape[1], int) and x.shape[1] != inner:
        raise Unsupported(f"its weights are for {inner} channels, and its input is {x.type}")
    dims = (x.shape[0], outer, *(axis.dim(g, dim) for axis, dim in zip(axes, x.shape[2:], strict=True)))
    op = "ConvolutionDepthwise" if 1 < group == inner == outer else "Convolution"
    if op == "Convolution" and 1 < group < weight.const.size / WEIGHT_ELEMENTS and int8.is_quantized(weight.const):
        # In its mode for low memory, MNN misreads the int8 weights of groups, so each becomes a convolution.
        def part(whole: Value, axis: int, size: int, index: int) -> Value:
            return g.slice(whole, axis, size // group * index, size // group * (index + 1))

        parts = [
            (part(x, 1, inner, n), part(weight, 0, outer, n), bias and part(bias, 0, outer, n)) for n in range(group)
        ]
        return g.concat([convolve(g, *each, axes, 1) for each in parts], 1)
    return _native(g, op, x, weight.const, bias, axes, dims, group=group, inputCount=inner, outputCount=outer)


def _native(
    g: Builder, op: str, x: Value, weight: Array, bias: Value | None, axes: list[Slide], dims: Any, **attributes: int
) -> Value:
    for name, axis in zip("YX", axes, strict=True):
        fields = {"kernel": axis.kernel, "stride": axis.stride, "dilate": axis.dilation, "pad": axis.before}
        attributes |= {field + name: number for field, number in fields.items()}
    stored = bias.const if bias and bias.const is not None else np.zeros(attributes["outputCount"])
    weights = {"weight": weight.astype(FLOAT, copy=False), "bias": stored.astype(FLOAT, copy=False)}
    y = g.packed(op, x, dims, **attributes, **weights)
    return _with_bias(g, y, bias if bias and bias.const is None else None)


def _with_bias(g: Builder, y: Value, bias: Value | None) -> Value:
    return y if bias is None else g.add(y, g.along(bias, 1, y.rank))


def by_matrices(
    g: Builder, x: Value, weight: Value, axes: list[Slide], group: int, multiply: Callable[[Value, Value], Value]
) -> Value:
    """A convolution as one product of the weights with the gathered windows (im2col)."""
    counts = [axis.count(g, g.size(x, 2 + index)) for index, axis in enumerate(axes)]
    patches = g.pad(x, [(axis.before, axis.after) for axis in axes])
    for index in reversed(range(len(axes))):
        patches = g.gather(patches, axes[index].taps(g, counts[index]), 2 + index)
    batch, outer = g.size(x, 0), g.size(weight, 0)
    patches = g.transpose(patches, [0, 1, *range(3, patches.rank, 2), *range(2, patches.rank, 2)])
    depth = g.mul(*g.sizes(weight)[1:])
    rows, columns = g.reshape(weight, [1, group, -1, depth]), g.reshape(patches, [batch, group, depth, g.mul(*counts)])
    return g.reshape(multiply(rows, columns), [batch, outer, *counts])


@rule(
    "onnx.ConvTranspose",
    examples=[
        call(IMAGE, _weights(4, 3, 2, 2), _weights(3), strides=[2, 2]),
        call(IMAGE, _weights(4, 5, 3, 3), strides=[2, 1], pads=[1, 1, 1, 1], dilations=[1, 2]),
        call(IMAGE, _weights(4, 3, 3, 3), _weights(3), strides=[2, 3], pads=[1, 0, 0, 2], output_padding=[1, 2]),
        call(IMAGE, _weights(4, 3, 3, 2), group=2, strides=[2, 2], auto_pad="SAME_UPPER"),
        call(tensor(1, 2, 4), tensor(2, 3, 3), strides=[2], output_shape=[8]),
    ],
)
def conv_transpose(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """Each input pixel adds a copy of the kernel to the result, and `pads` crops that.

    MNN's Deconvolution does the plain 2-D case. Any other is an ordinary convolution, with the
    kernel flipped, over the input with zeros put between its pixels.
    """
    axes = slides(g, x, g.sizes(weight)[2:], strides, dilations, pads if auto_pad == "NOTSET" else None)
    for index, axis in enumerate(axes):
        extra = output_padding[index] if output_padding else 0
        before, after = axis.before, axis.after
        if output_shape:
            full = g.add(g.mul(g.sub(g.size(x, 2 + index), 1), axis.stride), axis.reach(g), extra)
            spare = g.sub(full, output_shape[index - len(axes)])
            before, after = halves(g, g.maximum(0, spare), auto_pad == "SAME_UPPER")
            after = g.add(after, g.minimum(0, spare))
        elif auto_pad.startswith("SAME"):
            spare = g.maximum(0, g.sub(g.add(axis.reach(g), extra), axis.stride))
            before, after = halves(g, spare, auto_pad == "SAME_UPPER")
        axes[index] = replace(axis, before=before, after=g.sub(after, extra))
    if weight.const is None or group != 1 or len(axes) > 2:
        return _by_convolution(g, x, weight, bias, axes, group)
    if len(axes) == 2:
        return _deconvolve(g, x, weight.const, bias, axes)
    return g.squeeze(
        _deconvolve(g, g.unsqueeze(x, 2), weight.const[:, :, None], bias, [Slide(1, 1, 1, 0, 0), *axes]), 2
    )


def _deconvolve(g: Builder, x: Value, weight: Array, bias: Value | None, axes: list[Slide]) -> Value:
    plain = all(isinstance(axis.before, int) and axis.before == axis.after for axis in axes)
    used = axes if plain else [replace(axis, before=0, after=0) for axis in axes]
    sizes = [
        (dim - 1) * axis.stride + axis.reach(g) - 2 * axis.before if isinstance(dim, int) else None
        for axis, dim in zip(used, x.shape[2:], strict=True)
    ]
    counts = {"inputCount": weight.shape[0], "outputCount": weight.shape[1]}
    dims = (x.shape[0], weight.shape[1], *sizes)
    y = _native(g, "Deconvolution", x, weight, bias if plain else None, used, dims, **counts)
    return y if plain else _with_bias(g, _cropped(g, y, axes), bias)


def _cropped(g: Builder, y: Value, axes: list[Slide]) -> Value:
    """A negative amount at the end, which `output_padding` gives, adds zeros."""
    for index, axis in enumerate(axes, 2):
        y = g.slice(y, index, axis.before, g.sub(g.size(y, index), g.maximum(0, axis.after)))
    return g.pad(y, [(0, g.maximum(0, g.sub(0, axis.after))) for axis in axes])


def _by_convolution(g: Builder, x: Value, weight: Value, bias: Value | None, axes: list[Slide], group: int) -> Value:
    inner, per_group, *kernel = g.sizes(weight)
    weight = g.reshape(weight, [group, g.div(inner, group), per_group, *kernel])
    weight = g.reshape(g.move(weight, 1, 2), [g.mul(per_group, group), g.div(inner, group), *kernel])
    for index, axis in enumerate(axes, 2):
        weight = g.gather(weight, g.arange(-1, g.sub(axis.kernel, 1), -1), index)
        if axis.stride > 1:
            sizes = g.sizes(x)
            spread = g.pad(g.unsqueeze(x, index + 1), [(0, axis.stride - 1), *[(0, 0)] * (x.rank - index - 1)])
            sizes[index] = g.mul(sizes[index], axis.stride)
            x = g.slice(g.reshape(spread, sizes), index, 0, g.sub(sizes[index], axis.stride - 1))
    edges = [g.sub(axis.reach(g), 1) for axis in axes]
    full = [Slide(axis.kernel, 1, axis.dilation, edge, edge) for axis, edge in zip(axes, edges, strict=True)]
    return _with_bias(g, _cropped(g, convolve(g, x, weight, None, full, group), axes), bias)


@rule(
    "onnx.Col2Im",
    examples=[
        call(tensor(2, 8, 12), [4, 5], [2, 2]),
        call(tensor(1, 2, 3), [5], [2], pads=[1, 1], strides=[2], dilations=[2]),
    ],
)
def columns_to_image(
    g: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """torch's fold: add each column back onto the pixels that its window covers."""
    lengths, axes = g.items(image_shape), slides(g, x, g.items(block_shape), strides, dilations, pads)
    padded = [g.add(length, axis.before, axis.after) for length, axis in zip(lengths, axes, strict=True)]
    offsets: Any = 0
    for index, axis in enumerate(axes):  # they end up as [kernel axes…, window axes…]
        taps = g.transpose(axis.taps(g, axis.count(g, lengths[index])), [1, 0])
        others = [place for place in range(2 * len(axes)) if place % len(axes) != index]
        offsets = g.add(g.mul(offsets, padded[index]), g.unsqueeze(taps, others))
    batch, channels = g.size(x, 0), g.div(g.size(x, 1), g.mul(*(axis.kernel for axis in axes)))
    planes = g.mul(batch, channels)
    updates = g.transpose(g.reshape(x, [planes, -1]), [1, 0])
    sums = scatter_rows(g, g.full([g.mul(*padded), planes], 0, x.dtype), offsets, updates, "add")
    return _cropped(g, g.reshape(g.transpose(sums, [1, 0]), [batch, channels, *padded]), axes)
