"""Convolutions, and the ops that cut an image into windows as they do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.paddle_onnx.builder import Ints, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.routes.paddle_onnx.windows import covers, window_padding
from convkit.system.errors import Unsupported

_IMAGE, _FILTER = tensor(2, 4, 7, 9), tensor(6, 4, 3, 3)


def _padded_at_run_time(g: PaddleBuilder, x: Value, weight: Value, strides: Sequence[int]) -> Value:
    begins, ends = [], []
    for axis, stride in enumerate(strides, start=2):
        size = g.size(x, axis)
        last = g.sub(size, g.mul(g.div(g.add(size, -1), stride), stride))
        total = g.larger(g.cast(g.sub(g.size(weight, axis), last), np.int64), 0)
        begins.append(g.div(total, 2))
        ends.append(g.sub(total, begins[-1]))
    return g.pad(x, begins, ends)


@rule(
    "conv2d",
    "depthwise_conv2d",
    "conv3d",
    examples=[
        call(_IMAGE, _FILTER, strides=[1, 1], paddings=[1, 1], dilations=[1, 1], groups=1),
        call(_IMAGE, tensor(6, 2, 3, 2), strides=[2, 1], paddings=[0, 1, 2, 3], dilations=[1, 2], groups=2),
        call(_IMAGE, _FILTER, strides=[2, 2], dilations=[2, 2], padding_algorithm="SAME"),
        call(_IMAGE, tensor(6, 4, 2, 3), strides=[3, 4], padding_algorithm="SAME"),
        call(tensor(2, 7, 9, 4), _FILTER, paddings=[1, 1], padding_algorithm="VALID", data_format="NHWC"),
        call(_IMAGE, tensor(8, 1, 3, 3), paddings=[1, 2], groups=4).of("depthwise_conv2d"),
        call(tensor(1, 2, 4, 5, 6), tensor(3, 2, 2, 3, 3), paddings=[0, 1, 1, 0, 2, 1]).of("conv3d"),
    ],
)
def conv(
    g: PaddleBuilder,
    x: Value,
    weight: Value,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    dilations: Sequence[int],
    groups: int,
    data_format: str,
) -> Value:
    """Slide filters over an image; a depthwise convolution is one with a group for each channel.

    Paddle's four paddings are top, bottom, left, right; ONNX's are top, left, bottom, right.
    SAME pads so that the output is ceil(size / stride), with any odd cell at the end, and under it
    Paddle ignores the dilation. NHWC changes the image's layout and not the filter's.
    """
    x, kernel = g.channels_first(x, data_format), weight.shape[2:]
    pads = window_padding(x.shape[2:], kernel, strides, paddings, padding_algorithm)
    automatic = pads is None and covers(kernel, strides)
    if pads is None and not automatic:
        x = _padded_at_run_time(g, x, weight, strides)
    result = g.Conv(
        x,
        weight,
        kernel_shape=list(kernel) if all(isinstance(size, int) for size in kernel) else None,
        strides=strides,
        pads=pads and pads[0] + pads[1],
        auto_pad="SAME_UPPER" if automatic else None,
        dilations=[1] * len(kernel) if padding_algorithm == "SAME" else dilations,
        group=groups,
    )
    return g.channels_back(result, data_format)


@rule(
    "conv2d_transpose",
    "depthwise_conv2d_transpose",
    "conv3d_transpose",
    examples=[
        call(_IMAGE, tensor(4, 3, 3, 3), strides=[2, 2], paddings=[1, 1], output_padding=[1, 0]),
        call(_IMAGE, tensor(4, 3, 3, 2), strides=[2, 1], paddings=[0, 1, 2, 0], groups=2, dilations=[1, 2]),
        call(_IMAGE, tensor(4, 3, 3, 3), strides=[2, 2], output_size=[16, 19]),
        call(tensor(1, 5, 6, 4), tensor(4, 3, 3, 3), strides=[2, 2], padding_algorithm="SAME", data_format="NHWC"),
        call(_IMAGE, tensor(4, 1, 2, 2), strides=[2, 2], groups=4).of("depthwise_conv2d_transpose"),
        call(tensor(1, 2, 3, 4, 4), tensor(2, 3, 2, 2, 2), strides=[2, 1, 2]).of("conv3d_transpose"),
    ],
)
def conv_transpose(
    g: PaddleBuilder,
    x: Value,
    weight: Value,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    output_padding: Sequence[int],
    output_size: Ints,
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> Value:
    """Spread each pixel over a window: a convolution run backwards. Here padding crops the result.

    With a stride, several output sizes fit one input; `output_padding` or `output_size` picks one.
    """
    x = g.channels_first(x, data_format)
    kernel = [g.known_size(weight, axis) for axis in range(2, weight.rank)]
    pads = window_padding(x.shape[2:], kernel, strides, paddings, padding_algorithm)
    if pads is None:
        raise Unsupported("SAME with a stride needs a fixed image size here", hint="export with that size fixed")
    dilations = [1] * len(kernel) if padding_algorithm == "SAME" else dilations
    wanted = g.integers(output_size)
    extra = [stride - 1 for stride in strides] if wanted else list(output_padding) or None
    result = g.ConvTranspose(
        x, weight, strides=strides, pads=pads[0] + pads[1], output_padding=extra, dilations=dilations, group=groups
    )
    for axis, size in enumerate(wanted, start=2):
        result = g.slice(result, axis, 0, size)
    return g.channels_back(result, data_format)


@rule(
    "deformable_conv",
    examples=[
        call(tensor(1, 4, 5, 6), tensor(1, 18, 5, 6), _FILTER, tensor(1, 9, 5, 6, low=0, high=1), paddings=[1, 1])
    ],
)
def deformable_conv(
    g: PaddleBuilder,
    x: Value,
    offset: Value,
    weight: Value,
    mask: Value | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    deformable_groups: int,
    groups: int,
) -> Value:
    """A convolution whose taps each move by a learned offset, and may be weighted by a mask."""
    window = {"strides": strides, "pads": [*paddings, *paddings], "dilations": dilations}
    return g.DeformConv(x, weight, offset, None, mask, **window, group=groups, offset_group=deformable_groups)


@rule("unfold", examples=[call(_IMAGE, kernel_sizes=[3, 2], strides=[2, 1], paddings=[1, 0, 2, 1], dilations=[1, 2])])
def unfold(
    g: PaddleBuilder,
    x: Value,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """Lay every window out as a column (im2col). Unlike conv2d's, its paddings are top, left, bottom, right."""
    batch, channels = g.sizes(x)[:2]
    x = windows = g.pad(x, paddings[:2], paddings[2:])
    for index in (1, 0):
        reach = dilations[index] * (kernel_sizes[index] - 1)
        starts = g.arange(g.sub(g.size(x, 2 + index), reach), 0, strides[index])
        taps = g.unsqueeze(g.arange(reach + 1, 0, dilations[index]), 1)
        windows = g.Gather(windows, g.Add(taps, starts), axis=2 + index)
    return g.reshape(g.transpose(windows, [0, 1, 2, 4, 3, 5]), [batch, g.mul(channels, *kernel_sizes), -1])
