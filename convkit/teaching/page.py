"""What the playground shows of a call, as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup

from convkit.mapping.rules import Rule
from convkit.report.markup import banner, details, join, muted, tag, ticked
from convkit.teaching import figures, illustration
from convkit.teaching.concepts import Concept
from convkit.teaching.drawing import Drawing
from convkit.teaching.illustration import Choice
from convkit.teaching.listing import original
from convkit.teaching.ops import Op
from convkit.teaching.side_by_side import Column
from convkit.teaching.traps import Trap, traps_of
from convkit.teaching.trial import Trial

_RANDOM = "This call is random. Both frameworks draw from one distribution, and get other numbers."


def heading(op: Op, concept: Concept | None, trap: Trap | None, overrides: Sequence[Rule]) -> Markup:
    """The idea or the trap, and what the op's rule says."""
    rules = [rule for rule in overrides if op.name in rule.ops][::-1] or op.rules
    said = tag("p", ticked(rules[0].doc) if rules else "It has no rule of its own.")
    if concept is None:
        return said
    if trap:
        idea = banner("warn", ticked(trap.lesson))
    else:
        names = ", ".join(each.name for each in traps_of(concept))
        idea = tag("p", tag("b", f"{concept.title}. "), concept.summary, muted(names and f" Traps: {names}."))
    return join([idea, details("What its rule says", said)])


def body(trial: Trial, columns: Sequence[Column], chosen: Choice | None, notes: Iterable[str]) -> Markup:
    parts: list[object] = [tag("p", muted(note)) for note in (*notes, _RANDOM if trial.is_random else "") if note]
    parts += [banner("bad", trial.problem)] if trial.problem else []
    parts.append(_section("Inputs", illustration.inputs(trial, chosen)))
    if columns:
        parts += [tag("h4", "Side by side"), figures.columns_html(columns)]
    if picture := illustration.picture(trial, chosen):
        parts.append(_section("The idea", [picture]))
    hint = muted(" · click a cell to light up what it reads" if trial.can_light else "")
    for result, drawings in zip(trial.results, illustration.outputs(trial, chosen), strict=True):
        shape = f" {list(result.reference.shape)} " if isinstance(result.reference, np.ndarray) else " "
        verdict = muted("random") if trial.is_random else result.check.html()
        parts.append(_section(join(["Result of converting it", shape, verdict, hint]), drawings))
    if trial.conversion is not None and trial.emitted:
        texts = {"PyTorch": original(trial.conversion), f"Emitted {trial.conversion.target.label}": trial.emitted}
        parts += [tag("h4", title) + tag("pre", text) for title, text in texts.items() if text]
    return join(parts)


def _section(title: object, drawings: list[Drawing]) -> Markup:
    return join([tag("h4", title), figures.row(drawings)]) if drawings else Markup()
