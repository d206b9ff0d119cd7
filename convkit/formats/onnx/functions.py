"""An op that is defined as a function, by the model or by ONNX, as a graph of simpler ops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, helper

from convkit.formats.onnx.protos import attribute_proto, type_proto
from convkit.formats.onnx.read import Call, read_outline
from convkit.formats.onnx.structure import domain_of, find_schema, function_key, opsets_of
from convkit.formats.onnx.tensors import all_nodes
from convkit.formats.onnx.write import Outline
from convkit.ir.graph import Graph, Node, Value
from convkit.system.errors import ConvkitError, Unsupported, first_line


def call_of(node: Node, opset: int) -> Call:
    """What the reader would have recorded for a node that was built in memory. Subgraphs are left out."""
    domain, _, op = node.op.rpartition(".")
    domain = "" if domain == "onnx" else domain
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.args)]
    proto = helper.make_node(op, inputs, [f"out{index}" for index in range(len(node.outputs))], domain=domain)
    schema = find_schema(op, domain, opset)
    declared: dict[str, Any] = schema.attributes if schema else {}
    for name, value in node.kwargs.items():
        if not isinstance(value, Graph):
            proto.attribute.append(attribute_proto(name, value, int(declared[name].type) if name in declared else None))
    return Call(proto, {domain: 1, "": opset})


def expand(node: Node, functions: Sequence[FunctionProto] = ()) -> Graph | None:
    """The body of the node's function, whose inputs stand for `node.inputs`; None if it has no function."""
    call = node.native
    if not isinstance(call, Call) or node.subgraphs:
        return None
    proto, given = call.proto, {attribute.name: attribute for attribute in call.proto.attribute}
    body = next((function for function in functions if function_key(function) == function_key(proto)), None)
    if body is None:
        body, defaults = _from_schema(call, node.args)
    else:
        defaults = {attribute.name: attribute for attribute in body.attribute_proto}
    if body is None or not body.node:
        return None
    pairs = list(zip(body.input, [*node.args, *[None] * len(body.input)], strict=False))
    model = ModelProto(ir_version=10, functions=functions)
    opsets = {**call.opsets, **opsets_of(body.opset_import)}
    model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in opsets.items())
    model.graph.input.extend(helper.make_value_info(name, type_proto(value)) for name, value in pairs if value)
    model.graph.node.extend(body.node)
    _instantiate(model.graph.node, {name for name, value in pairs if value is None}, defaults | given)
    made = {name for inner in body.node for name in inner.output} | set(body.input)
    # A body need not make an optional output that the node leaves out.
    wanted = [name if name in made else body.output[0] for name in body.output[: len(node.outputs)]]
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in wanted)
    try:
        graph = read_outline(Outline(model, {}), name="its function")
    except (ConvkitError, KeyError) as error:
        raise Unsupported(f"its function cannot be expanded: {first_line(error)}") from error
    return replace(graph, nodes=[replace(inner, origin=node.origin) for inner in graph.nodes])


def _from_schema(call: Call, args: Sequence[Value | None]) -> tuple[FunctionProto | None, dict[str, AttributeProto]]:
    domain = domain_of(call.proto.domain)
    opset = call.opsets.get(domain, 1)
    schema: Any = find_schema(call.proto.op_type, domain, opset)
    if schema is None:
        return None, {}
    defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    plain, special = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not plain and not special:
        return None, {}
    version = max((v for v in (*plain, *special) if v <= opset), default=min((*plain, *special)))
    if version in plain:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version)), defaults
    types = [(type_proto(value) if value else TypeProto()).SerializeToString() for value in args]
    try:
        data = schema.get_context_dependent_function_with_opset_version(version, call.proto.SerializeToString(), types)
    except Exception as error:  # ONNX's C++ errors share no base class
        raise Unsupported(f"ONNX cannot build its function: {first_line(error)}") from error
    return FunctionProto.FromString(data), defaults


def _instantiate(nodes: Iterable[NodeProto], absent: set[str], attributes: Mapping[str, AttributeProto]) -> None:
    """Put the call's attributes where the body refers to them, and blank the inputs that it leaves out."""
    for node in all_nodes(nodes):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for index in reversed(range(len(node.attribute))):
            name, reference = node.attribute[index].name, node.attribute[index].ref_attr_name
            if reference in attributes:
                node.attribute[index].CopyFrom(attributes[reference])
                node.attribute[index].name = name
            elif reference:
                del node.attribute[index]
