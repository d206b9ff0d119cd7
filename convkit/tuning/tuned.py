"""A conversion that was made from another one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Array, Graph
from convkit.mapping.conversion import Conversion
from convkit.mapping.draft import Mapping
from convkit.report.markup import banner, join, notes, tag
from convkit.system.errors import ConvkitError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuned(Conversion):
    """It verifies against the original source, and saves, inspects and draws like any conversion."""

    base: Conversion
    """The conversion that this one was made from."""
    variant: str
    """Such as `optimized` or `optimized int8`."""
    absorbed: dict[str, str] = field(default_factory=dict)
    """For each source node that became part of a fused layer, the name of that layer."""
    step: tuple[str, dict[str, Any]]
    """The function that made it from `base`, with its keywords."""
    redo: Callable[[Conversion], Conversion]
    """The same step, for another base."""

    @property
    def steps(self) -> tuple[tuple[str, dict[str, Any]], ...]:
        return (*self.base.steps, self.step)

    def remap(self, **changes: Any) -> Conversion:
        base = self.base.remap(**changes)
        return base if base.gaps else self.redo(base)

    @property
    @abstractmethod
    def summary(self) -> str:
        """What the step changed."""

    def html(self) -> Markup:
        tone = "good" if len(self.notes) == len(self.base.notes) else "warn"
        return join([banner(tone, tag("b", self.title), f": {self.summary}."), notes(self.notes)])

    def __repr__(self) -> str:
        return f"<Conversion {self.title}: {self.summary}>"

    def mapping(self, name: str) -> Mapping | None:
        return super().mapping(self.absorbed.get(name, name))

    @property
    def title(self) -> str:
        return f"{super().title}, {self.variant}"


def onnx_target(conversion: Any, step: str) -> OnnxTarget:
    """The target of a whole conversion to ONNX; anything else is refused in the name of `step`."""
    if not isinstance(conversion, Conversion):
        raise ConvkitError(f"{step} takes the result of ck.map(source), not a {type(conversion).__name__}.")
    if not isinstance(conversion.target, OnnxTarget):
        raise ConvkitError(f"{step} works on ONNX models, and {conversion.title} is not one.")
    conversion.require_complete()
    return conversion.target


def memory_of(data: Array) -> Hashable:
    """A key that two arrays share only if they are one view of one weight."""
    return data.__array_interface__["data"][0], data.dtype, data.shape, data.strides


def weight_bytes(graph: Graph) -> int:
    """The size of the values that a graph stores."""
    return sum(value.const.nbytes for value in graph.free_values() if value.const is not None)
