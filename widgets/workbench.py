"""All the panels on one state."""

from __future__ import annotations

from typing import Any

import ipywidgets as w

import convkit as ck
from convkit.widgets.diff_view import DiffView
from convkit.widgets.graph_view import GraphView
from convkit.widgets.model_picker import ModelPicker
from convkit.widgets.node_view import NodeView
from convkit.widgets.ops_panel import OpsPanel
from convkit.widgets.panel import Panel
from convkit.widgets.parity_panel import ParityPanel
from convkit.widgets.playground import OpPlayground
from convkit.widgets.rule_editor import RuleEditor
from convkit.widgets.state import State
from convkit.widgets.tuning_panel import TuningPanel


class Workbench(Panel):
    """Pick, convert, inspect, verify and save. A node that is selected in one panel is selected in all.

    It may start on a model's name, a source, a conversion or a parity.
    """

    def __init__(self, subject: Any = None) -> None:
        ready = subject is None or isinstance(subject, (State, ck.Conversion, ck.Inspection, ck.Parity))
        super().__init__(subject if ready else None, "", "ck-workbench")
        self.add_class("ck-bare")
        state = self.state
        self.picker, self.ops, self.graph = ModelPicker(state), OpsPanel(state), GraphView(state)
        self.node_view, self.parity_panel, self.editor = NodeView(state), ParityPanel(state), RuleEditor(state)
        self.playground, self.tuning = OpPlayground(None), TuningPanel(state)
        pages = {"Parity": self.parity_panel, "Rules": self.editor, "Playground": self.playground, "Tune": self.tuning}
        self.tabs = w.Tab(list(pages.values()), titles=list(pages))
        self.tabs.observe(self._play, "selected_index")
        state.observe(self._play, "selected")
        self.diff, self._pair = DiffView(state), w.Box().add_class("ck-pair")
        self.fill(self.picker, self._pair, self.node_view, self.tabs)
        self.follow(self._arrange, "conversion")
        if not ready:
            state.convert(lambda: ck.load(subject))
        elif isinstance(subject, (ck.Conversion, ck.Inspection)):
            state.verify()

    def _arrange(self) -> None:
        """Source code is shown as a diff, where a model is shown as a graph."""
        is_code = self.state.source is not None and self.state.source.format == "python"
        self._pair.children = [self.ops, self.diff if is_code else self.graph]
        (self._pair.add_class if is_code else self._pair.remove_class)("ck-code-pair")

    def _play(self, change: Any) -> None:
        """While the playground is on show, it opens the selected node."""
        conversion, node = self.state.conversion, self.state.selected
        if self.tabs.children[self.tabs.selected_index] is not self.playground:
            return
        if conversion is not None and node:
            name, how = self._node_of(conversion, node), self.state.verify_options
            self.state.run("Opening the node", lambda: self.playground.show_node(conversion, name, **how))
        elif self.playground.trial is None:
            self.state.run("Opening the playground", lambda: self.playground.show("conv2d"))

    def _node_of(self, conversion: ck.Conversion, selected: str) -> str:
        """In source code, the plot's layers are modules. Each stands for the place that builds it, or its first op."""
        layer = self.state.layer
        if conversion.mapping(selected) or layer is None:
            return selected
        nodes = [mapping.node for mapping in conversion.mappings if mapping.node.origin.file == layer.origin.file]
        nodes = [node for node in nodes if layer.origin.module.startswith(node.origin.module)]
        later = [node for node in nodes if node.origin.line >= layer.origin.line]
        return next((node.name for node in (*(each for each in later if each.op == layer.op), *later)), selected)

    @property
    def source(self) -> ck.Source | None:
        return self.state.source

    @property
    def conversion(self) -> ck.Conversion | None:
        return self.state.conversion

    @property
    def parity(self) -> ck.Parity | None:
        return self.state.parity

    def apply(self, *rules: ck.Rule) -> None:
        """Map again with these rules, verify, and refresh the panels. Nothing is captured again."""
        self.state.apply(rules)

    def wait(self, timeout: float | None = None) -> None:
        """Block until the work in the background is done."""
        self.state.wait(timeout)
