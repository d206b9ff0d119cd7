"""Why a model gave no result; for a failed capture, the guilty line and the modules that capture."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from convkit.report.code import source_context
from convkit.report.markup import badge, code, join, tag
from convkit.widgets.panel import Panel, html

_BADGES = {True: ("captures", "good"), False: ("does not capture", "bad"), None: ("not tried", "plain")}


class FailureView(Panel):
    """Follows `state.failure`."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "", "ck-failure")
        self.content = html()
        self.fill(self.content)
        self.follow(self._refresh, "failure")

    def _refresh(self) -> None:
        if (failure := self.state.failure) is None:
            self.content.value = ""
            return
        parts = dict(failure.parts)
        told = [line for line in failure.message.splitlines() if not (parts and "submodules that" in line)]
        why = [tag("h4", "What went wrong"), tag("div", "\n".join(told), css="ck-told")]
        if failure.origin is not None and failure.origin.file:
            why += [tag("h4", "The guilty line"), source_context(failure.origin)]
        modules = tag("div", tag("h4", "Each module alone"), _tree(parts, "")) if parts else ""
        self.content.value = str(tag("div", tag("div", *why), modules, css="ck-columns"))


def _tree(parts: dict[str, bool | None], parent: str) -> Markup:
    """The modules below `parent`. A container, which is never called itself, has no badge."""
    names = dict.fromkeys(path.removeprefix(parent).partition(".")[0] for path in parts if path.startswith(parent))
    items = (
        tag("li", code(name), " ", badge(*_BADGES[parts[path]]) if path in parts else "", _tree(parts, f"{path}."))
        for name in names
        for path in [parent + name]
    )
    return tag("ul", join(items), css="ck-tree") if names else Markup()
