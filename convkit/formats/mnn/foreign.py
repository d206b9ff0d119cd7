"""An MNN file as one side of a comparison. Only its inputs and outputs are read."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers.table import Table

from convkit.comparison.foreign import Candidate
from convkit.formats.mnn import schema
from convkit.ir.graph import Graph, Value
from convkit.runtimes.mnn import MNN
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError
from convkit.system.files import check_model_file

_DTYPES = {1: "float32", 3: "int32", 4: "uint8", 6: "int8"}


class MnnFile(Candidate):
    format = "mnn"
    runtime = MNN
    narrows = True

    def __init__(self, path: Path) -> None:
        check_model_file(path)
        try:
            graph = _ends(np.memmap(path, mode="r").data)
        except (struct.error, LookupError, TypeError, ValueError) as error:
            raise ConvkitError(
                f"{path} is not a usable MNN model: it is cut short, damaged or of another format."
            ) from error
        super().__init__(path.absolute(), path.name, graph, [path.absolute()])

    def open(self, runtime: Runtime, options: RunOptions) -> Session:
        return runtime.open(self.given, options)


def _ends(data: Any) -> Graph:
    def place(table: Table, kind: str, field: str) -> int:
        return int(table.Offset(4 + 2 * schema.fields(kind)[field].slot))

    def items(table: Table, kind: str, field: str) -> range:
        if not (at := place(table, kind, field)):
            return range(0)
        if (start := table.Vector(at)) + 4 * table.VectorLen(at) > len(data):
            raise ValueError(field)
        return range(start, start + 4 * table.VectorLen(at), 4)

    def number(position: int) -> int:
        return int(struct.unpack_from("<i", data, position)[0])

    net = Table(data, number(0))
    names, outputs = ([net.String(at).decode() for at in items(net, "Net", x)] for x in ("tensorName", "outputName"))
    inputs, unread = [], dict[str, None]()
    for op in (Table(data, net.Indirect(at)) for at in items(net, "Net", "oplists")):
        read, made = ([names[number(at)] for at in items(op, "Op", x)] for x in ("inputIndexes", "outputIndexes"))
        unread = {name: None for name in (*unread, *made) if name not in read} if not outputs else unread
        if (at := place(op, "Op", "type")) and number(op.Pos + at) == schema.OPS["Input"][0]:
            main = Table(data, op.Indirect(op.Pos + place(op, "Op", "main")))
            dtype = _DTYPES[number(main.Pos + at) if (at := place(main, "Input", "dtype")) else 1]
            sizes = enumerate(map(number, items(main, "Input", "dims")))
            inputs.append(Value(made[0], np.dtype(dtype), tuple(n if n >= 0 else f"{made[0]}_{i}" for i, n in sizes)))
    if not (outputs := outputs or list(unread)):
        raise ValueError("no outputs")
    return Graph(inputs, [], [Value(name, np.dtype(np.float32)) for name in outputs], outputs)
