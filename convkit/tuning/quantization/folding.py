"""Fold into a convolution the layers after it, since an integer kernel does them all in one step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from convkit.ir.graph import Graph, Node, Value
from convkit.ir.wiring import Wiring
from convkit.mapping.draft import Draft, Mapping
from convkit.tuning.quantization.spelling import FLOAT
from convkit.tuning.quantization.watching import computed

CLIPS = ("onnx.Relu", "onnx.Clip")


def folded(source: Graph, draft: Draft, excluded: Collection[str]) -> tuple[Draft, dict[str, str]]:
    """A draft in which a convolution takes in the norm, bias and ReLU after it, and a sum its ReLU.

    Also gives, for each layer that was taken in, the layer that took it.
    """
    wiring = Wiring(computed(node for mapping in draft.mappings for node in mapping.nodes))
    layers = {mapping.node.name: mapping for mapping in draft.mappings}
    ends, absorbed, mappings = {draft.bound[value] for value in source.outputs}, dict[str, str](), []
    for mapping in (mapping for mapping in draft.mappings if mapping.node.name not in absorbed):
        head = _only_node(mapping, excluded)
        nodes = [head] if head and head.op in ("onnx.Conv", "onnx.Add") and head.outputs[0].dtype == FLOAT else []
        while nodes and nodes[-1].op not in CLIPS:
            result = draft.bound[mapping.node.outputs[0]]
            readers = wiring.readers[result]
            after = layers.get(readers[0].layer) if len(readers) == 1 and result not in ends else None
            if not after or _only_node(after, excluded) is not readers[0]:
                break
            if not (joined := _joined(nodes[0], readers[0], result, draft.bound[after.node.outputs[0]])):
                break
            nodes, absorbed[after.node.name] = joined, mapping.node.name
            fixed = tuple(node for node in mapping.nodes if not computed([node]))
            mapping = replace(mapping, node=replace(mapping.node, outputs=after.node.outputs), nodes=(*fixed, *nodes))
        mappings.append(mapping)
    return replace(draft, mappings=mappings), absorbed


def plain_pool(layer: Mapping, draft: Draft) -> list[Node]:
    """The MaxPool of one of torch's max pools, without the nodes that look for NaN, which no grid holds."""
    pools = [node for node in computed(layer.nodes)[:1] if node.op == "onnx.MaxPool" and len(node.outputs) == 1]
    if not pools or not layer.node.op.startswith("aten.max_pool") or len(layer.node.outputs) > 1:
        return []
    result = draft.bound[layer.node.outputs[0]]
    return [replace(node, outputs=(result,)) for node in pools if node.outputs[0].rank == result.rank]


def _only_node(layer: Mapping, excluded: Collection[str]) -> Node | None:
    nodes = [node for node in computed(layer.nodes) if node.op != "onnx.Identity"]
    is_simple = len(nodes) == len(layer.node.outputs) == 1 and len(nodes[0].outputs) == 1
    inner = {value for node in computed(layer.nodes) for value in node.outputs}
    return nodes[0] if is_simple and inner.isdisjoint(nodes[0].inputs) and layer.node.name not in excluded else None


def _joined(head: Node, after: Node, between: Value, result: Value) -> list[Node]:
    """Nodes that do the work of `head` and of the one `after` it, which reads `between`; or none."""
    others = [value for value in after.inputs if value is not between]
    if any(value.const is None for value in others):
        return []
    if after.op in CLIPS:
        args = (between, *(arg and Value.of(arg.name, arg.const) for arg in after.args[1:]))
        return [replace(head, outputs=(between,)), replace(after, args=args, outputs=(result,), layer=head.layer)]
    if head.op != "onnx.Conv" or any(value.const is None for value in head.inputs[1:]):
        return []
    x, weight, bias = head.args[0], head.args[1], (*head.args, None)[2]
    count, stored = len(weight.const), [np.asarray(value.const, np.float64) for value in others]
    if after.op == "onnx.BatchNormalization" and not after.kwargs.get("training_mode"):
        gain, offset, mean, variance = stored
        factor = gain / np.sqrt(variance + after.kwargs.get("epsilon", 1e-5))
        shift = offset - mean * factor
    elif after.op in ("onnx.Add", "onnx.Mul"):
        shape = (1,) * (weight.rank - stored[0].ndim) + stored[0].shape
        if shape not in ((1, count) + (1,) * (weight.rank - 2), (1,) * weight.rank):
            return []
        each = np.broadcast_to(stored[0].ravel(), count)
        factor, shift = (each, np.zeros(count)) if after.op == "onnx.Mul" else (np.ones(count), each)
    else:
        return []
    scaled = weight.const * factor.astype(FLOAT).reshape(-1, *[1] * (weight.rank - 1))
    shifted = (shift + (bias.const * factor if bias else 0)).astype(FLOAT)
    args = (x, Value.of(weight.name, scaled), Value.of(f"{weight.name}.bias", shifted))
    return [replace(head, args=args, outputs=(result,))]
