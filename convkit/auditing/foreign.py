"""Somebody else's ONNX model, opened so that any of its values can be read or replaced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from convkit.formats.onnx.read import open_model, opset_of, read_graph
from convkit.ir.graph import Array, Graph, Node, Value
from convkit.ir.passes import substitute
from convkit.mapping.source import Tensors
from convkit.runtimes.onnxruntime import Session, execute
from convkit.system.errors import ConvkitError

Known = dict[Value, Any]


class Wiring:
    """Who makes and who reads each value of a graph."""

    def __init__(self, graph: Graph) -> None:
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.maker = {value: node for node in graph.nodes for value in node.outputs}
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for value in node.inputs:
                self.readers[value].append(node)

    def after(self, start: Iterable[Value], limit: int) -> list[Node]:
        """Up to `limit` nodes that depend on `start`, the nearest first."""
        found: dict[Node, None] = {}
        waiting = list(start)
        for value in waiting:
            for node in self.readers[value]:
                # What follows from a tensor's shape alone says nothing of its values.
                if node not in found and len(found) < limit and not node.op.endswith((".Shape", ".sym_size.int")):
                    found[node] = None
                    waiting.extend(node.outputs)
        return list(found)

    def before(self, start: Value, stop: Callable[[Value], bool]) -> tuple[list[Node], list[Value]]:
        """The nodes that make `start` from the nearest values for which `stop` holds, and those values."""
        nodes: dict[Node, None] = {}
        ends = []
        waiting = [start]
        for value in waiting:
            if value is not start and stop(value):
                ends.append(value)
            elif (node := self.maker.get(value)) and node not in nodes:
                nodes[node] = None
                waiting.extend(node.inputs)
        return sorted(nodes, key=self.position.__getitem__), ends


class Foreign:
    """The file, with its inputs and outputs paired with a source's."""

    def __init__(self, path: Path, source: Graph) -> None:
        model = open_model(path)
        self.path, self.opset = path, opset_of(model)
        self.graph = read_graph(model, path.parent, name=str(path))
        self.wiring = Wiring(self.graph)
        names = [value.name for value in source.inputs]
        self.inputs = _pair(self.graph.inputs, [v.name for v in self.graph.inputs], source.inputs, names)
        """For each of the file's inputs, the position of the source's."""
        for index, value in enumerate(self.graph.inputs):
            if index not in self.inputs:
                theirs = ", ".join(map(repr, source.inputs))
                raise ConvkitError(f"{path} takes {value!r}, which fits no input of the source ({theirs}).")
        self.outputs = _pair(source.outputs, source.output_names, self.graph.outputs, self.graph.output_names)
        """For each of the source's outputs that the file gives, the position of the file's."""
        spare = [index for index in range(len(self.graph.outputs)) if index not in self.outputs.values()]
        unpaired = [index for index in range(len(source.outputs)) if index not in self.outputs]
        self.outputs.update(zip(unpaired, spare, strict=False))  # so that a wrong type is reported as one
        self._source = source

    def feeds(self, feeds: Tensors) -> Known | None:
        """The source's inputs as the file's; None if the file has fixed another size."""
        given = {self.graph.inputs[i]: feeds[self._source.inputs[j].name] for i, j in self.inputs.items()}
        for value, data in given.items():
            if any(
                isinstance(dim, int) and dim != size for dim, size in zip(value.dims or (), data.shape, strict=False)
            ):
                return None
        return {value: data.astype(value.dtype, copy=False) for value, data in given.items()}

    @cached_property
    def _session(self) -> Session:
        return Session(self.path)

    def run(self, given: Known, *, optimize: bool = True) -> list[Any]:
        """The counterparts of the source's outputs; None for one that the file lacks."""
        session = self._session if optimize else Session(self.path, optimize=False)
        results = session.run({value.name: data for value, data in given.items()})
        return [results[self.outputs[i]] if i in self.outputs else None for i in range(len(self._source.outputs))]

    def compute(self, nodes: Sequence[Node], known: Known, replaced: Mapping[Value, Array]) -> Known:
        """What `nodes` give, reading `replaced` in place of those values, and `known` for the rest."""
        entries = {value: Value(f"in.{value.name}", value.dtype) for value in replaced}
        graph = substitute(Graph([], list(nodes), []), entries)
        data = known | {entries[value]: array for value, array in replaced.items()}
        inputs = [value for value in graph.free_values() if value.const is None]
        outputs = [value for node in nodes for value in node.outputs if value.kind == "tensor"]
        runnable = Graph(inputs, graph.nodes, outputs, [value.name for value in outputs])
        results = execute(runnable, self.opset, {value.name: data[value] for value in inputs}) if outputs else []
        return dict(zip(outputs, results, strict=True))


def _pair(
    ours: Sequence[Value], our_names: Sequence[str], theirs: Sequence[Value], their_names: Sequence[str]
) -> dict[int, int]:
    """Positions paired by name, and what is left in order, passing over those whose type cannot fit."""
    pairs = {index: their_names.index(name) for index, name in enumerate(our_names) if name in their_names}
    for index, value in enumerate(ours):
        free = (j for j, other in enumerate(theirs) if j not in pairs.values() and _may_fit(value, other))
        if index not in pairs and (found := next(free, None)) is not None:
            pairs[index] = found
    return pairs


def _may_fit(one: Value, other: Value) -> bool:
    if one.dtype.kind != other.dtype.kind:
        return False
    if one.dims is None or other.dims is None:
        return True
    # The first axis is left out: a file may have fixed another batch, which is reported later.
    sizes = zip(one.dims[1:], other.dims[1:], strict=False)
    return one.rank == other.rank and all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))
