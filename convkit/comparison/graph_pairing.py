"""What pairings share whose reference is a source's graph: its cases, its outputs, and the second look."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.comparison.cases import sizes_of
from convkit.comparison.decisions import among_ties, leeway, within
from convkit.comparison.difference import Difference, coarsest, passes, precision_of
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import Differences, Pair, Pairing, Pairs
from convkit.comparison.probes import other_values
from convkit.comparison.rounding import with_noise_of_inputs, with_own_noise
from convkit.ir.assumption import Assumption
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.mapping.conversion import Correspondence
from convkit.mapping.source import Case, GraphSource
from convkit.runtimes.runtime import RunOptions, Runtime
from convkit.system.errors import RunError


class GraphPairing(Pairing):
    """A pairing whose reference is a source's graph, and whose second side is a file in a runtime."""

    more_options: tuple[str, ...] = ()

    def __init__(self, conversion: Correspondence, options: VerifyOptions, runtime: Runtime, precision: str) -> None:
        super().__init__(conversion)
        assert isinstance(conversion.source, GraphSource)
        source = conversion.source
        self.source = source if runtime.format == source.format else source.as_specified()
        self.options, self.runtime = options, runtime.name
        self.providers, self._has_plain_mode = options.providers, runtime.has_plain_mode
        self.run_options = RunOptions(providers=options.providers, winograd=options.winograd)
        self.precision = _upstream_precision(self.source.graph, precision)
        self._chosen: dict[str, Tensors] = {}
        """For each case, what the second side made of ties."""
        usual = ("inputs", "extra_inputs", "rtol", "atol", "layers", "runtime", "reference")
        options.require_only((*usual, *self.more_options, *runtime.options), f"Verifying in {runtime.name}")

    @abstractmethod
    def run(self, case: Case, optimize: bool) -> list[Any]:
        """The second side's counterparts of the source's outputs. Raises `RunError`."""

    def cases(self) -> list[Case]:
        source, options = self.source, self.options
        if stored := source.stored_case(options.inputs, options.reference):
            self.notes.append("Compared with stored outputs, on one case; the layers need the source's own framework.")
        extra = [replace(source.cases(x)[0], name=f"extra {n}") for n, x in enumerate(options.extra_inputs, 1)]
        if stored:
            return [stored, *extra]
        cases = source.cases(options.inputs)
        return [*cases, *(other_values(source, cases[0].feeds) if options.inputs is None else ()), *extra]

    def outputs(self, case: Case) -> Pairs:
        return self._beside_reference(case, lambda: self.run(case, True))

    def unoptimized(self, case: Case) -> Pairs:
        return self._beside_reference(case, lambda: self.run(case, False)) if self._has_plain_mode else {}

    def captured(self, case: Case) -> Pairs:
        def traced() -> list[Any]:
            values = self.source.trace(case.feeds, {value.name for value in self.source.graph.outputs})
            return [values.get(value.name, value.const) for value in self.source.graph.outputs]

        return self._beside_reference(case, traced) if case.expected is None else {}

    def sizes(self, case: Case) -> dict[str, int]:
        return sizes_of(self.source.graph.inputs, case.feeds)

    def broken(self, case: Case) -> Assumption | None:
        return self.source.broken(case.feeds)

    def reconsider(self, case: Case, outputs: Differences, accumulated: Differences) -> Differences:
        values = dict(zip(self.source.graph.output_names, self.source.graph.outputs, strict=True))
        drift = {name: difference.max_abs for name, difference in accumulated.items() if difference.kind == "values"}
        found = {n: d.with_noise(min(d.unit_atol, 8 * drift.get(values[n].name, 0.0))) for n, d in outputs.items()}
        failing = {name: values[name] for name in found if found[name].kind == "values" and not passes(found[name])}
        if failing and (room := leeway(self.source, case.feeds, self._chosen.get(case.name, {}), drift)):
            pairs = self.outputs(case)
            for name, value in failing.items():
                if value in room and room[value].shape == pairs[name].reference.shape:
                    found[name] = within(found[name], pairs[name].reference, pairs[name].actual, room[value])
        for name, value in failing.items():
            # Where rounding decides the output outright, as in a chaotic model, no file does what the model does.
            most = max(found[name].unit_atol, found[name].scale / 4)
            found[name] = with_own_noise(found[name], self.source, case.feeds, value, most)
        return found

    def isolated(
        self, case: Case, node: Node, value: Value, known: Tensors, pair: Pair, *, fused: bool = False
    ) -> Pair:
        """A layer's own result, with the second look that it gets if it fails. `known` holds what the layer read."""

        def second_look(difference: Difference) -> Difference:
            if isinstance(pair.actual, list):
                return difference.with_noise(difference.unit_atol)
            difference = among_ties(difference, node, known, pair.reference, pair.actual)
            if difference.excused:
                self._chosen.setdefault(case.name, {})[value.name] = pair.actual
            difference = with_noise_of_inputs(difference, node, known, fused=fused)
            read = {each.name: known[each.name] for each in node.inputs if each.name in known}
            return with_own_noise(difference, self.source, case.feeds | read, value)

        return pair._replace(second_look=second_look)

    def _beside_reference(self, case: Case, compute: Callable[[], list[Any]]) -> Pairs:
        reference = self.source.run(case.feeds) if case.expected is None else case.expected
        actual: list[Any]
        try:
            actual = compute()
        except RunError as error:
            actual = [RunError(self._with_source_op(str(error)))] * max(len(reference), 1)
        if len(reference) != len(names := self.source.graph.output_names):
            failure = RunError(f"the source gives {len(reference)} outputs on these inputs, not {len(names)}")
            reference = [*reference, *[np.zeros(())] * len(names)][: len(names)]
            actual = [next((each for each in actual if isinstance(each, RunError)), failure)] * len(names)
        rows = zip(self.source.graph.output_names, self.source.graph.outputs, reference, actual, strict=True)
        return {name: Pair(theirs, ours, self.precision.get(value, "")) for name, value, theirs, ours in rows}

    def _with_source_op(self, message: str) -> str:
        """A runtime's message, with the source op behind the node that it names."""
        within_it = (node for node in self.conversion.graph.walk() if node.name in message)
        named = [node for node in within_it if re.search(rf"(?<!\w){re.escape(node.name)}(?!\w)", message)]
        mapping = self.conversion.mapping(max(named, key=lambda node: len(node.name)).layer) if named else None
        return (
            f"{message} (from {mapping.node.op} at {str(mapping.node.origin) or mapping.node.name})"
            if mapping
            else message
        )


def _upstream_precision(graph: Graph, floor: str) -> dict[Value, str]:
    """For each computed value, the coarsest float type on any path that leads to it."""
    found: dict[Value, str] = {}
    for node in graph.nodes:
        before = coarsest(floor, *(found.get(value) or precision_of(value.dtype) for value in node.inputs))
        found.update((value, coarsest(before, precision_of(value.dtype))) for value in node.outputs)
    return found
