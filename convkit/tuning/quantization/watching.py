"""Run a draft in float, and look at what its nodes read and make."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.ir.passes import prune
from convkit.mapping.draft import Draft
from convkit.mapping.source import Case
from convkit.runtimes.onnxruntime import OrtSession
from convkit.system.errors import RunError
from convkit.system.progress import stage

_NODES, _CASES = 48, 16  # at once, so that memory holds only a few values of a few cases


class Piece:
    """A graph that is opened once and run many times. Its weights are fed, so they are never serialised."""

    def __init__(self, graph: Graph, opset: int) -> None:
        written = outline(graph, opset)
        model = written.with_weights_as_inputs()
        for value in (*model.graph.input[: len(graph.inputs)], *model.graph.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        self._weights = {name: np.ascontiguousarray(data) for name, data in written.weights.items()}
        self._names = [value.name for value in model.graph.input[: len(graph.inputs)]]
        self._session = OrtSession(model.SerializeToString(), optimize=False)

    def run(self, inputs: Iterable[Any]) -> list[Any]:
        """The outputs, for data in the order of the graph's inputs."""
        return self._session.run(dict(zip(self._names, inputs, strict=True)) | self._weights)


def computed(nodes: Iterable[Node]) -> list[Node]:
    """Without the nodes whose results are known."""
    return [node for node in nodes if any(value.const is None for value in node.outputs)]


def graph_of(source: Graph, draft: Draft) -> Graph:
    """The nodes of a draft that an output depends on."""
    inputs, outputs = ([draft.bound[value] for value in side] for side in (source.inputs, source.outputs))
    nodes = computed(node for mapping in draft.mappings for node in mapping.nodes)
    return prune(Graph(inputs, nodes, outputs, source.output_names))


def watch_nodes(
    source: Graph, draft: Draft, opset: int, chosen: Collection[Value], cases: Sequence[Case]
) -> Iterator[tuple[Case, Node, dict[Value, Any]]]:
    """On each case, each node whose first output is `chosen`, with the data of its inputs and outputs.

    A case that we made up ends where the model refuses it. Any other raises `RunError`.
    """
    graph = graph_of(source, draft)
    nodes = graph.nodes[: max((i + 1 for i, node in enumerate(graph.nodes) if node.outputs[0] in chosen), default=0)]
    last_read = {value: index for index, node in enumerate(nodes) for value in node.inputs}
    starts, batches = range(0, len(nodes), _NODES), range(0, len(cases), _CASES)
    with stage("Measuring ranges", len(starts) * len(batches)) as advance:
        for first in batches:
            known = [
                (case, dict(zip(graph.inputs, in_order(source, case.feeds), strict=True)))
                for case in cases[first : first + _CASES]
            ]
            for start in starts:
                window, end = nodes[start : start + _NODES], start + _NODES
                shown = [node for node in window if node.outputs[0] in chosen]
                wanted = {value for node in shown for value in (*node.inputs, *node.outputs)}
                made = [v for node in window for v in node.outputs if v in wanted or last_read.get(v, -1) >= end]
                part = Graph([], window, made, [value.name for value in made])
                part = replace(part, inputs=[value for value in part.free_values() if value.const is None])
                piece, earlier, known = Piece(part, opset) if made else None, known, []
                for case, values in earlier:
                    try:
                        values |= zip(made, piece.run(values[v] for v in part.inputs) if piece else (), strict=True)
                    except RunError as error:
                        if case.generated:
                            continue
                        raise RunError(f"The model does not run on {case.name}: {error}") from error
                    yield from ((case, node, values) for node in shown)
                    known.append((case, {v: data for v, data in values.items() if last_read.get(v, -1) >= end}))
                    values.clear()
                advance()


def in_order(source: Graph, feeds: Tensors) -> list[Any]:
    return [feeds[value.name] for value in source.inputs]


def batch_size(source: Graph, feeds: Tensors) -> int:
    """How many rows `some_rows` can choose from; 1 unless the first axis of the first input is dynamic."""
    first = source.inputs[0] if source.inputs else None
    is_free = first is not None and first.kind != "sequence" and first.dims and isinstance(first.dims[0], str)
    return len(feeds[first.name]) if first and is_free else 1


def some_rows(source: Graph, feeds: Tensors, rows: slice) -> Tensors:
    """`feeds` with a part of their batch."""
    if batch_size(source, feeds) < 2:
        return feeds
    batch = source.inputs[0].shape[0]
    return feeds | {
        value.name: feeds[value.name][tuple(rows if dim == batch else slice(None) for dim in value.dims)]
        for value in source.inputs
        if value.kind != "sequence" and value.dims
    }
