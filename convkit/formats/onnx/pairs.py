"""Complex numbers as ONNX's Fourier transforms hold them: reals with a last axis of 2."""

from __future__ import annotations

from typing import Any

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import prune, substitute


def parts(g: OnnxBuilder, z: Value) -> tuple[Value, Value]:
    """The real and the imaginary part."""
    return g.Gather(z, 0, axis=z.rank - 1), g.Gather(z, 1, axis=z.rank - 1)


def paired(g: OnnxBuilder, real: Value, imag: Value) -> Value:
    """Two tensors of one shape, side by side in a new last axis."""
    return g.concat([g.unsqueeze(part, real.rank) for part in (real, imag)], real.rank)


def without_regrouping(graph: Graph) -> Graph:
    """Where one layer pairs two tensors and the next takes one out again, it reads that tensor itself."""
    makers = {node.outputs[0]: node for node in graph.walk() if node.outputs}
    results = {*graph.outputs, *(value for node in graph.walk() for body in node.subgraphs for value in body.outputs)}
    swaps: dict[Value, Value] = {}
    for node in graph.walk():
        if node.op == "onnx.Gather" and (stack := makers.get(node.args[0])) and stack.op == "onnx.Concat":
            index, axis = node.args[1].const, node.kwargs.get("axis", 0)
            if index is not None and index.shape == () and len(stack.args) == 2 and stack.kwargs["axis"] == axis:
                both = [makers.get(part) for part in stack.args]
                if (
                    node.outputs[0] not in results
                    and index in (0, 1)
                    and all(each and _adds_axis(each) == [axis] for each in both)
                ):
                    part = makers[stack.args[int(index)]].args[0]
                    swaps[node.outputs[0]] = swaps.get(part, part)
    return prune(substitute(graph, swaps)) if swaps else graph


def _adds_axis(node: Node) -> Any:
    if node.op != "onnx.Unsqueeze":
        return None
    axes = node.kwargs["axes"] if "axes" in node.kwargs else node.args[1].const
    return None if axes is None else list(axes)
