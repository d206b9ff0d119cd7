"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import Sample, call, indices, literal, tensor
from convkit.routes.paddle_onnx.builder import Number, PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_X, _POSITIVE, _UNIT = tensor(2, 5), tensor(2, 5, low=1.1, high=4), tensor(2, 5, low=-0.9, high=0.9)
_SPECIAL = literal([1.5, np.inf, -np.inf, np.nan])

_SAME = {
    "abs": ("Abs", _X),
    "acos": ("Acos", _UNIT),
    "acosh": ("Acosh", _POSITIVE),
    "asin": ("Asin", _UNIT),
    "asinh": ("Asinh", _X),
    "atan": ("Atan", _X),
    "atanh": ("Atanh", _UNIT),
    "ceil": ("Ceil", _X),
    "cos": ("Cos", _X),
    "cosh": ("Cosh", _X),
    "erf": ("Erf", _X),
    "exp": ("Exp", _X),
    "floor": ("Floor", _X),
    "log": ("Log", _POSITIVE),
    "reciprocal": ("Reciprocal", _POSITIVE),
    "relu": ("Relu", _X),
    "sigmoid": ("Sigmoid", _X),
    "sign": ("Sign", _X),
    "sin": ("Sin", _X),
    "sinh": ("Sinh", _X),
    "softsign": ("Softsign", _X),
    "sqrt": ("Sqrt", _POSITIVE),
    "tan": ("Tan", _UNIT),
    "tanh": ("Tanh", _X),
}
_FORMULAS: dict[str, tuple[str, Callable[[PaddleBuilder, Value], Value], Sample]] = {
    "expm1": ("exp(x) − 1", lambda g, x: g.Sub(g.Exp(x), 1), _X),
    "log1p": ("log(1 + x)", lambda g, x: g.Log(g.Add(x, 1)), _POSITIVE),
    "log2": ("log(x) / log(2)", lambda g, x: g.Div(g.Log(x), math.log(2)), _POSITIVE),
    "log10": ("log(x) / log(10)", lambda g, x: g.Div(g.Log(x), math.log(10)), _POSITIVE),
    "logsigmoid": ("−softplus(−x)", lambda g, x: g.Neg(g.Softplus(g.Neg(x))), tensor(9, low=-120, high=120)),
    "rsqrt": ("1 / sqrt(x)", lambda g, x: g.Reciprocal(g.Sqrt(x)), _POSITIVE),
    "silu": ("x · sigmoid(x)", lambda g, x: g.Mul(x, g.Sigmoid(x)), _X),
    "square": ("x · x", lambda g, x: g.Mul(x, x), _X),
    "tanh_shrink": ("x − tanh(x)", lambda g, x: g.Sub(x, g.Tanh(x)), _X),
    "trunc": ("sign(x) · floor(|x|)", lambda g, x: g.Mul(g.Sign(x), g.Floor(g.Abs(x))), _X),
}


def _register(op: str, doc: str, formula: Callable[[PaddleBuilder, Value], Value], example: Sample) -> None:
    def unary(g: PaddleBuilder, x: Value) -> Value:
        if op in ("floor", "ceil", "trunc") and not is_float(x.dtype):
            return g.cast(x, g.result.dtype)
        return formula(g, g.cast(x, g.result.dtype))

    unary.__name__, unary.__doc__ = op, doc
    rule(op, examples=[call(example)])(unary)


def _single(target: str) -> Callable[[PaddleBuilder, Value], Value]:
    return lambda g, x: g.op(target, x)


for _op, (_target, _example) in _SAME.items():
    _register(_op, f"Apply {_op} to every element. ONNX's {_target} means the same.", _single(_target), _example)
for _op, (_text, _formula, _example) in _FORMULAS.items():
    _register(_op, f"ONNX has no {_op}, so each element is computed as {_text}.", _formula, _example)


@rule(
    "assign",
    "assign_out",
    "share_data",
    "print",
    examples=[call(_X), call(_X, _X).of("assign_out"), call(_X).of("share_data"), call(_X).of("print")],
)
def assign(g: PaddleBuilder, x: Value) -> Value:
    """Pass a value on. Paddle copies between variables; an ONNX value never changes, and prints nothing."""
    return x


@rule("cast", examples=[call(_X, dtype="int32"), call(_X, dtype="bool"), call(indices(4, below=9), dtype="float64")])
def cast(g: PaddleBuilder, x: Value, *, dtype: str) -> Value:
    """Change the dtype. Both round a float towards zero when it becomes an integer."""
    return g.cast(x, g.result.dtype)


@rule("round", examples=[call(literal([-2.5, -0.5, 0.5, 1.5, 2.5, 2.6])), call(_X, decimals=1)])
def round_(g: PaddleBuilder, x: Value, *, decimals: int = 0) -> Value:
    """Round to `decimals` places; a half goes to the even neighbour in both."""
    if decimals == 0:
        return g.Round(x) if is_float(x.dtype) else x
    wide = x if is_float(x.dtype) else g.cast(x, np.float64)
    there, back = (g.Mul, g.Div) if decimals > 0 else (g.Div, g.Mul)
    return g.cast(back(g.Round(there(wide, 10.0 ** abs(decimals))), 10.0 ** abs(decimals)), x.dtype)


@rule("isnan", examples=[call(_SPECIAL)])
def isnan(g: PaddleBuilder, x: Value) -> Value:
    """Which elements are NaN. No integer is."""
    return g.IsNaN(x) if is_float(x.dtype) else g.full_like(x, False, bool)


@rule("isinf", examples=[call(_SPECIAL)])
def isinf(g: PaddleBuilder, x: Value) -> Value:
    """Which elements are infinite, of either sign."""
    return g.IsInf(x) if is_float(x.dtype) else g.full_like(x, False, bool)


@rule("isfinite", examples=[call(_SPECIAL)])
def isfinite(g: PaddleBuilder, x: Value) -> Value:
    """Which elements are ordinary numbers: |x| < inf is false for both NaN and infinity."""
    return g.Less(g.Abs(x), np.inf) if is_float(x.dtype) else g.full_like(x, True, bool)


@rule(
    "dropout",
    examples=[call(_X, p=0.25, is_test=True), call(_X, p=0.25, is_test=True, mode="upscale_in_train")],
)
def dropout(g: PaddleBuilder, x: Value, *, p: Number, is_test: bool, mode: str) -> Value:
    """In inference nothing is dropped, but Paddle's default mode still multiplies by 1 − p.

    `upscale_in_train`, which `nn.Dropout` uses, did its scaling during training, as torch does.
    """
    if not is_test and p != 0:
        raise Unsupported("it was exported in training mode", hint="call layer.eval() before exporting")
    return x if mode == "upscale_in_train" else g.Mul(x, g.Sub(1, g.scalar(p, x.dtype)))
