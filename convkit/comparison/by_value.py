"""A source against a model that is no conversion of it, where values are paired by their numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from convkit.comparison.alignment import Alignment, Found
from convkit.comparison.by_outputs import ByOutputs
from convkit.comparison.difference import Check
from convkit.comparison.foreign import Layered
from convkit.comparison.pairing import LayerPair, Pair
from convkit.comparison.windows import source_values
from convkit.ir.graph import Node
from convkit.mapping.source import Case
from convkit.mapping.target import Tolerances
from convkit.system.errors import RunError


class ByValue(ByOutputs):
    """A layer whose value is not in the file, because it was fused away, is left out."""

    _stopping: frozenset[str] = frozenset()
    """The cases on which the file as a whole fails."""

    @property
    def width(self) -> int:
        return 2 if self.floor else 8

    def run(self, case: Case, optimize: bool) -> list[Any]:
        try:
            return super().run(case, optimize)
        except RunError:
            self._stopping |= {case.name} if optimize else set()
            raise

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        alignment = self._alignment(case)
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
        if (stop := alignment.file.stop) is not None:
            if (value := alignment.stopped_at()) is None:
                raise stop.error
            pair = Pair(source_values(self.source, [value], case.feeds).get(value.name), stop.error)
            for isolated in (False, True):
                yield LayerPair(self.source.wiring.maker[value].name, value.name, isolated, pair)
        elif alignment.lost is not None:
            node = self.source.wiring.maker[alignment.lost]
            place = f"{node.op} at {str(node.origin) or node.name}"
            self.notes.append(f"On case '{case.name}', nothing in the file agrees from {place} on.")

    def write_reproducer(self, case: Case, layer: str, tolerances: Tolerances, folder: Path) -> None:
        """The file's nodes between the aligned values around the layer."""
        alignment, piece = self._alignment(case), None
        for found in (found for found in alignment if found.ours.name in tolerances):
            piece, name = alignment.piece(found), found.ours.name
            reference = found.reference.reshape(found.isolated.shape).astype(found.isolated.dtype)
            if case.name not in self._stopping:
                break
        if alignment.file.stop and (value := alignment.stopped_at()) and value.name in tolerances:
            piece, name = alignment.file.stop.piece, value.name
            reference = source_values(self.source, [value], case.feeds)[name]
        assert piece is not None
        expected = {piece.graph.output_names[0]: (reference, tolerances[name])}
        node = next(node for node in self.source.graph.nodes if node.name == layer)
        assert isinstance(self.foreign.file, Layered)
        self.foreign.file.write_reproducer(piece, node, expected, folder)

    def _alignment(self, case: Case) -> Alignment:
        return Alignment(self.source, self.foreign, case.feeds, self.width, may_stop=case.name in self._stopping)

    def _layer(self, alignment: Alignment, found: Found, own: Pair) -> Node:
        """Of layers that the file has fused wrongly, the one whose op is left, as Conv is of Conv and BatchNorm."""
        makers, maker = self.source.wiring.maker, self.foreign.wiring.maker.get(found.theirs)
        layer = makers[found.ours]
        absorbed = [makers[value] for value in layer.inputs if value in makers and value not in alignment.pairs]
        if not absorbed or maker is None or not Check(own.measure(), self.options.tolerance).failed:
            return layer
        kind = maker.op.rpartition(".")[2].lower()
        return next((node for node in (layer, *absorbed) if node.op.split(".")[1].startswith(kind)), layer)
