"""The results so far, and the error by layer of the one on show."""

from __future__ import annotations

import math
from typing import Any

import anywidget
import ipywidgets as w
import traitlets as t

import convkit as ck
from convkit.widgets.panel import Panel, asset, inline, offer
from convkit.widgets.state import Entry

_PLACE = "tolerance"


class LayerPlot(anywidget.AnyWidget):
    """`figure` holds the layers' names and errors, or a note that says why there are none."""

    _esm = asset("elements.js") + asset("layer_plot.js")
    figure = t.Dict().tag(sync=True)
    selected = t.Unicode().tag(sync=True)


class HistoryPanel(Panel):
    """Go back to a result, lay another over it, or judge its measurements under a new tolerance."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "", "ck-history")
        self.results, self.overlay, self.plot = w.Dropdown(), w.Dropdown(), LayerPlot()
        self.rtol, self.atol = (w.Text(placeholder="by dtype", continuous_update=False) for _ in range(2))
        controls = [inline("Result", self.results), inline("Lay over", self.overlay, "150px")]
        controls += [inline("rtol", self.rtol, "96px"), inline("atol", self.atol, "96px")]
        self.problem = self.message(_PLACE)
        self.fill(w.HBox(controls).add_class("ck-bar"), self.problem, self.plot)
        self.on_edit(lambda: self.state.go_back(self.results.value), self.results)
        self.on_edit(lambda: setattr(self.state, "overlay", self.overlay.value), self.overlay)
        self.on_edit(lambda: setattr(self.state, "selected", self.plot.selected), self.plot, trait="selected")
        self.on_edit(self._judge, self.rtol, self.atol)
        self.follow(self._refresh, "entry", "overlay", "busy")
        self.follow(self.drop_message, "selected")
        self.follow(self._move_cursor, "selected", "entry")

    def _move_cursor(self) -> None:
        self.plot.selected = layer.name if (layer := self.state.layer) else self.state.selected

    def _refresh(self) -> None:
        state, result = self.state, self.state.result
        entries = state.history[::-1]
        offer(self.results, [(_label(entry), entry.number) for entry in entries], state.entry and state.entry.number)
        names = {layer.name for layer in state.parity.layers} if state.parity is not None else set()
        others = {
            entry.number: entry
            for entry in entries
            if entry is not state.entry and result and entry.result.parity is not None and names
            if "model" not in entry.result.recipe.differences(result.recipe)
        }
        under = others.get(state.overlay)
        offer(
            self.overlay, [("nothing", 0), *((_label(e), n) for n, e in others.items())], under.number if under else 0
        )
        self._show_tolerance()
        self.plot.figure = self._figure(under) if names else {"note": self._absence()}

    def _show_tolerance(self) -> None:
        result = self.state.result
        for name, control in (("rtol", self.rtol), ("atol", self.atol)):
            bound = result.recipe.verify.get(name) if result else None
            control.value, control.disabled = "" if bound is None else f"{bound:g}", result is None

    def _absence(self) -> str:
        state = self.state
        if state.conversion is None:
            return "Convert a model to see here whether it matches its source."
        if state.parity is not None:
            return "Only the outputs were compared."
        if state.busy:
            return "Verifying…"
        return "Nothing can be compared while ops are unmapped." if state.conversion.gaps else "It is not verified."

    def _figure(self, under: Entry | None) -> dict[str, Any]:
        assert self.state.parity is not None
        layers = self.state.parity.layers
        names = [layer.name for layer in layers]
        figure = {"names": names, "titles": [f"{x.op}  {x.origin}" for x in layers], "shown": _errors(layers, names)}
        if under is not None and under.result.parity is not None:
            figure["overlay"] = _errors(under.result.parity.layers, names) | {"label": f"result {under.number}"}
        return figure

    def drop_message(self) -> None:
        """A refused tolerance has left its field, so what was said of it goes as soon as the user moves on."""
        if self.state.place == _PLACE:
            self.state.say(_PLACE, "", "")

    def _judge(self) -> None:
        bounds: list[float | None] = []
        for name, control in (("rtol", self.rtol), ("atol", self.atol)):
            try:
                bounds.append(float(control.value) if control.value.strip() else None)
            except ValueError:
                bounds.append(math.nan)
            if not 0 <= (bounds[-1] or 0) < math.inf:
                self.state.say(_PLACE, "bad", f"{name} is a number of 0 or more, such as 1e-3; not “{control.value}”.")
                with self.filling():
                    self._show_tolerance()
                return
        self.state.judge(*bounds)


def _label(entry: Entry) -> str:
    return f"{entry.number}. {entry.verdict}: {entry.title}"


def _errors(layers: list[ck.Layer], names: list[str]) -> dict[str, Any]:
    """Each error over its tolerance, as JSON can hold it: None if it was not measured."""
    by_name = {layer.name: layer for layer in layers}

    def ratio(name: str, which: str) -> float | None:
        found = getattr(by_name[name], which).ratio if name in by_name else math.nan
        return None if math.isnan(found) else float(min(found, 1e30))

    return {which: [ratio(name, which) for name in names] for which in ("isolated", "accumulated")}
