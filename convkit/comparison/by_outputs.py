"""A source against a model that is no conversion of it: inputs that suit both, and their outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from convkit.comparison.cases import SECOND_SIZE, as_feeds, made_up, resized, variations
from convkit.comparison.difference import coarsest, precision_of
from convkit.comparison.findings import Finding
from convkit.comparison.foreign import Candidate, Foreign, Layered
from convkit.comparison.graph_pairing import GraphPairing
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import LayerPair, Pair, Pairs, Subject
from convkit.comparison.parity import Parity
from convkit.ir.graph import Graph, Node, Tensors, Value, is_float
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Correspondence
from convkit.mapping.draft import Mapping
from convkit.mapping.source import Case, GraphSource
from convkit.report.markup import banner, tag
from convkit.runtimes.runtime import RunOptions, Runtime
from convkit.system.errors import ConvkitError, listed

_AXES_IN_VERDICT = 2
_HALF = ("float16", "bfloat16")


@dataclass(frozen=True, eq=False, repr=False)
class Compared(Correspondence):
    """A source, and the nodes of another model that were found to compute each of its own."""

    file: Candidate
    layer_of: dict[Node, Node]
    one_sided: tuple[str, ...] = ()
    """The axes that are fixed on one side only, each in words."""

    @property
    def path(self) -> Path | None:
        return self.file.given if isinstance(self.file.given, Path) else None

    @property
    def files(self) -> list[Path]:
        return [*super().files, *self.file.files]

    @property
    def title(self) -> str:
        return f"{self.source.name} against {self.file.name}"

    @cached_property
    def graph(self) -> Graph:
        found = ((node, self.layer_of.get(node)) for node in self.file.graph.nodes)
        nodes = [replace(n, layer=x.name, origin=x.origin) if x else replace(n, layer="") for n, x in found]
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
        return f"<Compared {self.title}>"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Parity):
    """What `compare` returns. Two models can agree and still take other inputs."""

    conversion: Compared

    @property
    def ok(self) -> bool:
        return super().ok and not (self.options.strict and self.conversion.one_sided)

    @cached_property
    def findings(self) -> list[Finding]:
        axes = [Finding("fixed axis", f"The {axis}.", fails=self.options.strict) for axis in self.conversion.one_sided]
        return sorted([*axes, *super().findings], key=lambda finding: not finding.fails)

    @property
    def beyond_verdict(self) -> list[Finding]:
        said = [finding for finding in self.findings if finding.kind == "fixed axis"][:_AXES_IN_VERDICT]
        return [finding for finding in self.findings if finding not in said]

    @property
    def verdict(self) -> str:
        if not (axes := self.conversion.one_sided):
            return super().verdict
        if self.options.strict and super().ok:
            return f"Mismatch: the values agree, but the {listed(axes, _AXES_IN_VERDICT)}."
        return f"{super().verdict} The {listed(axes, _AXES_IN_VERDICT)}."

    def provenance(self) -> tuple[list[Origin], list[Path]]:
        origins, files = super().provenance()
        return [*origins, *(node.origin for node in self.conversion.file.graph.walk())], list(files)


class ByOutputs(GraphPairing):
    """Inputs and outputs are paired by name, and else by order and type. It pairs no layers."""

    conversion: Compared
    more_options = ("strict",)

    def __init__(self, source: GraphSource, foreign: Foreign, options: VerifyOptions, runtime: Runtime) -> None:
        self.foreign, file = foreign, foreign.file
        half = _half_precision(file.graph)
        self.floor = coarsest(half, file.precision)
        notes = [f"The file's weights are {half}, so its tolerance applies."] if half else []
        if file.draws:
            notes.append(f"{file.name} draws random numbers. Nodes of the same name got the same ones on both sides.")
        one_sided = tuple(dict.fromkeys(_one_sided(source, foreign)))
        super().__init__(Compared(source, file.opset, notes, file, {}, one_sided), options, runtime, self.floor)

    def cases(self) -> list[Case]:
        fixed = {ours: theirs for *_, ours, theirs in self.foreign.axes() if isinstance(ours, str)}
        sizes = {axis: size for axis, size in fixed.items() if isinstance(size, int)}
        cases = self._at_sizes(sizes) if sizes and self.options.inputs is None else super().cases()
        unfit = [case for case in cases if not self.foreign.accepts(case.feeds)]
        why = f"the file's inputs are fixed at {', '.join(map(repr, self.foreign.graph.inputs))}."
        if len(unfit) == len(cases):
            raise ConvkitError(f"{self.foreign.file.name} cannot be compared with {self.source.name}: {why}")
        self.notes += [f"Case '{case.name}' was not compared: {why}" for case in unfit if not case.probe]
        return [case for case in cases if self.foreign.accepts(case.feeds)]

    def _at_sizes(self, sizes: dict[str, int]) -> list[Case]:
        """The source's cases, with these axes at the sizes that the file has fixed."""
        source, inputs = self.source, self.source.graph.inputs
        narrowed = [replace(v, dims=v.dims and tuple(sizes.get(str(d), d) for d in v.dims)) for v in inputs]
        try:
            cases = super().cases()
        except ConvkitError:  # it may take the file's sizes, and none that we tried
            cases = [Case("random", made_up(source.name, narrowed, source.run))]
        if not self.foreign.accepts(cases[0].feeds):
            first = replace(cases[0], feeds=resized(inputs, cases[0].feeds, sizes))
            if source.accepts(first.feeds):
                self.notes.append(f"Case '{first.name}' was brought to the sizes that {self.foreign.file.name} fixes.")
                cases = [first, *(case for case in cases[1:] if not case.generated)]
        fitting = {case.name for case in cases if self.foreign.accepts(case.feeds)}
        if cases[0].name not in fitting:
            return cases
        others = [case for case in variations(narrowed, cases[0].feeds, source.accepts) if case.name not in fitting]
        again = {SECOND_SIZE, *(case.name for case in others)} - fitting
        return [case for case in cases if case.name not in again] + others

    def sizes(self, case: Case) -> dict[str, int]:
        fixed = {ours for *_, ours, theirs in self.foreign.axes() if isinstance(theirs, int)}
        return {axis: size for axis, size in super().sizes(case).items() if axis not in fixed}

    def run(self, case: Case, optimize: bool) -> list[Any]:
        results = self.foreign.run(case.feeds, optimize)
        if not self.foreign.file.narrows:
            return results
        kinds = (value.dtype for value in self.source.graph.outputs)
        return [x if x is None else _widened(x, dtype) for x, dtype in zip(results, kinds, strict=True)]

    def outputs(self, case: Case) -> Pairs:
        return {name: self._in_one_dtype(*pair[:3]) for name, pair in super().outputs(case).items()}

    def unoptimized(self, case: Case) -> Pairs:
        return {name: self._in_one_dtype(*pair[:3]) for name, pair in super().unoptimized(case).items()}

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        return iter(())

    def subjects(self) -> list[Subject]:
        if isinstance(self.foreign.file, Layered) and self.source.graph.nodes:
            return super().subjects()
        if self.options.layers:
            self.notes.append("Only the outputs were compared: one side does not show its layers.")
        return []

    def inner_pair(self, ours: Value, reference: Any, data: Any) -> Pair:
        """An inner value in the reference's shape and kind of number: exporters reshape and cast freely."""
        if not isinstance(data, np.ndarray) or not isinstance(reference, np.ndarray):
            return Pair(reference, data, self.precision[ours])
        data = data.reshape(reference.shape) if data.size == reference.size else data
        data = data if is_float(data.dtype) else data.astype(reference.dtype)
        return self._in_one_dtype(reference, data, self.precision[ours])

    def require_unchanged(self) -> None:
        super().require_unchanged()
        self.foreign.file.require_unchanged()

    def close(self) -> None:
        self.foreign.close()

    def _in_one_dtype(self, reference: Any, actual: Any, precision: str) -> Pair:
        """A value in another float than the source's is judged at the coarser one, not failed for its dtype."""
        if all(isinstance(x, np.ndarray) and is_float(x.dtype) for x in (reference, actual)):
            precision = coarsest(precision, precision_of(actual.dtype))
            actual = actual.astype(reference.dtype, copy=False)
        elif isinstance(self.source, Opaque) and isinstance(actual, np.ndarray):
            reference = _widened(reference, actual.dtype)
        return Pair(reference, actual, precision)


class Opaque(GraphSource):
    """A reference that shows only its outputs."""

    def __init__(self, model: Candidate) -> None:
        super().__init__(model.name, model.graph)
        self.model, self.files = model, list(model.files)
        self.format = self.default_target = model.format
        self.require_unchanged = model.require_unchanged

    def cases(self, inputs: Any = None) -> list[Case]:
        if inputs is not None:
            return [Case("given inputs", as_feeds(self.graph.inputs, inputs))]
        if isinstance(source := getattr(self.model.given, "source", None), GraphSource):
            return [case for case in source.cases() if not case.probe]
        feeds = made_up(self.name, self.graph.inputs, self.run)
        return [Case("random", feeds), *(x for x in variations(self.graph.inputs, feeds, self.accepts) if not x.probe)]

    def run(self, feeds: Tensors) -> list[Any]:
        with closing(self.model.open(self.model.runtime, RunOptions())) as session:
            return session.run(feeds, self.graph.output_names)

    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        return {value.name: data for value, data in zip(self.graph.outputs, self.run(known), strict=True)}


def _widened(data: Any, dtype: Any) -> Any:
    """MNN gives whole numbers and booleans as int32, and an empty tensor with no dtype."""
    return data.astype(dtype) if not data.size or (data.dtype.kind in "iu" and dtype.kind in "biu") else data


def _one_sided(source: GraphSource, foreign: Foreign) -> Iterator[str]:
    for value, axis, *sizes in foreign.axes():
        for (fixed, free), side in ((sizes, source.name), (sizes[::-1], foreign.file.name)):
            if isinstance(fixed, int) and not isinstance(free, int):
                called = f" ({free})" if free and free != f"{value.name}_{axis}" else ""
                yield f"axis {axis}{called} of {value.name!r} is fixed at {fixed} only in {side}"


def _half_precision(graph: Graph) -> str:
    """The 16-bit float that most of a file's weights are stored in, if they are."""
    counts: Counter[str] = Counter()
    for value in graph.free_values():
        if value.const is not None and is_float(value.dtype):
            counts[value.dtype.name] += value.const.size
    return next((name for name, _ in counts.most_common(1) if name in _HALF), "")
