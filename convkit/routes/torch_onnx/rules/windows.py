"""Convolution and pooling: ops that slide a window over an image."""

from __future__ import annotations

from collections.abc import Sequence

from convkit.core.examples import call, tensor
from convkit.core.graph import Value
from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.routes.torch_onnx.registry import rule


def _each(values: Sequence[int] | int, count: int) -> list[int]:
    """One number for each spatial axis; torch lets a single one stand for all."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * count if len(listed) == 1 else listed


@rule(
    "aten.conv2d.default",
    "aten.conv1d.default",
    "aten.conv3d.default",
    examples=[
        call(tensor(1, 4, 6, 6), tensor(6, 2, 3, 3), tensor(6), [2, 1], [1, 2], [1, 2], 2),
        call(tensor(2, 7), tensor(3, 2, 3)).of("aten.conv1d.default"),
    ],
)
def conv(
    g: OnnxBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Value:
    """Slide filters over the input.

    torch gives one padding for each axis. ONNX wants every "before", and then every "after".
    """
    count, single = weight.rank - 2, [0] * (x.rank < weight.rank)
    strides, pads, dilations = _each(stride, count), _each(padding, count) * 2, _each(dilation, count)
    y = g.Conv(g.unsqueeze(x, single), weight, bias, strides=strides, pads=pads, dilations=dilations, group=groups)
    return g.squeeze(y, single)


@rule(
    "aten.max_pool2d.default",
    examples=[
        call(tensor(1, 2, 6, 6), [3, 3], [2, 2], [1, 1]),
        call(tensor(2, 5, 5), [2, 2], [], [0, 0], [1, 1], True),
    ],
)
def max_pool(
    g: OnnxBuilder,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Value:
    """The largest value in each window. With no stride, torch steps by the window and ONNX by 1."""
    single = [0] * (x.rank == 3)
    y = g.MaxPool(
        g.unsqueeze(x, single),
        kernel_shape=_each(kernel, 2),
        strides=_each(stride or kernel, 2),
        pads=_each(padding, 2) * 2,
        dilations=_each(dilation, 2),
        ceil_mode=int(ceil_mode),
    )
    return g.squeeze(y, single)


@rule(
    "aten.adaptive_avg_pool2d.default",
    "aten.adaptive_avg_pool1d.default",
    "aten.adaptive_avg_pool3d.default",
    examples=[call(tensor(1, 2, 5, 7), [1, 1]), call(tensor(1, 2, 5, 7), [3, 2])],
)
def adaptive_avg_pool(g: OnnxBuilder, x: Value, sizes: Sequence[Int]) -> Value:
    """Average down to a given size, whatever the input's.

    Cell i of m covers the positions from floor(i·n/m) up to ceil((i+1)·n/m). Such windows differ
    in length, so each axis is multiplied by a matrix of weights that is built from its size.
    """
    axes = range(x.rank - len(sizes), x.rank)
    if all(size == 1 for size in sizes):
        return g.GlobalAveragePool(x) if axes[0] == 2 else g.reduce("ReduceMean", x, list(axes), keepdims=True)
    for axis, cells in zip(axes, sizes, strict=True):
        length, cell = g.size(x, axis), g.arange(cells)
        first = g.Div(g.Mul(cell, length), cells)
        end = g.Div(g.Add(g.Mul(g.Add(cell, 1), length), g.sub(cells, 1)), cells)
        position = g.unsqueeze(g.arange(length), 1)
        inside = g.And(g.at_least(position, first), g.Less(position, end))
        weights = g.Div(g.cast(inside, x.dtype), g.cast(g.Sub(end, first), x.dtype))
        x = g.swap(g.MatMul(g.swap(x, axis, -1), weights), axis, -1)
    return x
