"""Paddle's files of weights: tensor records one after another, with no names."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterable, Sequence
from io import BufferedReader
from pathlib import Path

import numpy as np

from convkit.formats.paddle import wire
from convkit.formats.paddle.program import Damaged, declared
from convkit.ir.graph import Array, Value

_MAX_LOD_LEVELS = 16


def read_records(path: Path, wanted: Sequence[Value]) -> dict[str, Array]:
    """The tensors of a file that holds exactly `wanted`, in that order."""
    with path.open("rb") as file:
        records = _Records(file)
        arrays = {value.name: records.tensor(value) for value in wanted}
        if records.left:
            raise Damaged(f"{records.left} bytes follow the {len(wanted)} parameters that the model declares")
    return arrays


def write_records(path: Path, arrays: Iterable[Array]) -> None:
    """Write a combined file."""
    with path.open("wb") as file:
        for array in arrays:
            head = wire.message("Tensor")(dtype=wire.code_of(array.dtype.name), dims=array.shape).SerializeToString()
            file.write(struct.pack("<IQIi", 0, 0, 0, len(head)) + head)
            file.write(array.reshape(-1).view(np.uint8).data)


class _Records:
    def __init__(self, file: BufferedReader) -> None:
        self.file, self.left, self.name = file, os.fstat(file.fileno()).st_size, ""

    def claim(self, count: int) -> int:
        """Checked before anything is allocated, so that no header can ask for more than the file has."""
        if not 0 <= count <= self.left:
            raise Damaged(f"it is cut short: parameter {self.name!r} needs {count} more bytes, and {self.left} remain")
        self.left -= count
        return count

    def number(self, layout: str) -> int:
        return int(struct.unpack(layout, self.file.read(self.claim(struct.calcsize(layout))))[0])

    def expect(self, holds: bool) -> None:
        if not holds:
            raise Damaged(f"no tensor record starts where parameter {self.name!r} should")

    def tensor(self, wanted: Value) -> Array:
        self.name = wanted.name
        self.expect(self.number("<I") == 0)
        levels = self.number("<Q")
        self.expect(levels <= _MAX_LOD_LEVELS)
        for _ in range(levels):
            self.file.seek(self.claim(self.number("<Q")), os.SEEK_CUR)
        self.expect(self.number("<I") == 0)
        head = wire.message("Tensor").FromString(self.file.read(self.claim(self.number("<i"))))
        found = declared(self.name, wire.dtype_of(head.dtype), head.dims)
        self.expect(None not in found.shape)
        self.claim(math.prod(head.dims) * found.dtype.itemsize)
        if found.dtype != wanted.dtype or not _fits(found, wanted):
            raise Damaged(f"it holds {found.type} where the model declares {self.name!r} as {wanted.type}")
        array = np.empty(head.dims, found.dtype)
        self.file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


def _fits(found: Value, wanted: Value) -> bool:
    if wanted.dims is None:
        return False
    if found.rank != wanted.rank:  # releases differ on whether a single number has an axis
        return {found.shape, wanted.shape} == {(), (1,)}
    return all(theirs in (None, ours) for ours, theirs in zip(found.shape, wanted.shape, strict=True))
