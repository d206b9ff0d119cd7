"""A source against its twin: a model that was edited or quantized, so each value's counterpart is known at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from convkit.comparison.by_outputs import ByOutputs
from convkit.comparison.foreign import Foreign, Known, Layered
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import LayerPair
from convkit.comparison.windows import Windows, source_values
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.mapping.source import Case, GraphSource
from convkit.mapping.target import Cut, Tolerances
from convkit.runtimes.runtime import Runtime
from convkit.system.errors import RunError
from convkit.system.progress import stage


def namesakes(source: GraphSource, foreign: Foreign) -> dict[Value, Value]:
    """The computed tensors that have one name on both sides. The outputs are paired as outputs."""
    theirs = foreign.wiring.named
    named = {ours: theirs[name] for name, ours in source.wiring.named.items() if name in theirs}
    pairs = named | {a: b for a, b in foreign.ends.items() if a in source.wiring.maker and b in foreign.wiring.maker}
    return {a: b for a, b in pairs.items() if a.kind == b.kind == "tensor"}


def are_twins(source: GraphSource, foreign: Foreign) -> bool:
    """Whether names can be trusted: two exports often give one name to two things, but then not all names to both."""
    ours, theirs = source.wiring.named.keys(), foreign.wiring.named.keys()
    return source.format == foreign.file.format and (ours <= theirs if foreign.file.draws else ours == theirs)


class ByName(ByOutputs):
    """Nothing is searched for, so faults in direct succession are each named, and every layer is compared."""

    def __init__(self, source: GraphSource, foreign: Foreign, options: VerifyOptions, runtime: Runtime) -> None:
        super().__init__(source, foreign, options, runtime)
        self._pairs: dict[Value, Value] = {}

    def pairs(self, case: Case) -> dict[Value, Value]:
        """The file's value for each of the source's that has one."""
        self._pairs = self._pairs or namesakes(self.source, self.foreign)
        return self._pairs

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        pairs, source, nodes = self.pairs(case), self.source, self.source.graph.nodes
        if not self.conversion.layer_of:
            cuts = ((self.layer(ours), self.cut(theirs)) for ours, theirs in reversed(pairs.items()))
            self.conversion = replace(self.conversion, layer_of={node: layer for layer, cut in cuts for node in cut})
        nodes = (
            [n for n in nodes if any(v in pairs and self.layer(v).name == only for v in n.outputs)] if only else nodes
        )
        windows, given = Windows(source, nodes, case.feeds), self.foreign.given(case.feeds)
        reference, total = case.feeds, dict[Value, Any]()
        for window in windows:
            with stage(f"Comparing layers ({case.name})"):
                made = [value for node in nodes[window] for value in node.outputs if value in pairs]
                read = (value for node in nodes[window] for value in node.inputs)
                reference = source_values(source, [*made, *read], reference)
                made = [value for value in made if value.name in reference]
                wanted = [pairs[value] for value in made]
                with suppress(RunError):  # the isolated run finds the layer that fails
                    total |= self.foreign.compute(self._makers(wanted), given | total, {})
                own = self._alone(wanted, given, self._replaced(reference))
                for ours, theirs in zip(made, wanted, strict=True):
                    node, name, expected = source.wiring.maker[ours], self.layer(ours).name, reference[ours.name]
                    yield LayerPair(name, ours.name, False, self.inner_pair(ours, expected, total.get(theirs)))
                    pair = self.inner_pair(ours, expected, own.pop(theirs, None))
                    yield LayerPair(name, ours.name, True, self.isolated(case, node, ours, reference, pair))
                reference = windows.carried(window, reference)
                total = {b: total[b] for a, b in pairs.items() if a.name in reference and b in total}

    def layer(self, ours: Value) -> Node:
        """The layer that answers for a paired value."""
        return self.source.wiring.maker[ours]

    def cut(self, theirs: Value) -> list[Node]:
        """The file's nodes that make a value from the nearest paired ones."""
        return self.foreign.wiring.before([theirs], self._paired.__contains__)[0]

    def write_reproducer(self, case: Case, layer: str, tolerances: Tolerances, folder: Path) -> None:
        pairs, name = self.pairs(case), next(iter(tolerances))
        ours = self.source.wiring.named[name]
        graph = Graph([], self.cut(pairs[ours]), [pairs[ours]], [pairs[ours].name])
        inputs = [value for value in graph.free_values() if value.const is None]
        reference = source_values(self.source, [ours, *(a for a, b in pairs.items() if b in inputs)], case.feeds)
        known = self.foreign.given(case.feeds) | self._replaced(reference)
        piece = Cut(replace(graph, inputs=inputs), {value.name: known[value] for value in inputs})
        expected = {pairs[ours].name: (known[pairs[ours]], tolerances[name])}
        assert isinstance(self.foreign.file, Layered)
        self.foreign.file.write_reproducer(piece, self.layer(ours), expected, folder)

    @cached_property
    def _paired(self) -> set[Value]:
        return set(self._pairs.values())

    def _replaced(self, reference: Tensors) -> Known:
        """The reference's values, as the file holds them."""
        held = ((theirs, reference.get(ours.name)) for ours, theirs in self._pairs.items())
        return {v: data.astype(v.dtype, copy=False) for v, data in held if isinstance(data, np.ndarray)}

    def _makers(self, values: Sequence[Value]) -> list[Node]:
        return list(dict.fromkeys(self.foreign.wiring.maker[value] for value in values))

    def _alone(self, values: Sequence[Value], given: Known, replaced: Mapping[Value, Any]) -> Known:
        try:
            return self.foreign.compute(self._makers(values), given, replaced)
        except RunError as error:
            if len(values) == 1:
                return {values[0]: error}
        half = len(values) // 2
        return self._alone(values[:half], given, replaced) | self._alone(values[half:], given, replaced)
