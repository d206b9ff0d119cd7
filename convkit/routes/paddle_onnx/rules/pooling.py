"""Pools: the largest or the average element of each window."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import Int
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.paddle_onnx.builder import Ints, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.routes.paddle_onnx.windows import covers, window_padding
from convkit.system.errors import Unsupported

_IMAGE, _VOLUME = tensor(2, 3, 7, 10), tensor(1, 2, 4, 5, 6)
_HALVE = {"kernel_size": [3, 3], "strides": [2, 2]}


def _bins(g: PaddleBuilder, size: Int, count: int) -> tuple[Value, Value]:
    """For each adaptive window its positions, padded by repeating the last, and their weights in an average."""
    if isinstance(size, int) and size + count < 1 << 20:
        first, end = np.arange(count)[:, None] * size // count, -(-np.arange(1, count + 1)[:, None] * size // count)
        reach = first + np.arange((end - first).max())
        return g.constant(np.minimum(reach, end - 1)), g.constant((reach < end) / (end - first))
    numbers = g.unsqueeze(g.arange(count), 1)
    starts, ends = g.Div(g.Mul(numbers, size), count), g.Div(g.Add(g.Mul(numbers, size), g.add(size, count - 1)), count)
    positions = g.Add(starts, g.arange(g.add(g.div(size, count), 2)))
    weights = g.Div(g.cast(g.Less(positions, ends), np.float32), g.cast(g.Sub(ends, starts), np.float32))
    return g.smaller(positions, g.Sub(ends, 1)), weights


def _adaptive(g: PaddleBuilder, x: Value, counts: Sequence[int], largest: bool) -> Value:
    if all(count == 1 for count in counts):
        return g.GlobalMaxPool(x) if largest else g.GlobalAveragePool(x)
    pairs = list(zip(x.shape[2:], counts, strict=True))
    kernel = [size // count for size, count in pairs if isinstance(size, int) and size % count == 0]
    if len(kernel) == len(counts):
        return g.op("MaxPool" if largest else "AveragePool", x, kernel_shape=kernel, strides=kernel)
    for axis, count in enumerate(counts, start=2):
        if x.shape[axis] == count:
            continue
        positions, weights = _bins(g, g.size(x, axis), count)
        windows = g.Gather(x, positions, axis=axis)
        if not largest:
            windows = g.Mul(windows, g.unsqueeze(g.cast(weights, x.dtype), list(range(2, x.rank - axis + 1))))
        x = g.reduce("ReduceMax" if largest else "ReduceSum", windows, [axis + 1])
    return x


def _rounded_up(
    x: Value, kernel: Sequence[int], strides: Sequence[int], begins: list[int], ends: list[int]
) -> list[int]:
    """The padding at the end with which rounding down gives as many windows as rounding up."""
    rows = zip(x.shape[2:], kernel, strides, begins, ends, strict=True)
    return [
        end + ((width - size - begin - end) % stride if isinstance(size, int) else stride - 1)
        for size, width, stride, begin, end in rows
    ]


def _require_cells(kernel: Sequence[int], *sides: list[int]) -> None:
    if any(pad >= width for side in sides for pad, width in zip(side, kernel, strict=True)):
        raise Unsupported("a window can lie wholly in the padding, where Paddle's result is not a real element")


@rule(
    "pool2d",
    "pool3d",
    examples=[
        call(_IMAGE, **_HALVE, paddings=[1, 1], pooling_type="max", ceil_mode=False),
        call(_IMAGE, **_HALVE, paddings=[1, 1], pooling_type="avg", ceil_mode=True),
        call(_IMAGE, **_HALVE, paddings=[1, 1], pooling_type="avg", exclusive=False, ceil_mode=True),
        call(_IMAGE, **_HALVE, paddings=[0, 1, 1, 0], pooling_type="avg", exclusive=False),
        call(_IMAGE, **_HALVE, padding_algorithm="SAME", data_format="NHWC"),
        call(_IMAGE, kernel_size=[3, 4], adaptive=True, pooling_type="avg"),
        call(_IMAGE, kernel_size=[7, 5], adaptive=True, pooling_type="avg"),
        call(_IMAGE, kernel_size=[9, 3], adaptive=True, pooling_type="avg"),
        call(_IMAGE, global_pooling=True, pooling_type="avg"),
        call(_VOLUME, kernel_size=[2, 2, 3], strides=[2, 2, 2], ceil_mode=True).of("pool3d"),
        call(_VOLUME, kernel_size=[3, 2, 4], adaptive=True, pooling_type="avg").of("pool3d"),
    ],
)
def pool(
    g: PaddleBuilder,
    x: Value,
    *,
    kernel_size: Ints,
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Value:
    """The largest or the average element of each window.

    `exclusive`, the default, leaves padding out of an average, where torch counts it. `ceil_mode`
    is written as more padding at the end, which every opset has. With `adaptive`, `kernel_size` is
    the size of the output, and window i covers floor(i·n/m) to ceil((i+1)·n/m).
    """
    if pooling_type not in ("max", "avg"):
        raise Unsupported(f"there is no {pooling_type!r} pooling in ONNX")
    x, largest = g.channels_first(x, data_format), pooling_type == "max"
    kernel = [1] * (x.rank - 2) if global_pooling else g.fixed(kernel_size, "kernel size")
    if global_pooling or adaptive:
        return g.channels_back(_adaptive(g, x, kernel, largest), data_format)
    op, counts_padding = "MaxPool" if largest else "AveragePool", not largest and not exclusive
    pads = window_padding(x.shape[2:], kernel, strides, paddings, padding_algorithm)
    if pads is None:
        if counts_padding or not covers(kernel, strides):
            raise Unsupported("this SAME pool needs a fixed image size", hint="export with that size fixed")
        return g.channels_back(g.op(op, x, kernel_shape=kernel, strides=strides, auto_pad="SAME_UPPER"), data_format)
    begins, ends = pads
    ends = _rounded_up(x, kernel, strides, begins, ends) if ceil_mode else ends
    _require_cells(kernel, begins, ends)
    if counts_padding and any(end > begin for begin, end in zip(begins, ends, strict=True)):
        # At the end, Paddle counts only as much padding as there is at the start.
        counted = [min(pair) for pair in zip(begins, ends, strict=True)]
        x, counts_padding = g.pad(x, begins, counted), False
        begins, ends = [0] * len(begins), [end - some for end, some in zip(ends, counted, strict=True)]
    result = g.op(
        op, x, kernel_shape=kernel, strides=strides, pads=begins + ends, count_include_pad=counts_padding or None
    )
    return g.channels_back(result, data_format)


def _adaptive_positions(g: PaddleBuilder, x: Value, counts: Sequence[int]) -> Value:
    """Last axis first, so that of equal elements the first in reading order wins."""
    sizes = g.sizes(x)
    found = g.expand(g.reshape(g.arange(g.mul(*sizes[2:])), sizes[2:]), sizes)
    for axis in reversed(range(2, x.rank)):
        positions, _ = _bins(g, sizes[axis], counts[axis - 2])
        windows = g.Gather(x, positions, axis=axis)
        best = g.ArgMax(windows, axis=axis + 1, keepdims=1)
        found = g.squeeze(g.GatherElements(g.Gather(found, positions, axis=axis), best, axis=axis + 1), axis + 1)
        x = g.reduce("ReduceMax", windows, [axis + 1])
    return found


@rule(
    "max_pool2d_with_index",
    "max_pool3d_with_index",
    examples=[
        call(_IMAGE, **_HALVE, paddings=[1, 1]),
        call(_IMAGE, kernel_size=[3, 4], adaptive=True),
        call(_VOLUME, kernel_size=[2, 2, 2], strides=[2, 2, 2], ceil_mode=True).of("max_pool3d_with_index"),
    ],
)
def max_pool_with_index(
    g: PaddleBuilder,
    x: Value,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool,
) -> list[Value]:
    """A max pool that also says where each winner was: within its own channel, where ONNX counts from the start."""
    if adaptive or global_pooling:
        counts = [1] * (x.rank - 2) if global_pooling else kernel_size
        positions = [g.cast(_adaptive_positions(g, x, counts), np.int32)] if g.wanted(1) else []
        return [_adaptive(g, x, counts, True), *positions]
    begins = list(paddings)
    ends = _rounded_up(x, kernel_size, strides, begins, begins) if ceil_mode else begins
    _require_cells(kernel_size, begins, ends)
    window = {"kernel_shape": kernel_size, "strides": strides, "pads": begins + ends}
    if not g.wanted(1):
        return [g.MaxPool(x, **window)]
    if g.opset < 10:
        raise needs("MaxPool's positions within a channel", 10)
    pooled, found = g.MaxPool(x, **window, outputs=2)
    return [pooled, g.cast(g.Mod(found, g.mul(*g.sizes(x)[2:])), np.int32)]
