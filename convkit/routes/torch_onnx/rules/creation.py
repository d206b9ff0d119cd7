"""Ops that make a tensor, or change only its dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import DType, Value
from convkit.mapping.examples import call, indices, tensor
from convkit.routes.torch_onnx.promotion import as_result, common_dtype
from convkit.routes.torch_onnx.rules import named, rule
from convkit.system.errors import Unsupported

_X = tensor(2, 3)


@rule(
    "aten.clone.default",
    "aten.contiguous.default",
    "aten.detach.default",
    "aten.detach_.default",
    "aten.alias.default",
    "aten.alias_copy.default",
    "aten.lift_fresh.default",
    "aten.resolve_conj.default",
    "aten.resolve_neg.default",
    "aten.lift_fresh_copy.default",
    examples=[call(_X)],
)
def same(g: OnnxBuilder, x: Value) -> Value:
    """The same values. Memory layout and gradients have no counterpart in ONNX."""
    return x


@rule(
    "aten.dropout.default",
    "aten.feature_dropout.default",
    "aten.alpha_dropout.default",
    "aten.feature_alpha_dropout.default",
    examples=[call(_X, 0.5, False)],
)
def dropout(g: OnnxBuilder, x: Value, p: float, train: bool) -> Value:
    """Nothing, at inference. Dropout that is on goes through torch's decomposition, which draws a mask."""
    if train and p == 1:
        return g.Mul(x, 0)
    if train and p > 0:
        raise Unsupported("dropout is on")
    return x


@rule(
    "aten.to.dtype",
    "aten.to.device",
    "aten.to.dtype_layout",
    "aten.to.other",
    "aten._to_copy.default",
    "aten.type_as.default",
    examples=[call(_X, np.dtype("int64")), call(_X, indices(1, below=2)).of("aten.type_as.default")],
)
def to(g: OnnxBuilder, x: Value, *destination: Any, dtype: DType | None = None, copy: bool = False) -> Value:
    """Change the dtype. Of all the ways to name a destination, only the result's dtype matters here."""
    return g.cast(x, g.result.dtype)


@rule("aten.copy.default", examples=[call(_X, indices(3, below=5))])
def copy(g: OnnxBuilder, x: Value, source: Any, non_blocking: bool = False) -> Value:
    """`source` in the shape and dtype of x: what `x.copy_(source)` leaves in x."""
    return g.full_like(x, source)


@rule("aten.full.default", examples=[call([2, 3], 1.5)])
def full(g: OnnxBuilder, size: Sequence[Int], fill: Any, *, dtype: DType | None = None) -> Value:
    """A tensor of one value."""
    return g.full(size, fill, g.result.dtype)


@rule("aten.full_like.default", "aten.fill.Scalar", "aten.fill.Tensor", examples=[call(_X, 1.5)])
def full_like(g: OnnxBuilder, x: Value, fill: Any, *, dtype: DType | None = None) -> Value:
    """A tensor of one value, in the shape of x."""
    return g.full_like(x, fill, g.result.dtype)


def _filled(name: str, fill: int, what: str) -> None:
    def sized(g: OnnxBuilder, size: Sequence[Int], *, dtype: DType | None = None) -> Value:
        return g.full(size, fill, g.result.dtype)

    def like(g: OnnxBuilder, x: Value, *, dtype: DType | None = None) -> Value:
        return g.full_like(x, fill, g.result.dtype)

    def new(g: OnnxBuilder, x: Value, size: Sequence[Int], *, dtype: DType | None = None) -> Value:
        return g.full(size, fill, g.result.dtype)

    shape = [0, 3] if name == "empty" else [2, 3]  # uninitialised memory cannot be compared
    for function, op, example, how in (
        (sized, name, call(shape), "of a given shape"),
        (like, f"{name}_like", call(tensor(*shape)), "in the shape of x"),
        (new, f"new_{name}", call(_X, shape), "of a given shape, with the dtype of x"),
    ):
        overload = "memory_format" if op == "empty" else "default"
        rule(f"aten.{op}.{overload}", examples=[example])(named(function, op, f"A tensor {how}, {what}."))


_filled("zeros", 0, "filled with zeros")
_filled("ones", 1, "filled with ones")
_filled("empty", 0, "to be written to. torch leaves its memory as it was; here it holds zeros")


@rule("aten.empty_strided.default", "aten.empty_permuted.default", examples=[call([0, 3], [1, 2])])
def empty_with_layout(
    g: OnnxBuilder, size: Sequence[Int], layout: Sequence[Int], *, dtype: DType | None = None
) -> Value:
    """A tensor to be written to. Its layout in memory has no counterpart in ONNX."""
    return g.full(size, 0, g.result.dtype)


@rule("aten.new_full.default", examples=[call(_X, [4], 1.5)])
def new_full(g: OnnxBuilder, x: Value, size: Sequence[Int], fill: Any, *, dtype: DType | None = None) -> Value:
    """A tensor of one value, with the dtype of x."""
    return g.full(size, fill, g.result.dtype)


@rule("aten.zero.default", examples=[call(_X)])
def zero(g: OnnxBuilder, x: Value) -> Value:
    """What `x.zero_()` leaves in x."""
    return g.full_like(x, 0)


@rule("aten.scalar_tensor.default", examples=[call(1.5)])
def scalar_tensor(g: OnnxBuilder, value: Any, *, dtype: DType | None = None) -> Value:
    """A Python number as a 0-d tensor."""
    return g.cast(value, g.result.dtype)


@rule("aten.arange.start_step", "aten.arange.start", examples=[call(1, 9, 2), call(0.0, 1.0, 0.1)])
def arange(g: OnnxBuilder, start: Any, end: Any, step: Any = 1, *, dtype: DType | None = None) -> Value:
    """start, start + step, and so on, short of end.

    onnxruntime's Range adds the step again and again, so floats are made as start + i·step instead.
    """
    if common_dtype(start, end, step).kind != "f":
        bounds = (g.cast(bound, np.int64) if isinstance(bound, Value) else int(bound) for bound in (end, start, step))
        return g.cast(g.arange(*bounds), g.result.dtype)
    start, end, step = (g.cast(bound, np.float64) for bound in (start, end, step))
    count = g.result.shape[0]
    steps = g.arange(
        count if isinstance(count, int) else g.cast(g.Neg(g.Floor(g.Div(g.Sub(start, end), step))), np.int64)
    )
    return g.cast(g.Add(start, g.Mul(g.cast(steps, np.float64), step)), g.result.dtype)


@rule("aten.arange.default", examples=[call(5)])
def arange_from_zero(g: OnnxBuilder, end: Any, *, dtype: DType | None = None) -> Value:
    """0, 1, and so on, short of end."""
    return arange(g, 0, end)


@rule("aten.eye.default", "aten.eye.m", examples=[call(3), call(2, 3).of("aten.eye.m")])
def eye(g: OnnxBuilder, rows: Int, columns: Int | None = None, *, dtype: DType | None = None) -> Value:
    """Ones where the row's number equals the column's."""
    same_number = g.Equal(g.unsqueeze(g.arange(rows), 1), g.arange(rows if columns is None else columns))
    return g.cast(same_number, g.result.dtype)


_SPACED = ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


def _spaced(g: OnnxBuilder, start: Value, end: Value, count: Int) -> Value:
    steps = g.arange(count)
    step = g.Div(g.Sub(end, start), g.cast(g.most(g.sub(count, 1), 1), start.dtype))
    rising = g.Add(start, g.Mul(step, g.cast(steps, start.dtype)))
    falling = g.Sub(end, g.Mul(step, g.cast(g.Sub(g.sub(count, 1), steps), start.dtype)))
    return g.Where(g.Less(steps, g.most(g.div(count, 2), 1)), rising, falling)


@rule(*(f"aten.linspace.{overload}" for overload in _SPACED), examples=[call(-1, 2, 7), call(3, 5, 1)])
def linspace(g: OnnxBuilder, start: Any, end: Any, count: Int, *, dtype: DType | None = None) -> Value:
    """Evenly spaced numbers. The second half is measured from the end, so that both ends are exact."""
    ends = (g.cast(bound, np.float64) for bound in as_result(g, start, end))
    return g.cast(_spaced(g, next(ends), next(ends), count), g.result.dtype)


@rule(*(f"aten.logspace.{overload}" for overload in _SPACED), examples=[call(-1, 2, 4), call(0, 3, 4, 2.0)])
def logspace(
    g: OnnxBuilder, start: Any, end: Any, count: Int, base: float = 10, *, dtype: DType | None = None
) -> Value:
    """`base` to evenly spaced powers."""
    ends = (g.cast(bound, np.float64) for bound in as_result(g, start, end))
    return g.cast(g.Pow(g.cast(base, np.float64), _spaced(g, next(ends), next(ends), count)), g.result.dtype)
