"""Tensors and dtypes between torch and NumPy, sharing memory where they can."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch

from convkit.ir.graph import Array, Dim, DType, Value
from convkit.system.errors import ConvkitError

_BITS = {1: torch.int8, 2: torch.int16}


@cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    """NumPy's dtype of the same name."""
    name = str(dtype).removeprefix("torch.")
    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError as error:
        raise ConvkitError(f"Tensors of {dtype} cannot be converted.") from error


def torch_dtype(dtype: Any) -> torch.dtype:
    """torch's dtype of the same name."""
    found: torch.dtype = getattr(torch, np.dtype(dtype).name)
    return found


def to_numpy(value: Any) -> Array:
    """A tensor or a Python number as an array. Complex numbers become pairs of reals, in a last axis."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.layout != torch.strided or value.is_nested or value.is_meta:
        kind = "on the meta device, with no data" if value.is_meta else "sparse or nested"
        raise ConvkitError(f"A tensor is {kind}; only dense tensors can be converted.")
    tensor = value.detach().cpu().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    dtype = numpy_dtype(tensor.dtype)
    if dtype.isbuiltin == 2:  # one of ml_dtypes'
        return tensor.view(_BITS[dtype.itemsize]).numpy().view(dtype)
    return tensor.numpy()


def to_torch(array: Array, *, copy: bool = False) -> torch.Tensor:
    """An array as a tensor."""
    if copy or not array.flags.writeable or any(stride < 0 for stride in array.strides):
        array = np.array(array, order="C")
    if array.dtype.isbuiltin == 2:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(array.dtype))
    return torch.from_numpy(array)


def tensor_of(value: Value, array: Array, *, copy: bool = False) -> torch.Tensor:
    """The data of one of a graph's values, as torch has it."""
    tensor = to_torch(array, copy=copy)
    return torch.complex(*tensor.unbind(-1)) if value.kind == "complex" else tensor


def shape_of(value: Value) -> tuple[Dim, ...]:
    """The shape of one of a graph's values, as torch has it."""
    return value.shape[:-1] if value.kind == "complex" else value.shape
