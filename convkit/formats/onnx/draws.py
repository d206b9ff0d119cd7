"""ONNX's random ops as lookups in the table of `ir.draws`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir import draws
from convkit.ir.graph import Graph, Node, Value

DRAWING = frozenset(
    f"onnx.{op}"
    for op in ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli", "Multinomial")
)


def has_draws(nodes: Sequence[Node]) -> bool:
    """Whether one of the nodes, or of those in their subgraphs, draws."""
    return any(node.op in DRAWING for node in Graph([], list(nodes), []).walk())


def with_fixed_draws(nodes: Sequence[Node], layer: str, opset: int) -> list[Node]:
    """One layer's nodes, making the same values from the table."""
    return _fixed(OnnxBuilder(opset), nodes, layer, itertools.count(), [])


def with_steady_draws(graph: Graph, opset: int) -> Graph | None:
    """A graph that was read from a model, each of whose nodes is a layer; None if it draws nothing."""
    if opset < 11 or not has_draws(graph.nodes):  # the lookup needs Range
        return None
    return replace(graph, nodes=[each for node in graph.nodes for each in with_fixed_draws([node], node.name, opset)])


def _fixed(g: OnnxBuilder, nodes: Sequence[Node], layer: str, count: Iterator[int], rounds: list[Value]) -> list[Node]:
    result: list[Node] = []
    for node in nodes:

        def inside(arg: Value | Graph, is_loop: bool = node.op == "onnx.Loop") -> Value | Graph:
            if isinstance(arg, Value):
                return arg
            for counter in arg.inputs[: 2 * is_loop]:  # onnxruntime wants their shapes
                counter.dims = counter.dims or ()
            return replace(arg, nodes=_fixed(g, arg.nodes, layer, count, rounds + arg.inputs[:is_loop]))

        if node.op not in DRAWING:
            result.append(node.rewritten(inside) if node.subgraphs else node)
            continue
        g.nodes = []
        g.node = g.layer = node
        value = _looked_up(g, node, draws.start(layer, next(count)), rounds)
        made = [*g.nodes, replace(node, op=g.identity, args=(value,), kwargs={})]
        result += [replace(each, layer=node.layer) for each in made]
    return result


def _looked_up(g: OnnxBuilder, node: Node, start: int, rounds: Sequence[Value]) -> Value:
    given, dtype = node.kwargs, node.outputs[0].dtype
    shape = g.Shape(node.args[0]) if node.args else g.ints(given["shape"])
    if node.op == "onnx.Multinomial":
        shape = g.ints([g.size(node.args[0], 0), given.get("sample_size", 1)])
    filled = g.most(shape, 1)  # to Reshape, 0 is no size
    places = g.Add(g.Range(g.constant(0, np.int64), g.ReduceProd(filled, keepdims=0), 1), start)
    for depth, iteration in enumerate(rounds):
        places = g.Add(places, g.Mul(iteration, draws.stride(depth)))
    is_normal = "Normal" in node.op
    numbers = g.Gather(g.constant(draws.table("normal" if is_normal else "uniform")), g.Mod(places, draws.PERIOD))
    numbers = g.Expand(g.Reshape(numbers, filled), shape)
    if node.op == "onnx.Bernoulli":
        return g.cast(g.Less(g.cast(numbers, node.args[0].dtype), node.args[0]), dtype)
    if node.op == "onnx.Multinomial":
        sums = g.unsqueeze(g.CumSum(g.softmax(g.cast(node.args[0], np.float32), 1), 1), 1)
        passed = g.Not(g.Less(g.Mul(g.unsqueeze(numbers, 2), g.reduce("ReduceMax", sums, [2], True)), sums))
        return g.cast(g.reduce("ReduceSum", g.cast(passed, np.int64), [2]), dtype)
    low = given.get("mean" if is_normal else "low", 0.0)
    scale = given.get("scale", 1.0) if is_normal else given.get("high", 1.0) - low
    result: Value = g.Add(g.Mul(g.cast(numbers, dtype), scale), low)
    return result
