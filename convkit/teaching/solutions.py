"""One right answer to each exercise of the course."""

from __future__ import annotations

import math
from typing import Any

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Graph, Value
from convkit.mapping.rules import rule


@rule("aten.silu.default")
def silu(g: OnnxBuilder, x: Value) -> Value:
    """x times its own sigmoid."""
    return g.Mul(x, g.Sigmoid(x))


@rule("aten.leaky_relu.default")
def leaky_relu(g: OnnxBuilder, x: Value, slope: float = 0.01) -> Value:
    """Max(x, slope·x) looks the same, but is wrong for a slope above 1."""
    return g.Where(g.Greater(x, 0), x, g.Mul(x, slope))


@rule("aten.hardswish.default")
def hardswish(g: OnnxBuilder, x: Value) -> Value:
    """HardSwish came with opset 14; before that it is spelled out."""
    if g.opset >= 14:
        return g.HardSwish(x)
    return g.Mul(x, g.Div(g.Clip(g.Add(x, 3), 0, 6), 6))


@rule("aten.softmax.int")
def softmax(g: OnnxBuilder, x: Value, axis: int) -> Value:
    """Before opset 13, Softmax covers `axis` and all later axes. On the last axis the two agree."""
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return g.Transpose(g.Softmax(g.Transpose(x, perm=order), axis=-1), perm=order)


@rule("aten.constant_pad_nd.default")
def pad(g: OnnxBuilder, x: Value, widths: list[int], fill: float = 0) -> Value:
    """torch pairs (before, after) from the last axis on. ONNX lists all befores, then all afters."""
    untouched = [0] * (x.rank - len(widths) // 2)
    befores, afters = widths[0::2][::-1], widths[1::2][::-1]
    return g.Pad(x, untouched + befores + untouched + afters, fill)


@rule("aten.conv2d.default")
def conv2d(
    g: OnnxBuilder,
    x: Value,
    weight: Value,
    bias: Value,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Value:
    """[rows, columns] twice is top, left, bottom, right."""
    return g.Conv(x, weight, bias, strides=stride, pads=padding * 2, dilations=dilation, group=groups)


@rule("aten.embedding.default")
def embedding(g: OnnxBuilder, table: Value, ids: Value, padding_idx: int = -1) -> Value:
    """In torch, `padding_idx` only stops the gradient: the stored row is returned."""
    return g.Gather(table, ids)


@rule("aten.gather.default")
def gather(g: OnnxBuilder, x: Value, axis: int, index: Value) -> Value:
    """ONNX's Gather takes whole slices. One element for each index is GatherElements."""
    return g.GatherElements(x, index, axis=axis)


@rule("aten.stack.default")
def stack(g: OnnxBuilder, parts: list[Value], axis: int = 0) -> Value:
    """A sequence, joined along a new axis."""
    return g.ConcatFromSequence(g.SequenceConstruct(*parts), axis=axis, new_axis=1)


@rule("higher_order.cond")
def cond(g: OnnxBuilder, condition: Value, on_true: Graph, on_false: Graph, operands: Any) -> Value:
    """If's branches take no inputs; they read the values around them."""
    yes = g.subgraph([], lambda: g.inline(on_true, operands))
    no = g.subgraph([], lambda: g.inline(on_false, operands))
    return g.If(condition, then_branch=yes, else_branch=no)


@rule("aten.logsumexp.default")
def logsumexp(g: OnnxBuilder, x: Value, axes: list[int], keepdim: bool = False) -> Value:
    """exp overflows float32 above 88, so the largest element is taken out first and added back."""
    # A row of nothing but -inf would need one more guard, as -inf - -inf is NaN. The exercise has none.
    top = g.ReduceMax(x, axes=axes)
    total = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(x, top)), axes=axes)), top)
    return total if keepdim else g.Squeeze(total, axes=axes)


@rule("aten.gelu.default")
def gelu(g: OnnxBuilder, x: Value, *, approximate: str = "none") -> Value:
    """The two forms differ by up to 5e-4, which near -2.7 is 5% of the value."""
    if approximate == "tanh":
        curve = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        curve = g.Erf(g.Div(x, math.sqrt(2)))
    return g.Mul(g.Mul(x, 0.5), g.Add(curve, 1))


@rule("aten.flatten.using_ints")
def flatten(g: OnnxBuilder, x: Value, first: int = 0, last: int = -1) -> Value:
    """The sizes that stay are read from `x` as the model runs, and -1 stands for the rest."""
    sizes = [g.size(x, axis) for axis in range(x.rank)]
    return g.Reshape(x, [*sizes[: first % x.rank], -1, *sizes[last % x.rank + 1 :]])


@rule("aten.mean.dim")
def mean(g: OnnxBuilder, x: Value, axes: list[int], keepdim: bool = False) -> Value:
    """The count is a value of the graph, and an integer, so it is cast before it divides."""
    count = g.mul(*(g.size(x, axis) for axis in axes))
    return g.Div(g.ReduceSum(x, axes=axes, keepdims=int(keepdim)), g.cast(count, x.dtype))


@rule("aten.fake_quantize_per_tensor_affine.default")
def fake_quantize(g: OnnxBuilder, x: Value, scale: float, zero_point: int, low: int, high: int) -> Value:
    """Round before adding the zero point: a tie goes to the even number, and an odd zero point would move it."""
    level = g.Clip(g.Add(g.Round(g.Div(x, scale)), zero_point), low, high)
    return g.Mul(g.Sub(level, zero_point), scale)


@rule("aten.fake_quantize_per_channel_affine.default")
def per_channel(g: OnnxBuilder, x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int) -> Value:
    """Broadcasting lines shapes up from the right, so the scales need a 1 for each axis after theirs."""
    along = [-1] + [1] * (x.rank - axis - 1)
    scale, zero_point = g.Reshape(scales, along), g.Reshape(g.cast(zero_points, x.dtype), along)
    level = g.Clip(g.Add(g.Round(g.Div(x, scale)), zero_point), low, high)
    return g.Mul(g.Sub(level, zero_point), scale)
