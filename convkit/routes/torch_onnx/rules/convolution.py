"""Convolution, and the ops that lay its windows out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.formats.torch.sliding import each
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.rules import rule
from convkit.routes.torch_onnx.rules.padding import pad
from convkit.routes.torch_onnx.rules.scattering import index_add


def _are_fixed(*numbers: Int) -> bool:
    return all(isinstance(number, int) for number in numbers)


def _padded(g: OnnxBuilder, x: Value, before: Sequence[Int], after: Sequence[Int]) -> Value:
    """With zeros round the last axes."""
    return pad(g, x, [width for pair in reversed(list(zip(before, after, strict=True))) for width in pair])


def _spread(g: OnnxBuilder, x: Value, steps: Sequence[Int]) -> Value:
    """With zeros between the cells of the last axes, so that those are `steps` apart."""
    for axis, step in enumerate(steps, x.rank - len(steps)):
        if step != 1:
            places = g.arange(g.add(g.mul(g.sub(g.size(x, axis), 1), step), 1))
            is_cell = g.unsqueeze(g.Equal(g.Mod(places, step), 0), list(range(1, x.rank - axis)))
            x = g.Where(is_cell, g.Gather(x, g.Div(places, step), axis=axis), 0)
    return x


def _in_groups(
    g: OnnxBuilder, op: Callable[..., Value], groups: Int, x: Value, weight: Value, bias: Value | None
) -> Value:
    if isinstance(groups, int):
        y = op(x, weight, bias, group=groups)
        y.dims = y.dims or (None,) * x.rank  # ONNX infers no rank from filters of a computed size
        return y

    def one_group(index: Value, going: Value) -> list[Value]:
        def share(whole: Value, axis: int) -> Value:
            length = g.div(g.size(whole, axis), groups)
            return g.slice(whole, axis, start := g.mul(index, length), g.add(start, length))

        return [going, op(share(x, 1), share(weight, 0), bias and share(bias, 0))]

    count, going = g.cast(groups, "int64"), g.constant(True)
    (stacked,) = g.Loop(count, going, body=g.subgraph([count, going], one_group), outputs=1)
    stacked.dims = (None,) * (x.rank + 1)
    _, batch, channels, *sizes = g.sizes(stacked)
    return g.reshape(g.transpose(stacked, [1, 0, *range(2, x.rank + 1)]), [batch, g.mul(groups, channels), *sizes])


@rule(
    *(f"aten.conv{count}d.{overload}" for overload in ("default", "padding") for count in (2, 1, 3)),
    examples=[
        call(tensor(1, 1, 5, 5), tensor(1, 1, 3, 3), None, [2, 2], [1, 1], [1, 1], 1),
        call(tensor(1, 4, 6, 6), tensor(6, 2, 3, 3), tensor(6), [2, 1], [1, 2], [1, 2], 2),
        call(tensor(2, 7), tensor(3, 2, 3)).of("aten.conv1d.default"),
        call(tensor(1, 2, 5, 5), tensor(3, 2, 2, 3), None, [1, 1], "same", [1, 2]).of("aten.conv2d.padding"),
    ],
)
def conv(
    g: OnnxBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[Int] = (1,),
    padding: Sequence[Int] | str = (0,),
    dilation: Sequence[Int] = (1,),
    groups: Int = 1,
) -> Value:
    """Slide filters over the input.

    torch gives one padding for each axis. ONNX wants every "before", and then every "after".
    With "same", an odd total puts the extra cell after.
    ONNX's number of groups is fixed. One that follows the batch, as in StyleGAN, becomes a loop over the groups.
    So are its padding, stride and dilation. Computed ones pad the input, thin out the result and spread the filters.
    """
    count, single = weight.rank - 2, [0] * (x.rank < weight.rank)
    dilations = each(dilation, count)
    if padding == "same":
        totals = [g.mul(g.sub(size, 1), gap) for size, gap in zip(g.sizes(weight)[2:], dilations, strict=True)]
        pads = [g.div(total, 2) for total in totals] + [g.div(g.add(total, 1), 2) for total in totals]
    else:
        pads = [*each(0 if isinstance(padding, str) else padding, count)] * 2
    if not _are_fixed(*pads):
        x = _padded(g, x, pads[:count], pads[count:])
        pads = [0 for _ in pads]
    if not _are_fixed(*dilations):
        weight, dilations = _spread(g, weight, dilations), [1] * count
    steps = each(stride, count)
    op = partial(g.Conv, strides=[step if _are_fixed(step) else 1 for step in steps], pads=pads, dilations=dilations)
    y = _in_groups(g, op, groups, g.unsqueeze(x, single), weight, bias)
    for axis, step in enumerate(steps, 2):
        y = y if _are_fixed(step) else g.Gather(y, g.arange(g.size(y, axis), 0, step), axis=axis)
    return g.squeeze(y, single)


@rule(
    "aten.conv_transpose2d.input",
    "aten.conv_transpose1d.default",
    "aten.conv_transpose3d.input",
    examples=[call(tensor(1, 4, 3, 3), tensor(4, 3, 3, 2), tensor(6), [2, 3], [1, 0], [1, 2], 2, [1, 2])],
)
def conv_transpose(
    g: OnnxBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[Int] = (1,),
    padding: Sequence[Int] = (0,),
    output_padding: Sequence[Int] = (0,),
    groups: Int = 1,
    dilation: Sequence[Int] = (1,),
) -> Value:
    """Stamp a filter for each input cell, which undoes a convolution's change of size.

    Here `padding` crops the result, and `output_padding` gives some of it back at the far end.
    ONNX's settings are fixed. Computed ones spread the input or the filters, and crop the result afterwards.
    """
    count, single = weight.rank - 2, [0] * (x.rank < weight.rank)
    before, extra = each(padding, count), each(output_padding, count)
    steps, gaps = each(stride, count), each(dilation, count)
    if not _are_fixed(*before, *extra, *steps, *gaps):
        x, steps = (x, steps) if _are_fixed(*steps) else (_spread(g, x, steps), [1] * count)
        weight, gaps = (weight, gaps) if _are_fixed(*gaps) else (_spread(g, weight, gaps), [1] * count)
        y = conv_transpose(g, x, weight, None, steps, groups=groups, dilation=gaps)
        y = _padded(g, y, [0] * count, extra)
        for axis, crop in enumerate(before, -count):
            y = g.slice(y, axis, crop, g.sub(g.size(y, axis), crop))
        return g.Add(y, g.unsqueeze(bias, list(range(1, count + 1)))) if bias else y
    after = [max(crop - more, 0) for crop, more in zip(before, extra, strict=True)]
    op = partial(
        g.ConvTranspose,
        strides=steps,
        pads=before + after,
        output_padding=[max(more - crop, 0) for crop, more in zip(before, extra, strict=True)],
        dilations=gaps,
    )
    return g.squeeze(_in_groups(g, op, groups, g.unsqueeze(x, single), weight, bias), single)


@rule(
    "aten.convolution.default",
    examples=[call(tensor(1, 2, 5), tensor(2, 2, 3), None, [2], [1], [1], flag, [0], 1) for flag in (False, True)],
)
def convolution(
    g: OnnxBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Int],
    padding: Sequence[Int],
    dilation: Sequence[Int],
    transposed: bool,
    output_padding: Sequence[Int],
    groups: Int,
) -> Value:
    """The general form to which torch lowers both kinds of convolution."""
    if transposed:
        return conv_transpose(g, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(g, x, weight, bias, stride, padding, dilation, groups)


def _patches(
    g: OnnxBuilder, sizes: Sequence[Int], kernel: Sequence[Int], dilation: Sequence[Int], stride: Sequence[Int]
) -> Value:
    """[cells of a window, windows]: the position of each in a flattened image."""
    tables = []
    for size, cells, gap, step in zip(sizes, each(kernel, 2), each(dilation, 2), each(stride, 2), strict=True):
        starts = g.arange(g.sub(size, g.mul(gap, g.sub(cells, 1))), 0, step)
        tables.append(g.Add(g.unsqueeze(g.arange(g.mul(cells, gap), 0, gap), 1), starts))
    places = g.Add(g.unsqueeze(g.Mul(tables[0], sizes[1]), 1, 3), g.unsqueeze(tables[1], 0, 2))
    return g.reshape(places, [g.mul(*each(kernel, 2)), -1])


@rule(
    "aten.im2col.default", "convkit.im2col.default", examples=[call(tensor(1, 2, 5, 6), [2, 3], [2, 1], [1, 0], [1, 2])]
)
def im2col(
    g: OnnxBuilder,
    x: Value,
    kernel: Sequence[Int],
    dilation: Sequence[Int],
    padding: Sequence[Int],
    stride: Sequence[Int],
) -> Value:
    """`F.unfold`: each window of a convolution as a column."""
    x = _padded(g, x, each(padding, 2), each(padding, 2))
    *batch, channels, height, width = g.sizes(x)
    flat = g.reshape(x, [*batch, channels, g.mul(height, width)])
    columns = g.Gather(flat, _patches(g, [height, width], kernel, dilation, stride), axis=-1)
    return g.reshape(columns, [*batch, g.mul(channels, *each(kernel, 2)), g.size(columns, -1)])


@rule(
    "aten.col2im.default",
    "convkit.col2im.default",
    examples=[call(tensor(1, 8, 12), [4, 5], [2, 2], [1, 1], [0, 0], [1, 1])],
)
def col2im(
    g: OnnxBuilder,
    x: Value,
    size: Sequence[Int],
    kernel: Sequence[Int],
    dilation: Sequence[Int],
    padding: Sequence[Int],
    stride: Sequence[Int],
) -> Value:
    """`F.fold`: put columns back as windows of an image, and add where they overlap."""
    borders, cells = each(padding, 2), g.mul(*each(kernel, 2))
    padded = [g.add(length, g.mul(2, border)) for length, border in zip(size, borders, strict=True)]
    *batch, rows, windows = g.sizes(x)
    front = [*batch, g.div(rows, cells)]
    places = g.flatten(_patches(g, padded, kernel, dilation, stride))
    canvas = g.full([*front, g.mul(*padded)], 0, x.dtype)
    image = g.reshape(
        index_add(g, canvas, -1, places, g.reshape(x, [*front, g.mul(cells, windows)])), [*front, *padded]
    )
    for axis, border, length in zip((-2, -1), borders, size, strict=True):
        image = g.slice(image, axis, border, g.add(border, length)) if border != 0 else image
    return image
