"""`g.<OpType>(...)`: one valid, runnable node at the opset that was asked for."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, defs

from convkit.formats.onnx import spec
from convkit.formats.onnx.inference import Inference
from convkit.formats.onnx.read import Call
from convkit.formats.onnx.versions import needs, respell
from convkit.ir.graph import DType, Graph, Value, is_float, leaves
from convkit.mapping.builder import Builder
from convkit.mapping.rules import op_name
from convkit.system.errors import Unsupported

# Types that hold every value of another, to stand in where an op or its kernel lacks that one.
_WIDER = {
    "bool": ("int32", "int64", "float32"),
    "uint8": ("int32", "int64", "float32"),
    "int8": ("int32", "int64", "float32"),
    "int16": ("int32", "int64", "float32"),
    "uint16": ("int32", "int64", "float32"),
    "int32": ("int64", "float64"),
    "uint32": ("int64", "float64"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
}


class Emitter(Builder):
    """Emits ONNX nodes, written in the newest spelling, at any opset."""

    identity = "onnx.Identity"

    def __init__(self, opset: int | None) -> None:
        super().__init__(opset)
        self._inference = Inference(self.opset)
        self._makers: dict[Value, str] = {}
        self.flags: set[Value] = set()
        """The tensors that were cast from booleans, and so hold only 0 and 1."""

    def emit(self, op: str, args: Sequence[Any], kwargs: dict[str, Any], outputs: Sequence[Value]) -> None:
        super().emit(op, args, kwargs, outputs)
        maker = self.made_by(args[0]) if op == self.identity else op.removeprefix(spec.PREFIX)
        self._makers.update(dict.fromkeys(outputs, maker))
        if op in (self.identity, "onnx.Cast") and (args[0].dtype == bool or args[0] in self.flags):
            self.flags.update(outputs)

    def made_by(self, x: Value) -> str:
        """The op that computes `x`, such as `Relu`; empty for an input or a weight."""
        return self._makers.get(x, "")

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[:1].isupper():
            raise AttributeError(f"the builder has no method {op!r}; ONNX ops are capitalised, as in g.Add")
        if not spec.versions(op):
            near = difflib.get_close_matches(op, [schema.name for schema in defs.get_all_schemas()], 3)
            custom = f'; for one of another domain, write g.op("my.domain::{op}", ...)'
            raise AttributeError(f"ONNX has no op {op}" + (f"; did you mean {' or '.join(near)}?" if near else custom))
        return partial(self.op, op)

    def constant(self, data: Any, dtype: Any = None) -> Value:
        """A stored tensor. Python floats are float32 unless `dtype` says otherwise."""
        array = np.asarray(data)
        if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
            dtype = np.float32
        with np.errstate(over="ignore", invalid="ignore"):
            array = array if dtype is None else array.astype(dtype, copy=False)
        return Value.of(self.names.fresh(f"{self.layer.name}/const"), array)

    def cast(self, x: Any, dtype: Any) -> Value:
        """`x`, a value or a Python scalar, as `dtype`."""
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        return x if x.dtype == np.dtype(dtype) else self.op("Cast", x, to=dtype)

    def ints(self, items: Any) -> Value:
        """A 1-D int64 tensor from ints, and from values that are computed at run time."""
        pieces: list[Any] = []
        for item in leaves(items):
            if isinstance(item, Value) and item.const is None:
                pieces.append(self.cast(item if item.rank == 1 else self.op("Reshape", item, [-1]), np.int64))
                continue
            if not pieces or isinstance(pieces[-1], Value):
                pieces.append([])
            pieces[-1] += np.ravel(getattr(item, "const", item)).tolist()
        values = [self.cast(piece, np.int64) for piece in pieces or [[]]]
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=0)

    def op(self, op: str, /, *args: Any, outputs: int | None = None, **kwargs: Any) -> Any:
        """Emit one node. With `outputs`, or if the op always has several, the result is a list.

        An argument that is an input at one opset and an attribute at another may be passed
        either way. None leaves an input or attribute out. `domain::Op`, or `domain=`, is as for `custom`.
        """
        if domain := kwargs.pop("domain", None):
            op = f"{domain}::{op}"
        if "." in op or "::" in op:
            return self.custom(op, *args, outputs=outputs, **kwargs)
        schema = spec.schema(op, self.opset)
        if schema is None:
            later = [version.since for version in spec.versions(op) if version.since > self.opset]
            raise needs(op, later[0]) if later else Unsupported(f"ONNX has no op {op} at opset {self.opset}")
        if op == "Constant" and "value" in kwargs and isinstance(kwargs["value"], np.ndarray):
            return self.constant(kwargs["value"])
        for name in ("to", "dtype"):
            if kwargs.get(name) is not None and not isinstance(kwargs[name], int):
                kwargs[name] = spec.type_code(kwargs[name])
        if op == "Split":
            outputs = outputs or kwargs.get("num_outputs") or _split_count(args, kwargs)
            sized = len(args) > 1 or kwargs.get("split") is not None
            kwargs["num_outputs"] = None if sized or self.opset < 18 else outputs
        given, attributes = respell(schema, self.opset, list(args), kwargs)
        inputs = self._as_values(schema, given)
        results = self._emit_runnable(schema, inputs, attributes, outputs or schema.min_outputs)
        return results[0] if outputs is None and len(results) == 1 else results

    def custom(self, op: str, /, *args: Any, outputs: Any = None, domain_version: int = 1, **attributes: Any) -> Any:
        """Emit a node of another domain, such as `com.microsoft::Gelu`, which no schema checks.

        Its results have the types of the source op's. `outputs` is a count of those, or values that lend theirs.
        """
        domain, _, name = op_name(op).rpartition(".")
        if domain in ("", "onnx"):
            return self.op(name, *args, outputs=outputs, **attributes)
        own = self.node.outputs
        models = (
            outputs
            if isinstance(outputs, (list, tuple))
            else [outputs]
            if isinstance(outputs, Value)
            else own[:outputs]
        )
        if isinstance(outputs, int) and outputs > len(own):
            raise Unsupported(f"the types of {op}'s results are not known; pass outputs=[a value like each]")
        inputs = [arg if arg is None or isinstance(arg, Value) else self.constant(arg) for arg in args]
        results = [Value("", value.dtype, value.dims) for value in models]
        self.emit(f"{domain}.{name}", inputs, {key: x for key, x in attributes.items() if x is not None}, results)
        self.nodes[-1] = replace(self.nodes[-1], native=Call(NodeProto(), {domain: domain_version, "": self.opset}))
        return results[0] if len(results) == 1 and not isinstance(outputs, (int, list, tuple)) else results

    def _as_values(self, schema: spec.Schema, given: list[Any]) -> list[Value | None]:
        """Python scalars and lists become constants of the dtype that their place calls for."""
        types = _types(schema, given)
        values: list[Value | None] = []
        for index, item in enumerate(given):
            if item is None or isinstance(item, Value):
                values.append(item)
            elif any(isinstance(leaf, Value) for leaf in leaves(item)):
                values.append(self.ints(item))
            else:
                variable = schema.input_type(index)
                if variable not in types:
                    peers = [other for i, other in enumerate(given) if schema.input_type(i) == variable]
                    types[variable] = self._dtype_for(schema, variable, peers, values)
                constant = self.constant(item, types[variable])
                if (
                    not is_float(constant.dtype)
                    and np.asarray(item).dtype.kind == "f"
                    and np.any(constant.const != item)
                ):
                    raise Unsupported(f"{schema.op} got {item!r} beside a tensor of {constant.dtype}; cast that first")
                values.append(constant)
        return values

    def _dtype_for(self, schema: spec.Schema, variable: str, items: list[Any], before: list[Value | None]) -> DType:
        arrays = [np.asarray(item) for item in items if item is not None]
        natural = np.result_type(*arrays) if any(array.size for array in arrays) else np.dtype(np.int64)
        floats = [v.dtype for v in (*before, *self.node.outputs) if v is not None and is_float(v.dtype)]
        candidates = [item.dtype for item in items if hasattr(item, "dtype")]
        if natural.kind != "f" and not (schema.op == "Pow" and floats):
            candidates += [natural, np.dtype(np.int64)]
        candidates += [*floats[:1], np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.int32), np.dtype(bool)]
        return next((dtype for dtype in candidates if spec.is_valid(schema, {variable: dtype})), natural)

    def _emit_runnable(
        self, schema: spec.Schema, inputs: list[Value | None], attributes: dict[str, Any], count: int
    ) -> list[Value]:
        """Emit the node, in a wider dtype and cast back if it cannot run in its own."""
        op, types = schema.op, _types(schema, inputs)
        widened: dict[str, DType] = {}
        if not spec.is_runnable(op, self.opset, tuple(types.items())):
            widened = self._widen(schema, types)
            inputs = [
                self.cast(value, widened[variable])
                if value and (variable := schema.input_type(i)) in widened
                else value
                for i, value in enumerate(inputs)
            ]
        branches = [graph for graph in attributes.values() if isinstance(graph, Graph)]
        if branches:
            results = _control_flow_outputs(op, inputs, branches)
        else:
            results = self._inference.outputs(schema, inputs, attributes, count)
        self.emit(spec.PREFIX + op, inputs, attributes, results)
        return [
            self.cast(value, types[variable]) if (variable := schema.output_type(i)) in widened else value
            for i, value in enumerate(results)
        ]

    def _widen(self, schema: spec.Schema, types: dict[str, DType]) -> dict[str, DType]:
        op = schema.op
        for dtype in dict.fromkeys(types.values()) if op != "Cast" else ():
            for wider in _WIDER.get(dtype.name, ()):
                alike = {variable: np.dtype(wider) for variable, own in types.items() if own == dtype}
                for change in (*({variable: np.dtype(wider)} for variable in alike), alike):
                    if spec.is_runnable(op, self.opset, tuple((types | change).items())):
                        return change
        what = f"{op} on {', '.join(dict.fromkeys(dtype.name for dtype in types.values()))}"
        for version in spec.versions(op):
            if version.since > self.opset and spec.is_runnable(op, version.since, tuple(types.items())):
                raise needs(what, version.since)
        if not spec.is_valid(schema, types):
            raise Unsupported(f"ONNX does not define {what}")
        wide = any(dtype == np.float64 for dtype in types.values())
        hint = "convert the model and its inputs to float32" if wide else ""
        if not wide and spec.is_runnable(op, schema.since - 1, tuple(types.items())):
            hint = f"pass opset={schema.since - 1} or lower"
        raise Unsupported(f"onnxruntime has no CPU kernel for {what} at opset {self.opset}", hint=hint)


def _types(schema: spec.Schema, inputs: list[Any]) -> dict[str, DType]:
    types: dict[str, DType] = {}
    for index, value in enumerate(inputs):
        if isinstance(value, Value):
            types.setdefault(schema.input_type(index), value.dtype)
    return types


def _split_count(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | None:
    sizes = args[1] if len(args) > 1 else kwargs.get("split")
    if isinstance(sizes, Value):
        return sizes.dims[0] if sizes.dims and isinstance(sizes.dims[0], int) else None
    return None if sizes is None else len(sizes)


def _control_flow_outputs(op: str, inputs: list[Value | None], branches: list[Graph]) -> list[Value]:
    if op == "If":
        return [_either(*pair) for pair in zip(*(branch.outputs for branch in branches), strict=True)]
    if op != "Loop":
        raise Unsupported(f"the builder does not emit {op}; use Loop")
    results, carried = branches[0].outputs[1:], [value for value in inputs[2:] if value]
    stacked = [Value("", v.dtype, None if v.dims is None else (None, *v.dims)) for v in results[len(carried) :]]
    return [_either(*pair) for pair in zip(carried, results, strict=False)] + stacked


def _either(one: Value, other: Value) -> Value:
    if one.dtype != other.dtype:
        raise Unsupported(f"a value is {one.type} on one path and {other.type} on another")
    result = Value("", one.dtype, None, None, one.kind)
    if one.dims is not None and other.dims is not None and len(one.dims) == len(other.dims):
        result.dims = tuple(a if a == b else None for a, b in zip(one.dims, other.dims, strict=True))
    return result
