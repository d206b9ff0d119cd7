"""HTML in which text stays text: whatever is not `Markup` is escaped."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources
from typing import Any

from markupsafe import Markup

_SYMBOLS = {"good": "✓", "bad": "✗", "warn": "!", "plain": "•"}
TONES = {"mapped": "good", "custom": "good", "decomposed": "good", "ok": "good", "not compared": "warn"}
"""The tone of each status that is not bad."""


@cache
def stylesheet() -> str:
    return resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")


def tag(name: str, *children: object, css: str = "") -> Markup:
    """An element. Children that are empty or None are left out."""
    opening = Markup('<{} class="{}">').format(name, css) if css else Markup("<{}>").format(name)
    return opening + join(children) + Markup("</{}>").format(name)


def join(children: Iterable[Any], separator: str = "") -> Markup:
    return Markup(separator).join(child for child in children if child is not None and child != "")


def code(text: object) -> Markup:
    return tag("code", text) if text else Markup()


def muted(text: object) -> Markup:
    return tag("span", text, css="ck-muted") if text else Markup()


def ticked(text: str) -> Markup:
    """A docstring's text on one line, with what stands in backticks as code."""
    return join(code(part) if index % 2 else part for index, part in enumerate(" ".join(text.split()).split("`")))


def badge(status: str, tone: str = "") -> Markup:
    """A status with a symbol, so that colour is never the only sign."""
    tone = tone or TONES.get(status, "bad")
    return tag("span", f"{_SYMBOLS[tone]} {status}", css=f"ck-badge ck-{tone}")


def banner(tone: str, *children: object) -> Markup:
    return tag("div", tag("b", _SYMBOLS[tone], css="ck-sign"), tag("div", *children), css=f"ck-banner ck-{tone}")


def notes(texts: Iterable[str]) -> Markup:
    return join(banner("warn", text) for text in texts)


def empty(text: str) -> Markup:
    """What a panel shows while it has nothing, saying what to do."""
    return tag("div", text, css="ck-empty")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", text) for text in heads)))
    return tag("table", head, tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows)))


def details(summary: object, *children: object) -> Markup:
    return tag("details", tag("summary", summary), *children)


def styled(*children: object) -> str:
    """A fragment that brings its own style, for a notebook's output."""
    return str(tag("div", tag("style", Markup(stylesheet())), *children, css="ck"))


class Displayed(ABC):
    """A result that shows as HTML in a notebook."""

    @abstractmethod
    def html(self) -> Markup:
        """A fragment, without its style."""

    def _repr_html_(self) -> str:
        return styled(self.html())
