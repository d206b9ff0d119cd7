"""From torch or Paddle to MNN, through ONNX.

The two legs are joined into one conversion of the original model. Each of its layers then maps
straight to MNN nodes and is compared with its own framework, so a fault in either leg shows there.
"""

from __future__ import annotations

from dataclasses import replace

from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import prune
from convkit.mapping.draft import Draft, Mapping
from convkit.routes.onnx_mnn.builder import declared


def onnx_nodes(first: OnnxTarget) -> Graph:
    """The first leg's nodes, before any pass has mixed those of different layers."""

    def typed(graph: Graph) -> Graph:
        nodes = [
            declared(node.rewritten(lambda arg: typed(arg) if isinstance(arg, Graph) else arg), first.opset)
            for node in graph.nodes
            if any(value.const is None for value in node.outputs)
        ]
        return replace(graph, nodes=nodes)

    original, bound = first.source, first.draft.bound
    nodes = [node for mapping in first.mappings for node in mapping.nodes]
    # Every value that a layer reads counts as an output here, so that each can be compared.
    read = (value for node in original.nodes for value in node.inputs)
    kept = [bound[value] for value in dict.fromkeys((*original.outputs, *read)) if value in bound]
    return prune(typed(Graph([bound[value] for value in original.inputs], nodes, kept)))


def joined(first: Draft, second: Draft) -> Draft:
    """The original's layers, each with the MNN nodes that its ONNX nodes became."""
    parts: dict[str, list[Mapping]] = {}
    for mapping in second.mappings:
        parts.setdefault(mapping.node.layer, []).append(mapping)
    mappings = []
    for layer in first.mappings:
        name, own = layer.node.name, parts.get(layer.node.name, [])
        nodes = tuple(_credited(node, name) for mapping in own for node in mapping.nodes)
        gaps = tuple(replace(gap, name=name) for mapping in own for gap in mapping.gaps)
        chosen = next((mapping for mapping in own if mapping.status == "custom"), layer)
        mappings.append(Mapping(layer.node, "unmapped" if gaps else chosen.status, chosen.rule, nodes, gaps))
    pairs = ((value, second.bound.get(middle)) for value, middle in first.bound.items())
    return Draft(mappings, {value: twin for value, twin in pairs if twin is not None})


def _credited(node: Node, layer: str) -> Node:
    def credit(arg: Value | Graph) -> Value | Graph:
        return replace(arg, nodes=[_credited(inner, layer) for inner in arg.nodes]) if isinstance(arg, Graph) else arg

    return replace(node.rewritten(credit) if node.subgraphs else node, layer=layer)
