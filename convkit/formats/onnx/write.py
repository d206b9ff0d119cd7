"""Turn a graph into an ONNX model, and stream it to disk without copying its weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from convkit.formats.onnx import spec
from convkit.formats.onnx.protos import attribute_proto, type_proto
from convkit.ir.graph import Array, Graph, Names, Node, Value
from convkit.mapping.dispatch import GAP
from convkit.system.errors import ConvkitError, first_line
from convkit.system.limits import ONNX_BYTES
from convkit.system.progress import track

INLINE_ELEMENTS = 1024
"""A constant with more elements is a weight: it is streamed, or fed, and never put in a proto."""
MAX_INLINE_BYTES = 2**31 - (64 << 20)
"""Protobuf cannot pass 2 GiB, so weights beyond this go to an external file."""
_CACHED_BYTES, _STRIP_BYTES = 256 << 10, 16 << 20
_ROWS = 64  # with fewer in a strip, each read of the source is too short
_ALIGNMENT = 4096  # lets a runtime map external weights into memory


@dataclass(frozen=True)
class Outline:
    """A model without its weights, and the weights by name."""

    model: ModelProto
    weights: dict[str, Array]

    def with_weights_as_inputs(self) -> ModelProto:
        """A model that is whole once the weights are fed to it."""
        model = ModelProto()
        model.CopyFrom(self.model)
        for name, data in self.weights.items():
            model.graph.input.append(helper.make_tensor_value_info(name, spec.type_code(data.dtype), data.shape))
        return model

    def with_stubs(self) -> ModelProto:
        """A model to look at: its weights have a type and shape, and no data."""
        model = ModelProto()
        model.CopyFrom(self.model)
        model.graph.initializer.extend(_external(name, data, "not sent", 0) for name, data in self.weights.items())
        return model

    def check(self) -> None:
        """Run `onnx.checker` with its full check."""
        try:
            onnx.checker.check_model(self.with_weights_as_inputs(), full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise ConvkitError(f"The converted model is not valid ONNX: {first_line(error, 600)}") from error

    def write(self, path: Path, *, external: bool = False) -> None:
        """Write the model to `path`; weights go to `<path>.data` if asked, or if they must."""
        headers = self.with_stubs().ByteSize()  # a stub is longer than the header of a weight that is inside
        if external or headers + sum(data.nbytes for data in self.weights.values()) > MAX_INLINE_BYTES:
            self._write_external(path)
            return
        # Protobuf concatenates: the graph is its own fields, then one more field a weight.
        head = ModelProto()
        head.CopyFrom(self.model)
        graph = head.graph.SerializeToString()
        head.ClearField("graph")
        prefixes = {}
        for name, data in self.weights.items():
            tensor = _header(name, data).SerializeToString() + _field(TensorProto.RAW_DATA_FIELD_NUMBER, data.nbytes)
            prefixes[name] = _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(tensor) + data.nbytes) + tensor
        size = len(graph) + sum(len(prefixes[name]) + data.nbytes for name, data in self.weights.items())
        with path.open("wb") as file:
            file.write(head.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, size) + graph)
            for name in track(list(self.weights), "Writing"):
                file.write(prefixes[name])
                _write_array(file, self.weights[name])

    def _write_external(self, path: Path) -> None:
        model = ModelProto()
        model.CopyFrom(self.model)
        stored = stream_weights(list(self.weights.values()), path.with_name(f"{path.name}.data"))
        for name, tensor in zip(self.weights, stored, strict=True):
            tensor.name = name
        model.graph.initializer.extend(stored)
        path.write_bytes(model.SerializeToString())


def stream_weights(weights: Sequence[Array], path: Path) -> list[TensorProto]:
    """Write a data file. Returns for each weight a tensor, with no name yet, that points into it."""
    stored = []
    with path.open("wb") as file:
        for data in track(weights, "Writing"):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            stored.append(_external("", data, path.name, file.tell()))
            _write_array(file, data)
    return stored


def outline(graph: Graph, opset: int, *, name: str = "model", typed: bool = False) -> Outline:
    """`graph` as ONNX. With `typed`, inner values carry their types too, as a viewer wants."""
    writer = _Writer(opset, typed)
    writer.names.update((value, writer.taken.fresh(value.name)) for value in graph.inputs)
    public = [
        wish if writer.names.get(value) == wish else writer.taken.fresh(wish)
        for value, wish in zip(graph.outputs, graph.output_names, strict=True)
    ]
    constants = [(writer.name(value), value.const) for value in graph.free_values() if value.const is not None]
    inside = [data for _, data in constants if data.size <= INLINE_ELEMENTS]
    inside += [given for node in graph.walk() for given in node.kwargs.values() if isinstance(given, np.ndarray)]
    ONNX_BYTES.check(sum(data.nbytes for data in inside), "The model", "Pass large tensors as inputs, not attributes.")
    proto = writer.graph(graph, name, public)
    proto.initializer.extend(numpy_helper.from_array(d, n) for n, d in constants if d.size <= INLINE_ELEMENTS)
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(*pair) for pair in sorted(writer.domains.items()))]
    model = helper.make_model(proto, opset_imports=imports, ir_version=spec.ir_version(opset), producer_name="convkit")
    return Outline(model, {n: data for n, data in constants if data.size > INLINE_ELEMENTS})


class _Writer:
    def __init__(self, opset: int, typed: bool) -> None:
        self.opset, self.typed = opset, typed
        self.taken = Names()
        self.names: dict[Value, str] = {}
        self.domains: dict[str, int] = {}

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = self.taken.fresh(value.name or "value")
        return self.names[value]

    def graph(self, graph: Graph, title: str, public: Sequence[str], *, inner: bool = False) -> GraphProto:
        made = [value for node in graph.nodes for value in node.outputs]
        omitted = _unread_statistics(graph)
        self.names |= dict.fromkeys(omitted, "")
        unnamed = set(made) - omitted
        for value, name in zip(graph.outputs, public, strict=True):
            if value in unnamed:
                unnamed.remove(value)
                self.names[value] = name
        proto = GraphProto(name=title)
        proto.input.extend(helper.make_value_info(self.name(value), type_proto(value)) for value in graph.inputs)
        for node in graph.nodes:
            self.node(node, proto.node.add())
        for value, name in zip(graph.outputs, public, strict=True):
            if self.name(value) != name:  # an input, a constant, or a value that is given twice
                proto.node.extend(self.copy(value, name))
            proto.output.append(helper.make_value_info(name, type_proto(value)))
        foreign = [v for n in graph.nodes if n.native and not n.op.startswith(spec.PREFIX) for v in n.outputs if v.dims]
        if inner:  # onnx's inference sees no outer constant here, and takes sizes of unknown length for none
            sizes = (v for v in made if v.dtype == np.int64 and [*map(type, v.dims or ())] == [int])
            foreign = list(dict.fromkeys([*foreign, *sizes]))
        stated = (value for value in (made if self.typed else foreign) if value in unnamed)  # nothing infers these
        proto.value_info.extend(helper.make_value_info(self.name(value), type_proto(value)) for value in stated)
        return proto

    def copy(self, value: Value, name: str) -> Iterator[NodeProto]:
        if value.kind != "sequence" or self.opset >= 14:
            yield helper.make_node("Identity", [self.name(value)], [name], f"{name}/Identity")
            return
        # Identity takes a sequence only from opset 14.
        filler, longer = self.taken.fresh("filler"), self.taken.fresh("longer")
        yield helper.make_node("Constant", [], [filler], value=numpy_helper.from_array(np.zeros(0, value.dtype)))
        yield helper.make_node("SequenceInsert", [self.name(value), filler], [longer])
        yield helper.make_node("SequenceErase", [longer], [name])

    def node(self, node: Node, proto: NodeProto) -> None:
        """Ops are `onnx.Conv`, or a domain and a type such as `com.microsoft.Attention`."""
        domain, _, op = node.op.partition(".") if node.op.startswith(f"{GAP}.") else node.op.rpartition(".")
        proto.name, proto.op_type = node.name, op
        schema = spec.schema(op, self.opset) if domain == "onnx" else None
        if domain != "onnx":
            proto.domain = domain
            self.domains[domain] = getattr(node.native, "opsets", {}).get(domain) or self.domains.get(domain, 1)
        proto.input.extend("" if value is None else self.name(value) for value in node.args)
        proto.output.extend(self.name(value) for value in node.outputs)
        if origin := str(node.origin):
            proto.doc_string = origin if node.origin.file else f"in module {origin}"
        for name, value in node.kwargs.items():
            if isinstance(value, Graph):
                public = [self.taken.fresh(f"{node.name}/{name}:{i}") for i in range(len(value.outputs))]
                value = self.graph(value, f"{node.name}/{name}", public, inner=True)
            proto.attribute.append(attribute_proto(name, value, schema.attributes.get(name) if schema else None))


def _unread_statistics(graph: Graph) -> set[Value]:
    """The outputs between a fused norm and its sum. onnxruntime spends a quarter of the op's time on them if named."""
    norms = (node for node in graph.nodes if node.op.startswith("com.microsoft.Skip"))
    found = {value for node in norms for value in node.outputs[1:3]}
    return found.difference(graph.outputs, *(node.inputs for node in graph.nodes)) if found else found


def _header(name: str, data: Array) -> TensorProto:
    return TensorProto(name=name, dims=data.shape, data_type=spec.type_code(data.dtype))


def _external(name: str, data: Array, location: str, offset: int) -> TensorProto:
    tensor = _header(name, data)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", data.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _field(number: int, length: int) -> bytes:
    """The tag and length that open a length-delimited protobuf field."""
    encoded = bytearray([number << 3 | 2])
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def _write_array(file: BinaryIO, data: Array) -> None:
    """In pieces that fit the cache. A transposed weight is turned a strip of rows at a time, never as a whole."""
    if data.flags.c_contiguous:
        raw = data.reshape(-1).view(np.uint8)
        for start in range(0, len(raw), _CACHED_BYTES):
            file.write(raw[start : start + _CACHED_BYTES].data)
        return
    data = np.atleast_2d(data)
    row = data.nbytes // len(data)
    rows = max(1, _CACHED_BYTES // row, min(_ROWS, _STRIP_BYTES // row))
    for top in range(0, len(data), rows):
        strip = data[top : top + rows]
        turned, columns = np.empty(strip.shape, strip.dtype), max(1, _CACHED_BYTES // strip[:, 0].nbytes)
        for left in range(0, strip.shape[1], columns):
            turned[:, left : left + columns] = strip[:, left : left + columns].copy("K")  # gathered as it lies
        _write_array(file, turned)
