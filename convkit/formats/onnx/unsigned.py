"""Integer products as onnxruntime computes them exactly on every CPU.

On x86 without VNNI it adds two products of uint8 and int8 in 16 bits, which saturate. Those of uint8 and uint8 do not.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Graph, Node

_WEIGHT_AND_ZERO = {
    "onnx.MatMulInteger": (1, 3),
    "onnx.ConvInteger": (1, 3),
    "onnx.QLinearMatMul": (3, 5),
    "onnx.QLinearConv": (3, 5),
}


def may_saturate(node: Node) -> bool:
    """Whether the node multiplies uint8 by int8."""
    places = _WEIGHT_AND_ZERO.get(node.op)
    return places is not None and (node.args[0].dtype, node.args[places[0]].dtype) == (np.uint8, np.int8)


def with_unsigned_weights(graph: Graph, g: OnnxBuilder) -> Graph:
    """The same values, from weights and zero points that are both 128 higher."""
    nodes = []
    for node in graph.nodes:
        if may_saturate(node):
            g.nodes, args = [], [*node.args, *[None] * (4 - len(node.args))]
            g.node = g.layer = node
            for place in _WEIGHT_AND_ZERO[node.op]:
                signed = g.cast(args[place] or g.constant(0, np.int8), np.int32)
                args[place] = g.cast(g.Add(signed, 128), np.uint8)
            nodes += [*g.nodes, replace(node, args=tuple(args))]
        else:
            nodes.append(node.rewritten(lambda arg: with_unsigned_weights(arg, g) if isinstance(arg, Graph) else arg))
    return replace(graph, nodes=nodes)
