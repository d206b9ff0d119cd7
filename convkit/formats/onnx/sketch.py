"""Any graph as an ONNX file for Netron to draw. It holds no weights and is not meant to run."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import onnx

from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Node, Value, describe, leaves
from convkit.mapping.binding import signature
from convkit.mapping.dispatch import GAP

_SHOWN_ELEMENTS = 16  # enough for a shape or a scale, too few for a weight


def modules(graph: Graph) -> dict[str, list[Node]]:
    """Each module path with the nodes in or below it, if there are several, in execution order."""
    found: dict[str, list[Node]] = {}
    for node in graph.nodes:
        parts = node.origin.module.split(".") if node.origin.module else []
        for depth in range(1, len(parts) + 1):
            found.setdefault(".".join(parts[:depth]), []).append(node)
    return {path: nodes for path, nodes in found.items() if len(nodes) > 1}


def part(graph: Graph, nodes: list[Node]) -> Graph:
    """Some nodes of `graph`. What they read from outside becomes an input, and what others read an output."""
    if len(nodes) == len(graph.nodes):
        return graph
    chosen = set(nodes)
    needed = {*graph.outputs, *(value for node in graph.nodes if node not in chosen for value in node.inputs)}
    outputs = [value for node in nodes for value in node.outputs if value in needed]
    inputs = [value for value in Graph([], nodes, []).free_values() if value.const is None]
    return Graph(inputs, nodes, outputs, [value.name for value in outputs])


def sketch(graph: Graph, opset: int | None) -> bytes:
    """The serialised model. Node names are kept, so that a click leads back to the node."""
    drawable = _drawable(graph)
    names = graph.output_names or [value.name for value in graph.outputs]
    model = outline(replace(drawable, output_names=names), opset or 18, typed=True).with_stubs()
    for tensor in model.graph.initializer:
        weight = tensor.data_type != onnx.TensorProto.INT64 and len(tensor.dims) > 0
        if len(tensor.raw_data) > (0 if weight else 8 * _SHOWN_ELEMENTS):
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="not sent")
    return bytes(model.SerializeToString())


def _drawable(graph: Graph) -> Graph:
    return replace(graph, nodes=[_drawable_node(node) for node in graph.nodes])


def _drawable_node(node: Node) -> Node:
    """A node in ONNX's shape: tensors as inputs, and every other argument as an attribute."""
    standard = node.op.startswith("onnx.") and all(arg is None or isinstance(arg, Value) for arg in node.args)
    named = dict(node.kwargs)
    if not standard:
        positional = (parameter.name for parameter in signature(node) if not parameter.keyword_only)
        named = dict(zip(positional, node.args, strict=False)) | named
    attributes = {
        name: _drawable(arg) if isinstance(arg, Graph) else arg if standard and _is_plain(arg) else describe(arg)
        for name, arg in named.items()
        if arg is not None and not isinstance(arg, Value)
    }
    inputs = node.args if standard else tuple(v for v in leaves(list(named.values())) if isinstance(v, Value))
    gap, op = (f"{GAP}.", node.op.partition(".")[2]) if node.op.startswith(f"{GAP}.") else ("", node.op)
    parts = op.split(".")
    if len(parts) == 3 and parts[0] not in ("torch", "torchvision", "com", "ai"):
        op = ".".join(parts[:2])  # Netron shows the last part, and that would be the overload
    return replace(node, op=gap + (op if "." in op else f"op.{op}"), args=inputs, kwargs=attributes)


def _is_plain(arg: Any) -> bool:
    return all(isinstance(item, (int, float, str, bytes)) for item in leaves(arg)) and arg not in ([], ())
