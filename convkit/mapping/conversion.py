"""The result of mapping a source."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from convkit.mapping.display import Displayed
from convkit.mapping.draft import Gap, Mapping, describe_gaps
from convkit.mapping.route import Route
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Source
from convkit.mapping.target import Target
from convkit.system.errors import UnmappedError
from convkit.system.files import PathLike, as_path


@dataclass(frozen=True, eq=False, repr=False)
class Conversion(Displayed):
    """A source, what became of each of its nodes, and the target model."""

    source: Source
    route: Route
    opset: int | None
    mappings: list[Mapping]
    target: Target
    overrides: RuleSet = field(default_factory=RuleSet)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def gaps(self) -> list[Gap]:
        """The unmapped nodes, in execution order."""
        return [gap for mapping in self.mappings for gap in mapping.gaps]

    def mapping(self, name: str) -> Mapping | None:
        """The mapping of the source node called `name`."""
        return self._by_name.get(name)

    @cached_property
    def _by_name(self) -> dict[str, Mapping]:
        return {mapping.node.name: mapping for mapping in self.mappings}

    def require_complete(self) -> None:
        """Raise `UnmappedError`, which lists every gap, if there are any. Raise too if shared weights changed."""
        self.source.require_unchanged()
        if self.gaps:
            raise UnmappedError(describe_gaps(self.gaps, self.target.label, self.opset), self.gaps)

    def save(self, path: PathLike, *, partial: bool = False) -> Path:
        """Write the model atomically, replacing any file at `path` but the source. Raises while gaps remain.

        `partial` writes what is mapped, on routes whose target is source code.
        """
        if partial and self.gaps:
            return self.target.save_partial(as_path(path), self.source.files)
        self.require_complete()
        return self.target.save(as_path(path), self.source.files)

    @property
    def title(self) -> str:
        """Such as `demo → ONNX opset 18`."""
        opset = "" if self.opset is None else f" opset {self.opset}"
        return f"{self.source.name} → {self.target.label}{opset}"

    def __repr__(self) -> str:
        mapped = sum(not mapping.gaps for mapping in self.mappings)
        return f"<Conversion {self.title}: {mapped} of {len(self.mappings)} ops mapped>"
