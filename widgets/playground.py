"""Run one op, and watch it being translated."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import anywidget
import ipywidgets as w
import numpy as np
import traitlets as t
from markupsafe import Markup

import convkit as ck
from convkit.report import markup
from convkit.report.html import check
from convkit.teaching import arguments, illustration, lookup, nodes
from convkit.teaching.listing import original
from convkit.teaching.trial import Trial
from convkit.widgets.argument_controls import ArgumentControl
from convkit.widgets.panel import Panel, asset, field, html, reveal, row

_RANDOM = "This call is random. Both frameworks draw from one distribution, and get other numbers."


class Grids(anywidget.AnyWidget):
    """`chosen` is the cell that was clicked last, as `output:position`."""

    _esm = asset("cell_grids.js")
    content = t.Unicode().tag(sync=True)
    chosen = t.Unicode().tag(sync=True)


class OpPlayground(Panel):
    """Move an op's arguments, shapes and opset, and see each framework's real result and the emitted graph.

    `op` is spelled as for `explain`. The latest run is in `trial`.
    """

    def __init__(self, op: Any = "conv2d", route: str | None = None) -> None:
        super().__init__(None, "Op playground", "ck-playground")
        self.route = w.Dropdown(options=[(each.name.replace("_", " → "), each) for each in lookup.every_route()])
        self.op = w.Combobox(continuous_update=False, placeholder="search the ops")
        self.example = w.Dropdown()
        self.opset = w.IntSlider(continuous_update=False)
        self.controls: dict[str, ArgumentControl] = {}
        self.grids, self._meaning, self._arguments = Grids(), html(), w.VBox().add_class("ck-arguments")
        self.trial: Trial | None = None
        self._positional: list[str] = []
        self._rules: list[ck.Rule] = []
        self._excerpt: Trial | None = None
        self._syncing, self._note = False, ""
        self._opset = field("Opset", self.opset, "220px")
        choices = row(
            field("Route", self.route, "150px"), field("Op", self.op), field("Example", self.example), self._opset
        )
        self.fill(choices, self._meaning, w.HBox([self._arguments, self.grids]).add_class("ck-bench"))
        self.route.observe(self._on(self._change_route), "value")
        self.op.observe(self._on(self._change_op), "value")
        self.example.observe(self._on(lambda: self._start(*self._examples[self.example.value])), "value")
        self.opset.observe(self._on(self._run), "value")
        self.grids.observe(self._on(self._draw), "chosen")
        if op is not None:
            self.show(op, route)

    def show(self, op: Any, route: str | None = None) -> None:
        """Open an op on its first example."""
        found, self._rules = lookup.find(op, route), []
        self._open(found.route, found.name, found.examples)

    def show_node(self, conversion: ck.Conversion, node: str, **how: Any) -> None:
        """Open a node of a conversion, with the arguments and values that it has in its model.

        `how` holds the options of `verify`. Source code needs its `entry` and `inputs`, and is then run.
        """
        route, op = conversion.route, nodes.op_of(conversion, node)
        examples, self._rules = lookup.Op(route, op).examples, list(conversion.overrides)
        try:
            self._open(route, op, [nodes.example_of(conversion, node, **how), *examples], conversion.opset)
            if route.source_format == "python" or (self.trial and self.trial.results):
                return
            reason = "it cannot be built alone"
        except ck.ConvkitError as error:
            reason = str(error).rstrip(".")
        if route.source_format == "python":
            self._open(route, op, examples, note=f"This is an example, not the node's own call: {reason}.")
            return
        self._excerpt = nodes.Excerpt.of(conversion, node, how.get("inputs"))
        note = f"This node is run where it stands, on its values in the model, because {reason}."
        self._open(route, op, [(op, None), *examples], conversion.opset, note)

    def __repr__(self) -> str:
        return f"OpPlayground({self.op.value!r})"

    def _on(self, action: Any) -> Any:
        def react(change: Any) -> None:
            try:
                if not self._syncing:
                    action()
            except ck.ConvkitError as error:
                self.grids.content = str(markup.banner("bad", str(error)))

        return react

    def _change_route(self) -> None:
        try:
            self.show(self.op.value, self.route.value.name)
        except ck.ConvkitError:
            self.show("relu", self.route.value.name)

    def _change_op(self) -> None:
        self.show(self.op.value, self.route.value.name)

    def _open(
        self, route: Any, op: str, examples: list[tuple[str, Any]], opset: int | None = None, note: str = ""
    ) -> None:
        """An example of None stands for the excerpt. `note` is about the first example."""
        if not examples:
            raise ck.ConvkitError(note or f"{op} has no example to run. ck.explain({op!r}) describes it.")
        self._note = note
        self._syncing, self._examples = True, examples
        try:
            if route is not self.route.value or not self.op.options:
                self.route.value, self.op.options = route, [each.name for each in lookup.ops_of(route)]
            self.op.value = op
            self.example.options = [(_label(example), index) for index, (_, example) in enumerate(examples)]
            self.example.value = 0
            if route.opsets:
                self.opset.max, self.opset.min = route.opsets[-1], route.opsets[0]
                self.opset.value = opset or route.default_opset
            reveal(self._opset, bool(route.opsets))
        finally:
            self._syncing = False
        rules = [rule for rule in self._rules if op in rule.ops][::-1] or lookup.Op(route, op).rules
        self._meaning.value = str(
            markup.tag("p", markup.ticked(rules[0].doc) if rules else "It has no rule of its own.")
        )
        self._start(*examples[0])

    def _start(self, op: str, example: Any) -> None:
        """Run an example, and make a control for each argument that the op has."""
        for control in self.controls.values():
            control.close()
        if example is None:
            self.trial, self.controls, self._arguments.children = self._excerpt, {}, []
            self._run()
            return
        self.trial = trial = Trial.run(self.route.value, op, example, self.opset.value, self._rules)
        names = [parameter.name for parameter in trial.parameters if not parameter.keyword_only]
        self._positional = [*names, *(f"x{index}" for index in range(len(names), len(example.args)))][
            : len(example.args)
        ]
        self._given = dict(zip(self._positional, example.args, strict=True)) | example.kwargs
        self.controls = {
            name: ArgumentControl(name, value, self._suggestions(name), lambda: self._on(self._run)(None))
            for name, value in (self._given | {k: v for k, v in trial.defaults.items() if k not in self._given}).items()
        }
        self._arguments.children = [control.widget for control in self.controls.values()]
        self._reset_choice()

    def _suggestions(self, name: str) -> list[str]:
        """What the op's other examples pass for this argument."""
        calls = (dict(zip(self._positional, e.args, strict=False)) | e.kwargs for _, e in self._examples if e)
        return list(dict.fromkeys(arguments.spell(given[name]) for given in calls if name in given))

    def _run(self) -> None:
        assert self.trial is not None
        if isinstance(self.trial, nodes.Excerpt):
            if self.trial.conversion and self.trial.conversion.opset not in (None, self.opset.value):
                self.trial = self.trial.at(self.opset.value)
            self._reset_choice()
            return
        values = {name: control.value for name, control in self.controls.items()}
        moved = {
            n: v
            for n, v in values.items()
            if n in self._given or arguments.spell(v) != arguments.spell(self.controls[n].start)
        }
        args = tuple(moved.pop(name) for name in self._positional)
        example = replace(self.trial.example, args=args, kwargs=moved)
        same = arguments.spell_call("", example) == arguments.spell_call("", self.trial.example)
        self.trial = Trial.run(
            self.trial.route, self.trial.op, example, self.opset.value, self._rules, self.trial.source if same else None
        )
        self._reset_choice()

    def _reset_choice(self) -> None:
        self._syncing, self.grids.chosen = True, ""
        self._syncing = False
        self._draw()

    def _draw(self) -> None:
        trial, (output, _, position) = self.trial, self.grids.chosen.partition(":")
        assert trial is not None
        chosen = (int(output), int(position)) if position else None
        notes = [self._note] * (not self.example.value) + [_RANDOM] * trial.is_random
        parts: list[object] = [markup.tag("p", markup.muted(note)) for note in notes if note]
        parts += [markup.banner("bad", trial.problem)] if trial.problem else []
        if picture := illustration.picture(trial, chosen):
            parts.append(_section("The idea", [picture]))
        parts.append(_section("Inputs", illustration.inputs(trial, chosen)))
        can_light = trial.is_alone and trial.route.source_format != "python"
        hint = markup.muted(" · click a cell to light up what it reads" * can_light)
        for result, drawings in zip(trial.results, illustration.outputs(trial, chosen), strict=True):
            shape = f"{list(result.reference.shape)} " if isinstance(result.reference, np.ndarray) else ""
            verdict = markup.muted("random") if trial.is_random else check(result.check)
            parts.append(_section(markup.join([f"Result {shape}", verdict, hint]), drawings))
        if trial.conversion is not None and trial.emitted:
            texts = {"PyTorch": original(trial.conversion), f"Emitted {trial.conversion.target.label}": trial.emitted}
            parts += [markup.tag("h4", title) + markup.tag("pre", text) for title, text in texts.items() if text]
        reveal(self._arguments, bool(self.controls))
        self.grids.content = str(markup.join(parts))


def _label(example: Any) -> str:
    return "as it is in the model" if example is None else arguments.spell_call("", example)[1:-1] or "no arguments"


def _section(title: object, drawings: list[Any]) -> Markup:
    shown = markup.tag("div", *(Markup(drawing.svg()) for drawing in drawings), css="ck-grids")
    return markup.join([markup.tag("h4", title), shown]) if drawings else Markup()
