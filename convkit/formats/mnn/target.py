"""MNN as the target of a route."""

from __future__ import annotations

import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.mnn import runtime
from convkit.formats.mnn.finish import finish
from convkit.formats.mnn.write import Signature, write
from convkit.ir.graph import Graph
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.reproducer import write_case
from convkit.mapping.source import Tensors
from convkit.mapping.target import DraftRunner, Target, cut
from convkit.system.errors import ConvkitError
from convkit.system.writer import check_ending, staged


class MnnTarget(Target):
    """A mapped graph that is written as a `.mnn` file and run in MNN."""

    format = "mnn"
    label = "MNN"
    runtime = "MNN"

    def __init__(self, source: Graph, draft: Draft, *, float16: bool = False) -> None:
        self.source, self.draft, self.float16 = source, draft, float16
        nodes = [node for mapping in draft.mappings for node in mapping.nodes]
        inputs, outputs = ([draft.bound[value] for value in side] for side in (source.inputs, source.outputs))
        self.graph = finish(Graph(inputs, nodes, outputs, source.output_names))

    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        check_ending(path, "an MNN model", ".mnn")
        with staged(path, sources) as scratch:
            write(self.graph, scratch, float16=self.float16)
        return path

    def runner(self, *, winograd: bool = True, **unknown: Any) -> MnnRunner:
        """With `winograd` off, outputs are checked as an app that turns that shortcut off would get them."""
        if unknown:
            raise ConvkitError(f"Verifying an MNN model takes no option {', '.join(unknown)}.")
        runtime.require_mnn()
        return MnnRunner(self, winograd)

    def write_reproducer(
        self, layer: Mapping, reference: Tensors, tolerances: dict[str, tuple[float, float]], folder: Path
    ) -> None:
        piece = cut(self.draft, [layer], reference)
        if any(value.kind == "sequence" for value in (*piece.graph.inputs, *piece.graph.outputs)):
            raise ConvkitError("An MNN model cannot take or give a sequence, so this layer has no reproducer.")
        signature = write(finish(piece.graph, optimize=False), folder / "model.mnn", float16=self.float16)
        inputs = [runtime.narrow_input(value.name, piece.feeds[value.name]) for value in piece.graph.inputs]
        outputs = dict(zip(piece.graph.output_names, signature.outputs, strict=True))
        expected = {outputs[name]: (np.asarray(reference[name], np.float64), t) for name, t in tolerances.items()}
        write_case(folder, self.format, layer.node, dict(zip(signature.inputs, inputs, strict=True)), expected)


class MnnRunner(DraftRunner):
    """Runs the saved file for the outputs, and the draft for the layers."""

    def __init__(self, target: MnnTarget, winograd: bool) -> None:
        super().__init__(target.source, target.draft)
        self.target, self.winograd = target, winograd
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._signature: Signature | None = None

    def run(self, feeds: Tensors, *, optimize: bool = True) -> list[Any]:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="convkit-")
        path = Path(self._folder.name, "model.mnn")
        self._signature = self._signature or write(self.target.graph, path, float16=self.target.float16)
        inputs = [np.asarray(feeds[value.name]) for value in self.source.inputs]
        results = runtime.run_file(path, self._signature, inputs, exact=not (optimize and self.winograd), keep=True)
        return [runtime.restore(data, value) for data, value in zip(results, self.source.outputs, strict=True)]

    def execute(self, graph: Graph, feeds: Tensors) -> list[Any]:
        return runtime.execute(graph, feeds, float16=self.target.float16)

    def close(self) -> None:
        if self._folder is not None:
            self._folder.cleanup()
            self._folder = self._signature = None
            runtime.forget()
