"""A graph that torch has captured, as a `Source`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from convkit.comparison.cases import as_feeds, resized, sizes_of, variations
from convkit.formats.torch import interpreter
from convkit.formats.torch.axes import Symbols
from convkit.formats.torch.capture import Capture, user_tensors
from convkit.formats.torch.compat import FakeTensorMode, detect_fake_mode, pytree
from convkit.formats.torch.decompose import Decomposer
from convkit.formats.torch.frames import ROOT
from convkit.formats.torch.mutation import bypass_dropout, needs_functionalising
from convkit.formats.torch.randomness import draws
from convkit.formats.torch.reader import Reader
from convkit.formats.torch.tensors import to_numpy
from convkit.formats.torch.turns import tracing
from convkit.ir.graph import Graph, Tensors
from convkit.ir.passes import prune
from convkit.mapping.source import CaptureError, Case, GraphSource
from convkit.system.errors import ConvkitError, first_line

_MAX_PROBES = 3


class TorchSource(GraphSource):
    """A captured graph, with the examples to check it on."""

    format = "torch"
    default_target = "onnx"

    @tracing()
    def __init__(self, name: str, captured: Capture) -> None:
        program, wrapped = captured.program, captured.wrapped
        graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
        self.draws = any(draws(node.target, node.args, node.kwargs) for graph in graphs for node in graph.nodes)
        """Whether a run draws random numbers, used or not."""
        if needs_functionalising(program.graph_module):
            if wrapped:  # a user's own program must stay as it is
                bypass_dropout(program.graph_module)
            program = _functionalised(program, name)
        fakes = dict(zip(captured.input_names, user_tensors(program).values(), strict=True))
        self.symbols = Symbols.name(fakes, captured.axes)
        self.symbols.guards = captured.guards
        reader = Reader(self.symbols.names, wrapped=wrapped)
        super().__init__(name, _read(program, reader, fakes, captured.output_names))
        self.notes += captured.notes
        self.decompose = Decomposer(reader, detect_fake_mode(list(reader.fakes.values())) or FakeTensorMode())
        self.examples: list[Tensors] = []
        for spec in program.graph_signature.output_specs:
            if spec.kind is not OutputKind.USER_OUTPUT:
                what = (
                    "an input"
                    if spec.kind is OutputKind.USER_INPUT_MUTATION
                    else str(spec.target).removeprefix(f"{ROOT}.")
                )
                self.warn(
                    f"{name} changes {what} in place. The converted model keeps no state: each call is like the first."
                )

    def feeds(self, inputs: Any) -> Tensors:
        """The user's inputs as checked arrays by name."""
        inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
        return as_feeds(self.graph.inputs, pytree.tree_map_only(torch.Tensor, lambda t: to_numpy(t).copy(), inputs))

    def cases(self, inputs: Any = None) -> list[Case]:
        if inputs is not None:
            return [Case("given inputs", self.feeds(inputs))]
        first, *others = self.examples
        cases = [Case("example", first), *(Case(f"other input {n}", feeds) for n, feeds in enumerate(others, 1))]
        cases += variations(self.graph.inputs, first, self._accepts, self.symbols.settle)
        broken = self.symbols.violations(sizes_of(self.graph.inputs, first))
        probes = {tuple(sizes.items()): guard for guard, sizes in reversed(list(broken)) if sizes}
        for sizes, guard in islice(probes.items(), _MAX_PROBES):
            name = f"outside {self.symbols.readable(guard.condition)}, assumed at {guard.origin.location}"
            cases.append(Case(name, resized(self.graph.inputs, first, dict(sizes)), generated=True, probe=True))
        return cases

    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        return interpreter.trace(self.wiring, known, names)

    def trace_in_float64(self, known: Tensors, names: Collection[str]) -> Tensors:
        return interpreter.trace(self.wiring, known, names, double=True)


def _functionalised(program: ExportedProgram, name: str) -> ExportedProgram:
    try:
        return program.run_decompositions({})
    except Exception as error:
        raise CaptureError(f"Cannot rewrite the in-place writes of {name}: {first_line(error)}") from error


def weight_of(program: ExportedProgram, spec: Any) -> torch.Tensor:
    weight = program.constants[spec.target] if spec.target in program.constants else program.state_dict.get(spec.target)
    if not isinstance(weight, torch.Tensor):
        raise ConvkitError(f"The model holds {spec.target or 'an object'}, which is no tensor and cannot be converted.")
    return weight


def _read(
    program: ExportedProgram, reader: Reader, fakes: dict[str, torch.Tensor], output_names: Sequence[str]
) -> Graph:
    inputs = iter([reader.value(name, fake) for name, fake in fakes.items()])
    arguments: list[Any] = []
    for spec, node in zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind is not InputKind.USER_INPUT:
            name = str(spec.target).removeprefix(f"{ROOT}." if reader.wrapped else "")
            arguments.append(reader.constant(name, weight_of(program, spec)))
        else:
            arguments.append(
                next(inputs) if isinstance(node.meta.get("val"), torch.Tensor) else getattr(spec.arg, "value", None)
            )
    graph = reader.read(program.graph_module, arguments)
    pairs = zip(program.graph_signature.output_specs, graph.outputs, strict=True)
    outputs = [value for spec, value in pairs if spec.kind is OutputKind.USER_OUTPUT and value.dims is not None]
    if not outputs:
        raise ConvkitError("The model returns no tensor.")
    names: list[str] = []
    for name in output_names:
        while name in fakes or name in names:
            name += "_out"
        names.append(name)
    return prune(replace(graph, outputs=outputs, output_names=names))
