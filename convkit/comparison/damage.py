"""The parity of a quantized model: a verdict in the task's terms, and its layers by the harm that each does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from convkit.comparison.agreement import Agreement, Score
from convkit.comparison.evidence import Layer
from convkit.comparison.findings import Finding, diagnose
from convkit.comparison.parity import Parity
from convkit.mapping.loss import Loss
from convkit.report import markup

_WORST_SHOWN, _MEASURED = 5, 32
_OF_FLOATS = ("own rounding", "smaller than atol", "promises nothing")
"""Warnings that take the room for quantization to be the source's own noise."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RankedParity(Parity):
    """What `verify` returns for a quantized conversion."""

    quantized: frozenset[str]
    """The names of the layers that were changed."""
    loss: Loss
    measure_damage: Callable[[tuple[str, ...]], dict[str, float]]
    steps: tuple[Score, ...] = ()
    """Those of generation, which count towards the agreement."""
    wrong: frozenset[str] = frozenset()
    """Those of the changed layers that were wrong before."""

    @cached_property
    def task_agreement(self) -> Agreement:
        return Agreement.of([*(run.scores for run in self.runs), *({"logits": step} for step in self.steps)])

    @cached_property
    def damage(self) -> dict[str, float]:
        """For each quantized layer, the worst first: the relative error of the answer when it alone is quantized.

        It takes a run for each layer, so it is measured when it is first asked for. Empty with `layers=False`.
        In float16 nearly every layer changes, and only those whose own error is largest are measured.
        """
        layers = [layer for layer in self.layers if layer.name in self.quantized]
        if self.loss.is_float:
            layers = sorted(layers, key=lambda x: -x.isolated.ratio if x.isolated.compared else 0)[:_MEASURED]
        found = self.measure_damage(tuple(sorted(layer.name for layer in layers))) if layers else {}
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    @cached_property
    def ranking(self) -> list[Layer]:
        """The quantized layers, the most damaging first. Any of them can be passed to `exclude`."""
        layers = {layer.name: layer for layer in self.layers}
        return [layers[name] for name in self.damage]

    @cached_property
    def findings(self) -> list[Finding]:
        """A quantized layer's error is no wrong mapping, so these layers are listed by damage."""
        rounded = {layer.name for layer in self.culprits if layer.isolated.status == "mismatch"}
        rounded &= self.quantized - self.wrong
        others = [
            finding
            for finding in diagnose(self)
            if (finding.kind == "non-finite" or finding.layer not in rounded)
            and not (finding.kind == "weak check" and any(words in finding.message for words in _OF_FLOATS))
        ]
        is_rounding = rounded or any(output.error.status == "mismatch" for output in self.outputs)
        worst = self.ranking[:_WORST_SHOWN] if is_rounding and {x.name for x in self.culprits} <= rounded else []
        worst += [layer for layer in self.culprits if layer.name in rounded and layer not in worst][:_WORST_SHOWN]
        ranked = [Finding("rounding", self._harm(layer), layer.name) for layer in worst]
        others = [finding for finding in others if not (ranked and finding.kind == "rounding")]
        if self.loss.min_agreement is not None and self.agreement < self.loss.min_agreement:
            text = f"On these inputs the agreement is below min_agreement={self.loss.min_agreement:g}."
            others.append(Finding("note", text, fails=False))
        return sorted([*ranked, *others], key=lambda finding: not finding.fails)

    def _harm(self, layer: Layer) -> str:
        place = f"{layer.op} at {str(layer.origin) or layer.name}"
        own = f" Its own result is a {layer.isolated!r}." if layer.isolated.failed else ""
        harm = f"{self.damage[layer.name]:.2g}" if layer.name in self.damage else "not measured"
        return f"Quantization damage {harm}: {place}.{own}"

    @property
    def verdict(self) -> str:
        scores = [each for run in self.runs for each in run.scores.values()]
        if not scores or any(output.error.difference.kind != "values" for output in self.outputs):
            return super().verdict
        error = max(output.error.max_abs for output in self.outputs)
        figures = (
            f"{self.task_agreement}; largest output error {error:.2g}, with {len(self.quantized)} layers quantized"
        )
        if self.ok:
            return f"Match: {figures}."
        if self.options.rtol is not None or self.options.atol is not None:
            return f"Outside the tolerance: {figures}."
        if self.wrong or all(output.ok for output in self.outputs):
            return f"Mismatch in {'a layer' if self.culprits else 'generation'}: {figures}."
        return f"Mismatch: an output is off by more than quantizing may cost; {figures}."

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
                markup.table(["damage", "op", "module", "isolated error"], rows) if rows else "",
                markup.details("Outputs", self.output_table()),
            ]
        )
