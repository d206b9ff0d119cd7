"""Other ways to compute an op, for a profile that lacks it. ONNX's own function for the op is tried after these."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from convkit.formats.onnx.backports import BACKPORTS
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.system.errors import Unsupported

_ERF = (1.41901169e-07, -5.66914212e-06, 8.76404492e-05, -0.000619790754, -0.000191826035, 0.102769055, 1.12837927)
"""The odd polynomial, highest power first, whose tanh is within 1e-7 of erf. It is a least-squares fit."""


def _float(x: Value) -> Value:
    if not is_float(x.dtype):
        raise Unsupported("this is exact only for floats")
    return x


def _fixed(x: Any) -> Any:
    if not isinstance(x, Value):
        return x
    if x.const is None:
        raise Unsupported("this needs a fixed argument")
    return x.const.tolist()


def _erf(g: OnnxBuilder, x: Value) -> Any:
    if x.dtype != np.float32:
        raise Unsupported("the approximation suits float32 alone")
    square = g.Mul(x, x)
    series = reduce(lambda total, factor: g.Mul(g.Add(total, factor), square), _ERF[1:-1], g.Mul(square, _ERF[0]))
    return g.Tanh(g.Mul(g.Add(series, _ERF[-1]), x))


def _softmax(g: OnnxBuilder, x: Value, *, axis: int | None = None, log: bool) -> Any:
    axes = (
        [-1 if axis is None else axis] if g.opset >= 13 else list(range((1 if axis is None else axis) % x.rank, x.rank))
    )
    shifted = g.Sub(x, g.reduce("ReduceMax", x, axes, True))
    powers = g.Exp(shifted)
    total = g.reduce("ReduceSum", powers, axes, True)
    return g.Sub(shifted, g.Log(total)) if log else g.Div(powers, total)


def _pooled(g: OnnxBuilder, x: Value, axes: Any = None, keepdims: int = 1) -> Any:
    listed = sorted(axis % x.rank for axis in _fixed(axes) or range(x.rank))
    if x.rank < 3 or listed != list(range(2, x.rank)):
        raise Unsupported("only a mean over all but two axes is a pooling")
    return g.squeeze(g.GlobalAveragePool(_float(x)), [] if keepdims else listed)


def _depth_to_space(g: OnnxBuilder, x: Value, blocksize: int, mode: str = "DCR") -> Any:
    batch, depth, height, width = g.sizes(x)
    kept = g.div(depth, blocksize**2)
    split, order = (
        ([blocksize, blocksize, kept], [0, 3, 4, 1, 5, 2])
        if mode == "DCR"
        else ([kept, blocksize, blocksize], [0, 1, 4, 2, 5, 3])
    )
    spread = g.transpose(g.reshape(x, [batch, *split, height, width]), order)
    return g.reshape(spread, [batch, kept, g.mul(height, blocksize), g.mul(width, blocksize)])


def _with_axes(g: OnnxBuilder, x: Value, axes: Any) -> Any:
    added, sizes = {axis % g.result.rank for axis in _fixed(axes)}, iter(g.sizes(x))
    return g.reshape(x, [1 if axis in added else next(sizes) for axis in range(g.result.rank)])


def _without_axes(g: OnnxBuilder, x: Value, axes: Any) -> Any:
    gone = {axis % x.rank for axis in _fixed(axes)}
    return g.reshape(x, [g.size(x, axis) for axis in range(x.rank) if axis not in gone])


def _hard_sigmoid(g: OnnxBuilder, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return g.Clip(g.Add(g.Mul(x, alpha), beta), 0.0, 1.0)


def _pow(g: OnnxBuilder, x: Value, exponent: Value) -> Any:
    power = _fixed(exponent) if exponent.dims == () else None
    if power in (0.5, -0.5):
        return g.Sqrt(_float(x)) if power > 0 else g.Reciprocal(g.Sqrt(_float(x)))
    if power not in (-2, -1, 1, 2, 3, 4):
        raise Unsupported("only small whole powers are products")
    product = reduce(g.Mul, [x] * int(abs(power)))
    return product if power > 0 else g.Reciprocal(_float(product))


def _gemm(g: OnnxBuilder, a: Value, b: Value, c: Any = None, **given: Any) -> Any:
    a, b = (g.swap(x, 0, 1) if given.get(name) else x for x, name in ((a, "transA"), (b, "transB")))
    y, alpha, beta = g.MatMul(a, b), given.get("alpha", 1), given.get("beta", 1)
    y = y if alpha == 1 else g.Mul(y, alpha)
    return y if c is None or not beta else g.Add(y, c if beta == 1 else g.Mul(c, beta))


def _matmul(g: OnnxBuilder, a: Value, b: Value) -> Any:
    if b.rank != 2:
        raise Unsupported("Gemm takes one matrix on the right")
    rows = g.Gemm(a if a.rank == 2 else g.reshape(a, [-1, g.size(b, 0)]), b)
    return rows if a.rank == 2 else g.reshape(rows, [*g.sizes(a)[:-1], g.size(b, 1)])


def _channels(g: OnnxBuilder, x: Value, *vectors: Value) -> list[Value]:
    return [g.reshape(vector, [-1] + [1] * (x.rank - 2)) for vector in vectors]


def _batch_norm(g: OnnxBuilder, x: Value, *vectors: Value, epsilon: float = 1e-5, **given: Any) -> Any:
    if given.get("training_mode") or not given.get("spatial", 1):
        raise Unsupported("only stored statistics for each channel are arithmetic")
    scale, bias, mean, variance = _channels(g, x, *vectors)
    return g.Add(g.Mul(g.Sub(x, mean), g.Div(scale, g.Sqrt(g.Add(variance, epsilon)))), bias)


def _normalised(g: OnnxBuilder, x: Value, axes: list[int], scale: Value, bias: Any, epsilon: float) -> Any:
    if x.dtype.itemsize < 4:  # the ops compute half precision in float32
        wide = (each and g.cast(each, np.float32) for each in (x, scale, bias))
        return g.cast(_normalised(g, next(wide), axes, next(wide), next(wide), epsilon), x.dtype)
    centred = g.Sub(x, g.reduce("ReduceMean", x, axes, True))
    y = g.Mul(
        g.Div(centred, g.Sqrt(g.Add(g.reduce("ReduceMean", g.Mul(centred, centred), axes, True), epsilon))), scale
    )
    return y if bias is None else g.Add(y, bias)


def _layer_norm(
    g: OnnxBuilder, x: Value, scale: Value, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return _normalised(g, x, list(range(axis % x.rank, x.rank)), scale, bias, epsilon)


def _instance_norm(g: OnnxBuilder, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Any:
    scale, bias = _channels(g, x, scale, bias)
    return _normalised(g, x, list(range(2, x.rank)), scale, bias, epsilon)


def _mean(g: OnnxBuilder, x: Value, axes: Any = None, keepdims: int = 1) -> Any:
    if x.dtype.itemsize < 4:
        raise Unsupported("the sum could overflow")
    listed = _fixed(axes) or list(range(x.rank))
    count = g.cast(g.mul(*(g.size(x, axis) for axis in listed)), x.dtype)
    return g.Div(g.reduce("ReduceSum", _float(x), listed, bool(keepdims)), count)


def _as_reshape(g: OnnxBuilder, x: Value, *_: Any, **__: Any) -> Any:
    """For an op that only regroups axes, where at most one of the result's is not fixed."""
    sizes = [dim if isinstance(dim, int) else -1 for dim in g.result.shape]
    if sizes.count(-1) > 1 or 0 in sizes:
        raise Unsupported("the result's shape is not known")
    return g.Reshape(x, sizes)


def _split(g: OnnxBuilder, x: Value, *_: Any, axis: int = 0, **__: Any) -> Any:
    ends = np.cumsum([0, *(size if isinstance(size := part.shape[axis], int) else -(2**40) for part in g.node.outputs)])
    if ends.min() < 0:
        raise Unsupported("the parts' sizes are not fixed")
    return [g.slice(x, axis, int(start), int(end)) for start, end in pairwise(ends)]


def _gather(g: OnnxBuilder, x: Value, index: Value, axis: int = 0) -> Any:
    if index.dims != ():
        raise Unsupported("only one position is a slice")
    return g.squeeze(g.slice(x, axis, _fixed(index), _fixed(index) + 1 or 2**63 - 1), axis)


def _clip(g: OnnxBuilder, x: Value, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else g.Max(x, low)
    return x if high is None else g.Min(x, high)


def _clip_by_relu(g: OnnxBuilder, x: Value, low: Any = None, high: Any = None) -> Any:
    if _fixed(low) != 0 or not 0 < (_fixed(high) or 0) <= 6:
        raise Unsupported("other bounds would cost precision")
    return g.Sub(high, g.Relu(g.Sub(high, g.Relu(x))))


def _spatial(op: str) -> Callable[..., Any]:
    return lambda g, x: g.reduce(op, x, list(range(2, x.rank)), True)


SUBSTITUTES: dict[str, list[Callable[..., Any]]] = {
    "Abs": [lambda g, x: g.Max(x, g.Neg(x)), lambda g, x: g.Add(g.Relu(x), g.Relu(g.Neg(x)))],
    "Add": [lambda g, a, b: g.Sub(a, g.Neg(b))],
    "And": [lambda g, a, b: g.Not(g.Or(g.Not(a), g.Not(b)))],
    "BatchNormalization": [_batch_norm],
    "Clip": [_clip, _clip_by_relu],
    "DepthToSpace": [_depth_to_space],
    "Div": [lambda g, a, b: g.Mul(a, g.Reciprocal(_float(b)))],
    "Einsum": [BACKPORTS["Einsum"]],
    "Erf": [_erf],
    "Expand": [lambda g, x, shape: g.Mul(x, g.constant(np.ones(_fixed(shape)), x.dtype))],
    "Flatten": [_as_reshape],
    "Gather": [_gather],
    "Gemm": [_gemm],
    "GlobalAveragePool": [_spatial("ReduceMean")],
    "GlobalMaxPool": [_spatial("ReduceMax")],
    "Greater": [lambda g, a, b: g.Less(b, a)],
    "HardSigmoid": [_hard_sigmoid],
    "InstanceNormalization": [_instance_norm],
    "IsNaN": [lambda g, x: g.Not(g.Equal(x, x))],
    "LayerNormalization": [_layer_norm],
    "LeakyRelu": [lambda g, x, alpha=0.01: g.Sub(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), alpha))],
    "Less": [lambda g, a, b: g.Greater(b, a)],
    "LogSoftmax": [partial(_softmax, log=True)],
    "MatMul": [_matmul],
    "Max": [lambda g, *xs: g.Neg(g.Min(*(g.Neg(_float(x)) for x in xs)))],
    "Min": [lambda g, *xs: g.Neg(g.Max(*(g.Neg(_float(x)) for x in xs)))],
    "Neg": [lambda g, x: g.Mul(x, -1), lambda g, x: g.Sub(0, x)],
    "Or": [lambda g, a, b: g.Not(g.And(g.Not(a), g.Not(b)))],
    "Pow": [_pow],
    "Reciprocal": [lambda g, x: g.Div(1.0, x), lambda g, x: g.Pow(x, -1.0)],
    "ReduceMean": [_mean, _pooled],
    "Relu": [lambda g, x: g.Max(x, 0), lambda g, x: g.Clip(x, 0)],
    "Sigmoid": [
        lambda g, x: g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1.0)),
        lambda g, x: g.Add(g.Mul(g.Tanh(g.Mul(x, 0.5)), 0.5), 0.5),
    ],
    "Softmax": [partial(_softmax, log=False)],
    "Softplus": [lambda g, x: g.Add(g.Relu(x), g.Log(g.Add(g.Exp(g.Neg(g.Abs(x))), 1.0)))],
    "Split": [_split],
    "Sqrt": [lambda g, x: g.Pow(x, 0.5)],
    "Squeeze": [_as_reshape, _without_axes],
    "Sub": [lambda g, a, b: g.Add(a, g.Neg(b))],
    "Sum": [lambda g, *xs: reduce(g.Add, xs)],
    "Tanh": [lambda g, x: g.Sub(g.Mul(g.Sigmoid(g.Mul(x, 2.0)), 2.0), 1.0)],
    "Trilu": [BACKPORTS["Trilu"]],
    "Unsqueeze": [_as_reshape, _with_axes],
}
