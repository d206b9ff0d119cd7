"""torch's type promotion, for ops whose result's dtype does not tell in which they compute."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
import torch

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.torch.tensors import numpy_dtype, torch_dtype
from convkit.ir.graph import DType, Value, is_float


def common_dtype(*operands: Any) -> DType:
    """A tensor with axes outranks a 0-d one, and that a Python number, unless of a lower kind."""
    if all(not isinstance(x, Value) or x.kind == "number" for x in operands):
        numbers = [_stand_in(x) for x in operands]
        return numpy_dtype(torch.float64 if any(isinstance(x, float) for x in numbers) else torch.int64)

    def promote(a: Any, b: Any) -> torch.Tensor:
        rank = max(getattr(a, "ndim", 0), getattr(b, "ndim", 0))
        return torch.empty((0,) * rank, dtype=torch.result_type(a, b))

    stand_ins = [_stand_in(x) for x in operands]
    first = next(x for x in stand_ins if isinstance(x, torch.Tensor))
    return numpy_dtype(reduce(promote, stand_ins, first).dtype)


def promoted(g: OnnxBuilder, *operands: Any) -> list[Value]:
    """The operands in their common dtype."""
    dtype = common_dtype(*operands)
    return [g.cast(x, dtype) for x in operands]


def as_result(g: OnnxBuilder, *operands: Any) -> list[Value]:
    """The operands in the dtype of the op's result."""
    return [g.cast(x, g.result.dtype) for x in operands]


def widened(g: OnnxBuilder, x: Value) -> Value:
    """x in float32 if it is in half precision, as torch's kernels hold their intermediate values."""
    return g.cast(x, _working_dtype(x.dtype))


def working(g: OnnxBuilder, *operands: Any) -> list[Value]:
    """The operands in the dtype of the op's result, or in float32 if that is half precision."""
    return [g.cast(x, _working_dtype(g.result.dtype)) for x in operands]


def extreme(dtype: DType, *, largest: bool) -> Any:
    """The value that nothing of `dtype` lies beyond."""
    if is_float(dtype):
        return np.inf if largest else -np.inf
    if dtype.kind == "b":
        return largest
    return np.iinfo(dtype).max if largest else np.iinfo(dtype).min


def _working_dtype(dtype: DType) -> DType:
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize < 4 else dtype


def _stand_in(x: Any) -> Any:
    if not isinstance(x, Value):
        return x
    if x.kind == "number":
        return x.dtype.type(0).item()
    return torch.empty((0,) * min(x.rank, 1), dtype=torch_dtype(x.dtype))
