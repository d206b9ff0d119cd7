"""Check one node against its schema, and work out its outputs' types and constant values."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from onnx import checker, helper, numpy_helper, shape_inference

from convkit.formats.onnx.protos import attribute_proto, type_proto, value_of
from convkit.formats.onnx.spec import Schema, dtype_of, ir_version
from convkit.ir.graph import Array, Value
from convkit.system.errors import Unsupported, first_line

_SHAPE_DATA = 64  # elements; a larger constant is no shape, axis list or scale
_FOLD_LIMIT = 4096  # elements; larger results are left to the runtime unless they are views


class Inference:
    """ONNX's own type inference, remembered, because models repeat their layers."""

    def __init__(self, opset: int) -> None:
        self._imports = [helper.make_opsetid("", opset)]
        self._ir_version = ir_version(opset)
        self._known: dict[Hashable, list[Value]] = {}

    def outputs(
        self, schema: Schema, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int
    ) -> list[Value]:
        """New values for the node's outputs. Raises `Unsupported` if the node is invalid."""
        key = (schema.op, count, repr(attributes), *(v and (v.dtype, v.dims, v.kind, _data_key(v)) for v in inputs))
        if key not in self._known:
            self._known[key] = self._infer(schema, inputs, attributes, count)
        results = [value.like("") for value in self._known[key]]
        if count == 1 and (data := _fold(schema.op, inputs, attributes, results[0])) is not None:
            results[0].const, results[0].dims = data, data.shape
        return results

    def _infer(
        self, schema: Schema, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int
    ) -> list[Value]:
        given = {f"in{index}": value for index, value in enumerate(inputs) if value is not None}
        names = [f"in{index}" if value is not None else "" for index, value in enumerate(inputs)]
        node = helper.make_node(schema.op, names, [f"out{index}" for index in range(count)])
        node.attribute.extend(attribute_proto(n, v, schema.attributes.get(n)) for n, v in attributes.items())
        types = {name: type_proto(value) for name, value in given.items()}
        data = {n: numpy_helper.from_array(v.const) for n, v in given.items() if v.const is not None and _data_key(v)}
        try:
            found = shape_inference.infer_node_outputs(
                schema.native, node, types, data, opset_imports=self._imports, ir_version=self._ir_version
            )
        except (checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError) as error:
            arguments = ", ".join(value.type for value in given.values())
            raise Unsupported(f"{schema.op}({arguments}) is not valid ONNX: {first_line(error)}") from error
        results = []
        for index, name in enumerate(node.output):
            value = value_of(name, found[name]) if name in found else None
            results.append(value or _from_schema(schema, inputs, index))
        return results


def _data_key(value: Value) -> Hashable:
    data = value.const
    if data is None or data.size > _SHAPE_DATA or data.ndim > 1:
        return None
    return (data.tobytes(),)


def _from_schema(schema: Schema, inputs: Sequence[Value | None], index: int) -> Value:
    """The dtype alone, for the few op versions that have no inference of their own."""
    variable = schema.output_type(index)
    for position, value in enumerate(inputs):
        if value is not None and schema.input_type(position) == variable:
            return Value("", value.dtype)
    if schema.allowed.get(variable) == frozenset({"tensor(bool)"}):
        return Value("", np.dtype(bool))
    raise Unsupported(f"the type of {schema.op}'s result cannot be inferred")


def _axes(given: Any) -> tuple[int, ...] | None:
    return None if given is None else tuple(int(axis) for axis in np.ravel(given))


# Exact results only, so that a rule can read `.const` of a shape that it has computed. What is
# not here is folded later by onnxruntime itself.
_VIEWS: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes) or ()),
    "Squeeze": lambda x, axes=None: x.squeeze(_axes(axes)),
}
_COPIES: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Cast": lambda x, to: x.astype(dtype_of(to)),
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
}


def _fold(op: str, inputs: Sequence[Value | None], attributes: dict[str, Any], result: Value) -> Array | None:
    data = [value.const for value in inputs if value is not None and value.const is not None]
    if not data or len(data) != len(inputs) or result.dims is None or result.kind == "sequence":
        return None
    sizes = [dim for dim in result.dims if isinstance(dim, int)]
    if len(sizes) != len(result.dims):
        return None
    try:
        with np.errstate(all="ignore"):
            if op == "Reshape":
                return data[0].reshape(sizes)
            if op in _VIEWS or (op in _COPIES and math.prod(sizes) <= _FOLD_LIMIT):
                return np.asarray((_VIEWS.get(op) or _COPIES[op])(*data, **attributes), result.dtype)
    except (TypeError, ValueError, IndexError):
        pass  # left to the runtime, which reports it against the layer
    return None
