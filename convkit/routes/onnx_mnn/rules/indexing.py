"""Reading and writing by position. MNN's kernels take no negative index, so each is wrapped first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import BOOL, FLOAT, INT64
from convkit.formats.mnn.emitter import is_real
from convkit.formats.mnn.movement import axis_of
from convkit.ir.assumption import PREFIX
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.routes.onnx_mnn.rules.reductions import smallest
from convkit.system.errors import Unsupported

X = tensor(3, 4)
PLACES = literal([[0, -1, 1], [2, 0, -2]], "int64")
_LARGEST_SCATTER = 2**24  # elements; the kernel computes its addresses in floats


@rule("onnx.Gather", examples=[call(X, indices(2, 2, below=3, low=-3)), call(X, -1, axis=1)])
def gather(g: Builder, x: Value, at: Value, *, axis: int = 0) -> Value:
    """Look whole slices up along one axis, as an embedding does. MNN would give zeros for a negative index."""
    return g.gather(x, g.wrap_index(at, g.size(x, axis)), axis)


def _offset(g: Builder, coordinates: Sequence[Any], sizes: Sequence[Any]) -> Value:
    """Positions in the flattened tensor."""
    offset = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=False):
        offset = g.add(g.mul(offset, size), coordinate)
    return g.retyped(offset, INT64)


def element_offsets(g: Builder, x: Value, at: Value, axis: int) -> Value:
    """Flat positions, where `at` gives the coordinate along `axis` and each entry keeps its others."""
    axis, sizes = axis_of(x, axis), g.sizes(x)
    own = g.retyped(g.wrap_index(at, sizes[axis]), INT64)
    return _offset(g, [own if other == axis else g.positions(at, other) for other in range(x.rank)], sizes)


def _tuple_offsets(g: Builder, x: Value, at: Value, batch: int) -> tuple[Value, Value]:
    """`x` with its indexed axes flattened into one, and the positions along that."""
    depth, sizes = at.shape[-1], g.sizes(x)
    if not isinstance(depth, int):
        raise Unsupported("the length of its index tuples is not known before running")
    given = [g.wrap_index(g.gather(at, axis, -1), sizes[batch + axis]) for axis in range(depth)]
    coordinates = [*(g.positions(given[0], axis) for axis in range(batch)), *given]
    return g.reshape(x, [g.mul(*sizes[: batch + depth]), *sizes[batch + depth :]]), _offset(g, coordinates, sizes)


@rule("onnx.GatherElements", examples=[call(X, PLACES), call(X, PLACES, axis=-1)])
def gather_elements(g: Builder, x: Value, at: Value, *, axis: int = 0) -> Value:
    """torch's gather: one index for each element of the result. It becomes a lookup in the flattened tensor."""
    return g.gather(g.reshape(x, [-1]), element_offsets(g, x, at, axis))


@rule(
    "onnx.GatherND",
    examples=[call(X, indices(5, 2, below=3, low=-3)), call(tensor(2, 3, 4), indices(2, 5, 1, below=3), batch_dims=1)],
)
def gather_nd(g: Builder, x: Value, at: Value, *, batch_dims: int = 0) -> Value:
    """The last axis of `at` holds coordinates. They become one position in the flattened leading axes."""
    return g.gather(*_tuple_offsets(g, x, at, batch_dims))


def scatter_rows(g: Builder, rows: Value, at: Value, updates: Value, reduction: str = "none") -> Value:
    """`rows` with `updates` written at the positions `at` of its first axis."""
    at = g.reshape(at, [-1, 1])
    updates = g.reshape(updates, [g.size(at, 0), *g.sizes(rows)[1:]])
    if reduction == "add" and not is_real(rows):
        return g.add(rows, _integer_sums(g, rows, g.squeeze(at, 1), updates))
    if reduction == "none" or (reduction in ("add", "mul") and is_real(rows)):
        how = {} if reduction == "none" else {"opType": reduction.upper()}
        fits = g.at_least(_LARGEST_SCATTER, g.count(rows))
        at = g.require(at, fits, f"{PREFIX}: a scatter writes into at most {_LARGEST_SCATTER} elements")
        return g.make("ScatterNd", [at, updates, g.shape(rows), rows], rows.dtype, rows.dims, **how)
    combine: Callable[..., Value] = {"max": g.maximum, "min": g.minimum, "mul": g.mul}[reduction]

    def step(index: Value, go: Value, state: Value) -> list[Value]:  # MNN's kernel ignores these reductions
        place = g.gather(at, index)
        return [go, scatter_rows(g, state, place, combine(g.gather(state, place), g.gather(updates, index)))]

    return g.loop(g.size(at, 0), True, [rows], step)[0]


def _integer_sums(g: Builder, rows: Value, at: Value, updates: Value) -> Value:
    """What each row receives. MNN's kernel would add the bits of integers as if they were floats.

    Sorted by row, the updates' running sum grows by just that from a row's first update to its last.
    Of several writes to one row the last stays.
    """
    count, zeros = g.size(at, 0), g.full(g.sizes(rows), 0, rows.dtype)
    at, order = smallest(g, at, count)
    updates = g.gather(updates, order)
    after, backward = g.running_sum(updates, 0), g.sub(g.sub(count, 1), g.arange(count))
    before = g.gather(g.sub(after, updates), backward)
    return g.sub(scatter_rows(g, zeros, at, after), scatter_rows(g, zeros, g.gather(at, backward), before))


@rule(
    "onnx.ScatterElements",
    "onnx.Scatter",
    examples=[
        call(X, PLACES, tensor(2, 3)),
        *(call(X, indices(3, 4, below=2), X, axis=1, reduction=how) for how in ("add", "mul", "max")),
        call(
            literal([5, -2], "int32"),
            literal([1, 0, 1], "int64"),
            literal([-7, 2**24 + 1, 3], "int32"),
            reduction="add",
        ),
    ],
)
def scatter_elements(
    g: Builder, x: Value, at: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """The inverse of GatherElements. MNN's kernel can add and multiply floats. Integers are added
    through a sort and a running sum, and the other reductions become a loop.
    """
    flat = scatter_rows(g, g.reshape(x, [-1]), element_offsets(g, x, at, axis), updates, reduction)
    return g.wrapped(g.reshape(flat, g.sizes(x)))


@rule(
    "onnx.ScatterND",
    examples=[
        call(X, literal([[2], [-3]], "int64"), tensor(2, 4)),
        call(X, indices(5, 2, below=2), tensor(5), reduction="min"),
    ],
)
def scatter_nd(g: Builder, x: Value, at: Value, updates: Value, *, reduction: str = "none") -> Value:
    """The inverse of GatherND: write slices at coordinates."""
    rows, offsets = _tuple_offsets(g, x, at, 0)
    return g.wrapped(g.reshape(scatter_rows(g, rows, offsets, updates, reduction), g.sizes(x)))


@rule("onnx.TensorScatter", examples=[call(tensor(2, 4, 3), tensor(2, 2, 3), literal([1, 2], "int64"), opset=24)])
def tensor_scatter(
    g: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    """Write new steps into an attention cache, from a position of its own for each row of the batch."""
    at = g.add(g.positions(update, axis), 0 if starts is None else g.along(starts, 0, update.rank))
    at = g.binary("MOD", at, g.size(cache, axis)) if mode == "circular" else at
    return scatter_elements(g, cache, g.expand_like(at, update), update, axis=axis)


@rule("onnx.OneHot", examples=[call(indices(2, 2, below=4, low=-4), 4, literal([0.5, 2]), axis=1)])
def one_hot(g: Builder, at: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """Compare each index with 0, 1, 2, … along a new axis. `values` holds what stands for off and on."""
    count, at = g.scalar(g.cast(depth, INT64)), g.cast(at, INT64)
    at = g.unsqueeze(g.wrap_index(at, count) if g.version >= 11 else at, axis)
    return g.where(g.equal(at, g.along(g.arange(count), axis, at.rank)), g.gather(values, 1), g.gather(values, 0))


def true_places(g: Builder, mask: Value) -> Value:
    """The coordinates of the true entries, one row each."""
    if folded := g.fold(np.argwhere, [mask], INT64):
        return folded
    return g.make("Where", [mask], INT64, (None, mask.rank))


@rule("onnx.NonZero", examples=[call(literal([[0, -1.5], [2, 0]])), call(literal([0, 0], "int64"))])
def non_zero(g: Builder, x: Value) -> Value:
    """The coordinates of the entries that are not 0. MNN calls this Where, and would skip negative ones."""
    return g.transpose(true_places(g, g.cast(x if x.rank else g.reshape(x, [1]), BOOL)), [1, 0])


@rule("onnx.Compress", examples=[call(X, literal([True, False, True], "bool"), axis=0)])
def compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """Keep the slices whose flag is set; without `axis`, the elements of the flattened tensor."""
    x, axis = (g.reshape(x, [-1]), 0) if axis is None else (x, axis)
    return g.gather(x, g.squeeze(true_places(g, g.slice(condition, 0, 0, g.size(x, axis))), 1), axis)


@rule(
    "onnx.NonMaxSuppression",
    examples=[call(tensor(1, 6, 4), tensor(1, 2, 6), [3], [0.2], [0.0], center_point_box=0)],
)
def non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    floor: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Keep the best boxes that do not overlap better ones.

    ONNX prefers the earlier of two equal scores and MNN has no such order, so it is given ranks for scores.
    """
    if center_point_box:
        centre, half = g.slice(boxes, 2, 0, 2), g.mul(g.slice(boxes, 2, 2, 4), 0.5)
        boxes = g.concat([g.sub(centre, half), g.add(centre, half)], 2)
    count = g.size(scores, 2)
    _, order = g.TopK(scores, [count], axis=2)
    places = g.expand_like(g.cast(g.sub(count, g.arange(count)), FLOAT), scores)
    ranks = scatter_elements(g, scores, order, places, axis=2)
    ranks = ranks if floor is None else g.where(g.greater(scores, g.reshape(floor, [])), ranks, 0)
    most = 0 if limit is None else g.minimum(g.scalar(limit), count)
    inputs = [boxes, ranks, g.ints([most]), overlap or g.constant(0.0), g.constant(0.5)]
    return g.make("NonMaxSuppressionV2", inputs, INT64, (None, 3))
