"""Notice when weights that a source shares with the user have changed."""

from __future__ import annotations

import zlib
from collections.abc import Callable

import numpy as np

from convkit.formats.torch.turns import turn
from convkit.ir.graph import Array, Graph
from convkit.system.errors import ConvkitError

_ROW = 4096


class Fingerprints:
    """Of a graph's `shared` constants. torch's version counters would miss a write through `.data` or NumPy."""

    def __init__(self, model: str, graph: Graph, shared: Callable[[Array], bool]) -> None:
        self.model = model
        weights = [(value.name, value.const) for value in graph.free_values() if value.const is not None]
        self.known = [(name, data, _fingerprint(data)) for name, data in weights if shared(data)]

    @turn()  # a run in another thread may have written what it is yet to undo
    def check(self) -> None:
        for name, data, known in self.known:
            if _fingerprint(data) != known:
                raise ConvkitError(
                    f"The weight {name} of {self.model} has changed since it was loaded, and convkit holds no copy "
                    "of it. Load the model again."
                )


def _fingerprint(array: Array) -> int:
    """A checksum of the sums of the rows and of the columns, which runs at the speed of memory."""
    data = array.ravel("K").view(np.uint8)
    whole = data.size - data.size % (8 * _ROW)
    table = data[:whole].view(np.uint64).reshape(-1, _ROW)
    sums = table.sum(0).tobytes() + table.sum(1).tobytes() if whole else b""
    return zlib.crc32(sums + data[whole:].tobytes())
