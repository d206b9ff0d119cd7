"""torch's own decomposition of a single node, for ops that have no rule."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from convkit.formats.torch import complex_ops, distributions, windows
from convkit.formats.torch.compat import (
    DisableTorchFunction,
    FakeTensorMode,
    OpOverload,
    decomposition_table,
    enable_python_dispatcher,
    is_composite,
    trace_symbolically,
    without_new_guards,
)
from convkit.formats.torch.mutation import needs_functionalising
from convkit.formats.torch.reader import Reader
from convkit.formats.torch.tensors import shape_of, torch_dtype
from convkit.formats.torch.turns import tracing
from convkit.ir.graph import Graph, Node, Value, leaves, map_leaves
from convkit.ir.passes import prune
from convkit.mapping.binding import describe
from convkit.system.errors import Cancelled, Unsupported, first_line


class Decomposer:
    """Traces a node's decomposition with the sizes, dynamic or not, that the node has."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._known: dict[Hashable, Graph | Unsupported | None] = {}

    def __call__(self, node: Node) -> Graph | None:
        arguments = leaves((node.args, tuple(node.kwargs.items())))
        key = (node.op, *((describe(arg), arg.kind) if isinstance(arg, Value) else repr(arg) for arg in arguments))
        key += (
            repr(map_leaves(node.args, lambda _: None)),
            *(str(fake) for fake in node.native.fakes if not isinstance(fake, torch.Tensor)),
        )
        if key not in self._known:
            try:
                self._known[key] = self._decompose(node)
            except Unsupported as error:
                self._known[key] = error
        found = self._known[key]
        if isinstance(found, Unsupported):
            raise Unsupported(found.reason)
        return found

    def _decompose(self, node: Node) -> Graph | None:
        op = node.native.function
        if not isinstance(op, OpOverload):
            return None
        recipes: list[Callable[..., Any]] = [partial(_composite, op)] if is_composite(op) else []
        recipes += [decomposition_table[op]] if op in decomposition_table else []
        recipes += filter(None, [windows.recipe(op)])
        own = complex_ops.recipe(op, _dtype(node.outputs[0])) if node.op.startswith(complex_ops.COMPLEX) else None
        recipes[:0] = filter(None, [own, distributions.recipe(op, distributions.from_torch)])
        failure = None
        for recipe in recipes:
            try:
                return self._trace(node, recipe, by_parts=recipe is own)
            except Cancelled:
                raise
            except Exception as error:
                failure = failure or error
        if failure is None:
            return None
        fixed = "guard" in str(failure).lower()
        why = "holds only for the example's sizes or values" if fixed else f"fails: {first_line(failure, 160)}"
        raise Unsupported(f"torch's decomposition {why}")

    def _trace(self, node: Node, recipe: Callable[..., Any], *, by_parts: bool) -> Graph:
        def run(*inputs: Any) -> Any:
            given = iter(inputs)
            args = map_leaves(node.native.args, lambda _: next(given))
            result = recipe(*args, **{k: map_leaves(v, lambda _: next(given)) for k, v in node.native.kwargs.items()})
            if result is NotImplemented:
                raise NotImplementedError("it does not cover these arguments")
            return result

        mode = node.native.mode or FakeTensorMode()
        shapes = mode.shape_env
        # A new guard would be a size from the example baked into the result. On the parts of a complex tensor,
        # an op asks only what it asked in the capture, and it is recorded whole.
        unguarded = (shapes.suppress_guards() if by_parts else without_new_guards(shapes)) if shapes else nullcontext()
        unbound = shapes.ignore_fresh_unbacked_symbols() if shapes else nullcontext()
        with tracing(), mode, unguarded, unbound:
            fakes = [_fresh(value, fake) for value, fake in zip(node.inputs, node.native.fakes, strict=True)]
            with enable_python_dispatcher():
                traced = trace_symbolically(run, *fakes, pre_dispatch=True)
            if needs_functionalising(traced):
                pure = torch.func.functionalize(traced)
                traced = trace_symbolically(pure, *fakes)
        inputs = [self.reader.value("operand", fake) for fake in fakes]
        self.reader.decomposing = True
        graph = prune(self.reader.read(traced, inputs))
        if any(
            got.dims is None and own.dims is not None for got, own in zip(graph.outputs, node.outputs, strict=False)
        ):
            raise NotImplementedError("it leaves a result without a type")
        return graph


def _fresh(value: Value, fake: Any) -> Any:
    """A contiguous stand-in, so that the result cannot depend on strides."""
    if value.kind == "number":
        return fake
    shape: Any = shape_of(value) if fake is None else fake.shape
    return torch.empty(shape, dtype=_dtype(value))


def _dtype(value: Value) -> torch.dtype:
    return torch_dtype(value.dtype).to_complex() if value.kind == "complex" else torch_dtype(value.dtype)


def _composite(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """The op's own definition in other ops. The tracer's function mode would record the op itself."""
    with DisableTorchFunction():
        return op.decompose(*args, **kwargs)
