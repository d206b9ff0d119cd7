"""From the dispatcher's draft to the graph that is saved."""

from __future__ import annotations

from dataclasses import replace

from convkit.formats.mnn.arrays import resolve_arrays
from convkit.formats.mnn.dtypes import exchanged_as, held_as, tag
from convkit.formats.mnn.fusion import fuse
from convkit.formats.mnn.layout import place_conversions
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import merge_duplicates, prune


def finish(graph: Graph, *, optimize: bool = True) -> Graph:
    """`graph` in MNN's own dtypes, without copies and dead nodes; with `optimize`, fused too."""
    lowered = _tidy(prune(_narrowed(graph)))
    if optimize:
        lowered = _tidy(place_conversions(fuse(resolve_arrays(lowered))))
    return _with_byte_ends(lowered, graph)


def _tidy(graph: Graph) -> Graph:
    return merge_duplicates(
        graph, identity="mnn.Identity", is_pure=lambda node: not node.subgraphs and node.op != "mnn.RandomUniform"
    )


def _narrowed(graph: Graph) -> Graph:
    """Every value as float32 or int32, and no node for a result that is known."""
    twins: dict[Value, Value] = {}

    def narrow(value: Value) -> Value:
        if value not in twins:
            dtype = held_as(value.dtype) or value.dtype
            data = None if value.const is None else value.const.astype(dtype, copy=False)
            twins[value] = Value(value.name, dtype, value.dims, data, value.kind)
        return twins[value]

    def visit(scope: Graph) -> Graph:
        nodes = []
        for node in prune(scope).nodes:
            if any(value.const is None for value in node.outputs):
                node = node.rewritten(lambda arg: visit(arg) if isinstance(arg, Graph) else narrow(arg))
                nodes.append(replace(node, outputs=tuple(map(narrow, node.outputs))))
        return Graph([*map(narrow, scope.inputs)], nodes, [*map(narrow, scope.outputs)], scope.output_names)

    return visit(graph)


def _with_byte_ends(graph: Graph, original: Graph) -> Graph:
    """Casts for the inputs and outputs that are bytes outside the model and int32 inside."""
    inputs, outputs, first, last = list(graph.inputs), list(graph.outputs), [], []
    for index, (inner, outer) in enumerate(zip(inputs, original.inputs, strict=True)):
        if exchanged_as(outer.dtype) != inner.dtype and inner.kind != "sequence":
            inputs[index] = outer.like(outer.name)
            first.append(Node(f"{outer.name}/widen", "mnn.Cast", (inputs[index],), {"dstT": "DT_INT32"}, (inner,)))
    for index, (inner, outer) in enumerate(zip(outputs, original.outputs, strict=True)):
        if exchanged_as(outer.dtype) != inner.dtype and inner.kind != "sequence":
            outputs[index] = outer.like(f"{outer.name}/bytes")
            last.append(
                Node(f"output{index}/narrow", "mnn.Cast", (inner,), {"dstT": tag(outer.dtype)}, (outputs[index],))
            )
    return Graph(inputs, first + graph.nodes + last, outputs, graph.output_names)
