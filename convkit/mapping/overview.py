"""A model as it is, before anything is mapped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from convkit.ir.graph import Value
from convkit.ir.origin import Origin
from convkit.mapping.source import Source
from convkit.report.markup import code, join, muted, table, tag
from convkit.report.page import Reported

_LARGEST, _OPS_IN_TEXT = 5, 24


class Overview(Reported):
    """What `inspect` returns for a source."""

    def __init__(self, source: Source) -> None:
        graph = source.graph
        self.source, self.inputs = source, list(graph.inputs)
        self.outputs = source.outputs
        self.opset = source.opset
        self.ops = dict(Counter(node.op for node in graph.walk()).most_common())
        """How often each op occurs, in subgraphs too; the most frequent first."""
        stored: dict[object, Value] = {}
        for value in graph.free_values():
            if value.const is not None:
                stored.setdefault((value.const.__array_interface__["data"][0], value.const.nbytes), value)
        self.weights = sorted(stored.values(), key=_bytes, reverse=True)
        """The stored tensors, the largest first. Tied ones count once."""
        self.size = sum(map(_bytes, self.weights))
        """Their bytes."""
        self.parameters = sum(value.const.size for value in self.weights if value.const is not None)

    @property
    def summary(self) -> str:
        source, parts = self.source, [self.source.format + (f" opset {self.opset}" if self.opset else "")]
        parts += [f"{sum(self.ops.values()):,} ops of {len(self.ops)} kinds"]
        parts += [f"{self.parameters:,} weights in {in_words(self.size)}"] if self.weights else []
        return ", ".join(parts + ([f"written by {source.producer}"] if source.producer else []))

    def html(self) -> Markup:
        ends = [(side, code(value.name), code(value.type)) for side, value in self._ends()]
        weights = [(code(v.name), code(v.type), in_words(_bytes(v))) for v in self.weights[:_LARGEST]]
        largest = table(["largest weights", "type", "size"], weights) if weights else ""
        ops = join((join([code(op), muted(f"×{count}")], "&nbsp;") for op, count in self.ops.items()), " · ")
        title = tag("p", tag("b", self.source.name), muted(f" · {self.summary}"))
        return join([title, table(["", "name", "type"], ends) if ends else "", largest, tag("p", ops)])

    def report_data(self) -> dict[str, Any]:
        def listed(values: Sequence[Value]) -> list[dict[str, Any]]:
            return [
                {"name": v.name, "dtype": v.dtype.name, "shape": None if v.dims is None else [*v.dims]} for v in values
            ]

        model = {"inputs": listed(self.inputs), "outputs": listed(self.outputs), "opset": self.opset, "size": self.size}
        model |= {"ops": [{"op": op, "count": count} for op, count in self.ops.items()]}
        return {"ok": True, "source": self.source.name, "model": model | {"weights": listed(self.weights[:_LARGEST])}}

    def report_page(self) -> tuple[str, Sequence[object]]:
        return self.source.name, [self.html()]

    def provenance(self) -> tuple[Sequence[Origin], Sequence[Path]]:
        return [node.origin for node in self.source.graph.walk()], self.source.files

    def _ends(self) -> list[tuple[str, Value]]:
        return [*(("input", value) for value in self.inputs), *(("output", value) for value in self.outputs)]

    def __repr__(self) -> str:
        rows = [(side, repr(value)) for side, value in self._ends()]
        rows += [("weight", f"{value!r}, {in_words(_bytes(value))}") for value in self.weights[:_LARGEST]]
        ops = [f"{op} ×{count}" for op, count in self.ops.items()]
        rest = f" and {len(ops) - _OPS_IN_TEXT} more" if len(ops) > _OPS_IN_TEXT else ""
        rows += [("ops", ", ".join(ops[:_OPS_IN_TEXT]) + rest)] if ops else []
        return "\n".join([f"{self.source.name}: {self.summary}", *(f"  {kind:<6}  {text}" for kind, text in rows)])


def _bytes(value: Value) -> int:
    """Types of 4 and 2 bits are held unpacked."""
    assert value.const is not None
    bits = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}.get(value.dtype.name)
    return int(value.const.nbytes if bits is None else -(-value.const.size * bits // 8))


def in_words(size: int) -> str:
    """Such as `4.2 MB`."""
    return next(
        (f"{size / unit:.3g} {name}" for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if size >= unit),
        f"{size} bytes",
    )
