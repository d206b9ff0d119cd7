"""Annotated grids as SVG. They are drawn in milliseconds, follow the theme, and show on GitHub."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import escape

from convkit.ir.graph import Array

BLUE, ORANGE, VERMILION = "#2b87c8", "#e69f00", "#d55e00"
CELL = 36, 26
_GAP = 22
_LETTER = 6.9  # the width of one, at the size of a title
_MAX_ROWS = 9


@dataclass(frozen=True, repr=False)
class Drawing:
    """A piece of SVG with its size."""

    width: float = 0
    height: float = 0
    body: str = ""

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:g} {y:g})">{self.body}</g>'

    def svg(self, style: str = "") -> str:
        """The drawing in the colour of the text around it."""
        width, height = self.width + 12, self.height + 12
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
            f'viewBox="-6 -6 {width:g} {height:g}" font-family="system-ui, sans-serif" font-size="12" '
            f'fill="currentColor" style="{style}">{self.body}</svg>'
        )

    def _repr_svg_(self) -> str:
        return self.svg("color: #222; background: #fff")  # an image cannot see the page's theme

    def __repr__(self) -> str:
        return "<picture>"


def text(words: str, *, bold: bool = False, code: bool = False) -> Drawing:
    """Lines of text."""
    lines = words.splitlines()
    style = ' font-weight="600"' * bold + ' font-family="monospace"' * code
    body = "".join(
        f'<text y="{13 + 17 * n}" xml:space="preserve"{style}>{escape(line)}</text>' for n, line in enumerate(lines)
    )
    return Drawing(max(map(len, lines), default=0) * (7.6 if bold or code else _LETTER), 17 * len(lines), body)


def beside(*parts: Drawing, gap: float = _GAP) -> Drawing:
    lefts = [0, *itertools.accumulate(part.width + gap for part in parts)]
    body = "".join(part.at(left, 0) for part, left in zip(parts, lefts, strict=False))
    return Drawing(max(lefts[-1] - gap, 0), max((part.height for part in parts), default=0), body)


def above(*parts: Drawing, gap: float = 12) -> Drawing:
    tops = [0, *itertools.accumulate(part.height + gap for part in parts)]
    body = "".join(part.at(0, top) for part, top in zip(parts, tops, strict=False))
    return Drawing(max((part.width for part in parts), default=0), max(tops[-1] - gap, 0), body)


def number(value: Any) -> str:
    """A value in at most five characters."""
    if isinstance(value, (str, bool, np.bool_)):
        return value if isinstance(value, str) else "T" if value else "F"
    if not np.isfinite(value):
        return str(float(value))
    value = float(value)
    if value == 0 or 0.01 <= abs(value) < 1e4:
        return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 2) + 0.0:.3g}"
    return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def grid(
    data: Any,
    title: str = "",
    *,
    lit: Any = False,
    faint: Any = False,
    tone: str = ORANGE,
    key: str = "",
    room: int = 18,
) -> Drawing:
    """A tensor, with its last two axes as a table and the others as planes side by side.

    `lit` cells are filled and outlined, and `faint` ones dashed. With a `key`, each cell carries
    it and its flat position, so that a click can be told. A tensor that is wider than
    `room` cells is cut, and says so; planes with lit cells are shown first.
    """
    array = np.asarray(data)
    shape = (1, 1, *array.shape)[-max(array.ndim, 2) :]
    positions = np.arange(array.size).reshape(shape)
    values, on, off = (np.broadcast_to(each, array.shape).reshape(shape) for each in (array, lit, faint))
    planes = list(itertools.islice(np.ndindex(shape[:-2]), 4096))
    shown = sorted(sorted(planes, key=lambda plane: not on[plane].any())[: max(1, min(4, room // max(shape[-1], 1)))])
    drawn = []
    for plane in shown:
        cells = [
            _cell(row, column, values[place], on[place], off[place], tone, key and f"{key}:{positions[place]}")
            for row in range(min(shape[-2], _MAX_ROWS))
            for column in range(min(shape[-1], room))
            for place in [(*plane, row, column)]
        ]
        table = Drawing(min(shape[-1], room) * CELL[0], min(shape[-2], _MAX_ROWS) * CELL[1], "".join(cells))
        drawn.append(above(text(str(list(plane))), table, gap=1) if len(planes) > 1 else table)
    cut = len(shown) < len(planes) or shape[-2] > _MAX_ROWS or shape[-1] > room
    heading = title + " (in part)" * cut + " (empty)" * (not array.size)
    return above(*[text(heading, bold=True)] * bool(heading), beside(*drawn, gap=10), gap=4)


def _cell(row: int, column: int, value: Any, lit: bool, faint: bool, tone: str, key: str) -> str:
    (width, height), label = CELL, number(value)
    x, y = column * width, row * height
    look = f'fill="{tone}" fill-opacity=".35" stroke="{tone}" stroke-width="1.6"'
    look = look if lit else f'fill="#888" fill-opacity="{0 if faint else 0.1}" stroke="#888" stroke-opacity=".55"'
    look += ' stroke-dasharray="3 2"' * bool(faint)
    opening = f'<g data-cell="{escape(key)}" cursor="pointer">' if key else "<g>"
    return (
        f'{opening}<rect x="{x + 1}" y="{y + 1}" width="{width - 2}" height="{height - 2}" rx="2" {look}/>'
        f'<text x="{x + width / 2:g}" y="{y + 17}" text-anchor="middle" font-size="{11 if len(label) < 5 else 10}"'
        f' opacity="{0.55 if faint and not lit else 1}">{escape(label)}</text></g>'
    )


def one_hot(shape: Sequence[int], place: Sequence[int]) -> Array:
    """A mask with one cell lit."""
    mask = np.zeros(shape, bool)
    mask[tuple(place)] = True
    return mask
