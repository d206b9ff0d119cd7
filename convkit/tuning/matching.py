"""How a pattern takes torch ops into a group, and when one node can stand for that group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from convkit.ir.graph import Graph, Node, Value

FUSED = "fused"
"""The namespace of the nodes that stand for a group."""
_T = TypeVar("_T")
RESHAPES = {"view", "reshape", "_unsafe_view", "flatten", "unflatten"}
_COPIES = {"contiguous", "clone", "alias", "detach", "to", "type_as", "lift_fresh_copy", *RESHAPES}


class _NoMatch(Exception):
    pass


@dataclass(frozen=True)
class Group:
    """Source nodes, and the one node that does their work. It has the name of the last of them."""

    fused: Node
    members: tuple[Node, ...]


def kind(node: Node) -> str:
    """`add` for `aten.add.Tensor` and `aten.add_.Tensor`."""
    namespace, name, *_ = (*node.op.split("."), "")
    return name.rstrip("_") if namespace == "aten" else ""


def arguments(node: Node) -> dict[str, Any]:
    defaults = {parameter.name: parameter.default for parameter in node.parameters}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


def need(condition: object) -> None:
    if not condition:
        raise _NoMatch


def is_weight(value: Any, rank: int) -> bool:
    return isinstance(value, Value) and value.const is not None and value.rank == rank and value.dtype == np.float32


def _passes_on(node: Node) -> bool:
    """Whether the node's result is its first argument, as with dropout in eval mode."""
    if not node.args or len(node.outputs) != 1 or not isinstance(node.args[0], Value):
        return False
    if kind(node) == "dropout":
        return not arguments(node)["train"]
    if kind(node) == "slice":
        given = arguments(node)
        return not given["start"] and given["end"] in (None, 2**63 - 1) and given["step"] == 1
    return kind(node) in _COPIES and node.args[0].type == node.outputs[0].type and None not in node.args[0].shape


def swaps(node: Node, first: int, second: int) -> bool:
    """Whether the node exchanges these two of four axes."""
    if kind(node) == "transpose" and node.args[0].rank == 4:
        return {axis % 4 for axis in node.args[1:]} == {first, second}
    order = [{first: second, second: first}.get(axis, axis) for axis in range(4)]
    return kind(node) == "permute" and [axis % 4 for axis in node.args[1]] == order


class Matcher:
    """Grows one group at a time, from its last node back."""

    def __init__(self, graph: Graph, fixed: Collection[str]) -> None:
        self.graph, self.taken = graph, set(fixed)
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.maker = {value: node for node in graph.nodes for value in node.outputs}
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for value in set(node.inputs):
                self.readers[value].append(node)
        self.members: list[Node] = []

    def groups(self, *patterns: Callable[[Node], Node]) -> Iterator[Group]:
        """Each pattern is tried from the node that ends it."""
        for pattern in patterns:
            for node in self.graph.nodes:
                self.members = [node]
                try:
                    need(len(node.outputs) == 1 and node.outputs[0].dtype == np.float32 and node.outputs[0].dims)
                    fused = pattern(node)
                    need(self.is_closed(fused, node))
                except _NoMatch:
                    continue
                self.taken.update(member.name for member in self.members)
                yield Group(fused, tuple(self.members))

    def is_closed(self, fused: Node, last: Node) -> bool:
        """Whether everything that others read from the group is given by `fused`, and in time."""
        for member in self.members:
            for value in member.outputs:
                outside = [reader for reader in self.readers[value] if reader not in self.members]
                if value not in fused.outputs and (outside or value in self.graph.outputs):
                    return False
                if any(self.position[reader] < self.position[last] for reader in outside):
                    return False
        return self.taken.isdisjoint(member.name for member in self.members)

    def peek(self, value: Any) -> Node | None:
        """The node that makes `value`, looking through those that only pass it on."""
        node = self.maker.get(value) if isinstance(value, Value) else None
        return self.peek(node.args[0]) if node and _passes_on(node) else node

    def is_made_by(self, value: Any, *kinds: str) -> bool:
        node = self.peek(value)
        return node is not None and kind(node) in kinds

    def take(self, value: Any, *kinds: str) -> Node:
        """Add the maker of `value` to the group, with the nodes in between."""
        need(self.is_made_by(value, *kinds))
        while _passes_on(node := self.maker[value]):
            self.members.append(node)
            value = node.args[0]
        self.members.append(node)
        return node

    def node(self, op: str, last: Node, about: Node, *args: Any, **kwargs: Any) -> Node:
        return Node(last.name, f"{FUSED}.{op}", args, kwargs, last.outputs, about.origin)

    def maybe(self, part: Callable[[], _T]) -> _T | None:
        """A part of a pattern that it can do without."""
        before = len(self.members)
        try:
            found = part()
            added = self.members[before:]
            need(all(self.is_inner(value) for member in added for value in member.outputs))
            need(self.taken.isdisjoint(member.name for member in added))
        except _NoMatch:
            del self.members[before:]
            return None
        return found

    def is_inner(self, value: Value) -> bool:
        return value not in self.graph.outputs and all(reader in self.members for reader in self.readers[value])
