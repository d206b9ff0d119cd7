"""Write nested dicts as the tables of `schema`."""

from __future__ import annotations

from typing import Any, BinaryIO

import flatbuffers
import numpy as np

from convkit.formats.mnn.dtypes import INT_MAX, INT_MIN
from convkit.formats.mnn.schema import ENUMS, Field, fields
from convkit.ir.graph import Array
from convkit.system.errors import ConvkitError
from convkit.system.limits import MNN_BYTES

_SCALARS = {
    "int": ("<i4", flatbuffers.Builder.PrependInt32),
    "float": ("<f4", flatbuffers.Builder.PrependFloat32),
    "byte": ("i1", flatbuffers.Builder.PrependInt8),
    "ubyte": ("u1", flatbuffers.Builder.PrependUint8),
    "bool": ("?", flatbuffers.Builder.PrependBool),
}
_STREAMED = 1024  # elements; a longer vector goes from its array straight to the file
_STRIP = 128  # columns; a transposed weight is copied in strips that fit the cache


def dump(table: str, content: dict[str, Any], file: BinaryIO) -> None:
    """Write a whole buffer. A union's value is a pair of a table's name and its content.

    Weights follow the tables, which point forward to them, so the model is never in memory twice.
    """
    encoder = _Encoder(1 << 16)
    encoder.Finish(encoder.table(table, content))
    head = encoder.Output()
    end = len(head)
    for distance, data, dtype in encoder.streamed:
        place = len(head) - distance
        head[place : place + 4] = min(end - place, MNN_BYTES.most).to_bytes(4, "little")
        end += 4 + -(-data.size * dtype.itemsize // 4) * 4
    MNN_BYTES.check(end, "The model", "Mapping with float16=True halves the weights.")
    file.write(head)
    for _, data, dtype in encoder.streamed:
        file.write(data.size.to_bytes(4, "little"))
        file.write(_contiguous(data, dtype).reshape(-1).view(np.uint8).data)
        file.write(bytes(-data.size * dtype.itemsize % 4))


def _contiguous(data: Array, dtype: Any) -> Array:
    if data.flags.c_contiguous or data.ndim < 2:
        return np.ascontiguousarray(data, dtype)
    copy = np.empty(data.shape, dtype)
    for start in range(0, data.shape[1], _STRIP):
        copy[:, start : start + _STRIP] = data[:, start : start + _STRIP]
    return copy


class _Encoder(flatbuffers.Builder):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.streamed: list[tuple[int, Array, Any]] = []
        """For each long vector: how far from the end its pointer is, its data, and the dtype to write."""

    def table(self, table: str, content: dict[str, Any]) -> int:
        layout = fields(table)
        entries = [(layout[name], *self.prepare(layout[name], value)) for name, value in content.items()]
        self.StartObject(max(field.slot for field in layout.values()) + 1)
        for field, prepend, value in entries:  # always written, so that no default of the schema's can surprise us
            if prepend is None:
                self.PrependUint32(0)
                self.streamed.append((self.Offset(), value, np.dtype(_SCALARS[field.kind][0])))
            else:
                prepend(self, value)
            self.Slot(field.slot)
        return self.EndObject()

    def prepare(self, field: Field, value: Any) -> tuple[Any, Any]:
        """How to write a field, and what. Whatever the field points to is written now."""
        pointer = flatbuffers.Builder.PrependUOffsetTRelative
        if field.kind in ENUMS:
            scalar, numbers = ENUMS[field.kind]
            return _SCALARS[scalar][1], numbers[value]
        if field.kind not in _SCALARS:
            return pointer, self.children(field, value) if field.vector else self.child(field, value)
        dtype, prepend = _SCALARS[field.kind]
        if field.kind == "int" and not isinstance(value, np.ndarray):  # arrays are checked when they are mapped
            for number in value if field.vector else [value]:
                if not INT_MIN <= number <= INT_MAX:
                    raise ConvkitError(f"The model needs the size {number:,}, which does not fit MNN's int32.")
        if not field.vector:
            return prepend, float(value) if field.kind == "float" else int(value)
        data = np.asarray(value)
        if data.size > _STREAMED:
            return None, data
        return pointer, self.CreateNumpyVector(data.astype(dtype).reshape(-1))

    def child(self, field: Field, value: Any) -> int:
        if field.kind == "string":
            return self.CreateString(value, errors="replace")
        return self.table(*value) if field.kind == "union" else self.table(field.kind, value)

    def children(self, field: Field, items: Any) -> int:
        offsets = [self.child(field, item) for item in items]
        self.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.PrependUOffsetTRelative(offset)
        return self.EndVector()
