"""The rules, one module for each family of ops, and the decorator that registers them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value, is_float, leaves
from convkit.mapping.examples import Example
from convkit.routes.torch_onnx.registry import RULES

_F = TypeVar("_F", bound=Callable[..., Any])


def rule(*ops: str, since: int | None = None, examples: Iterable[Example] = ()) -> Callable[[_F], _F]:
    """Register a built-in rule, and return the plain function, so that other rules can call it.

    Two things are done for every rule. A result that is known to have no elements is a constant,
    because many of onnxruntime's kernels refuse empty tensors. And a rule may compute in a wider
    float than it must return.
    """

    def decorate(function: _F) -> _F:
        @wraps(function)
        def registered(g: OnnxBuilder, *args: Any, **kwargs: Any) -> Any:
            wanted = g.node.outputs
            if wanted and all(map(_is_empty, wanted)):
                return [np.zeros(value.shape, value.dtype) for value in wanted]
            results = leaves(function(g, *args, **kwargs))
            return [_narrowed(g, got, value) for got, value in zip(results, wanted, strict=False)]

        RULES.rule(*ops, since=since, examples=examples)(registered)
        return function

    return decorate


def named(function: _F, name: str, doc: str) -> _F:
    """A rule that is made from a row of a table, with its own name and explanation."""
    function.__name__, function.__doc__ = name, doc
    return function


def _is_empty(value: Value) -> bool:
    fixed = value.dims is not None and all(isinstance(dim, int) for dim in value.dims)
    return fixed and value.kind in ("tensor", "complex") and 0 in value.shape


def _narrowed(g: OnnxBuilder, got: Any, wanted: Value) -> Any:
    if isinstance(got, Value) and is_float(got.dtype) and is_float(wanted.dtype):
        return g.cast(got, wanted.dtype) if got.dtype.itemsize > wanted.dtype.itemsize else got
    return got
