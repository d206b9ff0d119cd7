"""Encode nested dicts as the tables of `schema`."""

from __future__ import annotations

from typing import Any

import flatbuffers
import numpy as np

from convkit.formats.mnn.schema import ENUMS, Field, fields

_SCALARS = {
    "int": ("<i4", flatbuffers.Builder.PrependInt32),
    "float": ("<f4", flatbuffers.Builder.PrependFloat32),
    "byte": ("i1", flatbuffers.Builder.PrependInt8),
    "ubyte": ("u1", flatbuffers.Builder.PrependUint8),
    "bool": ("?", flatbuffers.Builder.PrependBool),
}
_STRIP = 64  # rows; a transposed weight is copied in strips that fit the cache


def encode(table: str, content: dict[str, Any], size: int) -> memoryview:
    """A whole buffer, of about `size` bytes. A union's value is a pair of a table's name and its content."""
    builder = flatbuffers.Builder(size)
    builder.Finish(_table(builder, table, content))
    return memoryview(builder.Bytes)[builder.Head() :]


def _table(builder: flatbuffers.Builder, table: str, content: dict[str, Any]) -> int:
    layout = fields(table)
    entries: list[tuple[int, Any, Any]] = []
    for name, value in content.items():
        field = layout[name]
        if field.vector:
            entries.append((field.slot, flatbuffers.Builder.PrependUOffsetTRelative, _vector(builder, field, value)))
        elif field.kind in ENUMS:
            scalar, numbers = ENUMS[field.kind]
            entries.append((field.slot, _SCALARS[scalar][1], numbers[value]))
        elif field.kind in _SCALARS:
            entries.append((field.slot, _SCALARS[field.kind][1], float(value) if field.kind == "float" else int(value)))
        else:
            entries.append((field.slot, flatbuffers.Builder.PrependUOffsetTRelative, _child(builder, field, value)))
    builder.StartObject(max(field.slot for field in layout.values()) + 1)
    for slot, prepend, value in entries:  # always written, so that no default of the schema's can surprise us
        prepend(builder, value)
        builder.Slot(slot)
    return builder.EndObject()


def _child(builder: flatbuffers.Builder, field: Field, value: Any) -> int:
    if field.kind == "string":
        return builder.CreateString(value, errors="replace")
    return _table(builder, *value) if field.kind == "union" else _table(builder, field.kind, value)


def _vector(builder: flatbuffers.Builder, field: Field, items: Any) -> int:
    if field.kind not in _SCALARS:
        offsets = [_child(builder, field, item) for item in items]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    # The library's CreateNumpyVector would copy a weight twice more.
    data, dtype = np.asarray(items), np.dtype(_SCALARS[field.kind][0])
    builder.StartVector(dtype.itemsize, data.size, 4)
    builder.head = builder.Head() - data.size * dtype.itemsize
    place = np.frombuffer(builder.Bytes, dtype, data.size, builder.head).reshape(data.shape)
    if data.flags.c_contiguous or data.ndim < 2:
        place[...] = data
    else:
        for start in range(0, data.shape[1], _STRIP):
            place[:, start : start + _STRIP] = data[:, start : start + _STRIP]
    return builder.EndVector()
