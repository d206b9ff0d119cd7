"""A torch module as a source."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from convkit.comparison.pairing import Pair
from convkit.comparison.state import Calls, require_stateless
from convkit.formats.torch import failures
from convkit.formats.torch.attempt import capture_module
from convkit.formats.torch.callables import signature_of, title_of
from convkit.formats.torch.calling import Arguments, flatten_outputs
from convkit.formats.torch.dynamic.plans import ExportPath
from convkit.formats.torch.eager import EagerCaller
from convkit.formats.torch.frames import is_users
from convkit.formats.torch.memory import is_dense
from convkit.formats.torch.pieces import regrouped
from convkit.formats.torch.reference import reference_run
from convkit.formats.torch.snapshot import is_shared, sandbox, snapshot, to_eval, wrapped_by
from convkit.formats.torch.source import TorchSource
from convkit.formats.torch.tensors import tensor_of, to_numpy
from convkit.formats.torch.weights import Fingerprints
from convkit.ir.graph import Array, Tensors
from convkit.system.errors import AssumptionError, ConvkitError, RunError, first_line
from convkit.system.objects.changes import changes


class ModuleSource(TorchSource):
    """An `nn.Module`. Its own `forward`, not the captured graph, gives the reference outputs."""

    state_advice = "Pass state=True to make it inputs and outputs, or state=False to make every call like the first."
    _harmless: set[str] | None = None
    """What calls are known to change without changing a result. Other inputs may reach code that changes more."""

    def __init__(
        self,
        module: nn.Module,
        inputs: Any,
        other_inputs: Sequence[Any] = (),
        dynamic_shapes: Any = None,
        *,
        name: str = "",
        share: bool = False,
        assume: bool = False,
        state: bool | None = None,
        export_path: ExportPath | None = None,
    ) -> None:
        """`share` spares the copy of the weights, for a module that nobody else holds.

        Every call is made like the first. If `state` is None, a module for which that is wrong is refused.
        """
        self.module = inner = module if share else snapshot(module)
        signature = signature_of(inner)
        while (wrapped := wrapped_by(inner)) is not None:
            inner = wrapped
            if all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
                signature = signature_of(inner)
        self.name = name = name or title_of(inner)
        self.dynamic_shapes, self.assume = dynamic_shapes, assume
        self.export_path = export_path or ExportPath()
        if inputs is None:
            raise ConvkitError(f"{name} needs example inputs, as in ck.load(model, (x,)).")
        if training := any(part.training for part in self.module.modules()):
            to_eval(self.module)
        self.signature, caller = signature, EagerCaller(self.module, "__call__")
        calls = [replace(Arguments.parse(signature, each), caller=caller) for each in (inputs, *other_inputs)]
        try:
            self._capture(calls, dynamic_shapes, assume=assume)
        except ConvkitError as error:
            if not re.search(r"require(s_| )grad", first_line(error.__cause__ or error)):
                raise
            caller.with_gradients = [x.requires_grad for x in calls[0].tensors().values()]
            self._capture(calls, dynamic_shapes, assume=assume)
        self.examples = [self._feeds_of(call) for call in calls]
        if state is None:
            self.require_stateless()
        elif not state:
            self.warn_of_state()
        self._require_faithful()
        if training:
            self.warn(f"{name} is in training mode. A copy in eval mode was converted; yours is unchanged.")

    def _capture(self, calls: Sequence[Arguments], dynamic_shapes: Any, *, assume: bool) -> None:
        self.call = calls[0]
        super().__init__(
            self.name,
            capture_module(self.name, self.module, calls, dynamic_shapes, assume=assume, export_path=self.export_path),
        )
        self.require_unchanged = Fingerprints(self.name, self.graph, is_shared).check

    def _require_faithful(self) -> None:
        """One round stands for all, which is wrong if the code keeps something where the capture did not look."""
        if (origin := self.inferred_at) is None:
            return
        outputs = self.graph.outputs
        for case in (case for case in self.cases() if not case.probe):
            try:
                expected = self.run(case.feeds)
            except RunError:
                continue
            try:
                traced = self.trace(case.feeds, {value.name for value in outputs})
            except AssumptionError:
                continue
            except RunError:
                traced = {}
            actual = [traced.get(value.name, value.const) for value in outputs]
            if len(actual) != len(expected) or not all(
                Pair(*pair).check().ok for pair in zip(expected, actual, strict=False)
            ):
                raise failures.hidden_state(self.name, origin)

    def require_stateless(self) -> None:
        """Real calls are made only if the capture saw something change."""
        if self.written or self.assigns:
            inputs = [case.feeds for case in self.cases() if not case.probe]
            with self.calls() as calls:
                require_stateless(self.name, calls, inputs, self.state_advice)
                calls.series(inputs[:1])
                self._harmless = set(changes(calls.record))
        else:
            self._harmless = set()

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
        with self.calls(replay=True) as calls:
            results = calls.call(feeds)
            if self._harmless is not None and (new := changes(calls.record).keys() - self._harmless):
                require_stateless(self.name, calls, [feeds, self.examples[0]], self.state_advice)
                self._harmless |= new
        return results

    @contextmanager
    def calls(self, *, replay: bool = False) -> Iterator[Calls]:
        """Real calls, each of which sees what the last one left. All is undone afterwards.

        With `replay`, a call gets the random numbers that the graph gets.
        """

        def call(feeds: Tensors) -> list[Any]:
            arguments = self.call_of(feeds)
            draw = self.rehearse(feeds, by_line=not self.has_scripts)
            with reference_run(self.name, draws=self.draws, draw=draw if replay else None):
                results = [self._array(*each) for each in flatten_outputs(arguments.on(self.module))]
            return self.grouped(results)

        with sandbox(self.module, real=True) as memory:
            yield Calls(memory, call, _elements, is_users, self.suspects)

    def _array(self, name: str, result: Any) -> Array:
        """A number has the type of the tensor that other paths give in its place."""
        array = to_numpy(result).copy()
        if isinstance(result, torch.Tensor):
            return array
        output = dict(zip(self.graph.output_names, self.graph.outputs, strict=True)).get(name)
        return array.astype(output.dtype) if output and np.can_cast(array.dtype, output.dtype, "same_kind") else array

    def grouped(self, results: list[Any]) -> list[Any]:
        return regrouped(self.graph.outputs, results)

    @contextmanager
    def prepared(self, feeds: Tensors) -> Iterator[Callable[[], Any]]:
        """A run that does nothing but call the model, for timing it."""
        call = self.call_of(feeds)

        def run() -> Any:
            with reference_run(self.name, draws=self.draws):
                return call.on(self.module)

        with sandbox(self.module, real=True) as memory:  # watching for writes to large weights takes time
            run()
            writes = any(memory.is_changed(found.value) for found in memory.reach.contents)
        with sandbox(self.module, real=writes):
            yield run

    def call_of(self, feeds: Tensors) -> Arguments:
        return self.call.with_tensors([tensor_of(value, feeds[value.name], copy=True) for value in self.graph.inputs])


def _elements(value: Any) -> Array | None:
    return to_numpy(value).copy() if is_dense(value) else None
