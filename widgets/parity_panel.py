"""The verdict, the error by layer, and one tensor in detail."""

from __future__ import annotations

from typing import Any

import anywidget
import ipywidgets as w
import traitlets as t
from markupsafe import Markup

import convkit as ck
from convkit.comparison import plots
from convkit.report import figures, markup
from convkit.widgets.panel import Panel, asset, button, field, html, reveal, row

_WORST_SHOWN = 5


class LayerPlot(anywidget.AnyWidget):
    """`figure` holds the SVG, the layers' names, and where they lie as fractions of its size."""

    _esm = asset("layer_plot.js")
    figure = t.Dict().tag(sync=True)
    selected = t.Unicode().tag(sync=True)


class ParityPanel(Panel):
    """Shows a `Parity`. A new tolerance judges the same measurements again, with no new run."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Parity", "ck-parity")
        self.verdict, self.detail = html(), html().add_class("ck-figure")
        self.plot = LayerPlot()
        self.rtol, self.atol = (w.Text(placeholder="by dtype", continuous_update=False) for _ in range(2))
        self.tensor = w.Dropdown()
        self.verify_button = button("Verify", self.state.verify)
        self._problem = html()
        self._syncing = False
        self._wanted: object = None
        self._controls = row(
            field("Tensor", self.tensor), field("rtol", self.rtol, "110px"), field("atol", self.atol, "110px")
        )
        self._start = row(self.verify_button)
        self.fill(self.verdict, self._start, self.plot, self._controls, self._problem, self.detail)
        t.link((self.state, "selected"), (self.plot, "selected"))
        self.tensor.observe(self._choose, "value")
        for control in (self.rtol, self.atol):
            control.observe(self._judge_again, "value")
        self.follow(self._refresh, "parity")
        self.follow(self._explain_absence, "conversion", "parity", "busy")
        self.state.observe(lambda change: self._show_selection(), "selected")
        if isinstance(subject, (ck.Conversion, ck.Source, str)):
            self.state.verify()

    def _explain_absence(self) -> None:
        conversion, missing = self.state.conversion, self.state.parity is None
        reveal([self.plot, self._controls, self.detail], not missing)
        reveal(self._start, missing and conversion is not None and not conversion.gaps and not self.state.busy)
        if missing:
            advice = "Convert a model to see here whether it matches its source."
            if conversion is not None:
                advice = (
                    "Verifying…" if self.state.busy else self.state.outcome[1] or "This conversion is not verified yet."
                )
                advice = (
                    "Nothing can be compared while ops are unmapped. Write a rule for them."
                    if conversion.gaps
                    else advice
                )
            self.verdict.value = str(markup.empty(advice))

    def _refresh(self) -> None:
        parity = self.state.parity
        if parity is None:
            self.plot.figure, self.detail.value, self._wanted = {}, "", None
            return
        self.verdict.value = str(parity.verdict_html())
        self.plot.figure = _layer_figure(parity)
        options = [(f"output {output.name!r}", f"output:{output.name}") for output in parity.outputs]
        options += [(f"{index}  {x.op}  {x.origin}", f"layer:{x.name}") for index, x in enumerate(parity.layers)]
        self._syncing = True
        self.tensor.options = options
        self.rtol.value, self.atol.value = (
            "" if b is None else f"{b:g}" for b in (parity.tolerance.rtol, parity.tolerance.atol)
        )
        self._syncing = False
        self._show_selection()

    def _show_selection(self) -> None:
        if (parity := self.state.parity) is not None:
            self._show(self.state.layer or plots.choose(parity, None))

    def _choose(self, change: Any) -> None:
        if self._syncing or change.new is None or self.state.parity is None:
            return
        kind, _, name = change.new.partition(":")
        if kind == "layer" and name != self.state.selected:
            self.state.selected = name
        else:
            self._show(self.state.layer if kind == "layer" else plots.choose(self.state.parity, name))

    def _show(self, subject: Any) -> None:
        key = f"{'layer' if isinstance(subject, ck.Layer) else 'output'}:{subject.name}"
        if subject is self._wanted or key not in dict(self.tensor.options).values():
            return
        self._syncing, self._wanted = True, subject
        self.tensor.value = key
        self._syncing = False

        def compute() -> None:
            if subject is self._wanted:  # else the user has moved on
                content = _tensor_view(subject)
                if subject is self._wanted:
                    self.detail.value = str(content)

        self.state.later(compute)

    def _judge_again(self, change: Any) -> None:
        if self._syncing or self.state.parity is None:
            return
        try:
            rtol, atol = (float(c.value) if c.value.strip() else None for c in (self.rtol, self.atol))
            judged = self.state.parity.with_tolerance(rtol=rtol, atol=atol)
        except (ValueError, ck.ConvkitError):
            self._problem.value = str(markup.banner("bad", "A tolerance is a number of 0 or more, such as 1e-3."))
        else:
            self._problem.value = ""
            self.state.parity = judged


def _layer_figure(parity: ck.Parity) -> dict[str, Any]:
    figure = plots.layer_figure(parity)
    svg = figures.svg(figure)
    axes = figure.axes[0]
    box, (low, high) = axes.get_position(), axes.get_xlim()
    step = box.width / (high - low)
    return {
        "svg": svg,
        "first": float(box.x0 - low * step),
        "step": float(step),
        "top": float(1 - box.y1),
        "height": float(box.height),
        "names": [layer.name for layer in parity.layers],
        "titles": [f"{layer.op}  {layer.origin}" for layer in parity.layers],
    }


def _tensor_view(subject: Any) -> Markup:
    try:
        pair = plots.Pair.of(subject)
    except ck.ConvkitError as error:
        return markup.empty(str(error))
    rows = [
        (markup.code(list(place)), f"{theirs:.7g}", f"{ours:.7g}", f"{ours - theirs:.2g}")
        for place, theirs, ours in pair.worst(_WORST_SHOWN)
    ]
    worst = markup.table(["worst elements", "reference", "converted", "difference"], rows)
    return markup.join([Markup(figures.svg(plots.tensor_figure(pair))), worst])
