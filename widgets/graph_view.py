"""The source and the target graph in Netron, side by side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anywidget
import ipywidgets as w
import traitlets as t

from convkit.formats.onnx import sketch
from convkit.report import folding
from convkit.report.markup import join, tag
from convkit.widgets.netron_bundle import bundle
from convkit.widgets.panel import Panel, asset, button, html, offer, reveal

MAX_NODES = 200
"""A larger graph opens as its modules."""
_MODULES, _WHOLE = "Modules", "Whole model"
_LEGEND = {"good": "matches", "warn": "inherits an error", "bad": "culprit or unmapped", "plain": "not compared"}


class Netron(anywidget.AnyWidget):
    """Netron in a sandboxed frame. `drawing` holds a weightless model, each node's layer, each box's layers,
    and the branch or the loop round each layer that is in one.
    """

    _esm = asset("elements.js") + asset("netron.js")
    title = t.Unicode().tag(sync=True)
    note = t.Unicode().tag(sync=True)
    drawing = t.Dict().tag(sync=True)
    marks = t.Dict().tag(sync=True)
    selected = t.Unicode().tag(sync=True)

    def __init__(self, title: str, layer_of: Callable[[Any], str], on_open: Callable[[str], None]) -> None:
        super().__init__(title=title)
        self.layer_of, self._on_open = layer_of, on_open
        self.boxes: dict[str, folding.Group] = {}
        self.show(None, None)
        self.on_msg(self._receive)

    def _receive(self, widget: Any, content: Any, buffers: Any) -> None:
        if content == "netron":
            self.send("netron", [bundle()])
        elif content["open"] in self.boxes:
            self._on_open(self.boxes[content["open"]].name)

    def show(self, graph: Any, opset: int | None, inner: dict[str, str] | None = None) -> None:
        """`inner` has the layer of each node in a branch or a loop."""
        self.graph, self._opset, self._inner = graph, opset, inner or {}
        self.modules = sketch.modules(graph) if graph else {}
        self._outline = folding.outline(graph) if graph else folding.Group("", [])
        self._drawn: object = None

    def holds(self, nodes: list[Any], layer: str) -> bool:
        return any(self.layer_of(node) == layer for node in nodes)

    def draw(self, part: str, opened: set[str], layer: str) -> None:
        """One module, the whole graph, or its modules with some open: those named, and those around `layer`."""
        if self.graph is None:
            self.drawing = {}
            return
        members: list[Any] = self.modules.get(part, self.graph.nodes)
        if part == _MODULES:

            def is_open(group: folding.Group) -> bool:
                most = len(group.nodes) > len(self.graph.nodes) / 2
                named = any(f"{name}.".startswith(f"{group.name}.") for name in opened)
                return most or named or (bool(layer) and self.holds(group.nodes, layer))

            members = list(self._outline.shown(is_open))
        if self._drawn == (part, members):
            return
        self._drawn = part, members
        graph, self.boxes = (
            folding.folded(self.graph, members) if part == _MODULES else (sketch.part(self.graph, members), {})
        )
        inner = [(node, each.name) for node in graph.nodes for body in node.subgraphs for each in body.walk()]
        layers = {name: self._inner[name] for _, name in inner if name in self._inner}
        outer = {layers[name]: self.layer_of(node) for node, name in inner if name in layers}
        layers |= {node.name: self.layer_of(node) for node in graph.nodes if node.name not in self.boxes}
        boxes = {name: list({*map(self.layer_of, group.nodes)}) for name, group in self.boxes.items()}
        self.drawing = {"bytes": sketch.sketch(graph, self._opset), "layers": layers, "boxes": boxes, "outer": outer}


class GraphView(Panel):
    """Both graphs, linked and coloured by error. It opens no port, asks no outside host and gets no weights."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Graph", "ck-graph-view")
        self.source = Netron("Source", lambda node: self._layer(node.name), self.expand)
        self.netron = self.target = Netron("Target", lambda node: self._layer(node.layer), self.expand)
        self.side = w.ToggleButtons(options=["Both", "Source", "Target"])
        self.focus_on = w.Dropdown(description="Part to draw").add_class("ck-grow").add_class("ck-unlabelled")
        self.fold_button = button("Fold", self.fold)
        self._legend = html()
        self._opened: set[str] = set()
        self._around = ""
        self._conversion: Any = None
        tools = w.HBox([self.side, self.focus_on, self.fold_button]).add_class("ck-bar")
        self.fill(tools, w.HBox([self.source, self.target]).add_class("ck-graphs"), self._legend)
        for pane in (self.source, self.target):
            self.on_edit(lambda pane=pane: setattr(self.state, "selected", pane.selected), pane, trait="selected")  # type: ignore[misc]
        self.on_edit(self._draw, self.side, self.focus_on)
        self.follow(self._refresh_both, "conversion", "selected")
        self.follow(self._colour, "entry")

    def expand(self, module: str) -> None:
        """Show what a module's box holds, on both sides."""
        with self.state.lock:
            self._opened.add(module)
            self._draw()

    def fold(self) -> None:
        """Close every module."""
        with self.state.lock:
            self._opened, self._around = set(), ""
            self._draw()

    def _layer(self, name: str) -> str:
        """A source node's name, or that of the branch, loop or fused layer which it is part of."""
        mapping = self.state.conversion.outermost(name) if self.state.conversion else None
        return mapping.node.name if mapping else name

    def _refresh_both(self) -> None:
        """A selection reaches the browser together with the drawing that it is in."""
        with self.source.hold_sync(), self.target.hold_sync():
            self._refresh()

    def _refresh(self) -> None:
        conversion, layer, part = self.state.conversion, self._layer(self.state.selected), self.focus_on.value
        self._around, own = layer, conversion and conversion.mapping(self.state.selected)
        self.source.selected = self.target.selected = own.node.name if own else layer
        if conversion is not self._conversion:
            if not (conversion and self._conversion and conversion.source is self._conversion.source):
                self._opened, part = set(), None
            self._conversion = conversion
            drawn = conversion if self.state.result and not self.state.result.texts else None
            opset = drawn.opset if drawn else None
            inner = [each for mapping in drawn.mappings for each in mapping.inner] if drawn else []
            self.source.show(drawn and drawn.source.graph, opset, {each.node.name: each.node.name for each in inner})
            made = {node.name: each.node.name for each in inner for node in each.nodes}
            self.target.show(drawn and drawn.graph, opset, made)
        large = any(pane.graph and len(pane.graph.nodes) > MAX_NODES for pane in (self.source, self.target))
        parts = [*([_MODULES] if large else []), _WHOLE, *self.source.modules]
        within = self.source.modules.get(part)
        if part not in parts or (within and layer and not self.source.holds(within, layer)):
            part = parts[0]
        offer(self.focus_on, [(name, name) for name in parts], part)
        gone = layer and self.target.graph and conversion and conversion.mapping(layer)
        gone = gone and not self.target.holds(self.target.graph.nodes, layer)
        self.target.note = f"no node for {layer}: folded away or merged" if gone else ""
        self._draw()

    def _draw(self) -> None:
        for pane in (self.source, self.target):
            reveal(pane, shown := self.side.value in ("Both", pane.title))
            if shown:
                pane.draw(self.focus_on.value, self._opened, self._around)
        reveal(self.fold_button, self.focus_on.value == _MODULES)

    def _colour(self) -> None:
        conversion, parity = self.state.conversion, self.state.parity
        marks = {gap.name: "bad" for gap in conversion.gaps} if conversion else {}
        for layer in parity.layers if parity is not None else []:
            passed = "good" if layer.isolated.ok or layer.accumulated.ok else "plain"
            marks[layer.name] = "bad" if layer.isolated.failed else "warn" if layer.accumulated.failed else passed
        for layer in parity.culprits if parity is not None else []:
            marks[self._layer(layer.name)] = "bad"
        self.source.marks = self.target.marks = marks
        tones = set(marks.values())
        keys = (tag("span", tag("i", css=f"ck-{tone}"), text) for tone, text in _LEGEND.items() if tone in tones)
        hint = tag("span", "Click a node twice for details") if conversion else ""
        self._legend.value = str(tag("div", join(keys), hint, css="ck-foot"))
