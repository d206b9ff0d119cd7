"""Windows, and the short-time Fourier transform."""

from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import mul
from convkit.translate.runtime.base import op, sizes_of
from convkit.translate.runtime.creation import _computed
from convkit.translate.runtime.elementwise import div
from convkit.translate.runtime.indexing import unfold
from convkit.translate.runtime.shapes import transpose
from convkit.translate.runtime.spatial import pad

SERVES = ("torch", "torch.Tensor")


def _cosine_window(length: Any, periodic: Any, terms: Any, options: Any) -> Any:
    angles = 2 * np.pi * np.arange(length) / max(length + bool(periodic) - 1, 1)
    values = sum(term * np.cos(k * angles) for k, term in enumerate(terms)) if length > 1 else np.ones(length)
    return _computed(values, options)


def hann_window(window_length: Any, periodic: bool = True, **options: Any) -> Any:
    """A raised cosine. A periodic one lacks the last point of a window that is one longer."""
    return _cosine_window(window_length, periodic, (0.5, -0.5), options)


def hamming_window(
    window_length: Any, periodic: bool = True, alpha: Any = 0.54, beta: Any = 0.46, **options: Any
) -> Any:
    """A raised cosine that does not reach zero."""
    return _cosine_window(window_length, periodic, (alpha, -beta), options)


def blackman_window(window_length: Any, periodic: bool = True, **options: Any) -> Any:
    """A sum of three cosines."""
    return _cosine_window(window_length, periodic, (0.42, -0.5, 0.08), options)


def _framing(n_fft: Any, hop_length: Any, win_length: Any, window: Any, dtype: Any) -> Any:
    """The step between frames, and the window in the middle of one."""
    window = paddle.ones([win_length or n_fft], dtype) if window is None else window
    spare = n_fft - len(window)
    return hop_length or n_fft // 4, pad(window, [spare // 2, spare - spare // 2])


@op
def stft(
    input: Any,
    n_fft: int,
    hop_length: Any = None,
    win_length: Any = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: Any = None,
    return_complex: Any = None,
) -> Any:
    """The spectrum of each frame, as frequency by time. Without `return_complex`, the two parts are a last axis."""
    hop, window = _framing(n_fft, hop_length, win_length, window, input.dtype)
    frames = mul(unfold(pad(input, [n_fft // 2] * 2, pad_mode) if center else input, -1, n_fft, hop), window)
    transform = paddle.fft.fft if frames.is_complex() or onesided is False else paddle.fft.rfft
    spectra = transpose(transform(frames, norm="ortho" if normalized else "backward"), -1, -2).contiguous()
    as_complex = frames.is_complex() if return_complex is None else return_complex
    return spectra if as_complex else paddle.as_real(spectra)


@op
def istft(
    input: Any,
    n_fft: int,
    hop_length: Any = None,
    win_length: Any = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: Any = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    """The signal whose `stft` this is: the frames overlap, and are divided by the squares of their windows."""
    spectra, scaling = transpose(input, -1, -2), "ortho" if normalized else "backward"
    if return_complex:
        frames = paddle.fft.ifft(spectra, n_fft, norm=scaling)
    else:
        frames = paddle.fft.irfft(spectra[..., : n_fft // 2 + 1], n_fft, norm=scaling)
    hop, window = _framing(n_fft, hop_length, win_length, window, frames.dtype)
    signal = paddle.signal.overlap_add(transpose(mul(frames, window), -1, -2), hop)
    weight = paddle.signal.overlap_add((window * window).unsqueeze(1).tile([1, sizes_of(input)[-1]]), hop)
    start = n_fft // 2 * bool(center)
    part = slice(start, len(weight) - start if length is None else start + length)
    signal = div(signal[..., part], weight[part])
    return signal if length is None else pad(signal, [0, length - sizes_of(signal)[-1]])
