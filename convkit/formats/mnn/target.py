"""MNN as the target of a route."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.mnn import execute
from convkit.formats.mnn.finish import finish
from convkit.formats.mnn.write import write
from convkit.ir.graph import Graph, Tensors
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.reproducer import write_case
from convkit.mapping.target import GraphTarget, Tolerances, cut
from convkit.runtimes.mnn import MNN
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError
from convkit.system.writer import check_ending, staged

_SEEDED = "MNN has no source of entropy. Runs draw other numbers, but each load of the file repeats the series."


class MnnTarget(GraphTarget):
    """A mapped graph that is written as a `.mnn` file and run in MNN."""

    format = "mnn"
    label = "MNN"
    runtime = MNN

    def __init__(
        self, source: Graph, draft: Draft, *, float16: bool = False, fixed: Callable[[], MnnTarget] | None = None
    ) -> None:
        """`fixed` maps the source again, with the table of `ir.draws` for its random numbers."""
        super().__init__(source, draft)
        self.float16, self._fixed = float16, fixed
        values = (*source.inputs, *(value for node in source.nodes for value in node.outputs))
        if float16:
            self.precision, self.notes = "float16", ["Weights are stored as float16, so float16's tolerance applies."]
        elif any(value.dtype.name == "float64" for value in values):
            self.precision, self.notes = "float32", ["MNN computes float64 in float32, so float32's tolerance applies."]
        nodes = [node for mapping in draft.mappings for node in mapping.nodes]
        inputs, outputs = ([draft.bound[value] for value in side] for side in (source.inputs, source.outputs))
        self.graph = finish(Graph(inputs, nodes, outputs, source.output_names))
        self._draws = any(node.op == "mnn.RandomUniform" for node in self.graph.walk())
        if self._draws:
            self.notes = [*self.notes, _SEEDED]

    def with_fixed_draws(self) -> MnnTarget:
        return self._fixed() if self._draws and self._fixed else self

    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        check_ending(path, "an MNN model", ".mnn")
        with staged(path, sources) as scratch:
            write(self.graph, scratch, float16=self.float16)
        return path

    def write(self, folder: Path) -> Path:
        self._signature = write(self.graph, folder / "model.mnn", float16=self.float16)
        return folder / "model.mnn"

    def call(self, session: Session, feeds: Tensors) -> list[Any]:
        results = execute.call(session, self._signature, [np.asarray(feeds[v.name]) for v in self.source.inputs])
        return [execute.restore(data, value) for data, value in zip(results, self.source.outputs, strict=True)]

    def execute(self, graph: Graph, feeds: Tensors, runtime: Runtime, options: RunOptions) -> list[Any]:
        return execute.execute(graph, feeds, runtime, options, float16=self.float16)

    def write_reproducer(self, layer: Mapping, reference: Tensors, tolerances: Tolerances, folder: Path) -> None:
        piece = cut(self.draft, [layer], reference)
        if any(value.kind == "sequence" for value in (*piece.graph.inputs, *piece.graph.outputs)):
            raise ConvkitError("An MNN model cannot take or give a sequence, so this layer has no reproducer.")
        signature = write(finish(piece.graph, optimize=False), folder / "model.mnn", float16=self.float16)
        inputs = [execute.narrow_input(value.name, piece.feeds[value.name]) for value in piece.graph.inputs]
        outputs = dict(zip(piece.graph.output_names, signature.outputs, strict=True))
        expected = {outputs[name]: (np.asarray(reference[name], np.float64), t) for name, t in tolerances.items()}
        write_case(folder, self.format, layer.node, dict(zip(signature.inputs, inputs, strict=True)), expected)
