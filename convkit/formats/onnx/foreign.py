"""Somebody else's ONNX model, opened so that any of its values can be read or replaced."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from convkit.comparison.foreign import ForeignFile
from convkit.formats.onnx.execute import execute
from convkit.formats.onnx.read import open_model, opset_of, read_graph
from convkit.formats.onnx.target import write_cut
from convkit.ir.graph import Graph, Node, Tensors
from convkit.mapping.target import Cut
from convkit.runtimes.runtime import RunOptions, Runtime


class OnnxFile(ForeignFile):
    """An ONNX file that any exporter wrote."""

    opset: int

    def __init__(self, path: Path) -> None:
        model = open_model(path)
        super().__init__(path, read_graph(model, path.parent, name=str(path)), opset_of(model))

    def execute(self, graph: Graph, feeds: Tensors, runtime: Runtime, options: RunOptions) -> list[Any]:
        return execute(graph, self.opset, feeds, runtime, options)

    def mentions(self, node: Node, module: str) -> bool:
        proto = node.native.proto
        texts = [proto.name.replace("/", "."), proto.doc_string, *(entry.value for entry in proto.metadata_props)]
        return any(re.search(rf"\b{re.escape(module)}\b", str(text)) for text in texts)

    def write_reproducer(self, piece: Cut, layer: Node, expected: dict[str, Any], folder: Path) -> None:
        write_cut(piece, self.opset, layer, expected, folder)
