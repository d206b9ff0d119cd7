"""Fourier transforms. Here a signal has a last axis of 1 if it is real, and of 2 if it is complex."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.formats.onnx.pairs import paired, parts
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.rules import named, rule
from convkit.routes.torch_onnx.rules.indexing import unfold
from convkit.routes.torch_onnx.rules.padding import pad
from convkit.system.errors import Unsupported

_FAST_AS_A_MATRIX = 1024  # points; up to here a product beats onnxruntime's DFT, but for powers of two
_LARGEST_MATRIX = 8192
_SPECTRUM = tensor(2, 5, 6, dtype="complex64")


def _signal(g: OnnxBuilder, x: Value) -> Value:
    cast = g.cast(x, g.result.dtype)
    return cast if x.kind == "complex" else g.unsqueeze(cast, x.rank)


def _resized(g: OnnxBuilder, x: Value, axis: int, length: Int, before: Int = 0) -> Value:
    """`x` cut, or filled up with zeros, to a length along one axis."""
    if isinstance(length, int) and x.shape[axis] == length:
        return x
    after = g.sub(g.sub(length, before), g.size(x, axis))
    result = pad(g, x, [0, 0] * (x.rank - 1 - axis % x.rank) + [before, after])
    return _with_length(result, x, axis, length)


def _with_length(result: Value, x: Value, axis: int, length: Int, last: Any = None) -> Value:
    dims = [*x.shape[:-1], last or x.shape[-1]]
    dims[axis] = length if isinstance(length, int) else None
    result.dims = tuple(dims)
    return result


def _dft(g: OnnxBuilder, x: Value, axis: int, points: Int, inverse: bool, onesided: bool = False) -> Value:
    """The transform, with no factor, of a signal that has `points` along `axis`."""
    bins = g.add(g.div(points, 2), 1) if onesided else points
    power_of_two = isinstance(points, int) and points > 1 and points & (points - 1) == 0
    largest = _LARGEST_MATRIX if g.opset < 17 else 0 if power_of_two else _FAST_AS_A_MATRIX
    if points <= largest if isinstance(points, int) else g.opset < 17:
        return _with_length(_as_product(g, x, axis, points, bins, inverse), x, axis, bins, 2)
    # At other lengths, onnxruntime's DFT keeps only three or four digits of a float32.
    wide = x if power_of_two else g.cast(x, np.float64)
    result = g.DFT(wide, axis=axis, inverse=int(inverse) or None, onesided=int(onesided) or None)
    result = g.Mul(result, g.cast(points, wide.dtype)) if inverse else result
    return _with_length(g.cast(result, x.dtype), x, axis, bins, 2)


def _as_product(g: OnnxBuilder, x: Value, axis: int, points: Int, bins: Int, inverse: bool) -> Value:
    """The transform as products with matrices of sines and cosines, which the model computes and does not store."""
    turns = g.Mod(g.Mul(g.unsqueeze(g.arange(points), 1), g.arange(bins)), points)
    angles = g.Mul(g.Div(g.cast(turns, x.dtype), g.cast(points, x.dtype)), 2 * math.pi * (1 if inverse else -1))
    cos, sin = g.Cos(angles), g.Sin(angles)
    real, *imag = (g.move(g.Gather(x, index, axis=x.rank - 1), axis, -1) for index in range(1 + (x.shape[-1] == 2)))
    both = [g.MatMul(real, cos), g.MatMul(real, sin)]
    if imag:
        both = [g.Sub(both[0], g.MatMul(imag[0], sin)), g.Add(both[1], g.MatMul(imag[0], cos))]
    return paired(g, *(g.move(part, -1, axis) for part in both))


def _is_own_mirror(g: OnnxBuilder, x: Value, axis: int, points: Int) -> Value:
    """Which bins along an axis are 0 or points / 2, shaped to broadcast against `x`."""
    return g.Equal(g.Mod(g.Mul(g.positions(x, axis), 2), points), 0)


def _transform(
    g: OnnxBuilder, x: Value, axes: Sequence[int], lengths: Sequence[Int], inverse: bool, onesided: bool = False
) -> Value:
    """From a signal to its spectrum; with `onesided`, to the half of the last axis that a real signal determines."""
    is_real = x.shape[-1] == 1  # then the inverse is the conjugate, down to the sign of its zeros
    for axis, points in reversed(list(zip(axes, lengths, strict=True))):
        x = _dft(g, _resized(g, x, axis, points), axis, points, inverse and not is_real, onesided and axis == axes[-1])
    if not is_real:
        return x
    if not axes:
        return _resized(g, x, -1, 2)
    # These bins are real. Rounding would put a negative one on either side of the cut, with an angle of π or -π.
    real, imag = parts(g, x)
    exact = g.constant(True)
    for axis, points in zip(axes, lengths, strict=True):
        exact = g.And(exact, _is_own_mirror(g, imag, axis, points))
    imag = g.Where(exact, g.cast(0, x.dtype), imag)
    return paired(g, real, _like(g.Neg(imag) if inverse else imag, real))


def _like(result: Value, x: Value) -> Value:
    result.dims = x.dims
    return result


def _to_real(g: OnnxBuilder, x: Value, axis: int, points: Int, inverse: bool) -> Value:
    """From half a spectrum to a real signal. A bin stands for its mirror image too, so it counts twice."""
    x = _resized(g, x, axis, g.add(g.div(points, 2), 1))
    x = _like(g.Mul(x, g.Where(_is_own_mirror(g, x, axis, points), g.cast(1, x.dtype), 2)), x)
    return parts(g, _dft(g, _resized(g, x, axis, points), axis, points, inverse))[0]


def _scaled(g: OnnxBuilder, x: Value, points: Int, norm: str | None, inverse: bool) -> Value:
    if norm != "ortho" and (norm == "forward") == inverse:
        return x
    count = g.cast(points, x.dtype)
    return _like(g.Div(x, g.Sqrt(count) if norm == "ortho" else count), x)


_FAMILIES = {
    "fft": "The discrete Fourier transform",
    "ifft": "The inverse Fourier transform",
    "rfft": "The half of a real signal's Fourier transform that determines the rest",
    "irfft": "The real signal that has this half of a Fourier transform",
    "hfft": "The real Fourier transform of a signal that mirrors this half",
    "ihfft": "Half of a real signal's inverse Fourier transform",
}
_HOW = """

    ONNX's DFT, from opset 17, takes one axis at a time. A short transform whose length is no power of two is a
    product with a matrix of sines and cosines instead, and so is every transform before opset 17.
    """


def _family(name: str) -> None:
    inverse, onesided, to_real = name[0] == "i", name in ("rfft", "ihfft"), name in ("irfft", "hfft")

    def several(
        g: OnnxBuilder, x: Value, sizes: Sequence[Int] | None, axes: Sequence[int] | None, norm: str | None
    ) -> Value:
        x = _signal(g, x)
        rank = x.rank - 1
        axes = [axis % rank for axis in (range(-len(sizes or x.shape[:-1]), 0) if axes is None else axes)]
        asked = [-1] * len(axes) if sizes is None else sizes
        lengths = [g.size(x, axis) if size == -1 else size for axis, size in zip(axes, asked, strict=True)]
        if not to_real:
            return _scaled(g, _transform(g, x, axes, lengths, inverse, onesided), g.mul(*lengths), norm, inverse)
        if asked[-1] == -1:
            lengths[-1] = g.mul(g.sub(lengths[-1], 1), 2)
        x = _transform(g, x, axes[:-1], lengths[:-1], inverse)
        return _scaled(g, _to_real(g, x, axes[-1], lengths[-1], inverse), g.mul(*lengths), norm, inverse)

    def one(g: OnnxBuilder, x: Value, n: Int | None, axis: int, norm: str | None) -> Value:
        return several(g, x, None if n is None else [n], [axis], norm)

    x = tensor(2, 6, 4, dtype="float32" if onesided else "complex64")
    rule(f"aten.fft_{name}.default", examples=[call(x), call(x, 7, 1, "ortho")])(
        named(one, name, f"{_FAMILIES[name]}, along one axis.{_HOW}")
    )
    rule(f"aten.fft_{name}n.default", f"aten.fft_{name}2.default", examples=[call(x, [3, 8], [0, 1], "forward")])(
        named(several, f"{name}n", f"{_FAMILIES[name]}, along several axes.{_HOW}")
    )


for _name in _FAMILIES:
    _family(_name)


def _window(g: OnnxBuilder, window: Value | None, length: Int | None, points: Int) -> Value:
    """The window as a signal, in the middle of `points` zeros."""
    length = points if length is None else length
    given = g.full([length, 1], 1, g.result.dtype) if window is None else _signal(g, window)
    return _resized(g, given, 0, points, g.div(g.sub(points, length), 2))


def _times(g: OnnxBuilder, x: Value, y: Value) -> Value:
    if 1 in (x.shape[-1], y.shape[-1]):
        return g.Mul(x, y)
    (a, b), (c, d) = parts(g, x), parts(g, y)
    return paired(g, g.Sub(g.Mul(a, c), g.Mul(b, d)), g.Add(g.Mul(a, d), g.Mul(b, c)))


@rule(
    "aten.stft.default",
    examples=[
        call(tensor(2, 40), 8, None, None, tensor(8), False, None, True),
        call(tensor(30, dtype="complex64"), 10, 3, 6, None, True, False, True),
    ],
)
def stft(
    g: OnnxBuilder,
    x: Value,
    points: Int,
    hop: Int | None,
    length: Int | None,
    window: Value | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Value:
    """Cut a signal into overlapping frames, weigh each with the window, and transform it.

    torch gives [bins, frames], the other way round from ONNX's STFT. Its `center` is a pad before this op.
    """
    x = _signal(g, x)
    if align_to_window and length is not None:
        margin = g.div(g.sub(points, length), 2)
        x = pad(g, x, [0, 0, margin, margin])
    frames = g.swap(unfold(g, x, x.rank - 2, points, g.div(points, 4) if hop is None else hop), -1, -2)
    frames = _times(g, frames, _window(g, window, length, points))
    half = frames.shape[-1] == 1 if onesided is None else onesided
    spectrum = _transform(g, frames, [frames.rank - 2], [points], False, half)
    return g.swap(_scaled(g, spectrum, points, "ortho" if normalized else None, False), -2, -3)


def _overlapped(g: OnnxBuilder, frames: Value, hop: Int) -> Value:
    """The sum of [..., frames, points], each `hop` further on. It may end in some zeros.

    Each frame is cut into pieces of one hop, and there is a row for each piece's place in its frame. Rows that are
    read back one piece shorter than they were written slip by one piece each, and then they only need adding up.
    """
    *batch, count, points = g.sizes(frames)
    pieces = g.div(g.add(points, g.sub(hop, 1)), hop)
    rows = g.swap(g.reshape(_resized(g, frames, -1, g.mul(pieces, hop)), [*batch, count, pieces, hop]), -2, -3)
    width = g.add(count, pieces)
    flat = g.reshape(_resized(g, rows, -2, width), [*batch, g.mul(pieces, width, hop)])
    length = g.mul(g.sub(width, 1), hop)
    slipped = g.reshape(g.slice(flat, -1, 0, g.mul(pieces, length)), [*batch, pieces, length])
    return g.reduce("ReduceSum", slipped, [-2])


@rule(
    "aten.istft.default",
    "convkit.istft.default",
    examples=[
        call(_SPECTRUM, 8, None, None, tensor(8, low=0.5)),
        call(tensor(10, 4, dtype="complex64"), 10, 3, 10, None, False, True, False, 17, True),
        call(_SPECTRUM, 8, 2, None, None, True, False, None, 9, False).of("convkit.istft.default"),
    ],
)
def istft(
    g: OnnxBuilder,
    z: Value,
    points: Int,
    hop: Int | None,
    window_length: Int | None,
    window: Value | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Int | None,
    return_complex: bool,
) -> Value:
    """Transform each frame back, weigh it, add the frames where they overlap, and divide by the windows' squares.

    ONNX has no inverse of its STFT. Where torch refuses a window that leaves a sample uncovered, the model stops too.
    """
    if window is not None and window.kind == "complex":
        raise Unsupported("its window is complex")
    hop, frames = g.div(points, 4) if hop is None else hop, g.swap(z, -2, -3)
    axis, count = frames.rank - 2, g.size(frames, -3)
    if return_complex:
        signals = g.move(_dft(g, frames, axis, points, True), -1, 0)
    else:
        signals = _to_real(g, frames, axis, points, True)
    weights = g.squeeze(_window(g, window, window_length, points), 1)
    signals = _like(g.Mul(_scaled(g, signals, points, "ortho" if normalized else None, True), weights), signals)
    start, whole = g.div(points, 2) if center else 0, g.add(points, g.mul(hop, g.sub(count, 1)))
    end = g.sub(whole, start) if length is None else g.least(g.add(start, length), whole)
    total = g.slice(_overlapped(g, signals, hop), -1, start, end)
    cover = g.slice(_overlapped(g, g.expand(g.unsqueeze(g.Mul(weights, weights), 0), [count, 1]), hop), -1, start, end)
    result = g.Div(total, g.require(cover, g.Not(g.Less(cover, 1e-11)), "the windows of istft cover every sample"))
    result = result if length is None else _resized(g, result, -1, length)
    return g.move(result, 0, -1) if return_complex else result
