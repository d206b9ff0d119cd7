"""Interpolation: an image at another size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.promotion import widened
from convkit.routes.torch_onnx.rules import formulas, rule
from convkit.system.errors import Unsupported

_IMAGE = tensor(1, 2, 4, 5)
_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)


def _ops(*names: str) -> list[str]:
    return [f"aten.{name}.{overload}" for overload in ("vec", "default") for name in names]


def _targets(g: OnnxBuilder, x: Value, sizes: Sequence[Int] | None, given: Sequence[Any]) -> list[tuple[int, Int, Any]]:
    """Each spatial axis with its new size and its factor, if any. Overloads list the factors or spread them."""
    factors = list(given[0]) if given and isinstance(given[0], Sequence) else list(given)
    factors += [None] * (x.rank - 2 - len(factors))
    targets = []
    for axis, factor in enumerate(factors, 2):
        size: Any = sizes[axis - 2] if sizes else g.result.shape[axis]
        if not isinstance(size, (int, Value)):
            size = g.cast(g.Mul(g.cast(g.size(x, axis), np.float64), factor), np.int64)
        targets.append((axis, size, factor))
    return targets


def _step(g: OnnxBuilder, length: Int, size: Int, factor: Any, corners: bool, dtype: Any) -> Value:
    """How far apart the new cells lie, in old cells, rounded as torch rounds it."""
    if corners:
        return g.Div(g.cast(g.sub(length, 1), dtype), g.cast(g.most(g.sub(size, 1), 1), dtype))
    if isinstance(factor, Value):
        return g.cast(g.Div(1.0, g.cast(factor, np.float64)), dtype)
    return g.cast(1 / factor, dtype) if factor else g.Div(g.cast(length, dtype), g.cast(size, dtype))


def _whole_factors(x: Value, targets: Sequence[tuple[int, Int, Any]], sized: bool) -> list[float] | None:
    """Factors for Resize, if they are powers of 2, at which no rounding can differ."""
    factors = []
    for axis, size, factor in targets:
        length = x.shape[axis]
        if isinstance(length, int) and isinstance(size, int) and factor in (None, size / length):
            factor = size / length
        elif sized:
            return None
        factors.append(factor)
    return [1.0, 1.0, *factors] if all(factor in _EXACT_FACTORS for factor in factors) else None


@rule(
    *_ops(*(f"{name}{count}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for count in (2, 1, 3))),
    "convkit.scaled_nearest.default",
    "convkit.scaled_nearest_exact.default",
    examples=[
        call(_IMAGE, None, [2.0, 2.0]),
        call(_IMAGE, [7, 3], None),
        call(_IMAGE, None, [1.7, 0.6]).of("aten._upsample_nearest_exact2d.vec"),
    ],
)
def nearest(g: OnnxBuilder, x: Value, sizes: Sequence[Int] | None, *factors: Any) -> Value:
    """Copy cell floor(i·step) to cell i; the "exact" mode measures from the cells' centres.

    torch multiplies by the step and Resize divides by its inverse, which now and then picks the
    neighbour. So Resize serves powers of 2, and other sizes are gathered by torch's own formula.
    """
    targets, centred = _targets(g, x, sizes, factors), "exact" in g.node.op
    if (scales := _whole_factors(x, targets, bool(sizes))) and x.dtype != np.float64:
        options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return g.Resize(x, None, np.float32(scales), **options)  # type: ignore[arg-type]
    for axis, size, factor in targets:
        length, cells = g.size(x, axis), g.arange(size)
        step = _step(g, length, size, factor, False, np.float32)
        picks = g.cast(g.Mul(g.Add(g.cast(cells, np.float32), 0.5 * centred), step), np.int64)
        if factor and not centred and x.rank == 4:
            # torch's kernel for small images ignores the factor when the size stays or doubles.
            small = g.Less(g.cast(g.add(targets[0][1], targets[1][1]), np.int64), 129)
            for times in (1, 2):
                whole = g.And(small, g.Equal(g.cast(size, np.int64), g.mul(length, times)))
                picks = g.Where(whole, g.Div(cells, times), picks)
        x = g.Gather(x, g.least(picks, g.sub(length, 1)), axis=axis)
    return x


def triangle_filter(g: OnnxBuilder, distance: Value) -> Value:
    """The weight of a cell in linear interpolation."""
    return g.Relu(g.Sub(1, g.Abs(distance)))


def keys_filter(g: OnnxBuilder, distance: Value, a: float) -> Value:
    """Keys' cubic filter."""
    d = g.Abs(distance)
    near, far = formulas.polynomial(g, d, [a + 2, -a - 3, 0, 1]), formulas.polynomial(g, d, [a, -5 * a, 8 * a, -4 * a])
    return g.Where(g.Less(d, 1), near, g.Where(g.Less(d, 2), far, 0))


def _blend(g: OnnxBuilder, x: Value, axis: int, cells: Value, weights: Value) -> Value:
    """Each new cell as a weighted sum. `cells` and `weights` are [new cells, taps]."""
    picks = g.least(g.most(g.cast(cells, np.int64), 0), g.sub(g.size(x, axis), 1))
    weights = g.unsqueeze(weights, list(range(2, x.rank - axis + 1)))
    return g.reduce("ReduceSum", g.Mul(g.Gather(x, picks, axis=axis), weights), [axis + 1])


def _floats_only(x: Value) -> None:
    if not is_float(x.dtype):
        raise Unsupported(f"torch blends {x.dtype} images in fixed-point steps of its own", hint="resize in float32")


@rule(
    *_ops("upsample_bilinear2d", "upsample_linear1d", "upsample_trilinear3d", "upsample_bicubic2d"),
    "convkit.scaled_linear.default",
    "convkit.scaled_cubic.default",
    examples=[
        call(_IMAGE, [7, 3], False, None),
        call(_IMAGE, [7, 1], True, None),
        call(_IMAGE, None, False, [1.7, 0.7]),
        call(_IMAGE, [6, 9], False, None).of("aten.upsample_bicubic2d.vec"),
    ],
)
def interpolate(g: OnnxBuilder, x: Value, sizes: Sequence[Int] | None, align_corners: bool, *factors: Any) -> Value:
    """Blend the nearest 2 cells along each axis, or 4 for cubic.

    With `align_corners` the first and last cells' centres meet; without, the images' outer edges
    do, which ONNX calls half_pixel. A scale factor that gives no whole size still sets torch's
    step, and Resize cannot take both a size and a step, so that case is written out.
    """
    _floats_only(x)
    targets, cubic = _targets(g, x, sizes, factors), "cubic" in g.node.op
    stepped = not align_corners and any(factor and (sizes or factor % 1) for _, _, factor in targets)
    if not stepped and x.dtype != np.float64:
        convention = "align_corners" if align_corners else "half_pixel"
        options = {"mode": "cubic" if cubic else "linear", "coordinate_transformation_mode": convention}
        if scales := _whole_factors(x, targets, bool(sizes)):
            return g.Resize(x, None, np.float32(scales), **options)  # type: ignore[arg-type]
        return g.Resize(x, None, None, g.ints([*g.sizes(x)[:2], *(size for _, size, _ in targets)]), **options)
    x = widened(g, x)
    for axis, size, factor in targets:
        length, cells = g.size(x, axis), g.unsqueeze(g.cast(g.arange(size), x.dtype), 1)
        step = _step(g, length, size, factor, align_corners, x.dtype)
        centre = g.Mul(cells, step) if align_corners else g.Sub(g.Mul(g.Add(cells, 0.5), step), 0.5)
        if not cubic:  # an axis that keeps its size is copied, whatever the factor
            centre = g.Where(g.Equal(g.cast(size, np.int64), length), cells, centre)
        taps = g.Add(g.Floor(centre), [-1, 0, 1, 2] if cubic else [0, 1])
        distance = g.Sub(taps, centre)
        x = _blend(g, x, axis, taps, keys_filter(g, distance, -0.75) if cubic else triangle_filter(g, distance))
    return x


@rule(
    *_ops("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
    examples=[
        call(tensor(1, 2, 9, 8), [4, 11], False, None),
        call(tensor(1, 2, 9, 8), None, False, [0.4, 0.6]).of("aten._upsample_bicubic2d_aa.vec"),
    ],
)
def antialiased(g: OnnxBuilder, x: Value, sizes: Sequence[Int] | None, align_corners: bool, *factors: Any) -> Value:
    """Resize as Pillow does: when shrinking, the filter widens so that every old cell counts.

    The cubic filter is also a different one, with a = -0.5 where the plain mode has -0.75.
    """
    _floats_only(x)
    x, cubic = widened(g, x), "cubic" in g.node.op
    for axis, size, factor in _targets(g, x, sizes, factors):
        length, cells = g.size(x, axis), g.unsqueeze(g.cast(g.arange(size), x.dtype), 1)
        step = _step(g, length, size, factor, align_corners, x.dtype)
        if align_corners:
            step = g.Mul(step, g.cast(g.least(g.sub(size, 1), 1), x.dtype))
        step = g.Where(g.Equal(g.cast(size, np.int64), length), 1, step)
        centre, stretch = g.Mul(g.Add(cells, 0.5), step), g.Max(step, 1)
        reach = g.Mul(stretch, 2 if cubic else 1)
        offsets = g.arange(g.add(g.mul(g.cast(g.Ceil(reach), np.int64), 2), 1))
        taps = g.Add(g.Relu(g.Floor(g.Add(g.Sub(centre, reach), 0.5))), g.cast(offsets, x.dtype))
        distance = g.Div(g.Add(g.Sub(taps, centre), 0.5), stretch)
        weights = keys_filter(g, distance, -0.5) if cubic else triangle_filter(g, distance)
        weights = g.Where(g.Less(taps, g.cast(length, x.dtype)), weights, 0)
        x = _blend(g, x, axis, taps, g.Div(weights, g.reduce("ReduceSum", weights, [1], keepdims=True)))
    return x
