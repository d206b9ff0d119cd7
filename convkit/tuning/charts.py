"""The figure of a benchmark."""

from __future__ import annotations

import itertools

from matplotlib.figure import Figure

from convkit.report import figures
from convkit.tuning.text import short
from convkit.tuning.timing import Timing

_COLOURS = (figures.GREY, figures.BLUE, figures.ORANGE, figures.VERMILION, "#009e73", "#cc79a7")
_MARKERS = "os^Dv*"


def benchmark_figure(timings: list[Timing], sizes: dict[str, int]) -> Figure:
    """One plot of latency for each batch size, or one over the batch sizes if there is no length."""
    by_length = any(timing.length for timing in timings)
    batches = list(dict.fromkeys(timing.batch for timing in timings)) if by_length else [None]
    figure = figures.new_figure(min(12, 3.3 * (len(batches) + 1)), 3.2)
    *plots, bars = figure.subplots(1, len(batches) + 1)
    styles = dict(zip(sizes, itertools.cycle(zip(_COLOURS, _MARKERS, strict=True)), strict=False))
    for axes, batch in zip(plots, batches, strict=True):
        for variant, (colour, marker) in styles.items():
            own = (t for t in timings if t.variant == variant and (not by_length or t.batch == batch))
            xs, ys, low, high = zip(
                *sorted((t.length or t.batch or 1, t.milliseconds, t.fastest, t.slowest) for t in own), strict=True
            )
            axes.plot(xs, ys, color=colour, marker=marker, markersize=4, linewidth=1.2, label=variant)
            axes.fill_between(xs, low, high, color=colour, alpha=0.12, linewidth=0)
        axes.set_xticks(xs)
        axes.set_ylim(bottom=0)
        figures.label(axes, f"Latency, batch {batch}" if batch else "Latency", "length" if by_length else "batch", "ms")
    for text in plots[0].legend(frameon=False, fontsize=8, labelcolor=figures.INK).get_texts():
        text.set_parse_math(False)
    megabytes = [size / 1e6 for size in sizes.values()]
    drawn = bars.barh(range(len(styles)), megabytes, color=[colour for colour, _ in styles.values()], height=0.6)
    bars.bar_label(drawn, fmt=short, fontsize=8, color=figures.INK, padding=2)
    bars.set_yticks(range(len(styles)), list(styles), parse_math=False)
    bars.invert_yaxis()
    bars.margins(x=0.15)
    figures.label(bars, "Size", "MB")
    return figure
