"""What the panels share: the frame, the style, and a few controls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import resources
from typing import Any

import anywidget
import ipywidgets as w
from IPython.core.getipython import get_ipython
from markupsafe import Markup

import convkit as ck
from convkit.report import markup
from convkit.widgets.state import MODEL, State


@cache
def asset(name: str) -> str:
    """A script or a stylesheet from this folder."""
    return resources.files("convkit.widgets").joinpath(name).read_text(encoding="utf-8")


class Style(anywidget.AnyWidget):
    """Draws nothing; it brings the stylesheet into the page, and keeps the notebook's shortcuts out of the panels."""

    _esm = asset("keyboard.js")
    _css = markup.stylesheet() + asset("panels.css")


class Panel(w.VBox):
    """A titled box that follows a `State`."""

    def __init__(self, subject: Any, title: str, css: str) -> None:
        super().__init__()
        self.state = State.of(subject)
        self.syncing = False
        self.awake = True
        """False while the panel is behind another tab, where it puts costly work off."""
        self._alone = not isinstance(subject, State)
        self._heading = [
            Style(),
            *([html(markup.tag("div", title, css="ck-title")).add_class("ck-head")] if title else []),
        ]
        for name in ("ck", "ck-panel", css):
            self.add_class(name)

    def fill(self, *children: w.Widget) -> None:
        self.children = [*self._heading, *children]

    def wake(self) -> None:
        """Catch up, now that `awake` may have changed."""

    def activity(self) -> list[w.Widget]:
        """Progress and errors, for a panel that shares its state with no picker."""
        return [Progress(self.state), self.message(MODEL)] if self._alone else []

    def follow(self, refresh: Callable[[], None], *traits: str) -> None:
        """Call `refresh` now, and whenever one of the state's `traits` changes. Meanwhile `on_edit` is deaf."""

        def guarded(change: Any = None) -> None:
            with self.filling():
                refresh()

        self.state.observe(guarded, list(traits))
        guarded()

    @contextmanager
    def filling(self) -> Iterator[None]:
        """While the panel sets its own controls."""
        with self.state.lock:
            before, self.syncing = self.syncing, True
            try:
                yield
            finally:
                self.syncing = before

    def on_edit(self, action: Callable[[], object], *controls: w.Widget, trait: str = "value") -> None:
        """Call `action` when the user changes one of `controls`."""

        def react(change: Any) -> None:
            with self.state.lock:
                if not self.syncing:
                    action()

        for control in controls:
            control.observe(react, trait)

    def message(self, *places: str) -> w.HTML:
        """Where the outcome shows of the work that was asked for at one of `places`."""
        box = html().add_class("ck-message")

        def refresh() -> None:
            tone, text = self.state.outcome
            box.value = str(markup.banner(tone, text)) if text and self.state.place in places else ""

        self.follow(refresh, "outcome", "place")
        return box

    def __repr__(self) -> str:
        conversion = self.state.conversion
        return f"{type(self).__name__}({conversion.title if conversion else ''})"


class Progress(w.HBox):
    """A bar with a Cancel button, while work runs."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.bar, self.label, self.cancel_button = w.FloatProgress(max=1), w.Label(), button("Cancel", state.cancel)
        super().__init__([self.label, self.bar, self.cancel_button])
        self.add_class("ck-progress")
        state.observe(self._refresh, ["busy", "progress"])
        self._refresh()

    def _refresh(self, change: Any = None) -> None:
        label, done, total = self.state.progress
        self.bar.value = done / total if total else 1
        mark(self.bar, "ck-unknown", not total)
        self.label.value = f"{label}: {done} of {total}" if total else f"{label}…"
        reveal(self, self.state.busy)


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
    control.description = title  # hidden from sight; it names the control for a screen reader
    layout = {"width": width} if width else {"flex": "1 1 170px"}
    return w.VBox([w.Label(title).add_class("ck-label"), control], layout=layout).add_class("ck-field")


def inline(title: str, control: w.Widget, width: str = "") -> w.VBox:
    """A control beside its label."""
    return field(title, control, width).add_class("ck-inline")


def close(widget: w.Widget) -> None:
    """Free a widget with all its parts, which ipywidgets would keep."""
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if part is not None:
            close(part)
    widget.close()


def row(*children: w.Widget) -> w.HBox:
    return w.HBox(children).add_class("ck-row")


def reveal(widget: w.Widget | Sequence[w.Widget], shown: bool) -> None:
    for each in widget if isinstance(widget, Sequence) else [widget]:
        each.layout.display = None if shown else "none"


def is_shown(widget: w.Widget) -> bool:
    return bool(widget.layout.display != "none")


def mark(widget: w.Widget, css: str, on: bool) -> None:
    (widget.add_class if on else widget.remove_class)(css)


def offer(control: w.Widget, options: Sequence[tuple[str, Any]], value: Any) -> None:
    """Give a list its options, and choose `value`, or nothing if it is not among them."""
    with control.hold_sync():
        if tuple(options) != tuple(control.options):
            control.options = tuple(options)
        control.index = next((index for index, (_, each) in enumerate(options) if each == value), None)


def evaluate(expression: str, title: str) -> Any:
    """What the user typed under `title`, run among their notebook's variables as a cell would run it."""
    if not expression.strip():
        return None
    try:
        return eval(expression.strip(), notebook_variables())
    except Exception as error:
        raise ck.ConvkitError(f"“{title}” cannot be evaluated: {type(error).__name__}: {error}") from error


def notebook_variables() -> dict[str, Any]:
    """The notebook's variables, or none outside a notebook."""
    shell = get_ipython()
    return dict(shell.user_ns) if shell else {}
