"""Borders around a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.rules import rule

_X = tensor(2, 3, 4)


@rule(
    "aten.pad.default",
    examples=[
        call(_X, [1, 2]),
        call(_X, [1, 2], "reflect"),
        call(_X, [2, 1], "circular"),
        call(_X, [-1, 2], "replicate"),
    ],
)
def pad(g: OnnxBuilder, x: Value, widths: Sequence[Int], mode: str = "constant", fill: Any = None) -> Value:
    """Add a border, or crop with a negative width.

    torch lists (before, after) pairs from the last axis backwards. ONNX lists every "before" from
    the first axis on, and then every "after". It wraps around only from opset 19, and crops before
    it reflects, where torch reflects first; such borders are gathered by position.
    """
    unpadded: list[Int] = [0] * (x.rank - len(widths) // 2)
    pads = [*unpadded, *widths[-2::-2], *unpadded, *widths[::-2]]
    if all(width == 0 for width in widths):
        return x
    if mode == "constant":
        return g.Pad(x, g.ints(pads), g.cast(fill, x.dtype) if fill else None)
    if all(isinstance(width, int) and width >= 0 for width in widths) and (mode != "circular" or g.opset >= 19):
        return g.Pad(x, g.ints(pads), mode={"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode])
    for axis, (before, after) in enumerate(zip(pads[: x.rank], pads[x.rank :], strict=True)):
        if before != 0 or after != 0:
            x = g.Gather(x, _sources(g, g.size(x, axis), before, after, mode), axis=axis)
    return x


def _sources(g: OnnxBuilder, length: Int, before: Int, after: Int, mode: str) -> Value:
    """For each position of the padded axis, the position that it copies."""
    places, last = g.arange(g.add(length, after), g.sub(0, before)), g.sub(length, 1)
    if mode == "replicate":
        return g.least(g.most(places, 0), last)
    if mode == "reflect":
        return g.Sub(last, g.Abs(g.Sub(last, g.Abs(places))))
    start = g.cast(g.most(g.sub(0, before), 0), np.int64)
    return g.Add(g.Mod(g.Sub(places, start), g.sub(g.add(length, g.least(after, 0)), start)), start)


@rule("aten.constant_pad_nd.default", examples=[call(_X, [1, -1, 0, 2], 0.5)])
def constant_pad(g: OnnxBuilder, x: Value, widths: Sequence[Int], fill: Any = 0) -> Value:
    """Add a border of one value."""
    return pad(g, x, widths, "constant", fill)


@rule(*(f"aten.reflection_pad{count}d.default" for count in (1, 2, 3)), examples=[call(_X, [2, 1])])
def reflection_pad(g: OnnxBuilder, x: Value, widths: Sequence[Int]) -> Value:
    """Add a border that mirrors the inside, without repeating the edge."""
    return pad(g, x, widths, "reflect")


@rule(*(f"aten.replication_pad{count}d.default" for count in (1, 2, 3)), examples=[call(_X, [2, 1])])
def replication_pad(g: OnnxBuilder, x: Value, widths: Sequence[Int]) -> Value:
    """Add a border that repeats the edge."""
    return pad(g, x, widths, "replicate")
