"""Who makes and who reads each value of a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from convkit.ir.graph import Node, Value


class Wiring:
    """An index of nodes that stand in execution order."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.position = {node: index for index, node in enumerate(nodes)}
        self.maker = {value: node for node in nodes for value in node.outputs}
        self.named = {value.name: value for value in self.maker}
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        for node in nodes:
            for value in node.inputs:
                self.readers[value].append(node)

    def after(self, start: Iterable[Value], limit: int) -> list[Node]:
        """Up to `limit` nodes that depend on the elements of `start`, the nearest first."""
        found: dict[Node, None] = {}
        waiting = list(start)
        for value in waiting:
            for node in self.readers.get(value, ()):
                if node not in found and len(found) < limit and not node.op.endswith((".Shape", ".sym_size.int")):
                    found[node] = None
                    waiting.extend(node.outputs)
        return list(found)

    def before(self, wanted: Iterable[Value], is_known: Callable[[Value], bool]) -> tuple[list[Node], list[Value]]:
        """The nodes that make `wanted` from the nearest known values, in order, and those values."""
        nodes = {self.maker[value]: None for value in wanted if value in self.maker}
        known: dict[Value, None] = {}
        waiting = [value for node in nodes for value in node.inputs]
        for value in waiting:
            if is_known(value):
                known[value] = None
            elif (node := self.maker.get(value)) and node not in nodes:
                nodes[node] = None
                waiting.extend(node.inputs)
        return sorted(nodes, key=self.position.__getitem__), list(known)
