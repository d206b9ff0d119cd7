"""The parity of a quantized model, which ranks its layers by the error that each adds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from convkit.comparison.difference import Difference
from convkit.comparison.evidence import Layer
from convkit.comparison.findings import Finding, diagnose
from convkit.comparison.parity import Parity
from convkit.report import markup

_WORST_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class RankedParity(Parity):
    """What `verify` returns for a quantized conversion."""

    quantized: frozenset[str] = frozenset()
    """The names of the layers that were changed."""

    @cached_property
    def damage(self) -> dict[str, float]:
        """For each quantized layer, the worst first: its largest own error over its output's median magnitude."""
        found: dict[str, float] = {}
        ops = {subject.name: subject.op for subject in self.subjects}
        for run in self.runs:
            for name, differences in run.isolated.items():
                measured = [_relative(d, ops[name]) for d in differences.values() if d.kind != "not compared"]
                if name in self.quantized and measured:
                    found[name] = max(found.get(name, 0.0), *measured)
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    @cached_property
    def ranking(self) -> list[Layer]:
        """The quantized layers, the most damaging first. Any of them can be passed to `exclude`."""
        layers = {layer.name: layer for layer in self.layers}
        return [layers[name] for name in self.damage]

    @cached_property
    def findings(self) -> list[Finding]:
        """A quantized layer's error is no wrong mapping, so these layers are listed by damage."""
        rounded = {layer.name for layer in self.culprits if layer.isolated.status == "mismatch"} & self.quantized
        others = [f for f in diagnose(self) if f.kind == "non-finite" or f.layer not in rounded]
        worst = [layer for layer in self.ranking if layer.name in rounded][:_WORST_SHOWN]
        ranked = [
            Finding("rounding", f"Quantization damage {self.damage[x.name]:.2g}: {x.op} at {x.origin}.", x.name)
            for x in worst
        ]
        return sorted([*ranked, *others], key=lambda finding: not finding.fails)

    @property
    def verdict(self) -> str:
        if self.ok or not self.ranking:
            return super().verdict
        error = max(output.error.max_abs for output in self.outputs)
        return f"Outside the tolerance: largest output error {error:.2g}, with {len(self.ranking)} layers quantized."

    def html(self) -> Markup:
        rows = [
            (f"{self.damage[x.name]:.2g}", markup.code(x.op), x.origin.module or x.name, f"{x.isolated.max_abs:.2g}")
            for x in self.ranking[: 2 * _WORST_SHOWN]
        ]
        others = [f for f in self.findings if f.kind != "rounding" or f.layer not in self.quantized]
        return markup.join(
            [
                markup.banner(
                    "good" if self.ok else "bad", markup.tag("b", self.verdict), " ", markup.muted(self.title)
                ),
                *(markup.banner("bad" if finding.fails else "warn", finding.message) for finding in others),
                self.output_table(),
                markup.table(["damage", "op", "module", "isolated error"], rows) if rows else "",
            ]
        )


def _relative(difference: Difference, op: str) -> float:
    if difference.kind != "values":
        return math.inf
    if "gelu" in op.lower():  # most of its outputs are near 0, so their median is no scale
        return difference.max_abs / max(difference.typical, 1.0)
    return difference.max_abs / (difference.typical or 1.0)
