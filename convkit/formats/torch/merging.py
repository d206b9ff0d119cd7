"""Where two paths through a model meet again, the rest is captured once. So branches in a row do not multiply."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from convkit.formats.torch.branches import form
from convkit.formats.torch.reader import Reader
from convkit.formats.torch.traces import Trace
from convkit.ir.graph import Graph, Value
from convkit.ir.passes import prune


@dataclass(frozen=True)
class Onward:
    """A trace from one of its questions on."""

    trace: Trace
    index: int
    outputs: list[Value]
    """What its own path gives: the results, and the flags from that question on."""

    def later_situations(self) -> list[Hashable]:
        return [decision.situation for decision in self.trace.decisions[self.index :]]

    def is_earlier(self, value: Value) -> bool:
        wiring = self.trace.wiring
        marker = wiring.maker[self.trace.marked(self.index)]
        return value not in wiring.maker or wiring.position[wiring.maker[value]] < wiring.position[marker]


def continued(ours: Onward, theirs: Onward, settled: Graph, results: int, reader: Reader) -> Graph | None:
    """Our nodes up to the question, and then those of `settled`, which is their graph for all paths from there.

    Its outputs are the results. None if the two do not go on alike after all.
    """
    if (twins := _twins(ours, theirs, reader)) is None:
        return None
    wiring = theirs.trace.wiring
    whole = prune(replace(settled, outputs=settled.outputs[:results]))
    later = [
        node for node in whole.nodes if not (node.outputs[0] in wiring.maker and theirs.is_earlier(node.outputs[0]))
    ]
    unknown = [value for value in Graph([], later, whole.outputs).free_values() if value not in twins]
    sizes, _ = wiring.before(unknown, twins.__contains__)
    if any(value.kind != "number" for node in sizes for value in node.outputs):
        return None
    rest = reader.copied(Graph([], [*sizes, *later], whole.outputs), twins)
    before = [node for node in ours.trace.graph.nodes if ours.is_earlier(node.outputs[0])]
    return replace(ours.trace.graph, nodes=[*before, *rest.nodes], outputs=rest.outputs)


def _twins(ours: Onward, theirs: Onward, reader: Reader) -> dict[Value, Value] | None:
    """Our value for each that they read from before the question; None unless both compute the same from those."""
    if len(ours.outputs) != len(theirs.outputs) or ours.later_situations() != theirs.later_situations():
        return None
    pairs: dict[Value, Value] = {}
    waiting = list(zip(ours.outputs, theirs.outputs, strict=True))
    for one, other in waiting:
        if one.const is not None or other.const is not None:
            same = form(one, id) == form(other, id)
        elif (size := reader.in_input_sizes(other)) is not None:
            same = size == reader.in_input_sizes(one)
        elif other in pairs or theirs.is_earlier(other):
            same = pairs.setdefault(other, one) is one and ours.is_earlier(one) == theirs.is_earlier(other)
        elif same := not ours.is_earlier(one):
            pairs[other] = one
            a, b = ours.trace.wiring.maker[one], theirs.trace.wiring.maker[other]
            same = form(a, lambda _: None) == form(b, lambda _: None) and a.outputs.index(one) == b.outputs.index(other)
            waiting += zip(a.inputs, b.inputs, strict=False)
        if not same:
            return None
    return {other: one for other, one in pairs.items() if theirs.is_earlier(other)}
