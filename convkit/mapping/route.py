"""A way from one format to another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from convkit.system.errors import ConvkitError

if TYPE_CHECKING:
    from convkit.comparison.difference import Tolerance
    from convkit.comparison.parity import Parity
    from convkit.mapping.conversion import Conversion
    from convkit.mapping.examples import Example
    from convkit.mapping.rules import RuleSet
    from convkit.mapping.source import Request, Source


class Route(ABC):
    """Each folder in `convkit/routes` has one, named `ROUTE`, and imports its frameworks late."""

    name: str
    source_format: str
    target_format: str
    framework: str = "the source"
    """What runs the source, as it is called in a sentence."""
    source_suffixes: tuple[str, ...] = ()
    """The endings of the files that the route loads, for file browsers and messages."""
    target_suffix: str = ""
    opsets: range = range(0)
    """Empty when the target has no versions."""
    default_opset: int | None = None
    last_resort: bool = False
    """Whether the route is asked last, because it claims any string that might be a Hub id."""

    @abstractmethod
    def claims(self, request: Request) -> bool:
        """Whether this route loads `request.what`. It must not import a framework to tell."""

    @abstractmethod
    def load(self, request: Request) -> Source:
        """Read the model."""

    @abstractmethod
    def rules(self) -> RuleSet:
        """The built-in rules."""

    @abstractmethod
    def map(self, source: Source, opset: int | None, overrides: RuleSet, **options: Any) -> Conversion:
        """Map what can be mapped, and record the rest."""

    def example_source(self, op: str, example: Example) -> Source:
        """A model that is one call of `op`, with its random tensors drawn from a fixed seed."""
        raise ConvkitError(f"The {self.name} route cannot run a single op.")

    def continue_from(self, conversion: Conversion) -> Source:
        """The target of another route's conversion, as a source for this one."""
        raise ConvkitError(f"The {self.name} route cannot start from another conversion.")

    def verify(self, conversion: Conversion, inputs: Any, tolerance: Tolerance, layers: bool, **options: Any) -> Parity:
        """Compare the target with the source."""
        from convkit.comparison.verification import verify

        return verify(conversion, inputs, tolerance, layers, **options)
