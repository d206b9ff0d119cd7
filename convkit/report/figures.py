"""What all figures share. None touches pyplot, so none is kept alive or needs a display."""

from __future__ import annotations

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

INK = "#232323"
"""Text and axes. In SVG it becomes the page's text colour, so that one figure suits both themes."""
BLUE, ORANGE, VERMILION, GREY = "#2b87c8", "#e69f00", "#d55e00", "#8a8a8a"
DIVERGING = LinearSegmentedColormap.from_list("convkit", ["#0b5394", "#7db8e0", "#f4f4f4", "#f0b260", "#b34700"])


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook although pyplot never saw it."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()


def new_figure(width: float, height: float, *, layout: Any = "constrained") -> Figure:
    return NotebookFigure(figsize=(width, height), dpi=100, layout=layout, facecolor="white")


def label(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    """Title and style one plot. Names are the user's, so `$` in them is no formula."""
    axes.set_title(title, loc="left", fontsize=10, color=INK, parse_math=False)
    axes.set_xlabel(x, fontsize=9, color=INK, parse_math=False)
    axes.set_ylabel(y, fontsize=9, color=INK, parse_math=False)
    axes.set_facecolor("none")
    axes.tick_params(which="both", labelsize=8, colors=INK, width=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set(color=INK, linewidth=0.6)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set(fontsize=8, color=INK)


def say(axes: Axes, text: str) -> None:
    """A sentence in place of a plot."""
    axes.set_axis_off()
    plain = text.replace("$", r"\$")  # wrapping ignores parse_math=False
    axes.text(0.5, 0.5, plain, ha="center", va="center", fontsize=9, color=INK, wrap=True, parse_math=True)


def svg(figure: Figure) -> str:
    """The figure as inline SVG on no background."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", facecolor="none", edgecolor="none", dpi=144, metadata=metadata)
    text = buffer.getvalue()
    start, end = text.index("<defs>"), text.index("</defs>") + len("</defs>")  # a style that would apply page-wide
    return (text[text.index("<svg") : start] + text[end:]).replace(INK, "currentColor")
