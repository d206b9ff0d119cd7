"""Resampling: Resize and GridSample."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from convkit.formats.mnn.dtypes import FLOAT, INT64
from convkit.formats.mnn.emitter import is_real
from convkit.formats.mnn.movement import axis_of, known
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.system.errors import Unsupported

IMAGE = tensor(1, 2, 4, 5)
_NATIVE = {"half_pixel": "HalfPixels", "align_corners": "AlignCorners", "asymmetric": "Asymmetric"}


@rule(
    "onnx.Resize",
    examples=[
        call(IMAGE, None, [1.0, 1.0, 2.0, 3.0], coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
        *(call(IMAGE, None, None, [1, 2, 7, 3], mode="linear", coordinate_transformation_mode=how) for how in _NATIVE),
        call(IMAGE, None, literal([1, 1, 1.7, 0.6])),
        call(IMAGE, None, [1.0, 1.0, 1.5, 2.0], mode="cubic", exclude_outside=1),
        call(IMAGE, None, None, [2, 3], axes=[2, 3], mode="linear", antialias=1),
        call(IMAGE, [1.0, 1.0, 2.0, 1.5], opset=10),
    ],
)
def resize(
    g: Builder,
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "simple",
) -> Value:
    """Resample, one axis at a time: find where each output lies in the input, gather its neighbours, weigh them.

    MNN's Interp is used where it agrees with ONNX: bilinear images, and nearest ones enlarged by whole factors.
    """
    if g.version < 11:
        roi, scales = None, roi
    how, places = coordinate_transformation_mode, [axis_of(x, axis) for axis in axes or range(x.rank)]
    old = [g.size(x, axis) for axis in places]
    by_size = sizes is not None and bool(g.items(sizes))
    new, factors = _targets(g, old, g.items(sizes if by_size else scales), by_size, keep_aspect_ratio_policy)
    plan = {
        a: (n, m, f)
        for a, n, m, f in zip(places, old, new, factors, strict=True)
        if how == "tf_crop_and_resize" or known(f) != 1
    }
    whole = all(known(factor) is not None and known(factor) % 1 == 0 for *_, factor in plan.values())
    if x.rank == 4 and is_real(x) and plan and min(plan) >= 2 and not antialias and how in _NATIVE:
        exact = whole or (by_size and keep_aspect_ratio_policy == "stretch")
        repeats = whole and (how, nearest_mode) in _REPEATING
        if repeats if mode == "nearest" else mode == "linear" and exact:
            shape = [plan[axis][1] if axis in plan else g.size(x, axis) for axis in range(4)]
            kind = (
                {"resizeType": 1, "ctm": "Asymmetric"} if mode == "nearest" else {"resizeType": 2, "ctm": _NATIVE[how]}
            )
            return g.packed("Interp", x, tuple(map(g.dim, shape)), g.ints(shape), **kind)
    y = x if mode == "nearest" or is_real(x) else g.cast(x, FLOAT)
    outside = []
    for axis, (length, count, factor) in plan.items():
        window = g.items(roi)[places.index(axis) :: len(places)] if how == "tf_crop_and_resize" else (0.0, 1.0)
        at = _sources(g, how, g.cast(length, FLOAT), count, factor, window)
        if how == "tf_crop_and_resize":
            beyond = g.either(g.greater(0, at), g.greater(at, g.cast(g.sub(length, 1), FLOAT)))
            outside.append(g.along(beyond, axis, x.rank))
        if mode == "nearest":
            y = g.gather(y, g.clip(g.cast(_nearest(g, at, nearest_mode, factor), INT64), 0, g.sub(length, 1)), axis)
        else:
            squeeze = g.minimum(1.0, factor) if antialias else g.constant(1.0)
            y = _interpolate(g, y, axis, at, squeeze, cubic_coeff_a if mode == "cubic" else None, exclude_outside)
    for beyond in outside:
        y = g.where(beyond, g.constant(extrapolation_value, y.dtype), y)
    return g.cast(y, x.dtype)


_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", "simple"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}


def _targets(g: Builder, old: list[Any], given: list[Any], by_size: bool, policy: str) -> tuple[list[Any], list[Value]]:
    """The new lengths, and the factors as float32."""
    lengths = [g.cast(length, FLOAT) for length in old]
    if not by_size:
        factors = [g.cast(item, FLOAT) for item in given]
        return [g.scalar(g.cast(g.mul(n, f), INT64)) for n, f in zip(lengths, factors, strict=True)], factors
    factors = [
        g.constant(1.0) if g.dim(m) is not None and g.dim(m) == g.dim(n) else g.div(g.cast(m, FLOAT), length)
        for m, n, length in zip(given, old, lengths, strict=True)
    ]
    if policy == "stretch":
        return given, factors
    factor = functools.reduce(g.minimum if policy == "not_larger" else g.maximum, factors)
    return [g.scalar(g.cast(g.add(g.mul(n, factor), 0.5), INT64)) for n in lengths], [factor] * len(old)


def _sources(g: Builder, how: str, length: Value, count: Any, factor: Value, window: Sequence[Any]) -> Value:
    """Where each output position lies in the input."""
    out, total = g.cast(g.arange(count), FLOAT), g.cast(count, FLOAT)
    if how == "asymmetric":
        return g.div(out, factor)
    if how == "tf_half_pixel_for_nn":
        return g.div(g.add(out, 0.5), factor)
    if how in ("align_corners", "tf_crop_and_resize"):
        (start, end), last = (g.cast(edge, FLOAT) for edge in window), g.sub(length, 1)
        spread = g.div(g.mul(out, g.sub(end, start), last), g.maximum(1, g.sub(total, 1)))
        alone = 0 if how == "align_corners" else g.mul(g.add(start, end), 0.5, last)
        return g.where(g.greater(total, 1), g.add(g.mul(start, last), spread), alone)
    centres = g.sub(g.div(g.add(out, 0.5), factor), 0.5)
    if how == "half_pixel_symmetric":
        return g.add(g.mul(length, 0.5, g.sub(1, g.div(total, g.mul(factor, length)))), centres)
    if how not in ("half_pixel", "pytorch_half_pixel"):
        raise Unsupported(f"ONNX has no coordinate_transformation_mode {how!r}")
    return centres if how == "half_pixel" else g.where(g.greater(total, 1), centres, 0)


def _nearest(g: Builder, at: Value, mode: str, factor: Value) -> Value:
    if mode == "simple":  # before opset 11
        return g.where(g.greater(1, factor), g.unary("CEIL", at), g.unary("FLOOR", at))
    kind, shift = {"floor": ("FLOOR", 0), "ceil": ("CEIL", 0), "round_prefer_ceil": ("FLOOR", 0.5)}.get(
        mode, ("CEIL", -0.5)
    )
    return g.unary(kind, g.add(at, shift))


def _kernel(g: Builder, distance: Value, cubic: float | None) -> Value:
    """The weight of a neighbour: a triangle, or Keys' cubic."""
    d = g.abs(distance)
    if cubic is None:
        return g.maximum(0, g.sub(1, d))
    near = g.add(g.mul(g.sub(g.mul(d, cubic + 2), cubic + 3), d, d), 1)
    far = g.mul(g.sub(g.mul(g.add(g.mul(g.sub(d, 5), d), 8), d), 4), cubic)
    return g.where(g.greater(d, 1), g.where(g.greater(d, 2), 0, far), near)


def _interpolate(
    g: Builder, x: Value, axis: int, at: Value, squeeze: Value, cubic: float | None, exclude: int
) -> Value:
    """Antialiasing stretches the kernel by 1 / `squeeze`, so that every input counts when shrinking."""
    reach = g.cast(g.unary("CEIL", g.div(1 if cubic is None else 2, squeeze)), INT64)
    at, last = g.unsqueeze(at, 1), g.sub(g.size(x, axis), 1)
    taps = g.add(g.cast(g.unary("FLOOR", at), INT64), g.arange(g.add(reach, 1), g.sub(1, reach)))
    weights, inside = _kernel(g, g.mul(g.sub(g.cast(taps, FLOAT), at), squeeze), cubic), g.clip(taps, 0, last)
    weights = g.where(g.equal(taps, inside), weights, 0) if exclude else weights
    weights = g.div(weights, g.reduce("SUM", weights, [1], keep=True))
    weights = g.unsqueeze(weights, list(range(2, x.rank + 1 - axis)))
    return g.reduce("SUM", g.mul(g.gather(x, inside, axis), weights), [axis + 1])


@rule("onnx.Upsample", examples=[call(IMAGE, [1.0, 1.0, 2.0, 2.0], mode="linear", opset=9)])
def upsample(g: Builder, x: Value, scales: Any, *, mode: str = "nearest") -> Value:
    """What Resize was called before opset 10."""
    return resize(g, x, scales, mode="linear" if mode == "bilinear" else mode)


@rule(
    "onnx.GridSample",
    examples=[
        call(IMAGE, tensor(1, 3, 3, 2), mode=mode, padding_mode=padding, align_corners=corners)
        for mode, padding, corners in (("linear", "zeros", 0), ("nearest", "border", 1), ("cubic", "reflection", 0))
    ],
)
def grid_sample(
    g: Builder, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    """Read the image at the points of `grid`, which run from -1 to 1 and list x before y.

    Each neighbour of a point is one gather from the flattened image.
    """
    batch, channels, *lengths = g.sizes(x)
    pixels = g.reshape(g.move(x, 1, -1), [-1, channels])
    choices = [
        _neighbours(g, g.gather(grid, len(lengths) - 1 - axis, -1), length, mode, padding_mode, align_corners)
        for axis, length in enumerate(lengths)
    ]
    terms = []
    for corner in itertools.product(*choices):
        offset = g.along(g.arange(batch), 0, grid.rank - 1)
        for (place, _), length in zip(corner, lengths, strict=True):
            offset = g.add(g.mul(offset, length), place)
        weight = g.unsqueeze(g.mul(*(weight for _, weight in corner)), -1)
        terms.append(g.mul(g.cast(g.gather(pixels, offset), FLOAT), weight))
    return g.cast(g.move(g.add(*terms), -1, 1), x.dtype)


def _neighbours(
    g: Builder, point: Value, length: Any, mode: str, padding: str, corners: int
) -> list[tuple[Value, Value]]:
    """The positions along one axis that a point reads, each with its weight."""
    last, margin = g.cast(g.sub(length, 1), FLOAT), 0.0 if corners else 0.5
    span = g.add(last, 2 * margin)
    at = g.sub(g.mul(g.add(g.cast(point, FLOAT), 1), 0.5, span), margin)
    cubic = -0.75 if "cubic" in mode else None
    first = g.round(at) if mode == "nearest" else g.unary("FLOOR", at)
    found = []
    for step in (0,) if mode == "nearest" else (-1, 0, 1, 2) if cubic else (0, 1):
        tap = g.add(first, step)
        weight = g.full(g.shape(at), 1, FLOAT) if mode == "nearest" else _kernel(g, g.sub(tap, at), cubic)
        if padding == "reflection":
            turn = g.binary("MOD", g.abs(g.add(tap, margin)), g.maximum(1, g.mul(span, 2)))
            tap = g.sub(g.sub(span, g.abs(g.sub(turn, span))), margin)
        inside = g.clip(tap, 0, last)
        found.append(
            (g.cast(inside, INT64), g.where(g.equal(tap, inside), weight, 0) if padding == "zeros" else weight)
        )
    return found
