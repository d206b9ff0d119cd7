"""Python text with highlighting and indentation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets as t

from convkit.widgets.panel import asset


class CodeEditor(anywidget.AnyWidget):
    """The browser stores `keep`, and gives it to the next editor in that notebook as `kept`."""

    _esm = asset("elements.js") + asset("code_editor.js")
    value = t.Unicode().tag(sync=True)
    label = t.Unicode().tag(sync=True)
    placeholder = t.Unicode().tag(sync=True)
    read_only = t.Bool().tag(sync=True)
    wrong_line = t.Int().tag(sync=True)
    keep = t.Unicode().tag(sync=True)
    kept = t.Unicode()

    def __init__(self, submit: Callable[[], None] = lambda: None, **traits: Any) -> None:
        super().__init__(**traits)
        self._submit = submit
        self.on_msg(self._receive)

    def _receive(self, widget: Any, content: dict[str, Any], buffers: Any) -> None:
        self.value, self.kept = content.get("text", self.value), content.get("kept", self.kept)
        if content.get("submit"):
            self._submit()
