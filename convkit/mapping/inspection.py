"""A conversion's ops and gaps, summed up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from markupsafe import Markup

from convkit.ir.assumption import Assumption
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Conversion, Correspondence
from convkit.mapping.draft import Gap, Mapping, Status, describe_gaps
from convkit.mapping.rules import Rule
from convkit.report.code import short_ops
from convkit.report.markup import badge, code, join, muted, table, tag
from convkit.report.page import Reported

_WORST_FIRST = get_args(Status)


@dataclass(frozen=True)
class OpUse:
    """How often a source op occurs, and what became of it."""

    op: str
    count: int
    status: Status
    """That of the node that fared worst."""
    rule: Rule | None
    becomes: tuple[str, ...]
    """The target ops that it turned into."""
    nodes: tuple[str, ...]
    assumptions: tuple[Assumption, ...] = ()
    """Those that its nodes check."""


class Inspection(Reported):
    """What `inspect` returns."""

    def __init__(self, conversion: Correspondence) -> None:
        self.conversion = conversion
        self.unmapped: list[Gap] = list(conversion.gaps)
        """A gap for each unmapped node, in execution order."""
        self.assumptions: list[Assumption] = list(conversion.source.assumptions)
        """What the capture took for granted. The file checks each, unless it is mapped with `checks=False`."""

    @cached_property
    def ops(self) -> dict[str, OpUse]:
        """Each source op by name: the unmapped ones first, then the most frequent."""
        groups: dict[str, list[Mapping]] = {}
        for mapping in self.conversion.all_mappings:
            groups.setdefault(mapping.node.op, []).append(mapping)
        uses = [_sum_up(op, group, self.assumptions) for op, group in groups.items()]
        uses.sort(key=lambda use: (use.status != "unmapped", -use.count, use.op))
        return {use.op: use for use in uses}

    @property
    def min_opset(self) -> int | None:
        """The lowest opset that maps every node that any opset maps; None if the target has none."""
        return self._floor[0]

    @property
    def min_opset_op(self) -> str | None:
        """The op that sets `min_opset`; None if that is the route's lowest."""
        return self._floor[1]

    @cached_property
    def _floor(self) -> tuple[int | None, str | None]:
        conversion = self.conversion
        if not isinstance(conversion, Conversion) or not conversion.route.opsets:
            return None, None
        opset, op = conversion.route.opsets[0], None
        while True:
            trial = conversion.target
            if opset != conversion.opset:
                trial = conversion.route.map(conversion.source, replace(conversion.options, opset=opset))
            gaps = (gap for mapping in trial.mappings for gap in mapping.gaps)
            needs = [(gap.needs_opset, gap.op) for gap in gaps if (gap.needs_opset or 0) > opset]
            if not needs:
                return opset, op
            opset, op = max((need or 0, op) for need, op in needs)

    def html(self) -> Markup:
        rows = (
            (code(x.op), x.count, badge(x.status), code(x.rule and x.rule.name), muted(short_ops(x.becomes)))
            for x in self.ops.values()
        )
        return join([self.conversion.html(), table(["op", "count", "status", "rule", "becomes"], rows)])

    def report_data(self) -> dict[str, Any]:
        conversion = self.conversion
        if not isinstance(conversion, Conversion):
            return {"ok": True, "parity": None}
        return {
            "ok": not self.unmapped,
            "source": conversion.source.name,
            "route": conversion.route.name,
            "opset": conversion.opset,
            "notes": [*conversion.source.notes, *conversion.notes],
            "ops": [
                {"op": use.op, "count": use.count, "status": use.status, "rule": use.rule and use.rule.name}
                for use in self.ops.values()
            ],
            "unmapped": [asdict(gap) for gap in self.unmapped],
            "assumptions": [asdict(each) | {"checked": conversion.options.checks} for each in self.assumptions],
            "parity": None,
        }

    def report_page(self) -> tuple[str, Sequence[object]]:
        source = self.conversion.source
        return self.conversion.title, [tag("h2", "Ops"), self.html(), tag("h2", "Source"), source.html()]

    def provenance(self) -> tuple[Sequence[Origin], Sequence[Path]]:
        source = self.conversion.source
        placed: list[Any] = [*source.graph.walk(), *self.unmapped, *source.assumptions]
        return [each.origin for each in placed], self.conversion.files

    def __repr__(self) -> str:
        conversion = self.conversion
        summary = f"{conversion.title}: all {len(conversion.all_mappings)} ops mapped, of {len(self.ops)} kinds"
        if self.unmapped and isinstance(conversion, Conversion):
            summary = describe_gaps(self.unmapped, conversion.target.label, conversion.opset)
        return "\n  ".join([summary, *(f"assumption: {each}" for each in self.assumptions)])


def _sum_up(op: str, group: list[Mapping], assumptions: list[Assumption]) -> OpUse:
    worst = min(group, key=lambda mapping: _WORST_FIRST.index(mapping.status))
    becomes = dict.fromkeys(node.op for mapping in group if not mapping.gaps for node in mapping.nodes)
    nodes = tuple(mapping.node.name for mapping in group)
    checked = tuple(each for each in assumptions if each.node in nodes)
    return OpUse(op, len(group), worst.status, worst.rule, tuple(becomes), nodes, checked)
