"""The fewest nodes on which a runtime fails, where it is right on each node alone, as after a wrong fusion."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from convkit.comparison.difference import Check, Tolerance, measure
from convkit.formats.onnx.execute import execute
from convkit.formats.onnx.target import write_cut
from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.ir.passes import substitute
from convkit.ir.wiring import Wiring
from convkit.mapping.reproducer import reproducer_folder, state_runtime
from convkit.mapping.target import Cut
from convkit.report.markup import Displayed, banner, code, join, muted, table
from convkit.runtimes.runtime import RunOptions, Runtime
from convkit.system.errors import ConvkitError, RunError
from convkit.system.files import PathLike, as_path
from convkit.system.progress import stage


@dataclass(frozen=True, eq=False, repr=False)
class Shrunk(Displayed):
    """Nodes that a runtime gets wrong together. Without any one of them it is right."""

    piece: Cut
    expected: list[Any]
    checks: list[Check]
    opset: int
    runtime: str
    providers: Sequence[Any] | None

    @property
    def nodes(self) -> list[Node]:
        """Each has its `name`, `op` and `origin`."""
        return self.piece.graph.nodes

    @property
    def error(self) -> Check:
        return max(self.checks, key=lambda check: check.ratio)

    def save_reproducer(self, folder: PathLike) -> Path:
        """Write the nodes as a model, with inputs, expected outputs and a `run.py` that exits 1 while it fails."""
        tolerances = (check.tolerance.resolve(check.difference) for check in self.checks)
        expected = dict(zip(self.piece.graph.output_names, zip(self.expected, tolerances, strict=True), strict=True))
        together = Node("shrunk", " + ".join(node.op for node in self.nodes), origin=self.nodes[-1].origin)
        with reproducer_folder(as_path(folder)) as scratch:
            write_cut(self.piece, self.opset, together, expected, scratch)
            state_runtime(scratch, self.runtime, self.providers, optimize=True)
        return as_path(folder)

    @property
    def _summary(self) -> str:
        count = "1 node" if len(self.nodes) == 1 else f"{len(self.nodes)} nodes together"
        return f"{self.runtime} fails on {count}: {self.error!r}"

    def html(self) -> Markup:
        rows = [(code(n.op), muted(n.name), n.origin.location, code(n.origin.text)) for n in self.nodes]
        return join([banner("bad", self._summary), table(["op", "node", "line", "statement"], rows)])

    def __repr__(self) -> str:
        return "\n  ".join([self._summary, *(f"{node.op}  {str(node.origin) or node.name}" for node in self.nodes)])


def shrink(
    graph: Graph, opset: int, feeds: Tensors, runtime: Runtime, options: RunOptions, tolerance: Tolerance
) -> Shrunk:
    """Delta debugging: drop ever smaller runs of nodes while the rest still fail in the same way.

    What is right is what onnxruntime's CPU gives with its optimizer off.
    """
    wiring, known = Wiring(graph.nodes), {value: feeds[value.name] for value in graph.inputs}

    def piece_of(nodes: list[Node]) -> Cut:
        read = {value for node in nodes for value in node.inputs}
        made = [value for node in nodes for value in node.outputs]
        outputs = [v for v in made if v in graph.outputs or (v not in read and wiring.readers[v])]
        inputs = [value for value in Graph([], nodes, []).free_values() if value.const is None]
        if missing := [value for value in inputs if value not in known]:
            before, starts = wiring.before(missing, known.__contains__)
            prefix = Graph(starts, before, missing, [value.name for value in missing])
            known.update(zip(missing, execute(prefix, opset, {v.name: known[v] for v in starts}), strict=True))
        entries = {value: _ranked(value, known[value]) for value in inputs}
        body = substitute(Graph(list(entries.values()), nodes, outputs, [value.name for value in outputs]), entries)
        return Cut(body, {value.name: known[value] for value in inputs})

    def attempt(nodes: list[Node]) -> Shrunk | None:
        try:
            piece = piece_of(nodes)
            expected = execute(piece.graph, opset, piece.feeds)
        except RunError:
            if nodes is graph.nodes:  # with nothing to go by, the runtime is neither right nor wrong
                raise
            return None
        differences = map(measure, expected, _as_saved(piece, opset, runtime, options))
        checks = [Check(each.with_noise(each.unit_atol), tolerance) for each in differences]
        found = Shrunk(piece, expected, checks, opset, runtime.name, options.providers)
        return found if any(check.failed for check in checks) else None

    if (best := attempt(graph.nodes)) is None:
        raise ConvkitError(
            f"{runtime.name} computes the model as it is written, so there is no fault of its own to shrink."
        )
    nodes, length, stops = graph.nodes, len(graph.nodes), best.error.status == "error"
    with stage("Shrinking") as advance:
        while len(nodes) > 1:
            length, count = max(1, min(length, len(nodes)) // 2), len(nodes)
            for start in reversed(range(0, len(nodes), length)):
                rest = nodes[:start] + nodes[start + length :]
                if rest and (found := attempt(rest)) and (found.error.status == "error") == stops:
                    nodes, best = rest, found
                advance()
            if length == 1 and len(nodes) == count:
                break
    return best


def _ranked(value: Value, data: Any) -> Value:
    """A value that becomes an input. Fusions look at its fixed sizes, and a file must state its rank."""
    is_open = value.dims is None and isinstance(data, np.ndarray)
    return Value(value.name, value.dtype, (None,) * data.ndim if is_open else value.dims, None, value.kind)


def _as_saved(piece: Cut, opset: int, runtime: Runtime, options: RunOptions) -> list[Any]:
    with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
        written, path = outline(piece.graph, opset), Path(folder, "model.onnx")
        written.write(path)
        try:
            with closing(runtime.open(path, options)) as session:
                return session.run(piece.feeds, [value.name for value in written.model.graph.output])
        except RunError as error:
            return [error] * len(piece.graph.outputs)
