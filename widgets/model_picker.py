"""Pick a model, convert it and save it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

import ipywidgets as w

import convkit as ck
from convkit import menu
from convkit.widgets.file_browser import FileBrowser
from convkit.widgets.panel import Activity, Panel, button, field, notebook_variables, reveal, row

DEMO, HUB, FILE, VARIABLE = "Demo", "Hugging Face", "File", "Notebook"
_ALL_FAMILIES = "All families"
_TASKS = (
    "feature-extraction",
    "fill-mask",
    "text-classification",
    "token-classification",
    "question-answering",
    "text-generation",
    "text-generation-with-past",
    "image-classification",
)


class ModelPicker(Panel):
    """A demo, a Hub id, a path on the server or a notebook variable; a target and opset; Convert and Save.

    The results are in `picker.state`.
    """

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Model", "ck-picker")
        self._families = menu.families()
        self._loaded: tuple[object, ck.Source] | None = None
        self._confirming: tuple[str, object] | None = None
        self.kind = w.ToggleButtons(options=[DEMO, HUB, FILE, VARIABLE])
        self.demo = w.Dropdown(options=[(f"{name}: {about}", name) for name, about in menu.demos().items()])
        self.family = w.Dropdown(options=[_ALL_FAMILIES, *self._families])
        self.hub_id = w.Combobox(placeholder="search the catalogue, or type any id")
        self.task = w.Combobox(options=_TASKS, placeholder="from its config")
        self.files = FileBrowser()
        self.entry = w.Text(placeholder="model:Net(10)")
        self.variable = w.Dropdown()
        self.inputs = w.Text(placeholder="a Python expression, such as (x,)")
        self.other_inputs = w.Text(placeholder="optional; axes that differ become dynamic")
        self.target = w.Dropdown(options=[("automatic", ""), *((text, name) for name, text in menu.targets().items())])
        self.opset = w.Dropdown(options=[("default", 0), *((str(opset), opset) for opset in menu.opsets())])
        self.out = w.Text(placeholder="convert a model first")
        self.convert_button = button("Convert", self.convert, button_style="primary")
        self.save_button = button("Save", self.save)
        self._entry = field("Model to build, for verifying", self.entry)
        self._inputs = field("Example inputs", self.inputs)
        self._others = field("Inputs of another size", self.other_inputs)
        self._pages = {
            DEMO: row(field("Built-in model", self.demo)),
            HUB: row(
                field("Family", self.family, "150px"), field("Model id", self.hub_id), field("Task", self.task, "200px")
            ),
            FILE: self.files,
            VARIABLE: row(field("Variable", self.variable), button("Refresh", self._list_variables)),
        }
        steps = row(
            field("Target", self.target, "150px"),
            field("Opset", self.opset, "90px"),
            self.convert_button,
            field("Save as", self.out),
            self.save_button,
        )
        self._examples = row(self._entry, self._inputs, self._others)
        self.fill(row(self.kind), *self._pages.values(), self._examples, steps, Activity(self.state))
        for control in (self.kind, self.files.path):
            control.observe(self._show_page, "value")
        self.family.observe(self._list_models, "value")
        self.out.observe(lambda change: self._reset_save(), "value")
        self._suggested = ""
        self._list_models()
        self._show_page()
        self.follow(self._refresh, "busy", "conversion")

    def convert(self) -> None:
        """Load, map and verify what is picked, in the background."""
        load, verify_options = self._loader(), self._verify_options()

        def prepare() -> ck.Source:
            self.state.verify_options = verify_options()
            return load()

        self.state.map_options = {"to": self.target.value or None, "opset": self.opset.value or None}
        self.state.convert(prepare)

    def save(self) -> None:
        """Save the conversion. Replacing a file, or saving one that is not verified, takes a second click."""
        conversion, parity, path = self.state.conversion, self.state.parity, self.out.value.strip()
        if conversion is None or not path:
            self.state.outcome = ("warn", "Convert a model, and name the file to save it as.")
            return
        doubts = [f"{path} exists and would be replaced."] * os.path.lexists(os.path.expanduser(path))
        if parity is None or not parity.ok:
            doubts.append("The model is not verified." if parity is None else "The model does not match its source.")
        if doubts and not conversion.gaps and self._confirming != (path, conversion):
            self._confirming, self.save_button.description = (path, conversion), "Save anyway"
            self.state.outcome = ("warn", " ".join(doubts))
            return
        self._reset_save()
        self.state.run("Saving", lambda: f"Saved {conversion.save(path)}")

    def _loader(self) -> Callable[[], ck.Source]:
        """Reads the controls now; the function that it returns does the slow part."""
        kind, variables = self.kind.value, notebook_variables()
        picked = {DEMO: self.demo, HUB: self.hub_id, FILE: self.files.path, VARIABLE: self.variable}[kind].value
        name, task = (picked or "").strip(), (self.task.value.strip() or None) if kind == HUB else None
        typed = kind in (FILE, VARIABLE) and not self._is_code()
        inputs, others = (control.value if typed else "" for control in (self.inputs, self.other_inputs))

        def load() -> ck.Source:
            if not name or (kind == VARIABLE and name not in variables):
                advice = "Define a model in a cell, then press Refresh." if kind == VARIABLE else "Name a model first."
                raise ck.ConvkitError(advice)
            # A file or a variable may have changed since; a named model has not.
            if kind in (DEMO, HUB) and self._loaded and self._loaded[0] == (name, task):
                return self._loaded[1]
            self._loaded = None
            other_inputs = [_evaluate(others, variables)] if others.strip() else []
            what = variables[name] if kind == VARIABLE else name
            source = ck.load(what, _evaluate(inputs, variables), other_inputs=other_inputs, task=task)
            self._loaded = ((name, task), source) if kind in (DEMO, HUB) else None
            return source

        return load

    def _verify_options(self) -> Callable[[], dict[str, Any]]:
        entry, inputs, variables = self.entry.value.strip(), self.inputs.value, notebook_variables()
        if not self._is_code() or not entry:
            return dict
        return lambda: {"entry": entry, "inputs": _evaluate(inputs, variables)}

    def _is_code(self) -> bool:
        return self.kind.value == FILE and menu.is_code(self.files.path.value.strip())

    def _show_page(self, change: Any = None) -> None:
        for kind, page in self._pages.items():
            reveal(page, kind == self.kind.value)
        reveal(self._examples, self.kind.value in (FILE, VARIABLE))
        reveal(self._entry, self._is_code())
        reveal(self._others, not self._is_code())
        if self.kind.value == VARIABLE:
            self._list_variables()

    def _list_models(self, change: Any = None) -> None:
        chosen = self._families.get(self.family.value)
        self.hub_id.options = chosen or [name for names in self._families.values() for name in names]
        if chosen and self.hub_id.value not in chosen:
            self.hub_id.value = chosen[0]

    def _list_variables(self) -> None:
        found = {n: v for n, v in notebook_variables().items() if not n.startswith("_") and menu.is_model(v)}
        before = self.variable.value
        self.variable.options = [(f"{name}: {type(value).__name__}", name) for name, value in found.items()]
        self.variable.value = before if before in found else next(iter(found), None)

    def _reset_save(self) -> None:
        self._confirming, self.save_button.description = None, "Save"

    def _refresh(self) -> None:
        conversion = self.state.conversion
        self.convert_button.disabled = self.state.busy
        self.save_button.disabled = self.state.busy or conversion is None
        if conversion is not None and self.out.value in ("", self._suggested):
            stem = re.sub(r"[^\w.-]", "_", re.sub(r"\.[a-zA-Z]\w*$", "", conversion.source.name.rpartition("/")[2]))
            self.out.value = self._suggested = stem + (conversion.route.target_suffix or f"_{conversion.target.format}")


def _evaluate(expression: str, variables: dict[str, Any]) -> Any:
    """The user's own expression, run among their notebook's variables as a cell would run it."""
    if not expression.strip():
        return None
    try:
        return eval(expression.strip(), variables)
    except Exception as error:
        raise ck.ConvkitError(f"Cannot evaluate the inputs {expression!r}: {type(error).__name__}: {error}") from error
