"""The source or target graph in Netron."""

from __future__ import annotations

from typing import Any

import anywidget
import ipywidgets as w
import traitlets as t

from convkit.formats.onnx import sketch
from convkit.report.markup import join, tag
from convkit.widgets.netron_bundle import bundle
from convkit.widgets.panel import Panel, asset, html

MAX_NODES = 1000
"""A larger graph opens on one part, because Netron takes seconds to lay it out."""
_RUN = 500  # nodes in each part of a graph that has no modules
_LEGEND = {"good": "matches", "warn": "inherits an error", "bad": "culprit or unmapped", "plain": "not compared"}


class Netron(anywidget.AnyWidget):
    """Netron in a sandboxed frame. `drawing` holds a weightless model, and each node's layer."""

    _esm = asset("netron.js")
    drawing = t.Dict().tag(sync=True)
    marks = t.Dict().tag(sync=True)
    selected = t.Unicode().tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self.on_msg(lambda widget, content, buffers: self.send("netron", [bundle()]))


class GraphView(Panel):
    """Netron in the cell, coloured by error. It opens no port, asks no outside host and gets no weights."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Graph", "ck-graph-view")
        self.netron = Netron()
        self.side = w.ToggleButtons(options=["Source", "Target"], value="Target")
        self.focus_on = w.Dropdown(layout={"flex": "1", "width": "0", "margin": "0"}, tooltip="Focus on one module")
        self._legend = html()
        self._parts: dict[str, list[Any]] = {}
        tools = w.HBox([self.side, self.focus_on], layout={"margin": "0 0 6px", "height": "28px"})
        self.fill(tools, self.netron, self._legend)
        t.link((self.state, "selected"), (self.netron, "selected"))
        self.side.observe(lambda change: self._list_parts(), "value")
        self.focus_on.observe(self._draw, "value")
        self.follow(self._list_parts, "conversion")
        self.follow(self._colour, "conversion", "parity")
        self.follow(self._bring_selection_into_view, "selected")

    @property
    def _graph(self) -> Any:
        conversion = self.state.conversion
        return conversion and (conversion.source if self.side.value == "Source" else conversion.target).graph

    def _layer(self, node: Any) -> str:
        return str(node.name if self.side.value == "Source" else node.layer)

    def _list_parts(self) -> None:
        graph, before = self._graph, self.focus_on.value
        nodes = graph.nodes if graph else []
        self._parts = {"Whole model": nodes} | (sketch.modules(graph) if graph else {})
        if len(nodes) > MAX_NODES:
            for start in range(0, len(nodes), _RUN):
                self._parts[f"Nodes {start + 1} to {min(start + _RUN, len(nodes))}"] = nodes[start : start + _RUN]
        keep = before in self._parts and len(self._parts[before]) <= MAX_NODES
        self.focus_on.unobserve(self._draw, "value")
        self.focus_on.options = [
            (f"{name} ({len(part)} nodes)" if part else name, name) for name, part in self._parts.items()
        ]
        self.focus_on.value = before if keep else self._part_with(self.state.selected) or self._part_with(None)
        self.focus_on.observe(self._draw, "value")
        self._draw()

    def _part_with(self, layer: str | None) -> str | None:
        """The first part that draws quickly and holds `layer`; the outermost modules come first."""
        small = (name for name, part in self._parts.items() if len(part) <= MAX_NODES)
        return next((name for name in small if layer is None or self._holds(name, layer)), None)

    def _holds(self, part: str, layer: str) -> bool:
        return any(self._layer(node) == layer for node in self._parts[part])

    def _bring_selection_into_view(self) -> None:
        selected = self.state.selected
        if selected and not self._holds(self.focus_on.value, selected):
            self.focus_on.value = self._part_with(selected) or self.focus_on.value

    def _draw(self, change: Any = None) -> None:
        if self.state.conversion is None:
            self.netron.drawing = {}
            return
        graph = sketch.part(self._graph, self._parts[self.focus_on.value])
        layers = {node.name: self._layer(node) for node in graph.nodes}
        self.netron.drawing = {"bytes": sketch.sketch(graph, self.state.conversion.opset), "layers": layers}

    def _colour(self) -> None:
        conversion, parity = self.state.conversion, self.state.parity
        marks = {gap.name: "bad" for gap in conversion.gaps} if conversion else {}
        for layer in parity.layers if parity is not None else []:
            passed = "good" if layer.isolated.ok or layer.accumulated.ok else "plain"
            marks[layer.name] = "bad" if layer.isolated.failed else "warn" if layer.accumulated.failed else passed
        self.netron.marks = marks
        keys = (
            tag("span", tag("i", css=f"ck-{tone}"), text) for tone, text in _LEGEND.items() if tone in marks.values()
        )
        hint = tag("span", "Click twice for details") if conversion else ""
        self._legend.value = str(tag("div", join(keys), hint, css="ck-foot"))
