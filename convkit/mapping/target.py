"""A converted model: how it is saved, run and cut into layers."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.ir.part import Part
from convkit.ir.passes import prune, substitute
from convkit.ir.wiring import Wiring
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.loss import Loss
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError, RunError

_LAYERS_IN_A_CUT = 1000  # runtimes slow down more than in proportion on graphs with thousands of inputs

Tolerances = dict[str, tuple[float, float]]
"""rtol and atol, by the name of a value."""


@dataclass(frozen=True)
class Cut:
    """Layers cut loose from their model, with the reference values that feed them."""

    graph: Graph
    feeds: Tensors


class Target(ABC):
    """The result of mapping, in the target's format."""

    format: str
    label: str
    """The format's name in a sentence, such as `ONNX`."""
    graph: Graph
    """The graph as it is saved. `Node.layer` leads back to the source."""
    mappings: list[Mapping]
    notes: Sequence[str] = ()
    saves_partial = False
    """Whether it is of use while gaps remain."""
    parts: Sequence[Part] = ()
    """Those that are saved as files of their own, in a folder."""

    @abstractmethod
    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        """Write atomically, never over one of `sources`, and return the path of the model."""

    def save_for(
        self,
        layout: str,
        folder: Path,
        sources: Collection[Path],
        companions: Callable[[Path, Path], None],
        variant: str,
    ) -> Path:
        """As `save`, with the files and names that a client loads. `variant` says how the model was tuned."""
        raise ConvkitError(f"{layout} loads ONNX models, not {self.label}.")


class GraphTarget(Target):
    """A target that a runtime can run, as a whole and layer by layer."""

    runtime: Runtime
    """The one that runs it by default."""
    precision = ""
    """The coarsest float that it computes or stores in, if that is coarser than its types say."""
    lossy: frozenset[str] = frozenset()
    """The layers that were made less exact on purpose. If there are any, `precision` holds for these alone."""
    loss: Loss | None = None
    """What may come of those layers."""

    def __init__(self, source: Graph, draft: Draft) -> None:
        self.source, self.draft, self.mappings = source, draft, draft.mappings

    def runner(self, runtime: Runtime | None = None, options: RunOptions | None = None) -> Runner:
        """Something that runs this target, until it is closed."""
        return Runner(self, runtime or self.runtime, options or RunOptions())

    def with_bounded_loops(self, rounds: int) -> GraphTarget:
        """A twin in which no loop goes on for more than so many rounds, so that a wrong rule cannot hang a run."""
        return self

    def with_fixed_draws(self) -> GraphTarget:
        """A twin that takes its random numbers from `ir.draws`; the target itself if it draws none."""
        return self

    @abstractmethod
    def write(self, folder: Path) -> Path:
        """Write the model, as `save` would, into an empty folder."""

    @abstractmethod
    def call(self, session: Session, feeds: Tensors) -> list[Any]:
        """The written model's outputs for the source's inputs, in the source's dtypes."""

    @abstractmethod
    def execute(self, graph: Graph, feeds: Tensors, runtime: Runtime, options: RunOptions) -> list[Any]:
        """Run some of the draft's nodes, and return their outputs in the source's dtypes."""

    @abstractmethod
    def write_reproducer(self, layer: Mapping, reference: Tensors, tolerances: Tolerances, folder: Path) -> None:
        """Write one layer, its inputs, the expected outputs and a `run.py` into an empty folder."""


class Runner:
    """Runs the saved file for a target's outputs, and its draft for the layers."""

    def __init__(self, target: GraphTarget, runtime: Runtime, options: RunOptions) -> None:
        self.target, self.runtime, self.options = target, runtime, options
        self._held = ExitStack()
        self._path: Path | None = None
        self._sessions: dict[bool, Session] = {}

    def run(self, feeds: Tensors, *, optimize: bool = True) -> list[Any]:
        """The outputs of the file as it is saved. Raises `RunError`."""
        return self.target.call(self._session(optimize), feeds)

    def prepare(self, *, optimize: bool) -> None:
        """Write and open the file ahead of `run`. Another thread may `trace` and `isolate` meanwhile."""
        self._session(optimize)

    def run_part(self, name: str, feeds: Tensors) -> Tensors:
        """The outputs of one part by name. A target that has no parts runs as a whole."""
        return dict(zip(self.target.source.output_names, self.run(feeds), strict=True))

    def trace(self, known: Tensors, values: Sequence[Value]) -> Tensors:
        """The target's counterparts of source `values`, by the source's names.

        `known` holds the inputs, and any earlier results of this method, from which the run resumes.
        """
        bound = self.target.draft.bound
        values = [value for value in values if value in bound]
        outputs, names = [bound[value] for value in values], [value.name for value in values]
        nodes, starts = self._wiring.before(outputs, lambda v: v.const is None and self._names.get(v) in known)
        graph = prune(Graph(starts, nodes, outputs, names))
        feeds = {value.name: known[self._names[value]] for value in starts}
        return dict(zip(names, self._execute(graph, feeds), strict=True)) if values else {}

    def isolate(self, layers: Sequence[Mapping], reference: Tensors) -> Tensors:
        """The outputs of `layers`, each fed from `reference`; a `RunError` for one that fails."""
        if len(layers) > _LAYERS_IN_A_CUT:
            starts = range(0, len(layers), _LAYERS_IN_A_CUT)
            parts = (self.isolate(layers[start : start + _LAYERS_IN_A_CUT], reference) for start in starts)
            return {name: value for part in parts for name, value in part.items()}
        piece = cut(self.target.draft, layers, reference)
        names = piece.graph.output_names
        try:
            return dict(zip(names, self._execute(piece.graph, piece.feeds), strict=True)) if names else {}
        except RunError as error:
            if len(layers) == 1:
                return dict.fromkeys(names, error)
        half = len(layers) // 2
        return self.isolate(layers[:half], reference) | self.isolate(layers[half:], reference)

    def close(self) -> None:
        """Release sessions and files. A later run opens them again."""
        self._sessions, self._path = {}, None
        self._held.close()

    def _session(self, optimize: bool) -> Session:
        if self._path is None:
            self._path = self.target.write(self._folder())
        if optimize not in self._sessions:
            self._sessions[optimize] = self.runtime.open(self._path, replace(self.options, optimize=optimize))
            self._held.callback(self._sessions[optimize].close)
        return self._sessions[optimize]

    def _folder(self) -> Path:
        """An empty one, until `close`. Windows keeps a file that a stored error's frames still map."""
        return Path(
            self._held.enter_context(tempfile.TemporaryDirectory(prefix="convkit-", ignore_cleanup_errors=True))
        )

    def _execute(self, graph: Graph, feeds: Tensors) -> list[Any]:
        return self.target.execute(graph, feeds, self.runtime, replace(self.options, optimize=False))

    @cached_property
    def _wiring(self) -> Wiring:
        return Wiring([node for mapping in self.target.draft.mappings for node in mapping.nodes])

    @cached_property
    def _names(self) -> dict[Value, str]:
        bound, made = self.target.draft.bound, (v for mapping in self.target.mappings for v in mapping.node.outputs)
        return {bound[value]: value.name for value in (*made, *self.target.source.inputs) if value in bound}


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
