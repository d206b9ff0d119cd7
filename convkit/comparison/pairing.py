"""Two sides, and which of their values belong together."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from convkit.comparison.difference import Check, Difference, Tolerance, measure, passes
from convkit.ir.assumption import Assumption
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Correspondence
from convkit.mapping.source import Case
from convkit.mapping.target import Tolerances
from convkit.system.errors import ConvkitError


class Subject(NamedTuple):
    """A layer's identity."""

    name: str
    op: str
    origin: Origin
    outer: str = ""
    """The branch or the loop that holds it."""


class Pair(NamedTuple):
    """A value on both sides. None is one that a side does not give, and an exception one on which it fails."""

    reference: Any
    actual: Any
    precision: str = ""
    """The coarsest float that led to it."""
    second_look: Callable[[Difference], Difference] | None = None
    """Takes out of a difference that fails what rounding or ties explain. It may be slow."""
    exact: bool = False
    """Whether floats must be equal, as integers must."""

    def measure(self) -> Difference:
        found = measure(self.reference, self.actual, self.precision)
        if self.exact and found.kind == "values":
            return replace(found, precision="")
        return self.second_look(found) if self.second_look and found.kind == "values" and not passes(found) else found

    def check(self) -> Check:
        """Judged under the default tolerance."""
        return Check(self.measure(), Tolerance())


Pairs: TypeAlias = dict[str, Pair]
Differences: TypeAlias = dict[str, Difference]


class LayerPair(NamedTuple):
    """One value of a layer: from a run of the whole model, or `isolated`, with the layer fed the reference."""

    layer: str
    value: str
    isolated: bool
    pair: Pair


class Pairing(ABC):
    """Runs both sides and gives their values. It judges nothing."""

    runtime: str
    """What runs the second side, for messages."""
    providers: Sequence[Any] | None = None
    head_start: Callable[[], object] | None = None
    """Work towards `outputs` that another thread can do while `layers` runs, such as writing and opening a file."""

    def __init__(self, conversion: Correspondence) -> None:
        self.conversion = conversion
        self.notes = [*conversion.source.notes, *conversion.notes]

    @abstractmethod
    def cases(self) -> list[Case]:
        """The inputs to compare on."""

    @abstractmethod
    def outputs(self, case: Case) -> Pairs:
        """The outputs by name. Raises `RunError` if the reference rejects the case."""

    @abstractmethod
    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        """The layers' values, a few at a time. With `only`, other layers may be left out."""

    def subjects(self) -> list[Subject]:
        """The layers, in execution order."""
        return [Subject(m.node.name, m.node.op, m.node.origin) for m in self.conversion.mappings]

    def output(self, case: Case, name: str) -> Pair:
        return self.outputs(case)[name]

    def unoptimized(self, case: Case) -> Pairs:
        """The outputs with the runtime's optimizer off, if it has one."""
        return {}

    def captured(self, case: Case) -> Pairs:
        """The source's graph against the original model, where these are two things."""
        return {}

    def reconsider(self, case: Case, outputs: Differences, accumulated: Differences) -> Differences:
        """Outputs that fail although no layer is wrong, without what the layers' rounding explains."""
        return {name: difference.with_noise(difference.unit_atol) for name, difference in outputs.items()}

    def sizes(self, case: Case) -> dict[str, int]:
        """The size of each dynamic axis."""
        return {}

    def broken(self, case: Case) -> Assumption | None:
        """The source's assumption that the case breaks, if there is one."""
        return None

    def write_reproducer(self, case: Case, layer: str, tolerances: Tolerances, folder: Path) -> None:
        """Write a layer's reproducer into an empty folder."""
        raise ConvkitError("This comparison cannot be written as a reproducer.")

    def require_unchanged(self) -> None:
        """Raise if a side is no longer what was compared."""
        self.conversion.source.require_unchanged()

    def close(self) -> None:  # noqa: B027 - not every pairing holds something
        """Release sessions and tensors. A later call opens them again."""
