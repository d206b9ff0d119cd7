"""Fourier transforms, as products with a matrix of sines and cosines. That costs n² for n points."""

from __future__ import annotations

import math
from typing import Any

from convkit.formats.mnn.dtypes import FLOAT, INT64
from convkit.formats.mnn.movement import axis_of, known
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.system.errors import Unsupported

_LONGEST = 4096  # points; the matrix for more would take hundreds of megabytes


def _transform(g: Builder, x: Value, points: Any, bins: Any, inverse: int = 0) -> Value:
    """The DFT of [..., samples, 1 or 2] as [..., bins, 2]. Samples are cut or padded to `points`."""
    if isinstance(points, int) and points > _LONGEST:
        raise Unsupported(
            f"a transform of {points} points is too long to do as a matrix product; the limit is {_LONGEST}"
        )
    if x.shape[-1] not in (1, 2):
        raise Unsupported("whether its input is real or complex is not known before running")
    x = g.slice(x, -2, 0, points)
    turns = g.binary("MOD", g.mul(g.unsqueeze(g.arange(g.size(x, -2)), 1), g.arange(bins)), points)
    angles = g.div(g.mul(g.cast(turns, FLOAT), 2 * math.pi * (1 if inverse else -1)), g.cast(points, FLOAT))
    cos, sin, real = g.unary("COS", angles), g.unary("SIN", angles), g.gather(x, 0, -1)
    parts = [g.matmul(real, cos), g.matmul(real, sin)]
    if x.shape[-1] == 2:
        imaginary = g.gather(x, 1, -1)
        parts = [g.sub(parts[0], g.matmul(imaginary, sin)), g.add(parts[1], g.matmul(imaginary, cos))]
    return g.stack([g.div(part, g.cast(points, FLOAT)) if inverse else part for part in parts], -1)


@rule("onnx.DFT", examples=[call(tensor(2, 6, 1), onesided=1), call(tensor(1, 5, 2, 2), 7, 1, inverse=1)])
def dft(
    g: Builder, x: Value, length: Value | None = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    """The last axis holds the real and imaginary parts. `onesided` keeps the half that a real signal determines."""
    axis = -2 if axis is None else known(g.scalar(axis))
    if axis is None:
        raise Unsupported("its axis is computed at run time")
    if inverse and onesided:
        raise Unsupported("the inverse of a one-sided transform has no rule")
    axis = axis_of(x, axis)
    points = g.size(x, axis) if length is None else g.scalar(g.retyped(length, INT64))
    bins = g.add(g.div(points, 2), 1) if onesided else points
    return g.move(_transform(g, g.move(x, axis, -2), points, bins, inverse), -2, axis)


@rule("onnx.STFT", examples=[call(tensor(2, 20, 1), 4, tensor(8)), call(tensor(1, 9, 2), 2, None, 4, onesided=0)])
def stft(
    g: Builder, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    """Gather overlapping frames, weigh them with the window, and transform each."""
    x = g.unsqueeze(x, 2) if x.rank == 2 else x
    points = g.size(window, 0) if window else g.scalar(g.retyped(length, INT64)) if length else g.size(x, 1)
    hop = g.scalar(g.retyped(step, INT64))
    starts = g.arange(g.add(g.sub(g.size(x, 1), points), 1), 0, hop)
    frames = g.gather(x, g.add(g.unsqueeze(starts, 1), g.arange(points)), 1)
    frames = g.mul(frames, g.unsqueeze(window, 1)) if window else frames
    return _transform(g, frames, points, g.add(g.div(points, 2), 1) if onesided else points)
