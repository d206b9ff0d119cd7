"""Round a matrix, whose rows are a layer's outputs, to 8 or 4 bits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convkit.ir.graph import Array

Range = Literal["full", "pairs", "half"]
"""x86 without VNNI adds two neighbouring products in 16 bits, which saturate if their weights add up to over 128.

`half` keeps every weight within 64. `pairs` bounds only those sums, which leaves most of the eighth bit.
"""
_STRIP = 1 << 17  # elements; the many passes over these are quick in the cache
_SHRINKS = (1.0, 0.94, 0.88, 0.82)


@dataclass(frozen=True, eq=False)
class Rounded:
    """The matrix is `levels`·`scales`, but for the columns `channels`, which are 0 there and stand in `exact`."""

    levels: Array
    """int8 `[rows, columns]` or `[rows, blocks, block]`; for 4 bits, uint8 `[rows, blocks, block / 2]`."""
    scales: Array
    channels: Array
    exact: Array
    zeros: Array | None = None
    """For 4 bits, the level of 0 in each block, two to a byte."""

    def restored(self) -> Array:
        """The 8-bit matrix as the file computes it."""
        matrix = (self.levels * self.scales).reshape(len(self.levels), -1)
        matrix[:, self.channels] = self.exact
        return matrix


def by_rows(
    matrix: Array, channels: Array, span: Range, *, together: bool = False, least: Array | float = 0.0
) -> Rounded:
    """8 bits with a scale for each row, of at least `least`; or with one scale for all `together`."""
    peaks = np.concatenate([_peaks(strip, span) for strip in _strips(matrix, channels)])
    scales = _usable(np.maximum(peaks / 127, least))[:, None]
    if together:
        scales = np.full_like(scales, np.maximum(peaks / 127, least).max() or 1)
    levels, done = np.empty(matrix.shape, np.int8), 0
    for strip in _strips(matrix, channels):
        rows = slice(done, done + len(strip))
        levels[rows], done = np.rint(np.divide(strip, scales[rows], out=strip), out=strip), rows.stop
    return Rounded(levels, scales, channels, _exact(matrix, channels))


def by_blocks(matrix: Array, channels: Array, kernel: int = 1) -> Rounded:
    """8 bits with a scale for each block of about 32 in a row, so that a large weight coarsens only its own.

    Where it can, a block holds the whole `kernel` of a multiple of four input channels, as MNN's int8 kernels need.
    """
    width = matrix.shape[1]
    sizes = (size for size in range(8, 129) if width % size == 0)
    block = min(sizes, key=lambda size: (size % (4 * kernel) > 0, abs(size - 32)), default=width)

    def one(strip: Array) -> tuple[Array, ...]:
        blocks = strip.reshape(len(strip), -1, block)
        scales = _usable(np.abs(blocks).max(-1, keepdims=True) / 127)
        return np.rint(blocks / scales).astype(np.int8), scales

    levels, scales = _in_strips(one, matrix, channels)
    return Rounded(levels, scales, channels, _exact(matrix, channels))


def by_nibbles(matrix: Array, channels: Array, energy: Array | None) -> Rounded:
    """4 bits in blocks, as MatMulNBits reads them.

    Each block takes the range that errs least, where a column counts by the `energy` of the input that it meets.
    """
    width = matrix.shape[1]
    block = 32 if width > 16 else 16
    padding = -width % block
    weights = np.ones(width) if energy is None or not energy.any() else energy / energy.mean() + 0.25
    weights[channels] = 0
    weights = np.pad(weights, (0, padding)).astype(np.float32).reshape(-1, block).T[:, None]

    def one(strip: Array) -> tuple[Array, ...]:
        # With the block first, NumPy reduces over it in long runs.
        blocks = np.pad(strip, ((0, 0), (0, padding))).reshape(len(strip), -1, block).transpose(2, 0, 1).copy()
        low, high = np.minimum(blocks.min(0), 0), np.maximum(blocks.max(0), 0)
        whole = _usable((high - low) / 15)
        zeros = np.rint(-low / whole)
        scales, least = whole, np.full_like(whole, np.inf)
        for shrink in _SHRINKS:
            steps = np.clip(np.rint(blocks / (whole * shrink)), -zeros, 15 - zeros)
            weighted = steps * weights
            fitted = (weighted * blocks).sum(0) / np.maximum((weighted * steps).sum(0), 1e-30)
            fitted = np.where(fitted > 0, fitted, whole)
            error = (weights * np.square(steps * (fitted / whole) - blocks / whole)).sum(0)
            scales, least = np.where(error < least, fitted, scales), np.minimum(error, least)
        levels = np.clip(np.rint(blocks / scales) + zeros, 0, 15).transpose(1, 2, 0)
        return _two_to_a_byte(levels), scales, _two_to_a_byte(np.pad(zeros, ((0, 0), (0, zeros.shape[1] % 2))))

    levels, scales, zeros = _in_strips(one, matrix, channels)
    return Rounded(levels, scales, channels, _exact(matrix, channels), zeros)


def prominence(matrix: Array) -> Array:
    """For each column, its largest weight in units of that weight's row."""
    found = np.zeros(matrix.shape[1], np.float32)
    for strip in _strips(matrix, np.zeros(0, np.int64)):
        size = np.abs(strip, out=strip)
        found = np.maximum(found, (size / _usable(size.mean(1, keepdims=True))).max(0))
    return found


def _strips(matrix: Array, channels: Array) -> Iterator[Array]:
    count = max(1, _STRIP // matrix.shape[1])
    for start in range(0, len(matrix), count):
        strip = np.array(matrix[start : start + count], np.float32, order="C")
        strip[:, channels] = 0
        yield strip


def _in_strips(work: Callable[[Array], tuple[Array, ...]], matrix: Array, channels: Array) -> list[Array]:
    parts = zip(*map(work, _strips(matrix, channels)), strict=True)
    return [np.ascontiguousarray(np.concatenate(each)) for each in parts]


def _peaks(strip: Array, span: Range) -> Array:
    """The magnitude in each row that becomes level 127."""
    peaks = np.maximum(strip.max(1), -strip.min(1))
    if span == "pairs" and strip.shape[1] > 1:
        return np.maximum(peaks, np.abs(strip[:, :-1:2] + strip[:, 1::2]).max(1))
    return peaks * np.float32(127 / 64) if span == "half" else peaks


def _usable(scales: Array) -> Array:
    return np.where(scales > 1e-37, scales, 1).astype(np.float32)


def _exact(matrix: Array, channels: Array) -> Array:
    return np.ascontiguousarray(matrix[:, channels], np.float32)


def _two_to_a_byte(levels: Array) -> Array:
    whole = levels.astype(np.uint8)
    return whole[..., ::2] | whole[..., 1::2] << 4
