"""Measure how two tensors differ; judge that against a tolerance as a separate step."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, total_ordering
from typing import Any, Literal

import numpy as np
from markupsafe import Markup

from convkit.ir.graph import Array, DType, is_float
from convkit.report.markup import badge, join, muted
from convkit.system.errors import ConvkitError

Kind = Literal["values", "nan", "inf", "shape", "dtype", "error", "not compared"]

DEFAULTS = {
    "float64": (1e-6, 1e-7),
    "float32": (1e-3, 1e-4),
    "float16": (1e-2, 1e-2),
    "bfloat16": (5e-2, 5e-2),
}
"""rtol and atol by dtype, from the most precise to the least."""
_UNDERFLOW = {"float64": 1e-307, "float16": 2.4e-7}  # below these, a runtime may give 0
_SAMPLE, _FEW_POINTS = 1024, 24
_MASK_LEVEL = 9e3  # attention masks add -1e4 or less; such entries say nothing of a tensor's scale


@dataclass(frozen=True, slots=True)
class Difference:
    """What is kept of a comparison once the tensors are gone."""

    kind: Kind
    detail: str = ""
    max_abs: float = math.nan
    precision: str = ""
    """The float dtype whose rounding applies; empty for integers, which must be equal."""
    frontier: tuple[tuple[float, float], ...] = ()
    """The pairs of |reference| and error that can be the worst under some tolerance."""
    typical: float = 0.0
    """The median magnitude of the reference."""
    peak: float = 0.0
    constant: bool = False
    finite: bool = True
    """Whether the reference is free of NaN and inf."""
    scale: float = 1.0
    """What the default atol is multiplied by: the median magnitude above 1, else the root mean square up to 1."""
    noise: float = 0.0
    """An error that rounding was shown to explain. The default atol is no less."""
    excused: int = 0
    """How many elements differ only where the source promises nothing. They are left out of `frontier`."""

    @property
    def unit_atol(self) -> float:
        """The default atol, had the tensor no entries below 1."""
        return _defaults(self.precision)[1] * max(1.0, self.typical) if self.precision else 0.0

    def with_noise(self, noise: float) -> Difference:
        return replace(self, noise=max(self.noise, noise)) if math.isfinite(noise) else self


@dataclass(frozen=True)
class Tolerance:
    """An element passes if |error| ≤ atol + rtol·|reference|. None follows the dtype."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, bound in (("rtol", self.rtol), ("atol", self.atol)):
            if bound is not None and not (isinstance(bound, (int, float, np.number)) and 0 <= bound < math.inf):
                raise ConvkitError(f"{name} must be a number of 0 or more, not {bound!r}.")

    def resolve(self, difference: Difference) -> tuple[float, float]:
        """rtol and atol for one tensor.

        The default atol follows the tensor's scale: a sum that comes out near zero still carries the
        rounding of its terms, and a tensor of small numbers must not pass for being small.
        """
        if not difference.precision:
            return 0.0, 0.0
        rtol, atol = _defaults(difference.precision)
        atol = max(atol * difference.scale, difference.noise, _UNDERFLOW.get(difference.precision, 1e-37))
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol


@total_ordering
@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A difference, judged. As a number, it is the largest absolute error."""

    difference: Difference
    tolerance: Tolerance
    case: str = ""
    """The inputs on which it was measured."""
    value: str = ""
    """The name of the tensor."""

    @cached_property
    def ratio(self) -> float:
        """The worst element's error over what it is allowed; NaN if not compared."""
        if self.difference.kind != "values":
            return math.inf if self.compared else math.nan
        rtol, atol = self.tolerance.resolve(self.difference)
        pairs = ((error, atol + rtol * size) for size, error in self.difference.frontier)
        return max((error / allowed if allowed else math.inf for error, allowed in pairs), default=0.0)

    @property
    def compared(self) -> bool:
        return self.difference.kind != "not compared"

    @property
    def ok(self) -> bool:
        return self.ratio <= 1

    @property
    def failed(self) -> bool:
        """Compared, and found wrong. A check that was not compared is neither ok nor failed."""
        return self.ratio > 1

    @property
    def status(self) -> str:
        """`ok`, `mismatch`, `nan`, `inf`, `shape`, `dtype`, `error` or `not compared`."""
        if self.difference.kind == "values":
            return "ok" if self.ok else "mismatch"
        return self.difference.kind

    @property
    def max_abs(self) -> float:
        return self.difference.max_abs

    def html(self) -> Markup:
        measured = self.difference.kind == "values"
        return join([badge(self.status), f"{self.max_abs:.2g}" if measured else muted(self.difference.detail)], " ")

    def __float__(self) -> float:
        return self.max_abs

    def __eq__(self, other: object) -> bool:
        return float(self) == float(other) if isinstance(other, (Check, int, float)) else NotImplemented

    def __lt__(self, other: Check | float) -> bool:
        return float(self) < float(other)

    def __hash__(self) -> int:
        return hash(self.max_abs)

    def __format__(self, spec: str) -> str:
        return format(self.max_abs, spec) if spec[-1:] in tuple("efgEFG") else format(repr(self), spec)

    def __repr__(self) -> str:
        if self.difference.kind != "values":
            return f"{self.status}: {self.difference.detail}" if self.difference.detail else self.status
        times = f", {self.ratio:,.1f}× the tolerance" if 1 < self.ratio < 1e9 else ""
        return f"{self.status}: max error {self.max_abs:.2g}{times}"


def passes(difference: Difference) -> bool:
    """Whether it is within the default tolerance."""
    return Check(difference, Tolerance()).ok


def _defaults(precision: str) -> tuple[float, float]:
    return DEFAULTS.get(precision, DEFAULTS["bfloat16"])


def worst(checks: list[Check]) -> Check:
    """The check that says most against a tensor: a failure, else one not compared, else the nearest miss."""
    return max(checks, key=lambda c: (c.failed, not c.compared, c.ratio if c.compared else 0))


@cache
def coarsest(*precisions: str) -> str:
    """The least precise of some float dtypes."""
    order = ["", *DEFAULTS]
    return max(precisions, key=lambda name: order.index(name) if name in order else len(order), default="")


@cache
def precision_of(dtype: DType) -> str:
    """The float dtype that sets the tolerance for `dtype`, or nothing for exact types."""
    if dtype.kind == "c":
        return f"float{dtype.itemsize * 4}"
    return dtype.name if is_float(dtype) else ""


def measure(reference: Any, actual: Any, precision: str = "") -> Difference:
    """Compare two arrays or lists of arrays. `precision` is the coarsest float that led to them."""
    if isinstance(actual, Exception):
        return Difference("error", str(actual), math.inf)
    if reference is None or actual is None:
        side = "source" if reference is None else "target"
        return Difference("not compared", f"the {side} does not give this value")
    if isinstance(reference, list) or isinstance(actual, list):
        shapes = [[np.shape(item) for item in side] if isinstance(side, list) else None for side in (reference, actual)]
        if shapes[0] != shapes[1]:
            return Difference("shape", f"got a sequence of {shapes[1]}, expected {shapes[0]}", math.inf)
        reference, actual = flatten(reference), flatten(actual)
    reference, actual = np.asarray(reference), np.asarray(actual)
    if reference.shape != actual.shape:
        return Difference("shape", f"got {list(actual.shape)}, expected {list(reference.shape)}", math.inf)
    if reference.dtype != actual.dtype:
        return Difference("dtype", f"got {actual.dtype.name}, expected {reference.dtype.name}", math.inf)
    own = precision_of(reference.dtype)
    if not reference.size:
        return Difference("values", max_abs=0.0, precision=own, constant=True)
    if not own:
        return _measure_exact(reference.ravel(), actual.ravel())
    if reference.dtype.itemsize < 4:
        reference, actual = reference.astype(np.float32), actual.astype(np.float32)
    with np.errstate(all="ignore"):
        return replace(_measure_floats(reference.ravel(), actual.ravel()), precision=coarsest(own, precision))


def flatten(tensor: Any) -> Array:
    """A sequence's elements end to end; an array as it is."""
    if isinstance(tensor, list):
        return np.concatenate([np.ravel(item) for item in tensor]) if tensor else np.zeros(0)
    return np.asarray(tensor)


def _measure_exact(reference: Array, actual: Array) -> Difference:
    wrong = reference != actual
    constant = bool(reference.size > 1 and (reference == reference[0]).all())
    if not wrong.any():
        return Difference("values", max_abs=0.0, constant=constant)
    error = 1.0
    if reference.dtype.kind in "iu":
        error = max(error, float(np.abs(reference[wrong].astype(float) - actual[wrong].astype(float)).max()))
    detail = f"{int(wrong.sum())} of {wrong.size} elements differ"
    return Difference("values", detail, error, frontier=((0.0, error),), constant=constant)


def _measure_floats(reference: Array, actual: Array) -> Difference:
    size, error = np.abs(reference), actual - reference
    error = np.abs(error) if error.dtype.kind == "c" else np.abs(error, out=error)
    finite, top = True, int(error.argmax())  # a NaN counts as the largest
    if not np.isfinite(error[top]):
        known = np.isfinite(reference)
        finite = bool(known.all())
        if count := int((np.isnan(reference) != np.isnan(actual)).sum()):
            return Difference(
                "nan", f"NaN on one side only, in {count} of {size.size} elements", math.inf, finite=finite
            )
        if count := int(((np.isinf(reference) | np.isinf(actual)) & (reference != actual) & ~np.isnan(actual)).sum()):
            return Difference("inf", f"infinities differ in {count} of {size.size} elements", math.inf, finite=finite)
        if not known.any():
            return Difference("values", max_abs=0.0, constant=True, finite=False)
        reference, size = reference[known], size[known]
        error = np.minimum(error[known], np.finfo(error.dtype).max)
        top = int(error.argmax())
    sample = size[:: (size.size // _SAMPLE) | 1]
    sample = np.sort(sample[sample > 0])
    unmasked = sample[sample < _MASK_LEVEL]
    typical = float(unmasked[unmasked.size // 2]) if unmasked.size else _MASK_LEVEL * bool(sample.size)
    constant = bool(reference.size > 1 and reference[0] == reference[-1] and (reference == reference[0]).all())
    frontier = _frontier(size, error, top)
    largest = max((error for _, error in frontier), default=0.0)
    scale = (
        typical
        if typical > 1
        else min(1.0, float(np.sqrt(np.einsum("i,i", size, size, dtype=_sum_type(size)) / size.size)))
    )
    return Difference("values", "", largest, "", frontier, typical, float(size.max()), constant, finite, scale)


def _sum_type(size: Array) -> Any:
    """float32 is several times as fast, but its squares vanish below 1e-19."""
    return np.float64 if size[0] < 1e-15 else size.dtype


def _frontier(size: Array, error: Array, top: int) -> tuple[tuple[float, float], ...]:
    """Points that include the upper convex hull of (size, error), from the origin to the error at `top`.

    Every tolerance is a line in this plane, so a tensor passes exactly when these few points do.
    """
    if error[top] == 0:
        return ()
    peak = (float(size[top]), float(error[top]))
    if peak[0] == 0:
        return (peak,)
    ahead = _contenders(size, error, error >= size * (error[top] / size[top]))
    ahead = ahead[size[ahead].argsort()]
    most = np.maximum.accumulate(error[ahead])
    ahead = ahead[np.diff(most, prepend=0) > 0]  # each has some error, and more than all smaller ones
    if len(ahead) <= _FEW_POINTS:
        return tuple(sorted({peak, *zip(size[ahead].tolist(), error[ahead].tolist(), strict=True)}))
    points = [peak]
    work = [((0.0, 0.0), peak, size[ahead].astype(np.float64), error[ahead].astype(np.float64))]
    while work:
        left, right, xs, ys = work.pop()
        height = (ys - left[1]) * (right[0] - left[0]) - (xs - left[0]) * (right[1] - left[1])
        above = (height > 0).nonzero()[0]
        if above.size:
            best = int(height.argmax())
            point = (float(xs[best]), float(ys[best]))
            points.append(point)
            above = above[above != best]
            xs, ys = xs[above], ys[above]
            work += [(left, point, xs, ys), (point, right, xs, ys)] if above.size else []
    return tuple(sorted(points))


def _contenders(size: Array, error: Array, kept: Array) -> Array:
    """The positions of the `kept` points, without those that one of them beats: it is no larger, and as far off.

    That one is the point of a sample which beats the most, and it usually leaves a few in a hundred.
    """
    step = (size.size // _SAMPLE) | 1
    if step > 1 and (sample := kept[::step].nonzero()[0] * step).size:
        sample = sample[size[sample].argsort()]
        beaten = np.sort(error[sample]).searchsorted(error[sample], "right") - np.arange(sample.size)
        best = sample[beaten.argmax()]
        kept &= (size < size[best]) | (error > error[best])
        kept[best] = True
    return kept.nonzero()[0]
