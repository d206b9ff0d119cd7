"""From the two markers of a loop in a trace to one node that holds its body."""

from __future__ import annotations

from dataclasses import replace

from convkit.formats.torch.branches import Disagreement
from convkit.formats.torch.checks import ASSUME
from convkit.formats.torch.dynamic import markers
from convkit.formats.torch.reader import Reader
from convkit.formats.torch.traces import Trace
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import prune
from convkit.ir.wiring import Wiring


def rolled(graph: Graph, body: Graph, trace: Trace, index: int, reader: Reader) -> Graph:
    """`graph` with a loop in place of the markers of one decision, whose flag is its last output and is dropped.

    `body` gives what the end marker takes, on every path through a round.
    """
    wiring = Wiring(graph.nodes)
    end = wiring.maker[trace.marked(index)]
    begin = wiring.maker[trace.wiring.maker[trace.marked(index)].args[0]]
    outside = set(trace.graph.nodes[: trace.wiring.position[trace.wiring.maker[begin.outputs[0]]] + 1])
    _, _, rows, carried, _, sizes = end.native.args
    body = prune(replace(body, outputs=body.outputs[: 1 + len(rows) + len(carried)]))
    inside = Graph(list(begin.outputs), [node for node in body.nodes if node not in outside], body.outputs)
    others = [value for value in inside.free_values() if value.const is None]
    closed = reader.copied(replace(inside, inputs=[*inside.inputs, *others]), {})
    given = iter(sizes[1:])
    fakes = (reader.fakes[row] for row in end.outputs[1 : 1 + len(rows)])
    types = [[fake.dtype, *(next(given) for _ in fake.shape[1:])] for fake in fakes]
    going, limit, start, *_ = begin.native.args
    outputs: list[Value] = list(end.outputs[1:])
    loop = (
        [reader.call(markers.loop, (going, limit, closed, start, others, types), outputs, begin.origin)]
        if outputs
        else []
    )
    nodes: list[Node] = [each for node in graph.nodes for each in (loop if node is end else [node])]
    result = prune(replace(graph, nodes=nodes, outputs=graph.outputs[:-1]))
    made = {value for node in result.nodes for value in node.outputs}
    if begin.outputs[0] in made:
        raise Disagreement("a value that the loop computes leaves it other than through a variable or a list")
    if made.isdisjoint(outputs) and any(node.native.function is ASSUME for node in closed.walk()):
        raise Disagreement("the loop does nothing but check something")
    return result
