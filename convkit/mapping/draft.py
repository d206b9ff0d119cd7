"""What became of each source node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup

from convkit.ir.graph import Node, Value
from convkit.ir.origin import Origin
from convkit.mapping.binding import skeleton
from convkit.mapping.rules import Rule
from convkit.report.code import source_context
from convkit.report.markup import Displayed, banner, code, details, join, tag
from convkit.system.errors import ConvkitError

Status = Literal["unmapped", "custom", "decomposed", "mapped"]


@dataclass(frozen=True, repr=False)
class Gap(Displayed):
    """A node that could not be mapped: why, and what to do next."""

    op: str
    reason: str
    hint: str
    origin: Origin
    name: str = ""
    """The name of the source node, or of the control-flow node that holds it."""
    signature: str = ""
    """The dtypes and shapes of the call."""
    needs_opset: int | None = None
    traceback: str = ""
    """Where a rule raised, if one did."""

    def html(self) -> Markup:
        heading = banner("bad", code(self.op), f": {self.reason}")
        return join([heading, tag("p", code(self.signature)), source_context(self.origin), self.next_step()])

    def next_step(self) -> Markup:
        trace = details("traceback", tag("pre", self.traceback)) if self.traceback else ""
        return join([tag("pre" if "\n" in self.hint else "p", self.hint), trace])

    def __repr__(self) -> str:
        return f"<Gap {self.op} at {str(self.origin) or self.name}: {self.reason}>"


class UnmappedError(ConvkitError):
    """A step needs a whole model, and `gaps` remain."""

    def __init__(self, message: str, gaps: list[Gap] | None = None) -> None:
        super().__init__(message)
        self.gaps = gaps or []


@dataclass(frozen=True, eq=False, repr=False)
class Mapping:
    """A source node, the rule that mapped it, and the target nodes that it became."""

    node: Node
    status: Status
    rule: Rule | None = None
    nodes: tuple[Node, ...] = ()
    gaps: tuple[Gap, ...] = ()
    inner: tuple[Mapping, ...] = ()
    """Those of the nodes in its branches or its body, at any depth."""

    @property
    def skeleton(self) -> str:
        """A rule for this node's op to start from."""
        return next((gap.hint for gap in self.gaps if "@ck.rule" in gap.hint), None) or skeleton(self.node)

    def __repr__(self) -> str:
        made = ", ".join(node.op for node in self.nodes)
        return f"<Mapping {self.node.op} → {made if not self.gaps else 'unmapped'}>"


@dataclass(frozen=True)
class Draft:
    """The dispatcher's result, before any pass has mixed the nodes of different layers."""

    mappings: list[Mapping]
    bound: dict[Value, Value]
    """The target value of each source value. No two source values share one."""
    has_detours: bool = False
    """Whether a profile has made layers cast or reshape what they pass on, for the next one to undo."""


def group_gaps(gaps: Iterable[Gap]) -> list[list[Gap]]:
    """Gaps that have one op, reason and line, in order of first appearance."""
    groups: dict[tuple[str, str, str, int], list[Gap]] = {}
    for gap in gaps:
        groups.setdefault((gap.op, gap.reason, gap.origin.file, gap.origin.line), []).append(gap)
    return list(groups.values())


def describe_gaps(gaps: list[Gap], target: str, opset: int | None) -> str:
    """Every gap at once, as text."""
    count = len({gap.op for gap in gaps})
    at = "" if opset is None else f" at opset {opset}"
    lines = [f"{count} {'op has' if count == 1 else 'ops have'} no {target} mapping{at}"]
    for group in group_gaps(gaps):
        gap = group[0]
        step = gap.hint
        if "@ck.rule" in step:
            step = "write a rule: print(gap.hint) gives a starting point"
        lines.append(f"  {gap.op}  ×{len(group)}  {gap.origin}".rstrip())
        details = (gap.origin.text, gap.signature, "; ".join(filter(None, (gap.reason, step))))
        lines += [f"      {detail}" for detail in details if detail]
    return "\n".join(lines)
