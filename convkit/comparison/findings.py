"""Turn measurements into reasons: which kind of fault it is, and where."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from convkit.comparison.difference import Difference
from convkit.comparison.evidence import Evidence, Layer, Run
from convkit.comparison.probes import AT_OTHER_VALUES

Kind = Literal[
    "wrong mapping",
    "other inputs only",
    "runtime",
    "non-finite",
    "optimizer",
    "capture",
    "assumption",
    "rounding",
    "divergence",
    "outputs",
    "fixed axis",
    "generation",
    "weak check",
    "note",
]
_SHRINK = "ck.shrink(parity) finds the fewest nodes that fail together."


@dataclass(frozen=True)
class Finding:
    """One conclusion. `layer` names the layer that it is about, if any."""

    kind: Kind
    message: str
    layer: str = ""
    fails: bool = True


def diagnose(parity: Evidence) -> list[Finding]:
    """Failures first, then warnings."""
    findings = [*_generations(parity), *_culprits(parity), *_non_finite(parity)]
    explained = {case for layer in parity.layers for case in layer.failing_cases}
    seen = set()
    for run in parity.runs:
        if run.case not in explained and not _passes(parity, run.outputs):
            finding = _without_culprit(parity, run)
            if finding.kind not in seen:
                seen.add(finding.kind)
                findings.append(finding)
    findings += _weaknesses(parity)
    findings += [Finding("note", note, fails=False) for note in parity.notes]
    return sorted(findings, key=lambda finding: not finding.fails)


def _passes(parity: Evidence, differences: dict[str, Difference]) -> bool:
    return all(parity.judge(difference).ok for difference in differences.values())


def _place(layer: Layer) -> str:
    line, module = layer.origin.location, layer.origin.module
    if layer.op.startswith("onnx.") and module not in ("", layer.name):  # the name finds it in a viewer
        return f"{layer.op} ({layer.name}){f' at {line}' if line else ''} in '{module}'"
    return layer.op + f" at {line}" * bool(line) + (f" in '{module}'" if module else "" if line else f" ({layer.name})")


def _quote(layer: Layer) -> str:
    return f"\n{layer.origin.text}" if layer.origin.text else ""


def _on(run: Run) -> str:
    return f"case '{run.case}'" + (f" ({run.shapes})" if run.shapes else "")


def _culprits(parity: Evidence) -> Iterator[Finding]:
    groups: dict[tuple[object, ...], list[Layer]] = {}
    for layer in parity.culprits:
        key = (layer.op, layer.origin.file, layer.origin.line, layer.isolated.status, layer.failing_cases[0])
        groups.setdefault(key, []).append(layer)
    for layer, *others in groups.values():
        place = _place(layer) + (f", and {len(others)} more like it" if others else "")
        run = next(run for run in parity.runs if run.case == layer.failing_cases[0])
        kind: Kind
        if run is not parity.runs[0]:
            kind = "other inputs only"
            same = run.shapes == parity.runs[0].shapes or "mask" in run.case
            cause = "It depends on the values" if same else "A size from the example may be baked in"
            text = f"Right on the first inputs, wrong only on {_on(run)}: {place}: {layer.isolated!r}. {cause}."
        elif layer.isolated.status == "error":
            kind, text = "runtime", f"{parity.runtime} cannot run {place}: {layer.isolated.difference.detail}"
        else:
            kind, text = "wrong mapping", f"Wrong mapping: {place}: {layer.isolated!r}."
            if layer.isolated.value.endswith(AT_OTHER_VALUES):
                narrow = "on inputs from -7 to 7, which cover more of its curve than the example does"
                text += f" That is {'on the side that the example does not take' if 'cond' in layer.op else narrow}."
            if parity.runtime in ("openvino", "reference"):
                text += f" If it is right in onnxruntime, the fault is in the runtime {parity.runtime!r}."
        yield Finding(kind, text + _quote(layer), layer.name)


def _generations(parity: Evidence) -> Iterator[Finding]:
    for each in parity.generations:
        step, other, said = each.first_failure(parity.tolerance), each.first_other_token, "The tokens are the same"
        if other:
            ours, its = (side[other[1]][other[0]] for side in (each.tokens, each.source_tokens))
            said = f"New token {other[0] + 1} of row {other[1]} is {ours}, where generate gives {its}"
        if step is None:
            if other:
                yield Finding("generation", f"{said}, with logits that are within the tolerance.", fails=False)
            continue
        check = parity.judge(each.differences[step])
        text = f"{each.case.capitalize()} differs. {said}. The logits first differ at new token {step + 1}: {check!r}."
        layer = next((x for x in parity.culprits if each.case_at(step) in x.failing_cases), None)
        run = next((run for run in parity.runs if run.case == each.case_at(step)), None)
        if layer:
            text += f" The first wrong layer is {_place(layer)}."
        elif run and _passes(parity, run.outputs):
            text += " That step is right on its own inputs, so the fault is in what it was given by the steps before, "
            text += "or generate does something between steps that the files do not."
        yield Finding("generation", text, layer.name if layer else "")


def _non_finite(parity: Evidence) -> Iterator[Finding]:
    made = next((layer for layer in parity.layers if layer.accumulated.status in ("nan", "inf")), None)
    if made is not None:
        name = "NaN" if made.accumulated.status == "nan" else "inf"
        text = f"The first {name} that differs from the source is at {_place(made)}."
        yield Finding("non-finite", text + _quote(made), made.name, fails=not parity.ok)
    for run in parity.runs:
        if run.is_empty or all(difference.finite for difference in run.outputs.values()):
            continue
        own = (x for x in parity.layers if not all(d.finite for d in run.accumulated.get(x.name, {}).values()))
        first = next(own, None)
        text = f"The source itself gives NaN or inf on {_on(run)}"
        text += f", first at {_place(first)}" if first else ""
        yield Finding("non-finite", f"{text}; those elements prove little.", first.name if first else "", False)
        break


def _without_culprit(parity: Evidence, run: Run) -> Finding:
    """Why a case's outputs fail although no layer is wrong on its own."""
    name, check = next((n, c) for n, d in run.outputs.items() if not (c := parity.judge(d)).ok)
    what = f"output {name!r} on {_on(run)}: {check!r}"
    if run.broken:
        text = f"The inputs of {_on(run)} break the assumption {run.broken}, so the model takes a path that was not "
        return Finding("assumption", f"{text}converted.\n{run.broken.origin.text}".rstrip(), run.broken.node)
    if run.unoptimized and _passes(parity, run.unoptimized):
        text = f"{parity.runtime}'s own optimizer is the cause: with it off, the outputs match. With it on, {what}."
        return Finding("optimizer", f"{text} {_SHRINK}" if parity.conversion.opset else text)
    if not _passes(parity, run.captured):
        return Finding(
            "capture",
            f"The captured graph differs from the model itself; {what}. Its Python code does something "
            "that the capture did not record, such as drawing a number or acting otherwise while it is traced.",
        )
    if check.status == "error":
        return Finding("runtime", f"{parity.runtime} failed on {_on(run)}: {check.difference.detail}")
    drifting = (
        x for x in parity.layers if any(parity.judge(d).failed for d in run.accumulated.get(x.name, {}).values())
    )
    first = next(drifting, None)
    if first is None:
        together = f" Every layer is right on its own. {_SHRINK}" if parity.runtime == "openvino" else ""
        advice = (
            together
            if parity.layers
            else ""
            if parity.options.layers
            else " Verify with layers=True to find the cause."
        )
        return Finding("outputs", f"Failed {what}.{advice}")
    if not all(layer.isolated.compared for layer in parity.layers[: parity.layers.index(first) + 1]):
        text = f"The first layer that diverges is {_place(first)}: {first.accumulated!r}. Failed {what}."
        return Finding("divergence", text + _quote(first), first.name)
    return Finding(
        "rounding",
        f"Rounding builds up: every layer is right on its own, and the accumulated error first passes "
        f"the tolerance at {_place(first)}. Failed {what}.",
        first.name,
    )


def _weaknesses(parity: Evidence) -> Iterator[Finding]:
    for output in parity.outputs:
        checks = [check for run, check in zip(parity.runs, output.checks, strict=True) if check.ok and not run.is_empty]
        differences = [check.difference for check in checks]
        if not checks or not all(difference.finite for difference in differences):
            continue
        if count := max(difference.excused for difference in differences):
            text = f"Output {output.name!r} differs in {count} elements, only where the source promises nothing: "
            yield Finding("weak check", f"{text}among equal values, or where rounding crosses a step.", fails=False)
        if all(difference.constant for difference in differences):
            why = "is constant or empty"
        elif all(c.difference.precision and c.difference.peak <= c.tolerance.resolve(c.difference)[1] for c in checks):
            why = "is smaller than atol throughout"
        elif any(difference.noise > max(1e-2 * difference.scale, difference.unit_atol) for difference in differences):
            why = "is changed this much by the source's own rounding"
        else:
            continue
        yield Finding(
            "weak check", f"Output {output.name!r} {why} on these inputs, so its match proves little.", fails=False
        )
    skipped = [x for x in parity.layers if not x.isolated.compared and not x.accumulated.compared]
    if skipped:
        text = f"{len(skipped)} of {len(parity.layers)} layers were not compared, first {_place(skipped[0])}."
        yield Finding("weak check", text, skipped[0].name, fails=False)
