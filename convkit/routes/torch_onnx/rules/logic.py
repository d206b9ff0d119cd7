"""Comparisons, boolean logic and selection by a mask."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.promotion import as_result, promoted
from convkit.routes.torch_onnx.rules import named, rule
from convkit.routes.torch_onnx.rules.formulas import any_of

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


def _logical(name: str, op: str, meaning: str) -> None:
    def logical(g: OnnxBuilder, x: Value, y: Value) -> Value:
        return g.cast(g.op(op, g.cast(x, bool), g.cast(y, bool)), g.result.dtype)

    def bitwise(g: OnnxBuilder, x: Any, y: Any) -> Value:
        return g.op(op if g.result.dtype == bool else f"Bitwise{op}", *as_result(g, x, y))

    doc = f"Whether {meaning} true. Any number but zero counts as true."
    rule(f"aten.logical_{name}.default", examples=_PAIRS)(named(logical, f"logical_{name}", doc))
    ops = [
        f"aten.{form}.{overload}" for form in (f"bitwise_{name}", f"__{name}__") for overload in ("Tensor", "Scalar")
    ]
    ops += [f"aten.bitwise_{name}.Scalar_Tensor", f"operator.{name}" + "_" * (name != "xor")]
    doc = f"Whether {meaning} set: logical for booleans, and bit by bit for integers, which needs opset 18."
    rule(*ops, examples=[call(_MASK, _MASK), _PAIRS[0]])(named(bitwise, f"bitwise_{name}", doc))


_logical("and", "And", "both are")
_logical("or", "Or", "at least one is")
_logical("xor", "Xor", "exactly one is")


@rule("aten.logical_not.default", examples=[call(indices(4, below=2))])
def logical_not(g: OnnxBuilder, x: Value) -> Value:
    """Whether x is zero."""
    return g.cast(g.Not(g.cast(x, bool)), g.result.dtype)


@rule("aten.bitwise_not.default", examples=[call(_MASK), call(tensor(3, dtype="uint8", low=0, high=255))])
def bitwise_not(g: OnnxBuilder, x: Value) -> Value:
    """~x: logical for booleans. For integers, all ones minus x flips every bit."""
    return g.Not(x) if x.dtype == bool else g.Sub(g.cast(-1, x.dtype), x)


def _shifts(side: str) -> list[str]:
    forms = (f"bitwise_{side}_shift.{overload}" for overload in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"))
    return [f"aten.{form}" for form in (*forms, f"__{side[0]}shift__.Tensor", f"__{side[0]}shift__.Scalar")]


def _power_of_two(g: OnnxBuilder, bits: Value, table: list[int]) -> Value:
    """table[bits], and its last entry for a count that is negative or too large."""
    bits, last = g.cast(bits, np.int64), len(table) - 1
    return g.Gather(g.constant(table, np.int64), g.Where(g.Less(bits, 0), last, g.least(bits, last)))


_SHIFTED = [call(literal([5, -5, 1, -9], "int64"), literal([1, 1, 63, 70], "int64"))]


@rule(*_shifts("left"), "operator.lshift", examples=_SHIFTED)
def shift_left(g: OnnxBuilder, x: Any, bits: Any) -> Value:
    """x << bits. ONNX's BitShift takes no signed integers, so this multiplies by a power of 2."""
    x, bits = as_result(g, x, bits)
    factor = _power_of_two(g, bits, [*(1 << bit for bit in range(63)), -(1 << 63), 0])
    return g.cast(g.Mul(g.cast(x, np.int64), factor), x.dtype)


@rule(*_shifts("right"), "operator.rshift", examples=_SHIFTED)
def shift_right(g: OnnxBuilder, x: Any, bits: Any) -> Value:
    """x >> bits: a division by a power of 2 that rounds down, so that the sign stays."""
    x, bits = (g.cast(operand, np.int64) for operand in as_result(g, x, bits))
    divisor = _power_of_two(g, bits, [*(1 << bit for bit in range(63)), -1])
    shifted = g.Div(g.Sub(x, g.Mod(x, g.Abs(divisor))), g.Abs(divisor))
    return g.cast(g.Where(g.Less(divisor, 0), g.Neg(g.cast(g.Less(x, 0), np.int64)), shifted), g.result.dtype)


@rule(
    "aten.isin.Tensor_Tensor",
    "aten.isin.Tensor_Scalar",
    "aten.isin.Scalar_Tensor",
    examples=[call(indices(2, 3, below=5), indices(3, below=5), invert=flag) for flag in (False, True)],
)
def isin(g: OnnxBuilder, x: Any, choices: Any, *, assume_unique: bool = False, invert: bool = False) -> Value:
    """Whether each element is among the choices: each is compared with all of them."""
    x, choices = promoted(g, x, choices)
    found = any_of(g, g.Equal(g.unsqueeze(x, -1), g.flatten(choices)), [-1])
    return g.Not(found) if invert else found
