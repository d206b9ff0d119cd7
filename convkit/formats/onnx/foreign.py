"""An ONNX model as one side of a comparison, opened so that any of its values can be read or replaced."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from convkit.comparison.foreign import Known, Layered
from convkit.formats.onnx.draws import with_steady_draws
from convkit.formats.onnx.execute import execute
from convkit.formats.onnx.read import Call, open_model, opset_of, read_graph, read_outline
from convkit.formats.onnx.source import OnnxSource
from convkit.formats.onnx.target import OnnxTarget, write_cut
from convkit.formats.onnx.tensors import data_files
from convkit.formats.onnx.write import Outline, outline
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.ir.passes import substitute
from convkit.mapping.conversion import Conversion
from convkit.mapping.source import GraphSource
from convkit.mapping.target import Cut
from convkit.runtimes.onnxruntime import ONNXRUNTIME
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError


class OnnxModel(Layered):
    """What any exporter wrote."""

    format = "onnx"
    runtime = ONNXRUNTIME
    opset: int

    def __init__(self, given: Any, name: str, graph: Graph, opset: int, files: Sequence[Path]) -> None:
        steady = with_steady_draws(graph, opset)
        super().__init__(given, name, steady or graph, files)
        self.opset, self.draws = opset, steady is not None

    def open(self, runtime: Runtime, options: RunOptions) -> Session:
        return _Written(outline(self.graph, self.opset), runtime, options)

    def compute(
        self, nodes: Sequence[Node], outputs: Sequence[Value], given: Known, runtime: Runtime, options: RunOptions
    ) -> list[Any]:
        entries = {
            v: Value(f"in.{v.name}", v.dtype, v.dims if v.kind == "sequence" else None, None, v.kind) for v in given
        }
        body = substitute(Graph([], list(nodes), []), entries).nodes
        graph = Graph(list(entries.values()), body, list(outputs), [value.name for value in outputs])
        return execute(
            graph, self.opset, {entries[value].name: data for value, data in given.items()}, runtime, options
        )

    def mentions(self, node: Node, module: str) -> bool:
        texts = [node.name.replace("/", "."), node.origin.module]
        if isinstance(node.native, Call):
            texts += [node.native.proto.doc_string, *(entry.value for entry in node.native.proto.metadata_props)]
        return any(re.search(rf"\b{re.escape(module)}\b", str(text)) for text in texts)

    def write_reproducer(self, piece: Cut, layer: Node, expected: dict[str, Any], folder: Path) -> None:
        write_cut(piece, self.opset, layer, expected, folder)


class OnnxFile(OnnxModel):
    """Its outputs come from the file itself."""

    def __init__(self, path: Path) -> None:
        model, self.path = open_model(path), path.absolute()
        stored = data_files(model)
        graph = read_graph(model, path.parent, name=str(path))
        super().__init__(
            self.path, path.name, graph, opset_of(model), [self.path, *(self.path.parent / name for name in stored)]
        )
        self._stamp = self._stamped()

    def open(self, runtime: Runtime, options: RunOptions) -> Session:
        return super().open(runtime, options) if self.draws else runtime.open(self.path, options)

    def require_unchanged(self) -> None:
        if self._stamped() != self._stamp:
            raise ConvkitError(f"{self.name} has changed since it was compared. Compare it again.")

    def _stamped(self) -> list[object]:
        return [(path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None for path in self.files]


class InMemory(OnnxModel):
    """A source, which is written to a temporary file to be run."""

    def __init__(self, source: OnnxSource, given: Any) -> None:
        graph = read_outline(source.outline, inline=True) if source.outline.model.functions else source.graph
        super().__init__(given, source.name, graph, source.opset, source.files)
        self.source = source

    def open(self, runtime: Runtime, options: RunOptions) -> Session:
        return super().open(runtime, options) if self.draws else _Written(self.source.outline, runtime, options)

    def require_unchanged(self) -> None:
        self.source.require_unchanged()


class _Written(Session):
    def __init__(self, model: Outline, runtime: Runtime, options: RunOptions) -> None:
        with ExitStack() as held:
            path = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="convkit-")), "model.onnx")
            model.write(path)
            self._session = runtime.open(path, options)
            held.callback(self._session.close)
            self._held = held.pop_all()

    def run(self, feeds: Tensors, outputs: Sequence[str]) -> list[Any]:
        return self._session.run(feeds, outputs)

    def close(self) -> None:
        self._held.close()


def as_source(conversion: Conversion) -> OnnxSource:
    """The model that `save` would write. It keeps its lines, and until it gets examples the cases of its own source."""
    target, original = conversion.target, conversion.source
    if not isinstance(target, OnnxTarget) or conversion.parts:
        raise ConvkitError(f"{conversion.title} is not one ONNX model, so it cannot be loaded as a source.")
    conversion.require_complete()
    source = OnnxSource(target.outline, conversion.title)
    origins = {node.name: node.origin for node in target.graph.nodes}
    nodes = [replace(node, origin=origins.get(node.name, node.origin)) for node in source.graph.nodes]
    source.graph, source.require_unchanged = replace(source.graph, nodes=nodes), original.require_unchanged
    source.files += original.files
    if isinstance(original, GraphSource):
        source.real_cases = lambda: [case for case in original.cases() if source.accepts(case.feeds)]
    return source
