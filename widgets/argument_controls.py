"""A control for each argument of an example."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as w

from convkit.teaching.arguments import parse, spell
from convkit.widgets.panel import field

_SLIDER_LIMIT = 64
_SLIDERS_IN_A_LIST = 4


class ArgumentControl:
    """Sliders for small integers, a box to tick for a flag, and text for everything else."""

    def __init__(self, name: str, value: Any, suggestions: list[str], changed: Callable[[], None]) -> None:
        self.name, self.start = name, value
        items = value if isinstance(value, (list, tuple)) else [value]
        small = 0 < len(items) <= _SLIDERS_IN_A_LIST and all(type(i) is int and abs(i) <= _SLIDER_LIMIT for i in items)
        self.controls: list[Any]
        if isinstance(value, bool):
            self.controls = [w.Checkbox(value, indent=False)]
        elif small:
            self.controls = [
                w.IntSlider(i, min=min(-2, i - 1), max=max(5, i + 3), continuous_update=False) for i in items
            ]
        else:
            self.controls = [
                w.Combobox(spell(value), options=suggestions, continuous_update=False, disabled=callable(value))
            ]
        for control in self.controls:
            control.layout.width, control.layout.margin = "100%", "0"
            control.observe(lambda change: changed(), "value")
        self.widget = field(name, w.VBox(self.controls), "100%")

    @property
    def value(self) -> Any:
        """Raises `ConvkitError` for text that is no argument."""
        values = [control.value for control in self.controls]
        if isinstance(values[0], str):
            return parse(values[0], self.start)
        return type(self.start)(values) if isinstance(self.start, (list, tuple)) else values[0]

    def close(self) -> None:
        for widget in (*self.controls, *self.widget.children, self.widget):
            widget.layout.close()
            widget.close()
