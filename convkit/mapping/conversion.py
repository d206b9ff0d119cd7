"""The result of mapping a source."""

from __future__ import annotations

import difflib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

from markupsafe import Markup

from convkit.ir.graph import Graph
from convkit.mapping.draft import Gap, Mapping, UnmappedError, describe_gaps
from convkit.mapping.options import MapOptions
from convkit.mapping.route import ContinuingRoute, Route
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Source, check_layout
from convkit.mapping.target import Target
from convkit.mapping.views import gap_table
from convkit.report.markup import Displayed, banner, join, notes, tag
from convkit.system.errors import ConvkitError, explained
from convkit.system.files import PathLike, as_path


@dataclass(frozen=True, eq=False, repr=False)
class Correspondence(Displayed):
    """A source, and what stands for each of its nodes in another graph."""

    source: Source
    opset: int | None
    notes: list[str]

    @property
    @abstractmethod
    def title(self) -> str:
        """Both sides in a few words."""

    @property
    @abstractmethod
    def mappings(self) -> list[Mapping]:
        """What each node became, in execution order."""

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """The other side. `Node.layer` leads back to the source."""

    @property
    def files(self) -> list[Path]:
        """What it was read from. No report is saved over these."""
        return self.source.files

    @cached_property
    def gaps(self) -> list[Gap]:
        """The unmapped nodes, in execution order."""
        return [gap for mapping in self.mappings for gap in mapping.gaps]

    def mapping(self, name: str) -> Mapping | None:
        """The mapping of the source node called `name`."""
        return self._by_name.get(name)

    def outermost(self, name: str) -> Mapping | None:
        """The same, or that of the branch or the loop which holds the node."""
        inside = (outer for outer in self.mappings for each in outer.inner if each.node.name == name)
        return next(inside, None) or self.mapping(name)

    @cached_property
    def all_mappings(self) -> list[Mapping]:
        """`mappings`, with those inside each branch and loop."""
        return [each for mapping in self.mappings for each in (mapping, *mapping.inner)]

    @cached_property
    def _by_name(self) -> dict[str, Mapping]:
        return {each.node.name: each for each in (*self.all_mappings, *self.mappings)}


@dataclass(frozen=True, eq=False, repr=False)
class Conversion(Correspondence):
    """What was asked of `map`, with what came of it."""

    options: MapOptions
    way: tuple[Route, ...]
    """The routes that were asked for. Where the first of two leaves gaps, the second is not taken."""
    route: Route
    target: Target

    @property
    def title(self) -> str:
        """Such as `demo → ONNX opset 18`."""
        opset = "" if self.opset is None else f" opset {self.opset}"
        return f"{self.source.name} → {self.target.label}{opset}"

    @property
    def mappings(self) -> list[Mapping]:
        return self.target.mappings

    @property
    def graph(self) -> Graph:
        return self.target.graph

    @property
    def parts(self) -> list[str]:
        """The names of the graphs that it is saved as; empty if there is only one."""
        return [part.name for part in self.target.parts]

    @property
    def overrides(self) -> RuleSet:
        """The user's rules that are in force."""
        return self.options.overrides

    @property
    def steps(self) -> tuple[tuple[str, dict[str, Any]], ...]:
        """The functions that were applied after `map`, such as `quantize`, each with its keywords."""
        return ()

    def remap(self, **changes: Any) -> Conversion:
        """The same request, with some of `map`'s options changed. The way stays."""
        return map_along(self.way, self.source, replace(self.options, **changes))

    def require_complete(self) -> None:
        """Raise `UnmappedError`, which lists every gap, if there are any. Raise too if shared weights changed."""
        self.source.require_unchanged()
        if self.gaps:
            raise UnmappedError(describe_gaps(self.gaps, self.target.label, self.opset), self.gaps)

    def save(self, path: PathLike, *, partial: bool = False, layout: str | None = None) -> Path:
        """Write the model atomically, replacing any file at `path` but the source. Raises while gaps remain.

        `partial` writes what is mapped, on routes whose target is source code. `layout` is `"optimum"` or
        `"transformers.js"`, and makes `path` a folder that this client loads.
        """
        check_layout(layout)
        if not (partial and self.gaps):
            self.require_complete()
        elif not self.target.saves_partial:
            raise ConvkitError(f"A partial {self.target.label} model cannot run, so it cannot be saved.")
        with explained(f"save {path}"):
            if layout:
                companions, variant = self.source.companions_for(layout), getattr(self, "variant", "")
                return self.target.save_for(layout, as_path(path), self.source.files, companions, variant)
            return self.target.save(as_path(path), self.source.files)

    def status(self) -> Markup:
        total, missing = len(self.mappings), sum(bool(mapping.gaps) for mapping in self.mappings)
        if missing:
            return banner("bad", tag("b", self.title), f": {missing} of {total} ops are unmapped.")
        return banner("good", tag("b", self.title), f": all {total} ops are mapped.")

    def html(self) -> Markup:
        return join([self.status(), gap_table(self.gaps), self.source.assumption_table(), notes(self.notes)])

    def __repr__(self) -> str:
        mapped = sum(not mapping.gaps for mapping in self.mappings)
        return f"<Conversion {self.title}: {mapped} of {len(self.mappings)} ops mapped>"


def map_along(way: Sequence[Route], source: Source, options: MapOptions) -> Conversion:
    """Map by one route, or by two in a row. The opset is that of the first."""
    route, last = way[0], way[-1]
    options.require_only(("to", "opset", "rules", "checks", *last.options), f"Mapping to {last.target_format}")
    if source.parts and last is not route:
        raise ConvkitError(f"{source.name} has several parts, which only ONNX can hold. Load it without -with-past.")
    opset = _opset(route, source, options.opset)
    target = route.map(source, replace(options, opset=opset))
    idle = _idle_rules(source, options.overrides, way)
    if last is not route and not any(mapping.gaps for mapping in target.mappings):
        assert isinstance(last, ContinuingRoute)
        route, opset, target = last, None, last.map_on(target, options)
    if source.assumptions and not options.checks:
        idle.append(f"The file checks nothing, and is wrong unless {'; '.join(map(str, source.assumptions))}.")
    return Conversion(source, opset, [*target.notes, *idle], options, tuple(way), route, target)


def _opset(route: Route, source: Source, opset: int | None) -> int | None:
    if opset is None:
        return (source.default_opset or route.default_opset) if route.opsets else None
    if not route.opsets:
        advice = ' For the same model at that opset, pass to="onnx".' if source.format == "onnx" else ""
        raise ConvkitError(f"The target {route.target_format} has no opsets, so opset={opset!r} means nothing.{advice}")
    if not isinstance(opset, Integral) or opset not in route.opsets:
        limits = f"{route.opsets[0]} to {route.opsets[-1]}"
        raise ConvkitError(
            f"Cannot map {source.name} at opset {opset!r}: the opset must be a whole number from {limits}."
        )
    return int(opset)


def _idle_rules(source: Source, overrides: RuleSet, way: Sequence[Route]) -> list[str]:
    """A note for each of the user's rules whose op looks like a misspelling of one in the model."""
    unknown = [op for op in overrides.ops if not any(op in route.rules() for route in way)]
    ops = {op for node in source.graph.walk() for op in (node.op, *node.aliases)} if unknown else set()
    known = ops | {op.rpartition(".")[0] for op in ops}
    near = {op: difflib.get_close_matches(op, ops, 1, cutoff=0.8) for op in unknown if op not in known}
    return [f"The rule for {op} matches no op in the model. Did you mean {x[0]}?" for op, x in near.items() if x]
