"""The verdict with its findings, the error by layer, and one tensor in detail."""

from __future__ import annotations

from typing import Any

import ipywidgets as w
from markupsafe import Markup

import convkit as ck
from convkit.comparison import plots
from convkit.report import figures, markup
from convkit.widgets.history_panel import HistoryPanel
from convkit.widgets.panel import Panel, button, html, inline, offer, reveal, row
from convkit.widgets.wording import explain

_WORST_SHOWN = 5


class ParityPanel(Panel):
    """Shows a `Parity`. A new tolerance judges the same measurements again, with no new run.

    Given a `history` that stands elsewhere on the screen, it leaves the plot out.
    """

    def __init__(self, subject: Any = None, history: HistoryPanel | None = None) -> None:
        super().__init__(subject, "Parity", "ck-parity")
        self.awake = history is None
        self.history = history or HistoryPanel(self.state)
        self.plot, self.rtol, self.atol = self.history.plot, self.history.rtol, self.history.atol
        self.verdict, self.detail, self.tensor = html(), html().add_class("ck-figure"), w.Dropdown()
        self.verify_button = button("Verify", self.state.verify)
        self._start, self._choice = row(self.verify_button), row(inline("Tensor", self.tensor))
        self._wanted: object = None
        plot = [] if history else [*self.activity(), self.history]
        self.fill(self.verdict, self._start, *plot, self._choice, self.detail)
        self.on_edit(self._choose, self.tensor)
        self.follow(self._refresh, "entry", "busy")
        self.follow(self._show_selection, "entry", "selected")
        if isinstance(subject, (ck.Conversion, ck.Source, str)):
            self.state.verify()

    def _refresh(self) -> None:
        state, result = self.state, self.state.result
        reveal([self._choice, self.detail], state.parity is not None)
        reveal(self._start, state.parity is None and result is not None and result.can_verify and not state.busy)
        absence = markup.empty(self.plot.figure.get("note", ""))
        self.verdict.value = str(absence if state.parity is None else state.parity.verdict_html())

    def wake(self) -> None:
        self._show_selection()

    def _show_selection(self) -> None:
        if (parity := self.state.parity) is None:
            self.detail.value, self._wanted = "", None
        elif self.awake and parity.outputs:
            self._show(parity, self.state.layer or plots.choose(parity, None))

    def _choose(self) -> None:
        kind, _, name = self.tensor.value.partition(":")
        if (parity := self.state.parity) is not None:
            if kind == "layer":
                self.state.selected = name
            self._show(
                parity, next(x for x in (parity.layers if kind == "layer" else parity.outputs) if x.name == name)
            )

    def _show(self, parity: ck.Parity, subject: Any) -> None:
        """Tensors are computed again, which runs the model; so only for the panel in view, and the last one chosen."""
        if subject is self._wanted:
            return
        self._wanted, self.detail.value = subject, str(markup.empty(f"Computing {subject.name}…"))
        options = [(f"output {output.name!r}", f"output:{output.name}") for output in parity.outputs]
        options += [(f"{index}  {x.op}  {x.origin}", f"layer:{x.name}") for index, x in enumerate(parity.layers)]
        with self.filling():
            offer(self.tensor, options, f"{'layer' if isinstance(subject, ck.Layer) else 'output'}:{subject.name}")

        def compute() -> None:
            content = _tensor_view(subject) if subject is self._wanted else ""
            with self.state.lock:
                if subject is self._wanted:
                    self.detail.value = str(content)

        self.state.later(compute)


def _tensor_view(subject: Any) -> Markup:
    try:
        pair = plots.Pair.of(subject)
    except Exception as error:  # a model's own code may raise anything
        return markup.empty(explain(error))
    rows = [
        (markup.code(list(place)), f"{theirs:.7g}", f"{ours:.7g}", f"{ours - theirs:.2g}")
        for place, theirs, ours in pair.worst(_WORST_SHOWN)
    ]
    worst = markup.table(["worst elements", "reference", "converted", "difference"], rows)
    three = [figures.new_figure(3.2, 2.1) for _ in range(3)]  # they wrap where one wide figure would shrink
    plots.draw_tensor([figure.add_subplot() for figure in three], pair)
    return markup.tag("div", *(Markup(figures.svg(figure)) for figure in three), worst, css="ck-figures")
