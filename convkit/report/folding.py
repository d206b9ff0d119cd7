"""A large graph as its modules, each one box until it is opened."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from convkit.ir.graph import Graph, Names, Node, Value

_WIDEST = 50  # members of a group


@dataclass(frozen=True, eq=False)
class Group:
    """Nodes that run one after another, so that a box in their place makes no cycle."""

    name: str
    members: Sequence[Group | Node]

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for member in self.members for node in (member.nodes if isinstance(member, Group) else [member])]

    def shown(self, is_open: Callable[[Group], bool]) -> Iterator[Group | Node]:
        """The members, with those of the open ones in their place."""
        for member in self.members:
            yield from member.shown(is_open) if isinstance(member, Group) and is_open(member) else [member]


def outline(graph: Graph) -> Group:
    """The graph's modules. Where it has none, or too many side by side, runs of nodes stand in for them."""
    positions = {node: position for position, node in enumerate(graph.nodes, 1)}

    def run(members: Sequence[Group | Node]) -> Group:
        nodes = Group("", members).nodes
        return Group(f"nodes {positions[nodes[0]]} to {positions[nodes[-1]]}", members)

    def members_of(nodes: Sequence[Node], depth: int) -> list[Group | Node]:
        members: list[Group | Node] = []
        for path, together in groupby(nodes, lambda node: node.origin.module.split(".")[: depth + 1]):
            inner: Sequence[Group | Node] = list(together)
            if len(path) > depth and path[-1]:
                inner = members_of(Group("", inner).nodes, depth + 1)
                inner = [Group(".".join(path), inner)] if len(inner) > 1 else inner
            members += inner
        while len(members) > _WIDEST:
            members = [run(members[start : start + _WIDEST]) for start in range(0, len(members), _WIDEST)]
        return members

    return Group("", members_of(graph.nodes, 0))


def _carries_data(value: Value) -> bool:
    """Sizes reach nearly every module, and their edges would push the boxes far apart."""
    is_small = value.dims is not None and len(value.dims) < 2 and all(isinstance(dim, int) for dim in value.dims)
    return value.const is None and not (is_small and value.dtype.kind == "i")


def folded(graph: Graph, members: Sequence[Group | Node]) -> tuple[Graph, dict[str, Group]]:
    """`graph` with a node for each group among `members`, and the groups by the names of those nodes."""
    last_read = {value: position for position, node in enumerate(graph.nodes) for value in node.inputs}
    last_read |= dict.fromkeys(graph.outputs, len(graph.nodes))
    nodes: list[Node] = []
    boxes, names, end = {}, Names(), 0
    for member in members:
        if isinstance(member, Node):
            nodes.append(member)
            end += 1
            continue
        end += len(member.nodes)
        inputs = tuple(filter(_carries_data, Graph([], member.nodes, []).free_values()))
        outputs = tuple(value for node in member.nodes for value in node.outputs if last_read.get(value, 0) >= end)
        parts = member.name.split(".")
        label = " ".join(parts[-2:] if parts[-1].isdecimal() else parts[-1:])
        nodes.append(
            Node(names.fresh(f"{member.name} ({len(member.nodes)} nodes)"), f"module.+ {label}", inputs, {}, outputs)
        )
        boxes[nodes[-1].name] = member
    return replace(graph, nodes=nodes), boxes
