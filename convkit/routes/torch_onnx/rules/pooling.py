"""Pooling: the mean or the largest value of each window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ml_dtypes import finfo

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.formats.torch.sliding import each
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.promotion import extreme, widened
from convkit.routes.torch_onnx.rules import formulas, rule
from convkit.routes.torch_onnx.rules.scattering import scatter

_IMAGE = tensor(1, 2, 5, 7)
_HOLES = literal([[[1, math.nan, 2, 3], [-math.inf] * 4]])
# After these, onnxruntime keeps an image in a blocked layout, which few ops can read.
_CONVOLUTIONAL = {"Conv", "BatchNormalization", "Relu"}


def _ops(pattern: str) -> list[str]:
    return [f"aten.{pattern.format(count)}.default" for count in (2, 1, 3)]


def _computed(pattern: str) -> list[str]:
    """The ops that the capture records where a window is computed at run time."""
    return [op.replace("aten.", "convkit.") for op in _ops(pattern)]


def _spatial_rank(g: OnnxBuilder) -> int:
    return next(count for count in (1, 2, 3) if f"{count}d" in g.node.op)


@dataclass(frozen=True)
class _Window:
    """How a window moves along one axis. The rules that gather it take values, and the others ints alone."""

    size: Any
    stride: Any
    dilation: Any
    before: Any
    after: Any
    span: Any


def _windows(
    g: OnnxBuilder,
    x: Value,
    kernel: Sequence[Int],
    stride: Sequence[Int],
    padding: Sequence[Int],
    dilation: Sequence[Int],
    ceil_mode: bool,
) -> list[_Window]:
    """`ceil_mode` becomes more padding at the far end, since its meaning in ONNX changed with the opset.

    torch drops a window that would start in the padding, so that padding stays under one window.
    """
    count = _spatial_rank(g)
    columns = (each(values, count) for values in (kernel, stride or kernel, dilation, padding))
    windows = []
    for length, size, step, gap, pad in zip(x.shape[-count:], *columns, strict=True):
        span: Any = g.add(g.mul(gap, g.sub(size, 1)), 1)
        after = pad
        if ceil_mode and all(isinstance(number, int) for number in (length, span, step, pad)):
            extra = (span - length - 2 * pad) % step
            after = pad if pad + extra >= span else pad + extra
        elif ceil_mode:
            after = g.least(g.add(pad, g.sub(step, 1)), g.sub(span, 1))
        windows.append(_Window(size, step, gap, pad, after, span))
    return windows


def _pool(g: OnnxBuilder, op: str, x: Value, windows: Sequence[_Window], **attributes: Any) -> Value:
    single = [0] * (x.rank == len(windows) + 1)
    y = g.op(
        op,
        g.unsqueeze(x, single),
        kernel_shape=[window.size for window in windows],
        strides=[window.stride for window in windows],
        pads=[window.before for window in windows] + [window.after for window in windows],
        **attributes,
    )
    return g.squeeze(y, single)


@rule(
    *_ops("avg_pool{}d"),
    examples=[
        call(_IMAGE, [3, 3], [2, 2], [1, 1]),
        call(_IMAGE, [2, 3], [2, 3], [1, 1], True),
        call(_IMAGE, [2, 2], [], [1, 0], True, False),
        call(_IMAGE, [2, 2], [], [0, 0], True, True, 3),
    ],
)
def avg_pool(
    g: OnnxBuilder,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Value:
    """The mean of each window.

    By default torch counts the padding in the divisor and ONNX does not. The overhang that
    `ceil_mode` adds never counts, so those windows are scaled up again.
    """
    windows = _windows(g, x, kernel, stride, padding, [1], ceil_mode)
    overhang = [window.after - window.before for window in windows]
    if divisor is None and not (count_include_pad and any(window.before for window in windows)):
        return _pool(g, "AveragePool", x, windows, count_include_pad=0)
    y = _pool(g, "AveragePool", widened(g, x), windows, count_include_pad=1)
    if divisor is not None:
        return g.Mul(y, math.prod(window.size for window in windows) / divisor)
    for axis, window in enumerate(windows, -len(windows)):
        if overhang[axis]:
            room = g.Sub(g.add(g.size(x, axis), 2 * window.before), g.Mul(g.positions(y, axis), window.stride))
            y = g.Mul(y, g.Div(window.size, g.cast(g.least(room, window.size), y.dtype)))
    return y


@rule(
    *_ops("max_pool{}d"),
    examples=[
        call(tensor(1, 2, 6, 6), [3, 3], [2, 2], [1, 1]),
        call(tensor(2, 5, 5), [2, 2], [], [0, 0], [1, 1], True),
        call(_HOLES, [2]).of("aten.max_pool1d.default"),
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
    """The largest value in each window. With no stride, torch steps by the window and ONNX by 1.

    onnxruntime's MaxPool passes over NaN and never gives -inf, so a second pool looks for these.
    After a convolution that is an average pool, which keeps onnxruntime's fast blocked layout.
    """
    windows = _windows(g, x, kernel, stride, padding, dilation, ceil_mode)
    if not is_float(x.dtype) or x.dtype == np.float64 or any(w.after >= w.size for w in windows):
        return max_pool_with_indices(g, x, kernel, stride, padding, dilation, ceil_mode)[0]
    dilations = [window.dilation for window in windows]
    y = _pool(g, "MaxPool", x, windows, dilations=dilations)
    if (maker := g.made_by(x)) in _CONVOLUTIONAL and set(dilations) == {1}:
        mean = _pool(g, "AveragePool", x if maker == "Relu" else g.Relu(x), windows)
        y = g.Add(y, g.HardSigmoid(mean, alpha=-1.0, beta=-1.0))  # adds 0, or NaN; OpenVINO misreads a beta of 0
        return y if maker == "Relu" else g.Where(g.Greater(y, float(finfo(x.dtype).min)), y, g.Add(y, y))
    kinds = g.Where(g.IsNaN(x), 2, g.cast(g.Greater(x, -math.inf), np.float32))
    worst = _pool(g, "MaxPool", kinds, windows, dilations=dilations)
    return g.Where(g.Greater(worst, 1), math.nan, g.Where(g.Less(worst, 1), -math.inf, y))


def _largest(g: OnnxBuilder, x: Value, tables: Sequence[Value]) -> list[Value]:
    """The largest of each window, and its place in the image. Each table is [windows, cells] for one axis."""
    sizes = g.sizes(x)[-len(tables) :]
    places = g.full_like(x, g.reshape(g.arange(g.mul(*sizes)), sizes), np.int64)
    for axis in range(x.rank - 1, x.rank - 1 - len(tables), -1):
        table = tables[axis - x.rank]
        cells = g.Gather(x, table, axis=axis)
        best = g.ArgMax(cells, axis=axis + 1, keepdims=1)
        if is_float(x.dtype):  # torch ends on the last NaN
            marks = g.Mul(g.cast(g.IsNaN(cells), np.int64), g.Add(g.positions(cells, axis + 1), 1))
            last = g.reduce("ReduceMax", marks, [axis + 1], keepdims=True)
            best = g.Where(g.Greater(last, 0), g.Sub(last, 1), best)
        x, places = (
            g.squeeze(g.GatherElements(laid_out, best, axis=axis + 1), axis + 1)
            for laid_out in (cells, g.Gather(places, table, axis=axis))
        )
    return [x, places]


def _starts(g: OnnxBuilder, length: Int, window: _Window) -> Value:
    """[windows, 1]: where each begins."""
    end = g.add(length, g.add(g.sub(window.after, window.span), 1))
    return g.unsqueeze(g.arange(end, g.sub(0, window.before), window.stride), 1)


@rule(*_computed("avg_pool{}d"), examples=[call(_IMAGE, [3, 2], [2, 2], [1, 1], True, True, None)])
def computed_avg_pool(
    g: OnnxBuilder,
    x: Value,
    kernel: Sequence[Int],
    stride: Sequence[Int],
    padding: Sequence[Int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Value:
    """The mean of windows that are computed at run time. ONNX's are fixed, so these are gathered one axis at a time."""
    windows, x = _windows(g, x, kernel, stride, padding, [1], ceil_mode), widened(g, x)
    for axis, window in enumerate(windows, x.rank - len(windows)):
        length, later = g.size(x, axis), list(range(2, x.rank - axis + 1))
        table = g.Add(_starts(g, length, window), g.arange(window.size))
        nearest = g.least(g.most(table, 0), g.sub(length, 1))
        inside = g.unsqueeze(g.Equal(table, nearest), later)
        x = g.reduce("ReduceSum", g.Where(inside, g.Gather(x, nearest, axis=axis), 0), [axis + 1])
        if divisor is None:
            counted = g.unsqueeze(g.Less(table, g.add(length, window.before)), later) if count_include_pad else inside
            x = g.Div(x, g.cast(formulas.count_of(g, counted, [1]), x.dtype))
    return x if divisor is None else g.Div(x, divisor)


@rule(
    *_ops("max_pool{}d_with_indices"),
    *_computed("max_pool{}d_with_indices"),
    examples=[call(_IMAGE, [3, 2], [2, 2], [1, 1], [1, 2], True)],
)
def max_pool_with_indices(
    g: OnnxBuilder,
    x: Value,
    kernel: Sequence[Int],
    stride: Sequence[Int] = (),
    padding: Sequence[Int] = (0,),
    dilation: Sequence[Int] = (1,),
    ceil_mode: bool = False,
) -> list[Value]:
    """The largest value in each window, and its position in that channel's flattened image.

    The windows are gathered one axis at a time. A cell in the padding stands for its nearest real one.
    """
    windows = _windows(g, x, kernel, stride, padding, dilation, ceil_mode)
    tables, missed = [], []
    for axis, window in enumerate(windows, -len(windows)):
        length, gap = g.size(x, axis), window.dilation
        starts = _starts(g, length, window)
        first = g.most(starts, g.Mod(starts, gap))
        last = g.Sub(g.sub(length, 1), g.Mod(g.Sub(g.sub(length, 1), starts), gap))
        cells = g.least(g.most(g.Add(starts, g.arange(window.span, 0, gap)), first), last)
        tables.append(g.most(cells, 0))
        if gap != 1:  # such a window can step over the whole input
            missed.append(g.reshape(g.Greater(first, last), [-1] + [1] * (-axis - 1)))
    values, places = _largest(g, x, tables)
    for mask in missed:
        values = g.Where(mask, g.cast(extreme(x.dtype, largest=False), x.dtype), values)
    return [values, places]


def _shares(g: OnnxBuilder, length: Int, count: Int) -> tuple[Value, Value]:
    """Positions [windows, cells] from the start of each adaptive window on, and each window's end."""
    window, count = g.unsqueeze(g.arange(count), 1), g.most(count, 1)  # there may be no window
    start = g.Div(g.Mul(window, length), count)
    end = g.Div(g.Add(g.Mul(g.Add(window, 1), length), g.sub(count, 1)), count)
    return g.Add(start, g.arange(g.add(g.div(g.add(length, g.sub(count, 1)), count), 1))), end


@rule(
    *_ops("adaptive_avg_pool{}d"),
    "aten._adaptive_avg_pool2d.default",
    "aten._adaptive_avg_pool3d.default",
    examples=[call(_IMAGE, [1, 1]), call(_IMAGE, [3, 2]), call(tensor(1, 2, 4, 6), [2, 2])],
)
def adaptive_avg_pool(g: OnnxBuilder, x: Value, sizes: Sequence[Int]) -> Value:
    """Average down to a given size, whatever the input's.

    Cell i of m covers the positions from floor(i·n/m) up to ceil((i+1)·n/m). Unless m divides n,
    these windows differ in length, so they are gathered by a table that is built from the size.
    """
    axes = range(x.rank - len(sizes), x.rank)
    if all(size == 1 for size in sizes):
        return g.GlobalAveragePool(x) if axes[0] == 2 else g.reduce("ReduceMean", x, list(axes), keepdims=True)
    pairs = zip(x.shape[axes[0] :], sizes, strict=True)
    steps = [n // m for n, m in pairs if isinstance(n, int) and isinstance(m, int) and m and n % m == 0]
    if len(steps) == len(sizes) and axes[0] <= 2 and x.dtype != np.float64:
        return _pool(g, "AveragePool", x, [_Window(step, step, 1, 0, 0, step) for step in steps])
    x = widened(g, x)
    for axis, count in zip(axes, sizes, strict=True):
        table, end = _shares(g, g.size(x, axis), count)
        inside = g.unsqueeze(g.Less(table, end), list(range(2, x.rank - axis + 1)))
        cells = g.Where(inside, g.Gather(x, g.least(table, g.Sub(end, 1)), axis=axis), 0)
        x = g.Div(g.reduce("ReduceSum", cells, [axis + 1]), g.cast(formulas.count_of(g, inside, [1]), x.dtype))
    return x


@rule(*_ops("adaptive_max_pool{}d"), "convkit.adaptive_max_pool.default", examples=[call(_IMAGE, [3, 2])])
def adaptive_max_pool(g: OnnxBuilder, x: Value, sizes: Sequence[Int]) -> list[Value]:
    """The largest value and its position, in windows that are fitted to give a given size."""
    shares = (_shares(g, g.size(x, axis), count) for axis, count in enumerate(sizes, -len(sizes)))
    return _largest(g, x, [g.least(table, g.Sub(end, 1)) for table, end in shares])


@rule(
    "aten.max_unpool2d.default",
    "aten.max_unpool3d.default",
    examples=[call(tensor(1, 1, 1, 2), literal([[[[5, 2]]]], "int64"), [2, 4])],
)
def max_unpool(
    g: OnnxBuilder,
    x: Value,
    places: Value,
    sizes: Sequence[Int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (),
) -> Value:
    """Put each value back where a max pool found it, among zeros. The size already reflects the other arguments."""
    front, cells = g.sizes(x)[: -len(sizes)], g.mul(*g.sizes(x)[-len(sizes) :])
    places, x = (g.reshape(item, [*front, cells]) for item in (places, x))
    return g.reshape(scatter(g, g.full([*front, g.mul(*sizes)], 0, x.dtype), -1, places, x), [*front, *sizes])
