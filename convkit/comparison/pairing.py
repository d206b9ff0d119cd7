"""Two sides, and which of their values belong together."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from convkit.comparison.cases import sizes_of
from convkit.comparison.difference import Check, Difference, Tolerance, coarsest, measure, precision_of
from convkit.comparison.options import VerifyOptions
from convkit.ir.graph import Graph, Value
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Correspondence
from convkit.mapping.source import Case, GraphSource
from convkit.mapping.target import Tolerances
from convkit.runtimes.runtime import RunOptions, Runtime
from convkit.system.errors import ConvkitError, RunError


class Subject(NamedTuple):
    """A layer's identity."""

    name: str
    op: str
    origin: Origin


class Pair(NamedTuple):
    """A value on both sides. None is one that a side does not give, and an exception one on which it fails."""

    reference: Any
    actual: Any
    precision: str = ""
    """The coarsest float that led to it."""

    def measure(self) -> Difference:
        return measure(self.reference, self.actual, self.precision)

    def check(self) -> Check:
        """Judged under the default tolerance."""
        return Check(self.measure(), Tolerance())


Pairs: TypeAlias = dict[str, Pair]


class LayerPair(NamedTuple):
    """One value of a layer: from a run of the whole model, or `isolated`, with the layer fed the reference."""

    layer: str
    value: str
    isolated: bool
    pair: Pair


class Pairing(ABC):
    """Runs both sides and gives their values. It judges nothing."""

    runtime: str
    """What runs the second side, for messages."""

    def __init__(self, conversion: Correspondence) -> None:
        self.conversion = conversion
        self.notes = [*conversion.source.notes, *conversion.notes]

    @abstractmethod
    def cases(self) -> list[Case]:
        """The inputs to compare on."""

    @abstractmethod
    def outputs(self, case: Case) -> Pairs:
        """The outputs by name. Raises `RunError` if the reference rejects the case."""

    @abstractmethod
    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        """The layers' values, a few at a time. With `only`, other layers may be left out."""

    def subjects(self) -> list[Subject]:
        """The layers, in execution order."""
        return [Subject(m.node.name, m.node.op, m.node.origin) for m in self.conversion.mappings]

    def output(self, case: Case, name: str) -> Pair:
        return self.outputs(case)[name]

    def unoptimized(self, case: Case) -> Pairs:
        """The outputs with the runtime's optimizer off, if it has one."""
        return {}

    def captured(self, case: Case) -> Pairs:
        """The source's graph against the original model, where these are two things."""
        return {}

    def sizes(self, case: Case) -> dict[str, int]:
        """The size of each dynamic axis."""
        return {}

    def write_reproducer(self, case: Case, layer: str, tolerances: Tolerances, folder: Path) -> None:
        """Write a layer's reproducer into an empty folder."""
        raise ConvkitError("This comparison cannot be written as a reproducer.")

    def close(self) -> None:  # noqa: B027 - not every pairing holds something
        """Release sessions and tensors. A later call opens them again."""


class GraphPairing(Pairing):
    """A pairing whose reference is a source's graph, and whose second side is a file in a runtime."""

    def __init__(self, conversion: Correspondence, options: VerifyOptions, runtime: Runtime, precision: str) -> None:
        super().__init__(conversion)
        assert isinstance(conversion.source, GraphSource)
        self.source, self.options, self.runtime = conversion.source, options, runtime.name
        self.run_options = RunOptions(providers=options.providers, winograd=options.winograd)
        self.precision = _upstream_precision(self.source.graph, precision)
        usual = ("inputs", "extra_inputs", "rtol", "atol", "layers", "runtime", "reference")
        options.require_only((*usual, *runtime.options), f"Verifying in {runtime.name}")

    @abstractmethod
    def run(self, case: Case, optimize: bool) -> list[Any]:
        """The second side's counterparts of the source's outputs. Raises `RunError`."""

    def cases(self) -> list[Case]:
        source, options = self.source, self.options
        if stored := source.stored_case(options.inputs, options.reference):
            self.notes.append("Compared with stored outputs, on one case; the layers need the source's own framework.")
        extra = [replace(source.cases(x)[0], name=f"extra {n}") for n, x in enumerate(options.extra_inputs, 1)]
        return [*([stored] if stored else source.cases(options.inputs)), *extra]

    def outputs(self, case: Case) -> Pairs:
        return self._beside_reference(case, lambda: self.run(case, True))

    def unoptimized(self, case: Case) -> Pairs:
        return self._beside_reference(case, lambda: self.run(case, False))

    def captured(self, case: Case) -> Pairs:
        def traced() -> list[Any]:
            values = self.source.trace(case.feeds, {value.name for value in self.source.graph.outputs})
            return [values.get(value.name, value.const) for value in self.source.graph.outputs]

        return self._beside_reference(case, traced) if case.expected is None else {}

    def sizes(self, case: Case) -> dict[str, int]:
        return sizes_of(self.source.graph.inputs, case.feeds)

    def _beside_reference(self, case: Case, compute: Callable[[], list[Any]]) -> Pairs:
        reference = self.source.run(case.feeds) if case.expected is None else case.expected
        actual: list[Any]
        try:
            actual = compute()
        except RunError as error:
            actual = [RunError(self._with_source_op(str(error)))] * len(reference)
        rows = zip(self.source.graph.output_names, self.source.graph.outputs, reference, actual, strict=True)
        return {name: Pair(theirs, ours, self.precision.get(value, "")) for name, value, theirs, ours in rows}

    def _with_source_op(self, message: str) -> str:
        """A runtime's message, with the source op behind the node that it names."""
        named = [node for node in self.conversion.graph.walk() if node.name in message]
        mapping = self.conversion.mapping(max(named, key=lambda node: len(node.name)).layer) if named else None
        return f"{message} (from {mapping.node.op} at {mapping.node.origin})" if mapping else message


def _upstream_precision(graph: Graph, floor: str) -> dict[Value, str]:
    """For each computed value, the coarsest float type on any path that leads to it."""
    found: dict[Value, str] = {}
    for node in graph.nodes:
        before = coarsest(floor, *(found.get(value) or precision_of(value.dtype) for value in node.inputs))
        found.update((value, coarsest(before, precision_of(value.dtype))) for value in node.outputs)
    return found
