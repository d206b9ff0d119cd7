"""Counting, searching, and statistics of sorted values."""

import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import add, mul, sub
from convkit.translate.runtime.base import along, as_float, cast, op, promote, refuse, sizes_of
from convkit.translate.runtime.creation import as_tensor
from convkit.translate.runtime.elementwise import clamp, div, real, where
from convkit.translate.runtime.indexing import gather, index_select
from convkit.translate.runtime.products import matmul
from convkit.translate.runtime.reductions import _ranked, sort, sum
from convkit.translate.runtime.shapes import adjoint, cat, movedim, squeeze

SERVES = ("torch", "torch.Tensor")


def _one_or_more(arrays: Any) -> Any:
    found = tuple(map(paddle.to_tensor, arrays))
    return found if len(found) > 1 else found[0]


@op
def unique(
    input: Any, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """The values that occur, sorted. The inverse has the shape of `input`, where Paddle's is flat."""
    values, inverse, counts = np.unique(input.numpy(), return_inverse=True, return_counts=True, axis=dim)
    inverse = inverse.reshape(sizes_of(input) if dim is None else -1)
    return _one_or_more([values] + [inverse] * return_inverse + [counts] * return_counts)


@op
def bincount(input: Any, weights: Any = None, minlength: Any = 0) -> Any:
    """How often each whole number occurs, or the sum of its weights."""
    return paddle.bincount(input.astype("int64"), weights, minlength)


@op
def multinomial(input: Any, num_samples: Any, replacement: bool = False, *, generator: Any = None) -> Any:
    """Draw indices in proportion to each row's weights."""
    refuse(generator=generator)
    return paddle.multinomial(input.detach(), num_samples, replacement)


@op
def unique_consecutive(input: Any, return_inverse: bool = False, return_counts: bool = False, dim: Any = None) -> Any:
    """Keep the first of each run of equal values."""
    rows = input.numpy().ravel() if dim is None else np.moveaxis(input.numpy(), dim, 0)
    starts = np.ones(len(rows), bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(tuple(range(1, rows.ndim)))
    inverse = (starts.cumsum() - 1).reshape(sizes_of(input) if dim is None else -1)
    counts = np.diff([*np.flatnonzero(starts), len(rows)])
    values = np.moveaxis(rows[starts], 0, dim or 0).copy()
    return _one_or_more([values] + [inverse] * return_inverse + [counts] * return_counts)


@op
def mode(input: Any, dim: Any = -1, keepdim: bool = False) -> Any:
    """The commonest value, the smallest of them if several are, and its last place; torch may name another."""

    def last_of_longest_run(row: Any) -> Any:
        values, counts = np.unique(row, return_counts=True)
        return np.flatnonzero(row == values[counts.argmax()])[-1:]

    places = np.apply_along_axis(last_of_longest_run, dim, input.numpy()) if input.ndim else np.array(0)
    return _ranked(input, paddle.to_tensor(places), dim, keepdim)


@op
def histc(input: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """Counts in equal bins, in the dtype of `input`. Bounds of 0 and 0 stand for its own extremes."""
    data = input.numpy().ravel()
    low, high = (min, max) if min != max or not data.size else (data.min(), data.max())
    low, high = (low - 1, high + 1) if low == high else (low, high)
    return cast(paddle.to_tensor(np.histogram(data, bins, (low, high))[0]), input.dtype)


@op
def quantile(input: Any, q: Any, dim: Any = None, keepdim: bool = False, *, interpolation: str = "linear") -> Any:
    """The value below which a share `q` of the elements lies. A `q` with an axis puts that axis first."""
    rows = sort(input.flatten() if dim is None or not input.ndim else movedim(input, dim, -1)).values
    rank = as_tensor(q, input.dtype) * (sizes_of(rows)[-1] - 1)
    rounding = {"lower": paddle.floor, "higher": paddle.ceil, "nearest": paddle.round}.get(interpolation)
    rank = rounding(rank) if rounding else rank
    below, above = (index_select(rows, -1, cast(end(rank), "int64")) for end in (paddle.floor, paddle.ceil))
    share = 0.5 if interpolation == "midpoint" else (rank - paddle.floor(rank)).flatten()
    result = where(paddle.isnan(rows).any(-1, keepdim=True), math.nan, below + share * (above - below))
    kept = [1 if dim is None or axis == dim % input.ndim else size for axis, size in enumerate(sizes_of(input))]
    return movedim(result, -1, 0).reshape([*sizes_of(rank), *(kept if keepdim else sizes_of(rows)[:-1])])


def searchsorted(
    sorted_sequence: Any,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    """Where each value would go in a sorted row. `input` may be a number."""
    rows, values = promote(sorted_sequence if sorter is None else gather(sorted_sequence, -1, sorter), input)
    found = paddle.searchsorted(
        rows, values if values.ndim else values.reshape([1]), out_int32, right or side == "right"
    )
    return found.detach().reshape(sizes_of(values))


def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Any:
    """Whether each element is among `test_elements`. Either may be a number."""
    elements, test_elements = promote(elements, test_elements)
    return paddle.to_tensor(np.isin(elements.numpy(), test_elements.numpy(), invert=invert))


@op
def diff(input: Any, n: int = 1, dim: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    """Each element less the one before it, `n` times over. For booleans, whether they differ."""
    input = cat([part for part in (prepend, input, append) if part is not None], dim) if n else input.clone()
    for _ in range(n):
        later, earlier = along(input, dim, slice(1, None)), along(input, dim, slice(-1))
        input = later != earlier if input.dtype == paddle.bool else sub(later, earlier)
    return input


def trapezoid(y: Any, x: Any = None, *, dx: Any = 1.0, dim: Any = -1) -> Any:
    """The area under straight lines between the points."""
    if x is not None:
        x = x.reshape([-1] + [1] * (y.ndim - 1 - dim % y.ndim)) if x.ndim == 1 else x
        dx = diff(x.reshape([1] * (y.ndim - x.ndim) + list(sizes_of(x))), dim=dim)
    return div(sum(mul(add(along(y, dim, slice(1, None)), along(y, dim, slice(-1))), dx), dim), 2)


trapz = trapezoid


@op
def cov(input: Any, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Any:
    """The covariance of each pair of rows."""
    rows = as_float(input).reshape([len(input) if input.ndim == 2 else 1, -1])
    counts, trust = (
        real(paddle.ones_like(rows[0])) if w is None else cast(w, real(rows).dtype) for w in (fweights, aweights)
    )
    weights = counts * trust
    centred = rows - (rows * weights).sum(1, keepdim=True) / weights.sum()
    freedom = weights.sum() - correction * (weights * trust).sum() / weights.sum()
    return squeeze(matmul(centred * weights, adjoint(centred)) / clamp(freedom, 0))


@op
def corrcoef(input: Any) -> Any:
    """Pearson's correlation of each pair of rows."""
    joint = cov(input)
    if not joint.ndim:
        return joint / joint
    spread = paddle.sqrt(real(paddle.diagonal(joint)))
    result = joint / spread.unsqueeze(1) / spread
    return result if result.is_complex() else clamp(result, -1, 1)
