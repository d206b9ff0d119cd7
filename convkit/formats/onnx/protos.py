"""Values and attributes as ONNX protobuf messages, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, TypeProto, helper, numpy_helper

from convkit.formats.onnx.spec import dtype_of, type_code
from convkit.ir.graph import Dim, Value


def type_proto(value: Value) -> TypeProto:
    """The type of `value`."""
    tensor = helper.make_tensor_type_proto(type_code(value.dtype), value.dims)
    return helper.make_sequence_type_proto(tensor) if value.kind == "sequence" else tensor


def value_of(name: str, proto: TypeProto) -> Value | None:
    """A value of the type in `proto`; None unless that is a tensor or a sequence of tensors."""
    sequence = proto.HasField("sequence_type")
    tensor = proto.sequence_type.elem_type.tensor_type if sequence else proto.tensor_type
    if not tensor.elem_type:
        return None
    dims: tuple[Dim, ...] | None = None
    if tensor.HasField("shape"):
        dims = tuple(d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim)
    return Value(name, dtype_of(tensor.elem_type), dims, None, "sequence" if sequence else "tensor")


def attribute_proto(name: str, value: Any, kind: int | None = None) -> AttributeProto:
    """An attribute. `kind`, from the op's schema, settles whether 1 is an int or a float."""
    if kind == AttributeProto.TENSOR or (kind is None and isinstance(value, np.ndarray)):
        return helper.make_attribute(name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value)
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(item) for item in value]
    elif isinstance(value, (bool, np.integer, np.bool_)):
        value = int(value)
    declared: Any = kind if isinstance(value, (list, tuple)) and not value else None
    return helper.make_attribute(name, value, attr_type=declared)
