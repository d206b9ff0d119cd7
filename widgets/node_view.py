"""The selected node: its line, its rule and what it became."""

from __future__ import annotations

from typing import Any

from convkit.mapping.views import mapping_details
from convkit.report.markup import empty, muted
from convkit.widgets.panel import Panel, html


class NodeView(Panel):
    """Follows the selection of the op table, the graph and the plot."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "", "ck-node-view")
        self.content = html()
        self.fill(self.content)
        self.follow(self._refresh, "entry", "selected")

    def _refresh(self) -> None:
        conversion, layer = self.state.conversion, self.state.layer
        mapping = conversion.mapping(self.state.selected) if conversion else None
        if mapping is not None:
            content = mapping_details(mapping, layer.errors() if layer else None)
            if mapping.node.name != self.state.selected:
                content += muted(f"{self.state.selected} is part of this fused layer.")
        elif layer is not None:
            content = layer.html()
        else:
            content = empty("Select a node in the table, the graph or the plot to see its line and its rule.")
        self.content.value = str(content)
