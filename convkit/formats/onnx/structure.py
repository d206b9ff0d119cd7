"""Checks that make a model safe to hand to ONNX's C++ code, which trusts what it is given."""

from __future__ import annotations

import heapq
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from convkit.formats.onnx.tensors import Malformed, all_nodes, subgraphs

MAX_NESTING = 16
"""How deep subgraphs, and functions that call functions, may go."""
MAX_EXPANDED_NODES = 2_000_000
"""How many nodes a model's functions may expand to."""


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
    """Raise `Malformed` unless the model is well formed. Nodes that are out of order are sorted in place."""
    if not model.HasField("graph") or not model.graph.output:
        raise Malformed("it holds no graph with outputs")
    if not model.opset_import and model.ir_version >= 3:
        raise Malformed("it names no opset, so it may be cut short")
    _text(entry.domain for entry in model.opset_import)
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


def _text(items: Iterable[Any]) -> None:
    if not all(isinstance(item, str) for item in items):  # protobuf gives bytes for broken UTF-8
        raise Malformed("a name in it is not valid UTF-8")


def _check_graph(graph: GraphProto, outer: ChainMap[str, None], opsets: Mapping[str, int], depth: int) -> set[str]:
    """Returns the names that the graph reads from enclosing graphs."""
    if depth > MAX_NESTING:
        raise Malformed(f"its subgraphs are nested more than {MAX_NESTING} deep")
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


def _check_calls(model: ModelProto) -> None:
    """Functions may not call themselves, nor expand to a graph that fills the memory."""
    functions = {function_key(function): function for function in model.functions}
    known: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(nodes: Iterable[NodeProto], depth: int) -> tuple[int, int]:
        size = height = 0
        for key in map(function_key, all_nodes(nodes)):
            if key in functions and key not in known and depth < MAX_NESTING:
                known[key] = measure(functions[key].node, depth + 1)
            inner, below = known.get(key, (0, MAX_NESTING if key in functions else -1))
            size, height = size + 1 + inner, max(height, below + 1)
            if depth + height > MAX_NESTING:
                raise Malformed(f"its functions call themselves, or are nested more than {MAX_NESTING} deep")
        return size, height

    if functions and measure(model.graph.node, 0)[0] > MAX_EXPANDED_NODES:
        raise Malformed(f"its functions expand to more than {MAX_EXPANDED_NODES:,} nodes")
    for function in model.functions:
        measure(function.node, 0)
