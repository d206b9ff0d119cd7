"""Resizing and sampling images."""

import itertools
import math
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F

from convkit.translate.runtime import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from convkit.translate.runtime.base import all_learning, ntuple, refuse, sizes_of
from convkit.translate.runtime.indexing import index_select

SERVES = ("torch.nn.functional",)


def _cubic(distance: Any, a: Any) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a * (distance < 2))


def _taps(size: Any, new: Any, scale: Any, mode: Any, align_corners: Any, antialias: Any) -> Any:
    """For each output cell on one axis, the input cells that it reads and their weights."""
    out, cubic = np.arange(new)[:, None], mode == "bicubic"
    if align_corners:
        scale = (size - 1) / (new - 1) if new > 1 else 0.0
    if mode.startswith("nearest"):  # in single precision, as torch rounds it
        position = (out + 0.5 * (mode == "nearest-exact")).astype("float32") * np.float32(scale)
        return np.floor(position).astype("int64").clip(0, size - 1), None
    if antialias:
        stretch, centre = np.maximum(scale, 1.0), scale * (out + 0.5)
        reach = (1 + cubic) * stretch
        cells = np.floor(centre - reach + 0.5).astype("int64") + np.arange(2 * math.ceil(reach) + 1)
        distance = np.abs(cells + 0.5 - centre) / stretch
        weights = (_cubic(distance, -0.5) if cubic else (1 - distance).clip(0)) * ((cells >= 0) & (cells < size))
        return cells.clip(0, size - 1), weights / weights.sum(1, keepdims=True)
    position = scale * out if align_corners else scale * (out + 0.5) - 0.5
    cells = np.floor(position).astype("int64") + np.arange(-cubic, 2 + cubic)
    distance = np.abs(cells - position)
    return cells.clip(0, size - 1), _cubic(distance, -0.75) if cubic else 1 - distance


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: bool = False,
) -> Any:
    """Resize one axis at a time with torch's sampling positions, which follow `scale_factor` rather than the sizes."""
    rank, old = input.ndim - 2, sizes_of(input)[2:]
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if mode not in ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"):
        raise NotImplementedError(f"interpolate has no mode {mode!r}")
    factors = scale_factor if isinstance(scale_factor, (tuple, list)) else [scale_factor] * rank
    if any(map(paddle.is_tensor, (*old, *(() if size is None else ntuple(size, rank))))):  # left open for an export
        refuse(open_sizes=antialias or recompute_scale_factor)
        size, scales = (None, list(factors)) if size is None else (list(ntuple(size, rank)), None)
        return F.interpolate(input, size, scales, mode, bool(align_corners))
    sizes = [math.floor(n * f) for n, f in zip(old, factors, strict=True)] if size is None else ntuple(size, rank)
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[rank - 1](input, sizes)
    for dim, (length, new, factor) in enumerate(zip(old, sizes, factors, strict=True), 2):
        scale = length / new if factor is None or recompute_scale_factor else 1 / factor
        if mode == "nearest" and rank == 2 and sum(sizes) <= 128 and new in (length, 2 * length):
            scale = length / new  # torch's kernel for small images ignores the factor at these two sizes
        if new == length and (scale == 1 or mode.endswith("linear")):
            continue
        cells, weights = _taps(length, new, scale, mode, align_corners, antialias)
        taps = [index_select(input, dim, paddle.to_tensor(column.copy())) for column in cells.T]
        if weights is not None:
            weights = paddle.to_tensor(weights.T.copy(), input.dtype).reshape([-1, new] + [1] * (rank + 1 - dim))
            taps = [tap * weight for tap, weight in zip(taps, weights, strict=True)]
        input = paddle.add_n(taps) if len(taps) > 1 else taps[0]
    return input


def upsample(
    input: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: Any = None
) -> Any:
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_bilinear(input: Any, size: Any = None, scale_factor: Any = None) -> Any:
    """Bilinear `interpolate`, with the corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", True)


def grid_sample(
    input: Any, grid: Any, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: Any = None
) -> Any:
    """Read an image at given points.

    Corners are not aligned unless told; in Paddle they are. Paddle has no bicubic mode.
    """
    aligned = bool(align_corners)
    input, grid = all_learning(input, grid)
    if mode != "bicubic":
        return F.grid_sample(input, grid, mode, padding_mode, aligned)
    sizes = paddle.to_tensor(list(sizes_of(input)[:1:-1]), grid.dtype)
    scale, middle = (sizes - aligned) / 2, (sizes - 1) / 2
    position, result = grid * scale + middle, 0.0
    for offsets in itertools.product(range(-1, 3), repeat=2):
        cell = paddle.floor(position).detach() + paddle.to_tensor(offsets, grid.dtype)
        distance = paddle.abs(cell - position)
        near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (((distance - 5) * distance + 8) * distance - 4)
        weights = paddle.where(distance <= 1, near, far)
        values = F.grid_sample(input, (cell - middle) / scale, "nearest", padding_mode, aligned)
        result = result + values * (weights[..., 0] * weights[..., 1]).unsqueeze(1)
    return result


def affine_grid(theta: Any, size: Any, align_corners: Any = None) -> Any:
    """The points that `grid_sample` reads for an affine map.

    Corners are not aligned unless told; in Paddle they are.
    """
    return F.affine_grid(theta, list(size), bool(align_corners))
