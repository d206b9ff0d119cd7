"""Find what exporters spell out in small ops, and MNN has one kernel for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import NO_FRACTIONS
from convkit.formats.mnn.emitter import is_real
from convkit.formats.mnn.rewriting import Rewriter, constant_operand, is_number, is_op, number_in
from convkit.formats.mnn.write import WEIGHT_ELEMENTS
from convkit.ir.graph import Graph, Node, Value


def fuse(graph: Graph) -> Graph:
    """LayerNorm, GELU and SiLU become one node each, and a product with a weight becomes a convolution."""
    graph = Rewriter(graph).run(_layer_norm, _norm_weights, _activation, _whole_float)
    return _Linears(Rewriter(graph).run(_bias, _no_zero_point, _one_clip)).run(_Linears.product, _Linears.activation)


def _whole_float(g: Rewriter, node: Node) -> Value | None:
    """What is quantized and at once dequantized need not pass through integers, so it can stay packed."""
    integers = g.made_by(node.args[0], "Cast", dstT="DT_INT32") if is_op(node, "Cast", dstT="DT_FLOAT") else None
    rounded = g.operands(integers.args[0], "SUB") if integers else ()
    return integers.args[0] if integers and rounded and g.beside(rounded[0], "ADD", NO_FRACTIONS) else None


def _no_zero_point(g: Rewriter, node: Node) -> Value | None:
    """Quantizing adds the zero point to the rounded steps, and dequantizing takes it off again."""
    if not is_op(node, "BinaryOp", opType="SUB") or not (inner := g.operands(node.args[0], "SUB")):
        return None
    steps, numbers = g.beside(inner[0], "ADD", NO_FRACTIONS), [number_in(x, inner[0]) for x in (inner[1], node.args[1])]
    return g.sub(inner[0], NO_FRACTIONS) if steps and None not in numbers and sum(numbers) == NO_FRACTIONS else None  # type: ignore[arg-type]


def _one_clip(g: Rewriter, node: Node) -> Value | None:
    """Steps that are about to be rounded are clipped in one pass. It may lose a NaN, which has no step anyway."""
    if not is_op(node, "BinaryOp", opType="ADD") or not is_number(node.args[1], NO_FRACTIONS, node.args[0]):
        return None
    high, inner = g.operands(node.args[0], "MINIMUM") or (None, None)
    low, x = g.operands(inner, "MAXIMUM") or (None, None)
    if x is None or None in (bounds := [number_in(low, x), number_in(high, x)]):
        return None
    return g.add(g.make("ReLU6", [x], x.dtype, x.dims, minValue=bounds[0], maxValue=bounds[1]), NO_FRACTIONS)


def _last_axis_mean(g: Rewriter, value: Value | None) -> Value | None:
    node = g.made_by(value, "Reduction", operation="MEAN", keepDims=True)
    x = node.args[0] if node else None
    return x if node and x and node.kwargs.get("dim") in ([-1], [len(x.dims or ()) - 1]) else None


def _layer_norm(g: Rewriter, node: Node) -> Value | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon)"""
    if not is_op(node, "BinaryOp", opType="REALDIV"):
        return None
    centred, root = node.args
    difference, under = g.operands(centred, "SUB"), g.operands(root, "SQRT")
    terms = g.operands(under[0], "ADD") if under else ()
    if not difference or not terms or _last_axis_mean(g, difference[1]) is not difference[0]:
        return None
    squares, epsilon = _last_axis_mean(g, terms[0]), number_in(terms[1], terms[0])
    if epsilon is None or set(g.operands(squares, "SQUARE") or g.operands(squares, "MUL")) != {centred}:
        return None
    return g.op("LayerNorm", difference[0], axis=[-1], epsilon=epsilon, group=1)


def _row(constant: Value, x: Value) -> bool:
    """Whether the constant has one entry for each position on the last axis of `x`."""
    return bool(x.dims) and constant.dims == x.shape[-1:]


def _norm_weights(g: Rewriter, node: Node) -> Value | None:
    """A LayerNorm takes in the scale and the shift that follow it."""
    scaled = constant_operand(node, "MUL")
    x, weight = scaled or constant_operand(node, "ADD") or (None, None)
    norm = g.made_by(x, "LayerNorm", axis=[-1])
    if x is None or weight is None or weight.const is None or norm is None or g.readers[x] > 1 or not _row(weight, x):
        return None
    data = weight.const
    gamma, beta = norm.kwargs.get("gamma", np.ones_like(data)), norm.kwargs.get("beta", np.zeros_like(data))
    weights = {"gamma": gamma * data, "beta": beta * data} if scaled else {"gamma": gamma, "beta": beta + data}
    return g.op("LayerNorm", norm.args[0], **(norm.kwargs | weights))


def _activation(g: Rewriter, node: Node) -> Value | None:
    """x · sigmoid(x), and x · ½ · (1 + erf(x / √2)) in any order. The GELU is the exact one."""
    if not is_op(node, "BinaryOp", opType="MUL") or not is_real(node.outputs[0]):
        return None
    for x, other in (node.args, node.args[::-1]):
        if g.operands(other, "SIGMOID") == (x,):
            return g.unary("SILU", x)
    for product, third in (node.args, node.args[::-1]):
        factors = [*g.operands(product, "MUL"), third]
        for gate in factors if len(factors) == 3 else ():
            (scaled,) = g.operands(g.beside(gate, "ADD", 1), "ERF") or (None,)
            x = g.beside(scaled, "REALDIV", math.sqrt(2)) or g.beside(scaled, "MUL", math.sqrt(0.5))
            if x and x in factors and any(is_number(factor, 0.5, x) for factor in factors):
                return g.unary("GELU_STANDARD", x)
    return None


def _weight_of(g: Rewriter, node: Node | None) -> Value | None:
    """The matrix of a product that is worth a convolution. A shared one is not: each use would store a copy."""
    if (
        node is None
        or not is_op(node, "MatMul")
        or node.kwargs
        or not is_real(node.args[0])
        or len(node.args[0].dims or ()) < 2
    ):
        return None
    weight = node.args[1]
    large = weight.const is not None and weight.rank == 2 and weight.const.size > WEIGHT_ELEMENTS
    return weight if large and g.readers[weight] == 1 else None


def _bias(g: Rewriter, node: Node) -> Value | None:
    product, bias = constant_operand(node, "ADD") or (None, None)
    maker = g.made_by(product, "MatMul")
    if product and bias and maker and _weight_of(g, maker) and len(maker.args) == 2:
        if g.readers[product] == 1 and _row(bias, product):
            return g.make("MatMul", [*maker.args, bias], product.dtype, product.dims)
    return None


class _Linears(Rewriter):
    """MNN packs a convolution's weights once, when it loads, but a MatMul's on every run."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.images: dict[Value, tuple[Value, Any]] = {}
        """For a linear layer's result: the same numbers as [rows, features, 1, 1], and its leading sizes."""

    def product(self, node: Node) -> Value | None:
        weight = _weight_of(self, node)
        if weight is None or weight.const is None:
            return None
        x, (inner, outer) = node.args[0], weight.const.shape
        image, leading = self.images.get(x) or (self.reshape(x, [-1, inner, 1, 1]), self.leading(x))
        bias = node.args[2].const if len(node.args) > 2 else np.zeros(outer, np.float32)
        attributes = {"inputCount": inner, "outputCount": outer, "weight": weight.const.T, "bias": bias}
        if all(np.array_equal(part, np.rint(part)) for part in (weight.const[0], weight.const)):
            # A product of integers must be exact, and the sums in Strassen's shortcut outgrow the result's.
            # MNN takes it only without a stride, which changes nothing else for an image of one pixel.
            attributes["strideX"] = 2
        return self.restored(self.packed("Convolution", image, (image.shape[0], outer, 1, 1), **attributes), leading)

    def activation(self, node: Node) -> Value | None:
        """An activation between two linear layers works on the image, which can then stay packed."""
        if node.op != "mnn.UnaryOp" or node.args[0] not in self.images:
            return None
        image, leading = self.images[node.args[0]]
        return self.restored(self.unary(node.kwargs["opType"], image), leading)

    def leading(self, x: Value) -> Value:
        sizes = [dim if isinstance(dim, int) else -1 for dim in x.shape[:-1]]
        return self.ints(sizes) if sizes.count(-1) <= 1 else self.slice(self.shape(x), 0, 0, x.rank - 1)

    def restored(self, image: Value, leading: Value) -> Value:
        result = self.reshape(image, self.concat([leading, self.ints([image.shape[1]])], 0))
        self.images[result] = image, leading
        return result
