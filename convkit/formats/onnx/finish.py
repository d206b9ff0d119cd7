"""From the dispatcher's draft to the graph that is saved."""

from __future__ import annotations

import math
from contextlib import suppress

from convkit.formats.onnx.execute import execute
from convkit.formats.onnx.narrowing import without_detours
from convkit.formats.onnx.pairs import without_regrouping
from convkit.formats.onnx.spec import PREFIX
from convkit.ir.graph import Graph, Node, Value, is_float
from convkit.ir.passes import fold_constants, merge_duplicates, prune
from convkit.mapping.draft import Draft
from convkit.system.errors import RunError

_RANDOM = ("onnx.Random", "onnx.Bernoulli", "onnx.Multinomial", "onnx.Dropout")
_GROWTH_LIMIT = 4096  # elements; a larger result is stored only if its inputs were as large
_COPIES, _SPARE = 8, 1 << 20  # all large results together: so many times the stored elements, and so many more
_KEPT = ("onnx.DequantizeLinear", "onnx.QuantizeLinear")


def finish(source: Graph, draft: Draft, opset: int) -> Graph:
    """Merge duplicates, fold constants and drop dead nodes."""
    nodes = [node for mapping in draft.mappings for node in mapping.nodes]
    inputs, outputs = ([draft.bound[value] for value in side] for side in (source.inputs, source.outputs))
    graph = prune(Graph(inputs, nodes, outputs, source.output_names))
    graph = merge_duplicates(graph, identity="onnx.Identity", is_pure=_is_pure)
    graph = without_regrouping(without_detours(graph) if draft.has_detours else graph)
    for value, stated in zip(graph.outputs, outputs, strict=True):  # a model's outputs must have a shape
        value.dims = stated.dims if value.dims is None else value.dims
    _evaluate_constants(graph, opset)
    return fold_constants(graph)


def _is_pure(node: Node) -> bool:
    return node.op.startswith(PREFIX) and not node.op.startswith(_RANDOM) and not node.subgraphs


def _dequantizes(node: Node) -> bool:
    """Storing its result would undo what a quantizer saved."""
    return node.op in _KEPT or (
        node.op == "onnx.Cast" and node.args[0].dtype == "int8" and is_float(node.outputs[0].dtype)
    )


def _evaluate_constants(graph: Graph, opset: int) -> None:
    """Fill in `const` for the nodes that read constants alone, in one run of onnxruntime."""
    known: set[Value] = set()
    nodes = []
    room = _SPARE + _COPIES * sum(_size(value) for value in graph.free_values() if value.const is not None)
    for node in graph.nodes:
        if all(value.const is not None for value in node.outputs) or not _is_pure(node) or _dequantizes(node):
            continue
        if all(value.const is not None or value in known for value in node.inputs):
            size = sum(_size(value) for value in node.outputs)
            if size <= max(_GROWTH_LIMIT, min(room, sum(_size(value) for value in set(node.inputs)))):
                room -= size
                nodes.append(node)
                known.update(node.outputs)
    outputs = [value for node in nodes for value in node.outputs]
    if outputs:
        with suppress(RunError):  # the nodes stay, and verification names the one that fails
            results = execute(Graph([], nodes, outputs, [value.name for value in outputs]), opset, {})
            for value, data in zip(outputs, results, strict=True):
                value.const = data


def _size(value: Value) -> float:
    if value.dims is None or value.kind == "sequence":
        return math.inf
    return math.prod(dim if isinstance(dim, int) else math.inf for dim in value.dims)
