"""Arithmetic, comparisons and logic between two tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.paddle_onnx.builder import Number, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule

_X, _ROW, _POSITIVE = tensor(2, 3, 4), tensor(4), tensor(2, 3, 4, low=0.5, high=3)
_DIVISORS = literal([3, -3, 2, -5], "int64")
_WHOLE, _FEW = indices(3, 4, low=-20, below=20), indices(3, 4, below=3)
_FLAGS = tensor(3, 4, dtype="bool")
_USUAL = [call(_X, _ROW), call(_X, tensor(3), axis=1), call(_WHOLE, _DIVISORS)]


def _aligned(g: PaddleBuilder, x: Value, y: Value, axis: int, dtype: Any = None) -> list[Value]:
    """Both in one dtype, lined up from `axis` on. For -1 that is NumPy's way, from the right."""
    dtype = dtype or g.result.dtype
    pair = [g.cast(x, dtype), g.cast(y, dtype)]
    if axis == -1:
        return pair
    rank = max(x.rank, y.rank)
    start = axis if axis >= 0 else axis + abs(x.rank - y.rank) + 1
    return [g.unsqueeze(v, list(range(v.rank, rank - start))) if 0 < v.rank < rank else v for v in pair]


@rule("add", examples=_USUAL)
def add(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """x + y. In the legacy format `axis` says where the smaller tensor's axes start, as for a bias."""
    return g.Add(*_aligned(g, x, y, axis))


@rule("subtract", examples=_USUAL)
def subtract(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """x − y, broadcast from the right or from `axis`."""
    return g.Sub(*_aligned(g, x, y, axis))


@rule("multiply", examples=[*_USUAL, call(_FLAGS, _FLAGS)])
def multiply(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """x · y, broadcast from the right or from `axis`."""
    return g.Mul(*_aligned(g, x, y, axis))


@rule("divide", examples=_USUAL)
def divide(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """x / y. Where the result is an integer, both round towards zero."""
    return g.Div(*_aligned(g, x, y, axis))


def _remainder(g: PaddleBuilder, x: Value, y: Value) -> Value:
    if not is_float(x.dtype):
        return g.Mod(x, y)
    rest = g.Mod(x, y, fmod=1)
    return g.Where(g.Less(g.Mul(g.Sign(rest), y), 0), g.Add(rest, y), rest)


@rule("remainder", examples=_USUAL)
def remainder(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """Python's x % y, with the sign of y. ONNX's Mod gives floats the sign of x, which is then corrected."""
    return _remainder(g, *_aligned(g, x, y, axis))


@rule("floor_divide", examples=[call(_WHOLE, _DIVISORS), call(_X, _ROW)])
def floor_divide(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """Python's x // y. ONNX's Div rounds integers towards zero, so the remainder is taken off first."""
    x, y = _aligned(g, x, y, axis)
    quotient = g.Div(g.Sub(x, _remainder(g, x, y)), y)
    return g.Floor(g.Add(quotient, 0.5)) if is_float(x.dtype) else quotient


@rule("maximum", examples=_USUAL)
def maximum(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """The larger of each pair. ONNX's Max takes integers only from opset 12."""
    return g.larger(*_aligned(g, x, y, axis))


@rule("minimum", examples=_USUAL)
def minimum(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """The smaller of each pair. ONNX's Min takes integers only from opset 12."""
    return g.smaller(*_aligned(g, x, y, axis))


@rule("elementwise_pow", examples=[call(_POSITIVE, _ROW), call(_WHOLE, _FEW)])
def elementwise_pow(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """x to the power of y, which is a tensor too."""
    return g.Pow(*_aligned(g, x, y, axis))


@rule("pow", examples=[call(_POSITIVE, y=1.5), call(_X, y=2.0), call(_WHOLE, y=3.0)])
def power(g: PaddleBuilder, x: Value, *, y: Number) -> Value:
    """x to the power of one number."""
    return g.Mul(x, x) if y == 2 else g.Pow(x, g.scalar(y, x.dtype))


@rule("atan2", examples=[call(_X, _X), call(literal([0, 0, 0, 1, -1]), literal([0, 1, -1, 0, 0]))])
def atan2(g: PaddleBuilder, x: Value, y: Value) -> Value:
    """The angle of the point (y, x). ONNX has only Atan, so the left half-plane gets ±π added."""
    rise, run = _aligned(g, x, y, -1)
    angle = g.Where(g.Equal(rise, 0), 0, g.Atan(g.Div(rise, run)))
    turn = g.Where(g.Less(rise, 0), g.constant(-math.pi, rise.dtype), math.pi)
    return g.Where(g.Less(run, 0), g.Add(angle, turn), angle)


@rule(
    "scale",
    examples=[
        call(_X, scale=2.5, bias=1.0),
        call(_X, scale=2.5, bias=1.0, bias_after_scale=False),
        call(_WHOLE, scale=2.5, bias=1.5),
        call(_X, scale=tensor(1)),
    ],
)
def scale(g: PaddleBuilder, x: Value, *, scale: Number, bias: Number, bias_after_scale: bool) -> Value:
    """scale · x + bias: what Paddle writes for any arithmetic with a Python number.

    For an integer tensor both numbers are first cut to integers.
    """
    if bias != 0 and not bias_after_scale:
        x = g.Add(x, g.scalar(bias, x.dtype))
    if scale != 1:
        x = g.Mul(x, g.scalar(scale, x.dtype))
    return g.Add(x, g.scalar(bias, x.dtype)) if bias != 0 and bias_after_scale else x


@rule("increment", examples=[call(indices(1, below=9), value=2.0)])
def increment(g: PaddleBuilder, x: Value, *, value: float) -> Value:
    """Add a number to a counter."""
    return g.Add(x, g.scalar(value, x.dtype))


@rule(
    "clip",
    examples=[call(_X, min=-0.5, max=1.0), call(_WHOLE, min=-3.0, max=4.0), call(_X, min=literal([0.5]), max=9.0)],
)
def clip(g: PaddleBuilder, x: Value, *, min: Number, max: Number) -> Value:
    """Keep every element between two bounds, which may be computed from opset 11 on."""
    low, high = g.scalar(min, x.dtype), g.scalar(max, x.dtype)
    return g.Clip(x, low, high) if is_float(x.dtype) else g.smaller(g.larger(x, low), high)


@rule("add_n", examples=[call([_X, _X, _X]), call([_WHOLE, _WHOLE])])
def add_n(g: PaddleBuilder, inputs: Sequence[Value]) -> Value:
    """The sum of several tensors. The legacy format calls this `sum`, and the reduction `reduce_sum`."""
    total = inputs[0]
    for term in inputs[1:]:
        total = g.Add(total, term)
    return total


@rule("where", examples=[call(_FLAGS, tensor(3, 4), tensor(3, 4)), call(_FLAGS, _WHOLE, _FEW)])
def where(g: PaddleBuilder, condition: Value, x: Value, y: Value) -> Value:
    """x where the condition holds, else y."""
    return g.Where(g.cast(condition, bool), *_aligned(g, x, y, -1))


@rule("masked_fill", examples=[call(_X, _FLAGS, tensor())])
def masked_fill(g: PaddleBuilder, x: Value, mask: Value, value: Value) -> Value:
    """`value` where the mask is true, else x."""
    return where(g, mask, value, x)


@rule("lerp", examples=[call(_X, _ROW, _X)])
def lerp(g: PaddleBuilder, x: Value, y: Value, weight: Value) -> Value:
    """The point that lies `weight` of the way from x to y."""
    return g.Add(x, g.Mul(weight, g.Sub(y, x)))


_HOLES = literal([1, np.nan, 3, np.nan]), literal([2, 2, np.nan, np.nan])


@rule("fmax", "fmin", examples=[call(*_HOLES), call(*_HOLES).of("fmin")])
def extreme_number(g: PaddleBuilder, x: Value, y: Value) -> Value:
    """The larger or smaller of each pair, where any number beats NaN."""
    found = g.larger(x, y) if g.node.op.endswith("max") else g.smaller(x, y)
    return g.Where(g.IsNaN(x), y, g.Where(g.IsNaN(y), x, found)) if is_float(x.dtype) else found


@rule("isclose", examples=[call(_X, _X, rtol=0.3, atol=0.5), call(*_HOLES, equal_nan=True)])
def isclose(g: PaddleBuilder, x: Value, y: Value, *, rtol: Number, atol: Number, equal_nan: bool) -> Value:
    """Whether |x − y| ≤ atol + rtol · |y|. An infinity is close only to itself."""
    allowed = g.Add(g.Mul(g.Abs(y), g.scalar(rtol, y.dtype)), g.scalar(atol, y.dtype))
    error = g.Abs(g.Sub(x, y))
    close = g.Or(g.Equal(x, y), g.And(g.at_least(allowed, error), g.Less(error, np.inf)))
    return g.Or(close, g.And(g.IsNaN(x), g.IsNaN(y))) if equal_nan else close


_COMPARISONS: dict[str, tuple[str, Callable[[PaddleBuilder, Value, Value], Value]]] = {
    "equal": ("x == y. ONNX compares floats for equality from opset 11.", lambda g, x, y: g.Equal(x, y)),
    "not_equal": ("x != y, which ONNX spells Not(Equal).", lambda g, x, y: g.Not(g.Equal(x, y))),
    "less_than": ("x < y. ONNX orders integers from opset 9.", lambda g, x, y: g.Less(x, y)),
    "greater_than": ("x > y. ONNX orders integers from opset 9.", lambda g, x, y: g.Greater(x, y)),
    "less_equal": ("x <= y: one op from opset 12, and false for NaN.", lambda g, x, y: g.at_least(y, x)),
    "greater_equal": ("x >= y: one op from opset 12, and false for NaN.", lambda g, x, y: g.at_least(x, y)),
}


def _comparison(op: str, doc: str, compare: Callable[[PaddleBuilder, Value, Value], Value]) -> None:
    def comparison(g: PaddleBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
        dtype = max(x.dtype, y.dtype, key=lambda each: (is_float(each), each.itemsize))
        return compare(g, *_aligned(g, x, y, axis, dtype))

    comparison.__name__, comparison.__doc__ = op, doc
    rule(op, examples=[call(_FEW, _FEW), call(literal([1, 2, 3, np.nan]), literal([2.0]))])(comparison)


def _connective(name: str) -> None:
    def logical(g: PaddleBuilder, *operands: Value) -> Value:
        return g.op(name.capitalize(), *(g.cast(operand, bool) for operand in operands))

    def bitwise(g: PaddleBuilder, *operands: Value) -> Value:
        return g.op(("" if operands[0].dtype == bool else "Bitwise") + name.capitalize(), *operands)

    count = 1 if name == "not" else 2
    logical.__name__, bitwise.__name__ = f"logical_{name}", f"bitwise_{name}"
    logical.__doc__ = f"Logical {name}. Paddle takes any number that is not zero as true; ONNX needs a cast."
    bitwise.__doc__ = f"{name.capitalize()} on every bit. ONNX has it for integers from opset 18."
    for function in (logical, bitwise):
        rule(function.__name__, examples=[call(*[_FLAGS] * count), call(*[_FEW] * count)])(function)


for _op, (_doc, _compare) in _COMPARISONS.items():
    _comparison(_op, _doc, _compare)
for _name in ("and", "or", "xor", "not"):
    _connective(_name)
