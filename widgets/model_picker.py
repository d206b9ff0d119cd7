"""Pick a model, convert it and save it."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as w

import convkit as ck
from convkit import menu
from convkit.recipe.result import Recipe, Result
from convkit.widgets.file_browser import FileBrowser
from convkit.widgets.panel import Panel, button, evaluate, field, is_shown, mark, notebook_variables, offer, reveal, row
from convkit.widgets.saving import Plan, Saver, safe_name
from convkit.widgets.verdict import Verdict
from convkit.widgets.wording import count

DEMO, HUB, FILE, VARIABLE, COMPARE = "Demo", "Hugging Face", "File", "Notebook", "Compare"
AS_GIVEN = "(as given)"
"""Stands in a field for a value that came from a cell, and was never typed."""
_ALL_FAMILIES = "All families"
_TASKS = (
    "feature-extraction",
    "fill-mask",
    "text-classification",
    "token-classification",
    "question-answering",
    "text-generation",
    "text-generation-with-past",
    "text2text-generation-with-past",
    "automatic-speech-recognition-with-past",
    "image-to-text-with-past",
    "image-classification",
)
_INPUTS, _OTHERS, _ENTRY, _AGAINST = "Example inputs", "Inputs of another size", "Model to build", "Compare with"
_WITHOUT_A_FIELD = {"rules", "tuning", "rtol", "atol"}
_KEYWORDS = {"Kind": "page", _INPUTS: "inputs", _OTHERS: "other_inputs"}
_STATES = [("refuse it", None), ("inputs and outputs", True), ("as in the first call", False)]
Form = dict[str, Any]
"""What the fields say, by their titles. Fields that are not on show are left out."""


class ModelPicker(Panel):
    """A demo, a Hub id, a path on the server or a notebook variable; a target and opset; Convert and Save.

    The results are in `picker.state`.
    """

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "", "ck-picker")
        self._families = menu.families()
        self.kind = w.ToggleButtons(options=[DEMO, HUB, FILE, VARIABLE, COMPARE])
        self.demo = w.Dropdown(options=[(f"{name}: {about}", name) for name, about in menu.demos().items()])
        self.family = w.Dropdown(options=[_ALL_FAMILIES, *self._families])
        self.hub_id = w.Combobox(placeholder="search the catalogue, or type any id")
        self.task = w.Combobox(options=_TASKS, placeholder="from its config")
        self.files, self.against = FileBrowser(), FileBrowser(_AGAINST, _is_comparable)
        self.against.path.placeholder = "a path, or a variable"
        self.entry = w.Text(placeholder="for verifying, such as model:Net(10)")
        self.variable = w.Dropdown()
        self.inputs = w.Text(placeholder="a Python expression, such as (x,)")
        self.other_inputs = w.Text(placeholder="optional; axes that differ become dynamic")
        self.keep_state, self.trust = w.Dropdown(options=_STATES), w.Checkbox(indent=False)
        self.target = w.Dropdown(options=[("automatic", ""), *((text, name) for name, text in menu.targets().items())])
        self.opset = w.Dropdown(options=[("default", 0), *((str(opset), opset) for opset in menu.opsets())])
        self.runtime = w.Dropdown(options=[("automatic", ""), *((name, name) for name in menu.runtimes())])
        self.convert_button = button("Convert", self.convert, button_style="primary")
        self.saver = Saver(self, "save", "Save as", "Save", self._plan)
        self.out, self.save_button, self.confirm_button = self.saver.out, self.saver.button, self.saver.confirm_button
        self.verdict = Verdict(self.state, "save")
        self.verdict.offer({"Reset": self.reset})
        self._controls = {
            "Task": self.task,
            _ENTRY: self.entry,
            _INPUTS: self.inputs,
            _OTHERS: self.other_inputs,
            "State": self.keep_state,
            "Trust": self.trust,
            "Target": self.target,
            "Opset": self.opset,
            "Runtime": self.runtime,
        }
        widths = {
            "Task": "120px",
            "State": "150px",
            "Trust": "40px",
            "Target": "98px",
            "Opset": "76px",
            "Runtime": "98px",
        }
        self._fields = {title: field(title, each, widths.get(title, "")) for title, each in self._controls.items()}
        self._fields[_AGAINST], self._controls[_AGAINST] = self.against, self.against.path
        self._names = {DEMO: self.demo, HUB: self.hub_id, FILE: self.files.path, VARIABLE: self.variable}
        self._names[COMPARE] = self.files.path
        self._pages = {
            DEMO: [field("Built-in model", self.demo)],
            HUB: [field("Family", self.family, "105px"), field("Model id", self.hub_id)],
            FILE: [self.files],
            VARIABLE: [field("Variable", self.variable), button("Refresh", self._list_variables)],
        }
        pages = [each for page in self._pages.values() for each in page]
        first, second = (("Task", _AGAINST, "Target", "Opset", "Runtime"), (_ENTRY, _INPUTS, _OTHERS, "State", "Trust"))
        self._saving = row(self.saver.field, self.save_button).add_class("ck-saving")
        self.fill(
            row(self.kind, *pages, *(self._fields[title] for title in first)),
            row(*(self._fields[title] for title in second)),
            row(self.convert_button, self.verdict, self.confirm_button, self._saving).add_class("ck-steps"),
        )
        self._shown: tuple[Recipe | None, Form] = None, {}
        """The recipe on show, and the fields as they say it."""
        self._asked: tuple[Recipe | None, Form] = None, {}
        """The same for a Convert that is under way. What the user changes meanwhile stays in the fields."""
        self._given: Any = None
        self._offered: set[str] = set()
        self._typed: dict[str, tuple[str, str]] = {}
        self.kind.observe(self._turn_page, "value")
        self.on_edit(self._forget_offers, *set(self._names.values()))
        self.on_edit(self._compare, self.kind, *set(self._names.values()), *self._controls.values())
        self.family.observe(self._list_models, "value")
        self._list_models()
        self.follow(self._follow_result, "entry")
        self.follow(self._offer_remedies, "failure")
        self.follow(self._refresh, "busy", "entry", "failure", "outcome")

    def convert(self) -> None:
        """Load, map and verify what is picked, in the background."""
        with self.state.lock:
            form, (shown, before), kind = self._form(), self._shown, self.kind.value
            model = form["Model"]
            if kind == VARIABLE:
                model = self._given if model == AS_GIVEN else notebook_variables().get(model)
            elif kind == COMPARE:
                model = _side(model, shown and shown.model)
            elif shown is not None and form["Model"] == before["Model"]:
                model = shown.model

        def ask() -> Recipe:
            if model is None or (isinstance(model, str) and not model):
                raise ck.ConvkitError(
                    "Define a model in a cell, then press Refresh." if kind == VARIABLE else "Name a model first."
                )
            if form.get(_AGAINST) == "":
                raise ck.ConvkitError(f"Name a file or a variable under “{_AGAINST}”.")
            same = shown is not None and all(form[title] == before[title] for title in ("Kind", "Model"))
            if shown is not None and same:
                recipe = _edited(replace(shown, model=model), form, before)
            else:
                recipe = _edited(Recipe(model, rules=self.state.rules), form, {})
            self._asked = recipe, form
            return recipe

        # A file or a variable may have changed since it was loaded; a named model has not.
        self.state.convert(model, ask, reload=kind != DEMO and (kind != HUB or os.path.exists(form["Model"])))

    def start(self, model: Any) -> None:
        """Show a model or a source in the fields, and convert it."""
        recipe = Recipe.of(model) if isinstance(model, ck.Source) else Recipe(model)
        self._fill_in(recipe)
        self._shown = None, {}
        loaded = Result(recipe, model) if isinstance(model, ck.Source) else None
        self.state.convert(recipe.model, lambda: recipe, reload=True, loaded=loaded)

    def save(self) -> None:
        """Save the result on show. To replace a file, or save a model that is not verified, it asks first."""
        self.saver.save()

    def reset(self) -> None:
        """Make the fields say what the result on show was asked for with."""
        if (result := self.state.result) is not None:
            self._fill_in(result.recipe)

    def _fill_in(self, recipe: Recipe) -> None:
        with self.filling():
            kind, name = self._place_of(recipe)
            self.kind.value = kind
            if kind == VARIABLE:
                self._list_variables()
            self._names[kind].value = name
            load, checking = recipe.load, recipe.verify
            given = {
                _INPUTS: (checking if "entry" in checking else load).get("inputs"),
                _OTHERS: load.get("other_inputs"),
            }
            values: Form = {
                title: "" if value is None else recipe.typed.get(_KEYWORDS[title], AS_GIVEN)
                for title, value in given.items()
            }
            values |= {"Task": load.get("task", ""), "State": load.get("state"), "Trust": load.get("trust", False)}
            values |= {
                "Target": recipe.map.get("to", ""),
                "Opset": recipe.map.get("opset", 0),
                _AGAINST: _name_of(recipe.against),
            }
            values |= {_ENTRY: str(checking.get("entry", "")), "Runtime": checking.get("runtime", "")}
            for title, value in values.items():
                self._controls[title].value = value
            self._offered = {
                title
                for title in ("State", "Trust", "Task", _INPUTS, _OTHERS)
                if title.lower() in load or values[title]
            }
            self._shown = recipe, self._form()
            self._compare()

    def _place_of(self, recipe: Recipe) -> tuple[str, str]:
        """The page on which a recipe's model is picked, and its name there."""
        model = recipe.model
        if recipe.against:
            return COMPARE, _name_of(model)
        if isinstance(model, (str, os.PathLike)):
            name = os.fspath(model)
            usual = DEMO if name in menu.demos() else FILE if os.path.exists(os.path.expanduser(name)) else HUB
            return recipe.typed.get("page", usual), name
        names = [name for name, value in notebook_variables().items() if value is model and not name.startswith("_")]
        self._given = None if names else model
        return VARIABLE, names[0] if names else AS_GIVEN

    def _titles(self) -> set[str]:
        """The fields that belong to what is picked."""
        kind = self.kind.value
        titles = {"Task"} if kind == HUB else set() if kind == DEMO else {_INPUTS, _OTHERS}
        if kind == FILE and menu.is_code(self.files.path.value.strip()):
            titles = {_ENTRY, _INPUTS}
        if kind == COMPARE:
            return {_AGAINST, _INPUTS, "Runtime"} | self._offered
        return titles | self._offered | {"Target", "Opset", "Runtime"}

    def _form(self) -> Form:
        titles = self._titles()
        values = {"Kind": self.kind.value, "Model": self._names[self.kind.value].value or ""}
        values |= {title: control.value for title, control in self._controls.items() if title in titles}
        return {title: value.strip() if isinstance(value, str) else value for title, value in values.items()}

    def _compare(self) -> None:
        """Show the fields that apply, and mark the result as out of date if they differ from it."""
        form, (recipe, before) = self._form(), self._shown
        for kind, page in self._pages.items():
            reveal(page, kind == (FILE if self.kind.value == COMPARE else self.kind.value))
        changed = [title for title in form if recipe and form[title] != before.get(title, form[title])]
        changed = ["Model"] if "Kind" in changed or "Model" in changed else changed
        for title, each in self._fields.items():
            reveal(each, title in form)
            mark(each, "ck-changed", title in changed)
        reveal(self._saving, self.kind.value != COMPARE)
        self.convert_button.description = "Compare models" if self.kind.value == COMPARE else "Convert"
        self.state.stale = tuple(changed)

    def _turn_page(self, change: Any) -> None:
        """Each page has its own inputs, and lists what is there now."""
        with self.filling():
            typed = self.inputs.value, self.other_inputs.value
            if is_shown(self._fields[_INPUTS]):
                self._typed[change.old], typed = typed, ("", "")
            self.inputs.value, self.other_inputs.value = self._typed.get(change.new, typed)
            self._forget_offers()
            self._list_variables()
            self._list_files()

    def _forget_offers(self) -> None:
        """Trust in one model is no trust in the next."""
        with self.filling():
            self._offered, self.trust.value, self.keep_state.index = set(), False, 0

    def _offer_remedies(self) -> None:
        if self.state.failure is None and self._asked[0] is None:
            self.reset()
        message = self.state.failure.message if self.state.failure else ""
        remedies = {"Trust": "tick Trust", "State": "set State", _INPUTS: _INPUTS}
        self._offered |= {title for title, words in remedies.items() if words in message}
        self._compare()

    def _follow_result(self) -> None:
        result, (shown, before) = self.state.result, self._shown
        if result is None or result.conversion is None:
            self._shown = None, {}
            self._compare()
            return
        if result.recipe is self._asked[0]:
            self._shown = self._asked
            self._compare()
        elif self.state.stale and shown and {*result.recipe.differences(shown)} <= _WITHOUT_A_FIELD:
            self._shown = result.recipe, before  # what the user has changed stays, and so does the mark
        elif result.recipe is not shown:
            self.reset()
        if conversion := result.converted:
            stem = safe_name(re.sub(r"\.[a-zA-Z]\w*$", "", conversion.source.name.rpartition("/")[2]))
            ending = "" if conversion.parts or "layout" in result.recipe.load else conversion.route.target_suffix
            self.saver.suggest(stem + (ending or f"_{conversion.target.format}"))

    def _plan(self, path: str) -> Plan:
        state, result = self.state, self.state.result
        if result is None or result.converted is None or state.failure:
            raise ck.ConvkitError("There is nothing to save: convert a model first.")
        if state.stale:
            raise ck.ConvkitError(
                "Nothing was saved: the result is not that of these settings. Press Convert or Reset."
            )
        result.check_name(path)
        conversion, parity, doubts = result.converted, result.parity, []
        if conversion.gaps and not conversion.target.saves_partial:
            raise ck.ConvkitError("Nothing was saved: a model with unmapped ops cannot run.")
        if conversion.gaps:
            doubts.append(f"It has {count(len(conversion.gaps), 'gap')}, each marked by a comment.")
        elif parity is None or not parity.ok:
            doubts.append("The model is not verified." if parity is None else "The model does not match its source.")
        return lambda: result.save(path), doubts

    def _list_models(self, change: Any = None) -> None:
        chosen = self._families.get(self.family.value)
        self.hub_id.options = chosen or [name for names in self._families.values() for name in names]
        if chosen and self.hub_id.value not in chosen:
            self.hub_id.value = chosen[0]

    def _list_variables(self) -> None:
        found = {n: v for n, v in notebook_variables().items() if not n.startswith("_") and menu.is_model(v)}
        found = dict(sorted(found.items(), key=lambda entry: menu.is_function(entry[1])))
        found |= {} if self._given is None else {AS_GIVEN: self._given}
        before = self.variable.value
        options = [(f"{name}: {type(value).__name__}", name) for name, value in found.items()]
        with self.filling():
            offer(self.variable, options, before if before in found else next(iter(found), None))
            self._compare()

    def _list_files(self) -> None:
        if self.kind.value in (FILE, COMPARE):
            self.files.refresh()
            self.against.refresh()

    def _refresh(self) -> None:
        state, conversion = self.state, self.state.result.converted if self.state.result else None
        if not state.busy:
            self._asked = None, {}
        self.convert_button.disabled = state.busy
        self.save_button.disabled = state.busy or conversion is None or state.failure is not None
        with_gaps = conversion is not None and bool(conversion.gaps) and conversion.target.saves_partial
        self.save_button.description = "Save with gaps" if with_gaps else "Save"
        if state.outcome[1].startswith("Saved"):
            self._list_files()


def _is_comparable(path: Path) -> bool:
    return path.suffix.lower() == ".mnn" or (menu.is_model_file(path) and not menu.is_code(str(path)))


def _side(name: str, given: Any) -> Any:
    """One side of a comparison: a file if there is one of that name, else a notebook's variable."""
    variable = None if os.path.exists(name) else notebook_variables().get(name)
    is_same = name == AS_GIVEN or (isinstance(given, os.PathLike) and os.fspath(given) == name)
    return given if is_same else variable if menu.is_comparable(variable) else name


def _name_of(side: Any) -> str:
    if isinstance(side, (str, os.PathLike)):
        return os.fspath(side)
    return next((name for name, value in notebook_variables().items() if value is side and name[:1] != "_"), AS_GIVEN)


def _edited(recipe: Recipe, form: Form, before: Form) -> Recipe:
    """`recipe` with what the fields say. What no field speaks of stays as it is."""
    if "Target" in form and form["Target"] != before.get("Target"):
        recipe = recipe.for_target(form["Target"])
    typed = {name: form[title] for title, name in _KEYWORDS.items() if form.get(title, AS_GIVEN) != AS_GIVEN}
    recipe = replace(
        recipe, typed={**recipe.typed, **typed}, against=_side(form.get(_AGAINST, AS_GIVEN), recipe.against)
    )
    recipe = recipe.changed(
        "load", task=form.get("Task") or None, state=form.get("State"), trust=form.get("Trust") or None
    )
    if "Target" in form:
        recipe = recipe.changed("map", opset=form["Opset"] or None)
    if "Runtime" in form:
        recipe = recipe.changed("verify", runtime=form["Runtime"] or None)
    if _ENTRY in form:
        recipe = recipe.changed("verify", entry=form[_ENTRY] or None)
    if form.get(_INPUTS, AS_GIVEN) != AS_GIVEN:
        checking = recipe.verify
        if "inputs" in checking and _ENTRY not in form and form[_INPUTS] != before.get(_INPUTS):
            # Inputs that were given to `verify` would keep the new ones from being checked, so they stand beside them.
            extra = [*checking.get("extra_inputs", ()), checking["inputs"]]
            recipe = recipe.changed("verify", inputs=None, extra_inputs=extra)
        # Source code is loaded as text; its inputs belong to the model that the entry builds.
        recipe = recipe.changed("verify" if form.get(_ENTRY) else "load", inputs=evaluate(form[_INPUTS], _INPUTS))
    if form.get(_OTHERS, AS_GIVEN) != AS_GIVEN:
        recipe = recipe.changed("load", other_inputs=(evaluate(form[_OTHERS], _OTHERS),) if form[_OTHERS] else None)
    return replace(recipe, rules=()) if recipe.against else recipe
