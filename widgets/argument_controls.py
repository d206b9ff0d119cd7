"""A control for each argument of an example."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from convkit import ConvkitError
from convkit.teaching.arguments import MAX_ELEMENTS, parse, spell, tensor_like
from convkit.widgets.panel import button, field

_LARGEST = 2**31  # a browser's numbers cannot hold every int64
_MOST_BOXES = 8


class ArgumentControl:
    """A number box for each integer, a box to tick for a flag, and text for everything else."""

    def __init__(self, name: str, value: Any, others: list[Any], changed: Callable[[], None]) -> None:
        """`others` are what the op's other examples pass for this argument."""
        self.name, self.start, self._changed = name, value, changed
        self._like = value if value is not None else tensor_like(name, others)
        self._is_list = isinstance(value, (list, tuple))
        items = value if self._is_list else [value]
        self._box = w.HBox().add_class("ck-numbers")
        self._buttons: list[w.Button] = []
        self.controls: list[Any]
        if isinstance(value, bool):
            self.controls = [self._watched(w.Checkbox(value, indent=False))]
        elif 0 < len(items) <= _MOST_BOXES and all(type(item) is int and abs(item) < _LARGEST for item in items):
            self.controls = [self._watched(w.IntText(item)) for item in items]
            if self._is_list:
                self._buttons = [
                    button("−", self.shorten, tooltip=f"Drop the last number of {name}"),
                    button("+", self.lengthen, tooltip=f"Add a number to {name}"),
                ]
        else:
            suggestions = list(dict.fromkeys(map(spell, others)))
            text = w.Combobox(spell(value), options=suggestions, continuous_update=False, disabled=callable(value))
            self.controls = [self._watched(text)]
        self._box.children = [*self.controls, *self._buttons]
        self.widget = field(name, self._box, "100%")

    @property
    def value(self) -> Any:
        """Raises `ConvkitError` for text that is no argument."""
        values = [control.value for control in self.controls]
        if values and isinstance(values[0], str):
            return parse(values[0], self._like)
        if not self._is_list:
            return values[0]
        if values != list(self.start) and math.prod(abs(size) or 1 for size in values) > MAX_ELEMENTS // 4:
            raise ConvkitError(f"{self.name} is too large: a tensor here has at most {MAX_ELEMENTS:,} elements.")
        return type(self.start)(values)

    def lengthen(self) -> None:
        self._hold([*self.controls, self._watched(w.IntText(self.controls[-1].value if self.controls else 0))])

    def shorten(self) -> None:
        dropped = self.controls[-1:]
        self._hold(self.controls[:-1])
        _close(*dropped)

    def close(self) -> None:
        _close(*self._box.children, *self.widget.children, self.widget)

    def _hold(self, controls: list[Any]) -> None:
        self.controls, self._box.children = controls, [*controls, *self._buttons]
        self._changed()

    def _watched(self, control: Any) -> Any:
        control.description = self.name  # hidden from sight; it names the control for a screen reader
        control.observe(lambda change: self._changed(), "value")
        return control


def _close(*widgets: w.Widget) -> None:
    for widget in widgets:
        for part in (widget.layout, getattr(widget, "style", None), widget):
            if part is not None:
                part.close()
