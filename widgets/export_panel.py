"""Take the result away: as Python, as rules, as a report, or as one layer's reproducer."""

from __future__ import annotations

from typing import Any

import convkit as ck
from convkit.recipe.script import save_rules
from convkit.widgets.code_editor import CodeEditor
from convkit.widgets.panel import Panel, notebook_variables, row
from convkit.widgets.saving import Plan, Saver, safe_name

_PLACES = ("report", "rules file", "reproducer")


class ExportPanel(Panel):
    """Everything here is of the result on show."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Export", "ck-export")
        self.code = CodeEditor(label="Python for this result", placeholder="Convert a model first.", read_only=True)
        self.report = Saver(self, _PLACES[0], "Report, as .html or .json", "Save report", self._plan_report)
        self.rules = Saver(self, _PLACES[1], "Rules, for --rules", "Save rules", self._plan_rules)
        self.reproducer = Saver(self, _PLACES[2], "Folder for the culprit", "Save reproducer", self._plan_reproducer)
        savers = (self.report, self.rules, self.reproducer)
        self._rows = [row(saver.field, saver.button) for saver in savers]
        answer = row(self.message(*_PLACES), *(saver.confirm_button for saver in savers)).add_class("ck-answer")
        self.fill(self.code, row(*self._rows).add_class("ck-savers"), answer)
        self.report.suggest("report.html")
        self.rules.suggest("rules.py")
        self.follow(self.wake, "entry", "rules")
        self.follow(self._refresh, "entry", "rules", "selected", "busy")

    def wake(self) -> None:
        if self.awake:
            self.code.value = self.state.result.code(notebook_variables()) if self.state.result else ""

    @property
    def _culprit(self) -> ck.Layer | None:
        """The selected layer if it is one, else the first."""
        culprits = self.state.parity.culprits if self.state.parity is not None else []
        return self.state.layer if self.state.layer in culprits else next(iter(culprits), None)

    def _refresh(self) -> None:
        state, culprit = self.state, self._culprit
        fault = culprit.name if culprit else "nodes" if self._can_shrink else ""
        for saver, has in ((self.report, state.conversion), (self.rules, state.rules), (self.reproducer, fault)):
            saver.button.disabled = saver.out.disabled = state.busy or not has
        self.reproducer.suggest(fault and f"repro_{safe_name(fault)}")

    @property
    def _can_shrink(self) -> bool:
        parity = self.state.parity
        return parity is not None and any("ck.shrink" in finding.message for finding in parity.findings)

    def _plan_report(self, path: str) -> Plan:
        state = self.state
        subject = ck.inspect(state.conversion) if state.parity is None and state.conversion else state.parity
        if subject is None:
            raise ck.ConvkitError("There is nothing to report: convert a model first.")
        if not path.lower().endswith((".html", ".htm", ".json")):
            raise ck.ConvkitError("End the report's name in .html or .json.")
        return lambda: subject.save_report(path), []

    def _plan_rules(self, path: str) -> Plan:
        rules, sources = self.state.rules, self.state.conversion.files if self.state.conversion else ()
        if not rules:
            raise ck.ConvkitError("Only built-in rules are in force, so there are none to save.")
        if not path.endswith(".py"):
            raise ck.ConvkitError("End the name of the rules' file in .py.")
        seen = self.state.result.seen if self.state.result else None
        return lambda: save_rules(rules, path, sources, seen), []

    def _plan_reproducer(self, path: str) -> Plan:
        if (culprit := self._culprit) is None and self._can_shrink and (parity := self.state.parity) is not None:
            return lambda: ck.shrink(parity).save_reproducer(path), []
        if culprit is None:
            raise ck.ConvkitError("This result has no culprit to reproduce.")
        return lambda: culprit.save_reproducer(path), []
