"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from convkit.ir.graph import Value
from convkit.routes.onnx_mnn.builder import Builder


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis. Every field is a size, fixed or computed at run time."""

    kernel: Any
    stride: int
    dilation: int
    before: Any
    after: Any

    def reach(self, g: Builder) -> Any:
        """How many positions the window spans."""
        return g.add(g.mul(g.sub(self.kernel, 1), self.dilation), 1)

    def count(self, g: Builder, size: Any, ceil: bool = False) -> Any:
        """How many windows fit. With `ceil` the last may overhang, but must start before the trailing pad."""
        room = g.sub(g.add(size, self.before, self.after), self.reach(g))
        if not ceil:
            return g.add(g.div(room, self.stride), 1)
        return g.minimum(g.add(g.ceil_div(room, self.stride), 1), g.ceil_div(g.add(size, self.before), self.stride))

    def taps(self, g: Builder, count: Any) -> Value:
        """The positions that each window reads in the padded axis, as [count, kernel]."""
        starts = g.unsqueeze(g.mul(g.arange(count), self.stride), 1)
        return g.add(starts, g.mul(g.arange(self.kernel), self.dilation))

    def dim(self, g: Builder, dim: Any) -> Any:
        """`count` as an entry of `Value.dims`. It emits no node."""
        numbers = all(isinstance(item, int) for item in (dim, self.kernel, self.before, self.after))
        return self.count(g, dim) if numbers else None


def slides(
    g: Builder,
    x: Value,
    kernel: Sequence[Any],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str = "NOTSET",
) -> list[Slide]:
    """One slide for each spatial axis, with `auto_pad` turned into amounts."""
    rank, found = len(kernel), []
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank
    for axis, size in enumerate(kernel):
        stride, dilation = (given[axis] if given else 1 for given in (strides, dilations))
        slide = Slide(size, stride, dilation, pads[axis], pads[rank + axis])
        if auto_pad.startswith("SAME"):
            length = g.size(x, 2 + axis) if stride > 1 else 1
            covered = g.add(g.mul(g.sub(g.ceil_div(length, stride), 1), stride), slide.reach(g))
            before, after = halves(g, g.maximum(0, g.sub(covered, length)), auto_pad == "SAME_UPPER")
            slide = replace(slide, before=before, after=after)
        found.append(slide)
    return found


def halves(g: Builder, total: Any, more_after: bool) -> tuple[Any, Any]:
    """An amount of padding, split between the two ends."""
    small = g.div(total, 2)
    return (small, g.sub(total, small)) if more_after else (g.sub(total, small), small)
