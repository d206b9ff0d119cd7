"""A converted model: how it is saved, run and cut into layers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import prune, substitute
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.source import Tensors
from convkit.system.errors import ConvkitError, RunError

_LAYERS_IN_A_CUT = 1000  # runtimes slow down more than in proportion on graphs with thousands of inputs


@dataclass(frozen=True)
class Cut:
    """Layers cut loose from their model, with the reference values that feed them."""

    graph: Graph
    feeds: Tensors


class Runner(ABC):
    """Runs a target. A runner may hold sessions and processes until it is closed."""

    @abstractmethod
    def run(self, feeds: Tensors, *, optimize: bool = True) -> list[Any]:
        """The outputs of the artifact as it is saved. Raises `RunError`.

        With `optimize` off, the runtime must not rewrite the graph.
        """

    @abstractmethod
    def trace(self, feeds: Tensors, values: Sequence[Value]) -> Tensors:
        """The target's counterparts of source `values`, by the source's names, from one run."""

    @abstractmethod
    def isolate(self, layers: Sequence[Mapping], reference: Tensors) -> Tensors:
        """The outputs of `layers`, each fed from `reference`; a `RunError` for one that fails."""

    def close(self) -> None:  # noqa: B027 - most runners hold nothing
        """Release sessions, files and processes."""


class Target(ABC):
    """The result of mapping, in the target's format."""

    format: str
    label: str
    """The format's name in a sentence, such as `ONNX`."""
    runtime: str
    graph: Graph
    """The graph as it is saved. `Node.layer` leads back to the source."""

    @abstractmethod
    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        """Write atomically, never over one of `sources`, and return the path of the model."""

    def save_partial(self, path: Path, sources: Collection[Path] = ()) -> Path:
        """Write what is mapped, with the gaps marked."""
        raise ConvkitError(f"A partial {self.label} model cannot run, so it cannot be saved.")

    @abstractmethod
    def runner(self, **options: Any) -> Runner:
        """Something that runs this target."""

    def write_reproducer(
        self, layer: Mapping, reference: Tensors, tolerances: dict[str, tuple[float, float]], folder: Path
    ) -> None:
        """Write one layer, its inputs, the expected outputs and a `run.py` into an empty folder.

        `tolerances` holds rtol and atol for each output that must be compared.
        """
        raise ConvkitError(f"There are no reproducers for {self.label} targets.")


class DraftRunner(Runner):
    """Traces and isolates the layers of a draft, given a way to run any target graph."""

    def __init__(self, source: Graph, draft: Draft) -> None:
        self.source, self.draft = source, draft

    @abstractmethod
    def execute(self, graph: Graph, feeds: Tensors) -> list[Any]:
        """Run `graph` without rewriting it, and return its outputs in the source's dtypes."""

    def trace(self, feeds: Tensors, values: Sequence[Value]) -> Tensors:
        bound = self.draft.bound
        values = [value for value in values if value in bound]
        nodes = [node for mapping in self.draft.mappings for node in mapping.nodes]
        inputs = [bound[value] for value in self.source.inputs]
        names = [value.name for value in values]
        graph = prune(Graph(inputs, nodes, [bound[value] for value in values], names))
        return dict(zip(names, self.execute(graph, feeds), strict=True)) if values else {}

    def isolate(self, layers: Sequence[Mapping], reference: Tensors) -> Tensors:
        if len(layers) > _LAYERS_IN_A_CUT:
            starts = range(0, len(layers), _LAYERS_IN_A_CUT)
            parts = (self.isolate(layers[start : start + _LAYERS_IN_A_CUT], reference) for start in starts)
            return {name: value for part in parts for name, value in part.items()}
        piece = cut(self.draft, layers, reference)
        names = piece.graph.output_names
        try:
            return dict(zip(names, self.execute(piece.graph, piece.feeds), strict=True)) if names else {}
        except RunError as error:
            if len(layers) == 1:
                return dict.fromkeys(names, error)
        half = len(layers) // 2
        return self.isolate(layers[:half], reference) | self.isolate(layers[half:], reference)


def cut(draft: Draft, layers: Sequence[Mapping], reference: Tensors) -> Cut:
    """One graph in which each of `layers` reads reference values, never another layer's result.

    Outputs have the source's names. A layer is left out if the reference lacks one of its inputs.
    """
    entries: dict[Value, Value] = {}
    nodes: list[Node] = []
    outputs: list[Value] = []
    for layer in layers:
        read = [v for v in layer.node.inputs if v in draft.bound and (v.const is None or v.name in reference)]
        if any(value.name not in reference for value in read):
            continue
        for value in read:
            if value not in entries:
                entries[value] = draft.bound[value].like(f"in.{value.name}")
        swaps = {draft.bound[value]: entries[value] for value in read}
        nodes += substitute(Graph([], list(layer.nodes), []), swaps).nodes
        outputs += [value for value in layer.node.outputs if value in draft.bound]
    graph = Graph(list(entries.values()), nodes, [draft.bound[v] for v in outputs], [v.name for v in outputs])
    return Cut(prune(graph), {entry.name: reference[value.name] for value, entry in entries.items()})
