"""MNN computes in float32 and int32 only. This is how other dtypes go in and come out."""

from __future__ import annotations

from functools import cache

import numpy as np

from convkit.ir.graph import Array, DType

FLOAT, INT = np.dtype(np.float32), np.dtype(np.int32)
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
INT_MIN, INT_MAX = -(2**31), 2**31 - 1
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_TAGS = {"float32": "DT_FLOAT", "int32": "DT_INT32", "uint8": "DT_UINT8", "int8": "DT_INT8"}


@cache
def held_as(dtype: DType) -> DType | None:
    """The dtype in which MNN computes on `dtype`; None if it cannot."""
    return FLOAT if dtype.name in _FLOATS else INT if dtype.kind in "biu" else None


NO_FRACTIONS = 1.5 * 2**23
"""A float32 of this size has no fraction, so adding it rounds a small number, with halves to even."""


def exchanged_as(dtype: DType) -> DType:
    """The dtype of a model's input or output. Bytes stay bytes there, because images come so."""
    return dtype if dtype.name in _TAGS else held_as(dtype) or dtype


def tag(dtype: DType) -> str:
    """MNN's name for one of its own dtypes."""
    return _TAGS[dtype.name]


def misfit(data: Array) -> str:
    """Why narrowing would change `data` by more than rounding; empty if it would not."""
    if held_as(data.dtype) is None:
        return f"is {'text' if data.dtype.kind in 'OUS' else data.dtype.name}, for which MNN has no type"
    if data.size and data.dtype.name in ("int64", "uint64", "uint32"):
        for extreme in (int(data.max()), int(data.min())):
            if not INT_MIN <= extreme <= INT_MAX:
                return f"holds {extreme}, which does not fit the int32 in which MNN keeps {data.dtype.name}"
    if data.dtype == np.float64:
        largest = float(np.abs(data[np.isfinite(data)]).max(initial=0))
        if largest > float(np.finfo(FLOAT).max):
            return f"holds {largest:.3g}, which does not fit the float32 in which MNN keeps float64"
    return ""
