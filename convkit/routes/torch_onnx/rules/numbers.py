"""Python arithmetic on sizes, and on other numbers that are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, indices, tensor
from convkit.routes.torch_onnx.promotion import as_result
from convkit.routes.torch_onnx.rules import named, rule


@rule("aten.sym_size.int", examples=[call(tensor(2, 3), 1)])
def size(g: OnnxBuilder, x: Value, axis: int) -> Int:
    """The length of an axis, read from the tensor at run time if it is dynamic."""
    return g.size(x, axis)


@rule("aten.sym_numel.default", examples=[call(tensor(2, 3))])
def numel(g: OnnxBuilder, x: Value) -> Int:
    """The number of elements."""
    return g.mul(*g.sizes(x))


@rule("aten.item.default", "aten._local_scalar_dense.default", examples=[call(indices(1, below=5))])
def item(g: OnnxBuilder, x: Value) -> Value:
    """A one-element tensor as a Python number, which is a 0-d tensor in ONNX."""
    return g.cast(g.reshape(x, []) if x.rank else x, g.result.dtype)


_BINARY = {
    "operator.add": ("Add", "The sum of two numbers."),
    "operator.sub": ("Sub", "The difference of two numbers."),
    "operator.mul": ("Mul", "The product of two numbers."),
    "operator.truediv": ("Div", "The quotient of two numbers, as a float."),
}
_UNARY = {
    "operator.neg": ("Neg", "The negative of a number.", 7),
    "operator.pos": ("Identity", "The number itself.", 7),
    "operator.abs": ("Abs", "The magnitude of a number.", -7),
    "torch.sym_not": ("Not", "The opposite of a truth value.", True),
    "torch._sym_sqrt": ("Sqrt", "The square root of a number.", 7.0),
}
_ROUNDINGS = {
    "math.floor": ("Floor", "A number rounded down."),
    "math.ceil": ("Ceil", "A number rounded up."),
    "builtins.round": ("Round", "The nearest whole number; a half goes to the even neighbour."),
}


def _binary(name: str, op: str, meaning: str) -> None:
    def binary(g: OnnxBuilder, a: Any, b: Any) -> Value:
        return g.op(op, *as_result(g, a, b))

    rule(name, examples=[call(7, 2)])(named(binary, name.rpartition(".")[2], meaning))


def _unary(name: str, op: str, meaning: str, example: Any) -> None:
    def unary(g: OnnxBuilder, a: Any) -> Value:
        return g.op(op, *as_result(g, a))

    rule(name, examples=[call(example)])(named(unary, name.rpartition(".")[2], meaning))


def _rounding(name: str, op: str, meaning: str) -> None:
    def rounding(g: OnnxBuilder, a: Value) -> Value:
        return g.cast(g.op(op, a) if is_float(a.dtype) else a, g.result.dtype)

    rule(name, examples=[call(-2.5)])(named(rounding, name.rpartition(".")[2], meaning))


for _name, _row in _BINARY.items():
    _binary(_name, *_row)
for _name, _entry in _UNARY.items():
    _unary(_name, *_entry)
for _name, _row in _ROUNDINGS.items():
    _rounding(_name, *_row)


@rule("torch.sym_float", "torch.sym_int", "math.trunc", examples=[call(7), call(-2.5).of("math.trunc")])
def number_cast(g: OnnxBuilder, a: Any) -> Value:
    """float(a), or int(a), which rounds towards zero as Cast does."""
    return g.cast(a, g.result.dtype)


@rule("torch.sym_sum", examples=[call([7, 2, 3])])
def total(g: OnnxBuilder, terms: Sequence[Any]) -> Value:
    """The sum of several numbers."""
    return reduce(g.Add, as_result(g, *terms))


@rule("torch.sym_ite", examples=[call(True, 7, 2)])
def choice(g: OnnxBuilder, condition: Any, a: Any, b: Any) -> Value:
    """`a if condition else b`."""
    return g.Where(g.cast(condition, np.bool_), *as_result(g, a, b))
