"""A loaded model: its graph, the inputs to check it on, and its own framework to run it."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from markupsafe import Markup

from convkit.ir.assumption import Assumption
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.ir.origin import Origin
from convkit.ir.part import Part
from convkit.ir.wiring import Wiring
from convkit.report.markup import Displayed, code, join, muted, notes, table, tag
from convkit.system.errors import ConvkitError, ConvkitWarning, RunError


def check_layout(layout: Any) -> None:
    if layout not in (None, "optimum", "transformers.js"):
        raise ConvkitError(f'There is no layout {layout!r}. Use "optimum" or "transformers.js".')


class CaptureError(ConvkitError):
    """A model's code could not be turned into a graph.

    `origin` is the guilty line. `parts` says of each submodule whether it captures alone; None if it was not tried.
    """

    def __init__(self, message: str, origin: Origin | None = None, parts: dict[str, bool | None] | None = None) -> None:
        super().__init__(message)
        self.origin, self.parts = origin, parts or {}


@dataclass(frozen=True)
class Case:
    """One set of inputs on which a conversion is checked."""

    name: str
    feeds: Tensors
    generated: bool = False
    """We made these inputs up, so the source may reject them without being at fault."""
    probe: bool = False
    """Compare the layers only if the outputs fail."""
    expected: list[Any] | None = None
    """Outputs that the source gave earlier. They take the place of running it, and no layer is compared."""


@dataclass(frozen=True)
class Inside:
    """What one run of each subgraph of a node makes: a loop's last round, and each side of a branch that runs."""

    values: Tensors = field(default_factory=dict)
    sides: dict[tuple[Origin, bool], bool] = field(default_factory=dict)
    """Each side that ran, and whether the condition led there. If not, it ran on the branch's own inputs."""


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
    assume: bool = False
    state: bool | None = None
    revision: str | None = None
    subfolder: str | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    layout: str | None = None

    def refuse(self, name: str, *options: str) -> None:
        """Raise if one of `options` was given, since it would have no effect on this kind of model."""
        for option in options:
            if (given := getattr(self, option)) is not None and given is not False:
                raise ConvkitError(f"{option} does not apply to {name}.")


class Source(Displayed):
    """What `load` returns. Mapping it, any number of times, does not change it."""

    format: str
    default_target: str
    """The format that `map` goes to unless it is told one."""
    default_opset: int | None = None
    opset: int | None = None
    """Its own, in a format that has opsets."""
    producer = ""
    request: Request | None = None
    """What `load` was asked for."""
    parts: tuple[Part, ...] = ()
    """Empty for a model that is one graph."""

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

    @property
    def outputs(self) -> list[Value]:
        """The type of each output, under its public name."""
        return [value.like(name) for name, value in zip(self.graph.output_names, self.graph.outputs, strict=False)]

    def companions_for(self, layout: str) -> Callable[[Path, Path], None]:
        """What writes the files that this client wants beside the model, given a scratch folder and the final one."""
        raise ConvkitError(f"{layout} loads transformers models under their own names, and {self.name} is not one.")

    def warn(self, note: str) -> None:
        """Add a note that should not wait until somebody reads the notes."""
        self.notes.append(note)
        warnings.warn(note, ConvkitWarning, stacklevel=2)

    def html(self) -> Markup:
        graph = self.graph
        rows = [("input", code(value.name), code(value.type)) for value in graph.inputs]
        rows += [("output", code(n), code(v.type)) for n, v in zip(graph.output_names, graph.outputs, strict=False)]
        if self.parts:
            owners = {code(name): part.name for part in self.parts for name in (*part.inputs, *part.outputs)}
            rows = [(f"{owners[name]} {side}", name, kind) for side, name, kind in rows]
        title = tag("p", tag("b", self.name), muted(f" · {self.format} · {len(graph.nodes)} ops"))
        return join(
            [title, table(["", "name", "type"], rows) if rows else "", self.assumption_table(), notes(self.notes)]
        )

    def assumption_table(self) -> Markup:
        rows = [(code(each.condition), each.origin.location, code(each.origin.text)) for each in self.assumptions]
        return table(["assumption", "line", "statement"], rows) if rows else Markup()

    def __repr__(self) -> str:
        inputs = ", ".join(map(repr, self.graph.inputs))
        return f"<Source {self.name} ({self.format}), {len(self.graph.nodes)} ops, inputs {inputs}>"


class GraphSource(Source, ABC):
    """A source whose graph can be run, as a whole and layer by layer."""

    resumes = True
    """Whether `trace` goes on from inner values, so that these can be replaced."""
    shows_inside = False
    """Whether it has a `trace_inside`."""
    most_rounds = 0
    """If it has loops that only their data ends: far more rounds than any inputs of the user's take."""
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

    def as_specified(self) -> GraphSource:
        """The reference for another format, without what its own runtime gets wrong on some CPUs."""
        return self

    def trace_inside(self, node: Node, known: Tensors) -> Inside:
        """The values in a node's branches or body. `known` holds what the node reads."""
        return Inside()

    def trace_in_float64(self, known: Tensors, names: Collection[str]) -> Tensors:
        """As `trace`, with so little rounding that it shows how much the source's own is; empty if it cannot."""
        return {}

    def decompose(self, node: Node) -> Graph | None:
        """The node as simpler ops, if the format defines it so. The graph's inputs stand for `node.inputs`."""
        return None

    def stored_case(self, inputs: Any, reference: Any) -> Case | None:
        """The one case to check on, if stored outputs are to take the place of running the source."""
        if reference is not None:
            raise ConvkitError(f"Verifying {self.name} takes no option reference, which is for Paddle models.")
        return None

    def broken(self, feeds: Tensors) -> Assumption | None:
        """The assumption at which a run on `feeds` stops, if there is one."""
        return None

    def element_counts(self, feeds: Tensors) -> dict[str, int]:
        """The sizes of values in a run, by name, from a source whose graph leaves many of them unknown."""
        return {}

    def accepts(self, feeds: Tensors) -> bool:
        """Whether it runs on these inputs."""
        try:
            self.run(feeds)
        except RunError:
            return False
        return True
