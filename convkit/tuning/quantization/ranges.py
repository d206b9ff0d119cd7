"""The fixed ranges of the tensors between convolutions, from calibration examples."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convkit.ir.graph import Array, Graph, Node, Value
from convkit.mapping.draft import Draft
from convkit.mapping.source import Case
from convkit.tuning.quantization.folding import CLIPS, plain_pool
from convkit.tuning.quantization.spelling import FLOAT
from convkit.tuning.quantization.watching import computed, watch_nodes

BETWEEN = ("onnx.Add", "onnx.Concat", "onnx.MaxPool")
"""These stay in 8 bits between two convolutions."""
_SHIFT = 19  # a bin for each sign, exponent and first four bits of a float32
_BINS = (np.arange(1 << (32 - _SHIFT), dtype=np.uint32) << _SHIFT | 1 << (_SHIFT - 1)).view(np.float32)
_CLIPPING = 4.0  # later inputs reach further than those that were seen, so clipping counts this many times


_FOR_GAINS = 16  # examples
_EVENING, _FLOOR = 0.75, 0.25
"""A channel's gain is its peak, plus this share of the mean peak, to this power. The rest is left to the weights."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The 256 levels of a tensor, once its channels are divided by `gain`."""

    scale: float
    zero: int
    error: float
    """The mean square error that they cause."""
    energy: float
    """The mean square of the values."""
    gain: Array | None = None


class Histogram:
    """The values of a tensor. Its bins follow float32's own, so no range need be known at the start."""

    def __init__(self) -> None:
        self._counts, self._low, self._high = np.zeros(len(_BINS), np.int64), 0.0, 0.0
        self.is_finite = True

    def see(self, data: Array) -> None:
        flat = data.ravel()
        low, high = float(flat.min(initial=0)), float(flat.max(initial=0))
        self.is_finite &= math.isfinite(high - low)
        self._low, self._high = min(self._low, low), max(self._high, high)
        self._counts += np.bincount(flat.view(np.uint32) >> _SHIFT, minlength=len(_BINS))

    @cached_property
    def _seen(self) -> tuple[Array, Array]:
        """Values and their shares. 0 is left out, as every grid holds it."""
        used = np.flatnonzero(self._counts)
        used = used[np.abs(_BINS[used]) > 1e-30]
        return np.clip(_BINS[used].astype(np.float64), self._low, self._high), self._counts[used] / self._counts.sum()

    def grid(self, gain: Array | None) -> Grid:
        """The range that errs least, between clipping a few values and rounding all of them coarsely."""
        values, shares = self._seen
        ends = []
        for end, own in ((self._low, values < 0), (self._high, values > 0)):
            bounds = abs(end) * np.geomspace(1, 0.02, 64)
            ends.append((bounds, np.maximum(np.abs(values[own]) - bounds[:, None], 0) ** 2 @ shares[own]))
        (lows, below), (highs, above) = ends
        scales = (lows[:, None] + highs) / 255
        errors = _CLIPPING * (below[:, None] + above) + shares.sum() * scales**2 / 12
        best = np.unravel_index(errors.argmin(), errors.shape)
        scale = float(np.float32(scales[best])) or 1.0
        return Grid(scale, round(float(lows[best[0]]) / scale), float(errors[best]), float(shares @ values**2), gain)


class Ranges:
    """Channels can differ in size by a hundred times, and share one scale. So gains even them out.

    A gain costs nothing as the model runs: the weights before it are divided by it, and those after multiplied.
    """

    def __init__(self, draft: Draft, joined: Collection[str], shared: Collection[Node]) -> None:
        """`joined` names the layers that took in others, and `shared` the nodes whose weights others read too."""
        self._draft, self._shared = draft, shared
        ends = (m.nodes[-1] for m in draft.mappings if m.node.name in joined)
        self.clipped = {node.args[0]: node.outputs[0] for node in ends if node.op in CLIPS}
        """For the result of a convolution or a sum, that of the ReLU in its layer."""
        nodes = (node for m in draft.mappings for node in plain_pool(m, draft) or computed(m.nodes))
        self._nodes = [node for node in nodes if node.outputs[0].dtype == FLOAT]
        self._grids: dict[Value, Grid] = {}

    def of(self, value: Value) -> Grid | None:
        """None if it was not seen, or held only zeros or more than numbers."""
        return self._grids.get(self.clipped.get(value, value))

    def measure(self, source: Graph, opset: int, cases: Sequence[Case]) -> None:
        def seen(some: Sequence[Case]) -> Iterator[tuple[Value, Array]]:
            for _, node, values in watch_nodes(source, self._draft, opset, shown, some):
                yield from ((value, values[value]) for value in shown[node.outputs[0]] if value in values)

        wanted = {v for n in self._nodes if n.op in ("onnx.Conv", *BETWEEN) for v in n.outputs[:1]}
        wanted = {self.clipped.get(v, v) for v in wanted} | {n.args[0] for n in self._nodes if n.op == "onnx.Conv"}
        shown: dict[Value, list[Value]] = {}
        for node in self._nodes:
            if own := [value for value in (*node.args[:1], node.outputs[0]) if value in wanted]:
                shown[node.outputs[0]], wanted = own, wanted - set(own)
        peaks: dict[Value, Array] = {}
        for value, data in seen(cases[:: math.ceil(len(cases) / _FOR_GAINS)]):
            if data.ndim > 2 and data.size:
                peak = np.abs(data).max((0, *range(2, data.ndim)), keepdims=True)
                peaks[value] = np.maximum(peak, peaks.get(value, peak))
        gains, histograms = self._gains(peaks), defaultdict[Value, Histogram](Histogram)
        for value, data in seen(cases):
            histograms[value].see(data / gains[value] if value in gains else data)
        grids = {value: each.grid(gains.get(value)) for value, each in histograms.items() if each.is_finite}
        self._grids = {value: grid for value, grid in grids.items() if grid.energy}
        for node in self._nodes:
            if node.op in ("onnx.MaxPool", "onnx.Identity") and node.args[0] in self._grids:
                self._grids[node.outputs[0]] = self._grids[node.args[0]]

    def _gains(self, peaks: dict[Value, Array]) -> dict[Value, Array]:
        """Tensors that a sum, a pool or a ReLU joins have the same gains."""
        families: dict[Value, set[Value]] = {}
        made, read, barred = set[Value](), set[Value](), set[Value]()
        for node in self._nodes:
            members = {*node.inputs, node.outputs[0]}
            if node.op == "onnx.Conv":
                made.add(node.outputs[0])
                families[node.outputs[0]] = {node.outputs[0]}
                read.add(node.args[0])
                barred |= members if node in self._shared else set()
            elif node.op in ("onnx.Add", "onnx.MaxPool", "onnx.Identity", *CLIPS):
                family = members.union(*(families.get(value, ()) for value in members))
                families |= dict.fromkeys(family, family)
            if node.op in ("onnx.Clip", "onnx.Concat"):
                barred |= members
        gains: dict[Value, Array] = {}
        for family in {id(family): family for family in families.values()}.values():
            found = [peaks[value] for value in family if value in peaks]
            if family & made and family & read and not family & barred and len({x.shape for x in found}) == 1:
                peak = np.max(found, 0)
                if 0 < peak.mean() < math.inf:
                    gains |= dict.fromkeys(family, ((peak / peak.mean() + _FLOOR) ** _EVENING).astype(FLOAT))
        return gains
