"""The verdict of a comparison, with its reasons, as text, as HTML and as a report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from markupsafe import Markup

from convkit.comparison.agreement import Agreement
from convkit.comparison.difference import Check
from convkit.comparison.evidence import Evidence, Layer, Output, layer_table
from convkit.comparison.findings import Finding, diagnose
from convkit.ir.origin import Origin
from convkit.mapping.inspection import Inspection
from convkit.mapping.views import mapping_details
from convkit.report.code import source_context
from convkit.report.markup import banner, code, details, join, muted, notes, table, tag
from convkit.report.page import Reported
from convkit.system.errors import ConvkitError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FINDINGS_IN_TEXT, _FINDINGS_IN_HTML, _CULPRITS = 8, 6, 10


@dataclass(frozen=True, eq=False, repr=False)
class Parity(Evidence, Reported):
    """What `verify` and `audit` return."""

    @cached_property
    def findings(self) -> list[Finding]:
        """Why it fails, and what weakens the check if it passes."""
        return diagnose(self)

    @property
    def beyond_verdict(self) -> list[Finding]:
        """The findings that the verdict does not say itself."""
        return self.findings

    @property
    def warnings(self) -> list[str]:
        """The findings that are no failure, such as a check that proves little."""
        return [finding.message for finding in self.findings if not finding.fails]

    @cached_property
    def task_agreement(self) -> Agreement:
        """`agreement`, with its terms, its output and how many answers it counts. It prints as a phrase."""
        return Agreement.of(run.scores for run in self.runs)

    @property
    def agreement(self) -> float:
        """From 0 to 1: the share of same labels or tokens, the cosine of embeddings, else 1 − the relative error."""
        return self.task_agreement.value

    def with_tolerance(self, *, rtol: float | None = None, atol: float | None = None) -> Self:
        """The same measurements under another tolerance. Nothing is run."""
        return replace(self, options=replace(self.options, rtol=rtol, atol=atol))

    def plot(self, tensor: Layer | Output | str | None = None) -> Figure:
        """Error by layer, and one tensor in detail: by default the first culprit, else the worst output."""
        from convkit.comparison.plots import overview

        return overview(self, tensor)

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        counts = [_count(len(self.outputs), "output")]
        if self.ok:
            if self.layers:
                counts.append(_count(sum(layer.ok or layer.accumulated.ok for layer in self.layers), "layer"))
            error = max(output.error.max_abs for output in self.outputs)
            cases = _count(len(self.runs), "case")
            verb = "agrees" if counts == ["1 output"] else "agree"
            skipped = sum(not x.isolated.compared and not x.accumulated.compared for x in self.layers)
            rest = f" Not compared: {_count(skipped, 'layer')}." if skipped else ""
            if self.generations and not any(each.first_other_token for each in self.generations):
                tokens = sum(len(row) for each in self.generations for row in each.tokens)
                rest += f" Generation gives the same {_count(tokens, 'token')}."
            return f"Match: {' and '.join(counts)} {verb} on {cases}; largest output error {error:.2g}.{rest}"
        wrong = sum(not output.ok for output in self.outputs)
        culprits = f"; {_count(len(self.culprits), 'culprit')}" if self.layers else ""
        if any(each.first_failure(self.tolerance) is not None for each in self.generations):
            culprits += "; generation differs"
        return f"Mismatch: {wrong} of {counts[0]} failed{culprits}."

    def verdict_html(self) -> Markup:
        """The verdict and the findings."""
        findings = [banner("bad" if finding.fails else "warn", finding.message) for finding in self.beyond_verdict]
        shown, rest = findings[:_FINDINGS_IN_HTML], findings[_FINDINGS_IN_HTML:]
        heading = banner("good" if self.ok else "bad", tag("b", self.verdict), " ", muted(self.title))
        return join([heading, *shown, details(f"{len(rest)} more findings", *rest) if rest else ""])

    def output_table(self) -> Markup:
        rows = (
            (run.case, muted(run.shapes), code(output.name), check.html())
            for output in self.outputs
            for run, check in zip(self.runs, output.checks, strict=True)
        )
        return table(["case", "sizes", "output", "max error"], rows)

    def html(self) -> Markup:
        rest = len(self.culprits) - _CULPRITS
        more = muted(f"and {rest} more culprits") if rest > 0 else ""
        return join([self.verdict_html(), self.output_table(), layer_table(self.culprits[:_CULPRITS]), more])

    def report_data(self) -> dict[str, Any]:
        report = Inspection(self.conversion).report_data()
        layers = [
            {
                "name": layer.name,
                "op": layer.op,
                "origin": asdict(layer.origin),
                "accumulated": _figures(layer.accumulated),
                "isolated": _figures(layer.isolated),
            }
            for layer in self.layers
        ]
        parity = {
            "ok": self.ok,
            "title": self.title,
            "verdict": self.verdict,
            "agreement": self.agreement,
            "cases": [{"name": run.case, "shapes": run.shapes} for run in self.runs],
            "findings": [asdict(finding) for finding in self.findings],
            "outputs": [{"name": output.name, **_figures(output.error)} for output in self.outputs],
            "culprits": [layer.name for layer in self.culprits],
            "layers": layers,
        }
        return report | {"ok": report["ok"] and self.ok, "parity": parity}

    def report_page(self) -> tuple[str, Sequence[object]]:
        from convkit.report.figures import svg

        sections: list[object] = [self.verdict_html(), self.output_table()]
        try:
            sections.append(Markup(svg(self.plot())))
        except ConvkitError as error:
            sections.append(notes([f"No plot: {error}"]))
        if self.culprits:
            sections.append(tag("h2", "Culprits"))
        for layer in self.culprits[:_CULPRITS]:
            if mapping := self.conversion.mapping(layer.name):
                sections.append(mapping_details(mapping, layer.errors(), with_code=False))
            else:
                sections += [layer_table([layer]), source_context(layer.origin, 0)]
        if self.layers:
            sections += [tag("h2", "Layers"), details(f"All {len(self.layers)} layers", layer_table(self.layers))]
        return self.title, [*sections, *Inspection(self.conversion).report_page()[1]]

    def provenance(self) -> tuple[Sequence[Origin], Sequence[Path]]:
        origins, files = Inspection(self.conversion).provenance()
        return [*origins, *(subject.origin for subject in self.subjects)], files

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines, findings = [f"{self.title}. {self.verdict}"], self.beyond_verdict
        lines += ["  " + finding.message.replace("\n", "\n      ") for finding in findings[:_FINDINGS_IN_TEXT]]
        if len(findings) > _FINDINGS_IN_TEXT:
            lines.append(f"  … and {len(findings) - _FINDINGS_IN_TEXT} more in parity.findings")
        return "\n".join(lines)


class MismatchError(ConvkitError):
    """The converted model does not match its source; `parity` says where."""

    def __init__(self, message: str, parity: Parity | None = None) -> None:
        super().__init__(message)
        self.parity = parity


def _figures(check: Check) -> dict[str, Any]:
    """A figure that is NaN or infinite becomes null, as JSON has neither."""
    rtol, atol = check.tolerance.resolve(check.difference)
    figures = {"max_abs": check.max_abs, "ratio": check.ratio, "rtol": rtol, "atol": atol}
    finite = {name: float(figure) if math.isfinite(figure) else None for name, figure in figures.items()}
    return {"status": check.status, "case": check.case, "detail": check.difference.detail, **finite}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
