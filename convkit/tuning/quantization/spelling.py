"""The ONNX nodes that compute with a rounded weight."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Node, Value
from convkit.tuning.kernels import DOMAIN
from convkit.tuning.quantization.rounding import Rounded

FLOAT = np.dtype(np.float32)


def in_place_of(g: OnnxBuilder, node: Node, layer: Node, body: Callable[[], Sequence[Value]]) -> list[Node]:
    """The nodes that `body` emits, with its results passed on as the outputs of `node`."""
    g.layer, g.node, g.nodes = layer, node, []
    ends = [
        Node(g.names.fresh(f"{node.name}/result"), g.identity, (made,), {}, (wanted,), node.origin, layer=layer.name)
        for made, wanted in zip(body(), node.outputs, strict=True)
    ]
    return [*g.nodes, *ends]


def again(g: OnnxBuilder, node: Node, args: Sequence[Value | None]) -> list[Value]:
    """The same op on other inputs."""
    results = [value.like("") for value in node.outputs]
    g.emit(node.op, args, node.kwargs, results)
    g.nodes[-1] = replace(g.nodes[-1], native=node.native)
    return results


def restored(g: OnnxBuilder, weight: Rounded, ids: Value | None = None) -> Value:
    """The 8-bit matrix in float32, or its rows `ids`. A runtime computes the whole of it once, as it loads."""

    def rows(data: np.ndarray) -> Value:
        return g.constant(data) if ids is None else g.Gather(g.constant(data), ids)

    levels = rows(weight.levels)
    widened = Value("", FLOAT, levels.dims)
    g.emit("onnx.Cast", [levels], {"to": TensorProto.FLOAT}, [widened])  # `g.Cast` would store a small one as floats
    matrix, width = g.Mul(widened, rows(weight.scales)), weight.levels[0].size
    if weight.levels.ndim == 3:
        shape = [len(weight.levels), width] if ids is None else g.Concat(g.Shape(ids), g.ints([width]), axis=0)
        matrix = g.Reshape(matrix, shape)
    if not weight.channels.size:
        return matrix
    return g.Add(matrix, g.MatMul(rows(weight.exact), np.equal.outer(weight.channels, np.arange(width)).astype(FLOAT)))


def integer_product(g: OnnxBuilder, x: Value, weight: Rounded, zero: int) -> Value:
    """x·Wᵀ in 8-bit integers, where the level `zero` stands for 0.

    Each row of x gets its own scale as the model runs. So nothing is clipped, and no row depends on its batch.
    """
    inner = _without_channels(g, x, weight, weight.levels.shape[1])
    high, low = (g.op(op, inner, axes=[-1], keepdims=1) for op in ("ReduceMax", "ReduceMin"))
    step = g.Max(g.Mul(high, 1 / (255 - zero)), g.Mul(low, -1 / zero), 1e-30)
    level = g.constant(zero, np.uint8)
    rounded = g.QuantizeLinear(g.Div(inner, step), g.constant(1.0), level)
    sums = g.MatMulInteger(rounded, g.transpose(g.constant(weight.levels), [1, 0]), level)
    return _with_channels(g, g.Mul(g.Mul(g.cast(sums, FLOAT), g.constant(weight.scales[:, 0])), step), x, weight)


def nibble_product(g: OnnxBuilder, x: Value, weight: Rounded, width: int) -> Value:
    """x·Wᵀ by onnxruntime's kernel for 4 bits, which rounds x to 8 bits block by block."""
    count, _, half_block = weight.levels.shape
    result = Value("", FLOAT, x.dims and (*x.dims[:-1], count))
    stored = [g.constant(data) for data in (weight.levels, weight.scales, weight.zeros)]
    settings = {"K": width, "N": count, "bits": 4, "block_size": 2 * half_block, "accuracy_level": 4}
    g.emit(f"{DOMAIN}.MatMulNBits", [_without_channels(g, x, weight, width), *stored], settings, [result])
    return _with_channels(g, result, x, weight)


def _without_channels(g: OnnxBuilder, x: Value, weight: Rounded, width: int) -> Value:
    if not weight.channels.size:
        return x
    return g.Mul(x, np.isin(np.arange(width), weight.channels, invert=True).astype(FLOAT))


def _with_channels(g: OnnxBuilder, product: Value, x: Value, weight: Rounded) -> Value:
    """The channels that hold outliers are multiplied in float32."""
    if not weight.channels.size:
        return product
    exact = g.transpose(g.constant(weight.exact), [1, 0])
    return g.Add(product, g.MatMul(g.Gather(x, g.constant(weight.channels), axis=-1), exact))


def around_product(g: OnnxBuilder, node: Node, product: Callable[[Value], Value]) -> list[Value]:
    """The results of a MatMul, a Gemm or a fused Attention, given what multiplies its input by its weight."""
    x, _, *rest = node.args
    dtype, settings = x.dtype, node.kwargs
    x = g.transpose(x, [1, 0]) if settings.get("transA") else x
    y = g.cast(product(g.cast(x, FLOAT)), dtype)
    if node.op == f"{DOMAIN}.Attention":  # QAttention has one scale for its input, and no bias on the scores
        bias, _, _, scores_bias = (*rest, None, None, None, None)[:4]
        result = node.outputs[0].like("")
        args = [*g.Split(y, axis=2, outputs=3), bias, *([None, scores_bias] if scores_bias else [])]
        g.emit(f"{DOMAIN}.MultiHeadAttention", args, settings, [result])
        return [result]
    if settings.get("alpha", 1) != 1:
        y = g.Mul(y, settings["alpha"])
    if rest and rest[0] is not None and (beta := settings.get("beta", 1)):
        y = g.Add(y, rest[0] if beta == 1 else g.Mul(rest[0], beta))
    return [y]
