"""Checks that make a model safe to hand to ONNX's C++ code, which trusts what it is given."""

from __future__ import annotations

import heapq
from collections import ChainMap
from collections.abc import Container, Iterable, Mapping, MutableMapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from convkit.formats.onnx.tensors import Malformed, all_nodes, subgraphs
from convkit.system.limits import ONNX_EXPANDED_BYTES, ONNX_EXPANDED_NODES, ONNX_NESTING

_IMPLIED = {"": 23, "ai.onnx.ml": 5, "com.microsoft": 1}  # onnxruntime reads a domain with no import as recent


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. ONNX's own is `""`."""
    return {domain_of(entry.domain): entry.version for entry in imports}


def domain_of(spelled: str) -> str:
    """ONNX's own domain has two spellings; this is the empty one."""
    return "" if spelled == "ai.onnx" else spelled


def function_key(item: NodeProto | FunctionProto) -> tuple[str, str, str]:
    """What ties a call to its function."""
    return domain_of(item.domain), item.op_type if isinstance(item, NodeProto) else item.name, item.overload


@cache
def find_schema(op: str, domain: str, opset: int) -> defs.OpSchema | None:
    """The op's schema, deprecated or not."""
    try:
        return defs.get_schema(op, opset, domain)
    except defs.SchemaError:
        return None


def check_structure(model: ModelProto) -> None:
    """Raise `Malformed` unless the model is well formed. What onnxruntime forgives is mended in place."""
    if not model.HasField("graph") or not model.graph.output:
        raise Malformed("it holds no graph with outputs")
    if not model.opset_import and model.ir_version >= 3:
        raise Malformed("it names no opset, so it may be cut short")
    _text(entry.domain for entry in model.opset_import)
    _mend(model)
    opsets = {"": 1} | opsets_of(model.opset_import)
    if not 1 <= opsets[""] <= defs.onnx_opset_version():
        raise Malformed(f"it has opset {opsets['']}, and the installed onnx knows 1 to {defs.onnx_opset_version()}")
    _check_graph(model.graph, ChainMap(), opsets, 0)
    for function in model.functions:
        _text([function.name, function.domain, function.overload, *function.input, *function.output])
        _text([*function.attribute, *(a.name for a in function.attribute_proto)])
        _text(entry.domain for entry in function.opset_import)
        own = opsets | opsets_of(function.opset_import)
        _check_nodes(function.node, ChainMap(dict.fromkeys(function.input)), function.output, own, 0)
    _check_calls(model)


def _mend(model: ModelProto) -> None:
    """Respell names and domains, import what onnxruntime always knows, and let a Constant replace its namesake."""
    nodes = list(all_nodes(model.graph.node))
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        for item in (*graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
            if isinstance(item.name, bytes):
                item.name = _readable(item.name)
        constants = {name for node in graph.node if node.op_type == "Constant" for name in node.output}
        drop_named(graph.initializer, constants)
        drop_named(graph.input, constants if graph is model.graph else ())
    for node in nodes:
        for names in (node.input, node.output):
            if any(isinstance(name, bytes) for name in names):
                names[:] = [_readable(name) for name in names]
    for item in (*nodes, *model.opset_import):
        if item.domain == "ai.onnx":
            item.domain = ""
    if model.opset_import:
        for domain in sorted({node.domain for node in nodes}.intersection(_IMPLIED) - {*opsets_of(model.opset_import)}):
            model.opset_import.add(domain=domain, version=_IMPLIED[domain])


def drop_named(items: Any, names: Container[str]) -> None:
    """Delete the entries of these names from a repeated field."""
    for index in reversed(range(len(items))):
        if items[index].name in names:
            del items[index]


def _readable(name: str | bytes) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _text(items: Iterable[Any]) -> None:
    if not all(isinstance(item, str) for item in items):  # protobuf gives bytes for broken UTF-8
        raise Malformed("a name in it is not valid UTF-8")


def _check_graph(graph: GraphProto, outer: ChainMap[str, None], opsets: Mapping[str, int], depth: int) -> set[str]:
    """Returns the names that the graph reads from enclosing graphs."""
    ONNX_NESTING.check(depth, "it")
    inputs = [value.name for value in graph.input]
    stored = [tensor.name for tensor in graph.initializer] + [t.values.name for t in graph.sparse_initializer]
    outputs = [value.name for value in graph.output]
    _text([*inputs, *stored, *outputs, *(value.name for value in graph.value_info)])
    if len(set(inputs)) < len(inputs) or "" in inputs:
        raise Malformed("two inputs have the same name, or one has none")
    return _check_nodes(graph.node, outer.new_child(dict.fromkeys(inputs + stored)), outputs, opsets, depth)


def _check_nodes(
    nodes: Any, scope: ChainMap[str, None], outputs: Sequence[str], opsets: Mapping[str, int], depth: int
) -> set[str]:
    local: MutableMapping[str, None] = scope.maps[0]
    maker: dict[str, int] = {}
    for index, node in enumerate(nodes):
        _check_node(node, opsets)
        for name in filter(None, node.output):
            if name in local:
                raise Malformed(f"the value {name!r} is defined twice")
            local[name], maker[name] = None, index
    reads = [
        {*filter(None, node.input)}.union(*(_check_graph(g, scope, opsets, depth + 1) for g in subgraphs(node)))
        for node in nodes
    ]
    outside = {name for names in (*reads, outputs) for name in names if name not in local}
    if missing := sorted(name for name in outside if name not in scope):
        raise Malformed(f"the value {missing[0]!r} is read, but nothing defines it")
    needs = [{maker[name] for name in names if name in maker} for names in reads]
    if any(max(before, default=-1) >= index for index, before in enumerate(needs)):
        ordered = [NodeProto.FromString(nodes[index].SerializeToString()) for index in _sorted(nodes, needs)]
        del nodes[:]
        nodes.extend(ordered)
    return outside


def _sorted(nodes: Sequence[NodeProto], needs: list[set[int]]) -> list[int]:
    users: list[list[int]] = [[] for _ in needs]
    for index, before in enumerate(needs):
        for other in before:
            users[other].append(index)
    ready, order = [index for index, before in enumerate(needs) if not before], []
    while ready:
        order.append(heapq.heappop(ready))
        for user in users[order[-1]]:
            needs[user].remove(order[-1])
            if not needs[user]:
                heapq.heappush(ready, user)
    if len(order) < len(needs):
        stuck = next(nodes[index] for index, before in enumerate(needs) if before)
        raise Malformed(f"its graph has a cycle, at or before {_label(stuck)}")
    return order


def _label(node: NodeProto) -> str:
    return f"{node.op_type} node {node.name or ', '.join(node.output)!r}"


@cache
def _demands(op: str, domain: str, opset: int) -> tuple[range, range, list[int], dict[str, int], set[str]] | None:
    """The counts of inputs and outputs, the inputs that must be there, the attributes' types, the required ones."""
    schema = find_schema(op, domain, opset)
    if schema is None:
        return None
    optional = defs.OpSchema.FormalParameterOption.Optional
    attributes: dict[str, Any] = schema.attributes
    return (
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        [index for index, formal in enumerate(schema.inputs) if formal.option == optional],
        {name: int(attribute.type) for name, attribute in attributes.items()},
        {name for name, attribute in attributes.items() if attribute.required},
    )


def _check_node(node: NodeProto, opsets: Mapping[str, int]) -> None:
    names = [attribute.name for attribute in node.attribute]
    _text([node.name, node.op_type, node.domain, node.overload, *node.input, *node.output, *names])
    domain = domain_of(node.domain)
    if not node.op_type or not node.output or len(set(names)) < len(names):
        raise Malformed(f"{_label(node)} has no type, no output, or one attribute twice")
    if not 0 < opsets.get(domain, 0) < 2**31:
        raise Malformed(f"{_label(node)} is of the domain {domain!r}, for which the model names no valid opset")
    demands = _demands(node.op_type, domain, opsets[domain])
    if demands is None:
        return
    inputs, outputs, optional, kinds, required = demands
    if len(node.input) not in inputs or any(not name and i not in optional for i, name in enumerate(node.input)):
        raise Malformed(f"{_label(node)} lacks an input or has too many")
    if len(node.output) not in outputs:
        raise Malformed(f"{_label(node)} has {len(node.output)} outputs")
    if missing := required.difference(names):
        raise Malformed(f"{_label(node)} lacks the attribute {min(missing)!r}")
    for attribute in node.attribute:
        if attribute.type != (kind := kinds.get(attribute.name, attribute.type)):
            wanted = AttributeProto.AttributeType.Name(kind).lower()
            raise Malformed(f"the attribute {attribute.name!r} of {_label(node)} must be of type {wanted}")


class _Expansion(NamedTuple):
    """What some nodes come to once their calls are inlined."""

    nodes: int = 0
    size: int = 0
    references: int = 0
    """How often they use an attribute of the function that they stand in."""
    height: int = 0

    def plus(self, other: _Expansion, times: int = 1) -> _Expansion:
        nodes, size, references = (own + times * more for own, more in zip(self[:3], other[:3], strict=True))
        return _Expansion(nodes, size, references, max(self.height, other.height))


def _check_calls(model: ModelProto) -> None:
    """Functions may not call themselves, nor expand to a graph that fills the memory."""
    functions = {function_key(function): function for function in model.functions}
    known: dict[tuple[str, str, str], _Expansion | None] = {}

    def body(key: tuple[str, str, str], depth: int) -> _Expansion:
        ONNX_NESTING.check(depth, "it")
        if key not in known:
            known[key] = None
            known[key] = measure(functions[key].node, depth)
        if (found := known[key]) is None:
            raise Malformed("its functions call themselves")
        ONNX_NESTING.check(depth + found.height, "it")
        return found

    def passed(attributes: Iterable[AttributeProto], depth: int) -> _Expansion:
        total = _Expansion()
        for attribute in attributes:
            total = total.plus(_Expansion(0, attribute.ByteSize(), bool(attribute.ref_attr_name)))
            for graph in (attribute.g, *attribute.graphs):
                total = total.plus(measure(graph.node, depth))
        return total

    def measure(nodes: Iterable[NodeProto], depth: int) -> _Expansion:
        total = _Expansion()
        for node in nodes:
            total = total.plus(_Expansion(1, sum(map(len, (node.name, node.doc_string, *node.input, *node.output)))))
            if (key := function_key(node)) in functions:
                inner = body(key, depth + 1)
                total = total.plus(inner._replace(references=0, height=inner.height + 1))
                total = total.plus(
                    passed([*node.attribute, *functions[key].attribute_proto], depth + 1), inner.references
                )
            else:
                total = total.plus(passed(node.attribute, depth))
        return total

    calls = (node for node in all_nodes(model.graph.node) if function_key(node) in functions)
    expanded = measure(calls, 0) if functions else _Expansion()
    ONNX_EXPANDED_NODES.check(expanded.nodes, "it")
    ONNX_EXPANDED_BYTES.check(expanded.size - sum(function.ByteSize() for function in model.functions), "it")
    for key in functions:
        body(key, 1)
