"""What the passes over an MNN graph share: looking back from a node, and replacing it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from convkit.formats.mnn.builder import MnnBuilder
from convkit.formats.mnn.emitter import is_single
from convkit.formats.mnn.schema import PREFIX
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import prune


class Rewriter(MnnBuilder):
    """Walks a graph once. New nodes take the provenance of the node that they replace, the last of a pattern."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(None)
        self.graph = graph
        self.makers: dict[Value, Node] = {}
        self.readers = Counter(value for node in graph.nodes for value in node.inputs)
        self.readers.update(graph.outputs)
        for node in graph.walk():
            self.names.fresh(node.name)

    def run(self, *steps: Callable[[Any, Node], Value | None]) -> Graph:
        """Replace each node by the value that the first fitting step gives."""
        swaps: dict[Value, Value] = {}

        def swap(arg: Value | Graph) -> Value | Graph:
            if isinstance(arg, Value):
                return swaps.get(arg, arg)
            return replace(arg, nodes=[node.rewritten(swap) for node in arg.nodes], outputs=[*map(swap, arg.outputs)])  # type: ignore[list-item]

        for node in self.graph.nodes:
            if node.subgraphs or any(value in swaps for value in node.args):
                node = node.rewritten(swap)
            start, old = len(self.nodes), node.outputs[0]
            self.node = self.layer = Node(node.layer, node.op, origin=node.origin)
            new = next(filter(None, (step(self, node) for step in steps)), None)
            if new is None:
                self.nodes.append(node)
            else:
                swaps[old] = new
                self.readers[new] += self.readers[old]
                if new.const is None and any(new in made.outputs for made in self.nodes[start:]):
                    new.name, new.dims = old.name, old.dims
            self.makers.update((value, made) for made in self.nodes[start:] for value in made.outputs)
        outputs = [swaps.get(value, value) for value in self.graph.outputs]
        return prune(replace(self.graph, nodes=self.nodes, outputs=outputs))

    def made_by(self, value: Value | None, op: str, **attributes: Any) -> Node | None:
        """The node that makes `value`, if it is this op with these attributes."""
        node = self.makers.get(value) if value else None
        return node if node and is_op(node, op, **attributes) else None

    def operands(self, value: Value | None, kind: str) -> tuple[Any, ...]:
        """The two inputs of the BinaryOp, or the one of the UnaryOp, that makes `value`; else nothing."""
        node = self.made_by(value, "BinaryOp", opType=kind) or self.made_by(value, "UnaryOp", opType=kind)
        return node.args if node else ()

    def beside(self, value: Value | None, kind: str, number: float) -> Value | None:
        """`x`, if `value` is `x` combined with `number`. The number is second unless the op is symmetric."""
        pair = self.operands(value, kind)
        orders = [pair] if kind in ("REALDIV", "SUB") else [pair, pair[::-1]]
        return next((order[0] for order in orders if pair and is_number(order[1], number, order[0])), None)


def is_op(node: Node, op: str, **attributes: Any) -> bool:
    """Whether `node` is this op, with at least these attributes."""
    return node.op == PREFIX + op and all(node.kwargs.get(name) == value for name, value in attributes.items())


def number_in(value: Value, partner: Value) -> float | None:
    """The constant's one number, if broadcasting it adds no axis to `partner`."""
    if value.const is None or not is_single(value) or value.rank > len(partner.dims or ()):
        return None
    return float(value.const.item())


def is_number(value: Value, number: float, partner: Value) -> bool:
    """Whether `value` is `number`, to the precision of float32."""
    found = number_in(value, partner)
    return found is not None and abs(found - number) <= 1e-6 * abs(number)


def constant_operand(node: Node, kind: str) -> tuple[Value, Value] | None:
    """The computed and the constant input of an ADD or MUL that has one of each."""
    if not is_op(node, "BinaryOp", opType=kind) or (node.args[0].const is None) == (node.args[1].const is None):
        return None
    return (node.args[0], node.args[1]) if node.args[0].const is None else (node.args[1], node.args[0])
