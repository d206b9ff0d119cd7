"""A source against our own conversion of it, where every target value knows the source value that it stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from convkit.comparison.branches import Branches
from convkit.comparison.difference import coarsest, precision_of
from convkit.comparison.graph_pairing import GraphPairing
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import LayerPair, Pair, Pairs, Subject
from convkit.comparison.probes import AT_OTHER_VALUES, other_side, probe
from convkit.comparison.windows import WINDOW_BYTES, Windows, source_values
from convkit.ir.graph import Tensors
from convkit.mapping.conversion import Conversion
from convkit.mapping.draft import Mapping
from convkit.mapping.source import Case
from convkit.mapping.target import GraphTarget, Tolerances
from convkit.runtimes.runtime import Runtime
from convkit.system.errors import ConvkitError, RunError
from convkit.system.progress import stage

_WHOLE = re.compile(r"\w+\.(floor|ceil|round|trunc)_?(\.default)?", re.IGNORECASE)
"""Ops that have no rounding of their own, so that rtol must not hide a whole step in a large number."""


class ByProvenance(GraphPairing):
    """Outputs come from the file as it is saved, and layers from the draft, whose layers share nothing."""

    def __init__(self, conversion: Conversion, options: VerifyOptions, runtime: Runtime) -> None:
        assert isinstance(conversion.target, GraphTarget)
        super().__init__(conversion, options, runtime, conversion.target.precision)
        self.target = fixed = conversion.target.with_fixed_draws()
        if fixed is not conversion.target:
            self.notes.append("The model draws random numbers. For this comparison, both sides got the same ones.")
        if self.source.most_rounds:
            for inputs in (each for each in (options.inputs, *options.extra_inputs) if each is not None):
                self.source.cases(inputs)  # these may take more rounds
            self.target = fixed.with_bounded_loops(self.source.most_rounds)
        self.runner = self.target.runner(runtime, self.run_options)
        also_as_saved = fixed is not conversion.target and fixed is self.target
        self._drawing = conversion.target.runner(runtime, self.run_options) if also_as_saved else None
        self._may_optimize = not any(each.node.op == "fused.QuantizeLinear" for each in conversion.mappings)
        if not self._may_optimize:
            self.notes.append(
                f"{runtime.name} ran without its optimizer. Its integer kernels also round a layer's bias "
                "and other operand, which now and then moves a value by a step."
            )
        if runtime.is_thread_safe and not options.providers:  # only the whole model tells if a provider takes part
            self.head_start = partial(self.runner.prepare, optimize=self._may_optimize)
        self._probes = options.inputs is None and self.source.resumes and not self.target.lossy
        self._first_case = ""
        graphs = [self.source.graph, *(graph for node in self.source.graph.walk() for graph in node.subgraphs)]
        self.used = {
            value for graph in graphs for value in (*graph.outputs, *(v for n in graph.nodes for v in n.inputs))
        }
        self._branches = Branches(self.source.graph)

    def subjects(self) -> list[Subject]:
        self.notes += self._branches.notes()
        found = []
        for mapping in self.conversion.mappings:
            found.append(Subject(mapping.node.name, mapping.node.op, mapping.node.origin))
            found += [Subject(x.node.name, x.node.op, x.node.origin, mapping.node.name) for x in self._inner(mapping)]
        return found

    def _inner(self, mapping: Mapping) -> list[Mapping]:
        """The layers in a branch or a loop that can run alone. What one draws depends on the round."""
        return [
            each for each in mapping.inner if not each.node.subgraphs and self.source.shows_inside and not _draws(each)
        ]

    def run(self, case: Case, optimize: bool) -> list[Any]:
        if self._drawing:  # the file as it is saved must run too
            self._drawing.run(case.feeds, optimize=optimize)
        return self.runner.run(case.feeds, optimize=optimize and self._may_optimize)

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        self._first_case = self._first_case or case.name
        mappings = [self._mapping(only)] if only else self.target.mappings
        windows = Windows(self.source, [mapping.node for mapping in mappings], case.feeds)
        theirs, ours = case.feeds, case.feeds
        for window in windows:
            with stage(f"Comparing layers ({case.name})", 3) as advance:
                layers = mappings[window]
                made = [(m, value) for m in layers for value in m.node.outputs if value in self.used]
                reference = self._reference(layers, theirs)
                advance()
                try:
                    traced = {} if self.conversion.gaps else self.runner.trace(ours, [value for _, value in made])
                except RunError:
                    traced = {}  # the isolated run finds the layer that fails
                theirs, ours = windows.carried(window, reference), windows.carried(window, ours | traced)
                for mapping, value in made:
                    pair = Pair(reference.get(value.name), traced.pop(value.name, None), self.precision[value])
                    yield LayerPair(mapping.node.name, value.name, False, pair)
                advance()
                yield from self._alone(case, layers, reference)
                for mapping in layers:
                    if inner := self._inner(mapping):
                        inside = self.source.trace_inside(mapping.node, reference)
                        self._branches.add(inside)
                        yield from self._alone(case, inner, inside.values)
                if self._probes and case.name == self._first_case:
                    for group, probed in self._probe_groups(layers, reference):
                        yield from self._alone(case, group, probed, AT_OTHER_VALUES)
                        del probed
                del reference
                advance()

    def write_reproducer(self, case: Case, layer: str, tolerances: Tolerances, folder: Path) -> None:
        mapping = self._mapping(layer)
        reference = self._reference([mapping], case.feeds)
        if mapping.node.name != layer:
            reference = self.source.trace_inside(mapping.node, reference).values
            mapping = next(each for each in mapping.inner if each.node.name == layer)
        ending = AT_OTHER_VALUES if next(iter(tolerances)).endswith(AT_OTHER_VALUES) else ""
        chosen = {v.name: tolerances[v.name + ending] for v in mapping.node.outputs if v.name + ending in tolerances}
        if ending:
            ((_, reference),) = self._probe_groups([mapping], reference)
        self.target.write_reproducer(mapping, reference, chosen, folder)

    def close(self) -> None:
        self.runner.close()
        if self._drawing:
            self._drawing.close()

    def _alone(
        self, case: Case, layers: Sequence[Mapping], reference: Tensors, ending: str = ""
    ) -> Iterator[LayerPair]:
        isolated = self.runner.isolate(layers, reference)
        for mapping in layers:
            for value in (value for value in mapping.node.outputs if value in self.used):
                pair = Pair(reference.get(value.name), isolated.pop(value.name, None), self._own_precision(mapping))
                pair = self.isolated(case, mapping.node, value, reference, pair)
                if _WHOLE.fullmatch(mapping.node.op) and self._own_precision(mapping) == precision_of(value.dtype):
                    pair = pair._replace(exact=True)
                yield LayerPair(mapping.node.name, value.name + ending, True, pair)

    def _probe_groups(self, layers: Sequence[Mapping], reference: Tensors) -> Iterator[tuple[list[Mapping], Tensors]]:
        """The layers whose own inputs prove little, with other inputs and what the source makes of those.

        The layers of a group share no value, so they run in one session. A group takes a quarter of a window's memory.
        """
        while layers:
            group: list[Mapping] = []
            values: Tensors = {}
            taken: set[str] = set()
            later, room = [], WINDOW_BYTES // 4
            for mapping in layers:
                names = {value.name for value in (*mapping.node.inputs, *mapping.node.outputs) if value.const is None}
                if room <= 0 or not taken.isdisjoint(names):
                    later.append(mapping)
                elif found := probe(mapping.node, reference) or self._other_side(mapping, reference):
                    group.append(mapping)
                    values |= found
                    taken |= names
                    room -= sum(getattr(data, "nbytes", 0) for data in found.values())
            if group:
                yield group, source_values(self.source, (v for m in group for v in m.node.outputs), values)
            layers = later

    def _other_side(self, mapping: Mapping, reference: Tensors) -> Tensors:
        return {} if mapping.inner else other_side(self.source, mapping.node, reference)

    def _reference(self, layers: Sequence[Mapping], known: Tensors) -> Tensors:
        """What is known, with the source's values that `layers` read and make."""
        return source_values(self.source, (v for m in layers for v in (*m.node.inputs, *m.node.outputs)), known)

    def _own_precision(self, mapping: Mapping) -> str:
        is_coarse = mapping.node.name in self.target.lossy or not self.target.lossy
        own = self.target.precision if is_coarse else ""
        return coarsest(own, *(precision_of(value.dtype) for value in mapping.node.inputs))

    def _mapping(self, name: str) -> Mapping:
        """That of a layer, or of the branch or the loop that holds it."""
        holding = (x for x in self.target.mappings if any(each.node.name == name for each in (x, *x.inner)))
        if (mapping := next(holding, None)) is None:
            raise ConvkitError(f"There is no layer named {name!r}.")
        return mapping


def _draws(mapping: Mapping) -> bool:
    return any(node.op.startswith("onnx.Random") for node in mapping.nodes)


def layer_values(conversion: Conversion, name: str, inputs: Any = None) -> Pairs:
    """One layer's own results on the first case, even while other layers are unmapped."""
    assert isinstance(conversion.target, GraphTarget)
    with closing(ByProvenance(conversion, VerifyOptions(inputs), conversion.target.runtime)) as pairing:
        found = pairing.layers(pairing.cases()[0], name)
        # Isolated values come last. There are none where the source does not show all that the layer reads.
        return {
            x.value: x.pair
            for x in found
            if x.layer == name
            and not x.value.endswith(AT_OTHER_VALUES)
            and x.pair.reference is not None
            and x.pair.actual is not None
        }
