"""Functions that ONNX lacks, exact at the edges, for the rules of several families to build on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value, is_float


def any_of(g: OnnxBuilder, mask: Value, axes: Sequence[int] | None, keepdims: bool = False) -> Value:
    """Whether a mask holds anywhere along the axes; false if they are empty."""
    return g.Greater(g.reduce("ReduceMax", g.cast(mask, np.int32), axes, keepdims), 0)


def count_of(g: OnnxBuilder, mask: Value, axes: Sequence[int] | None, keepdims: bool = False) -> Value:
    """How often a mask holds along the axes."""
    return g.reduce("ReduceSum", g.cast(mask, np.int64), axes, keepdims)


def is_nan(g: OnnxBuilder, x: Value) -> Value:
    """Where x is NaN, for any dtype."""
    return g.IsNaN(x) if is_float(x.dtype) else g.full_like(x, False, bool)


def is_infinite(g: OnnxBuilder, x: Value) -> Value:
    """Where a float is inf or -inf."""
    return g.Equal(g.Abs(x), math.inf)


def is_negative(g: OnnxBuilder, x: Value) -> Value:
    """Where the sign bit is set: -0 counts, and shows itself in 1/x."""
    return g.Or(g.Less(x, 0), g.Less(g.Reciprocal(x), 0)) if is_float(x.dtype) else g.Less(x, 0)


def with_sign(g: OnnxBuilder, magnitude: Value, other: Value) -> Value:
    """`magnitude`, negated where `other` is negative. A product keeps -0, which Where would lose."""
    return g.Mul(magnitude, g.Where(is_negative(g, other), g.cast(-1, magnitude.dtype), 1))


def truncated(g: OnnxBuilder, x: Value) -> Value:
    """Floats rounded towards zero."""
    return g.Mul(g.Floor(g.Abs(x)), g.Sign(x))


def logarithm(g: OnnxBuilder, x: Value, base: int) -> Value:
    """That of a power of `base` is whole. A quotient of two logarithms may just miss it, and `floor` then does by 1."""
    near = g.Div(g.Log(x), math.log(base))
    whole = g.Floor(g.Add(near, 0.5))
    return g.Where(g.Equal(g.Pow(g.cast(base, x.dtype), whole), x), whole, near)


def log1p(g: OnnxBuilder, x: Value) -> Value:
    """log(1 + x). The factor x / ((1 + x) - 1) undoes the rounding of the sum."""
    u = g.Add(x, 1)
    corrected = g.Mul(g.Log(u), g.Div(x, g.Sub(u, 1)))
    return g.Where(g.Or(g.Equal(u, 1), g.Equal(u, math.inf)), x, corrected)


def expm1(g: OnnxBuilder, x: Value) -> Value:
    """exp(x) - 1, through tanh near zero, where the difference would cancel."""
    t = g.Tanh(g.Mul(x, 0.5))
    return g.Where(g.Less(g.Abs(x), 0.5), g.Div(g.Add(t, t), g.Sub(1, t)), g.Sub(g.Exp(x), 1))


def log_add_exp(g: OnnxBuilder, a: Value, b: Value) -> Value:
    """log(exp(a) + exp(b)) with no overflow. Equal infinities have no difference, so it is set to 0."""
    gap = g.Where(g.Equal(a, b), 0, g.Abs(g.Sub(a, b)))
    return g.Add(g.Max(a, b), log1p(g, g.Exp(g.Neg(gap))))


def sigmoid(g: OnnxBuilder, x: Value) -> Value:
    """The sigmoid, accurate in its lower tail, where onnxruntime's own gives 0."""
    return g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1))


def polynomial(g: OnnxBuilder, x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's scheme, from the highest power down."""
    total = g.cast(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = g.Add(g.Mul(total, x), float(coefficient))
    return total


def scaled(g: OnnxBuilder, x: Value, factor: Any) -> Value:
    """x times a number, with no node for 1."""
    return x if factor == 1 else g.Mul(x, g.cast(factor, x.dtype))
