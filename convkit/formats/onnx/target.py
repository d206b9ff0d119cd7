"""ONNX as the target of a route."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from convkit.formats.onnx.finish import finish
from convkit.formats.onnx.saving import save
from convkit.formats.onnx.write import Outline, outline
from convkit.ir.graph import Graph
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.reproducer import write_case
from convkit.mapping.source import Tensors
from convkit.mapping.target import DraftRunner, Target, cut
from convkit.runtimes.onnxruntime import Session, execute
from convkit.system.errors import ConvkitError


class OnnxTarget(Target):
    """A mapped graph that is written as ONNX and run in onnxruntime."""

    format = "onnx"
    label = "ONNX"
    runtime = "onnxruntime"

    def __init__(
        self,
        source: Graph,
        draft: Draft,
        opset: int,
        *,
        external_data: bool = False,
        companions: Callable[[Path, Path], None] | None = None,
    ) -> None:
        """With `companions`, the model can be saved to a folder, and they write the files beside it."""
        self.source, self.draft, self.opset, self.external_data = source, draft, opset, external_data
        self.companions = companions
        self.graph = finish(source, draft, opset)

    def with_draft(self, draft: Draft) -> Self:
        """A target with the same settings, for another mapping of the same source."""
        twin = copy.copy(self)
        vars(twin).pop("outline", None)
        twin.draft, twin.graph = draft, finish(self.source, draft, self.opset)
        return twin

    @cached_property
    def outline(self) -> Outline:
        return outline(self.graph, self.opset)

    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        return save(self.outline, path, sources, external=self.external_data, companions=self.companions)

    def runner(self, *, providers: Sequence[Any] | None = None, **unknown: Any) -> OnnxRunner:
        if unknown:
            raise ConvkitError(f"Verifying an ONNX model takes no option {', '.join(unknown)}.")
        return OnnxRunner(self, providers)

    def write_reproducer(
        self, layer: Mapping, reference: Tensors, tolerances: dict[str, tuple[float, float]], folder: Path
    ) -> None:
        piece = cut(self.draft, [layer], reference)
        outline(piece.graph, self.opset, name=layer.node.name).write(folder / "model.onnx")
        feeds = {value.name: piece.feeds[value.name] for value in piece.graph.inputs}
        write_case(folder, self.format, layer.node, feeds, {n: (reference[n], t) for n, t in tolerances.items()})


class OnnxRunner(DraftRunner):
    """Runs the saved file for the outputs, and the draft for the layers."""

    def __init__(self, target: OnnxTarget, providers: Sequence[Any] | None) -> None:
        super().__init__(target.source, target.draft)
        self.target, self.providers = target, providers
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._shipped: Session | None = None

    def run(self, feeds: Tensors, *, optimize: bool = True) -> list[Any]:
        if not optimize:
            return self.execute(self.target.graph, feeds)
        if self._shipped is None:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="convkit-")
            path = Path(self._folder.name, "model.onnx")
            self.target.outline.write(path, external=self.target.external_data)
            self._shipped = Session(path, providers=self.providers)
        return self._shipped.run(feeds)

    def execute(self, graph: Graph, feeds: Tensors) -> list[Any]:
        return execute(graph, self.target.opset, feeds, self.providers)

    def close(self) -> None:
        self._shipped = None
        if self._folder is not None:
            self._folder.cleanup()
