"""The second side of a comparison, where it is no conversion of the first, opened so that its values can be read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from convkit.ir.graph import Dim, Graph, Node, Tensors, Value
from convkit.ir.wiring import Wiring
from convkit.mapping.target import Cut
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError

Known: TypeAlias = dict[Value, Any]


class Candidate(ABC):
    """A model that can be run. If its graph has no nodes, only its outputs can be compared."""

    format: str
    runtime: Runtime
    """The one that runs it by default."""
    opset: int | None = None
    precision = ""
    """The coarsest float that it computes in, if that is coarser than its types say."""
    draws = False
    """Whether it draws random numbers, which a comparison takes from a table."""
    narrows = False
    """Whether its outputs come in fewer dtypes than models have."""

    def __init__(self, given: Any, name: str, graph: Graph, files: Sequence[Path] = ()) -> None:
        self.given, self.name, self.graph, self.files = given, name, graph, list(files)

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.graph.nodes)

    @abstractmethod
    def open(self, runtime: Runtime, options: RunOptions) -> Session:
        """The whole model."""

    def require_unchanged(self) -> None:  # noqa: B027 - most hold all that they need
        """Raise if the model is no longer the one that was given."""


class Layered(Candidate):
    """A candidate of which any inner value can be read or replaced."""

    @abstractmethod
    def compute(
        self, nodes: Sequence[Node], outputs: Sequence[Value], given: Known, runtime: Runtime, options: RunOptions
    ) -> list[Any]:
        """What `nodes` make of `outputs`. They read `given` in place of those values, even of one that they make."""

    def mentions(self, node: Node, module: str) -> bool:
        """Whether a node's name or metadata puts it in this module."""
        return node.origin.module == module

    def write_reproducer(self, piece: Cut, layer: Node, expected: dict[str, Any], folder: Path) -> None:
        """Write the nodes that stand for `layer`. `expected` holds each output's value, rtol and atol."""
        raise ConvkitError(f"{self.name} is no ONNX model, so its layers cannot be written as a reproducer.")


class Foreign:
    """A candidate in a runtime, with its inputs and outputs paired with a source's."""

    def __init__(self, file: Candidate, source: Graph, runtime: Runtime, options: RunOptions) -> None:
        self.file, self.graph, self.runtime, self.options = file, file.graph, runtime, options
        self.wiring = file.wiring
        self._source = source
        self._sessions: dict[bool, Session] = {}
        ours, theirs = source.inputs, self.graph.inputs
        inputs = _pair(theirs, [value.name for value in theirs], ours, [value.name for value in ours])
        for index, value in enumerate(theirs):
            if index not in inputs:
                listed = ", ".join(map(repr, ours))
                raise ConvkitError(f"{file.name} takes {value!r}, which fits no input of the source ({listed}).")
        self.entries = {ours[j]: theirs[i] for i, j in inputs.items()}
        """The file's input for each of the source's that it takes."""
        self._outputs = _pair(source.outputs, source.output_names, self.graph.outputs, self.graph.output_names)
        spare = [index for index in range(len(self.graph.outputs)) if index not in self._outputs.values()]
        unpaired = [index for index in range(len(source.outputs)) if index not in self._outputs]
        self._outputs.update(zip(unpaired, spare, strict=False))  # so that a wrong type is reported as one
        self.ends = {source.outputs[i]: self.graph.outputs[j] for i, j in self._outputs.items()}
        """The file's output for each of the source's that it gives."""

    def axes(self) -> list[tuple[Value, int, Dim, Dim]]:
        """Each axis of each input that both take, with its size in the source and in the file."""
        return [
            (ours, axis, *sizes)
            for ours, theirs in self.entries.items()
            if ours.kind == "tensor" and ours.dims is not None and theirs.dims is not None and ours.rank == theirs.rank
            for axis, sizes in enumerate(zip(ours.dims, theirs.dims, strict=True))
        ]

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
            self._sessions[optimize] = self.file.open(self.runtime, replace(self.options, optimize=optimize))
        given = {value.name: data for value, data in self.given(feeds).items()}
        results = self._sessions[optimize].run(given, self.graph.output_names)
        return [results[self._outputs[i]] if i in self._outputs else None for i in range(len(self._source.outputs))]

    def compute(self, nodes: Sequence[Node], known: Known, replaced: Mapping[Value, Any]) -> Known:
        """What `nodes` give, reading `replaced` in place of those values, and `known` for the rest.

        What they need and neither holds is computed too.
        """
        made = [value for node in nodes for value in node.outputs]
        own = set(made)
        needed, _ = self.wiring.before(made, lambda v: v in replaced or (v not in own and v in known))
        outputs, inner = [value for value in made if value.kind == "tensor"], {v for n in needed for v in n.outputs}
        read = (value for node in needed for value in node.inputs)
        given = {
            value: replaced[value] if value in replaced else known[value]
            for value in read
            if value in replaced or (value.const is None and value not in inner)
        }
        if not outputs:
            return {}
        assert isinstance(self.file, Layered)
        results = self.file.compute(needed, outputs, given, self.runtime, replace(self.options, optimize=False))
        return dict(zip(outputs, results, strict=True))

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
