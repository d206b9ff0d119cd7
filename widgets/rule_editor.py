"""Write a rule and apply it at once."""

from __future__ import annotations

import itertools
import linecache
import math
import traceback
from typing import Any

import ipywidgets as w
import numpy as np

import convkit as ck
from convkit.report import markup
from convkit.widgets.panel import Panel, button, html, notebook_variables, row

_EDITS = itertools.count(1)
_PLACEHOLDER = '@ck.rule("aten.silu.default")\ndef silu(g, x):\n    return g.Mul(x, g.Sigmoid(x))'


class RuleEditor(Panel):
    """The code runs among the notebook's variables, as a cell would. Nothing is captured again."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Rules", "ck-rules")
        self.code = w.Textarea(rows=10, placeholder=_PLACEHOLDER, layout={"width": "100%", "margin": "0"})
        self.code.add_class("ck-code")
        self.apply_button = button("Apply", self.apply, button_style="primary")
        self.message = html()
        self._suggested = ""
        self._applied: list[ck.Rule] = []
        actions = row(
            self.apply_button,
            button("Add a rule for the selected node", self._add_skeleton),
            button("Apply the notebook's rules", self._apply_notebook_rules),
        )
        self.fill(self.code, actions, self.message)
        self.follow(self._suggest, "conversion")

    def apply(self) -> None:
        """Run the editor's code, and map again with its rules in place of those that it defined before."""
        file, text = f"<rule editor {next(_EDITS)}>", self.code.value
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)  # for tracebacks
        before = {"ck": ck, "np": np, "math": math} | notebook_variables()
        names = dict(before)
        try:
            exec(compile(text, file, "exec"), names)
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            line = lines[-1] if lines else getattr(error, "lineno", "?")
            self._say("bad", f"Line {line}: {type(error).__name__}: {getattr(error, 'msg', error)}")
            return
        rules = [item for name, item in names.items() if isinstance(item, ck.Rule) and before.get(name) is not item]
        if not rules and not self._applied:
            self._say("warn", "This code defines no rule. Decorate a function with @ck.rule(op).")
            return
        self.state.rules = [rule for rule in self.state.rules if rule not in self._applied]
        self._applied = rules
        self._use(rules)

    def _apply_notebook_rules(self) -> None:
        variables = notebook_variables()
        if rules := [item for name, item in variables.items() if isinstance(item, ck.Rule) and name[0] != "_"]:
            self._use(rules)
        else:
            self._say("warn", "No variable of the notebook is a rule. Define one with @ck.rule(op), and run its cell.")

    def _use(self, rules: list[ck.Rule]) -> None:
        self.state.apply(rules)
        names = ", ".join(rule.name for rule in rules)
        when = "" if self.state.source else " They apply once you convert a model."
        self._say("plain", f"Rules in use: {names}.{when}" if rules else "The editor's rules are removed.")

    def _suggest(self) -> None:
        """Fill in a starting point for each gap, unless the user has typed something."""
        if self.code.value == self._suggested:
            gaps = self.state.conversion.gaps if self.state.conversion else []
            hints = {gap.op: gap.hint for gap in gaps if "@ck.rule" in gap.hint}
            self.code.value = self._suggested = "\n\n".join(hints.values())

    def _add_skeleton(self) -> None:
        conversion = self.state.conversion
        if mapping := conversion.mapping(self.state.selected) if conversion else None:
            self.code.value = "\n\n\n".join(filter(None, (self.code.value.rstrip(), mapping.skeleton)))
        else:
            self._say("warn", "Select a node first.")

    def _say(self, tone: str, text: str) -> None:
        self.message.value = str(markup.banner(tone, text))
