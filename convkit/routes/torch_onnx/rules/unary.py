"""Elementary functions of one tensor, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.promotion import as_result, working
from convkit.routes.torch_onnx.rules import formulas, named, rule

_X = tensor(2, 3)
_EDGES = literal([-math.inf, -1.5, -0.0, 0.0, 1e-9, 2.5, math.inf, math.nan])

# op: the ONNX op, what it computes, and a range in which it is defined
_TWINS = {
    "exp": ("Exp", "e to the power of x.", -2, 2),
    "log": ("Log", "The natural logarithm.", 0.1, 3),
    "sqrt": ("Sqrt", "The square root.", 0, 3),
    "reciprocal": ("Reciprocal", "One over x.", 0.5, 3),
    "sin": ("Sin", "The sine, of radians.", -3, 3),
    "cos": ("Cos", "The cosine, of radians.", -3, 3),
    "tan": ("Tan", "The tangent, of radians.", -1, 1),
    "asin": ("Asin", "The angle whose sine is x.", -1, 1),
    "acos": ("Acos", "The angle whose cosine is x.", -1, 1),
    "atan": ("Atan", "The angle whose tangent is x.", -3, 3),
    "sinh": ("Sinh", "The hyperbolic sine.", -2, 2),
    "cosh": ("Cosh", "The hyperbolic cosine.", -2, 2),
    "tanh": ("Tanh", "The hyperbolic tangent, which squashes x into (-1, 1).", -2, 2),
    "asinh": ("Asinh", "The inverse of the hyperbolic sine.", -2, 2),
    "acosh": ("Acosh", "The inverse of the hyperbolic cosine.", 1, 3),
    "atanh": ("Atanh", "The inverse of the hyperbolic tangent.", -0.9, 0.9),
    "erf": ("Erf", "The Gaussian error function.", -2, 2),
    "sigmoid": ("Sigmoid", "1 / (1 + exp(-x)), which squashes x into (0, 1).", -2, 2),
}


def _twin(name: str, op: str, meaning: str, low: float, high: float) -> None:
    def twin(g: OnnxBuilder, x: Value) -> Value:
        return g.op(op, *as_result(g, x))

    doc = f"{meaning}\n\nONNX's {op} is the same, but keeps its input's dtype, so an integer is cast first."
    rule(f"aten.{name}.default", examples=[call(tensor(2, 3, low=low, high=high))])(named(twin, name, doc))


for _name, _row in _TWINS.items():
    _twin(_name, *_row)

_FORMULAS: dict[str, tuple[Callable[[OnnxBuilder, Value], Value], str]] = {
    "rsqrt": (lambda g, x: g.Reciprocal(g.Sqrt(x)), "One over the square root."),
    "log2": (lambda g, x: formulas.logarithm(g, x, 2), "The logarithm to base 2: log(x) / log(2)."),
    "log10": (lambda g, x: formulas.logarithm(g, x, 10), "The logarithm to base 10: log(x) / log(10)."),
    "exp2": (lambda g, x: g.Pow(g.cast(2, x.dtype), x), "2 to the power of x."),
    "log1p": (formulas.log1p, "log(1 + x). Written plainly it would give 0 for a tiny x, so the rounding is undone."),
    "expm1": (formulas.expm1, "exp(x) - 1. Near zero the difference would cancel, so there it goes through tanh."),
    "frac": (lambda g, x: g.Sub(x, formulas.truncated(g, x)), "What is left after the point, with the sign of x."),
    "deg2rad": (lambda g, x: g.Mul(x, math.pi / 180), "Degrees as radians."),
    "rad2deg": (lambda g, x: g.Mul(x, 180 / math.pi), "Radians as degrees."),
    "angle": (
        lambda g, x: g.Where(g.IsNaN(x), x, g.Mul(g.cast(g.Less(x, 0), x.dtype), math.pi)),
        "The angle of a real number: pi if it is negative, else 0.",
    ),
    "sinc": (
        lambda g, x: g.Where(g.Equal(x, 0), 1, g.Div(g.Sin(turn := g.Mul(x, math.pi)), turn)),
        "sin(pi·x) / (pi·x), and 1 at zero.",
    ),
}


def _formula(name: str, formula: Callable[[OnnxBuilder, Value], Value], doc: str) -> None:
    def composed(g: OnnxBuilder, x: Value) -> Value:
        return formula(g, *working(g, x))

    rule(f"aten.{name}.default", examples=[call(tensor(2, 3, low=0.1)), call(_EDGES)])(named(composed, name, doc))


for _name, (_function, _doc) in _FORMULAS.items():
    _formula(_name, _function, _doc)


@rule("aten.abs.default", examples=[call(_X)])
def absolute(g: OnnxBuilder, x: Value) -> Value:
    """The absolute value."""
    return g.Abs(x)


@rule("aten.neg.default", examples=[call(_X), call(tensor(3, dtype="uint8", low=0, high=9))])
def negative(g: OnnxBuilder, x: Value) -> Value:
    """The negative. Unsigned integers wrap around."""
    return g.Neg(x)


@rule("aten.sign.default", "aten.sgn.default", examples=[call(_EDGES), call(indices(4, low=-2, below=3))])
def sign(g: OnnxBuilder, x: Value) -> Value:
    """-1, 0 or 1. For NaN torch gives 0 and ONNX's Sign gives NaN."""
    return g.Where(g.IsNaN(x), 0, g.Sign(x)) if is_float(x.dtype) else g.Sign(x)


@rule("aten.signbit.default", examples=[call(literal([-1, -0.0, 0.0, 2]))])
def signbit(g: OnnxBuilder, x: Value) -> Value:
    """Whether x is negative, or is -0, which shows itself in 1/x."""
    return formulas.is_negative(g, x)


@rule("aten.floor.default", examples=[call(_EDGES)])
def floor(g: OnnxBuilder, x: Value) -> Value:
    """Round down. ONNX's Floor takes no integers, and they need none."""
    return g.Floor(x) if is_float(x.dtype) else x


@rule("aten.ceil.default", examples=[call(_EDGES)])
def ceil(g: OnnxBuilder, x: Value) -> Value:
    """Round up."""
    return g.Ceil(x) if is_float(x.dtype) else x


@rule("aten.trunc.default", examples=[call(_EDGES)])
def trunc(g: OnnxBuilder, x: Value) -> Value:
    """Round towards zero. A Cast to integers would overflow, so the magnitude is rounded down."""
    return formulas.truncated(g, x) if is_float(x.dtype) else x


@rule(
    "aten.round.default", "aten.round.decimals", examples=[call(_EDGES), call(_X, decimals=1).of("aten.round.decimals")]
)
def round_(g: OnnxBuilder, x: Value, *, decimals: int = 0) -> Value:
    """Round to the nearest; on both sides a half goes to the even neighbour."""
    if not is_float(x.dtype) or not decimals:
        return g.Round(x) if is_float(x.dtype) else x
    there, back = ("Mul", "Div") if decimals > 0 else ("Div", "Mul")
    power = 10.0 ** abs(decimals)
    return g.op(back, g.Round(g.op(there, *working(g, x), power)), power)


@rule("aten.isnan.default", examples=[call(_EDGES)])
def isnan(g: OnnxBuilder, x: Value) -> Value:
    """Where x is not a number."""
    return formulas.is_nan(g, x)


@rule("aten.isinf.default", examples=[call(_EDGES)])
def isinf(g: OnnxBuilder, x: Value) -> Value:
    """Where x is inf or -inf."""
    return g.IsInf(x) if is_float(x.dtype) else g.full_like(x, False, bool)


@rule("aten.isfinite.default", examples=[call(_EDGES)])
def isfinite(g: OnnxBuilder, x: Value) -> Value:
    """Where x is neither infinite nor NaN. One comparison tells, because NaN is less than nothing."""
    return g.Less(g.Abs(x), math.inf) if is_float(x.dtype) else g.full_like(x, True, bool)


@rule("aten.nan_to_num.default", examples=[call(_EDGES), call(_EDGES, 1.0, 9.0, -9.0)])
def nan_to_num(g: OnnxBuilder, x: Value, nan: Any = None, high: Any = None, low: Any = None) -> Value:
    """Replace NaN with 0 and each infinity with the dtype's last finite number, or with given values."""
    if not is_float(x.dtype):
        return x
    limit = float(ml_dtypes.finfo(x.dtype).max)
    result = g.Where(g.IsNaN(x), g.cast(nan or 0, x.dtype), x)
    for end, given in ((1, high), (-1, low)):
        result = g.Where(g.Equal(x, end * math.inf), g.cast(end * limit if given is None else given, x.dtype), result)
    return result


@rule("aten.logit.default", examples=[call(tensor(2, 3, low=0, high=1)), call(_X, 0.1)])
def logit(g: OnnxBuilder, x: Value, eps: float | None = None) -> Value:
    """log(x / (1 - x)), the inverse of the sigmoid. `eps` first keeps x away from 0 and 1."""
    (x,) = working(g, x)
    if eps is not None and eps >= 0:
        x = g.Where(g.Less(x, eps), eps, g.Min(x, 1 - eps))
    return g.Log(g.Div(x, g.Sub(1, x)))
