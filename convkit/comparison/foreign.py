"""A model file whose names say nothing of its source, opened so that any of its values can be read or replaced."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from convkit.ir.graph import Array, Graph, Node, Tensors, Value
from convkit.ir.passes import substitute
from convkit.ir.wiring import Wiring
from convkit.mapping.target import Cut
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError

Known: TypeAlias = dict[Value, Any]


class ForeignFile(ABC):
    """What a format must offer for its files to be audited."""

    def __init__(self, path: Path, graph: Graph, opset: int | None) -> None:
        self.path, self.graph, self.opset = path.absolute(), graph, opset

    @abstractmethod
    def execute(self, graph: Graph, feeds: Tensors, runtime: Runtime, options: RunOptions) -> list[Any]:
        """Run some of the file's nodes."""

    @abstractmethod
    def mentions(self, node: Node, module: str) -> bool:
        """Whether a node's name or metadata puts it in this module."""

    @abstractmethod
    def write_reproducer(self, piece: Cut, layer: Node, expected: dict[str, Any], folder: Path) -> None:
        """Write the file's nodes that stand for `layer`. `expected` holds each output's value, rtol and atol."""


class Foreign:
    """The file in a runtime, with its inputs and outputs paired with a source's."""

    def __init__(self, file: ForeignFile, source: Graph, runtime: Runtime, options: RunOptions) -> None:
        self.file, self.graph, self.runtime, self.options = file, file.graph, runtime, options
        self.wiring = Wiring(self.graph.nodes)
        self._source = source
        self._sessions: dict[bool, Session] = {}
        ours, theirs = source.inputs, self.graph.inputs
        inputs = _pair(theirs, [value.name for value in theirs], ours, [value.name for value in ours])
        for index, value in enumerate(theirs):
            if index not in inputs:
                listed = ", ".join(map(repr, ours))
                raise ConvkitError(f"{file.path} takes {value!r}, which fits no input of the source ({listed}).")
        self.entries = {ours[j]: theirs[i] for i, j in inputs.items()}
        """The file's input for each of the source's that it takes."""
        self._outputs = _pair(source.outputs, source.output_names, self.graph.outputs, self.graph.output_names)
        spare = [index for index in range(len(self.graph.outputs)) if index not in self._outputs.values()]
        unpaired = [index for index in range(len(source.outputs)) if index not in self._outputs]
        self._outputs.update(zip(unpaired, spare, strict=False))  # so that a wrong type is reported as one
        self.ends = {source.outputs[i]: self.graph.outputs[j] for i, j in self._outputs.items()}
        """The file's output for each of the source's that it gives."""

    def accepts(self, feeds: Tensors) -> bool:
        """False if the file has fixed another size."""
        sizes = (
            zip(v.dims or (), data.shape, strict=False) for v, data in self.given(feeds).items() if v.kind == "tensor"
        )
        return not any(isinstance(dim, int) and dim != size for pairs in sizes for dim, size in pairs)

    def given(self, feeds: Tensors) -> Known:
        """The source's inputs as the file's."""
        pairs = ((theirs, feeds[ours.name]) for ours, theirs in self.entries.items())
        return {v: data.astype(v.dtype, copy=False) if v.kind == "tensor" else data for v, data in pairs}

    def run(self, feeds: Tensors, optimize: bool) -> list[Any]:
        """The counterparts of the source's outputs; None for one that the file lacks."""
        if optimize not in self._sessions:
            self._sessions[optimize] = self.runtime.open(self.file.path, replace(self.options, optimize=optimize))
        given = {value.name: data for value, data in self.given(feeds).items()}
        results = self._sessions[optimize].run(given, self.graph.output_names)
        return [results[self._outputs[i]] if i in self._outputs else None for i in range(len(self._source.outputs))]

    def compute(self, nodes: Sequence[Node], known: Known, replaced: Mapping[Value, Array]) -> Known:
        """What `nodes` give, reading `replaced` in place of those values, and `known` for the rest.

        What they need and neither holds is computed too.
        """
        made = [value for node in nodes for value in node.outputs]
        own = set(made)
        needed, _ = self.wiring.before(made, lambda v: v in replaced or (v not in own and v in known))
        entries = {value: Value(f"in.{value.name}", value.dtype) for value in replaced}
        graph = substitute(Graph([], needed, []), entries)
        data = known | {entries[value]: array for value, array in replaced.items()}
        inputs = [value for value in graph.free_values() if value.const is None]
        outputs = [value for value in made if value.kind == "tensor"]
        runnable = Graph(inputs, graph.nodes, outputs, [value.name for value in outputs])
        feeds, plain = {value.name: data[value] for value in inputs}, replace(self.options, optimize=False)
        return (
            dict(zip(outputs, self.file.execute(runnable, feeds, self.runtime, plain), strict=True)) if outputs else {}
        )

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()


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
