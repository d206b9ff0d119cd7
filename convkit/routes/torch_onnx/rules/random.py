"""Random numbers. torch's other random ops decompose into these two, and into arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import DType, Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.rules import named, rule


def _drawn(g: OnnxBuilder, op: str, size: Sequence[Int]) -> Value:
    dtype = np.float64 if g.result.dtype == np.float64 else np.float32
    result: Value = g.op(f"{op}Like", g.full(size, 0, dtype))
    return result


def _random(name: str, op: str, what: str) -> None:
    def sized(g: OnnxBuilder, size: Sequence[Int], *, dtype: DType | None = None) -> Value:
        return _drawn(g, op, size)

    def like(g: OnnxBuilder, x: Value, *, dtype: DType | None = None) -> Value:
        return _drawn(g, op, g.sizes(x))

    how = "The file draws from its runtime's generator, so its numbers are not torch's, and differ on each run."
    rule(f"aten.{name}.default", examples=[call([2, 3])])(named(sized, name, f"{what}.\n\n{how}"))
    shaped = named(like, f"{name}_like", f"{what}, in the shape of x.\n\n{how}")
    rule(f"aten.{name}_like.default", examples=[call(tensor(2, 3))])(shaped)


_random("rand", "RandomUniform", "Random numbers that are spread evenly over [0, 1)")
_random("randn", "RandomNormal", "Random numbers with mean 0 and variance 1")
