"""Ops that move elements about without changing them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import END, Int
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import Ints, Number, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_X, _IMAGE = tensor(2, 3, 4), tensor(2, 8, 4, 6)


@rule(
    "reshape",
    examples=[
        call(_X, shape=[0, -1]),
        call(_X, shape=[literal([4], "int64"), -1, 2]),
        call(_X, shape=literal([6, 4], "int32")),
    ],
)
def reshape(g: PaddleBuilder, x: Value, *, shape: Ints) -> Value:
    """The same elements in another shape. In both, -1 is "the rest" and 0 is "as the input has it"."""
    if x.dims and 0 in x.dims and g.result.dims and 0 in g.result.dims:  # there, 0 means zero
        return g.reshape(x, g.integers(shape))
    return g.Reshape(x, g.ints(shape))


@rule("flatten", examples=[call(_IMAGE, start_axis=1, stop_axis=-1), call(_IMAGE, start_axis=1, stop_axis=2)])
def flatten(g: PaddleBuilder, x: Value, *, start_axis: int, stop_axis: int) -> Value:
    """Merge a run of axes into one. ONNX's Flatten always gives a matrix, so the other cases reshape."""
    if not x.rank:
        return g.flat(x)
    first, last = start_axis % x.rank, stop_axis % x.rank
    if (first, last) == (1, x.rank - 1):
        return g.Flatten(x, axis=1)
    return g.Reshape(x, g.ints([0] * first + [-1] + [g.size(x, axis) for axis in range(last + 1, x.rank)]))


@rule("flatten2", examples=[call(_IMAGE, axis=2)])
def flatten2(g: PaddleBuilder, x: Value, *, axis: int) -> Value:
    """A matrix whose rows are the axes before `axis`: exactly ONNX's Flatten."""
    return g.Flatten(x, axis=axis)


@rule("squeeze", examples=[call(tensor(2, 1, 3, 1)), call(tensor(2, 1, 3, 1), axis=[-1, 2])])
def squeeze(g: PaddleBuilder, x: Value, *, axis: Ints) -> Value:
    """Drop axes of length 1. Paddle passes over a listed axis of another length, where ONNX would fail."""
    listed = sorted({each % x.rank for each in g.fixed(axis, "axis")}) if x.rank else []
    ones = [each for each in listed or range(x.rank) if x.shape[each] == 1]
    unknown = [each for each in listed or range(x.rank) if not isinstance(x.shape[each], int)]
    if unknown and not listed:
        return g.Squeeze(x)
    missing = len(unknown) if g.result.dims is None else x.rank - len(ones) - g.result.rank
    if missing not in (0, len(unknown)):
        raise Unsupported("which of its dynamic axes have length 1 is not known before running")
    return g.squeeze(x, sorted(ones + unknown[:missing]))


@rule("unsqueeze", examples=[call(_X, axis=[1]), call(_X, axis=[2, 0, -1])])
def unsqueeze(g: PaddleBuilder, x: Value, *, axis: Ints) -> Value:
    """Add axes of length 1. Paddle inserts them one after another; ONNX counts them all in the result."""
    is_new = [False] * x.rank
    for each in g.fixed(axis, "axis"):
        is_new.insert(each % (len(is_new) + 1), True)
    return g.unsqueeze(x, [position for position, new in enumerate(is_new) if new])


@rule("transpose", examples=[call(_X, perm=[2, 0, 1])])
def transpose(g: PaddleBuilder, x: Value, *, perm: Sequence[int]) -> Value:
    """Put the axes in the order `perm`."""
    return g.transpose(x, perm)


@rule("expand", examples=[call(tensor(3, 1), shape=[2, -1, 4]), call(tensor(3, 1), shape=literal([-1, 4], "int64"))])
def expand(g: PaddleBuilder, x: Value, *, shape: Ints) -> Value:
    """Broadcast to a shape. Paddle keeps an axis for -1; in ONNX, 1 does that."""
    return g.expand(x, [abs(size) if isinstance(size, int) else g.Abs(size) for size in g.integers(shape)])


@rule("expand_as", examples=[call(tensor(3, 1), _X, target_shape=[2, 3, 4])])
def expand_as(g: PaddleBuilder, x: Value, y: Value | None, *, target_shape: Sequence[int]) -> Value:
    """Broadcast to the shape of y. The stored shape serves only where y is absent."""
    return expand(g, x, shape=target_shape) if y is None else g.expand(x, g.sizes(y))


@rule("broadcast_tensors", examples=[call([tensor(3, 1), tensor(2, 1, 4)])])
def broadcast_tensors(g: PaddleBuilder, parts: Sequence[Value]) -> list[Value]:
    """Each tensor in the shape that all share. Expand broadcasts both ways, so each meets the others in turn."""
    results = list(parts)
    for other in parts:
        results = [g.expand(each, g.sizes(other)) for each in results]
    return results


@rule(
    "tile",
    "expand_v1",
    examples=[
        call(_X, repeat_times=[2, 1]),
        call(tensor(3), repeat_times=[2, literal([2], "int64")]),
        call(_X, repeat_times=[1, 2, 3]).of("expand_v1"),
    ],
)
def tile(g: PaddleBuilder, x: Value, *, repeat_times: Ints) -> Value:
    """Repeat the whole tensor. ONNX wants one count an axis, so the shorter side is padded with ones.

    The first op named `expand` tiled, and did not broadcast.
    """
    times = g.integers(repeat_times)
    x = g.unsqueeze(x, list(range(len(times) - x.rank)))
    return g.Tile(x, g.ints([1] * (x.rank - len(times)) + times))


@rule("concat", examples=[call([_X, tensor(2, 1, 4)], axis=1), call([_X, _X], axis=-1)])
def concat(g: PaddleBuilder, parts: Sequence[Value], *, axis: Int) -> Value:
    """Join tensors along an axis that they have."""
    if parts[0].kind == "sequence":
        return g.ConcatFromSequence(parts[0], axis=g.fixed(axis, "axis")[0])
    return g.concat([g.flat(part) if part.dims == () else part for part in parts], g.fixed(axis, "axis")[0])


@rule("stack", examples=[call([_X, _X], axis=-1), call([tensor(), tensor()])])
def stack(g: PaddleBuilder, parts: Sequence[Value], *, axis: int) -> Value:
    """Join tensors along a new axis: each gets that axis, and then they are concatenated."""
    return g.concat([g.unsqueeze(part, axis) for part in parts], axis)


@rule(
    "split",
    "split_with_num",
    examples=[
        call(_X, sections=[1, -1, 1], axis=2),
        call(_X, num=2, axis=2),
        call(_X, sections=[literal([1], "int64"), -1], axis=1),
        call(_X, num=3, axis=1).of("split_with_num"),
    ],
)
def split(g: PaddleBuilder, x: Value, *, axis: Int, sections: Ints = (), num: int = 0) -> list[Value]:
    """Cut along an axis, into `num` equal parts or into sections, of which one may be -1 for the rest."""
    along, sizes = g.axis(axis, x), g.integers(sections)
    if num or not sizes:
        return list(g.Split(x, axis=along, outputs=len(g.node.outputs)))
    if any(isinstance(size, Value) for size in sizes):
        given = g.ints(sizes)
        rest = g.Sub(g.add(g.size(x, along), -1), g.reduce("ReduceSum", given, None))
        return list(g.Split(x, g.Where(g.Less(given, 0), rest, given), axis=along, outputs=len(sizes)))
    if -1 in sizes:
        sizes[sizes.index(-1)] = g.sub(g.size(x, along), sum(g.fixed(sizes, "sections")) + 1)
    return list(g.Split(x, sizes, axis=along, outputs=len(sizes)))


@rule("unbind", "unstack", examples=[call(_X, axis=1), call(_X, axis=-1, num=4).of("unstack")])
def unbind(g: PaddleBuilder, x: Value, *, axis: int) -> list[Value]:
    """Every slice along an axis, without that axis."""
    return [g.Gather(x, index, axis=axis) for index in range(len(g.node.outputs))]


def _columns(g: PaddleBuilder, parts: Sequence[Value], start: int, length: int) -> list[Value]:
    end = END if length < 0 or start + length == 0 else start + length
    return [g.slice(part, 1, start, end) for part in parts]


@rule("partial_concat", examples=[call([tensor(2, 5), tensor(2, 5)], start_index=1, length=2)])
def partial_concat(g: PaddleBuilder, parts: Sequence[Value], *, start_index: int, length: int) -> Value:
    """Take the same columns of several matrices, and join them side by side."""
    return g.concat(_columns(g, parts, start_index, length), 1)


@rule("partial_sum", examples=[call([tensor(2, 5), tensor(2, 5)], start_index=2)])
def partial_sum(g: PaddleBuilder, parts: Sequence[Value], *, start_index: int, length: int) -> Value:
    """Take the same columns of several matrices, and add them up."""
    return g.Sum(*_columns(g, parts, start_index, length))


@rule("flip", examples=[call(_X, axis=[0, -1])])
def flip(g: PaddleBuilder, x: Value, *, axis: Sequence[int]) -> Value:
    """Reverse axes: a slice with a step of -1."""
    for each in axis:
        x = g.slice(x, each, -1, -END, -1)
    return x


@rule(
    "roll",
    examples=[call(_X, shifts=[1, -5], axis=[1, 2]), call(_X, shifts=[5]), call(_X, shifts=[0], axis=[0])],
)
def roll(g: PaddleBuilder, x: Value, *, shifts: Ints, axis: Sequence[int]) -> Value:
    """Shift with wrap-around: the tail is cut off and put in front. Without axes, x counts as flat."""
    if not axis:
        return g.reshape(roll(g, g.flat(x), shifts=shifts, axis=[0]), g.sizes(x))
    for shift, each in zip(g.integers(shifts), axis, strict=True):
        size = g.size(x, each)
        cut = -shift % size if isinstance(shift, int) and isinstance(size, int) else g.Mod(g.sub(0, shift), size)
        dims, x = x.dims, g.concat([g.slice(x, each, cut), g.slice(x, each, 0, cut)], each)
        x.dims = dims
    return x


@rule(
    "repeat_interleave",
    "repeat_interleave_with_tensor_index",
    examples=[
        call(_X, repeats=2, axis=1),
        call(_X, literal([2, 0, 3], "int64"), axis=1).of("repeat_interleave_with_tensor_index"),
    ],
)
def repeat_interleave(g: PaddleBuilder, x: Value, repeats: Int, *, axis: int) -> Value:
    """Repeat each slice in place, as in a, a, b, b: a Gather of positions that repeat."""
    if isinstance(repeats, int):
        return g.Gather(x, g.Div(g.arange(g.mul(g.size(x, axis), repeats)), repeats), axis=axis)
    return g.Gather(x, owners(g, g.expand(g.flat(repeats), [g.size(x, axis)])), axis=axis)


def owners(g: PaddleBuilder, counts: Value) -> Value:
    """For counts 2, 0, 3 the positions 0, 0, 2, 2, 2."""
    counts = g.cast(counts, np.int64)
    positions = g.unsqueeze(g.arange(g.reduce("ReduceSum", counts, None)), 1)
    return g.reduce("ReduceSum", g.cast(g.at_least(positions, g.CumSum(counts, 0)), np.int64), [1])


@rule("pad", examples=[call(_X, paddings=[0, 1, 2, 0, 1, 3], pad_value=1.5)])
def pad(g: PaddleBuilder, x: Value, *, paddings: Sequence[int], pad_value: Number) -> Value:
    """Pad every axis with a constant. Paddle lists before and after axis by axis; ONNX all befores first."""
    return g.pad(x, paddings[::2], paddings[1::2], pad_value)


_VOLUME = tensor(1, 2, 3, 4, 5)


@rule(
    "pad3d",
    examples=[
        *(call(_VOLUME, paddings=[1, 2, 0, 1, 2, 0], mode=mode) for mode in ("reflect", "replicate", "circular")),
        call(_VOLUME, paddings=[1, 2, 0, 1, 2, 0], pad_value=3.0, data_format="NDHWC"),
        call(_VOLUME, paddings=literal([1, 2, 0, 1, 2, 0], "int32")),
    ],
)
def pad3d(g: PaddleBuilder, x: Value, *, paddings: Ints, mode: str, pad_value: float, data_format: str) -> Value:
    """Pad a volume; `F.pad` of images comes here too. The list runs from the last axis backwards, as torch's."""
    sizes, x = g.integers(paddings), g.channels_first(x, data_format)
    begins, ends = sizes[-2::-2], sizes[::-2]
    if mode == "circular" and g.opset < 19:
        for axis, before, after in zip((2, 3, 4), begins, ends, strict=True):
            size = g.size(x, axis)
            x = g.Gather(x, g.Mod(g.arange(g.add(size, after), g.sub(0, before)), size), axis=axis)
    else:
        x = g.pad(x, begins, ends, pad_value, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))
    return g.channels_back(x, data_format)


@rule(
    "pixel_shuffle",
    examples=[call(_IMAGE, upscale_factor=2), call(tensor(1, 2, 3, 8), upscale_factor=2, data_format="NHWC")],
)
def pixel_shuffle(g: PaddleBuilder, x: Value, *, upscale_factor: int, data_format: str) -> Value:
    """Trade channels for pixels. Paddle's order is DepthToSpace's CRD mode, which is not its default."""
    larger = g.DepthToSpace(g.channels_first(x, data_format), blocksize=upscale_factor, mode="CRD")
    return g.channels_back(larger, data_format)


@rule("pixel_unshuffle", examples=[call(_IMAGE, downscale_factor=2)])
def pixel_unshuffle(g: PaddleBuilder, x: Value, *, downscale_factor: int, data_format: str) -> Value:
    """Trade pixels for channels. SpaceToDepth orders the channels otherwise, so this transposes."""
    x, factor = g.channels_first(x, data_format), downscale_factor
    batch, channels, height, width = g.sizes(x)
    height, width = g.div(height, factor), g.div(width, factor)
    blocks = g.transpose(g.reshape(x, [batch, channels, height, factor, width, factor]), [0, 1, 3, 5, 2, 4])
    return g.channels_back(g.reshape(blocks, [batch, g.mul(channels, factor**2), height, width]), data_format)


@rule(
    "channel_shuffle", "shuffle_channel", examples=[call(_IMAGE, groups=2), call(_IMAGE, group=4).of("shuffle_channel")]
)
def channel_shuffle(g: PaddleBuilder, x: Value, *, groups: int = 1, group: int = 1, data_format: str = "NCHW") -> Value:
    """Deal the channels of each group out among all groups, as ShuffleNet does."""
    axis = -1 if data_format.endswith("C") else 1
    order = g.swap(g.reshape(g.arange(g.size(x, axis)), [groups * group, -1]), 0, 1)
    return g.Gather(x, g.flat(order), axis=axis)


@rule("temporal_shift", examples=[call(tensor(6, 8, 2, 2), seg_num=3)])
def temporal_shift(g: PaddleBuilder, x: Value, *, seg_num: int, shift_ratio: float, data_format: str) -> Value:
    """In a video, take some channels from the frame before and as many from the frame after."""
    x = g.channels_first(x, data_format)
    channels, sizes = g.known_size(x, 1), g.sizes(x)
    first, second = int(channels * shift_ratio), int(channels * 2 * shift_ratio)
    frames = g.pad(g.reshape(x, [-1, seg_num, *sizes[1:]]), [1, 0, 0, 0], [1, 0, 0, 0])
    parts = [
        g.slice(g.slice(frames, 1, start, start + seg_num), 2, low, high)
        for start, low, high in ((0, 0, first), (2, first, second), (1, second, channels))
    ]
    return g.channels_back(g.reshape(g.concat(parts, 2), sizes), data_format)
