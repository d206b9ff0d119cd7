"""Run one call in every framework, and watch it being translated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import anywidget
import ipywidgets as w
import traitlets as t

import convkit as ck
from convkit.report import markup
from convkit.teaching import arguments, lookup, nodes, ops, page, side_by_side
from convkit.teaching.side_by_side import Call, Column
from convkit.teaching.traps import TRAPS, Trap, trap_named
from convkit.teaching.trial import Trial
from convkit.widgets.argument_controls import ArgumentControl
from convkit.widgets.panel import Panel, asset, field, html, reveal, row

_SIDE_BY_SIDE_LIMIT = 100_000  # input elements; a node of a real model is run on its own route alone


class Grids(anywidget.AnyWidget):
    """`chosen` is the cell that was clicked last, as `output:position`."""

    _esm = asset("cell_grids.js")
    _css = asset("playground.css")
    content = t.Unicode().tag(sync=True)
    chosen = t.Unicode().tag(sync=True)


class OpPlayground(Panel):
    """Change an op's arguments, values and opset, and see each framework's real result and the emitted graph.

    `op` is spelled as for `explain`; or `trap` names one of `convkit.teaching.TRAPS`. The latest run
    on the chosen route is in `trial`, and the same call in every framework in `columns`.
    """

    def __init__(self, op: Any = "conv2d", route: str | None = None, *, trap: str | Trap | None = None) -> None:
        super().__init__(None, "Op playground", "ck-playground")
        self.route = w.Dropdown(options=[(each.name.replace("_", " → "), each) for each in ops.every_route()])
        self.op = w.Combobox(continuous_update=False, placeholder="an op, or a name such as max pooling")
        self.example, self.trap = w.Dropdown(), w.Dropdown(options=[("none", ""), *zip(TRAPS, TRAPS, strict=True)])
        self.opset = w.IntSlider(continuous_update=False)
        last = max(each.opsets[-1] for each in ops.every_route() if each.opsets)
        self.opsets = w.IntRangeSlider(value=side_by_side.OPSETS, min=9, max=last, continuous_update=False)
        self.controls: dict[str, ArgumentControl] = {}
        self.grids, self._meaning, self._arguments = Grids(), html(), w.VBox().add_class("ck-arguments")
        self.trial: Trial | None = None
        self.columns: list[Column] = []
        self._shown: ops.Op | None = None
        self._trap: Trap | None = None
        self._parked: tuple[ops.Op, Any] | None = None
        """What was on show before a route was chosen that lacks it."""
        self._examples: list[Any] = []
        self._given_first = 0
        self._first_trap: Trap | None = None
        self._positional: list[str] = []
        self._given: dict[str, Any] = {}
        self._rules: list[ck.Rule] = []
        self._excerpt: Trial | None = None
        self._is_deaf, self._note = False, ""
        self._opset = field("Convert at opset", self.opset, "220px")
        self.fill(
            row(field("Route", self.route, "150px"), field("Op", self.op), field("Example", self.example)),
            row(field("Trap", self.trap), field("Opsets side by side", self.opsets, "250px"), self._opset),
            self._meaning,
            w.HBox([self._arguments, self.grids]).add_class("ck-bench"),
        )
        self.route.observe(self._on(self._change_route), "value")
        self.op.observe(self._on(self._change_op), "value")
        self.example.observe(self._on(self._start), "value")
        self.trap.observe(self._on(self._change_trap), "value")
        self.opset.observe(self._on(self._run), "value")
        self.opsets.observe(self._on(self._run), "value")
        self.grids.observe(self._on(self._draw), "chosen")
        if trap is not None:
            self.show_trap(trap)
        elif op is not None:
            self.show(op, route)

    def show(self, op: Any, route: str | None = None) -> None:
        """Open an op on its first example."""
        if isinstance(op, Trap):
            self.show_trap(op)
            return
        found, self._rules = lookup.find(op, route), []
        self._open(found)

    def show_trap(self, trap: str | Trap) -> None:
        """Open a trap on the smallest input that shows it. Below it stands how convkit converts the call."""
        trap, self._rules = trap_named(trap), []
        example = trap.call.written("aten")
        self._open(ops.Op(ops.route_of(example.op), example.op), [example], trap=trap)

    def show_node(self, conversion: ck.Conversion, node: str, **how: Any) -> None:
        """Open a node of a conversion, with the arguments and values that it has in its model.

        `how` holds the options of `verify`. Source code needs its `entry` and `inputs`, and is then run.
        """
        if conversion.route not in ops.every_route():  # from ONNX to ONNX, an op stays what it is
            self.show(nodes.op_of(conversion, node))
            return
        op, self._rules = ops.Op(conversion.route, nodes.op_of(conversion, node)), list(conversion.overrides)
        has_values = nodes.has_values(conversion)
        try:
            self._open(op, [nodes.example_of(conversion, node, **how)], conversion.opset)
            if not has_values or (self.trial and self.trial.results):
                return
            reason = "it cannot be built alone"
        except ck.ConvkitError as error:
            reason = str(error).rstrip(".")
        if not has_values:
            self._open(op, note=f"This is an example, not the node's own call: {reason}.")
            return
        self._excerpt = nodes.Excerpt.of(conversion, node, how.get("inputs"))
        note = f"This node is run where it stands, on its values in the model, because {reason}."
        self._open(op, [None], conversion.opset, note)

    def __repr__(self) -> str:
        return f"OpPlayground(trap={self._trap.name!r})" if self._trap else f"OpPlayground({self.op.value!r})"

    def _on(self, action: Callable[[], None]) -> Callable[..., None]:
        def react(change: Any = None) -> None:
            try:
                if not self._is_deaf:
                    action()
            except ck.ConvkitError as error:
                self.grids.content = str(markup.banner("bad", str(error)))

        return react

    @contextmanager
    def _deaf(self) -> Iterator[None]:
        before, self._is_deaf = self._is_deaf, True
        try:
            yield
        finally:
            self._is_deaf = before

    def _change_route(self) -> None:
        """Keep the op and its arguments. If this route lacks the op, say so, and remember the call for the next."""
        route, self._rules = self.route.value, []
        if self.trial and self._shown:
            self._parked = self._shown, self.trial
        if self._parked is None:
            self._offer(route)
            return
        shown, trial = self._parked
        try:
            found, examples, note = side_by_side.carried(shown, trial, route)
        except ck.ConvkitError:
            self._clear(route)
            raise
        self._open(found, examples, note=note)

    def _change_op(self) -> None:
        """An op of another route is opened there, if this one has nothing like it."""
        try:
            found = lookup.find(self.op.value, self.route.value.name)
        except ck.ConvkitError:
            found = lookup.find(self.op.value)
        self._rules = []
        self._open(found)

    def _change_trap(self) -> None:
        if self.trap.value:
            self.show_trap(self.trap.value)
        elif self._trap:
            self.show(self._trap.concept.name)

    def _offer(self, route: Any) -> None:
        with self._deaf():
            self.route.value = route
            if (names := tuple(each.name for each in ops.ops_of(route))) != tuple(self.op.options):
                self.op.options = names
            if route.opsets:
                self.opset.max, self.opset.min = route.opsets[-1], route.opsets[0]
            reveal(self._opset, bool(route.opsets))

    def _clear(self, route: Any) -> None:
        self._offer(route)
        with self._deaf():
            self.op.value, self.example.options, self.trap.value, self._meaning.value = "", [], "", ""
        self.trial, self.columns, self._trap = None, [], None
        self._set_controls({})

    def _open(
        self, op: ops.Op, first: Sequence[Any] = (), opset: int | None = None, note: str = "", trap: Trap | None = None
    ) -> None:
        """`first` is a call to start on, as it stands; None is the excerpt. `note` is about the first example."""
        if not (examples := [*first, *op.examples]):
            raise ck.ConvkitError(note or f"{op.name} has no example to run. ck.explain({op.name!r}) describes it.")
        self._offer(op.route)
        with self._deaf():
            if trap or self._trap:
                self.opsets.value = trap.opsets if trap else side_by_side.OPSETS
            self.op.value = op.name
            self.example.options = [(_label(example), index) for index, example in enumerate(examples)]
            self.example.value = 0
            if op.route.opsets:
                self.opset.value = opset or op.route.default_opset
        self._shown, self._examples, self._given_first, self._note = op, examples, len(first), note
        self._first_trap = trap
        self._start()

    def _start(self) -> None:
        """Run the chosen example, and make a control for each argument that the op has."""
        assert self._shown is not None
        route, example, index = self._shown.route, self._examples[self.example.value], self.example.value
        self._trap = None if index else self._first_trap
        if example is None:
            self.trial = self._excerpt
            self._set_controls({})
            self._run()
            return
        run = Trial.run if index < self._given_first else Trial.for_learners
        self.trial = trial = run(route, example.op or self._shown.name, example, self.opset.value, self._rules)
        self._given = trial.arguments
        self._positional = list(self._given)[: len(example.args)]
        with self._deaf():
            self.trap.value = self._trap.name if self._trap and self._trap.name in TRAPS else ""
            if route.opsets and trial.conversion:
                self.opset.value = trial.conversion.opset
        self._set_controls(self._given | {k: v for k, v in trial.defaults.items() if k not in self._given})
        self._compare()

    def _set_controls(self, values: dict[str, Any]) -> None:
        earlier = self.controls.values()
        self.controls = {
            name: ArgumentControl(name, value, self._others(name), self._on(self._run))
            for name, value in values.items()
        }
        self._arguments.children = [control.widget for control in self.controls.values()]
        reveal(self._arguments, bool(self.controls))
        for control in earlier:
            control.close()

    def _others(self, name: str) -> list[Any]:
        """What the op's other examples pass for this argument."""
        calls = (dict(zip(self._positional, e.args, strict=False)) | e.kwargs for e in self._examples if e)
        return [given[name] for given in calls if name in given]

    def _run(self) -> None:
        if (trial := self.trial) is None:
            return
        if isinstance(trial, nodes.Excerpt):
            if trial.conversion and trial.conversion.opset not in (None, self.opset.value):
                self.trial = trial.at(self.opset.value)
        else:
            values = {name: control.value for name, control in self.controls.items()}
            moved = {
                name: value
                for name, value in values.items()
                if name in self._given or arguments.spell(value) != arguments.spell(self.controls[name].start)
            }
            args = tuple(moved.pop(name) for name in self._positional)
            self.trial = trial.again(replace(trial.example, args=args, kwargs=moved), self.opset.value, self._rules)
        self._compare()

    def _compare(self) -> None:
        trial, opsets = self.trial, self.opsets.value
        assert trial is not None and self._shown is not None
        call, trap, self.columns = None, None, []
        if trial.is_alone and trial.size <= _SIDE_BY_SIDE_LIMIT:
            trap = self._trap if self._trap and (call := Call.of(trial, self._trap.concept)) else None
            if call := call or side_by_side.call_in(trial, self._shown.meant):
                self.columns = side_by_side.spelled_columns(call, opsets, self._rules)
            else:
                self.columns = side_by_side.converted_columns(trial, opsets, self._rules)
        concept = call.concept if call else self._shown.concept
        self._meaning.value = str(page.heading(self._shown, concept, trap, self._rules))
        with self._deaf():
            self.grids.chosen = ""
        self._draw()

    def _draw(self) -> None:
        if self.trial is None or self._shown is None:
            return
        output, _, position = self.grids.chosen.partition(":")
        chosen = (int(output), int(position)) if position else None
        notes = [
            self._note if not self.example.value else "",
            self._shown.caveat if self.trial.op != self._shown.name else "",
        ]
        self.grids.content = str(page.body(self.trial, self.columns, chosen, notes))


def _label(example: Any) -> str:
    if example is None:
        return "as it is in the model"
    return arguments.spell_call("", example, values=False)[1:-1] or "no arguments"
