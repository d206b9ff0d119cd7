"""All the panels on one state, and on one screen."""

from __future__ import annotations

from functools import partial
from typing import Any

import ipywidgets as w

import convkit as ck
from convkit.widgets.diff_view import DiffView
from convkit.widgets.export_panel import ExportPanel
from convkit.widgets.failure_view import FailureView
from convkit.widgets.graph_view import GraphView
from convkit.widgets.history_panel import HistoryPanel
from convkit.widgets.model_picker import ModelPicker
from convkit.widgets.node_view import NodeView
from convkit.widgets.ops_panel import OpsPanel
from convkit.widgets.panel import Panel, mark, notebook_variables, reveal
from convkit.widgets.parity_panel import ParityPanel
from convkit.widgets.playground import OpPlayground
from convkit.widgets.rule_editor import RuleEditor
from convkit.widgets.state import State
from convkit.widgets.try_panel import TryPanel
from convkit.widgets.tuning_panel import TuningPanel

_PLAYGROUND = "playground"


class Workbench(Panel):
    """Pick, convert, inspect, verify and save. A node that is selected in one panel is selected in all.

    It may start on a model's name, a source, a conversion or a parity.
    """

    def __init__(self, subject: Any = None) -> None:
        ready = subject is None or isinstance(subject, (State, ck.Conversion, ck.Inspection, ck.Parity))
        super().__init__(subject if ready else None, "", "ck-workbench")
        state = self.state
        self.picker, self.ops, self.node_view = ModelPicker(state), OpsPanel(state), NodeView(state)
        self.history, self.graph, self.diff = HistoryPanel(state), GraphView(state), DiffView(state)
        self.parity_panel, self.editor = ParityPanel(state, self.history), RuleEditor(state)
        self.try_it, self.tuning, self.export = TryPanel(state), TuningPanel(state), ExportPanel(state)
        self.playground, self.failure = OpPlayground(None), FailureView(state)
        pages = {
            "Graph": w.VBox([self.graph, self.diff]).add_class("ck-page"),
            "Parity": self.parity_panel,
            "Rules": self.editor,
            "Try it": self.try_it,
            "Playground": w.VBox([self.message(_PLAYGROUND), self.playground]),
            "Tune": self.tuning,
            "Export": self.export,
        }
        self.tabs = w.Tab(list(pages.values()), titles=list(pages))
        left, right = w.VBox([self.ops, self.node_view]), w.VBox([self.tabs, self.history])
        self._body = w.Box([left.add_class("ck-left"), right.add_class("ck-right")]).add_class("ck-body")
        self.fill(self.picker, self.failure, self._body)
        self._played: object = None
        steps = {"Write a rule": "Rules", "Edit its rule": "Rules", "Open Tune": "Tune", "Try it": "Try it"}
        self.picker.verdict.offer({step: partial(self._take_step, tab) for step, tab in steps.items()})
        self.on_edit(self._turn_page, self.tabs, trait="selected_index")
        self.follow(self._arrange, "entry", "failure", "stale")
        self._turn_page()
        self.follow(self._play, "selected", "conversion")
        if not ready:
            self.picker.start(subject)
        elif isinstance(subject, (ck.Conversion, ck.Inspection)):
            state.verify()

    def open_tab(self, title: str) -> None:
        """Bring a tab to the front, such as `"Rules"`."""
        self.tabs.selected_index = self.tabs.titles.index(title)

    def _take_step(self, tab: str) -> None:
        """The verdict speaks of the first gap or culprit, so that is the node whose rule opens."""
        if tab == "Rules" and (wrong := self.state.wrong_nodes):
            self.state.selected = wrong[0]
        self.open_tab(tab)

    def _turn_page(self) -> None:
        for index, page in enumerate(self.tabs.children):
            if isinstance(page, Panel):
                page.awake = index == self.tabs.selected_index
                with page.filling():
                    page.wake()
        self.history.drop_message()
        reveal(self.history, self._tab != "Playground")
        mark(self._body, "ck-plotless", self._tab in ("Rules", "Try it", "Export"))
        mark(self._body, "ck-crowded", self._tab in ("Parity", "Tune"))
        self._play()

    def _arrange(self) -> None:
        """Source code is shown as a diff, where a model is shown as a graph."""
        state = self.state
        is_code = state.result is not None and bool(state.result.texts)
        self.tabs.set_title(0, "Code" if is_code else "Graph")
        reveal(self.graph, not is_code)
        reveal(self.diff, is_code)
        failed = state.failure is not None and "\n" in state.failure.message
        reveal(self.failure, failed)
        reveal(self._body, not failed)
        mark(self._body, "ck-stale", bool(state.stale or state.failure))

    @property
    def _tab(self) -> str:
        return str(self.tabs.titles[self.tabs.selected_index or 0])

    def _play(self) -> None:
        """While the playground is on show, it opens the selected node of the result on show."""

        def work() -> None:
            with self.state.lock:
                result, node = self.state.result, self.state.selected
                conversion = result.converted if result else None
                wanted = (conversion, self._node_of(conversion, node)) if conversion and node else ()
            if wanted != self._played:
                self._played = None
                if result and wanted:
                    how = {name: value for name, value in result.recipe.verify.items() if name in ("inputs", "entry")}
                    self.playground.show_node(*wanted, **how)
                else:
                    self.playground.show("conv2d")
                self._played = wanted

        if self._tab == "Playground":
            self.state.run("Opening the playground", work, _PLAYGROUND, aside=True)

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
        return self.state.result.converted if self.state.result else None

    @property
    def parity(self) -> ck.Parity | None:
        return self.state.parity

    def apply(self, *rules: ck.Rule) -> None:
        """Map again with these rules, verify, and refresh the panels. Nothing is captured again."""
        self.state.apply(rules)

    def code(self) -> str:
        """Python that gives the result on show as `source`, `conversion` and `parity`, rules included."""
        if (result := self.state.result) is None:
            raise ck.ConvkitError("There is no result on show: convert a model first.")
        return result.code(notebook_variables())

    def wait(self, timeout: float | None = None) -> None:
        """Block until the work in the background is done."""
        self.state.wait(timeout)
