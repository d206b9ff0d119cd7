"""Open an ONNX file safely, and read a model into a `Graph`."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    defs,
    helper,
    inliner,
)

from convkit.formats.onnx import spec
from convkit.formats.onnx.shapes import infer_shapes
from convkit.formats.onnx.structure import check_structure, domain_of, drop_named, find_schema, opsets_of
from convkit.formats.onnx.tensors import (
    Malformed,
    all_nodes,
    all_tensors,
    check_tensor,
    check_total,
    element_type,
    inline_external_data,
    is_plain,
    read_sparse,
    read_tensor,
    subgraphs,
)
from convkit.formats.onnx.write import INLINE_ELEMENTS, Outline
from convkit.ir.graph import REQUIRED, Array, Dim, DType, Graph, Names, Node, Parameter, Value
from convkit.ir.origin import Origin
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import PathLike, as_path, check_model_file
from convkit.system.limits import ONNX_BYTES, LimitError

_OUR_ORIGIN = re.compile(r"([^\s/\\:]+):(\d{1,9})(?:  (.*))?")
_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9}), in .*\n[ \t]*(.*)')


@dataclass(frozen=True)
class Call:
    """`Node.native` of a node that was read: its proto, and the opsets in force where it stands."""

    proto: NodeProto
    opsets: Mapping[str, int]


def open_model(path: PathLike) -> ModelProto:
    """The model in a file. External data is checked, and stays on disk.

    Whatever is wrong with the file, the result is one `ConvkitError` that names it.
    """
    path = as_path(path)
    check_model_file(path)
    with _blaming(str(path)):
        try:
            ONNX_BYTES.check(size := path.stat().st_size, "it")
            model = ModelProto.FromString(np.memmap(path, mode="r").data)
        except OSError as error:
            raise ConvkitError(f"Cannot read {path}: {error.strerror}.") from error
        except (DecodeError, ValueError) as error:
            raise Malformed("it is cut short, damaged, nested too deeply or of another format") from error
        check_structure(model)
        for tensor in all_tensors(model):
            check_tensor(tensor, path.parent, size)
    return model


def opset_of(model: ModelProto) -> int:
    """The model's version of ONNX's own domain."""
    return opsets_of(model.opset_import).get("", 1)


def read_graph(model: ModelProto, folder: Path | None = None, *, name: str = "The model") -> Graph:
    """`model` as a graph that `outline(graph, opset_of(model))` writes back. The model is not changed.

    `folder` holds its external data, and `name` stands for it in errors. Functions are inlined,
    Constant nodes become stored values, and every dynamic axis of an input gets a name.
    """
    return read_outline(split_weights(model, folder, name=name), name=name, inline=True)


def split_weights(model: ModelProto, folder: Path | None = None, *, name: str = "The model") -> Outline:
    """A checked copy of `model` that needs no external data, with its weights taken out as arrays."""
    with _blaming(name):
        check_total(model, folder)
        light = ModelProto(ir_version=max(model.ir_version, 4), functions=model.functions)
        light.opset_import.extend(model.opset_import or ([helper.make_opsetid("", 1)] if model.ir_version < 3 else []))
        source, graph = model.graph, light.graph
        graph.name = "model"
        for field in ("node", "input", "output", "value_info", "sparse_initializer"):
            getattr(graph, field).extend(getattr(source, field))
        weights = {}
        for tensor in source.initializer:
            if isinstance(tensor.name, str) and is_plain(tensor) and math.prod(tensor.dims) > INLINE_ELEMENTS:
                weights[tensor.name] = read_tensor(tensor, folder)
                graph.initializer.add(name=tensor.name)
            else:
                graph.initializer.append(tensor)
        check_structure(light)
        stored = {tensor.name for tensor in graph.initializer}
        drop_named(graph.input, stored | {tensor.values.name for tensor in graph.sparse_initializer})
        weights = {key: data for key, data in weights.items() if key in stored}
        drop_named(graph.initializer, weights)
        inline_external_data(light, folder)
        _name_dynamic_axes(graph)
    return Outline(light, weights)


def read_outline(outline: Outline, *, name: str = "The model", inline: bool = False) -> Graph:
    """The graph of what `split_weights` gave. Unless `inline`, a call of a function stays one node."""
    with _blaming(name):
        model = outline.with_weights_as_inputs()
        try:
            if inline and model.functions:
                model = inliner.inline_local_functions(model, convert_version=True)
            declared = _forget_declared_shapes(model)
            model = infer_shapes(model)
        except (LimitError, MemoryError):
            raise
        except Exception as error:  # ONNX's C++ errors share no base class
            raise Malformed(first_line(error)) from error
        drop_named(model.graph.input, outline.weights)
        scope = ChainMap({key: Value.of(key, data) for key, data in outline.weights.items()})
        return _Reader({"": 1} | opsets_of(model.opset_import), declared).graph(model.graph, scope, top=True)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise ConvkitError(f"{name} is not a usable ONNX model: {error}.") from error
    except LimitError as error:
        raise LimitError(f"Cannot load {name}: {error}") from None


def _tensor_type(proto: TypeProto) -> TypeProto.Tensor:
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        proto = getattr(proto, kind).elem_type
    return proto.tensor_type


def _name_dynamic_axes(graph: GraphProto) -> None:
    """Exporters mark a free axis with nothing, -1 or "?". Two such axes need not be equal."""
    for value in graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            named = isinstance(dim.dim_param, str) and dim.dim_param not in ("", "?", "-1", "None")
            if not named and (not dim.HasField("dim_value") or dim.dim_value < 0):
                dim.dim_param = f"{value.name}_{axis}"


def _forget_declared_shapes(model: ModelProto) -> dict[str, TypeProto]:
    """Inner shapes go stale when somebody edits a model's inputs, so they count only where nothing can be inferred."""
    opsets = opsets_of(model.opset_import)
    nodes = list(all_nodes(model.graph.node))
    known = {(domain_of(function.domain), function.name) for function in model.functions}
    opaque = set()
    for node in nodes:
        domain = domain_of(node.domain)
        if (domain, node.op_type) not in known and not find_schema(node.op_type, domain, opsets.get(domain, 1)):
            opaque.update(node.output)
    # A runtime reads from these whether a loop's count and condition are scalars or vectors.
    counters = {v.name for n in nodes if n.op_type == "Loop" for body in subgraphs(n) for v in body.input[:2]}
    declared = {}
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        given = {value.name: value.type for value in graph.input} if graph is model.graph else {}
        for value in (*graph.value_info, *graph.output, *(() if graph is model.graph else graph.input)):
            declared[value.name] = TypeProto.FromString(value.type.SerializeToString())
            if value.name in given:
                value.type.CopyFrom(given[value.name])
            elif value.name not in opaque and value.name not in counters and _tensor_type(value.type).HasField("shape"):
                _tensor_type(value.type).ClearField("shape")
        drop_named(graph.value_info, {value.name for value in graph.value_info} - opaque)
    return declared


class _Reader:
    def __init__(self, opsets: dict[str, int], declared: dict[str, TypeProto]) -> None:
        self.opsets, self.declared = opsets, declared
        self.names = Names()

    def graph(self, proto: GraphProto, outer: ChainMap[str, Value], top: bool = False) -> Graph:
        scope = outer.new_child()
        types = {value.name: value.type for value in (*proto.value_info, *proto.output)}
        inputs = [self.value(value.name, value.type, None if top else np.dtype(np.float32)) for value in proto.input]
        scope.update((value.name, value) for value in inputs)
        scope.update((t.name, Value.of(t.name, read_tensor(t, None))) for t in proto.initializer)
        scope.update((t.values.name, Value.of(t.values.name, read_sparse(t, None))) for t in proto.sparse_initializer)
        nodes = []
        for node in proto.node:
            kwargs = {attribute.name: self.attribute(attribute, scope) for attribute in node.attribute}
            if node.op_type == "Constant" and not domain_of(node.domain):
                scope[node.output[0]] = Value.of(node.output[0], _constant(kwargs))
            else:
                nodes.append(self.node(node, kwargs, types, scope))
        names = [value.name for value in proto.output]
        outputs = [scope[name] for name in names]
        for value in outputs if top else ():
            stated = _tensor_type(self.declared.get(value.name, TypeProto()))
            if value.dims is None and value.kind == "tensor" and stated.HasField("shape") and value not in inputs:
                value.dims = (None,) * len(stated.shape.dim) or None
        return Graph(inputs, nodes, outputs, names if top else [])

    def node(
        self, proto: NodeProto, kwargs: dict[str, Any], types: dict[str, TypeProto], scope: ChainMap[str, Value]
    ) -> Node:
        domain = domain_of(proto.domain)
        args = tuple(scope[name] if name else None for name in _trimmed(proto.input))
        name = self.names.fresh(proto.name or next(filter(None, proto.output), proto.op_type))
        outputs = []
        for index, output in enumerate(_trimmed(proto.output)):
            found = types.get(output) or TypeProto()
            if not _tensor_type(found).elem_type:
                found = self.declared.get(output, found)
                found = TypeProto.FromString(found.SerializeToString())
                if _tensor_type(found).HasField("shape"):
                    _tensor_type(found).ClearField("shape")
            guess = None if _tensor_type(found).elem_type else self.guess(proto, args, kwargs, index)
            outputs.append(self.value(output or f"{name}:unused{index}", found, guess))
        scope.update((value.name, value) for value in outputs)
        return Node(
            name,
            f"{domain or 'onnx'}.{proto.op_type}",
            args,
            kwargs,
            tuple(outputs),
            _origin(proto),
            parameters_of(proto.op_type, domain, self.opsets.get(domain, 1)),
            native=Call(proto, self.opsets),
        )

    def guess(self, proto: NodeProto, args: Sequence[Value | None], kwargs: dict[str, Any], index: int) -> DType:
        """The dtype of an output that inference did not reach, as after an op that ONNX does not know."""
        schema = None if domain_of(proto.domain) else spec.schema(proto.op_type, self.opsets[""])
        given = [(position, value.dtype) for position, value in enumerate(args) if value is not None]
        if schema is not None:
            variable = schema.output_type(index)
            allowed = schema.allowed.get(variable, {variable})
            if isinstance(kwargs.get("to"), int):
                return element_type(kwargs["to"], f"node {proto.name!r}")
            for dtype in map(np.dtype, ("bool", "int64", "int32", "float32")):
                if allowed == {spec.type_string(dtype)}:
                    return dtype
            given = [pair for pair in given if schema.input_type(pair[0]) == variable] or given
        return given[0][1] if given else np.dtype(np.float32)

    def value(self, name: str, proto: TypeProto, guess: DType | None) -> Value:
        tensor = _tensor_type(proto)
        inner = proto.optional_type.elem_type if proto.HasField("optional_type") else proto
        dtype = guess
        if tensor.elem_type:
            dtype = element_type(tensor.elem_type, f"value {name!r}")
        elif proto.WhichOneof("value") not in (None, "tensor_type"):
            dtype = np.dtype(object)  # a map, or a sequence of maps
        if dtype is None:
            raise Malformed(f"input {name!r} has no type")
        dims = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Value(name, dtype, dims, None, "sequence" if inner.HasField("sequence_type") else "tensor")

    def attribute(self, proto: AttributeProto, scope: ChainMap[str, Value]) -> Any:
        if proto.ref_attr_name or not proto.type:
            raise Malformed(f"the attribute {proto.name!r} has no value")

        def plain(item: Any) -> Any:
            if isinstance(item, GraphProto):
                return self.graph(item, scope)
            if isinstance(item, TensorProto):
                return read_tensor(item, None)
            if isinstance(item, bytes):
                text = item.decode(errors="replace")
                return text if text.encode() == item else item
            return read_sparse(item, None) if hasattr(item, "indices") else item

        value = helper.get_attribute_value(proto)
        return [plain(item) for item in value] if isinstance(value, list) else plain(value)


def _trimmed(names: Sequence[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _dim(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    name = dim.dim_param
    return name if name and isinstance(name, str) and not re.fullmatch(r"unk__\d+", name) else None


def _constant(attributes: dict[str, Any]) -> Array:
    if len(attributes) != 1:
        raise Malformed("a Constant node must have exactly one value")
    ((name, value),) = attributes.items()
    dtypes = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
    if name.rstrip("s") not in dtypes and not isinstance(value, np.ndarray):
        raise Malformed(f"a Constant node has the unknown attribute {name!r}")
    return np.asarray(value, dtypes.get(name.rstrip("s")))


def _origin(proto: NodeProto) -> Origin:
    """The line that convkit or torch's exporter recorded, else the node's name."""
    texts = [entry.value for entry in proto.metadata_props if entry.key == "pkg.torch.onnx.stack_trace"]
    for text in (text for text in (proto.doc_string, *texts) if text and isinstance(text, str)):
        if ours := _OUR_ORIGIN.fullmatch(text):
            return Origin(ours[1], int(ours[2]), ours[3] or "")
        if text.startswith("in module "):
            return Origin(module=text.removeprefix("in module "))
        if frames := [frame for frame in _FRAME.findall(text) if not re.search(r"[/\\]torch[/\\]", frame[0])]:
            file, line, code = frames[-1]
            # Only the base name: a path from a file must not decide what gets opened here.
            return Origin(re.split(r"[/\\]", file)[-1], int(line), proto.name, code)
    return Origin(module=proto.name)


@cache
def parameters_of(op: str, domain: str, opset: int) -> tuple[Parameter, ...]:
    """The op's inputs, then its attributes with the defaults that they have at this opset."""
    schema = find_schema(op, domain, opset)
    if schema is None:
        return ()
    option = defs.OpSchema.FormalParameterOption
    found = [
        Parameter(formal.name, None if formal.option == option.Optional else REQUIRED)
        for formal in schema.inputs
        if formal.option != option.Variadic
    ]
    for name, attribute in sorted(schema.attributes.items()):
        default = helper.get_attribute_value(attribute.default_value) if attribute.default_value.type else None
        if isinstance(default, list):
            default = [item.decode() if isinstance(item, bytes) else item for item in default]
        default = default.decode() if isinstance(default, bytes) else default
        found.append(Parameter(name, REQUIRED if attribute.required else default, keyword_only=True))
    return tuple(found)
