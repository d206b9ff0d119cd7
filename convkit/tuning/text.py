"""Tables and numbers as plain text."""

from __future__ import annotations

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def short(number: float) -> str:
    """Three digits or more, and never an exponent for a large number."""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
