"""Annotated grids as SVG. They are drawn in milliseconds, follow the theme, and show on GitHub."""

from __future__ import annotations

import itertools
import math
import operator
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
_GROWN = 16  # lit rows, columns or planes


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
    focus: Any = None,
    tone: str = ORANGE,
    key: str = "",
    first: int = 0,
    room: int = 18,
    grow: bool = False,
) -> Drawing:
    """A tensor, with its last two axes as a table and the others as planes side by side.

    `lit` cells are filled and outlined, and `faint` ones dashed. With a `key`, each cell carries it
    and its flat position, counted from `first`, so that a click can be told. A tensor that is wider
    than `room` cells is cut to the part around its lit cells, and that part's rows and columns are
    numbered. With `grow`, lit cells may take more room than that. `focus` takes their place in this.
    """
    array = np.asarray(data)
    shape = (1, 1, *array.shape)[-max(array.ndim, 2) :]
    flat = (math.prod(shape[:-2]), *shape[-2:])
    values, on, off = (np.broadcast_to(each, array.shape).reshape(flat) for each in (array, lit, faint))
    abreast = max(1, min(4, room // max(flat[2], 1)))
    wanted = on if focus is None else np.broadcast_to(focus, array.shape).reshape(flat)
    planes = _around(wanted.any((1, 2)), abreast, _GROWN if grow else 0)
    rows = _around(wanted[planes].any((0, 2)), _MAX_ROWS, _GROWN if grow else 0)
    columns = _around(wanted[planes].any((0, 1)), room, _GROWN if grow else 0)
    drawn = []
    for plane in planes:
        index = [int(i) for i in np.unravel_index(plane, shape[:-2])] if array.ndim > 2 else []
        cells = []
        for (y, row), (x, column) in itertools.product(enumerate(rows), enumerate(columns)):
            place, position = (plane, row, column), first + (plane * flat[1] + row) * flat[2] + column
            name = [*index, row, column][len(shape) - array.ndim :]
            cells.append(_cell(y, x, values[place], on[place], off[place], tone, key and f"{key}:{position}", name))
        table = Drawing(len(columns) * CELL[0], len(rows) * CELL[1], "".join(cells))
        table = _numbered(table, rows if len(rows) < flat[1] else [], columns if len(columns) < flat[2] else [])
        drawn.append(above(text(str(index)), table, gap=1) if flat[0] > 1 else table)
    remarks = [title]
    if not array.size:
        remarks.append("(empty)")
    elif (len(planes), len(rows), len(columns)) != flat:
        remarks.append("(in part)")
    lines = [beside(*drawn[start : start + abreast], gap=10) for start in range(0, len(drawn), abreast)]
    heading = " ".join(remarks).strip()
    return above(*([text(heading, bold=True)] if heading else []), *lines, gap=4)


def _around(lit: Any, room: int, most: int) -> list[int]:
    """Which places of an axis to show: the lit ones, up to `room` or `most`, and then those nearest to them."""
    wanted = np.flatnonzero(lit)[: max(room, most)]
    if len(lit) <= room or not wanted.size or wanted[-1] < room:
        return list(range(min(len(lit), room)))
    near = (int(place) + side * step for step in range(room) for place in wanted for side in (-1, 1))
    return sorted([*dict.fromkeys(place for place in near if 0 <= place < len(lit))][: max(room, wanted.size)])


def _numbered(table: Drawing, rows: Sequence[int], columns: Sequence[int]) -> Drawing:
    left, top = 7 * len(str(rows[-1])) + 4 if rows else 0, 13 if columns else 0
    marks = [(left - 3, top + n * CELL[1] + 17, "end", row) for n, row in enumerate(rows)]
    marks += [(left + n * CELL[0] + CELL[0] // 2, 10, "middle", column) for n, column in enumerate(columns)]
    body = "".join(
        f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="10" opacity=".65">{label}</text>'
        for x, y, anchor, label in marks
    )
    return Drawing(table.width + left, table.height + top, body + table.at(left, top)) if marks else table


def _cell(row: int, column: int, value: Any, lit: bool, faint: bool, tone: str, key: str, name: list[int]) -> str:
    (width, height), label = CELL, number(value)
    x, y = column * width, row * height
    look = f'fill="{tone}" fill-opacity=".35" stroke="{tone}" stroke-width="1.6"'
    look = look if lit else f'fill="#888" fill-opacity="{0 if faint else 0.1}" stroke="#888" stroke-opacity=".55"'
    look += ' stroke-dasharray="3 2"' if faint else ""
    opening = f'<g data-cell="{escape(key)}" cursor="pointer">' if key else "<g>"
    return (
        f'{opening}<rect x="{x + 1}" y="{y + 1}" width="{width - 2}" height="{height - 2}" rx="2" {look}/>'
        f'<text x="{x + width / 2:g}" y="{y + 17}" text-anchor="middle" font-size="{11 if len(label) < 5 else 10}"'
        f' opacity="{0.55 if faint and not lit else 1}">{escape(label)}</text>'
        f"<title>{name} = {escape(str(value))}</title></g>"
    )


def place_in(shape: Sequence[int], at: Sequence[int]) -> list[int]:
    """`at`, which may count from the end, counted from the start."""
    if len(at) != len(shape) or not all(-size <= index < size for index, size in zip(at, shape, strict=True)):
        raise IndexError(f"{list(at)} is no place in a tensor of shape {list(shape)}")
    return [operator.index(index) % size for index, size in zip(at, shape, strict=True)]


def one_hot(shape: Sequence[int], place: Sequence[int]) -> Array:
    """A mask with one cell lit."""
    mask = np.zeros(shape, bool)
    mask[tuple(place)] = True
    return mask
