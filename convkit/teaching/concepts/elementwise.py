"""Concepts that work on one element at a time."""

from __future__ import annotations

import numpy as np

from convkit.mapping.examples import Sample, literal
from convkit.teaching.concepts.concept import Concept, concept

_X = literal([[-4, -1, 0], [1, 2, 5]])
_POSITIVE = literal([[1, 2, 4], [9, 16, 25]])
_FRACTIONS = literal([[-1.7, -1.2, -0.4], [0.4, 1.2, 1.7]])
_UNIT = literal([-1, -0.5, 0, 0.5, 1])
_SPECIAL = literal([1, np.inf, -np.inf, np.nan])
_NUMBERS = {"a": literal([[1, 2, 3], [4, 5, 6]]), "b": literal([2, 2, 4])}
_FLAGS = {"a": literal([0, 0, 1, 1], "bool"), "b": literal([0, 1, 0, 1], "bool")}


def _unary(names: str, summary: str, name: str, onnx: str, x: Sample = _X, also: str = "") -> Concept:
    return concept(
        names, summary, {"x": x}, also, torch=f"{name}(x)", aten=name, paddle=name, paddle_op=name, onnx=onnx
    )


def _binary(names: str, summary: str, ops: str, also: str = "", given: dict[str, Sample] = _NUMBERS) -> Concept:
    """`ops` names the op in ATen, Paddle and ONNX."""
    aten, paddle, onnx = ops.split()
    torch = f"{aten.partition('.')[0]}(a, b)"
    return concept(
        names, summary, dict(given), also, torch=torch, aten=aten, paddle=paddle, paddle_op=paddle, onnx=onnx
    )


def _activation(names: str, summary: str, call: str, onnx: str, paddle_op: str = "", **arguments: object) -> Concept:
    name = call.partition("(")[0]
    layers = rf"(torch|paddle)\.(nn\.|nn\.functional\.|Tensor\.)?(?i:{name.replace('_', '_?')})_?"
    ways = {"torch": f"F.{call}", "aten": name, "paddle": f"F.{name}", "paddle_op": paddle_op or name, "onnx": onnx}
    return concept(names, summary, {"x": _X, **arguments}, layers, **ways)


CONCEPTS = [
    _activation("relu, rectifier, rectified linear unit", "Negative numbers become 0.", "relu(x)", "Relu"),
    _activation("sigmoid, logistic", "1 / (1 + exp(-x)), which lies between 0 and 1.", "sigmoid(x)", "Sigmoid"),
    _activation("relu6", "Clip to the range 0 to 6.", "relu6(x)", "Clip(x, min=0.0, max=6.0)", x=literal([-1, 3, 7])),
    _activation(
        "leaky relu",
        "Negative numbers are multiplied by a slope.",
        "leaky_relu(x, slope)",
        "LeakyRelu(x, alpha=float(slope))",
        "leaky_relu(x, negative_slope=slope)",
        slope=0.5,
    ),
    _activation(
        "elu",
        "Negative numbers become alpha · (exp(x) - 1).",
        "elu(x, alpha)",
        "Elu(x, alpha=float(alpha))",
        "elu(x, alpha=alpha)",
        alpha=1.0,
    ),
    _activation("selu", "An elu with fixed factors that keep the mean and the variance.", "selu(x)", "Selu"),
    _activation(
        "prelu, parametric relu",
        "A leaky relu whose slope is a weight.",
        "prelu(x, slope)",
        "PRelu",
        "prelu(x, slope, mode='all')",
        slope=literal([0.5]),
    ),
    _activation("silu, swish", "x · sigmoid(x).", "silu(x)", ""),
    _activation("mish", "x · tanh(softplus(x)).", "mish(x)", "Mish"),
    _activation("softplus", "log(1 + exp(x)), a smooth relu.", "softplus(x)", "Softplus"),
    _activation("hard swish", "x times its hard sigmoid.", "hardswish(x)", "HardSwish"),
    _activation(
        "hard sigmoid",
        "x / 6 + 1 / 2, clipped to the range 0 to 1.",
        "hardsigmoid(x)",
        "HardSigmoid(x, alpha=0.16666667)",
        "hardsigmoid(x, slope=0.16666667)",
    ),
    concept(
        "gelu",
        "x times the chance that a normal variable is below x.",
        {"x": _X, "approximate": "none"},
        r"(torch|paddle)\.nn\.GELU",
        torch="F.gelu(x, approximate=approximate)",
        aten="gelu",
        paddle="F.gelu(x, approximate=tanh_form(approximate))",
        paddle_op="gelu(x, approximate=tanh_form(approximate))",
        onnx="Gelu",
    ),
    concept(
        "clamp, clip, clipping",
        "Numbers outside a range move to its nearer end.",
        {"x": _X, "low": -1.0, "high": 2.0},
        r"aten\.(clip|clamp_min|clamp_max|hardtanh)\.\w+ torch\.(Tensor\.)?clip_? paddle\.hardtanh",
        torch="clamp(x, low, high)",
        aten="clamp",
        paddle="clip",
        paddle_op="clip(x, min=low, max=high)",
        onnx="Clip(x, min=low, max=high)",
    ),
    _unary("tanh, hyperbolic tangent", "An S-shaped curve from -1 to 1.", "tanh", "Tanh", also=r"\w+\.nn\.Tanh"),
    _unary("absolute value, abs", "The size of a number, without its sign.", "abs", "Abs"),
    _unary("sign", "-1, 0 or 1.", "sign", "Sign"),
    _unary("exponential, exp", "e to the power of x.", "exp", "Exp"),
    _unary("logarithm, log, natural logarithm", "The logarithm to the base e.", "log", "Log", _POSITIVE),
    _unary("square root, sqrt", "The square root, which is NaN below 0.", "sqrt", "Sqrt", _POSITIVE),
    _unary("inverse square root, rsqrt", "1 / sqrt(x).", "rsqrt", "", _POSITIVE),
    _unary("reciprocal", "1 / x.", "reciprocal", "Reciprocal", _POSITIVE),
    _unary("sine, sin", "The sine of an angle in radians.", "sin", "Sin"),
    _unary("cosine, cos", "The cosine of an angle in radians.", "cos", "Cos"),
    _unary("tangent, tan", "The tangent of an angle in radians.", "tan", "Tan"),
    _unary("arcsine, asin", "The angle whose sine is x.", "asin", "Asin", _UNIT),
    _unary("arccosine, acos", "The angle whose cosine is x.", "acos", "Acos", _UNIT),
    _unary("arctangent, atan", "The angle whose tangent is x.", "atan", "Atan"),
    _unary("hyperbolic sine, sinh", "(exp(x) - exp(-x)) / 2.", "sinh", "Sinh"),
    _unary("hyperbolic cosine, cosh", "(exp(x) + exp(-x)) / 2.", "cosh", "Cosh"),
    _unary("inverse hyperbolic sine, asinh", "The number whose sinh is x.", "asinh", "Asinh"),
    _unary("inverse hyperbolic cosine, acosh", "The number whose cosh is x.", "acosh", "Acosh", _POSITIVE),
    _unary(
        "inverse hyperbolic tangent, atanh", "The number whose tanh is x.", "atanh", "Atanh", literal([-0.5, 0, 0.9])
    ),
    _unary("error function, erf", "The integral of a bell curve from 0 to x, scaled to reach 1.", "erf", "Erf", _UNIT),
    _unary("floor, round down", "The nearest whole number that is not above x.", "floor", "Floor", _FRACTIONS),
    _unary("ceiling, ceil, round up", "The nearest whole number that is not below x.", "ceil", "Ceil", _FRACTIONS),
    _unary("rounding, round", "The nearest whole number.", "round", "Round", _FRACTIONS),
    _unary("truncation, trunc", "Round towards 0.", "trunc", "", _FRACTIONS),
    _unary("is nan", "Which elements are not a number.", "isnan", "IsNaN", _SPECIAL),
    _unary("is infinite, is inf", "Which elements are infinite.", "isinf", "IsInf", _SPECIAL),
    _unary("logical not, not", "True becomes false, and false true.", "logical_not", "Not", _FLAGS["b"]),
    concept(
        "negation, negative, neg",
        "-x.",
        {"x": _X},
        torch="neg(x)",
        aten="neg",
        paddle="neg",
        paddle_op="scale(x, scale=-1.0)",
        onnx="Neg",
    ),
    _binary("addition, add, plus, broadcasting", "a + b, after stretching both to one shape.", "add.Tensor add Add"),
    _binary("subtraction, subtract, minus", "a - b.", "sub.Tensor subtract Sub", r"torch\.subtract"),
    _binary(
        "multiplication, multiply, times", "a · b, element by element.", "mul.Tensor multiply Mul", r"torch\.multiply"
    ),
    _binary("division, divide", "a / b.", "div.Tensor divide Div", r"torch\.(true_)?divide aten\.true_divide\.\w+"),
    _binary("maximum", "The larger of two tensors, element by element.", "maximum maximum Max"),
    _binary("minimum", "The smaller of two tensors, element by element.", "minimum minimum Min"),
    _binary("equality, equals, equal", "a == b, element by element.", "eq.Tensor equal Equal"),
    _binary("less than, less", "a < b.", "lt.Tensor less_than Less", r"torch\.less"),
    _binary("at most, less or equal", "a <= b.", "le.Tensor less_equal LessOrEqual", r"torch\.less_equal"),
    _binary("greater than, greater", "a > b.", "gt.Tensor greater_than Greater", r"torch\.greater"),
    _binary("at least, greater or equal", "a >= b.", "ge.Tensor greater_equal GreaterOrEqual", r"torch\.greater_equal"),
    _binary("logical and", "True where both are.", "logical_and logical_and And", given=_FLAGS),
    _binary("logical or", "True where either is.", "logical_or logical_or Or", given=_FLAGS),
    _binary("logical xor, exclusive or", "True where just one is.", "logical_xor logical_xor Xor", given=_FLAGS),
    concept(
        "power, exponentiation",
        "a to the power of b.",
        dict(_NUMBERS),
        torch="pow(a, b)",
        aten="pow.Tensor_Tensor",
        paddle="pow",
        paddle_op="elementwise_pow",
        onnx="Pow",
    ),
    _binary(
        "remainder, modulo, modulus",
        "What floor division leaves. It has the divisor's sign.",
        "remainder.Tensor remainder Mod",
        r"paddle\.mod",
        {"a": literal([7, -7, 7, -7], "int64"), "b": literal([3, 3, -3, -3], "int64")},
    ),
    concept(
        "floor division, integer division",
        "a / b, rounded down.",
        {"a": literal([7, -7], "int64"), "b": literal([2, 2], "int64")},
        torch="floor_divide(a, b)",
        aten="floor_divide",
        paddle="floor_divide",
        paddle_op="floor_divide",
    ),
    concept(
        "where, conditional selection",
        "Take from a where the condition holds, and from b elsewhere.",
        {"condition": literal([[1, 0, 1], [0, 0, 1]], "bool"), "a": _POSITIVE, "b": _X},
        torch="where(condition, a, b)",
        aten="where.self",
        paddle="where",
        paddle_op="where",
        onnx="Where",
    ),
    concept(
        "cast, type conversion, astype",
        "The same numbers in another dtype. A float becomes an integer by dropping its fraction.",
        {"x": _FRACTIONS, "dtype": np.dtype("int32")},
        r"aten\.(_to_copy|type_as)\.default onnx\.CastLike paddle\.Tensor\.astype",
        torch="Tensor.to(x, dtype)",
        aten="to.dtype",
        paddle="cast(x, dtype_name(dtype))",
        paddle_op="cast(x, dtype=dtype_name(dtype))",
        onnx="Cast(x, to=dtype_code(dtype))",
    ),
]
