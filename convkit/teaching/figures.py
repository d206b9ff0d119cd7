"""Tensors and side-by-side columns as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from convkit.ir.graph import leaves
from convkit.mapping.examples import Sample
from convkit.report.markup import badge, join, muted, tag
from convkit.teaching.drawing import VERMILION, Drawing, above, beside, grid, text
from convkit.teaching.side_by_side import Column
from convkit.teaching.spelling import Arguments

_STYLE = Markup(
    ".ck .ck-grids{display:flex;flex-wrap:wrap;align-items:flex-start;gap:4px 8px}"
    ".ck .ck-cards{display:grid;grid-template-columns:repeat(auto-fit,minmax(168px,1fr));gap:6px;margin:4px 0}"
    ".ck .ck-card{min-width:0;padding:5px 7px;border:1px solid var(--ck-line);border-radius:5px;overflow-wrap:anywhere}"
    ".ck .ck-differs{border-color:#d55e00}.ck .ck-card .ck-muted,.ck .ck-card p{font-size:11px}"
    ".ck.ck .ck-card pre{height:6.2em;padding:4px 5px;font-size:11px;white-space:pre-wrap;word-break:normal}"
)
_DIFFERENCES = {"values": "other values", "shape": "other shape", "dtype": "other dtype", "refuses": "refuses"}


def tensor(data: Any, title: str, **marks: Any) -> Drawing:
    """A tensor of any kind under its type."""
    if isinstance(data, list):
        items = beside(*(grid(item, room=6) for item in data[:6]), gap=12)
        return above(text(f"{title or 'result'}: a sequence of {len(data)}", bold=True), items, gap=4)
    data = np.asarray(data)
    if np.iscomplexobj(data):
        parts = {"real": data.real, "imaginary": data.imag}
        return above(*(grid(part, f"{title} {name} part".strip(), **marks) for name, part in parts.items()), gap=4)
    kind = f"{data.dtype.name}{list(data.shape)}"
    return grid(data, f"{title}: {kind}" if title else kind, **marks)


def row(drawings: Iterable[Drawing]) -> Markup:
    """Drawings side by side, as far as the page is wide."""
    return tag("div", *(Markup(drawing.svg()) for drawing in drawings), css="ck-grids")


def columns_html(columns: Sequence[Column], arguments: Arguments | None = None) -> Markup:
    """A card for each framework, with what differs from the first lit. `arguments` puts their tensors above."""
    given = ((name, leaf) for name, each in (arguments or {}).items() for leaf in leaves(each))
    tensors = [tensor(leaf.draw(np.random.default_rng(0)), name) for name, leaf in given if isinstance(leaf, Sample)]
    first = next((column for column in columns if column.outputs), None)
    cards = tag("div", *(_card(column, column is first) for column in columns), css="ck-cards")
    return join([tag("style", _STYLE), row(tensors) if tensors else "", cards])


def _card(column: Column, is_first: bool) -> Markup:
    verdict = Markup()
    if column.difference:
        count = "1 result" if len(column.outputs) == 1 else f"{len(column.outputs)} results"
        verdict = badge(_DIFFERENCES.get(column.difference, count), "bad")
    elif column.outputs and not is_first:
        verdict = badge("same", "good")
    wrong = [result.wrong for result in column.results]
    wrong += [True] * (len(column.outputs) - len(wrong))
    drawings = [
        tensor(data, "", lit=lit, tone=VERMILION, room=6) for data, lit in zip(column.outputs, wrong, strict=True)
    ]
    return tag(
        "div",
        tag("div", tag("b", column.title), " ", verdict),
        tag("pre", column.code) if column.code else "",
        row(drawings[:4]) if drawings else tag("p", column.problem),
        muted(f"And {len(drawings) - 4} more. ") if len(drawings) > 4 else "",
        muted(column.note if column.outputs else ""),
        css="ck-card ck-differs" if column.difference else "ck-card",
    )
