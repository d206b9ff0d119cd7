"""Arithmetic on broadcast operands."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.promotion import as_result, widened, working
from convkit.routes.torch_onnx.rules import formulas, rule
from convkit.routes.torch_onnx.rules.formulas import scaled

_A, _B = tensor(2, 3), tensor(3)
_SIGNED = [call(literal([7, -7, 7, -7, 0], kind), literal([2, 2, -2, -2, 3], kind)) for kind in ("float32", "int64")]
_AXES = call(literal([[-1], [-0.0], [0.0], [1], [math.inf]]), literal([-math.inf, -1, -0.0, 0.0, 1, math.inf]))
_HOLES = call(literal([1, math.nan, math.nan, 4]), literal([2, 3, math.nan, math.nan]))


def _factors(g: OnnxBuilder, *operands: Any) -> list[Value]:
    """torch keeps a Python factor in float32, which matters if half precision cannot hold it."""
    lost = any(isinstance(x, (int, float)) and x and not 1e-4 < abs(x) < 65504 for x in operands)
    scalar = any(isinstance(x, Value) and not x.dims and x.dtype != g.result.dtype for x in operands)
    return working(g, *operands) if lost or scalar else as_result(g, *operands)


def _divisor(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """onnxruntime stops at an integer 0 even if x is empty, as in `x % x.shape[0]`. Broadcast, y is empty too."""
    vanishes = x.dims != y.dims and any(not isinstance(dim, int) for dim in x.shape)
    return g.expand(y, g.Shape(x)) if vanishes and y.const is None and not is_float(y.dtype) else y


def _terms(g: OnnxBuilder, x: Any, y: Any, alpha: Any) -> tuple[Value, Value]:
    x, y = as_result(g, x, y)
    return (x, y) if alpha == 1 else (widened(g, x), scaled(g, widened(g, y), g.cast(alpha, y.dtype)))


@rule(
    "aten.add.Tensor", "aten.add.Scalar", examples=[call(_A, _B), call(_A, _B, alpha=2), call(indices(3, below=5), 0.5)]
)
def add(g: OnnxBuilder, x: Value, y: Any, alpha: Any = 1) -> Value:
    """x + alpha·y. torch promotes mixed dtypes by itself; ONNX needs a Cast."""
    return g.Add(*_terms(g, x, y, alpha))


@rule("aten.sub.Tensor", "aten.sub.Scalar", examples=[call(_A, _B), call(_A, _B, alpha=2)])
def sub(g: OnnxBuilder, x: Value, y: Any, alpha: Any = 1) -> Value:
    """x - alpha·y."""
    return g.Sub(*_terms(g, x, y, alpha))


@rule("aten.rsub.Scalar", "aten.rsub.Tensor", examples=[call(_A, 1.0), call(_A, 1.0, 2)])
def rsub(g: OnnxBuilder, x: Value, y: Any, alpha: Any = 1) -> Value:
    """y - alpha·x, which is what Python calls for `1 - x`."""
    return g.Sub(*_terms(g, y, x, alpha))


@rule("aten.mul.Tensor", "aten.mul.Scalar", examples=[call(_A, _B), call(tensor(3, dtype="bool"), 2.5)])
def mul(g: OnnxBuilder, x: Value, y: Any) -> Value:
    """The product, element by element."""
    return g.Mul(*_factors(g, x, y))


@rule(
    "aten.div.Tensor",
    "aten.div.Scalar",
    "aten.div.Tensor_mode",
    "aten.div.Scalar_mode",
    "aten.true_divide.Tensor",
    examples=[
        call(_A, tensor(3, low=1)),
        call(indices(4, below=9), 2),
        *(call(*pair.args, rounding_mode="trunc").of("aten.div.Tensor_mode") for pair in _SIGNED),
    ],
)
def div(g: OnnxBuilder, x: Value, y: Any, *, rounding_mode: str | None = None) -> Value:
    """Division. Unless a rounding is named, integers give floats in torch; ONNX's Div would truncate them."""
    if rounding_mode == "floor":
        return floor_divide(g, x, y)
    x, y = _factors(g, x, y)
    if isinstance(x, Value) and isinstance(y, Value) and set(x.shape) == {1}:
        y = g.unsqueeze(y, [*range(x.rank - y.rank)])  # onnxruntime makes z / y of 1 / y * z, whatever axes the 1 has
    quotient = g.Div(x, _divisor(g, x, y))
    if rounding_mode is None or not is_float(quotient.dtype):
        return quotient
    return formulas.truncated(g, g.cast(quotient, g.result.dtype))


def _lags(g: OnnxBuilder, rest: Value, y: Value) -> Value:
    """Where C's remainder has the other sign than the divisor, so that Python's differs."""
    return g.And(g.Not(g.Equal(rest, 0)), g.Xor(g.Less(y, 0), g.Less(rest, 0)))


@rule(
    "aten.floor_divide.default",
    "aten.floor_divide.Scalar",
    "operator.floordiv",
    examples=[*_SIGNED, call(literal([1.0]), literal([0.1])), call(-7, 2).of("operator.floordiv")],
)
def floor_divide(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x // y, rounded down. ONNX's Div rounds integers towards zero, so the remainder is taken off first.

    For floats, floor(x / y) is not enough either: 1 / 0.1 rounds up to 10, and 1 // 0.1 is 9.
    """
    x, y = working(g, x, y)
    if not is_float(x.dtype):
        y = _divisor(g, x, y)
        return g.Div(g.Sub(x, g.Mod(x, y)), y)
    rest = g.Mod(x, y, fmod=1)
    whole = g.Sub(g.Round(g.Div(g.Sub(x, rest), y)), g.cast(_lags(g, rest, y), x.dtype))
    return g.Where(g.Equal(y, 0), g.Div(x, y), whole)


@rule(
    "aten.remainder.Tensor",
    "aten.remainder.Scalar",
    "aten.remainder.Scalar_Tensor",
    "operator.mod",
    examples=[*_SIGNED, call(-7, 2).of("operator.mod")],
)
def remainder(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """x % y, with the sign of y. For floats ONNX has only C's fmod, whose sign is that of x."""
    x, y = as_result(g, x, y)
    if not is_float(x.dtype):
        return g.Mod(x, _divisor(g, x, y))
    rest = g.Mod(x, y, fmod=1)
    return g.Where(_lags(g, rest, y), g.Add(rest, y), rest)


@rule("aten.fmod.Tensor", "aten.fmod.Scalar", examples=_SIGNED)
def fmod(g: OnnxBuilder, x: Value, y: Any) -> Value:
    """The remainder with the sign of x, as in C."""
    x, y = as_result(g, x, y)
    return g.Mod(x, y, fmod=1) if is_float(x.dtype) else g.Sub(x, g.Mul(g.Div(x, _divisor(g, x, y)), y))


@rule(
    "aten.pow.Tensor_Scalar",
    "aten.pow.Tensor_Tensor",
    "aten.pow.Scalar",
    "operator.pow",
    examples=[
        call(_A, 2),
        call(10000, _B).of("aten.pow.Scalar"),
        call(literal([3, 2, -1, 1], "int64"), literal([39, -1, -3, -2], "int64")).of("aten.pow.Tensor_Tensor"),
        call(7.0, 2.0).of("operator.pow"),
    ],
)
def power(g: OnnxBuilder, x: Any, exponent: Any) -> Value:
    """x to a power. onnxruntime's Pow rounds large integers, so these are squared and multiplied."""
    if is_float(g.result.dtype):
        if exponent in (0.5, -0.5):  # torch takes the root, which differs from pow at -inf
            root = g.Sqrt(*working(g, x))
            return root if exponent > 0 else g.Reciprocal(root)
        return g.Pow(*working(g, x, exponent))
    base = g.cast(g.cast(x, g.result.dtype), np.int64)
    if isinstance(exponent, int):
        product = g.full_like(base, 1)
        for bit in f"{exponent:b}":
            product = g.Mul(product, product)
            product = g.Mul(product, base) if bit == "1" else product
        return g.cast(product, g.result.dtype)
    exponent = g.cast(exponent, np.int64)
    both = g.Add(base, exponent)

    def step(_: Value, product: Value, square: Value, left: Value) -> list[Value]:
        return [
            g.Where(g.Equal(g.Mod(left, 2), 1), g.Mul(product, square), product),
            g.Mul(square, square),
            g.Div(left, 2),
        ]

    def going(product: Value, square: Value, left: Value) -> Value:
        return formulas.any_of(g, g.Greater(left, 0), None)

    product = g.loop(None, [g.full_like(both, 1), base, g.Abs(exponent)], step, going)[0]
    fraction = g.And(g.Less(exponent, 0), g.Not(g.Equal(g.Abs(base), 1)))
    return g.cast(g.Where(fraction, 0, product), g.result.dtype)


@rule("aten.minimum.default", "aten.min.other", "torch.sym_min", examples=[call(_A, _B), _HOLES])
def minimum(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """The smaller of two, element by element; NaN if either is."""
    return (g.Min if is_float(g.result.dtype) else g.least)(*as_result(g, x, y))


@rule("aten.maximum.default", "aten.max.other", "torch.sym_max", examples=[call(_A, _B), _HOLES])
def maximum(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """The larger of two, element by element; NaN if either is."""
    return (g.Max if is_float(g.result.dtype) else g.most)(*as_result(g, x, y))


@rule("aten.fmin.default", examples=[_HOLES])
def fmin(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """The smaller of two, passing over NaN."""
    x, y = as_result(g, x, y)
    return g.Where(g.Or(g.Less(x, y), formulas.is_nan(g, y)), x, y)


@rule("aten.fmax.default", examples=[_HOLES])
def fmax(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """The larger of two, passing over NaN."""
    x, y = as_result(g, x, y)
    return g.Where(g.Or(g.Greater(x, y), formulas.is_nan(g, y)), x, y)


@rule("aten.atan2.default", examples=[call(_A, _B), _AXES])
def atan2(g: OnnxBuilder, y: Value, x: Value) -> Value:
    """The angle of the point (x, y).

    atan(y / x) is NaN at the origin and loses the quadrant. So the angle is taken in the first
    quadrant and mirrored by the two signs, those of -0 included.
    """
    y, x = working(g, y, x)
    rise, run = g.Abs(y), g.Abs(x)
    angle = g.Atan(g.Where(g.Equal(rise, run), g.Sign(rise), g.Div(rise, run)))
    return formulas.with_sign(g, g.Where(formulas.is_negative(g, x), g.Sub(math.pi, angle), angle), y)


@rule("aten.hypot.default", examples=[call(_A, _B), _AXES, call(literal([3e30]), literal([4e30]))])
def hypot(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """The root of x² + y². The longer side is factored out, so that the squares cannot overflow."""
    x, y = (g.Abs(side) for side in working(g, x, y))
    long, short = g.Max(x, y), g.Min(x, y)
    ratio = g.Where(g.Equal(long, 0), 0, g.Div(short, long))
    length = g.Mul(long, g.Sqrt(g.Add(g.Mul(ratio, ratio), 1)))
    return g.Where(g.Or(g.Equal(x, math.inf), g.Equal(y, math.inf)), math.inf, length)


@rule("aten.copysign.Tensor", "aten.copysign.Scalar", examples=[_AXES])
def copysign(g: OnnxBuilder, x: Value, y: Any) -> Value:
    """The magnitude of x with the sign of y."""
    x, y = working(g, x, y)
    return formulas.with_sign(g, g.Abs(x), y)


@rule("aten.logaddexp.default", examples=[call(_A, _B), _AXES])
def logaddexp(g: OnnxBuilder, x: Value, y: Value) -> Value:
    """log(exp(x) + exp(y)), with the larger factored out so that nothing overflows."""
    return formulas.log_add_exp(g, *working(g, x, y))


@rule("aten.ldexp.Tensor", examples=[call(_A, indices(3, low=-3, below=4))])
def ldexp(g: OnnxBuilder, x: Value, exponent: Value) -> Value:
    """x times 2 to a power."""
    x, two, exponent = working(g, x, 2, exponent)
    return g.Mul(x, g.Pow(two, exponent))


@rule("aten.frexp.Tensor", examples=[call(literal([0, 0.5, -8, 1e-30, 3e38, math.inf]))])
def frexp(g: OnnxBuilder, x: Value) -> list[Value]:
    """x as a mantissa in [0.5, 1) and a power of 2. The logarithm may be off by one, so it is checked."""
    x, two = g.cast(x, np.float64), g.cast(2, np.float64)
    plain = g.And(g.Greater(g.Abs(x), 0), g.Less(g.Abs(x), math.inf))
    guess = g.Where(plain, g.Min(g.Round(g.Div(g.Log(g.Abs(x)), math.log(2))), 1023), 0)
    rough = g.Div(x, g.Pow(two, guess))
    over = g.cast(g.And(plain, g.at_least(g.Abs(rough), 1)), np.float64)
    return [g.Div(rough, g.Add(over, 1)), g.cast(g.Add(guess, over), np.int32)]


@rule("aten.lerp.Scalar", "aten.lerp.Tensor", examples=[call(_A, _B, 0.3), call(_A, _B, _A).of("aten.lerp.Tensor")])
def lerp(g: OnnxBuilder, start: Value, end: Value, weight: Any) -> Value:
    """start + weight·(end - start), measured from the nearer end so that both ends are exact."""
    start, end, weight = working(g, start, end, weight)
    near = g.Less(g.Abs(weight), 0.5)
    return g.Add(g.Where(near, start, end), g.Mul(g.Where(near, weight, g.Sub(weight, 1)), g.Sub(end, start)))
