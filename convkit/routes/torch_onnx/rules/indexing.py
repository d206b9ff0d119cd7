"""Reading parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from convkit.formats.onnx.builder import END, Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.rules import rule
from convkit.system.errors import Unsupported

_X = tensor(4, 3, 5)


@rule("aten.slice.Tensor", "aten.slice_copy.Tensor", examples=[call(_X, 2, 1, -1), call(_X, 0, None, None, 2)])
def slice_(
    g: OnnxBuilder, x: Value, axis: int = 0, start: Int | None = None, end: Int | None = None, step: Int = 1
) -> Value:
    """`x[start:end:step]`. Both sides count negative bounds from the end and clamp the rest."""
    return g.slice(x, axis, 0 if start is None else start, END if end is None else end, step)


@rule("aten.narrow.default", "aten.narrow.Tensor", "aten.narrow_copy.default", examples=[call(_X, 2, -3, 3)])
def narrow(g: OnnxBuilder, x: Value, axis: int, start: Int, length: Int) -> Value:
    """`length` positions from `start` on. A negative start is resolved first, or the end could be 0."""
    if isinstance(start, Value):
        start = from_front(g, g.cast(start, np.int64), g.size(x, axis))
    elif start < 0:
        start = g.add(g.size(x, axis), start)
    return g.slice(x, axis, start, g.add(start, length))


@rule("aten.select.int", "aten.select_copy.int", examples=[call(_X, 1, -1)])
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


@rule("aten.one_hot.default", examples=[call(indices(2, 3, below=4), 4)])
def one_hot(g: OnnxBuilder, labels: Value, classes: Int = -1) -> Value:
    """A row for each label, with 1 at its place. With no count of classes, the largest label sets it."""
    count = g.Add(g.reduce("ReduceMax", labels, None), 1) if isinstance(classes, int) and classes < 0 else classes
    return g.cast(g.Equal(g.unsqueeze(labels, labels.rank), g.arange(count)), np.int64)


@rule("aten.index_select.default", examples=[call(_X, 1, indices(4, below=3))])
def index_select(g: OnnxBuilder, x: Value, axis: int, index: Value) -> Value:
    """Whole slices along an axis, picked by a list. ONNX calls this Gather."""
    return g.Gather(x, g.flatten(index), axis=axis) if x.rank else x


@rule("aten.gather.default", examples=[call(_X, 1, indices(4, 2, 5, below=3))])
def gather(g: OnnxBuilder, x: Value, axis: int, index: Value, *, sparse_grad: bool = False) -> Value:
    """One element for each entry of `index`. ONNX calls this GatherElements."""
    if not (x.rank and index.rank):
        return take(g, x, index)
    fitted = index  # torch takes an empty index of any shape, and onnxruntime none that is larger than x
    for other, (own, most) in enumerate(zip(index.shape, x.shape, strict=True)):
        fits = own <= most if isinstance(own, int) and isinstance(most, int) else own is not None and own == most
        if other != axis % x.rank and not fits:
            fitted = g.slice(fitted, other, end=g.size(x, other))
    result = g.GatherElements(x, fitted, axis=axis)
    return result if fitted is index else g.reshape_like(result, index)


@rule("aten.take.default", examples=[call(_X, indices(2, 3, low=-60, below=60))])
def take(g: OnnxBuilder, x: Value, index: Value) -> Value:
    """Elements by their position in the flattened tensor."""
    return g.Gather(g.flatten(x), index)


def from_front(g: OnnxBuilder, index: Value, size: Int) -> Value:
    """Positions with the negative ones counted from the end."""
    return g.Where(g.Less(index, 0), g.Add(index, size), index)


@dataclass(frozen=True)
class Selection:
    """The tensors in `x[a, :, b]`, by the axis that each picks from."""

    by_axis: dict[int, Value]
    order: list[int]
    """The axes of x, the indexed ones first."""

    @classmethod
    def of(cls, g: OnnxBuilder, x: Value, selectors: Sequence[Value | None]) -> Selection:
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
        return cls(by_axis, [*by_axis, *(axis for axis in range(x.rank) if axis not in by_axis)])

    def coordinates(self, g: OnnxBuilder) -> Value:
        """The indices broadcast together and stacked along a last axis, as GatherND wants them."""
        positions = list(self.by_axis.values())
        if len(positions) > 1:
            together = reduce(g.Add, positions)  # only its shape is used
            positions = [g.full_like(together, each) for each in positions]
        return g.concat([g.unsqueeze(each, -1) for each in positions], -1)

    def placement(self) -> list[int]:
        """The order that takes GatherND's result, which has the new axes first, to torch's."""
        axes, new = list(self.by_axis), max(index.rank for index in self.by_axis.values())
        before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        return [*range(new, new + before), *range(new), *range(new + before, new + len(self.order) - len(axes))]


@rule(
    "aten.index.Tensor",
    "aten._unsafe_index.Tensor",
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
    selection = Selection.of(g, x, selectors)
    if len(selection.by_axis) == 1:
        ((axis, positions),) = selection.by_axis.items()
        return g.Gather(x, positions, axis=axis)
    picked = g.GatherND(g.transpose(x, selection.order), selection.coordinates(g))
    return g.transpose(picked, selection.placement())


@rule("aten.masked_select.default", examples=[call(_X, tensor(3, 1, dtype="bool"))])
def masked_select(g: OnnxBuilder, x: Value, mask: Value) -> Value:
    """The elements under a mask, as a vector. The two broadcast first, which Compress does not do."""
    x = g.expand(x, g.sizes(mask))
    return g.Compress(g.flatten(x), g.flatten(g.full_like(x, mask, bool)), axis=0)


@rule("aten.nonzero.default", examples=[call(tensor(3, 4, dtype="bool"))])
def nonzero(g: OnnxBuilder, x: Value) -> Value:
    """The coordinates of what is not zero: one row for each in torch, one column for each in ONNX."""
    found = g.swap(g.NonZero(g.cast(x if x.rank else g.flatten(x), bool)), 0, 1)
    return found if x.rank else g.slice(found, 1, 0, 0)


@rule("aten.where.default", "aten.nonzero_numpy.default", examples=[call(tensor(3, 4, dtype="bool"))])
def coordinates(g: OnnxBuilder, x: Value) -> list[Value]:
    """`nonzero`, with a vector for each axis."""
    found = g.NonZero(g.cast(x if x.rank else g.flatten(x), bool))
    return [g.Gather(found, axis, axis=0) for axis in range(max(x.rank, 1))]


@rule("aten.nonzero_static.default", examples=[call(literal([0, 1, 0, 2]), size=size) for size in (1, 3)])
def nonzero_static(g: OnnxBuilder, x: Value, *, size: Int, fill_value: int = -1) -> Value:
    """`nonzero`, cut or filled to a given number of rows."""
    return g.slice(g.concat([nonzero(g, x), g.full([size, x.rank], fill_value, np.int64)], 0), 0, 0, size)


@rule("aten.diagonal.default", "aten.diagonal_copy.default", examples=[call(_X), call(_X, -1, 2, 0)])
def diagonal(g: OnnxBuilder, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    """The elements (i, i + offset) of two axes, as a new last axis. In a flattened matrix they lie evenly spaced."""
    first, second = first % x.rank, second % x.rank
    x = g.transpose(x, [*(axis for axis in range(x.rank) if axis not in (first, second)), first, second])
    *batch, rows, columns = g.sizes(x)
    top, left = max(-offset, 0), max(offset, 0)
    steps = g.arange(g.most(g.least(g.sub(rows, top), g.sub(columns, left)), 0))
    places = g.Add(g.Mul(steps, g.add(columns, 1)), g.add(g.mul(top, columns), left))
    return g.Gather(g.reshape(x, [*batch, g.mul(rows, columns)]), places, axis=-1)


@rule("aten.unfold.default", "aten.unfold_copy.default", examples=[call(_X, 2, 3, 2), call(_X, 0, 2, 1)])
def unfold(g: OnnxBuilder, x: Value, axis: int, size: Int, step: Int) -> Value:
    """Sliding windows along an axis, each laid out in a new last axis. torch makes a view; ONNX copies."""
    if not x.rank:
        return g.slice(g.flatten(x), 0, 0, size)
    starts = g.arange(g.add(g.sub(g.size(x, axis), size), 1), 0, step)
    return g.move(g.Gather(x, g.Add(g.unsqueeze(starts, 1), g.arange(size)), axis=axis), axis % x.rank + 1, -1)


def addresses(g: OnnxBuilder, sizes: Sequence[Int], strides: Sequence[Int], offset: Int | None) -> Value:
    """The position in memory of each element of a strided view."""
    total = g.cast(offset or 0, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        total = g.Add(g.unsqueeze(total, -1), g.Mul(g.arange(size), stride))
    return total


@rule("aten.as_strided.default", "aten.as_strided_copy.default", examples=[call(_X, [3, 4], [2, 5])])
def as_strided(
    g: OnnxBuilder, x: Value, sizes: Sequence[Int], strides: Sequence[Int], offset: Int | None = None
) -> Value:
    """Read x's memory with given strides. ONNX has no memory layout, so every address is computed."""
    return take(g, x, addresses(g, sizes, strides, offset))


@rule(
    "aten.repeat_interleave.Tensor",
    examples=[call(literal([2, 0, 3], "int64")), call(literal([0, 1, 0], "int64"), output_size=1)],
)
def repeated_positions(g: OnnxBuilder, counts: Value, *, output_size: Int | None = None) -> Value:
    """Each position i, counts[i] times: the rows in which a table of `column < count` is true."""
    wide = g.cast(counts, np.int64)
    longest = g.reduce("ReduceMax", g.concat([wide, g.ints([0])], 0), None)
    return g.cast(g.Gather(g.NonZero(g.Less(g.arange(longest), g.unsqueeze(wide, 1))), 0), counts.dtype)


@rule(
    "aten.repeat_interleave.self_int",
    "aten.repeat_interleave.self_Tensor",
    examples=[call(_X, 2, 1), call(_X, literal([2, 0, 1], "int64"), 1).of("aten.repeat_interleave.self_Tensor")],
)
def repeat_interleave(
    g: OnnxBuilder, x: Value, counts: Int, axis: int | None = None, *, output_size: Int | None = None
) -> Value:
    """Repeat each slice in its place: aabb, where `repeat` gives abab. With no axis, x is flattened."""
    x, axis = (g.flatten(x), 0) if axis is None else (x, axis)
    size = g.size(x, axis)
    if isinstance(counts, Value) and counts.kind == "tensor":
        return g.Gather(x, repeated_positions(g, g.expand(g.flatten(counts), [size])), axis=axis)
    return g.Gather(x, g.Div(g.arange(g.mul(size, counts)), g.most(counts, 1)), axis=axis)
