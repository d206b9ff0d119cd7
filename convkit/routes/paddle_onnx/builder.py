"""The `g` that Paddle rules get: the ONNX builder, with Paddle's idioms and those of opsets 7 to 10."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Graph, Value, is_float
from convkit.system.errors import Unsupported

Ints = Sequence[Int] | Value
"""A list attribute: plain, computed in part, or one computed tensor."""
Number = float | Value


def values_read(graph: Graph) -> set[Value]:
    """Every value that some node or output reads, in subgraphs too."""
    graphs = [graph, *(inner for node in graph.walk() for inner in node.subgraphs)]
    return {*(v for each in graphs for v in each.outputs), *(v for node in graph.walk() for v in node.inputs)}


class PaddleBuilder(OnnxBuilder):
    """Almost any Paddle attribute may be a tensor; these methods take it either way."""

    def __init__(self, opset: int | None, read: Collection[Value] = ()) -> None:
        super().__init__(opset)
        self._read = read

    def wanted(self, index: int) -> bool:
        """Whether the model uses this result of the op."""
        return index < len(self.node.outputs) and self.node.outputs[index] in self._read

    def check(self, got: Value, wanted: Value, dynamic: frozenset[str]) -> None:
        # Paddle does not say which dynamic axes are equal, so it may know a size that we only name.
        super().check(got, wanted, frozenset())

    def scalar(self, given: Any, dtype: Any) -> Value:
        """A number, or a tensor of one element, as a tensor without axes."""
        if not isinstance(given, Value):
            if np.dtype(dtype).kind in "iu":
                limits = np.iinfo(dtype)
                given = int(min(max(given, limits.min), limits.max))
            return self.constant(given, dtype)
        return self.cast(given if given.dims == () else self.reshape(given, []), dtype)

    def integer(self, given: Any) -> Int:
        """An int if it is known now, else an int64 scalar."""
        if not isinstance(given, Value):
            return int(given)
        return self.scalar(given, np.int64) if given.const is None else int(given.const.item())

    def integers(self, given: Ints) -> list[Int]:
        """The entries of a list attribute."""
        if not isinstance(given, Value):
            return [self.integer(each) for each in given]
        if given.const is not None:
            return [int(each) for each in given.const.ravel()]
        if given.rank == 0:
            return [self.integer(given)]
        given = self.flat(given)
        if not isinstance(count := given.shape[0], int) or count > 64:
            raise Unsupported(f"the length of the list {given.name} is not known before running")
        return [self.op("Gather", self.cast(given, np.int64), index) for index in range(count)]

    def fixed(self, given: Any, what: str) -> list[int]:
        """The entries of an attribute that ONNX cannot take at run time."""
        entries = self.integers(given if isinstance(given, (list, tuple, Value)) else [given])
        if any(isinstance(entry, Value) for entry in entries):
            raise Unsupported(f"its {what} is computed at run time, and ONNX needs it fixed")
        return [entry for entry in entries if isinstance(entry, int)]

    def axis(self, given: Any, x: Value) -> int:
        """An axis of `x`, counted from the front."""
        return self.fixed(given, "axis")[0] % max(x.rank, 1)

    def known_size(self, x: Value, axis: int) -> int:
        """The length of an axis that must be fixed."""
        if not isinstance(size := x.shape[axis], int):
            raise Unsupported(f"it needs a fixed size on axis {axis} of {x.type}", hint="export with that size fixed")
        return size

    def channels_first(self, x: Value, layout: str) -> Value:
        """`x` as ONNX's image ops want it, from a layout such as NHWC."""
        return self.transpose(x, [0, -1, *range(1, x.rank - 1)]) if layout.endswith("C") and x.rank > 2 else x

    def channels_back(self, x: Value, layout: str) -> Value:
        """The reverse of `channels_first`."""
        return self.transpose(x, [0, *range(2, x.rank), 1]) if layout.endswith("C") and x.rank > 2 else x

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor."""
        return self.reshape(vector, [-1] + [1] * (rank - 1 - axis % rank))

    def larger(self, a: Value, b: Any) -> Value:
        """The elementwise maximum."""
        return self._extreme("Max", "Greater", a, self.cast(b, a.dtype))

    def smaller(self, a: Value, b: Any) -> Value:
        """The elementwise minimum."""
        return self._extreme("Min", "Less", a, self.cast(b, a.dtype))

    def _extreme(self, op: str, beats: str, a: Value, b: Value) -> Value:
        if not is_float(a.dtype) and self.opset < 12:
            return self.op("Where", self.op(beats, a, b), a, b)
        if self.opset < 8 and a.dims != b.dims:
            raise needs(f"{op} with broadcasting", 8)
        return self.op(op, a, b)

    def pad(self, x: Value, begins: Sequence[Int], ends: Sequence[Int], fill: Any = 0, mode: str = "constant") -> Value:
        """`x` padded on its last axes."""
        lead: list[Int] = [0] * (x.rank - len(begins))
        pads = [*lead, *begins, *lead, *ends]
        if all(pad == 0 for pad in pads):
            return x
        result = self.op("Pad", x, pads, self.scalar(fill, x.dtype) if mode == "constant" else None, mode=mode)
        pairs = zip(x.shape, pads, pads[x.rank :], strict=False)
        result.dims = tuple(
            size + a + b if isinstance(size, int) and isinstance(a, int) and isinstance(b, int) else None
            for size, a, b in pairs
        )
        return result

    def flat(self, x: Value) -> Value:
        """`x` as a vector."""
        return x if x.dims is not None and x.rank == 1 else self.reshape(x, [-1])
