"""`audit`: the parity report for a file that another converter wrote."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from convkit.auditing.alignment import Alignment
from convkit.auditing.foreign import Foreign, Known
from convkit.comparison.difference import Check, Difference, Tolerance, measure, precision_of
from convkit.comparison.parity import Parity, Replay, Run, Subject
from convkit.comparison.verification import describe_shapes, upstream_precision
from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Graph, Node, Value, is_float
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.source import Source, Tensors
from convkit.system.errors import ConvkitError, RunError
from convkit.system.files import PathLike, as_path
from convkit.system.progress import track


def audit(
    source: Source,
    path: PathLike,
    inputs: Any = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    layers: bool = True,
) -> Parity:
    """Compare any exporter's ONNX file with `source`, and name the source layers that it gets wrong.

    A layer whose value cannot be found in the file, because it was fused away, is not compared.
    """
    if not isinstance(source, Source):
        raise ConvkitError(f"audit takes the result of ck.load(model), not a {type(source).__name__}.")
    auditor = _Auditor(source, Foreign(as_path(path), source.graph), Tolerance(rtol, atol))
    runs: list[Run] = []
    for case in track(source.cases(inputs), "Auditing"):
        given = auditor.foreign.feeds(case.feeds)
        try:
            if given is None:
                raise RunError(f"the file's inputs are fixed at {', '.join(map(repr, auditor.foreign.graph.inputs))}")
            reference = source.run(case.feeds)
        except RunError as error:
            if not case.probe:
                auditor.notes.append(f"Case '{case.name}' was not compared: {error}.")
            continue
        runs.append(auditor.measure(case.name, case.feeds, given, reference, layers, first=not runs))
    if not runs:
        raise ConvkitError(f"{path} cannot be compared with {source.name}. {auditor.notes[-1]}")
    subjects = [Subject(node.name, node.op, node.origin) for node in source.graph.nodes]
    title = f"{source.name} against {as_path(path).name}"
    return Parity(title, runs, subjects, auditor.tolerance, auditor, None, "onnxruntime", auditor.notes)


class _Auditor(Replay):
    def __init__(self, source: Source, foreign: Foreign, tolerance: Tolerance) -> None:
        self.source, self.foreign, self.tolerance = source, foreign, tolerance
        self.notes = list(source.notes)
        self.precision = upstream_precision(source.graph)
        self.cases: dict[str, tuple[Tensors, Known]] = {}

    def measure(self, case: str, feeds: Tensors, given: Known, reference: list[Any], layers: bool, first: bool) -> Run:
        self.cases[case] = feeds, given
        outputs = self.outputs(reference, lambda: self.foreign.run(given))
        run = Run(case, outputs, shapes=describe_shapes(self.source.graph, feeds))
        failed = not all(Check(difference, self.tolerance).ok for difference in outputs.values())
        if failed:
            run = replace(run, unoptimized=self.outputs(reference, lambda: self.foreign.run(given, optimize=False)))
        if layers and (first or failed):
            try:
                self.layers(run, self.align(case), failed)
            except RunError as error:
                self.notes.append(f"The layers were not compared on case '{case}': {error}")
        return run

    def outputs(self, reference: list[Any], compute: Callable[[], list[Any]]) -> dict[str, Difference]:
        graph = self.source.graph
        try:
            actual = compute()
        except RunError as error:
            actual = [error] * len(reference)
        rows = zip(graph.output_names, graph.outputs, reference, actual, strict=True)
        return {name: _measure(theirs, ours, self.precision.get(value, "")) for name, value, theirs, ours in rows}

    def align(self, case: str) -> Alignment:
        feeds, given = self.cases[case]
        names = {value.name for node in self.source.graph.nodes for value in node.outputs}
        return Alignment(self.source.graph, self.source.trace(feeds, names), self.foreign, given)

    def layers(self, run: Run, alignment: Alignment, failed: bool) -> None:
        isolated, replacements = alignment.isolated(), alignment.replacements()
        claimed: set[Value] = set()
        for ours, theirs in alignment.pairs.items():
            reference = alignment.reference[ours]
            # Of several layers that share one of the file's values, the first computed it.
            shared = theirs in claimed and any(
                alignment.pairs.get(v) is theirs and np.array_equal(alignment.reference[v].ravel(), reference.ravel())
                for v in alignment.wiring.maker[ours].inputs
            )
            claimed.add(theirs)
            own = replacements[theirs] if shared else isolated[theirs]
            total, own = (
                _measure(reference, _like(reference, x), self.precision[ours])
                for x in (alignment.accumulated[theirs], own)
            )
            layer = alignment.wiring.maker[ours]
            if Check(own, self.tolerance).failed:
                layer = self.blame(alignment, ours)
            run.accumulated.setdefault(layer.name, {})[ours.name] = total
            run.isolated.setdefault(layer.name, {})[ours.name] = own
        if (
            failed
            and alignment.lost is not None
            and not any(
                Check(difference, self.tolerance).failed
                for values in run.isolated.values()
                for difference in values.values()
            )
        ):
            node = alignment.wiring.maker[alignment.lost]
            self.notes.append(f"On case '{run.case}', nothing in the file agrees from {node.op} at {node.origin} on.")

    def blame(self, alignment: Alignment, ours: Value) -> Node:
        """Of layers that the file has fused, the one whose op is left, as Conv is of Conv and BatchNorm."""
        layer, maker = alignment.wiring.maker[ours], self.foreign.wiring.maker.get(alignment.pairs[ours])
        absorbed = [alignment.wiring.maker.get(value) for value in layer.inputs if value not in alignment.pairs]
        kind = maker.op.rpartition(".")[2].lower() if maker else "?"
        return next((node for node in (layer, *absorbed) if node and node.op.split(".")[1].startswith(kind)), layer)

    def output(self, name: str, case: str) -> tuple[Any, Any]:
        feeds, given = self.cases[case]
        index = self.source.graph.output_names.index(name)
        if index not in self.foreign.outputs:
            raise ConvkitError(f"{self.foreign.path.name} has no output for {name!r}.")
        return self.source.run(feeds)[index], self.foreign.run(given)[index]

    def layer(self, name: str, value: str, case: str, isolated: bool) -> tuple[Any, Any]:
        alignment = self.align(case)
        ours = next(found for found in alignment.pairs if found.name == value)
        theirs = (alignment.isolated() if isolated else alignment.accumulated)[alignment.pairs[ours]]
        return alignment.reference[ours], _like(alignment.reference[ours], theirs)

    def write_reproducer(self, name: str, case: str, tolerances: dict[str, tuple[float, float]], folder: Path) -> None:
        """The file's nodes between the aligned values around the layer, as a conversion of one layer."""
        alignment = self.align(case)
        known = alignment.given | alignment.replacements()
        ours = next(found for found in alignment.pairs if found.name in tolerances)
        theirs = alignment.pairs[ours]
        nodes, ends = self.foreign.wiring.before(theirs, known.__contains__)
        inputs = list(dict.fromkeys(ends))
        subject = next(node for node in self.source.graph.nodes if node.name == name)
        layer = Mapping(
            Node(name, subject.op, tuple(inputs), {}, (theirs,), subject.origin), "mapped", None, tuple(nodes)
        )
        draft = Draft([layer], {value: value for value in (*inputs, theirs)})
        target = OnnxTarget(Graph(inputs, [], [theirs], [theirs.name]), draft, self.foreign.opset)
        reference = {value.name: known[value] for value in (*inputs, theirs)}
        target.write_reproducer(layer, reference, {theirs.name: tolerances[ours.name]}, folder)


def _like(reference: Any, theirs: Any) -> Any:
    """An inner value in the reference's shape and kind of number: exporters reshape and cast freely."""
    theirs = theirs.reshape(reference.shape)
    return theirs if is_float(theirs.dtype) else theirs.astype(reference.dtype)


def _measure(reference: Any, actual: Any, precision: str) -> Difference:
    """A file in half precision is judged at half precision, not failed for its dtype."""
    if all(isinstance(x, np.ndarray) and is_float(x.dtype) for x in (reference, actual)):
        if actual.itemsize < reference.itemsize:
            precision = precision_of(actual.dtype)
        actual = actual.astype(reference.dtype, copy=False)
    return measure(reference, actual, precision)
