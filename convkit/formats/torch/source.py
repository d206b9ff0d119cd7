"""A torch module or exported program as a `Source`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from convkit.core.cases import as_feeds, resized, sizes_of, variations
from convkit.core.errors import Cancelled, CaptureError, ConvkitError, RunError, first_line
from convkit.core.graph import Graph, Value, is_float
from convkit.core.passes import prune
from convkit.core.source import Case, Source, Tensors
from convkit.formats.torch import failures, interpreter
from convkit.formats.torch.axes import Axis, Place, Symbols, declared_axes, widened
from convkit.formats.torch.calling import Arguments, flatten_outputs
from convkit.formats.torch.capture import capture, quiet
from convkit.formats.torch.decompose import Decomposer
from convkit.formats.torch.frames import ROOT
from convkit.formats.torch.mutation import bypass_dropout, needs_functionalising
from convkit.formats.torch.pieces import regrouped
from convkit.formats.torch.reader import Reader
from convkit.formats.torch.recurrent import without_unrolling
from convkit.formats.torch.snapshot import scratch, snapshot
from convkit.formats.torch.tensors import to_numpy, to_torch

_MAX_PROBES = 3


class TorchSource(Source):
    """A captured graph, with the examples to check it on."""

    format = "torch"
    external_data = False
    """Whether the weights go to a file of their own even if they would fit in the model's."""
    write_companions: Callable[[Path, Path], None] | None = None
    """Writes the files that belong beside the model, given a scratch folder and the final one."""

    def __init__(
        self,
        name: str,
        program: ExportedProgram,
        input_names: Sequence[str],
        output_names: Sequence[str],
        axes: Mapping[Place, Axis],
        *,
        wrapped: bool,
    ) -> None:
        if needs_functionalising(program.graph_module):
            if wrapped:  # a user's own program must stay as it is
                bypass_dropout(program.graph_module)
            program = _functionalised(program, name)
        fakes = dict(zip(input_names, _user_tensors(program), strict=True))
        self.symbols = Symbols.name(fakes, axes)
        reader = Reader(self.symbols.names, wrapped=wrapped)
        super().__init__(name, _read(program, reader, fakes, output_names))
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

    def trace(self, feeds: Tensors, names: Collection[str]) -> Tensors:
        return interpreter.trace(self.graph, feeds, names)


class ModuleSource(TorchSource):
    """An `nn.Module`. Its own `forward`, not the captured graph, gives the reference outputs."""

    def __init__(
        self,
        module: nn.Module,
        inputs: Any,
        other_inputs: Sequence[Any] = (),
        dynamic_shapes: Any = None,
        *,
        name: str = "",
        share: bool = False,
    ) -> None:
        """`share` spares the copy of the weights, for a module that nobody else holds."""
        self.module = snapshot(module, share=share).eval()
        name = name or type(self.module).__name__
        if inputs is None:
            raise ConvkitError(f"{name} needs example inputs, as in ck.load(model, (x,)).")
        self.signature = inspect.signature(self.module.forward)
        calls = [Arguments.parse(self.signature, each) for each in (inputs, *other_inputs)]
        self.call = calls[0]
        axes = declared_axes(self.call, calls[1:], dynamic_shapes)
        # torch fixes an axis whose example is 1, so capture on an example that has none.
        example = min(calls, key=lambda call: sum(call.tensors()[owner].shape[index] < 2 for owner, index in axes))
        tensors = widened(example.tensors(), axes)
        try:
            captured = capture(self.module, example.with_tensors(list(tensors.values())), axes)
        except (Cancelled, ConvkitError):
            raise
        except Exception as error:
            raise failures.explain(error, self.module, example) from error
        for place, origin in captured.fixed_by.items():
            size = tensors[place[0]].shape[place[1]]
            if axes[place].required or size != example.tensors()[place[0]].shape[place[1]]:
                raise failures.fixed_axis(self.module, place, axes[place], size, origin)
        super().__init__(name, captured.program, list(tensors), captured.output_names, axes, wrapped=True)
        self.symbols.guards = captured.guards
        self.examples = [self._feeds_of(call) for call in calls]
        if any(part.training for part in module.modules()):
            self.warn(f"{name} is in training mode. A copy in eval mode was converted; yours is unchanged.")
        for (owner, index), origin in captured.fixed_by.items():
            self.notes.append(f"Axis {index} of {owner!r} is fixed by the model's code, at {origin.location}.")
        if not axes and any(tensor.shape[:1] == (1,) for tensor in tensors.values()):
            self.notes.append(
                "The batch is fixed at 1, as in the example. dynamic_shapes or other_inputs makes it dynamic."
            )
        for guard, sizes in self.symbols.violations(sizes_of(self.graph.inputs, self.examples[0])):
            note = f"The capture assumes {self.symbols.readable(guard.condition)}, from {guard.origin.location}."
            if sizes is None and note not in self.notes:
                self.notes.append(note)

    def feeds(self, inputs: Any) -> Tensors:
        names = {value.name for value in self.graph.inputs}
        flat = all(len(path) == 1 and isinstance(leaf, torch.Tensor) for path, leaf in self.call.leaves())
        if isinstance(inputs, Mapping) and (flat or inputs.keys() == names):
            return super().feeds(inputs)
        if flat and not self.call.kwargs:
            return super().feeds(inputs)
        return self._feeds_of(Arguments.parse(self.signature, inputs))

    def _feeds_of(self, call: Arguments) -> Tensors:
        given = dict(call.leaves())
        for path, leaf in self.call.leaves():
            if isinstance(leaf, (bool, int, float, str)) and given.get(path, leaf) != leaf:
                raise ConvkitError(
                    f"Argument {path[0]!r} is no tensor, so it is fixed at {leaf!r}; got {given[path]!r}."
                )
        return super().feeds(call.tensors())

    def run(self, feeds: Tensors) -> list[Any]:
        return self.prepared(feeds)()

    def prepared(self, feeds: Tensors) -> Callable[[], list[Any]]:
        """A run whose copying is done already, so that timing it times the model alone."""
        call = self.call.with_tensors([to_torch(feeds[value.name], copy=True) for value in self.graph.inputs])
        module = scratch(self.module)

        def run() -> list[Any]:
            with _reference_run(self.name):
                results = flatten_outputs(module(*call.args, **call.kwargs))
            return regrouped(self.graph.outputs, [to_numpy(result) for _, result in results])

        return run


class ProgramSource(TorchSource):
    """An `ExportedProgram`. The program as it came, in-place ops and all, is the reference."""

    def __init__(self, program: ExportedProgram, inputs: Any, other_inputs: Sequence[Any], name: str) -> None:
        self.program = program
        specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
        self._slots = [(spec, node.meta.get("val")) for spec, node in specs]
        names = [
            s.arg.name for s, fake in self._slots if s.kind is InputKind.USER_INPUT and isinstance(fake, torch.Tensor)
        ]
        if any(isinstance(fake, torch.SymInt) for _, fake in self._slots):
            raise ConvkitError(f"{name} takes a dynamic Python int. Export it with a 0-d tensor in its place.")
        axes: dict[Place, Axis] = {}
        for owner, fake in zip(names, _user_tensors(program), strict=True):
            for index, size in enumerate(fake.shape):
                if isinstance(size, torch.SymInt) and (bounds := program.range_constraints.get(size.node.expr)):
                    axes[owner, index] = Axis(
                        low=0 if bounds.lower <= 2 else int(bounds.lower), high=float(bounds.upper)
                    )
        super().__init__(name, program, names, _output_names(program), axes, wrapped=False)
        stored = program.example_inputs
        if inputs is None and stored is not None:
            inputs = tuple(leaf for leaf in pytree.tree_leaves(stored) if isinstance(leaf, torch.Tensor))
        if inputs is None:
            inputs = {value.name: _made_up(value) for value in self.graph.inputs}
            self.notes.append(
                f"{name} stores no example inputs, so random ones are used. Pass inputs for a better check."
            )
        self.examples = [self.feeds(each) for each in (inputs, *other_inputs)]

    def feeds(self, inputs: Any) -> Tensors:
        nested = not isinstance(inputs, Mapping) or inputs.keys() != {value.name for value in self.graph.inputs}
        tensors = tuple(leaf for leaf in pytree.tree_leaves(inputs) if isinstance(leaf, (torch.Tensor, np.ndarray)))
        flat_dict = isinstance(inputs, Mapping) and all(hasattr(item, "shape") for item in inputs.values())
        return super().feeds(tensors if nested and tensors and not flat_dict else inputs)

    def run(self, feeds: Tensors) -> list[Any]:
        given = (to_torch(feeds[value.name], copy=True) for value in self.graph.inputs)
        arguments = []
        for spec, fake in self._slots:
            if spec.kind is InputKind.USER_INPUT:
                arguments.append(next(given) if isinstance(fake, torch.Tensor) else getattr(spec.arg, "value", None))
            else:
                weight = _weight(self.program, spec)
                arguments.append(weight if spec.kind is InputKind.PARAMETER else weight.clone())
        with _reference_run(self.name):
            results = torch.fx.Interpreter(self.program.graph_module).run(*arguments, enable_io_processing=False)
        pairs = zip(self.program.graph_signature.output_specs, results, strict=True)
        return [to_numpy(r) for _, r in flatten_outputs([r for s, r in pairs if s.kind is OutputKind.USER_OUTPUT])]


@contextmanager
def _reference_run(name: str) -> Iterator[None]:
    # The fast path zeroes padded positions, which the layers' definition does not.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:
        raise RunError(f"{name} fails in torch on these inputs: {first_line(error)}") from error
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def _functionalised(program: ExportedProgram, name: str) -> ExportedProgram:
    try:
        with torch.no_grad(), quiet(), without_unrolling():
            return program.run_decompositions({})
    except Exception as error:
        raise CaptureError(f"Cannot rewrite the in-place writes of {name}: {first_line(error)}") from error


def _user_tensors(program: ExportedProgram) -> list[Any]:
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    fakes = (node.meta.get("val") for spec, node in specs if spec.kind is InputKind.USER_INPUT)
    return [fake for fake in fakes if isinstance(fake, torch.Tensor)]


def _weight(program: ExportedProgram, spec: Any) -> torch.Tensor:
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
            arguments.append(reader.constant(name, _weight(program, spec)))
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
