"""ONNX as the target of a route."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from convkit.formats.onnx import layouts
from convkit.formats.onnx.draws import has_draws, with_fixed_draws
from convkit.formats.onnx.execute import execute
from convkit.formats.onnx.finish import finish
from convkit.formats.onnx.mapped import Mapped, with_mapped, write_mapped
from convkit.formats.onnx.record import identity_of
from convkit.formats.onnx.saving import save
from convkit.formats.onnx.write import Outline, outline
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.reproducer import write_case
from convkit.mapping.target import Cut, GraphTarget, Runner, Tolerances, cut
from convkit.runtimes.onnxruntime import ONNXRUNTIME
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.progress import wait

MAPPED_BYTES = 64 << 20
"""With more weights than this, parsing them out of the model's own file would take longer than all its runs."""


class OnnxTarget(GraphTarget):
    """A mapped graph that is written as ONNX."""

    format = "onnx"
    label = "ONNX"
    runtime = ONNXRUNTIME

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
        super().__init__(source, draft)
        self.opset, self.external_data, self.companions = opset, external_data, companions
        self.graph = finish(source, draft, opset)

    def with_draft(self, draft: Draft) -> Self:
        """A target with the same settings, for another mapping of the same source."""
        twin = copy.copy(self)
        vars(twin).pop("outline", None)
        twin.draft, twin.mappings, twin.graph = draft, draft.mappings, finish(self.source, draft, self.opset)
        return twin

    def with_bounded_loops(self, rounds: int) -> Self:
        limit = Value.of("most rounds", np.array(rounds, np.int64))

        def bounded(node: Node) -> Node:
            node = node.rewritten(lambda x: replace(x, nodes=[*map(bounded, x.nodes)]) if isinstance(x, Graph) else x)
            return replace(node, args=(limit, *node.args[1:])) if node.op == "onnx.Loop" and not node.args[0] else node

        mappings = [replace(each, nodes=tuple(map(bounded, each.nodes))) for each in self.mappings]
        return self.with_draft(replace(self.draft, mappings=mappings))

    def with_fixed_draws(self) -> Self:
        if not has_draws(self.graph.nodes) or self.opset < 11:  # the table is read with Range
            return self
        mappings = [replace(m, nodes=tuple(with_fixed_draws(m.nodes, m.node.name, self.opset))) for m in self.mappings]
        return self.with_draft(replace(self.draft, mappings=mappings))

    @cached_property
    def outline(self) -> Outline:
        return outline(self.graph, self.opset)

    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        identity = identity_of(self.source) if self.companions else ""
        return save(
            self.outline, path, sources, external=self.external_data, companions=self.companions, identity=identity
        )

    def save_for(
        self,
        layout: str,
        folder: Path,
        sources: Collection[Path],
        companions: Callable[[Path, Path], None],
        variant: str,
    ) -> Path:
        models, identity = self.files_to_write(), identity_of(self.source)
        return layouts.save(
            models, folder, sources, companions, identity, external=self.external_data, layout=layout, variant=variant
        )

    def files_to_write(self) -> dict[str, Outline]:
        """By the name of each, without its ending."""
        return {"model": self.outline}

    def runner(self, runtime: Runtime | None = None, options: RunOptions | None = None) -> Runner:
        return OnnxRunner(self, runtime or self.runtime, options or RunOptions())

    def write(self, folder: Path) -> Path:
        self.outline.write(folder / "model.onnx", external=self.external_data)
        return folder / "model.onnx"

    def call(self, session: Session, feeds: Tensors) -> list[Any]:
        graph = self.outline.model.graph
        return session.run(feeds, [output.name for output in graph.output])

    def execute(self, graph: Graph, feeds: Tensors, runtime: Runtime, options: RunOptions) -> list[Any]:
        return execute(graph, self.opset, feeds, runtime, options)

    def write_reproducer(self, layer: Mapping, reference: Tensors, tolerances: Tolerances, folder: Path) -> None:
        expected = {name: (reference[name], tolerance) for name, tolerance in tolerances.items()}
        write_cut(cut(self.draft, [layer], reference), self.opset, layer.node, expected, folder)


class OnnxRunner(Runner):
    """Prepares a large model with its weights in a data file, which the session and the runs of the layers all map."""

    target: OnnxTarget

    def __init__(self, target: OnnxTarget, runtime: Runtime, options: RunOptions) -> None:
        super().__init__(target, runtime, options)
        self._mapped: Mapped = {}
        self._writing = threading.Lock()

    def prepare(self, *, optimize: bool) -> None:
        with self._writing:
            outline = self.target.outline
            if self._path is None and sum(data.nbytes for data in outline.weights.values()) > MAPPED_BYTES:
                path, nodes = self._folder() / "model.onnx", (n for m in self.target.mappings for n in m.nodes)
                self._mapped, self._path = write_mapped(outline, nodes, path), path
        super().prepare(optimize=optimize)

    def close(self) -> None:
        self._mapped = {}
        super().close()

    def _execute(self, graph: Graph, feeds: Tensors) -> list[Any]:
        wait(lambda seconds: self._writing.acquire(timeout=seconds), "Writing")
        self._writing.release()
        return super()._execute(with_mapped(graph, self._mapped), feeds)


def write_cut(piece: Cut, opset: int, layer: Node, expected: dict[str, Any], folder: Path) -> None:
    """Write a reproducer of the nodes that stand for `layer`. `expected` is as for `write_case`."""
    outline(piece.graph, opset, name=layer.name).write(folder / "model.onnx")
    write_case(folder, "onnx", layer, {value.name: piece.feeds[value.name] for value in piece.graph.inputs}, expected)
