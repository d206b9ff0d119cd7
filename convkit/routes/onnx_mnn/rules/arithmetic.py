"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import FLOAT, INT, INT_MAX, INT_MIN
from convkit.formats.mnn.emitter import is_real, is_single
from convkit.formats.mnn.movement import axis_of, known
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.system.errors import Unsupported

X, ROW = tensor(2, 3), tensor(3)
BYTES = tensor(2, 3, dtype="int8", low=-128, high=128)
WHOLE = literal([7, -7, 7, -7, 16777217], "int32"), literal([2, 2, -2, -2, 3], "int32")
SPECIAL = literal([[-2.0], [0.0], [math.nan], [math.inf]]), literal([-1.0, -0.0, math.nan, math.inf])
FLAGS = tensor(2, 3, dtype="bool"), tensor(3, dtype="bool")


def _name(g: Builder) -> str:
    return g.node.op.removeprefix("onnx.")


def _aligned(g: Builder, a: Value, b: Value, axis: int | None) -> Value:
    """Before opset 7, `axis` said where in `a` the axes of `b` begin."""
    return b if axis is None else g.unsqueeze(b, list(range(b.rank, a.rank - axis_of(a, axis))))


@rule(
    "onnx.Add",
    "onnx.Sub",
    "onnx.Mul",
    "onnx.Div",
    examples=[
        call(X, ROW),
        call(BYTES, BYTES).of("onnx.Sub"),
        call(*WHOLE).of("onnx.Mul"),
        call(*WHOLE).of("onnx.Div"),
    ],
)
def arithmetic(g: Builder, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Value:
    """Elementwise arithmetic with NumPy's broadcasting, as a BinaryOp.

    MNN holds every integer as an int32, so 8- and 16-bit results are wrapped around afterwards.
    It multiplies integers as floats, which is wrong from 2^24 on, so they go through a product
    along an axis, which is exact.
    """
    name = _name(g)
    if name == "Sub":
        g.refuse_unsigned(a.dtype)
    methods: dict[str, Callable[..., Value]] = {"Add": g.add, "Sub": g.sub, "Mul": g.mul, "Div": g.div}
    return g.wrapped(methods[name](a, _aligned(g, a, b, axis)))


@rule("onnx.Pow", examples=[call(X, 2.0), call(tensor(2, 3, low=0.1), ROW), call(WHOLE[1], literal([3], "int64"))])
def power(g: Builder, x: Value, exponent: Value, *, axis: int | None = None, broadcast: int = 0) -> Value:
    """`x` to a power. ONNX lets the two differ in dtype and MNN does not, so one is cast."""
    exponent = _aligned(g, x, exponent, axis)
    if is_real(x) and exponent.dims is not None and exponent.rank <= len(x.dims or ()) and is_single(exponent):
        if known(g.scalar(exponent)) == 2:
            return g.unary("SQUARE", x)
    if not is_real(x) and not is_real(exponent):
        return g.binary("POW", x, g.retyped(exponent, x.dtype))
    return g.cast(g.binary("POW", g.cast(x, FLOAT), g.cast(exponent, FLOAT)), x.dtype)


@rule("onnx.Mod", examples=[call(*WHOLE), call(*WHOLE, fmod=1), call(X, ROW, fmod=1)])
def remainder(g: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    """The remainder has the sign of `b`, as in Python, or with `fmod` that of `a`, as in C.

    MNN's MOD is Python's for integers and C's for floats. The other two are made from these.
    """
    rest = g.binary("MOD", a, b)
    if bool(fmod) == is_real(a):
        return rest
    differs = g.both(g.binary("BITWISE_XOR", g.greater(0, a), g.greater(0, b)), g.negate(g.equal(rest, 0)))
    return g.where(differs, g.sub(rest, b) if fmod else g.add(rest, b), rest)


@rule("onnx.Sum", "onnx.Mean", examples=[call(X, ROW, X), call(X, X).of("onnx.Mean")])
def total(g: Builder, *terms: Value) -> Value:
    """The sum, or the mean, of any number of tensors."""
    return g.div(g.add(*terms), len(terms) if _name(g) == "Mean" else 1)


@rule("onnx.Max", "onnx.Min", examples=[call(X, ROW, X), call(*WHOLE), call(*SPECIAL).of("onnx.Min")])
def extreme(g: Builder, *values: Value) -> Value:
    """The elementwise largest or smallest. MNN drops a NaN in its first operand, so that is put back."""
    pick = g.maximum if _name(g) == "Max" else g.minimum

    def pair(a: Value, b: Value) -> Value:
        a, b = (a, b) if b.const is None else (b, a)
        if not is_real(a) or (a.const is not None and not np.isnan(a.const).any()):
            return pick(a, b)
        return g.where(g.at_least(a, a), pick(a, b), a)

    return functools.reduce(pair, map(functools.partial(saturated, g), values))


def saturated(g: Builder, bound: Any) -> Any:
    """A constant bound, moved into the range that MNN has. Whatever MNN can hold lies on the same side of it."""
    if not isinstance(bound, Value) or bound.const is None or bound.dtype.itemsize < 8:
        return bound
    low, high = (INT_MIN if bound.dtype.kind == "i" else 0, INT_MAX)
    data = bound.const.astype(FLOAT) if is_real(bound) else np.clip(bound.const, low, high)
    return g.constant(data, bound.dtype)


@rule("onnx.Clip", examples=[call(X, -1.0, 1.0), call(X, None, tensor()), call(X, min=0.0, max=1.0, opset=9)])
def clip(g: Builder, x: Value, min: Any = None, max: Any = None) -> Value:
    """Hold `x` between two bounds, which were attributes until opset 11. After a convolution, 0 to 6 is fused."""
    with np.errstate(over="ignore"):
        low, high = saturated(g, min), saturated(g, max)
    x = x if low is None else g.maximum(low, x)
    return x if high is None else g.minimum(high, x)


@rule(
    "onnx.Greater",
    "onnx.GreaterOrEqual",
    "onnx.Less",
    "onnx.LessOrEqual",
    "onnx.Equal",
    examples=[call(*SPECIAL).of(f"onnx.{op}") for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")],
)
def compare(g: Builder, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Value:
    """Comparisons, all built from MNN's GREATER and GREATER_EQUAL.

    Its LESS and EQUAL compare the bits of floats: -2 < -1 is false there, and 0 differs from -0.
    """
    name, b = _name(g), _aligned(g, a, b, axis)
    if name == "Equal":
        return g.equal(a, b)
    a, b = (b, a) if name.startswith("Less") else (a, b)
    return g.at_least(a, b) if name.endswith("OrEqual") else g.greater(a, b)


@rule(
    *(f"onnx.{prefix}{op}" for prefix in ("", "Bitwise") for op in ("And", "Or", "Xor")),
    examples=[call(*FLAGS), call(*FLAGS).of("onnx.Xor"), call(BYTES, BYTES).of("onnx.BitwiseOr")],
)
def logic(g: Builder, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Value:
    """And, or and xor. A bool is an int32 that holds 0 or 1 in MNN, so the bitwise ops serve for both."""
    return g.binary(f"BITWISE_{_name(g).removeprefix('Bitwise').upper()}", a, _aligned(g, a, b, axis))


@rule("onnx.Not", "onnx.BitwiseNot", examples=[call(FLAGS[0]), call(BYTES).of("onnx.BitwiseNot")])
def invert(g: Builder, x: Value) -> Value:
    """Flip every bit that the dtype has."""
    g.refuse_unsigned(x.dtype)
    return g.binary("BITWISE_XOR", x, g.constant(~np.zeros((), x.dtype)))


@rule("onnx.BitShift", examples=[call(literal([1, 200], "uint8"), literal([3, 1], "uint8"), direction="LEFT")])
def shift(g: Builder, x: Value, by: Value, *, direction: str) -> Value:
    """Shift bits. A processor takes the amount modulo 32, so larger ones are handled apart."""
    if direction == "LEFT" and x.dtype.itemsize == 8:
        raise Unsupported(f"a left shift of {x.dtype.name} may leave the int32 in which MNN holds it")
    by = g.retyped(by, INT)
    within = g.both(g.at_least(by, 0), g.greater(32, by))
    if direction == "RIGHT":
        return g.binary("RIGHTSHIFT", x, g.where(within, by, 31))
    g.refuse_unsigned(x.dtype)
    return g.wrapped(g.where(within, g.binary("LEFTSHIFT", x, by), 0))


@rule("onnx.Where", examples=[call(FLAGS[0], X, tensor(2, 1)), call(FLAGS[1], tensor(), X)])
def where(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Choose elementwise. MNN calls this Select, and forgets to broadcast its last input, so that is done first."""
    return g.where(condition, a, b)


@rule("onnx.IsNaN", examples=[call(SPECIAL[1])])
def is_nan(g: Builder, x: Value) -> Value:
    """NaN is the one number that is not at least itself."""
    return g.negate(g.at_least(x, x))


@rule("onnx.IsInf", examples=[call(SPECIAL[1]), call(literal([-math.inf, math.inf]), detect_positive=0)])
def is_inf(g: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    """Compare with the infinities that are asked for."""
    above, below = g.at_least(x, math.inf), g.at_least(-math.inf, x)
    return g.either(g.both(above, bool(detect_positive)), g.both(below, bool(detect_negative)))


@rule(
    "onnx.Cast",
    examples=[
        call(X, to=7),
        call(literal([0.0, -0.0, 0.3]), to=9),
        call(literal([1.0004, 1e-6, 7e4]), to=10),
        call(literal([300, -1], "int32"), to=2),
    ],
)
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """Change the dtype. MNN has only float32 and int32, so a narrower type's rounding or wrapping is computed.

    `saturate` and `round_mode` concern the 8-bit floats alone, which are refused.
    """
    return g.cast(x, g.result.dtype)


@rule("onnx.CastLike", examples=[call(X, BYTES)])
def cast_like(g: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    """Cast to the dtype of another tensor."""
    return g.cast(x, like.dtype)
