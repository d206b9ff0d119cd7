"""Find a tensor by its numbers, whatever its name and shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from convkit.ir.graph import Array, Value, is_float

_NOISE = {2: 4e-3, 4: 1e-5, 8: 1e-10}
"""By float width: the relative error up to which two tensors are the same but for rounding."""
_SAMPLE = 64
_MASKED = 1e8


class Index:
    """Finds a tensor with the same elements in the same order. `width` is that of the coarsest float in play."""

    def __init__(self, tensors: Mapping[Value, Array], width: int) -> None:
        self.width = width
        self._groups: dict[tuple[int, bool], dict[Value, tuple[Array, Array]]] = defaultdict(dict)
        self._samples: dict[tuple[int, bool], Array] = {}
        self.add(tensors)

    def add(self, tensors: Mapping[Value, Array]) -> None:
        for value, data in tensors.items():
            if isinstance(data, np.ndarray) and data.size and data.dtype.kind not in "OSUc":
                self._groups[key(data)][value] = data, _sample(data)
                self._samples.pop(key(data), None)

    def discard(self, values: Iterable[Value]) -> None:
        gone = set(values)
        for group in self._groups.values():
            for value in gone & group.keys():
                del group[value]
        self._samples.clear()

    def find(self, data: Array) -> Value | None:
        group = self._groups.get(key(data))
        if not group:
            return None
        if key(data) not in self._samples:
            self._samples[key(data)] = np.stack([sample for _, sample in group.values()])
        values, wanted = list(group), _sample(data)
        distances = np.abs(self._samples[key(data)] - wanted).max(axis=1)
        best, least = None, np.inf
        for position in np.argsort(distances, kind="stable")[:6]:
            other, _ = group[values[position]]
            noise = _NOISE.get(min(data.itemsize, other.itemsize, self.width), 0.0) if is_float(data.dtype) else 0.0
            if least and distances[position] <= 100 * noise * np.abs(wanted).max():
                error = distance(data, other)
                if error <= noise and error < least:
                    best, least = values[position], error
        return best


def key(data: Array) -> tuple[int, bool]:
    """What two tensors must share to be compared at all."""
    return data.size, is_float(data.dtype)


def distance(one: Array, other: Array) -> float:
    """The largest difference, over the largest element."""
    ours, theirs = _comparable(one), _comparable(other)
    return float(np.abs(ours - theirs).max() / max(np.abs(ours).max(), 1e-30))


def is_telling(data: object) -> bool:
    """A tensor of one repeated value, or a size, matches too many others by chance."""
    if not isinstance(data, np.ndarray) or data.dtype.kind in "OSUc" or not data.size:
        return False
    if data.size == 1:
        return is_float(data.dtype) and float(data.item()) % 1 != 0
    return bool((data != data.flat[0]).any())


def _comparable(data: Array) -> Array:
    """Flat floats, with NaN and each exporter's own idea of "masked" made ordinary numbers."""
    flat = data.ravel().astype(np.float32 if data.dtype == np.float32 else np.float64, copy=False)
    if not is_float(data.dtype) or -_MASKED <= flat.min() <= flat.max() <= _MASKED:
        return flat
    flat = np.nan_to_num(flat, nan=12345.0)
    return np.where(np.abs(flat) > _MASKED, np.sign(flat) * 0.5, flat)


def _sample(data: Array) -> Array:
    return _comparable(data.flat[:: (data.size // _SAMPLE) | 1]).astype(np.float64)
