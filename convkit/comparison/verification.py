"""Run a source and its target side by side, and measure outputs and layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from convkit.comparison.cases import sizes_of
from convkit.comparison.difference import Check, Difference, Tolerance, coarsest, measure, precision_of
from convkit.comparison.parity import Parity, Replay, Run, Subject
from convkit.comparison.windows import windows
from convkit.ir.graph import Graph, Value
from convkit.mapping.conversion import Conversion
from convkit.mapping.draft import Mapping
from convkit.mapping.source import Case, Source, Tensors
from convkit.mapping.target import Runner
from convkit.system.errors import ConvkitError, RunError
from convkit.system.progress import stage


def verify(conversion: Conversion, inputs: Any, tolerance: Tolerance, layers: bool, **options: Any) -> Parity:
    """Measure every case. `options` go to the target's runner."""
    conversion.require_complete()
    source = conversion.source
    with stage("Choosing inputs"):
        cases = source.cases(inputs)
    runs, checked, notes = [], [], [*source.notes, *conversion.notes]
    with closing(conversion.target.runner(**options)) as runner, stage("Verifying", len(cases)) as advance:
        comparison = _Comparison(conversion, runner, tolerance)
        for case in cases:
            try:
                reference = source.run(case.feeds)
            except RunError as error:
                if not case.generated:
                    raise
                if not case.probe:
                    notes.append(f"Case '{case.name}' was not compared: {error}")
            else:
                runs.append(comparison.measure(case, reference, layers))
                checked.append(case)
            advance()
    notes += dict.fromkeys(comparison.notes)
    if inputs is None:
        notes += untried_axes(source, checked)
    subjects = [Subject(m.node.name, m.node.op, m.node.origin) for m in conversion.mappings]
    replay = _Replay(conversion, {case.name: case.feeds for case in checked}, options)
    return Parity(conversion.title, runs, subjects, tolerance, replay, conversion, conversion.target.runtime, notes)


def untried_axes(source: Source, cases: Sequence[Case]) -> list[str]:
    """A note on the dynamic axes that had one size in all of `cases`."""
    sizes = [sizes_of(source.graph.inputs, case.feeds) for case in cases]
    axes = [axis for axis in (sizes[0] if sizes else {}) if len({each[axis] for each in sizes}) == 1]
    if not axes:
        return []
    return [
        f"Only one size was checked on {', '.join(axes)}: the source took no other that we tried. Pass other_inputs."
    ]


def describe_shapes(graph: Graph, feeds: Tensors) -> str:
    """Such as `batch=3, sequence=11`."""
    return ", ".join(f"{axis}={size}" for axis, size in sizes_of(graph.inputs, feeds).items())


def upstream_precision(graph: Graph) -> dict[Value, str]:
    """For each computed value, the coarsest float type on any path that leads to it."""
    found: dict[Value, str] = {}
    for node in graph.nodes:
        before = coarsest(*(found.get(value) or precision_of(value.dtype) for value in node.inputs))
        found.update((value, coarsest(before, precision_of(value.dtype))) for value in node.outputs)
    return found


class _Comparison:
    def __init__(self, conversion: Conversion, runner: Runner, tolerance: Tolerance) -> None:
        self.conversion, self.runner, self.tolerance = conversion, runner, tolerance
        self.graph = conversion.source.graph
        self.notes: list[str] = []
        self.precision = upstream_precision(self.graph)
        self.used = {*self.graph.outputs, *(value for node in self.graph.nodes for value in node.inputs)}

    def measure(self, case: Case, reference: list[Any], layers: bool) -> Run:
        outputs = self.outputs(reference, lambda: self.runner.run(case.feeds))
        run = Run(case.name, outputs, shapes=describe_shapes(self.graph, case.feeds))
        failed = not all(Check(difference, self.tolerance).ok for difference in outputs.values())
        if failed:
            plain = self.outputs(reference, lambda: self.runner.run(case.feeds, optimize=False))
            run = replace(run, unoptimized=plain, captured=self.outputs(reference, lambda: self.captured(case)))
        if layers and (failed or not case.probe):
            for window in windows(self.conversion, case.feeds):
                with stage(f"Comparing layers ({case.name})", 3) as advance:
                    self.layers(window, case.feeds, run, advance)
        return run

    def outputs(self, reference: list[Any], compute: Callable[[], list[Any]]) -> dict[str, Difference]:
        actual: list[Any]
        try:
            actual = compute()
        except RunError as error:
            actual = [RunError(self.with_source_op(str(error)))] * len(reference)
        rows = zip(self.graph.output_names, self.graph.outputs, reference, actual, strict=True)
        return {name: measure(theirs, ours, self.precision.get(value, "")) for name, value, theirs, ours in rows}

    def with_source_op(self, message: str) -> str:
        """A runtime's message, with the source op behind the target node that it names."""
        named = [node for node in self.conversion.target.graph.walk() if node.name in message]
        mapping = self.conversion.mapping(max(named, key=lambda node: len(node.name)).layer) if named else None
        return f"{message} (from {mapping.node.op} at {mapping.node.origin})" if mapping else message

    def captured(self, case: Case) -> list[Any]:
        values = self.conversion.source.trace(case.feeds, {value.name for value in self.graph.outputs})
        return [values.get(value.name, value.const) for value in self.graph.outputs]

    def layers(self, window: list[Mapping], feeds: Tensors, run: Run, advance: Callable[[], None]) -> None:
        made = [value for mapping in window for value in mapping.node.outputs if value in self.used]
        try:
            reference = _reference(self.conversion.source, window, feeds)
        except RunError as error:
            self.notes.append(f"Layers were not compared on case '{run.case}', as the source gave no values: {error}")
            for mapping in window:
                run.accumulated[mapping.node.name], run.isolated[mapping.node.name] = {}, {}
            return
        advance()
        try:
            traced = self.runner.trace(feeds, made)
        except RunError:
            traced = {}  # the isolated run finds the layer that fails
        for mapping in window:
            run.accumulated[mapping.node.name] = {
                value.name: measure(reference.get(value.name), traced.pop(value.name, None), self.precision[value])
                for value in mapping.node.outputs
                if value in self.used
            }
        advance()
        isolated = self.runner.isolate(window, reference)
        advance()
        for mapping in window:
            precision = coarsest(*(precision_of(value.dtype) for value in mapping.node.inputs))
            run.isolated[mapping.node.name] = {
                value.name: measure(reference.get(value.name), isolated.pop(value.name, None), precision)
                for value in mapping.node.outputs
                if value in self.used
            }


def source_values(source: Source, values: Iterable[Value], feeds: Tensors) -> Tensors:
    """The feeds, and those of `values` that the source computes from them."""
    return feeds | source.trace(feeds, {value.name for value in values if value.const is None} - feeds.keys())


def _reference(source: Source, layers: Sequence[Mapping], feeds: Tensors) -> Tensors:
    """The source's values that `layers` read and make."""
    values = (value for mapping in layers for value in (*mapping.node.inputs, *mapping.node.outputs))
    return source_values(source, values, feeds)


class _Replay(Replay):
    def __init__(self, conversion: Conversion, cases: dict[str, Tensors], options: dict[str, Any]) -> None:
        self.conversion, self.cases, self.options = conversion, cases, options

    def output(self, name: str, case: str) -> tuple[Any, Any]:
        source, feeds = self.conversion.source, self.cases[case]
        index = source.graph.output_names.index(name)
        with closing(self.conversion.target.runner(**self.options)) as runner:
            return source.run(feeds)[index], runner.run(feeds)[index]

    def layer(self, name: str, value: str, case: str, isolated: bool) -> tuple[Any, Any]:
        mapping, feeds = self.mapping(name), self.cases[case]
        reference = _reference(self.conversion.source, [mapping], feeds)
        with closing(self.conversion.target.runner(**self.options)) as runner:
            ours = runner.isolate([mapping], reference) if isolated else runner.trace(feeds, mapping.node.outputs)
        if isinstance(ours[value], Exception):
            raise ours[value]
        return reference[value], ours[value]

    def write_reproducer(self, name: str, case: str, tolerances: dict[str, tuple[float, float]], folder: Path) -> None:
        mapping = self.mapping(name)
        reference = _reference(self.conversion.source, [mapping], self.cases[case])
        self.conversion.target.write_reproducer(mapping, reference, tolerances, folder)

    def mapping(self, name: str) -> Mapping:
        mapping = self.conversion.mapping(name)
        if mapping is None:
            raise ConvkitError(f"There is no layer named {name!r}.")
        return mapping
