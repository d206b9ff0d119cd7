"""What a mode offers to the search: units that each stand on a rung of a ladder, from coarse to exact."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from convkit.ir.graph import Graph, Tensors
from convkit.mapping.draft import Draft

EXACT = "float32"
Plan: TypeAlias = dict[Any, str]
"""The scheme of each unit."""


class Rung(NamedTuple):
    """A scheme for one unit, with estimates that are good enough to put changes in order."""

    scheme: str
    noise: float
    """The square of its error, in any unit."""
    size: float
    time: float


class Mixer(ABC):
    """Makes the draft for any plan."""

    exact: Draft
    """The same layers with nothing rounded."""
    absorbed: dict[str, str]
    """For each layer that became part of another, the name of that one."""
    plan: Plan
    """What each unit gets by default."""
    allowed: float
    """The relative error of an output beyond which the model counts as broken."""

    @abstractmethod
    def layers(self, unit: Hashable) -> Sequence[str]:
        """The names of the layers that change with it."""

    @abstractmethod
    def ladder(self, unit: Hashable) -> list[Rung]:
        """Its schemes, which end with `EXACT`."""

    @abstractmethod
    def draft(self, plan: Plan) -> tuple[Draft, dict[str, str]]:
        """The layers under a plan, and the scheme of each that it changes."""

    @abstractmethod
    def finish(self, graph: Graph) -> Graph:
        """Drop what only keeps the layers apart."""

    def overflows(self, layers: Sequence[str], feeds: Tensors) -> dict[str, float]:
        """Those of `layers` that hold more than their type can on these inputs, each with its largest value."""
        return {}
