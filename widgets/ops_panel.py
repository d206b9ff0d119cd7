"""The op table."""

from __future__ import annotations

from typing import Any

import anywidget
import traitlets as t

import convkit as ck
from convkit.widgets.panel import Panel, asset
from convkit.widgets.wording import count


class OpTable(anywidget.AnyWidget):
    """Searches, filters and unfolds in the browser, so that it works while the kernel is busy."""

    _esm = asset("elements.js") + asset("op_table.js")
    rows = t.List(t.Dict()).tag(sync=True)
    summary = t.Unicode().tag(sync=True)
    selected = t.Unicode().tag(sync=True)


class OpsPanel(Panel):
    """Every op with its count, status and rule. Unmapped ones come first, with their reason and line."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Ops", "ck-ops")
        self.table = OpTable()
        self.on_edit(lambda: setattr(self.state, "selected", self.table.selected), self.table, trait="selected")
        self.fill(self.table)
        self.follow(self._refresh, "entry")
        self.follow(self._show_selection, "selected", "entry")

    def _show_selection(self) -> None:
        """A node that was fused stands in the table as its fused layer."""
        mapping = self.state.conversion.mapping(self.state.selected) if self.state.conversion else None
        self.table.selected = mapping.node.name if mapping else self.state.selected

    def _refresh(self) -> None:
        conversion, parity = self.state.conversion, self.state.parity
        if conversion is None:
            self.table.rows, self.table.summary = [], ""
            return
        culprits = {layer.name for layer in parity.culprits} if parity is not None else set()
        rows = []
        for use in ck.inspect(conversion).ops.values():
            nodes = [_node(mapping, culprits) for name in use.nodes if (mapping := conversion.mapping(name))]
            wrong = use.status != "unmapped" and not culprits.isdisjoint(use.nodes)
            rule = use.rule.name if use.rule else ""
            rows.append({"op": use.op, "status": "culprit" if wrong else use.status, "rule": rule, "nodes": nodes})
        kinds = len(rows)
        if assumptions := [_assumption(each) for each in conversion.source.assumptions]:
            rows.insert(0, {"op": "assumptions", "status": "assumed", "rule": "", "nodes": assumptions})
        unmapped = sum(bool(mapping.gaps) for mapping in conversion.mappings)
        with self.table.hold_sync():
            self.table.rows = sorted(rows, key=lambda row: (row["status"] != "unmapped", row["status"] != "culprit"))
            self.table.summary = (
                f"{count(len(conversion.all_mappings), 'op')} of {count(kinds, 'kind')}, {unmapped or 'none'} unmapped"
            )


def _assumption(assumption: Any) -> dict[str, str]:
    origin = assumption.origin
    said = {"module": assumption.condition, "reason": f"The model holds only while {assumption.condition}"}
    return {"name": assumption.node, "status": "assumed", "line": origin.location, "text": origin.text, **said}


def _node(mapping: Any, culprits: set[str]) -> dict[str, str]:
    name, origin = mapping.node.name, mapping.gaps[0].origin if mapping.gaps else mapping.node.origin
    return {
        "name": name,
        "status": "culprit" if name in culprits else mapping.status,
        "line": origin.location,
        "module": origin.module,
        "text": origin.text if mapping.gaps else "",
        "reason": "; ".join(dict.fromkeys(gap.reason for gap in mapping.gaps)),
    }
