"""Special functions. ONNX has only Erf, so they are series and fitted polynomials, in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.polynomial import chebyshev

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.promotion import working
from convkit.routes.torch_onnx.rules import formulas, named, rule
from convkit.system.errors import Unsupported

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_SHIFT = 10  # the asymptotic series are good to float64 from here on
_DEGREE = 30
_EDGES = literal([-math.inf, -7.5, -2, -0.3, 0, 1e-6, 0.999, 1, 2.5, 40, math.inf, math.nan])

Curve = Callable[[torch.Tensor], torch.Tensor]


@cache
def _coefficients(curve: Curve, scale: float, low: float) -> list[float]:
    def along(u: Any) -> Any:
        return curve(torch.from_numpy(scale / (low + (1 - low) * (u + 1) / 2) - scale)).numpy()

    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(along, _DEGREE))[::-1])


def fitted(g: OnnxBuilder, curve: Curve, z: Value, scale: float, end: float = math.inf) -> Value:
    """A curve that levels off on [0, end], as a polynomial in 1 / (1 + z/scale) through torch's own values."""
    low = scale / (scale + end)
    u = g.Sub(g.Mul(g.Sub(g.Div(scale, g.Add(z, scale)), low), 2 / (1 - low)), 1)
    return formulas.polynomial(g, u, _coefficients(curve, scale, low))


def _erfcx_curve(z: torch.Tensor) -> torch.Tensor:
    return torch.special.erfcx(z) * (1 + z)


def _i0_curve(z: torch.Tensor) -> torch.Tensor:
    return torch.special.i0e(z) * (1 + z).sqrt()


def _i1_curve(z: torch.Tensor) -> torch.Tensor:
    return torch.special.i1e(z) * (1 + z) ** 1.5 / z


def _erfinv_curve(w: torch.Tensor) -> torch.Tensor:
    tail = torch.exp(-w * w) / (1 + torch.sqrt(-torch.expm1(-w * w)))
    return -torch.special.ndtri(tail / 2) / math.sqrt(2) / w


def _scaled_tail(g: OnnxBuilder, x: Value) -> Value:
    """exp(x²)·erfc(|x|)."""
    z = g.Abs(x)
    return g.Div(fitted(g, _erfcx_curve, z, 3), g.Add(z, 1))


def _erfc(g: OnnxBuilder, x: Value) -> Value:
    tail = g.Mul(_scaled_tail(g, x), g.Exp(g.Neg(g.Mul(x, x))))
    return g.Where(g.Less(x, 0), g.Sub(2, tail), tail)


def _erfcx(g: OnnxBuilder, x: Value) -> Value:
    tail = _scaled_tail(g, x)
    return g.Where(g.Less(x, 0), g.Sub(g.Mul(g.Exp(g.Mul(x, x)), 2), tail), tail)


def _log_ndtr(g: OnnxBuilder, x: Value) -> Value:
    z = g.Mul(x, math.sqrt(0.5))
    lower = g.Sub(g.Log(g.Mul(_scaled_tail(g, z), 0.5)), g.Mul(z, z))
    return g.Where(g.Less(x, 0), lower, formulas.log1p(g, g.Neg(g.Exp(lower))))


def _inverse_erf(g: OnnxBuilder, sign: Value, log_rest: Value) -> Value:
    """erfinv(x), from its sign and log(1 - x²)."""
    w = g.Sqrt(g.Neg(log_rest))
    return g.Mul(g.Mul(fitted(g, _erfinv_curve, g.Min(w, 26), 3, 26), w), g.Sign(sign))


def _erfinv(g: OnnxBuilder, x: Value) -> Value:
    return _inverse_erf(g, x, formulas.log1p(g, g.Neg(g.Mul(x, x))))


def _ndtri(g: OnnxBuilder, p: Value) -> Value:
    x = g.Sub(g.Mul(p, 2), 1)
    middle, tails = formulas.log1p(g, g.Neg(g.Mul(x, x))), g.Log(g.Mul(g.Mul(p, 4), g.Sub(1, p)))
    return g.Mul(_inverse_erf(g, x, g.Where(g.Less(g.Abs(x), 0.5), middle, tails)), math.sqrt(2))


def _i0e(g: OnnxBuilder, x: Value) -> Value:
    z = g.Abs(x)
    return g.Div(fitted(g, _i0_curve, z, 6), g.Sqrt(g.Add(z, 1)))


def _i1e(g: OnnxBuilder, x: Value) -> Value:
    z = g.Abs(x)
    value = g.Div(g.Mul(fitted(g, _i1_curve, z, 6), x), g.Pow(g.Add(z, 1), 1.5))
    return g.Where(g.Equal(z, math.inf), 0, value)


def _unscaled(scaled: Callable[[OnnxBuilder, Value], Value], g: OnnxBuilder, x: Value) -> Value:
    return g.Mul(scaled(g, x), g.Exp(g.Abs(x)))


def _steps(g: OnnxBuilder, z: Value) -> Value:
    """z, z + 1, and so on up to the shift, along a new last axis."""
    return g.Add(g.unsqueeze(z, -1), list(range(_SHIFT)))


def _turn(g: OnnxBuilder, x: Value) -> Value:
    """pi·x, less whole half turns, so that its sine is exactly 0 at the poles."""
    return g.Mul(g.Sub(x, g.Round(x)), math.pi)


def _lgamma(g: OnnxBuilder, x: Value) -> Value:
    mirrored = g.Less(x, 0)
    z = g.Where(mirrored, g.Sub(1, x), x)
    far = g.Add(z, _SHIFT)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = g.Div(formulas.polynomial(g, g.Reciprocal(g.Mul(far, far)), terms[::-1]), far)
    stirling = g.Add(g.Sub(g.Mul(g.Sub(far, 0.5), g.Log(far)), far), g.Add(series, math.log(2 * math.pi) / 2))
    value = g.Sub(stirling, g.reduce("ReduceSum", g.Log(_steps(g, z)), [-1]))
    reflected = g.Sub(g.Log(g.Div(math.pi, g.Abs(g.Sin(_turn(g, x))))), value)
    return g.Where(formulas.is_infinite(g, x), math.inf, g.Where(mirrored, reflected, value))


def _digamma(g: OnnxBuilder, x: Value) -> Value:
    mirrored = g.Less(x, 0)
    z = g.Where(mirrored, g.Sub(1, x), x)
    far = g.Add(z, _SHIFT)
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    series = g.Add(formulas.polynomial(g, g.Reciprocal(g.Mul(far, far)), terms[::-1]), g.Div(0.5, far))
    value = g.Sub(g.Sub(g.Log(far), series), g.reduce("ReduceSum", g.Reciprocal(_steps(g, z)), [-1]))
    turn = _turn(g, x)
    reflected = g.Where(g.Equal(turn, 0), math.nan, g.Sub(value, g.Div(g.Mul(g.Cos(turn), math.pi), g.Sin(turn))))
    return g.Where(g.Equal(x, 0), g.Div(-1, x), g.Where(mirrored, reflected, value))


_FUNCTIONS: dict[str, tuple[Callable[[OnnxBuilder, Value], Value], str]] = {
    "erfc": (_erfc, "1 - erf(x). That difference would be 0 in the tail, so the tail itself is computed."),
    "special_erfcx": (_erfcx, "exp(x²)·erfc(x), which stays in range where both factors leave it."),
    "special_log_ndtr": (_log_ndtr, "The logarithm of the chance that a standard normal is below x."),
    "erfinv": (_erfinv, "The inverse of erf, as a polynomial in the root of -log(1 - x²)."),
    "special_ndtri": (_ndtri, "The value below which a standard normal falls with chance x."),
    "special_i0e": (_i0e, "The modified Bessel function of order 0, scaled by exp(-|x|)."),
    "special_i1e": (_i1e, "The modified Bessel function of order 1, scaled by exp(-|x|)."),
    "i0 special_modified_bessel_i0": (partial(_unscaled, _i0e), "The modified Bessel function of order 0."),
    "special_i1 special_modified_bessel_i1": (partial(_unscaled, _i1e), "The modified Bessel function of order 1."),
    "lgamma": (_lgamma, "log|Γ(x)|: Stirling's series at x + 10, stepped back down, and mirrored for negative x."),
    "digamma": (_digamma, "The slope of `lgamma`: its series at x + 10, stepped back down."),
}


def register(names: list[str], formula: Callable[[OnnxBuilder, Value], Value], doc: str) -> None:
    """Make a formula the rule of some ops."""

    def special(g: OnnxBuilder, x: Value) -> Value:
        return formula(g, g.cast(x, np.float64))

    ops = (f"aten.{name}.default" for name in names)
    rule(*ops, examples=[call(_EDGES)])(named(special, names[0].removeprefix("special_"), doc))


for _names, (_formula, _doc) in _FUNCTIONS.items():
    register(_names.split(), _formula, _doc)


def _hurwitz(g: OnnxBuilder, s: Value, q: Value) -> Value:
    """The sum of (q + k)^-s for q > 0: ten terms, and Euler and Maclaurin's estimate of the rest."""
    far = g.Add(q, _SHIFT)
    rest, rising = g.Add(g.Div(far, g.Sub(s, 1)), 0.5), g.Div(s, far)
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        rest = g.Add(rest, g.Mul(rising, bernoulli / math.factorial(2 * k)))
        rising = g.Div(g.Mul(rising, g.Mul(g.Add(s, 2 * k - 1), g.Add(s, 2 * k))), g.Mul(far, far))
    first = g.reduce("ReduceSum", g.Pow(_steps(g, q), g.unsqueeze(g.Neg(s), -1)), [-1])
    return g.Add(first, g.Mul(rest, g.Pow(far, g.Neg(s))))


@rule("aten.special_zeta.default", examples=[call(literal([[1], [0.5], [2], [3.5]]), literal([-2.5, -1, 0.3, 4]))])
def zeta(g: OnnxBuilder, s: Any, q: Any) -> Value:
    """The sum of (q + k)^-s over all k from 0. For negative q, the terms below zero are summed mirrored."""
    s, q = g.cast(s, np.float64), g.cast(q, np.float64)
    negative, part = g.Less(q, 0), g.Sub(q, g.Floor(q))
    above = _hurwitz(g, s, g.Where(negative, part, q))
    below = g.Mul(g.Sub(_hurwitz(g, s, g.Sub(1, part)), _hurwitz(g, s, g.Sub(1, q))), g.Pow(g.cast(-1, s.dtype), s))
    pole = g.And(g.at_least(0, q), g.Equal(part, 0))
    value = g.Where(pole, math.inf, g.Where(negative, g.Add(above, below), above))
    return g.Where(g.Equal(s, 1), math.inf, g.Where(g.Less(s, 1), math.nan, value))


@rule("aten.polygamma.default", examples=[call(order, literal([-2.3, 0.2, 1, 30])) for order in (1, 2)])
def polygamma(g: OnnxBuilder, order: int, x: Value) -> Value:
    """A derivative of `digamma`, which is a zeta function up to its sign and a factorial."""
    if order > 170:
        raise Unsupported(f"the factorial of {order} does not fit in float64")
    wide = g.cast(x, np.float64)
    if order == 0:
        return _digamma(g, wide)
    if order > 1:
        return g.Mul(zeta(g, order + 1, wide), float((-1) ** (order + 1) * math.factorial(order)))
    # torch rounds pi·x to the tensor's own precision, which decides the result near a pole.
    mirrored, sine = g.Less(wide, 0.5), g.Sin(g.cast(g.Mul(*working(g, x, math.pi)), np.float64))
    value = _hurwitz(g, g.cast(2, np.float64), g.Where(mirrored, g.Sub(1, wide), wide))
    return g.Where(mirrored, g.Sub(g.Div(math.pi**2, g.Mul(sine, sine)), value), value)


def _times_log(g: OnnxBuilder, x: Value, y: Value, logarithm: Value) -> Value:
    return g.Where(g.And(g.Equal(x, 0), g.Not(g.IsNaN(y))), 0, g.Mul(x, logarithm))


@rule(
    "aten.xlogy.Tensor",
    "aten.xlogy.Scalar_Self",
    "aten.xlogy.Scalar_Other",
    examples=[call(literal([0, 0, 2]), literal([0, math.nan, 3]))],
)
def xlogy(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x·log(y), and 0 where x is 0, as entropies need."""
    x, y = working(g, x, y)
    return _times_log(g, x, y, g.Log(y))


@rule("aten.special_xlog1py.default", examples=[call(literal([0, 2]), literal([-1, 1e-9]))])
def xlog1py(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x·log(1 + y), and 0 where x is 0."""
    x, y = working(g, x, y)
    return _times_log(g, x, y, formulas.log1p(g, y))


# name: the first-degree member as (a, b) in a·x + b, and the next member from x, k and the last two
_Recurrence = Callable[[OnnxBuilder, Value, Value, Value, Value], Value]


def _chebyshev(g: OnnxBuilder, x: Value, k: Value, last: Value, before: Value) -> Value:
    return g.Sub(g.Mul(g.Add(x, x), last), before)


_FAMILIES: dict[str, tuple[tuple[int, int], _Recurrence]] = {
    "chebyshev_polynomial_t": ((1, 0), _chebyshev),
    "chebyshev_polynomial_u": ((2, 0), _chebyshev),
    "chebyshev_polynomial_v": ((2, -1), _chebyshev),
    "chebyshev_polynomial_w": ((2, 1), _chebyshev),
    "hermite_polynomial_h": ((2, 0), lambda g, x, k, last, before: g.Mul(g.Sub(g.Mul(x, last), g.Mul(k, before)), 2)),
    "hermite_polynomial_he": ((1, 0), lambda g, x, k, last, before: g.Sub(g.Mul(x, last), g.Mul(k, before))),
    "laguerre_polynomial_l": (
        (-1, 1),
        lambda g, x, k, last, before: g.Div(
            g.Sub(g.Mul(g.Sub(g.Add(g.Add(k, k), 1), x), last), g.Mul(k, before)), g.Add(k, 1)
        ),
    ),
    "legendre_polynomial_p": (
        (1, 0),
        lambda g, x, k, last, before: g.Div(
            g.Sub(g.Mul(g.Mul(g.Add(g.Add(k, k), 1), x), last), g.Mul(k, before)), g.Add(k, 1)
        ),
    ),
}


def _family(name: str, shifted: bool, first: tuple[int, int], following: _Recurrence) -> None:
    def member(g: OnnxBuilder, x: Any, degree: Any) -> Value:
        x, degree = working(g, x, degree)
        x, degree = g.Sub(g.Add(x, x), 1) if shifted else x, g.cast(degree, np.int64)
        x = g.expand(x, g.sizes(degree))

        def step(i: Value, last: Value, before: Value) -> list[Value]:
            k = g.Add(i, 1)
            wanted = g.And(g.Less(k, degree), g.Not(g.IsNaN(last)))
            return [g.Where(wanted, following(g, x, g.cast(k, x.dtype), last, before), last), last]

        start = [g.Add(g.Mul(x, first[0]), first[1]), g.full_like(x, 1)]
        value = g.loop(g.reduce("ReduceMax", degree, None), start, step)[0]
        return g.Where(g.Greater(degree, 0), value, g.cast(g.Equal(degree, 0), x.dtype))

    name = "shifted_" * shifted + name
    doc = f"The {name.replace('_', ' ')} of a given degree, built up from the two before it. A negative degree gives 0."
    examples = [call(tensor(4, low=-1, high=1), literal([-1, 0, 1, 5]))]
    rule(f"aten.special_{name}.default", examples=examples)(named(member, name, doc))


for _name, (_first, _following) in _FAMILIES.items():
    for _shifted in (False, True) if _following is _chebyshev else (False,):
        _family(_name, _shifted, _first, _following)


@rule("aten.nextafter.default", examples=[call(_EDGES, literal(1.0)), call(literal([1, -1, 0, 2]), literal(-9.0))])
def nextafter(g: OnnxBuilder, x: Value, towards: Value) -> Value:
    """The neighbouring float. A step of just over half a unit is taken in float64, and rounding does the rest."""
    if g.result.dtype not in (np.float32, np.float16):
        raise Unsupported(f"ONNX has no wider float in which to step from one {g.result.dtype} to the next")
    limits = np.finfo(g.result.dtype)
    x, towards = (g.cast(g.cast(each, g.result.dtype), np.float64) for each in (x, towards))
    step = g.Max(g.Mul(g.Abs(x), float(limits.eps) * (0.5 + 2**-20)), float(limits.smallest_subnormal))
    moved = g.Add(x, g.Mul(step, g.Div(g.Sub(towards, x), g.Abs(g.Sub(towards, x)))))
    moved = g.Where(formulas.is_infinite(g, towards), g.Add(x, g.Mul(step, g.Sign(towards))), moved)
    moved = g.Where(
        formulas.is_infinite(g, x), g.Add(g.Mul(g.Sign(x), float(limits.max)), g.Mul(g.Sign(towards), 0)), moved
    )
    return g.Where(g.Equal(x, towards), towards, moved)
