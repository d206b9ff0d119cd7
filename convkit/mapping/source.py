"""A loaded model: its graph, the inputs to check it on, and its own framework to run it."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from convkit.ir.assumption import Assumption
from convkit.ir.graph import Graph
from convkit.ir.wiring import Wiring
from convkit.mapping.display import Displayed
from convkit.system.errors import ConvkitWarning, RunError

Tensors: TypeAlias = dict[str, Any]
"""Arrays by name; a sequence is a list of arrays."""


@dataclass(frozen=True)
class Case:
    """One set of inputs on which a conversion is checked."""

    name: str
    feeds: Tensors
    generated: bool = False
    """We made these inputs up, so the source may reject them without being at fault."""
    probe: bool = False
    """Compare the layers only if the outputs fail."""


@dataclass(frozen=True)
class Request:
    """The arguments of `load`."""

    what: Any
    inputs: Any = None
    other_inputs: tuple[Any, ...] = ()
    dynamic_shapes: Any = None
    task: str | None = None
    trust: bool = False
    path: Path | None = None
    """`what` as a path, if it is a string or a path; it need not exist."""


class Source(Displayed):
    """What `load` returns. Mapping it, any number of times, does not change it."""

    format: str
    default_opset: int | None = None

    def __init__(self, name: str, graph: Graph) -> None:
        self.name = name
        self.graph = graph
        self.notes: list[str] = []
        """What the user should know about how the model was read."""
        self.files: list[Path] = []
        """What it was read from, as absolute paths. Nothing is saved over these."""
        self.assumptions: list[Assumption] = []
        self.require_unchanged: Callable[[], None] = lambda: None
        """Raises if weights that are shared with the user's model have changed since it was loaded."""

    def warn(self, note: str) -> None:
        """Add a note that should not wait until somebody reads the notes."""
        self.notes.append(note)
        warnings.warn(note, ConvkitWarning, stacklevel=2)

    def __repr__(self) -> str:
        inputs = ", ".join(map(repr, self.graph.inputs))
        return f"<Source {self.name} ({self.format}), {len(self.graph.nodes)} ops, inputs {inputs}>"


class GraphSource(Source, ABC):
    """A source whose graph can be run, as a whole and layer by layer."""

    external_data = False
    """Whether the weights go to a file of their own even if they would fit in the model's."""
    write_companions: Callable[[Path, Path], None] | None = None
    """Writes the files that belong beside the model, given a scratch folder and the final one."""

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.graph.nodes)

    @abstractmethod
    def cases(self, inputs: Any = None) -> list[Case]:
        """The user's `inputs` if given; else the examples and their variations."""

    @abstractmethod
    def run(self, feeds: Tensors) -> list[Any]:
        """The outputs of the original model. Raises `RunError`."""

    @abstractmethod
    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        """The named values of `graph`. One that cannot be had is left out.

        `known` holds the inputs, and any inner values from which the run resumes.
        """

    def element_counts(self, feeds: Tensors) -> dict[str, int]:
        """The sizes of values in a run, by name, from a source whose graph leaves many of them unknown."""
        return {}

    def _accepts(self, feeds: Tensors) -> bool:
        try:
            self.run(feeds)
        except RunError:
            return False
        return True
