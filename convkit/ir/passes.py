"""Small rewrites of a graph. Each returns a new graph, and the nodes keep their provenance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.ir.graph import Array, Graph, Node, Value

_SMALL = 16  # elements; a copy of a constant this small costs less than a node does


def prune(graph: Graph) -> Graph:
    """Drop the nodes that no output depends on."""
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            if node.subgraphs:
                node = node.rewritten(lambda arg: prune(arg) if isinstance(arg, Graph) else arg)
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=kept[::-1])


def substitute(graph: Graph, swaps: dict[Value, Value]) -> Graph:
    """Read `swaps[value]` wherever `value` was read."""

    def change(arg: Value | Graph) -> Value | Graph:
        return substitute(arg, swaps) if isinstance(arg, Graph) else swaps.get(arg, arg)

    nodes = [node.rewritten(change) for node in graph.nodes]
    return replace(graph, nodes=nodes, outputs=[swaps.get(value, value) for value in graph.outputs])


def merge_duplicates(graph: Graph, *, identity: str, is_pure: Callable[[Node], bool]) -> Graph:
    """Drop `identity` nodes, and keep one of each set of equal constants and of equal nodes."""
    swaps: dict[Value, Value] = {}
    constants: dict[Hashable, Value] = {}
    for value in graph.free_values():
        if value.const is not None:
            swaps[value] = constants.setdefault(array_key(value.const), value)

    def change(arg: Value | Graph) -> Value | Graph:
        return visit(arg) if isinstance(arg, Graph) else swaps.get(arg, arg)

    def visit(scope: Graph) -> Graph:
        seen: dict[Hashable, Node] = {}
        kept = []
        for node in scope.nodes:
            node = node.rewritten(change)
            if node.op == identity:
                swaps[node.outputs[0]] = node.args[0]
                continue
            key = (node.op, len(node.outputs), _key(node.args), _key(sorted(node.kwargs.items())))
            first = seen.setdefault(key, node) if is_pure(node) else node
            if first is node:
                kept.append(node)
            else:
                swaps.update(zip(node.outputs, first.outputs, strict=True))
        return replace(scope, nodes=kept, outputs=[swaps.get(v, v) for v in scope.outputs])

    return visit(graph)


def fold_constants(graph: Graph) -> Graph:
    """Store the results that are known (`Value.const`) in place of the nodes that compute them.

    A node stays if its result would be a second copy of a weight that something else reads too,
    as the transpose of a tied embedding table would be. Needs a pruned graph without duplicates.
    """
    readers = Counter(value for node in graph.nodes for value in set(node.inputs))
    readers.update(graph.outputs)
    computed: set[Value] = set()
    kept = []
    for node in graph.nodes:
        results = [value.const for value in node.outputs if value.const is not None]
        if len(results) == len(node.outputs):
            size = sum(result.size for result in results)
            copies = (
                value.const is not None
                and _SMALL < value.const.size < 2 * size
                and (readers[value] > 1 or value in computed)
                for value in node.inputs
            )
            if not any(copies):
                continue
        computed.update(node.outputs)
        kept.append(node)
    return prune(replace(graph, nodes=kept))


def array_key(array: Array) -> Hashable:
    """Small arrays are equal by content; large ones only when they are the same memory."""
    if array.size <= 1024:
        return (array.dtype, array.shape, array.tobytes())
    return (array.dtype, array.shape, array.strides, array.__array_interface__["data"][0])


def _key(arg: Any) -> Hashable:
    if isinstance(arg, (list, tuple)):
        return tuple(_key(item) for item in arg)
    if isinstance(arg, np.ndarray):
        return array_key(arg)
    return arg if isinstance(arg, (Value, Graph)) else repr(arg)
