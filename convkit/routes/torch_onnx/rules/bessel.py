"""Bessel functions, each as two fitted polynomials in float64: one near 0, and one for how it swings or decays."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value
from convkit.routes.torch_onnx.rules.special import Curve, fitted, register

_NEAR = 4.0


def _own(name: str, order: int, x: Tensor) -> Tensor:
    return getattr(torch.special, f"{name}{order}")(x)


def _swing(order: int, quarter: int, z: Tensor) -> Tensor:
    """The slowly changing factor of the cosine, or with `quarter` of the sine, in J."""
    x = z + _NEAR
    phase = x - (order / 2 + 0.25 - quarter / 2) * math.pi
    return (_own("bessel_j", order, x) * phase.cos() + _own("bessel_y", order, x) * phase.sin()) * x.sqrt()


def _smooth_y(order: int, x: Tensor) -> Tensor:
    return (_own("bessel_y", order, x) - 2 / math.pi * x.log() * _own("bessel_j", order, x)) * x**order


def _smooth_k(order: int, x: Tensor) -> Tensor:
    first = _own("modified_bessel_i", order, x)
    return (_own("modified_bessel_k", order, x) + (-1) ** order * x.log() * first) * x**order


def _decay(order: int, z: Tensor) -> Tensor:
    return _own("scaled_modified_bessel_k", order, z + _NEAR) * (z + _NEAR).sqrt()


@cache
def _curve(function: Any, *settings: Any) -> Curve:
    """One object for each curve, by which its coefficients are kept."""
    return partial(function, *settings)


def _near(g: OnnxBuilder, x: Value, function: Any, *settings: Any) -> Value:
    return fitted(g, _curve(function, *settings), g.Min(x, _NEAR), 40, _NEAR)


def _far(g: OnnxBuilder, x: Value, function: Any, *settings: Any) -> Value:
    return g.Div(fitted(g, _curve(function, *settings), g.Sub(g.Max(x, _NEAR), _NEAR), _NEAR), g.Sqrt(x))


def _waves(g: OnnxBuilder, x: Value, order: int, lag: float) -> Value:
    phase = g.Sub(x, (order / 2 + 0.25 + lag) * math.pi)
    parts = (g.Mul(_far(g, x, _swing, order, q), g.Sin(g.Add(phase, (1 + q) * math.pi / 2))) for q in (0, 1))
    return g.Add(*parts)


def _j(order: int, g: OnnxBuilder, x: Value) -> Value:
    z = g.Abs(x)
    value = g.Where(g.Less(z, _NEAR), _near(g, z, _own, "bessel_j", order), _waves(g, z, order, 0))
    return g.Mul(value, g.Sign(x)) if order else value


def _with_pole(g: OnnxBuilder, x: Value, order: int, smooth: Any, first: str, factor: float) -> Value:
    """A function of the second kind near 0: a logarithm times that of the first, and a pole of its order."""
    rest = _near(g, x, smooth, order)
    logarithm = g.Mul(g.Mul(g.Log(x), _near(g, x, _own, first, order)), factor)
    return g.Add(g.Where(g.Equal(x, 0), 0, logarithm), g.Div(rest, x)) if order else g.Add(logarithm, rest)


def _y(order: int, g: OnnxBuilder, x: Value) -> Value:
    return g.Where(
        g.Less(x, _NEAR), _with_pole(g, x, order, _smooth_y, "bessel_j", 2 / math.pi), _waves(g, x, order, 0.5)
    )


def _scaled_k(order: int, g: OnnxBuilder, x: Value) -> Value:
    near = _with_pole(g, x, order, _smooth_k, "modified_bessel_i", -((-1) ** order))
    return g.Where(g.Less(x, _NEAR), g.Mul(near, g.Exp(x)), _far(g, x, _decay, order))


def _k(order: int, g: OnnxBuilder, x: Value) -> Value:
    return g.Mul(_scaled_k(order, g, x), g.Exp(g.Neg(x)))


def _spherical(g: OnnxBuilder, x: Value) -> Value:
    return g.Where(g.Equal(x, 0), 1, g.Where(g.Equal(g.Abs(x), math.inf), 0, g.Div(g.Sin(x), x)))


register(["special_spherical_bessel_j0"], _spherical, "sin(x) / x, which is 1 at 0.")
for _order in (0, 1):
    for _name, _formula, _kind in (
        ("bessel_j", _j, "Bessel function of the first kind"),
        ("bessel_y", _y, "Bessel function of the second kind"),
        ("modified_bessel_k", _k, "modified Bessel function of the second kind"),
        ("scaled_modified_bessel_k", _scaled_k, "modified Bessel function of the second kind, times exp(x),"),
    ):
        register([f"special_{_name}{_order}"], partial(_formula, _order), f"The {_kind} of order {_order}.")
