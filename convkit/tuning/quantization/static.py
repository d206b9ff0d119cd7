"""Convolutions with fixed ranges: Q/DQ pairs, which a runtime fuses into integer kernels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Array, Graph, Node, Value
from convkit.ir.passes import prune, substitute
from convkit.tuning.quantization.ranges import Grid
from convkit.tuning.quantization.rounding import Range, Rounded, by_rows
from convkit.tuning.quantization.spelling import again
from convkit.tuning.quantization.weights import Use, Weight


class Convolution:
    """One use of a weight, in the terms of the grids `before` and `after` it."""

    def __init__(self, weight: Weight, use: Use, before: Grid, after: Grid) -> None:
        self.weight, self.use, self.before, self.after = weight, use, before, after
        self._into, self._out = (
            np.ones(count, np.float32) if grid.gain is None else grid.gain.ravel()
            for grid, count in ((before, len(weight.mean)), (after, use.shape[0]))
        )
        bias = (*use.node.args, None)[2]
        self.bias = np.zeros(use.shape[0]) if bias is None else bias.const / self._out
        self.matrix = weight.matrix * use.per_weight(self._into) / self._out[:, None]

    def rounded(self, span: Range, together: bool, least: Array) -> Rounded:
        """The weight is rounded in the order in which a runtime sums it: channels last."""
        arranged = np.moveaxis(self.matrix.reshape(self.use.shape), 1, -1)
        flat = arranged.reshape(len(arranged), -1)
        found = by_rows(flat, np.zeros(0, np.int64), span, together=together, least=least)
        levels = np.moveaxis(found.levels.reshape(arranged.shape), -1, 1)
        return replace(found, levels=np.ascontiguousarray(levels).reshape(len(levels), -1))

    @property
    def least_scales(self) -> Array:
        """Below these, the bias would not fit 32 bits."""
        return np.asarray(np.abs(self.bias) / self.before.scale / 2**30)

    def error(self, rounded: Rounded) -> float:
        """The relative error of the result, from the weights and from both grids."""
        assert self.weight.energy is not None
        energy = self.use.per_weight(self.weight.energy / self._into**2)
        squares = np.square(self.matrix, dtype=np.float64)
        noise = (np.square(rounded.restored() - self.matrix) * energy).sum() + self.before.error * squares.sum()
        return float(np.sqrt(noise / ((squares * energy).sum() or np.inf) + self.after.error / self.after.energy))

    def emit(self, g: OnnxBuilder, rounded: Rounded) -> Value:
        """The bias makes up for what rounding the weights does to the mean of each output."""
        node, scales = self.use.node, rounded.scales[:, 0]
        drift = self.use.drift(rounded.restored() - self.matrix, self.weight.mean / self._into)
        steps = scales * np.float32(self.before.scale)
        bias = g.constant(np.rint((self.bias - drift) / steps).astype(np.int32))
        stored = (rounded.levels.reshape(self.use.shape), scales, np.zeros(len(scales), np.int8))
        x, filters = _levels(g, node.args[0], self.before), [g.constant(data) for data in stored]
        if g.opset < 13:  # DequantizeLinear has only one scale
            y = g.QLinearConv(*x, *filters, *_constants(g, self.after), bias, **node.kwargs)
            return _restored(g, y, self.after)
        offsets = g.DequantizeLinear(bias, g.constant(steps), axis=0)
        return _left(g, node, [g.DequantizeLinear(*x), g.DequantizeLinear(*filters, axis=0), offsets], self.after)


def between(g: OnnxBuilder, node: Node, grids: dict[Value, Grid]) -> list[Value]:
    """A sum, a pool or a concatenation from grids to a grid."""
    args = [g.DequantizeLinear(*_levels(g, arg, grids[arg])) for arg in node.args]
    return [_left(g, node, args, grids[node.outputs[0]])]


def clip(g: OnnxBuilder, node: Node, grid: Grid) -> list[Value]:
    """A grid that ends where the ReLU does has done its work already."""
    bounds = [arg and arg.const for arg in node.args[1:]] or [node.kwargs.get("min"), node.kwargs.get("max")]
    low, high = (0.0, None) if node.op == "onnx.Relu" else (*bounds, None)[:2]
    first, last = (grid.scale * (level - grid.zero) for level in (0.5, 254.5))
    if (low is None or low <= first) and (high is None or high >= last):
        return [node.args[0]]
    return [_left(g, node, list(node.args), grid)]


def _constants(g: OnnxBuilder, grid: Grid) -> list[Value]:
    return [g.constant(grid.scale), g.constant(grid.zero, np.uint8)]


def _levels(g: OnnxBuilder, x: Value, grid: Grid) -> list[Value]:
    constants = _constants(g, grid)
    return [g.QuantizeLinear(x if grid.gain is None else g.Div(x, grid.gain), *constants), *constants]


def _restored(g: OnnxBuilder, levels: Value, grid: Grid) -> Value:
    x = g.DequantizeLinear(levels, *_constants(g, grid))
    return x if grid.gain is None else g.Mul(x, grid.gain)


def _left(g: OnnxBuilder, node: Node, args: list[Value], grid: Grid) -> Value:
    return _restored(g, g.QuantizeLinear(again(g, node, args)[0], *_constants(g, grid)), grid)


def without_round_trips(graph: Graph) -> Graph:
    """Drop each way from a grid to float32 that goes straight back to that grid."""
    undone = {"onnx.Div": "onnx.Mul", "onnx.QuantizeLinear": "onnx.DequantizeLinear"}
    leaving: dict[Value, Node] = {}
    swaps, nodes = dict[Value, Value](), []
    for node in graph.nodes:
        before = leaving.get(swaps.get(node.args[0], node.args[0])) if node.args else None
        if before and undone.get(node.op) == before.op and before.args[1:] == node.args[1:]:
            swaps[node.outputs[0]] = before.args[0]
        elif node.op == "onnx.DequantizeLinear" or (before and node.op == "onnx.Mul"):
            leaving[node.outputs[0]] = node
        elif before and node.op in ("onnx.Conv", "onnx.ConvTranspose", "onnx.Gemm") and node.args[1] not in leaving:
            # onnxruntime would round a float weight by itself, where it finds its node between a DQ and a Q.
            apart = node.args[0].like(f"{node.name}/input")
            nodes.append(replace(node, name=apart.name, op="onnx.Sum", args=node.args[:1], kwargs={}, outputs=(apart,)))
            node = replace(node, args=(apart, *node.args[1:]))
        nodes.append(node)
    return prune(substitute(replace(graph, nodes=nodes), swaps))
