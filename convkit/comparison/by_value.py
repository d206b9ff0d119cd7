"""A source against a model that is no conversion of it, where values are paired by their numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from convkit.comparison.alignment import Alignment, Found
from convkit.comparison.by_outputs import ByOutputs
from convkit.comparison.difference import Check
from convkit.comparison.foreign import Layered
from convkit.comparison.pairing import LayerPair, Pair
from convkit.ir.graph import Node
from convkit.mapping.source import Case
from convkit.mapping.target import Tolerances


class ByValue(ByOutputs):
    """A layer whose value is not in the file, because it was fused away, is left out."""

    @property
    def width(self) -> int:
        return 2 if self.floor else 8

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        alignment = Alignment(self.source, self.foreign, case.feeds, self.width)
        layer_of: dict[Node, Node] = {}
        for found in alignment:
            total, own = (
                self.inner_pair(found.ours, found.reference, data) for data in (found.accumulated, found.isolated)
            )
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
            place = f"{node.op} at {str(node.origin) or node.name}"
            self.notes.append(f"On case '{case.name}', nothing in the file agrees from {place} on.")

    def write_reproducer(self, case: Case, layer: str, tolerances: Tolerances, folder: Path) -> None:
        """The file's nodes between the aligned values around the layer."""
        alignment = Alignment(self.source, self.foreign, case.feeds, self.width)
        found = next(found for found in alignment if found.ours.name in tolerances)
        reference = found.reference.reshape(found.isolated.shape).astype(found.isolated.dtype)
        expected = {found.theirs.name: (reference, tolerances[found.ours.name])}
        node = next(node for node in self.source.graph.nodes if node.name == layer)
        assert isinstance(self.foreign.file, Layered)
        self.foreign.file.write_reproducer(alignment.piece(found), node, expected, folder)

    def _layer(self, alignment: Alignment, found: Found, own: Pair) -> Node:
        """Of layers that the file has fused wrongly, the one whose op is left, as Conv is of Conv and BatchNorm."""
        makers, maker = self.source.wiring.maker, self.foreign.wiring.maker.get(found.theirs)
        layer = makers[found.ours]
        absorbed = [makers[value] for value in layer.inputs if value in makers and value not in alignment.pairs]
        if not absorbed or maker is None or not Check(own.measure(), self.options.tolerance).failed:
            return layer
        kind = maker.op.rpartition(".")[2].lower()
        return next((node for node in (layer, *absorbed) if node.op.split(".")[1].startswith(kind)), layer)
