"""A torch module as a source."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from convkit.formats.torch.attempt import capture_module
from convkit.formats.torch.calling import Arguments, flatten_outputs
from convkit.formats.torch.pieces import regrouped
from convkit.formats.torch.reference import reference_run
from convkit.formats.torch.snapshot import scratch, snapshot
from convkit.formats.torch.source import TorchSource
from convkit.formats.torch.tensors import to_numpy, to_torch
from convkit.mapping.source import Tensors
from convkit.system.errors import ConvkitError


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
        super().__init__(name, capture_module(self.module, calls, dynamic_shapes))
        self.examples = [self._feeds_of(call) for call in calls]
        if any(part.training for part in module.modules()):
            self.warn(f"{name} is in training mode. A copy in eval mode was converted; yours is unchanged.")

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
            with reference_run(self.name, draws=self.draws):
                results = flatten_outputs(module(*call.args, **call.kwargs))
            return regrouped(self.graph.outputs, [to_numpy(result) for _, result in results])

        return run
