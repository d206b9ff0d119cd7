"""Write a rule and apply it at once."""

from __future__ import annotations

import builtins
import inspect
import itertools
import math
import re
import textwrap
import traceback
from dataclasses import replace
from typing import Any

import ipywidgets as w
import numpy as np
from markupsafe import Markup

import convkit as ck
from convkit.recipe.result import Correspondence
from convkit.recipe.script import Script, run_rules
from convkit.report import markup
from convkit.widgets.code_editor import CodeEditor
from convkit.widgets.jobs import Job, print_to_job
from convkit.widgets.panel import Panel, button, close, html, notebook_variables, reveal
from convkit.widgets.state import RULES
from convkit.widgets.wording import count

_EDITS = itertools.count(1)
_FILE = "<rule editor"
_PLACEHOLDER = '@ck.rule("aten.silu.default")\ndef silu(g, x):\n    return g.Mul(x, g.Sigmoid(x))'
_KEYS = "Ctrl+Enter applies. Esc, then Tab, leaves the editor."
_FLEETING = "The notebook does not store these rules: save them under Export."


class RuleEditor(Panel):
    """The code runs among the notebook's variables, as a cell would. Nothing is captured again.

    The text stands for the rules that it was opened on or last applied as. Apply puts its rules in their place.
    """

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Rules", "ck-rules")
        self.code = CodeEditor(self.apply, label="Rule editor", placeholder=_PLACEHOLDER)
        self.apply_button = button("Apply", self.apply, button_style="primary")
        self.add_button = button("Add the selected node's rule", self.add_selected)
        self.notebook_button = button("Apply the notebook's rules", self.apply_notebook_rules)
        self.restore_button = button("Restore my last rules", self._restore, button_style="warning")
        self.listing, self.report, self._hint = w.VBox().add_class("ck-listing"), html().add_class("ck-report"), html()
        self._owned: list[ck.Rule] = []
        self._opened, self._applied = "", ("", list[ck.Rule]())
        self._from_notebook: set[ck.Rule] = set()
        self._listed: list[w.Widget] = []
        actions = w.HBox([self.apply_button, self.add_button, self.notebook_button, self.restore_button])
        side = w.VBox([self.listing, self.message(RULES), self.report]).add_class("ck-aside")
        self.fill(
            actions.add_class("ck-bar"), *self.activity(), w.HBox([self.code, side]).add_class("ck-desk"), self._hint
        )
        self.code.observe(lambda change: self._keep(), ["value", "kept"])
        self.follow(self._list_rules, "rules", "entry")
        self.follow(self._report, "entry", "printed", "busy")
        self.follow(self._follow_selection, "selected", "conversion")

    def apply(self) -> None:
        """Run the editor's code, and map again with its rules."""
        file, text = f"{_FILE} {next(_EDITS)}>", self.code.value
        names = {"ck": ck, "np": np, "math": math} | notebook_variables() | {"print": print_to_job}
        self.code.wrong_line = 0

        def work() -> str | None:
            try:
                with (Job.current() or Job()).interruptible(file):
                    rules = run_rules(text, file, names)
            except (Exception, SystemExit) as error:
                lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
                self.code.wrong_line = line = (lines[-1] if lines else getattr(error, "lineno", 0)) or 0
                raise ck.ConvkitError(f"Line {line}: {type(error).__name__}: {getattr(error, 'msg', error)}") from error
            replaced = [rule for rule in self._owned if rule in self.state.rules]
            if not rules and not replaced:
                raise ck.ConvkitError("This code defines no rule. Decorate a function with @ck.rule(op).")
            self._owned, self._applied = [*replaced, *rules], (text, rules)
            message = self.state.use_rules(rules, replaced)
            self._owned = rules  # not before: if it is cancelled, the old ones stay in force
            return message

        self.state.run("Applying the rules", work, RULES)

    def apply_notebook_rules(self) -> None:
        """Use the rules that the notebook's variables hold now, in place of those that they held before."""
        rules = _notebook_rules()
        if rules or self._from_notebook.intersection(self.state.rules):
            self.state.apply(rules, self._from_notebook)
        else:
            advice = "No variable of the notebook is a rule. Define one with @ck.rule(op), and run its cell."
            self.state.say(RULES, "warn", advice)

    def edit(self, rule: ck.Rule) -> None:
        """Open a rule that is in force. Text that is not applied yet stays."""
        if rule in self._owned and not self._is_spent:
            self.state.say(RULES, "plain", f"{rule.name} is in the editor already.")
        elif text := _text_of(rule):
            self._open(text, [rule], keep=not self._is_spent)
        else:
            self.state.say(RULES, "warn", f"Python has not kept the code of {rule.name}, so it cannot be edited here.")

    def add_selected(self) -> None:
        """Add the selected node's present rule to the text, or a rule to start from."""
        with self.state.lock:
            text, rules = self._selected_rule()
            if not text:
                self.state.say(RULES, "warn", "Select a node first.")
            elif text.strip() not in self.code.value and not set(rules) & set(self._owned):
                self._open(text, rules, keep=True)

    def wake(self) -> None:
        self._follow_selection()

    @property
    def _is_spent(self) -> bool:
        """Whether nothing would be lost with the text: it is as it was opened, or a result holds its rules."""
        text, rules = self._applied
        kept = (self.state.rules, *(entry.result.recipe.rules for entry in self.state.history))
        is_held = self.code.value == text and any(set(rules) <= set(each) for each in kept)
        return is_held or self.code.value == self._opened or not self.code.value.strip()

    def _selected_rule(self) -> tuple[str, list[ck.Rule]]:
        """The text for the selected node, and the rule in force that it stands for."""
        result = self.state.result
        mapping = result.converted.mapping(self.state.selected) if result and result.converted else None
        if result is None or mapping is None:
            return "", []
        ours = [rule for rule in self.state.rules if id(rule) == id(mapping.rule)]
        text = _text_of(ours[0]) if ours else ""
        if mapping.rule and not ours and not mapping.gaps:  # without what its route wraps every rule in
            text = _text_of(replace(mapping.rule, function=inspect.unwrap(mapping.rule.function)))
        if text:
            return text, ours
        is_hinted = any(mapping.skeleton == gap.hint for gap in mapping.gaps)
        return _for_a_call(mapping) if result.texts and not is_hinted else mapping.skeleton, []

    def _follow_selection(self) -> None:
        """A result that the text has just made leaves it alone, wherever the selection goes."""
        if self._is_spent and not (self.state.busy and self.state.place == RULES and self.code.value != self._opened):
            text, rules = self._selected_rule()
            if not set(rules) & set(self._owned) and (text or self.code.value == self._opened):
                self._open(text, rules, keep=False)

    def _open(self, text: str, rules: list[ck.Rule], *, keep: bool) -> None:
        before = self.code.value.rstrip() if keep else ""
        taken = {*re.findall(r"^def (\w+)", before, re.M), *dir(builtins)}
        if (last := re.search(r"(?s).*^@ck\.rule.*?^def (\w+)", text, re.M)) and last[1] in taken:
            name = next(name for number in itertools.count(1) if (name := f"{last[1]}_{number}") not in taken)
            text = text[: last.start(1)] + name + text[last.end(1) :]
        if before:
            text = text.replace("from __future__ import annotations\n\n", "").replace("import convkit as ck\n", "")
        self._owned, self._opened = [*(self._owned if before else []), *rules], "" if before else text
        self.code.value, self.code.wrong_line = f"{before}\n\n\n{text.lstrip()}" if before else text, 0

    def _restore(self) -> None:
        text, self.code.kept = self.code.kept, ""
        if self._is_spent:
            self._owned, self._opened, self.code.value = [], "", text
        else:
            self.code.value = f"{text}\n\n{self.code.value}"

    def _keep(self) -> None:
        """Hand the browser whatever was written here, and exists nowhere else."""
        written = [rule for rule in self.state.rules if _file_of(rule).startswith(_FILE)]
        draft = "" if self._is_spent else self.code.value
        texts = [_text_of(rule) for rule in written if not (draft and rule in self._owned)]
        self.code.keep = "\n\n".join(filter(None, [*texts, draft]))
        self._hint.value = str(markup.tag("div", _FLEETING if self.code.keep else "", " ", _KEYS, css="ck-foot"))
        reveal(self.restore_button, bool(self.code.kept))

    def _list_rules(self) -> None:
        self._from_notebook = {*self._from_notebook, *_notebook_rules()}.intersection(self.state.rules)
        for widget in self._listed:
            close(widget)
        rules = self.state.rules
        self._listed = [html(markup.tag("h4", "Rules in force" if rules else "Only built-in rules are in force"))]
        self.listing.children = self._listed = self._listed + [self._line(rule) for rule in rules]
        self._keep()

    def _line(self, rule: ck.Rule) -> w.HBox:
        uses = (
            sum(mapping.rule is rule for mapping in self.state.conversion.all_mappings) if self.state.conversion else 0
        )
        about = markup.muted(f"{', '.join(rule.ops)} · {count(uses, 'node')}")
        edit = button("Edit", lambda: self.edit(rule), tooltip=f"Edit {rule.name}")
        remove = button("Remove", lambda: self.state.apply([], [rule]), tooltip=f"Remove {rule.name}")
        return w.HBox([html(markup.join([markup.code(rule.name), about], " ")), edit, remove])

    def _report(self) -> None:
        state, parts = self.state, list[object]()
        if state.conversion is not None and not state.busy:
            parts += [self._verdict(state.conversion, rule) for rule in self._owned if rule in state.rules]
        if state.printed:
            parts += [markup.tag("h4", "Printed"), markup.tag("pre", state.printed)]
        self.report.value = str(markup.join(parts))

    def _verdict(self, conversion: Correspondence, rule: ck.Rule) -> Markup:
        """How the nodes fare that one rule mapped."""
        mappings, name = (
            [mapping for mapping in conversion.all_mappings if mapping.rule is rule],
            markup.code(rule.name),
        )
        if gap := next((gap for mapping in mappings for gap in mapping.gaps), None):
            if lines := re.findall(rf'File "{re.escape(_file_of(rule))}", line (\d+)', gap.traceback):
                self.code.wrong_line = int(lines[-1]) if self.code.value == self._applied[0] else 0
            return markup.banner("bad", name, f": {gap.reason}") + (
                markup.tag("pre", gap.traceback) if gap.traceback else ""
            )
        names = {mapping.node.name for mapping in mappings}
        layers = [x for x in self.state.parity.layers if x.name in names] if self.state.parity is not None else []
        if not layers:
            return markup.banner("warn", name, " is not verified." if names else " maps no node of this model.")
        worst = max(layers, key=lambda x: (x.isolated.failed, x.isolated.compared and x.isolated.ratio))
        wrong = sum(layer.isolated.failed for layer in layers)
        said = f" is wrong on {wrong} of " if wrong else " was checked on "
        return markup.banner(
            "bad" if wrong else "good", name, said, count(len(layers), "node"), ": ", worst.isolated.html()
        )


def _notebook_rules() -> list[ck.Rule]:
    return [item for name, item in notebook_variables().items() if isinstance(item, ck.Rule) and name[0] != "_"]


def _for_a_call(mapping: Any) -> str:
    """Source code is translated by table rows and helpers, which are no functions to edit, so they are quoted."""
    op, name = mapping.node.op, mapping.node.op.rpartition(".")[2]
    quoted = textwrap.indent(f"The present rule:\n{mapping.rule.source.rstrip()}\n", "# ", bool) if mapping.rule else ""
    body = f"    raise NotImplementedError  # return g.paddle.{name}(*args, **kwargs)\n"
    return f'{quoted}@ck.rule("{op}")\ndef {name}(g, *args, **kwargs):\n{body}'


def _file_of(rule: ck.Rule) -> str:
    return getattr(getattr(rule.function, "__code__", None), "co_filename", "")


def _text_of(rule: ck.Rule) -> str:
    """The rule with all that it uses; nothing if it needs what the notebook cannot give."""
    script = Script(variables := notebook_variables())
    script.rule(rule)
    within_reach = all(variables.get(name) is value and value is not rule for name, value in script.needs.items())
    return script.text() if within_reach else ""
