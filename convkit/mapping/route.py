"""A way from one format to another."""

from __future__ import annotations

from abc import ABC, abstractmethod

from convkit.mapping.examples import Example
from convkit.mapping.options import MapOptions
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Request, Source
from convkit.mapping.target import Target


class Route(ABC):
    """Rules between two formats. Its module is imported at start-up, so it imports its frameworks late."""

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
    options: tuple[str, ...] = ()
    """The fields of `MapOptions` that it honours, beside `to`, `opset` and `rules`."""
    needs_entry: bool = False
    """Whether `verify` must be told which model to build, and on which inputs."""

    @abstractmethod
    def claims(self, request: Request) -> bool:
        """Whether this route loads `request.what`. It must not import a framework to tell."""

    @abstractmethod
    def load(self, request: Request) -> Source | Request:
        """Read the model. If a name turns out to stand for a file of another route's, give the request for that."""

    @abstractmethod
    def rules(self) -> RuleSet:
        """The built-in rules."""

    @abstractmethod
    def map(self, source: Source, options: MapOptions) -> Target:
        """Map what can be mapped, and record the rest. `options.opset` is one of `opsets`, if there are any."""


class ExampleRoute(Route):
    """A route whose ops can be run one by one: for its rules' tests, `explain` and the playground."""

    examples_are_nodes: bool = False
    """Whether an example is a node, not a call: it holds constants and sequences, and counts its `outputs`."""

    @abstractmethod
    def example_source(self, op: str, example: Example) -> Source:
        """A model that is one call of `op`, with its random tensors drawn from a fixed seed."""

    def dynamic_example_source(self, op: str, example: Example) -> Source | None:
        """The same with sizes that are not fixed, if the format has those."""
        return None


class ContinuingRoute(Route):
    """A route that can also start from what another route made."""

    @abstractmethod
    def map_on(self, first: Target, options: MapOptions) -> Target:
        """The target for the model that `first` was mapped from."""
