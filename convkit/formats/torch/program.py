"""An exported program as a source."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from convkit.comparison.state import StateError, agree
from convkit.formats.torch.calling import flatten_outputs
from convkit.formats.torch.capture import Capture
from convkit.formats.torch.compat import OpOverload, pytree, schema
from convkit.formats.torch.frames import origin_of
from convkit.formats.torch.paths import resolve
from convkit.formats.torch.reference import reference_run
from convkit.formats.torch.source import TorchSource
from convkit.formats.torch.tensors import tensor_of, to_numpy
from convkit.formats.torch.traces import weight_of
from convkit.formats.torch.turns import tracing
from convkit.formats.torch.weights import Fingerprints
from convkit.ir.graph import Tensors, Value, is_float
from convkit.ir.origin import Origin
from convkit.system.errors import ConvkitError, RunError
from convkit.system.limits import MADE_UP


class ProgramSource(TorchSource):
    """An `ExportedProgram`. The program as it came, in-place ops and all, is the reference."""

    def __init__(
        self, program: ExportedProgram, inputs: Any, other_inputs: Sequence[Any], name: str, state: bool | None = None
    ) -> None:
        if state:
            raise ConvkitError(f"state=True needs the module itself, and {name} is an exported program.")
        self.program = program
        specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
        self._slots = [(spec, node.meta.get("val")) for spec, node in specs]
        if any(isinstance(fake, torch.SymInt) for _, fake in self._slots):
            raise ConvkitError(f"{name} takes a dynamic Python int. Export it with a 0-d tensor in its place.")
        with tracing():
            super().__init__(name, resolve(name, Capture.of(program, _output_names(program))))
        self.require_unchanged = Fingerprints(name, self.graph, lambda _: True).check
        stored = program.example_inputs
        if inputs is None and stored is not None:
            inputs = tuple(leaf for leaf in pytree.tree_leaves(stored) if isinstance(leaf, torch.Tensor))
        if inputs is None:
            sizes = ([dim if isinstance(dim, int) else 2 for dim in value.shape] for value in self.graph.inputs)
            MADE_UP.check(sum(map(math.prod, sizes)), name, "Pass inputs.")
            inputs = {value.name: _made_up(value) for value in self.graph.inputs}
            self.notes.append(
                f"{name} stores no example inputs, so random ones are used. Pass inputs for a better check."
            )
        self.examples = [self.feeds(each) for each in (inputs, *other_inputs)]
        if state is None:
            self._require_stateless()
        else:
            self.warn_of_state()

    def _require_stateless(self) -> None:
        """A buffer that the program writes to is state if other values in it give another result."""
        for node in filter(_trains, self.program.graph.nodes):
            where = origin_of(node, wrapped=False) or Origin()
            raise ConvkitError(
                f"{self.name} was exported in training mode: {where.module or node.name} drops elements or "
                "updates its statistics. Call model.eval() and export it again."
            )
        for target in self.written:
            if any(not agree(self.run(self.examples[0]), self._moved(target, step)) for step in (1, 100_000)):
                advice = "Convert the module with state=True, or pass state=False to make every call like the first."
                raise StateError.of(self.name, f"self.{target}", _writer(self.program, target), advice)

    def _moved(self, target: str, step: int) -> list[Any] | None:
        def moved(weight: torch.Tensor) -> torch.Tensor:
            return ~weight if weight.dtype is torch.bool else weight + step

        with contextlib.suppress(RunError):
            return self._run(self.examples[0], {target: moved})
        return None

    def feeds(self, inputs: Any) -> Tensors:
        nested = not isinstance(inputs, Mapping) or inputs.keys() != {value.name for value in self.graph.inputs}
        tensors = tuple(leaf for leaf in pytree.tree_leaves(inputs) if isinstance(leaf, (torch.Tensor, np.ndarray)))
        flat_dict = isinstance(inputs, Mapping) and all(hasattr(item, "shape") for item in inputs.values())
        return super().feeds(tensors if nested and tensors and not flat_dict else inputs)

    def run(self, feeds: Tensors) -> list[Any]:
        return self._run(feeds, {})

    def _run(self, feeds: Tensors, changed: Mapping[str | None, Callable[[Any], Any]]) -> list[Any]:
        given = (tensor_of(value, feeds[value.name], copy=True) for value in self.graph.inputs)
        arguments = []
        for spec, fake in self._slots:
            if spec.kind is InputKind.USER_INPUT:
                arguments.append(next(given) if isinstance(fake, torch.Tensor) else getattr(spec.arg, "value", None))
            else:
                weight = weight_of(self.program, spec)
                if spec.target in self.written or spec.kind is not InputKind.PARAMETER:
                    weight = changed.get(spec.target, torch.clone)(weight.detach())
                arguments.append(weight)
        with reference_run(self.name, draws=self.draws, draw=self.rehearse(feeds, by_line=False)):
            results = torch.fx.Interpreter(self.program.graph_module).run(*arguments, enable_io_processing=False)
        pairs = zip(self.program.graph_signature.output_specs, results, strict=True)
        return [to_numpy(r) for _, r in flatten_outputs([r for s, r in pairs if s.kind is OutputKind.USER_OUTPUT])]


def _trains(node: torch.fx.Node) -> bool:
    if not isinstance(node.target, OpOverload):
        return False
    given = dict(zip((each.name for each in schema(node.target).arguments), node.args, strict=False))
    is_on = True in (given.get("training"), given.get("use_input_stats"), given.get("train"))
    matters = given.get("running_mean") is not None or given.get("p") or given.get("dropout") or "lower" in given
    return bool((is_on and matters) or given.get("dropout_p"))


def _writer(program: ExportedProgram, target: str) -> Origin:
    """The line of the op that gives a buffer its new value."""
    signature, nodes = program.graph_signature, {node.name: node for node in program.graph.nodes}
    found = [nodes[spec.arg.name] for spec in signature.output_specs if spec.target == target]
    views = {nodes[spec.arg.name] for spec in signature.input_specs if spec.target == target}
    for node in nodes.values():
        if isinstance(node.target, OpOverload) and node.all_input_nodes and node.all_input_nodes[0] in views:
            if schema(node.target).is_mutable:
                found.append(node)
            elif node.target.is_view:
                views.add(node)
    return next(filter(None, (origin_of(node, wrapped=False) for node in found)), Origin())


def _output_names(program: ExportedProgram) -> list[str]:
    specs = [spec for spec in program.graph_signature.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    marks = [None if isinstance(getattr(spec.arg, "value", 0), (str, type(None))) else 0 for spec in specs]
    return [name for name, _ in flatten_outputs(pytree.tree_unflatten(marks, program.call_spec.out_spec))]


def _made_up(value: Value) -> Any:
    shape = [dim if isinstance(dim, int) else 2 for dim in value.shape]
    random = np.random.default_rng(0)
    return (random.standard_normal(shape) if is_float(value.dtype) else random.integers(0, 2, shape)).astype(
        value.dtype
    )
