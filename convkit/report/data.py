"""The JSON report."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

from convkit.comparison.difference import Check
from convkit.comparison.parity import Parity
from convkit.mapping.conversion import Conversion
from convkit.mapping.inspection import Inspection

VERSION = 1


def as_dict(conversion: Conversion | None, parity: Parity | None = None) -> dict[str, Any]:
    """Plain data that is valid JSON: a figure that is NaN or infinite becomes null."""
    gaps = conversion.gaps if conversion else []
    report: dict[str, Any] = {"version": VERSION, "ok": not gaps and (parity is None or parity.ok)}
    if conversion is not None:
        report |= {
            "source": conversion.source.name,
            "route": conversion.route.name,
            "opset": conversion.opset,
            "notes": [*conversion.source.notes, *conversion.notes],
            "ops": [
                {"op": use.op, "count": use.count, "status": use.status, "rule": use.rule and use.rule.name}
                for use in Inspection(conversion).ops.values()
            ],
            "unmapped": [asdict(gap) for gap in gaps],
        }
    report["parity"] = None if parity is None else _parity(parity)
    return report


def _parity(parity: Parity) -> dict[str, Any]:
    return {
        "ok": parity.ok,
        "title": parity.title,
        "verdict": parity.verdict,
        "cases": [{"name": run.case, "shapes": run.shapes} for run in parity.runs],
        "findings": [asdict(finding) for finding in parity.findings],
        "outputs": [{"name": output.name, **_check(output.error)} for output in parity.outputs],
        "culprits": [layer.name for layer in parity.culprits],
        "layers": [
            {
                "name": layer.name,
                "op": layer.op,
                "origin": asdict(layer.origin),
                "accumulated": _check(layer.accumulated),
                "isolated": _check(layer.isolated),
            }
            for layer in parity.layers
        ],
    }


def _check(check: Check) -> dict[str, Any]:
    rtol, atol = check.tolerance.resolve(check.difference)
    figures = {"max_abs": check.max_abs, "ratio": check.ratio, "rtol": rtol, "atol": atol}
    finite = {name: float(figure) if math.isfinite(figure) else None for name, figure in figures.items()}
    return {"status": check.status, "case": check.case, "detail": check.difference.detail, **finite}
