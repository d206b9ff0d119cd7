"""A conversion's ops and gaps, summed up."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from convkit.mapping.conversion import Conversion
from convkit.mapping.display import Displayed, report
from convkit.mapping.draft import Gap, Mapping, Status, describe_gaps
from convkit.mapping.rules import Rule
from convkit.system.files import PathLike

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


class Inspection(Displayed):
    """What `inspect` returns."""

    def __init__(self, conversion: Conversion) -> None:
        self.conversion = conversion
        self.unmapped: list[Gap] = list(conversion.gaps)
        """A gap for each unmapped node, in execution order."""

    @cached_property
    def ops(self) -> dict[str, OpUse]:
        """Each source op by name: the unmapped ones first, then the most frequent."""
        groups: dict[str, list[Mapping]] = {}
        for mapping in self.conversion.mappings:
            groups.setdefault(mapping.node.op, []).append(mapping)
        uses = [_sum_up(op, group) for op, group in groups.items()]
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
        conversion, route = self.conversion, self.conversion.route
        if not route.opsets:
            return None, None
        opset, op = route.opsets[0], None
        while True:
            trial = conversion
            if opset != conversion.opset:
                trial = route.map(conversion.source, opset, conversion.overrides)
            needs = [(gap.needs_opset, gap.op) for gap in trial.gaps if (gap.needs_opset or 0) > opset]
            if not needs:
                return opset, op
            opset, op = max((need or 0, op) for need, op in needs)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain data."""
        return dict(report("data").as_dict(self.conversion))

    def save_report(self, path: PathLike) -> Path:
        """Write one self-contained HTML page, or JSON if `path` ends in `.json`."""
        return Path(report("page").save(path, self.conversion))

    def __repr__(self) -> str:
        conversion = self.conversion
        if self.unmapped:
            return describe_gaps(self.unmapped, conversion.target.label, conversion.opset)
        return f"{conversion.title}: all {len(conversion.mappings)} ops mapped, of {len(self.ops)} kinds"


def _sum_up(op: str, group: list[Mapping]) -> OpUse:
    worst = min(group, key=lambda mapping: _WORST_FIRST.index(mapping.status))
    becomes = dict.fromkeys(node.op for mapping in group if not mapping.gaps for node in mapping.nodes)
    return OpUse(op, len(group), worst.status, worst.rule, tuple(becomes), tuple(m.node.name for m in group))
