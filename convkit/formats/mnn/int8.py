"""Weights that were quantized, found again by their values, so that they take one byte each.

A model may spell a quantized weight in many ways, and passes fold scales into it. Whatever was done, each output
channel, or each block of it, is then whole multiples of one step. Nothing is rounded here: a weight of another form
stays float.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from convkit.ir.graph import Array

_LEVELS = 255
_SLACK = 1e-4  # of a step; float32's rounding of 255 steps, a few times over
_BLOCKS = range(256, 15, -1)  # weights that may have a step of their own
_PACKED = 4  # input channels
_SAMPLE = 32  # elements, which tell most float weights at once


def whole_steps(rows: Array) -> tuple[Array, Array] | None:
    """Whole numbers that span at most 256 values in each row, and each row's step, whose product is `rows`."""
    if _steps(rows[-1:, :_SAMPLE]) is None or (steps := _steps(rows)) is None:
        return None
    whole = np.rint(rows / steps[:, None])
    return (whole.astype(np.int16), steps) if np.ptp(whole, axis=1).max() <= _LEVELS else None


def _steps(rows: Array) -> Array | None:
    """A row's smallest magnitude is most often one step, and else a few."""
    sizes = np.abs(rows)
    largest = sizes.max(1)
    if not np.isfinite(largest).all():
        return None
    smallest = sizes.min(1, initial=np.inf, where=sizes > 0)
    steps, left = np.ones(len(rows), np.float32), np.flatnonzero(largest)
    for count in range(1, _LEVELS + 1):
        levels = np.rint(largest[left].astype(np.float64) / smallest[left] * count)
        if not left.size or levels.max() > _LEVELS:
            break
        steps[left] = largest[left] / levels
        quotients = sizes[left] / steps[left, None]
        left = left[np.abs(quotients - np.rint(quotients)).max(1) > _SLACK]
    return None if left.size else steps


def _block_sizes(weight: Array) -> list[int]:
    """How many weights in a row may share a step, the most first, as far as the last channel shows.

    In its mode for low memory, MNN misreads a block that is not the whole kernels of some packs of input channels.
    """
    last = weight[-1].reshape(1, -1)
    if _steps(last[:, : _BLOCKS[-1]]) is None:
        return []
    blocks = (size for size in _BLOCKS if last.size % size == 0 and size % (_PACKED * weight[0, 0].size) == 0)
    return [size for size in (last.size, *blocks) if _steps(last.reshape(-1, size)) is not None]


def is_quantized(weight: Array) -> bool:
    """Whether a convolution's last channel could be stored in bytes."""
    return bool(_block_sizes(weight))


def as_convolution_takes_it(weight: Array) -> dict[str, Any] | None:
    """The `IDSTQuan` table for a weight whose first axis is the output's channels, if it is quantized."""
    channels, area = len(weight), weight[0].size
    sizes = _block_sizes(weight)
    found = next(filter(None, (whole_steps(weight.reshape(-1, size)) for size in sizes)), None)
    if found is None:
        return None
    whole, steps = found
    table: dict[str, Any] = {"type": 1, "quantScale": 1.0, "aMaxOrBits": 8, "alpha": steps}
    lowest = np.full((len(whole), 1), -128, np.int16)
    if whole.min() < -128 or whole.max() > 127:  # with a zero point, each channel also stores its least value
        lowest = whole.min(1, keepdims=True)
        table |= {"alpha": np.stack([lowest[:, 0] * steps, steps], 1), "aMin": -128, "readType": channels}
    is_wide = max(channels, area) > 0xFFFF
    # The shape, then how many values there are (0 for 256) and those values, then an index for each weight.
    head = (
        struct.pack("<B2IB" if is_wide else "<B2HB", 2, channels, area, 0) + np.arange(-128, 128, dtype="i1").tobytes()
    )
    buffer = np.concatenate([np.frombuffer(head, np.uint8), (whole - lowest).astype(np.uint8).ravel()])
    return table | {"buffer": buffer, "shapeInt32": is_wide}
