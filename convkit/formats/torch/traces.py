"""One path through a model, as convkit's graph."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from convkit.formats.torch import layouts
from convkit.formats.torch.axes import Guard
from convkit.formats.torch.capture import Capture, user_tensors
from convkit.formats.torch.conditions import Point
from convkit.formats.torch.decisions import Decision
from convkit.formats.torch.dynamic.markers import BEGIN
from convkit.formats.torch.frames import ROOT, origin_of
from convkit.formats.torch.functional import NeedsRetracing, Rewritten, functionalised
from convkit.formats.torch.guards import conditions_of
from convkit.formats.torch.mutation import bypass_dropout, needs_functionalising
from convkit.formats.torch.randomness import draws
from convkit.formats.torch.reader import Reader, any_draws, unmarked
from convkit.ir.graph import Graph, Value
from convkit.ir.origin import Origin
from convkit.ir.passes import prune
from convkit.ir.wiring import Wiring
from convkit.mapping.source import CaptureError
from convkit.system.errors import ConvkitError, first_line


@dataclass(frozen=True)
class Trace:
    """The graph's outputs are the model's, and then a flag for each decision."""

    graph: Graph
    decisions: list[Decision]
    guards: list[Guard]
    point: Point
    """The sizes at which it was traced."""
    input_elements: list[Any]
    draws: bool
    """Whether a run draws random numbers, used or not."""
    written: list[str]
    """The weights that it changes in place, and an empty name for each input."""
    left: Hashable = None
    """As in its capture."""

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.graph.nodes)

    def marked(self, index: int) -> Value:
        """The output that belongs to a decision."""
        return self.graph.outputs[len(self.graph.output_names) + index]

    def flag(self, index: int) -> Value:
        return unmarked(self.marked(index), self.wiring)

    def follows_from_inputs(self, value: Value) -> bool:
        """Whether `value` can differ from one call or round to the next, which the weights do not."""
        inputs = set(self.graph.inputs)
        nodes, read = self.wiring.before([value], inputs.__contains__)
        varies = any(any_draws(node) or node.native.function is BEGIN for node in nodes)
        return value in inputs or bool(read) or varies

    def scope(self, loop: int | None) -> tuple[Graph, int]:
        """The graph up to the end of the loop at one decision, or all of it, and how many results precede its flags."""
        if loop is None:
            return self.graph, len(self.graph.output_names)
        flags = [self.marked(index) for index in range(self.decisions[loop].end)]
        _, going, rows, carried, *_ = self.wiring.maker[flags[loop]].args
        for index in range(loop + 1):
            if self.decisions[index].end > loop:  # a loop that has not ended there
                flags[index] = self.wiring.maker[flags[index]].args[0]
        return prune(replace(self.graph, outputs=[going, *rows, *carried, *flags])), 1 + len(rows) + len(carried)

    def outermost(self, start: int, stop: int) -> Iterator[int]:
        """The decisions in a range, but for those inside a loop that ends in it."""
        while start < stop:
            yield start
            start = end if start < (end := self.decisions[start].end) <= stop else start + 1

    def before(self, index: int) -> list[Decision]:
        """The decisions that are sure to have been made when this one is."""
        return [self.decisions[each] for each in self.outermost(0, index)]


def read_trace(name: str, captured: Capture, reader: Reader, inputs: Sequence[Value]) -> Trace:
    """`inputs` stand for the captured program's tensors."""
    program = captured.program
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    drawn = any(draws(node.target, node.args, node.kwargs) for graph in graphs for node in graph.nodes)
    module: GraphModule | Rewritten = program.graph_module
    decisions, changed = list(captured.decisions), []
    required = [] if captured.wrapped else conditions_of(program)
    if required or needs_functionalising(program.graph_module):
        try:
            module = functionalised(program.graph_module, live=captured.wrapped)
        except NeedsRetracing:
            if captured.wrapped:  # a user's own program must stay as it is
                bypass_dropout(program.graph_module)
            program = _functionalised(program, name)
            module = program.graph_module
        else:
            decisions += _layout_checks(module, captured.wrapped)
            changed = [spec for spec in program.graph_signature.input_specs if spec.arg.name in module.written]
    for condition in required:  # on our own copy of the graph
        if layouts.add_flag(module.graph, condition, module.graph.output_node()):
            decisions.append(Decision(condition, True, Origin(), condition, branches=False))
    changed += [spec for spec in program.graph_signature.output_specs if spec.kind is not OutputKind.USER_OUTPUT]
    inputs_kinds = (OutputKind.USER_INPUT_MUTATION, InputKind.USER_INPUT)
    written = ["" if spec.kind in inputs_kinds else str(spec.target).removeprefix(f"{ROOT}.") for spec in changed]
    reader.rely_on(guard.condition for guard in captured.guards)
    graph = _read(program, module, reader, inputs, captured.output_names)
    elements = [sympy.sympify(math.prod(fake.shape)) for fake in captured.fakes.values()]
    return Trace(graph, decisions, captured.guards, captured.point, elements, drawn, written, captured.left)


def _layout_checks(module: Rewritten, wrapped: bool) -> Iterator[Decision]:
    for node, was_view in module.layouts:
        condition = layouts.as_captured(node, was_view)
        if layouts.add_flag(module.graph, condition, node):
            origin, words = origin_of(node, wrapped=wrapped) or Origin(), f"makes a {'view' if was_view else 'copy'}"
            yield Decision(condition, True, origin, condition, branches=False, words=words)
        elif condition != sympy.true:
            origin = origin_of(node, wrapped=wrapped) or Origin()
            raise CaptureError(
                f"Cannot capture the statement at {origin.location}\n    {origin.text}\n"
                "  cause: the data decides whether it makes a view or a copy, and a later write would show that\n"
                "  rewrite: use clone() for a copy, or view() for a view",
                origin,
            )


def _functionalised(program: ExportedProgram, name: str) -> ExportedProgram:
    try:
        free = _free_axes(program)
        program = program.run_decompositions({})
    except Exception as error:
        raise CaptureError(f"Cannot rewrite the in-place writes of {name}: {first_line(error)}") from error
    if _free_axes(program) != free:
        raise CaptureError(f"Cannot rewrite the in-place writes of {name} without fixing a dynamic axis.")
    return program


def _free_axes(program: ExportedProgram) -> list[bool]:
    return [not is_concrete_int(size) for fake in user_tensors(program).values() for size in fake.shape]


def weight_of(program: ExportedProgram, spec: Any) -> torch.Tensor:
    weight = program.constants[spec.target] if spec.target in program.constants else program.state_dict.get(spec.target)
    if not isinstance(weight, torch.Tensor):
        raise ConvkitError(f"The model holds {spec.target or 'an object'}, which is no tensor and cannot be converted.")
    return weight


def _read(
    program: ExportedProgram,
    module: GraphModule | Rewritten,
    reader: Reader,
    inputs: Sequence[Value],
    output_names: Sequence[str],
) -> Graph:
    given = iter(inputs)
    arguments: list[Any] = []
    for spec, node in zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind is not InputKind.USER_INPUT:
            name = str(spec.target).removeprefix(f"{ROOT}." if reader.wrapped else "")
            arguments.append(reader.constant(name, weight_of(program, spec)))
        else:
            arguments.append(
                next(given) if isinstance(node.meta.get("val"), torch.Tensor) else getattr(spec.arg, "value", None)
            )
    graph = reader.read(module, arguments)
    kinds = [spec.kind for spec in program.graph_signature.output_specs]
    pairs = zip(chain(kinds, repeat(OutputKind.USER_OUTPUT)), graph.outputs, strict=False)
    outputs = [value for kind, value in pairs if kind is OutputKind.USER_OUTPUT and value.dims is not None]
    if not output_names:
        raise ConvkitError("The model returns no tensor.")
    names: list[str] = []
    for name in output_names:
        while name in names or any(value.name == name for value in inputs):
            name += "_out"
        names.append(name)
    return prune(replace(graph, outputs=outputs, output_names=names))
