"""A source against a file that another converter wrote, where values are paired by their numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from convkit.comparison.alignment import Alignment, Found
from convkit.comparison.difference import Check, coarsest, precision_of
from convkit.comparison.foreign import Foreign, ForeignFile
from convkit.comparison.graph_pairing import GraphPairing
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import LayerPair, Pair, Pairs
from convkit.ir.graph import Graph, Node, is_float
from convkit.mapping.conversion import Correspondence
from convkit.mapping.draft import Mapping
from convkit.mapping.source import Case, GraphSource
from convkit.mapping.target import Tolerances
from convkit.report.markup import banner, tag
from convkit.runtimes.runtime import Runtime
from convkit.system.errors import ConvkitError

_HALF = ("float16", "bfloat16")


@dataclass(frozen=True, eq=False, repr=False)
class Audited(Correspondence):
    """A source, and the nodes of somebody else's file that were found to compute each of its own."""

    file: ForeignFile
    layer_of: dict[Node, Node]

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def files(self) -> list[Path]:
        return [*super().files, self.path]

    @property
    def title(self) -> str:
        return f"{self.source.name} against {self.path.name}"

    @cached_property
    def graph(self) -> Graph:
        found = ((node, self.layer_of.get(node)) for node in self.file.graph.nodes)
        nodes = [replace(node, layer=layer.name, origin=layer.origin) if layer else node for node, layer in found]
        return replace(self.file.graph, nodes=nodes)

    @cached_property
    def mappings(self) -> list[Mapping]:
        made: dict[str, list[Node]] = {}
        for node in self.graph.nodes:
            made.setdefault(node.layer, []).append(node)
        return [Mapping(node, "mapped", None, tuple(made.get(node.name, ()))) for node in self.source.graph.nodes]

    def html(self) -> Markup:
        found = sum(bool(mapping.nodes) for mapping in self.mappings)
        return banner("plain", tag("b", self.title), f": {found} of {len(self.mappings)} ops have nodes of their own.")

    def __repr__(self) -> str:
        return f"<Audited {self.title}>"


class ByValue(GraphPairing):
    """A layer whose value is not in the file, because it was fused away, is left out."""

    conversion: Audited

    def __init__(self, source: GraphSource, file: ForeignFile, options: VerifyOptions, runtime: Runtime) -> None:
        half = _half_precision(file.graph)
        notes = [f"The file's weights are {half}, so its tolerance applies."] if half else []
        super().__init__(Audited(source, file.opset, notes, file, {}), options, runtime, half)
        self.foreign = Foreign(file, source.graph, runtime, self.run_options)
        self.width = 2 if half else 8

    def cases(self) -> list[Case]:
        cases, fixed = super().cases(), ", ".join(map(repr, self.foreign.graph.inputs))
        unfit = [case for case in cases if not self.foreign.accepts(case.feeds)]
        why = f"the file's inputs are fixed at {fixed}."
        if len(unfit) == len(cases):
            raise ConvkitError(f"{self.conversion.path} cannot be compared with {self.source.name}: {why}")
        self.notes += [f"Case '{case.name}' was not compared: {why}" for case in unfit if not case.probe]
        return [case for case in cases if self.foreign.accepts(case.feeds)]

    def run(self, case: Case, optimize: bool) -> list[Any]:
        return self.foreign.run(case.feeds, optimize)

    def outputs(self, case: Case) -> Pairs:
        return {name: _in_one_float(*pair[:3]) for name, pair in super().outputs(case).items()}

    def unoptimized(self, case: Case) -> Pairs:
        return {name: _in_one_float(*pair[:3]) for name, pair in super().unoptimized(case).items()}

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        alignment = Alignment(self.source, self.foreign, case.feeds, self.width)
        layer_of: dict[Node, Node] = {}
        for found in alignment:
            total, own = (self._pair(found, data) for data in (found.accumulated, found.isolated))
            node = self.source.wiring.maker[found.ours]
            fused = any(value in self.source.wiring.maker and value not in alignment.pairs for value in node.inputs)
            own = self.isolated(case, node, found.ours, alignment.known, own, fused=fused)
            layer = self._layer(alignment, found, own)
            for theirs in alignment.file.cut([found.theirs]):
                layer_of.setdefault(theirs, layer)
            yield LayerPair(layer.name, found.ours.name, False, total)
            yield LayerPair(layer.name, found.ours.name, True, own)
        if not self.conversion.layer_of:
            self.conversion = replace(self.conversion, layer_of=layer_of)
        if alignment.lost is not None:
            node = self.source.wiring.maker[alignment.lost]
            self.notes.append(f"On case '{case.name}', nothing in the file agrees from {node.op} at {node.origin} on.")

    def write_reproducer(self, case: Case, layer: str, tolerances: Tolerances, folder: Path) -> None:
        """The file's nodes between the aligned values around the layer."""
        alignment = Alignment(self.source, self.foreign, case.feeds, self.width)
        found = next(found for found in alignment if found.ours.name in tolerances)
        reference = found.reference.reshape(found.isolated.shape).astype(found.isolated.dtype)
        expected = {found.theirs.name: (reference, tolerances[found.ours.name])}
        node = next(node for node in self.source.graph.nodes if node.name == layer)
        self.foreign.file.write_reproducer(alignment.piece(found), node, expected, folder)

    def close(self) -> None:
        self.foreign.close()

    def _pair(self, found: Found, data: Any) -> Pair:
        """An inner value in the reference's shape and kind of number: exporters reshape and cast freely."""
        data = data.reshape(found.reference.shape)
        data = data if is_float(data.dtype) else data.astype(found.reference.dtype)
        return _in_one_float(found.reference, data, self.precision[found.ours])

    def _layer(self, alignment: Alignment, found: Found, own: Pair) -> Node:
        """Of layers that the file has fused wrongly, the one whose op is left, as Conv is of Conv and BatchNorm."""
        makers, maker = self.source.wiring.maker, self.foreign.wiring.maker.get(found.theirs)
        layer = makers[found.ours]
        absorbed = [makers[value] for value in layer.inputs if value in makers and value not in alignment.pairs]
        if not absorbed or maker is None or not Check(own.measure(), self.options.tolerance).failed:
            return layer
        kind = maker.op.rpartition(".")[2].lower()
        return next((node for node in (layer, *absorbed) if node.op.split(".")[1].startswith(kind)), layer)


def _half_precision(graph: Graph) -> str:
    """The 16-bit float that most of a file's weights are stored in, if they are."""
    counts: Counter[str] = Counter()
    for value in graph.free_values():
        if value.const is not None and is_float(value.dtype):
            counts[value.dtype.name] += value.const.size
    return next((name for name, _ in counts.most_common(1) if name in _HALF), "")


def _in_one_float(reference: Any, actual: Any, precision: str) -> Pair:
    """A value in another float than the source's is judged at the coarser one, not failed for its dtype."""
    if all(isinstance(x, np.ndarray) and is_float(x.dtype) for x in (reference, actual)):
        precision, actual = coarsest(precision, precision_of(actual.dtype)), actual.astype(reference.dtype, copy=False)
    return Pair(reference, actual, precision)
