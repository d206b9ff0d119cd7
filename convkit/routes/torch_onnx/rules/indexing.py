"""Reading and writing parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.core.errors import Unsupported
from convkit.core.examples import call, indices, tensor
from convkit.core.graph import Value
from convkit.formats.onnx.builder import END, Int, OnnxBuilder
from convkit.routes.torch_onnx.registry import rule

_X = tensor(4, 3, 5)


@rule("aten.slice.Tensor", examples=[call(_X, 2, 1, -1), call(_X, 0, None, None, 2)])
def slice_(
    g: OnnxBuilder, x: Value, axis: int = 0, start: Int | None = None, end: Int | None = None, step: Int = 1
) -> Value:
    """`x[start:end:step]`. Both sides count negative bounds from the end and clamp the rest."""
    return g.slice(x, axis, 0 if start is None else start, END if end is None else end, step)


@rule("aten.select.int", examples=[call(_X, 1, -1)])
def select(g: OnnxBuilder, x: Value, axis: int, index: Int) -> Value:
    """One position along an axis, which is dropped: a Gather with a 0-d index."""
    return g.Gather(x, index, axis=axis)


@rule("aten.embedding.default", examples=[call(tensor(6, 3), indices(2, 4, below=6), 0)])
def embedding(
    g: OnnxBuilder,
    table: Value,
    ids: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    """Look rows up in a table.

    The other arguments shape only the gradient: at `padding_idx` torch returns the stored row.
    """
    return g.Gather(table, ids)


@rule("aten.index_select.default", examples=[call(_X, 1, indices(4, below=3))])
def index_select(g: OnnxBuilder, x: Value, axis: int, index: Value) -> Value:
    """Whole slices along an axis, picked by a list. ONNX calls this Gather."""
    return g.Gather(x, g.reshape(index, [-1]) if index.rank != 1 else index, axis=axis) if x.rank else x


@rule("aten.gather.default", examples=[call(_X, 1, indices(4, 2, 5, below=3))])
def gather(g: OnnxBuilder, x: Value, axis: int, index: Value, *, sparse_grad: bool = False) -> Value:
    """One element for each entry of `index`. ONNX calls this GatherElements."""
    if not x.rank or not index.rank:
        return g.Gather(g.reshape(x, [-1]), index)
    return g.GatherElements(x, index, axis=axis)


@rule(
    "aten.index.Tensor",
    examples=[
        call(_X, [None, indices(2, below=3)]),
        call(_X, [indices(2, 1, below=4), None, indices(3, low=-5, below=5)]),
        call(_X, [None, tensor(3, 5, dtype="bool")]),
    ],
)
def index(g: OnnxBuilder, x: Value, selectors: Sequence[Value | None]) -> Value:
    """NumPy's advanced indexing.

    The index tensors broadcast together, and a mask stands for the positions where it is true.
    Their axes take the place of the indexed ones if those are neighbours, and else go first.
    """
    by_axis: dict[int, Value] = {}
    axis = 0
    for selector in selectors:
        if selector is not None and selector.dtype in (np.bool_, np.uint8):
            if not selector.rank:
                raise Unsupported("a 0-d mask as an index")
            found = g.NonZero(selector)
            by_axis |= {axis + row: g.Gather(found, row) for row in range(selector.rank)}
            axis += selector.rank
            continue
        if selector is not None:
            by_axis[axis] = g.cast(selector, np.int64)
        axis += 1
    axes, positions = list(by_axis), list(by_axis.values())
    if len(axes) == 1:
        return g.Gather(x, positions[0], axis=axes[0])
    together = positions[0]
    for other in positions[1:]:
        together = g.Add(together, other)  # only its shape is used
    stacked = g.concat([g.unsqueeze(g.full_like(together, each), -1) for each in positions], -1)
    picked = g.GatherND(g.transpose(x, axes + [a for a in range(x.rank) if a not in by_axis]), stacked)
    if axes[-1] - axes[0] >= len(axes):
        return picked
    new, before = together.rank, axes[0]
    return g.transpose(picked, [*range(new, new + before), *range(new), *range(new + before, g.result.rank)])


@rule("aten.slice_scatter.default", examples=[call(_X, tensor(4, 3, 2), 2, 1, 5, 2)])
def slice_scatter(
    g: OnnxBuilder,
    x: Value,
    source: Value,
    axis: int = 0,
    start: Int | None = None,
    end: Int | None = None,
    step: Int = 1,
) -> Value:
    """x after `x[start:end:step] = source` along one axis."""
    source = g.cast(source, x.dtype)
    if start in (None, 0) and end in (None, END) and step == 1:
        return source
    positions = slice_(g, g.arange(g.size(x, axis)), 0, start, end, step)
    written = g.ScatterND(g.swap(x, 0, axis), g.unsqueeze(positions, 1), g.swap(source, 0, axis))
    return g.swap(written, 0, axis)


@rule("aten.select_scatter.default", examples=[call(_X, tensor(4, 5), 1, -1)])
def select_scatter(g: OnnxBuilder, x: Value, source: Value, axis: int, index: Int) -> Value:
    """x after one position along an axis is replaced."""
    positions = g.arange(g.size(x, axis))
    here = g.unsqueeze(g.Equal(positions, g.Gather(positions, index)), list(range(1, x.rank - axis % x.rank)))
    return g.Where(here, g.unsqueeze(g.cast(source, x.dtype), axis), x)
