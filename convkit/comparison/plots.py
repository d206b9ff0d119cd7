"""The parity figures: error by layer, and one tensor in detail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from convkit.comparison.difference import Check, flatten
from convkit.comparison.evidence import Evidence, Layer, Output
from convkit.ir.graph import Array
from convkit.report.figures import BLUE, DIVERGING, GREY, INK, ORANGE, VERMILION, label, new_figure, say
from convkit.system.errors import ConvkitError

_FLOOR = 1e-6  # of the tolerance; a log scale has no place for an exact match
_POINTS = 3000
_HEAT_CELLS = 256
_VECTOR_LIMIT = 400  # layers; more markers than this are drawn as an image


@dataclass(frozen=True)
class Pair:
    """A tensor on both sides, as float64, with its tolerance."""

    title: str
    reference: Array
    converted: Array
    rtol: float
    atol: float

    @classmethod
    def of(cls, subject: Layer | Output) -> Pair:
        """Compute the tensors. A culprit is shown on its own error, any other layer within the model."""
        if isinstance(subject, Output):
            check, tensors, title = subject.error, subject.tensors(), f"output {subject.name!r}"
        else:
            isolated = subject.isolated.failed or not subject.accumulated.compared
            check = subject.isolated if isolated else subject.accumulated
            tensors = subject.tensors(isolated=isolated)
            title = f"{subject.name} ({'isolated' if isolated else 'accumulated'})"
        reference, converted = (np.atleast_1d(np.real(flatten(side))).astype(np.float64) for side in tensors)
        if reference.shape != converted.shape or not reference.size:
            raise ConvkitError(f"{title} cannot be plotted: {check!r}" if reference.size else f"{title} is empty.")
        return cls(f"{title}, {check.case}", reference, converted, *check.tolerance.resolve(check.difference))

    @property
    def difference(self) -> Array:
        """Converted minus reference; zero where both hold the same NaN or infinity."""
        same = (self.converted == self.reference) | (np.isnan(self.converted) & np.isnan(self.reference))
        with np.errstate(invalid="ignore"):
            return np.where(same, 0, self.converted - self.reference)

    @property
    def ratio(self) -> Array:
        """Each element's error over its tolerance."""
        error = np.abs(self.difference)
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = error / (self.atol + self.rtol * np.abs(self.reference))
        return np.where(error == 0, 0, np.nan_to_num(ratio, nan=np.inf, posinf=np.inf))

    def worst(self, count: int) -> list[tuple[tuple[int, ...], float, float]]:
        """The position and both values of the elements that are furthest past their tolerance."""
        ratio = self.ratio.ravel()
        top = np.argpartition(-ratio, min(count, ratio.size) - 1)[:count]
        places = [tuple(map(int, np.unravel_index(i, self.reference.shape))) for i in top[np.argsort(-ratio[top])]]
        return [(place, float(self.reference[place]), float(self.converted[place])) for place in places]


def choose(parity: Evidence, tensor: Layer | Output | str | None) -> Layer | Output:
    """The tensor of that name; by default the first culprit, else the worst output."""
    if isinstance(tensor, (Layer, Output)):
        return tensor
    if tensor is None:
        return parity.culprits[0] if parity.culprits else max(parity.outputs, key=lambda output: output.error.ratio)
    candidates: list[Layer | Output] = [*parity.outputs, *parity.layers]
    for candidate in candidates:
        if candidate.name == tensor:
            return candidate
    raise ConvkitError(f"There is no output or layer named {tensor!r}.")


def overview(parity: Evidence, tensor: Layer | Output | str | None = None) -> Figure:
    """What `Parity.plot` returns."""
    subject = choose(parity, tensor)
    figure = new_figure(10.5, 5.6)
    grid = figure.add_gridspec(2, 3)
    draw_layers(figure.add_subplot(grid[0, :]), parity)
    try:
        pair = Pair.of(subject)
    except ConvkitError as error:
        say(figure.add_subplot(grid[1, :]), str(error))
    else:
        draw_tensor([figure.add_subplot(grid[1, column]) for column in range(3)], pair)
    return figure


def draw_layers(axes: Axes, parity: Evidence) -> None:
    """Errors as multiples of the tolerance, since each element of each layer has a tolerance of its own."""
    if not parity.layers:
        say(axes, "Only the outputs were compared. Verify with layers=True for the error of each layer.")
        return
    own, total = (_ratios([getattr(x, which) for x in parity.layers]) for which in ("isolated", "accumulated"))
    both = np.concatenate([own, total, [3.0]])
    ceiling = 10 * both[np.isfinite(both)].max()
    own, total = np.clip(own, _FLOOR, ceiling), np.clip(total, _FLOOR, ceiling)
    position, many = np.arange(len(own)), len(own) > _VECTOR_LIMIT
    known, culprit = ~np.isnan(total), own > 1
    axes.plot(position[known], total[known], color=ORANGE, linewidth=1.3, label="accumulated")
    size = 2 if many else 3.5
    axes.plot(position[~culprit], own[~culprit], "o", color=BLUE, markersize=size, label="isolated", rasterized=many)
    if culprit.any():
        axes.plot(position[culprit], own[culprit], "X", color=VERMILION, markersize=8, label="culprit")
    if (skipped := np.isnan(own) & ~known).any():
        axes.plot(position[skipped], np.full(skipped.sum(), _FLOOR / 2), "|", color=GREY, label="not compared")
    axes.axhline(1, color=INK, linestyle="--", linewidth=0.9, label="tolerance")
    axes.set_yscale("log")
    axes.set(ylim=(_FLOOR / 4, ceiling * 2), xlim=(-0.5 - len(own) / 100, len(own) * 1.01 - 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_minor_locator(NullLocator())
    label(axes, "Error by layer", "layer, in execution order (exact matches lie on the floor)", "error ÷ tolerance")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=5, frameon=False, fontsize=8, labelcolor=INK)


def _ratios(checks: Sequence[Check]) -> Array:
    return np.array([check.ratio for check in checks])


def draw_tensor(axes: Sequence[Axes], pair: Pair) -> None:
    """Reference against converted, the histogram of the error, and a heat map of it."""
    ratio, difference = pair.ratio, pair.difference
    _draw_scatter(axes[0], pair, ratio.ravel())
    _draw_histogram(axes[1], difference)
    _draw_heat_map(axes[2], difference)


def _draw_scatter(axes: Axes, pair: Pair, ratio: Array) -> None:
    reference, converted = pair.reference.ravel(), pair.converted.ravel()
    drawable = (np.abs(reference) < 1e30) & (np.abs(converted) < 1e30)  # masks would flatten the rest
    for chosen, colour, marker, name in ((ratio <= 1, BLUE, "o", "within"), (ratio > 1, VERMILION, "x", "past")):
        shown = np.flatnonzero(chosen & drawable)
        shown = shown[:: shown.size // _POINTS + 1]
        if chosen.any():
            text = f"{chosen.sum():,} {name} tolerance"
            axes.plot(reference[shown], converted[shown], marker, color=colour, ms=3, label=text, rasterized=True)
    start = float(reference[drawable].min()) if drawable.any() else 0
    axes.axline((start, start), slope=1, color=GREY, linewidth=0.7, zorder=0)
    label(axes, pair.title if len(pair.title) < 46 else f"{pair.title[:44]}…", "reference", "converted")
    axes.legend(loc="upper left", frameon=False, fontsize=8, labelcolor=INK, handletextpad=0)


def _draw_histogram(axes: Axes, difference: Array) -> None:
    errors = np.abs(difference[np.isfinite(difference) & (difference != 0)])
    if not errors.size:
        say(axes, "Every finite element is exactly equal.")
        return
    axes.hist(errors, np.geomspace(errors.min() / 2, errors.max() * 2, 33).tolist(), color=BLUE, histtype="stepfilled")
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    label(axes, f"Error histogram ({(difference == 0).mean():.0%} are exact)", "|converted − reference|", "elements")


def _draw_heat_map(axes: Axes, difference: Array) -> None:
    grid = difference.reshape(-1, difference.shape[-1])
    rows, columns = grid.shape
    finite = np.abs(grid[np.isfinite(grid)])
    limit = float(finite.max(initial=0)) or 1.0
    grid = np.nan_to_num(grid, nan=limit, posinf=limit, neginf=-limit)
    for axis in (0, 1):  # a cell keeps the largest error of the elements that it covers
        starts = np.arange(0, grid.shape[axis], -(-grid.shape[axis] // _HEAT_CELLS))
        high, low = np.maximum.reduceat(grid, starts, axis), np.minimum.reduceat(grid, starts, axis)
        grid = np.where(high >= -low, high, low)
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(grid, DIVERGING, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest", extent=extent)
    for ruler in (axes.xaxis, axes.yaxis):
        ruler.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    label(axes, f"Difference, {list(difference.shape)}", "last axis", "other axes, flattened")
    bar = axes.figure.colorbar(image, ax=axes)
    bar.outline.set_visible(False)
    label(bar.ax, "")
