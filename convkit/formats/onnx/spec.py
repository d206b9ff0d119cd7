"""What the ONNX specification allows at each opset, and what onnxruntime can run of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np
from onnx import TensorProto, defs, helper

from convkit.formats.onnx.kernels import kernels
from convkit.ir.graph import DType

PREFIX = "onnx."


def type_code(dtype: Any) -> int:
    """ONNX's number for a NumPy dtype."""
    return _type_code(np.dtype(dtype))


@cache
def _type_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@cache
def dtype_of(code: int) -> DType:
    """The NumPy dtype for one of ONNX's numbers."""
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


@cache
def type_string(dtype: DType) -> str:
    """The spelling of `dtype` in schemas, such as `tensor(float)`."""
    return f"tensor({TensorProto.DataType.Name(type_code(dtype)).lower()})"


def ir_version(opset: int) -> int:
    """The IR version for a file of `opset`: at least 4, where weights stopped being inputs."""
    return max(4, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))


@dataclass(frozen=True)
class Schema:
    """One version of an op, unpacked once because the C++ object is slow to read."""

    op: str
    since: int
    inputs: tuple[str, ...]
    input_types: tuple[str, ...]
    """A type variable such as `T`, or a type string, for each input."""
    output_types: tuple[str, ...]
    min_outputs: int
    attributes: dict[str, int]
    """The `AttributeProto` type of each attribute."""
    defaults: dict[str, Any]
    allowed: dict[str, frozenset[str]]
    native: defs.OpSchema

    def input_type(self, index: int) -> str:
        return self.input_types[min(index, len(self.input_types) - 1)] if self.input_types else ""

    def output_type(self, index: int) -> str:
        return self.output_types[min(index, len(self.output_types) - 1)]


@cache
def schema(op: str, opset: int) -> Schema | None:
    """The version of `op` that is in force at `opset`."""
    try:
        found = defs.get_schema(op, opset, "")
    except defs.SchemaError:
        return None
    if found.deprecated:
        return None
    defaults = {}
    for name, attribute in found.attributes.items():
        if attribute.default_value.type:
            value = helper.get_attribute_value(attribute.default_value)
            defaults[name] = value.decode() if isinstance(value, bytes) else value
    return Schema(
        op,
        found.since_version,
        tuple(formal.name for formal in found.inputs),
        tuple(formal.type_str for formal in found.inputs),
        tuple(formal.type_str for formal in found.outputs),
        found.min_output,
        {name: int(cast(int, attribute.type)) for name, attribute in found.attributes.items()},
        defaults,
        {c.type_param_str: frozenset(c.allowed_type_strs) for c in found.type_constraints},
        found,
    )


@cache
def versions(op: str) -> tuple[Schema, ...]:
    """Every version of `op`, oldest first; empty if ONNX has no such op."""
    found = (schema(op, opset) for opset in range(1, defs.onnx_opset_version() + 1))
    return tuple({version.since: version for version in found if version}.values())


def is_valid(version: Schema, types: dict[str, DType]) -> bool:
    """Whether the specification allows these dtypes for the op's type variables."""
    for variable, dtype in types.items():
        allowed, spelled = version.allowed.get(variable, {variable}), type_string(dtype)
        if spelled not in allowed and f"seq({spelled})" not in allowed:
            return False
    return True


@cache
def is_runnable(op: str, opset: int, types: tuple[tuple[str, DType], ...]) -> bool:
    """Whether the op is valid with these dtypes, and onnxruntime has a CPU kernel for them."""
    version = schema(op, opset)
    if version is None or not is_valid(version, dict(types)):
        return False
    rows = kernels().get(op, [])
    found = [allowed for first, last, allowed in rows if first <= version.since <= (last or first)]
    if not found:  # onnxruntime expands an op that is defined as a function
        native: Any = version.native
        return op == "Constant" or bool(native.has_function or native.has_context_dependent_function)

    def fits(allowed: dict[str, frozenset[str]], variable: str, dtype: DType) -> bool:
        spellings = {type_string(dtype), f"seq({type_string(dtype)})"}
        if dtype == np.float16:  # onnxruntime casts around a float32 kernel by itself
            spellings.add("tensor(float)")
        return variable not in allowed or not spellings.isdisjoint(allowed[variable])

    return any(all(fits(allowed, *pair) for pair in types) for allowed in found)
