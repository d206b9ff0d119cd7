"""Ops that sum up or normalise along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convkit.core.examples import call, tensor
from convkit.core.graph import DType, Value
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.routes.torch_onnx.registry import rule

_X = tensor(2, 3, 4)


@rule(
    "aten.sum.dim_IntList", "aten.sum.default", examples=[call(_X, [0, -1], True), call(tensor(5, dtype="bool"), [0])]
)
def sum_(
    g: OnnxBuilder, x: Value, axes: Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Value:
    """The sum over some axes, or over all if none is named. Booleans and small integers sum as int64."""
    return g.reduce("ReduceSum", g.cast(x, g.result.dtype), axes or None, keepdim)


@rule("aten.mean.dim", "aten.mean.default", examples=[call(_X, [-1], True), call(_X).of("aten.mean.default")])
def mean(
    g: OnnxBuilder, x: Value, axes: Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Value:
    """The mean over some axes, or over all if none is named."""
    return g.reduce("ReduceMean", g.cast(x, g.result.dtype), axes or None, keepdim)


@rule("aten.amax.default", "aten.max.default", examples=[call(_X, [1]), call(_X).of("aten.max.default")])
def largest(g: OnnxBuilder, x: Value, axes: Sequence[int] = (), keepdim: bool = False) -> Value:
    """The largest element over some axes, or over all."""
    return g.reduce("ReduceMax", x, axes or None, keepdim)


@rule("aten.amin.default", "aten.min.default", examples=[call(_X, [1]), call(_X).of("aten.min.default")])
def smallest(g: OnnxBuilder, x: Value, axes: Sequence[int] = (), keepdim: bool = False) -> Value:
    """The smallest element over some axes, or over all."""
    return g.reduce("ReduceMin", x, axes or None, keepdim)


@rule("aten.cumsum.default", examples=[call(_X, 1), call(tensor(5, dtype="bool"), 0)])
def cumsum(g: OnnxBuilder, x: Value, axis: int, *, dtype: DType | None = None) -> Value:
    """The running total along an axis."""
    x = g.cast(x, g.result.dtype)
    return g.CumSum(x, axis) if x.rank else x


@rule("aten.softmax.int", "aten._softmax.default", examples=[call(_X, -1), call(_X, 1)])
def softmax(g: OnnxBuilder, x: Value, axis: int, dtype: Any = None) -> Value:
    """exp(x), scaled to sum to 1 along one axis.

    Before opset 13, ONNX's Softmax covers that axis and all later ones, so the axis is moved last.
    """
    x = g.cast(x, g.result.dtype)
    return g.softmax(x, axis) if x.rank else g.squeeze(g.softmax(g.unsqueeze(x, 0), 0), 0)
