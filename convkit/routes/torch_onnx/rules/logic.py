"""Comparisons, boolean logic and selection by a mask."""

from __future__ import annotations

import math
from typing import Any

from convkit.core.examples import call, indices, tensor
from convkit.core.graph import Value
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.routes.torch_onnx.promotion import as_result, promoted
from convkit.routes.torch_onnx.registry import rule

_PAIRS = [call(indices(2, 3, below=3), indices(3, below=3)), call(tensor(2, 3), tensor(3))]
_MASK = tensor(2, 3, dtype="bool")


def _ops(name: str) -> tuple[str, ...]:
    return f"aten.{name}.Tensor", f"aten.{name}.Scalar", f"operator.{name}"


@rule(*_ops("eq"), examples=_PAIRS)
def equal(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x == y, in the operands' common dtype."""
    return g.Equal(*promoted(g, x, y))


@rule(*_ops("ne"), examples=_PAIRS)
def not_equal(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x != y. ONNX has no such op, so Equal is negated."""
    return g.Not(g.Equal(*promoted(g, x, y)))


@rule(*_ops("gt"), examples=_PAIRS)
def greater(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x > y."""
    return g.Greater(*promoted(g, x, y))


@rule(*_ops("lt"), examples=_PAIRS)
def less(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x < y."""
    return g.Less(*promoted(g, x, y))


@rule(*_ops("ge"), examples=_PAIRS)
def at_least(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x >= y. This is not the negation of x < y: both are false for NaN."""
    return g.at_least(*promoted(g, x, y))


@rule(*_ops("le"), examples=_PAIRS)
def at_most(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x <= y, written as y >= x."""
    return g.at_least(*promoted(g, y, x))


@rule("aten.__and__.Tensor", "aten.bitwise_and.Tensor", examples=[call(_MASK, _MASK)])
def bitwise_and(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """x & y: logical for booleans, bit by bit for integers."""
    return g.op("And" if g.result.dtype == bool else "BitwiseAnd", *as_result(g, x, y))


@rule("aten.__or__.Tensor", "aten.bitwise_or.Tensor", examples=[call(_MASK, _MASK)])
def bitwise_or(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """x | y: logical for booleans, bit by bit for integers."""
    return g.op("Or" if g.result.dtype == bool else "BitwiseOr", *as_result(g, x, y))


@rule("aten.bitwise_not.default", examples=[call(_MASK), call(indices(3, below=9))])
def bitwise_not(g: OnnxBuilder, x: Value) -> Value:
    """~x: logical for booleans. For integers, all ones minus x flips every bit."""
    return g.Not(x) if x.dtype == bool else g.Sub(-1, x)


@rule(
    "aten.where.self",
    "aten.where.ScalarOther",
    "aten.where.ScalarSelf",
    "aten.where.Scalar",
    examples=[call(_MASK, tensor(2, 3), tensor(3)), call(_MASK, tensor(3), 0).of("aten.where.ScalarOther")],
)
def where(g: OnnxBuilder, condition: Value, x: Any, y: Any) -> Value:
    """x where the condition holds, else y."""
    return g.Where(g.cast(condition, bool), *as_result(g, x, y))


@rule("aten.masked_fill.Scalar", "aten.masked_fill.Tensor", examples=[call(tensor(2, 3), _MASK, -math.inf)])
def masked_fill(g: OnnxBuilder, x: Value, mask: Value, fill: Any) -> Value:
    """Replace the elements under a mask."""
    return g.Where(mask, g.cast(fill, x.dtype), x)
