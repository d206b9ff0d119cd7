"""Let the runs of a draft read transposed weights from the data file, where they lie in order already."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo

from convkit.formats.onnx.write import Outline
from convkit.ir.graph import Array, Graph, Value
from convkit.ir.passes import array_key, prune, substitute

Mapped = dict[Hashable, Array]
"""Weights as a file has them, by the `array_key` of the views that they were written from."""


def mapped_weights(outline: Outline, path: Path) -> Mapped:
    """Those of an outline that was written to `path` with external data. None of them is read or copied."""
    data = np.memmap(f"{path}.data", mode="r")
    stored = {tensor.name: tensor for tensor in onnx.load(path, load_external_data=False).graph.initializer}
    return {
        array_key(view): np.ndarray(view.shape, view.dtype, data, ExternalDataInfo(stored[name]).offset or 0)
        for name, view in outline.weights.items()
    }


def with_mapped(graph: Graph, weights: Mapped) -> Graph:
    """The file's weights in place of the nodes that were folded into them, unless a node's result is asked for."""
    swaps, outputs = {}, set(graph.outputs)
    for node in graph.nodes if weights else ():
        # In a cut, a node may be fed in place of the constant that its result is known from.
        if node.op == "onnx.Transpose" and node.args[0].const is not None:
            (value,) = node.outputs
            if value.const is not None and value not in outputs and array_key(value.const) in weights:
                swaps[value] = Value.of(value.name, weights[array_key(value.const)])
    return prune(substitute(graph, swaps)) if swaps else graph
