"""What the panels share: the frame, the style, and a few controls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from typing import Any

import anywidget
import ipywidgets as w
from markupsafe import Markup

from convkit.report import markup
from convkit.widgets.state import State


@cache
def asset(name: str) -> str:
    """A script or a stylesheet from this folder."""
    return resources.files("convkit.widgets").joinpath(name).read_text(encoding="utf-8")


class Style(anywidget.AnyWidget):
    """Draws nothing; it brings the stylesheet into the page, once."""

    _esm = "export default { render({ el }) { el.style.display = 'none'; } };"
    _css = markup.stylesheet() + asset("panels.css")


class Panel(w.VBox):
    """A titled box that follows a `State`."""

    def __init__(self, subject: Any, title: str, css: str) -> None:
        super().__init__()
        self.state = State.of(subject)
        self._heading = [Style(), *([html(markup.tag("div", title, css="ck-title"))] if title else [])]
        for name in ("ck", "ck-panel", css):
            self.add_class(name)

    def fill(self, *children: w.Widget) -> None:
        self.children = [*self._heading, *children]

    def follow(self, refresh: Callable[[], None], *traits: str) -> None:
        """Call `refresh` now, and whenever one of the state's `traits` changes."""
        self.state.observe(lambda change: refresh(), list(traits))
        refresh()

    def __repr__(self) -> str:
        conversion = self.state.conversion
        return f"{type(self).__name__}({conversion.title if conversion else ''})"


class Activity(w.VBox):
    """Progress with a Cancel button while work runs, and then how it ended."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.bar, self.label = w.FloatProgress(max=1), w.Label()
        self.running = row(self.bar, self.label, button("Cancel", state.cancel))
        self.message = html()
        super().__init__([self.running, self.message])
        self.add_class("ck-activity")
        state.observe(self._refresh, ["busy", "progress", "outcome"])
        self._refresh()

    def _refresh(self, change: Any = None) -> None:
        label, done, total = self.state.progress
        tone, text = self.state.outcome
        self.bar.value = done / total if total else 1
        (self.bar.remove_class if total else self.bar.add_class)("ck-unknown")
        self.label.value = f"{label}: {done} of {total}" if total else f"{label}…"
        reveal(self.running, self.state.busy)
        self.message.value = str(markup.banner(tone, text)) if text else ""


def html(content: Markup | None = None) -> w.HTML:
    """A place for HTML. JupyterLab would typeset `$…$` in it as a formula, were it `HTMLMath`."""
    return w.HTML(str(content or "")).add_class("ck-html")


def button(text: str, action: Callable[[], object], **options: Any) -> w.Button:
    made = w.Button(description=text, layout={"width": "auto"}, **options)
    made.on_click(lambda _: action())
    return made


def field(title: str, control: w.Widget, width: str = "") -> w.VBox:
    """A control under its label. With no width, it takes the room that is left."""
    control.layout.width, control.layout.margin = "100%", "0"
    layout = {"width": width} if width else {"flex": "1 1 170px"}
    return w.VBox([w.Label(title).add_class("ck-label"), control], layout=layout).add_class("ck-field")


def row(*children: w.Widget) -> w.HBox:
    return w.HBox(children).add_class("ck-row")


def reveal(widget: w.Widget | Sequence[w.Widget], shown: bool) -> None:
    for each in widget if isinstance(widget, Sequence) else [widget]:
        each.layout.display = None if shown else "none"


def notebook_variables() -> dict[str, Any]:
    """The notebook's variables, or none outside a notebook."""
    from IPython import get_ipython

    shell = get_ipython()
    return dict(shell.user_ns) if shell else {}
