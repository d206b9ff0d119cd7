"""Let the runs of a draft read transposed weights from the data file, where they lie in order already."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo

from convkit.formats.onnx.write import INLINE_ELEMENTS, Outline, stream_weights
from convkit.ir.graph import Array, Graph, Node, Value
from convkit.ir.passes import array_key, prune, substitute

Mapped = dict[Hashable, Array]
"""Weights as a file has them, by the `array_key` of the views that they were written from."""


def write_mapped(outline: Outline, draft: Iterable[Node], path: Path) -> Mapped:
    """Write the model with external data, and map each weight. None is read back or copied.

    The transposes that the model leaves to its runtime, as that of a tied table, go to a second file beside it.
    """
    outline.write(path, external=True)
    stored = {tensor.name: tensor for tensor in onnx.load(path, load_external_data=False).graph.initializer}
    found = _mapped([*outline.weights.values()], [stored[name] for name in outline.weights], Path(f"{path}.data"))
    views = {array_key(view): view for view in map(_transposed, draft) if view is not None}
    rest = [view for key, view in views.items() if key not in found]
    other = path.with_name("transposes.data")
    return found | _mapped(rest, stream_weights(rest, other), other) if rest else found


def with_mapped(graph: Graph, weights: Mapped) -> Graph:
    """Mapped weights in place of the nodes that transpose them, unless a node's result is asked for."""
    swaps, outputs = {}, set(graph.outputs)
    for node in graph.nodes if weights else ():
        view = _transposed(node)
        if view is not None and node.outputs[0] not in outputs and array_key(view) in weights:
            swaps[node.outputs[0]] = Value.of(node.outputs[0].name, weights[array_key(view)])
    return prune(substitute(graph, swaps)) if swaps else graph


def _transposed(node: Node) -> Array | None:
    """What a node makes of a weight. In a cut, it may be fed in place of the constant that this is known from."""
    view = node.outputs[0].const if node.op == "onnx.Transpose" and node.args[0].const is not None else None
    return view if view is not None and view.size > INLINE_ELEMENTS else None


def _mapped(views: Sequence[Array], stored: Sequence[onnx.TensorProto], path: Path) -> Mapped:
    data = np.memmap(path, mode="r")
    return {
        array_key(view): np.ndarray(view.shape, view.dtype, data, ExternalDataInfo(tensor).offset or 0)
        for view, tensor in zip(views, stored, strict=True)
    }
