"""What an op gained after opset 11, written in the ops that were there. Each takes the newest spelling."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from convkit.formats.onnx import spec
from convkit.formats.onnx.builder import END, OnnxBuilder
from convkit.formats.onnx.einsum import by_matmul, is_plain, spelled_out
from convkit.ir.graph import Value, is_float
from convkit.system.errors import Unsupported

REDUCTIONS = [
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
]


def items(g: OnnxBuilder, vector: Value, count: int | None = None) -> list[Any]:
    """The elements of a vector whose length is known."""
    length = vector.shape[0] if count is None else count
    if not isinstance(length, int):
        raise Unsupported("the number of axes is not known before running")
    return vector.const.tolist() if vector.const is not None else [g.Gather(vector, index) for index in range(length)]


def _marked(g: OnnxBuilder, axes: Value, rank: int) -> Any:
    """For each of `rank` axes, whether it is among `axes`."""
    return g.cast(g.ScatterElements(np.zeros(rank, np.int64), axes, g.full_like(axes, 1)), bool)


def _without(g: OnnxBuilder, x: Value, axes: Value | None = None, /) -> Value:
    if axes is None:
        raise Unsupported("only computed axes have a way round")
    kept = g.Compress(g.Shape(x), g.Not(_marked(g, axes, x.rank)), axis=0)
    return g.reshape(x, items(g, kept, x.rank - len(items(g, axes))))


def _reduce(op: str, g: OnnxBuilder, x: Value, axes: Value | None = None, /, *, keepdims: int, **given: Any) -> Any:
    """Axes that are computed: each axis becomes two, of which the second is reduced, and one has length 1."""
    if axes is None or axes.const is not None:
        raise Unsupported("only computed axes have a way round")
    marked, shape = _marked(g, axes, x.rank), g.Shape(x)
    if not given.get("noop_with_empty_axes") and not (axes.dims and isinstance(axes.dims[0], int)):
        marked = g.Or(marked, g.Equal(g.Size(axes), 0))
    halves = (items(g, g.Where(marked, *pair), x.rank) for pair in ((1, shape), (shape, 1)))
    pairs = g.reshape(x, [size for pair in zip(*halves, strict=True) for size in pair])
    result = g.op(op, pairs, axes=list(range(1, 2 * x.rank, 2)), keepdims=0)
    result.dims = (None,) * x.rank
    return result if keepdims else _without(g, result, axes)


def _unsqueeze(g: OnnxBuilder, x: Value, axes: Value, /) -> Any:
    rank = x.rank + len(items(g, axes))
    old = g.cast(g.Not(_marked(g, axes, rank)), np.int64)
    sizes = g.Gather(g.concat([g.constant([1], np.int64), g.Shape(x)], 0), g.Mul(g.CumSum(old, 0), old))
    return g.reshape(x, items(g, sizes, rank))


def _split(g: OnnxBuilder, x: Value, sizes: Value | None = None, *, axis: int, **_: Any) -> Any:
    if sizes is None:
        raise Unsupported("only computed sizes have a way round")
    ends = items(g, g.CumSum(sizes, 0), len(g.node.outputs))
    return [g.slice(x, axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]


def _last_extreme(op: str, g: OnnxBuilder, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
    if not select_last_index:
        raise Unsupported("only the last of equal elements has a way round")
    return g.Sub(g.sub(g.size(x, axis), 1), g.op(op, g.slice(x, axis, -1, -END, -1), axis=axis, keepdims=keepdims))


def _trilu(g: OnnxBuilder, x: Value, k: Any = None, *, upper: int = 1) -> Any:
    offset, k = g.Sub(g.positions(x, x.rank - 1), g.positions(x, x.rank - 2)), 0 if k is None else k
    return g.Where(g.Less(offset, k) if upper else g.Greater(offset, k), g.constant(0, x.dtype), x)


def _cumprod(g: OnnxBuilder, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Any:
    def along(index: int) -> list[Value]:
        y = g.slice(x, index, -1, -END, -1) if reverse else x
        if exclusive:
            y = g.slice(g.concat([g.full_like(g.slice(y, index, 0, 1), 1), y], index), index, 0, -1)
        y.dims = x.dims
        y = g.running(y, index, g.Mul)
        return [g.alias(g.slice(y, index, -1, -END, -1) if reverse else y)]

    def chosen(index: int) -> list[Value]:
        if index == x.rank - 1:
            return along(index)
        yes, no = g.subgraph([], lambda: along(index)), g.subgraph([], lambda: chosen(index + 1))
        return [g.If(g.Equal(g.Mod(axis, x.rank), index), then_branch=yes, else_branch=no)]

    return along(int(axis.const.item()) % x.rank) if axis.const is not None else chosen(0)


def _normalise(g: OnnxBuilder, x: Value, scale: Value, bias: Any = None, *, centre: bool, **given: Any) -> Any:
    axes, y = list(range(given["axis"] % x.rank, x.rank)), g.cast(x, spec.dtype_of(given["stash_type"]))
    mean = g.reduce("ReduceMean", y, axes, True)
    y = g.Sub(y, mean) if centre else y
    root = g.Sqrt(g.Add(g.reduce("ReduceMean", g.Mul(y, y), axes, True), given["epsilon"]))
    y = g.Mul(g.cast(g.Div(y, root), scale.dtype), scale)
    return [y if bias is None else g.Add(y, bias), mean, g.Reciprocal(root)][: len(g.node.outputs)]


def _extreme(pick: str, g: OnnxBuilder, *xs: Value) -> Any:
    if is_float(xs[0].dtype):
        raise Unsupported("a comparison would lose NaN")
    return reduce(getattr(g, pick), xs)


def _pow(g: OnnxBuilder, x: Value, exponent: Value) -> Any:
    if not is_float(x.dtype) or is_float(exponent.dtype):
        raise Unsupported("only a whole power of a float is exact so")
    return g.Pow(x, g.cast(exponent, x.dtype))


def _pad(g: OnnxBuilder, x: Value, pads: Value, fill: Any = None, axes: Any = None, /, *, mode: str) -> Any:
    if not isinstance(pads, Value):
        raise Unsupported("only amounts that are an input have a way round")
    if axes is not None:
        places = g.Mod(g.cast(axes, np.int64), x.rank)
        pads = g.ScatterElements(np.zeros(2 * x.rank, np.int64), g.concat([places, g.Add(places, x.rank)], 0), pads)
    if mode != "wrap" or g.opset >= 19:
        return g.Pad(x, pads, fill, mode=mode)
    amounts, sizes = items(g, pads, 2 * x.rank), g.sizes(x)
    for axis, size in enumerate(sizes):  # what a negative amount cuts off is gone before the rest wraps
        before, after = amounts[axis], amounts[axis + len(sizes)]
        start, end = g.most(g.sub(0, before), 0), g.add(size, g.least(after, 0))
        length = g.sub(end, start)
        places = g.arange(g.add(length, g.most(after, 0)), g.sub(0, g.most(before, 0)))
        x = g.Gather(x, g.Add(g.Mod(places, length), start), axis=axis)
    return x


def _einsum(g: OnnxBuilder, *operands: Value, equation: str) -> Any:
    terms, result = spelled_out(equation, operands)
    if not is_plain(operands, terms):
        raise Unsupported("a diagonal, or an axis that may be broadcast, is no matrix product")
    return by_matmul(g, operands, terms, result)


def _dequantize(g: OnnxBuilder, x: Value, scale: Value, zero: Any = None, *, axis: int = 1, **given: Any) -> Any:
    if given.get("block_size") or given.get("output_dtype") or x.dtype.name not in ("int8", "uint8", "int32"):
        raise Unsupported("only a scale for each channel has a way round")
    shape = [-1] + [1] * (x.rank - 1 - axis % x.rank) if scale.rank else []
    y = g.cast(x, np.int32) if zero is None else g.Sub(g.cast(x, np.int32), g.reshape(g.cast(zero, np.int32), shape))
    return g.Mul(g.cast(y, scale.dtype), g.reshape(scale, shape))


def _quantize(g: OnnxBuilder, x: Value, scale: Value, zero: Any = None, *, axis: int = 1, **given: Any) -> Any:
    dtype = g.result.dtype
    if given.get("block_size") or given.get("precision") or dtype.name not in ("int8", "uint8"):
        raise Unsupported("only a scale for each channel has a way round")
    shape = [-1] + [1] * (x.rank - 1 - axis % x.rank) if scale.rank else []
    steps = g.cast(g.Round(g.Div(g.cast(x, scale.dtype), g.reshape(scale, shape))), np.float32)
    steps = steps if zero is None else g.Add(steps, g.reshape(g.cast(zero, np.float32), shape))
    return g.cast(g.Clip(steps, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)), dtype)


def _bitwise_not(g: OnnxBuilder, x: Value) -> Any:
    return g.Sub(g.constant(np.invert(np.zeros((), x.dtype))), x)


BACKPORTS: dict[str, Callable[..., Any]] = {
    **{op: partial(_reduce, op) for op in REDUCTIONS},
    "ArgMax": partial(_last_extreme, "ArgMax"),
    "ArgMin": partial(_last_extreme, "ArgMin"),
    "BitwiseNot": _bitwise_not,
    "CumProd": _cumprod,
    "DequantizeLinear": _dequantize,
    "Einsum": _einsum,
    "LayerNormalization": partial(_normalise, centre=True),
    "Max": partial(_extreme, "most"),
    "Min": partial(_extreme, "least"),
    "Pad": _pad,
    "Pow": _pow,
    "QuantizeLinear": _quantize,
    "RMSNormalization": partial(_normalise, centre=False),
    "Split": _split,
    "Squeeze": _without,
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
