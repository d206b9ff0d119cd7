"""The legacy format's protobuf messages, declared here so that reading needs no Paddle."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from convkit.formats.paddle.program import Damaged, dtype_named
from convkit.ir.graph import DType

DENSE, FEED, ARRAY = 7, 9, 13
"""The variable types of a tensor, of the list of inputs and of a tensor array."""
DTYPES = {
    **dict(enumerate(["bool", "int16", "int32", "int64", "float16", "float32", "float64"])),
    **dict(enumerate(["uint8", "int8", "bfloat16", "complex64", "complex128"], start=20)),
}

# A field is `name:type`, in the order of the field numbers; `*` repeats, and `-` skips a number.
# What is left out here survives a round trip as unknown fields.
_MESSAGES = {
    "Tensor": "dtype:int32 dims:int64*",
    "Dense": "tensor:Tensor lod_level:int32",
    "Type": "type:int32 rows:Tensor dense:Dense array:Dense",
    "Variable": "name:string type:Type persistable:bool",
    "Scalar": "type:int32 b:bool i:int64 r:double",
    "Attribute": (
        "name:string type:int32 i:int32 f:float s:string ints:int32* floats:float* strings:string* - b:bool "
        "bools:bool* block:int32 l:int64 blocks:int32* longs:int64* doubles:double* variable:string "
        "variables:string* double:double scalar:Scalar scalars:Scalar*"
    ),
    "Slot": "name:string variables:string*",
    "Op": "inputs:Slot* outputs:Slot* type:string attributes:Attribute*",
    "Block": "index:int32 parent:int32 variables:Variable* ops:Op*",
    "Version": "version:int64",
    "Program": "blocks:Block* - - version:Version",
}


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="convkit_paddle.proto", package="paddle", syntax="proto2")
    kinds: Any = descriptor_pb2.FieldDescriptorProto
    for title, fields in _MESSAGES.items():
        described = file.message_type.add(name=title)
        for number, field in enumerate(fields.split(), start=1):
            if field == "-":
                continue
            name, kind = field.rstrip("*").split(":")
            label = kinds.LABEL_REPEATED if field.endswith("*") else kinds.LABEL_OPTIONAL
            added = described.field.add(name=name, number=number, label=label)
            added.type = kinds.TYPE_MESSAGE if kind in _MESSAGES else getattr(kinds, f"TYPE_{kind.upper()}")
            if kind in _MESSAGES:
                added.type_name = f".paddle.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message(name: str) -> Any:
    """The class of one of the messages."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"paddle.{name}"))


def dtype_of(code: int) -> DType:
    """The dtype for one of Paddle's numbers."""
    if code not in DTYPES:
        raise Damaged(f"{code} is no dtype that convkit knows")
    return dtype_named(DTYPES[code])


def code_of(dtype: str) -> int:
    """Paddle's number for a dtype."""
    return next(code for code, name in DTYPES.items() if name == dtype)
