"""Python arithmetic on sizes, and on other numbers that are known only at run time."""

from __future__ import annotations

from typing import Any

from convkit.core.examples import call, indices, tensor
from convkit.core.graph import Value, is_float
from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.routes.torch_onnx.promotion import as_result
from convkit.routes.torch_onnx.registry import rule


@rule("aten.sym_size.int", examples=[call(tensor(2, 3), 1)])
def size(g: OnnxBuilder, x: Value, axis: int) -> Int:
    """The length of an axis, read from the tensor at run time if it is dynamic."""
    return g.size(x, axis)


@rule("aten.item.default", "aten._local_scalar_dense.default", examples=[call(indices(1, below=5))])
def item(g: OnnxBuilder, x: Value) -> Value:
    """A one-element tensor as a Python number, which is a 0-d tensor in ONNX."""
    return g.cast(g.reshape(x, []) if x.rank else x, g.result.dtype)


_OPERATORS = {
    "operator.add": ("Add", "The sum of two numbers."),
    "operator.sub": ("Sub", "The difference of two numbers."),
    "operator.mul": ("Mul", "The product of two numbers."),
    "operator.truediv": ("Div", "The quotient of two numbers, as a float."),
    "operator.pow": ("Pow", "One number to the power of another."),
    "torch.sym_max": ("Max", "The larger of two numbers."),
    "torch.sym_min": ("Min", "The smaller of two numbers."),
}


def _operator(name: str, op: str, meaning: str) -> None:
    def operator(g: OnnxBuilder, a: Any, b: Any) -> Value:
        return g.op(op, *as_result(g, a, b))

    operator.__name__, operator.__doc__ = name.rpartition(".")[2], meaning
    rule(name, examples=[call(7.0, 2.0) if op == "Pow" else call(7, 2)])(operator)


for _name, _row in _OPERATORS.items():
    _operator(_name, *_row)


@rule("operator.neg", examples=[call(7)])
def negative(g: OnnxBuilder, a: Any) -> Value:
    """The negative of a number."""
    return g.Neg(*as_result(g, a))


@rule("operator.floordiv", examples=[call(7, 2), call(-7, 2)])
def floor_divide(g: OnnxBuilder, a: Any, b: Any) -> Value:
    """a // b. Python rounds down and ONNX's Div towards zero, so the remainder is taken off first."""
    a, b = as_result(g, a, b)
    return g.Floor(g.Div(a, b)) if is_float(a.dtype) else g.Div(g.Sub(a, g.Mod(a, b)), b)


@rule("operator.mod", examples=[call(7, 2), call(-7, 2)])
def modulo(g: OnnxBuilder, a: Any, b: Any) -> Value:
    """a % b, with the sign of b."""
    a, b = as_result(g, a, b)
    return g.Sub(a, g.Mul(g.Floor(g.Div(a, b)), b)) if is_float(a.dtype) else g.Mod(a, b)


@rule("torch.sym_float", "torch.sym_int", "math.trunc", examples=[call(7), call(-2.5).of("math.trunc")])
def number_cast(g: OnnxBuilder, a: Any) -> Value:
    """float(a), or int(a), which rounds towards zero as Cast does."""
    return g.cast(a, g.result.dtype)
