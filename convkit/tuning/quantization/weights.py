"""Find a draft's weights, with every node that reads each, and what those nodes were seen to be fed."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from convkit.ir.graph import Array, Graph, Node, Value, is_float
from convkit.mapping.draft import Draft
from convkit.tuning.kernels import DOMAIN
from convkit.tuning.quantization.rounding import prominence
from convkit.tuning.tuned import memory_of

Kind = Literal["product", "lookup", "convolution", "other"]
_WEIGHTS_AT = {
    **dict.fromkeys(("onnx.MatMul", "onnx.Gemm", f"{DOMAIN}.FusedMatMul"), (0, 1)),
    **dict.fromkeys(("onnx.Conv", "onnx.ConvTranspose", "onnx.DeformConv", f"{DOMAIN}.Attention"), (1,)),
    **dict.fromkeys(("onnx.LSTM", "onnx.GRU", "onnx.RNN"), (1, 2)),
    "onnx.Einsum": (0, 1, 2),
    "onnx.Gather": (0,),
    f"{DOMAIN}.EmbedLayerNormalization": (2, 3, 4),
}
_TABLES = ("embedding", "lookup_table", "onnx.Gather")
_LARGEST = 9e3  # a matrix that holds more is a mask, or no learned weight
_ROWS_KEPT = 128
_CHANNELS, _MOST_CHANNELS = 1 / 96, 1 / 16
"""The share of a product's inputs that stays in float32 if it stands out, and if it stands far out."""
_STANDS_OUT, _FAR_OUT = 1.5, 8.0


@dataclass(frozen=True, eq=False)
class Use:
    """One input of one node."""

    layer: str
    node: Node
    position: int
    kind: Kind
    shape: tuple[int, ...]

    def per_weight(self, per_channel: Array) -> Array:
        """For a convolution: a figure of each input channel, beside each entry of the matrix."""
        count, inner, *window = self.shape
        groups = np.repeat(per_channel.astype(np.float32).reshape(-1, inner), math.prod(window), 1)
        return groups if len(groups) == 1 else np.repeat(groups, count // len(groups), 0)

    def drift(self, error: Array, mean: Array) -> Array:
        """For a convolution: what an error in the matrix adds to each output, given each input channel's mean."""
        return np.asarray((error * self.per_weight(mean)).sum(1))


@dataclass(eq=False)
class Weight:
    """A matrix with a row for each output or for each id. Tied weights are one."""

    matrix: Array
    uses: list[Use] = field(default_factory=list)
    rows: list[Array] = field(default_factory=list)
    """Some of the vectors that it was multiplied by."""
    count: int = 0
    """How many there were in all."""
    meets_inputs: bool = False
    """Whether it reads the model's own input, whose signs an example does not promise."""
    _sums: Array | float = 0.0
    _squares: Array | float = 0.0

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(use.layer for use in self.uses))

    @property
    def kinds(self) -> set[Kind]:
        return {use.kind for use in self.uses}

    @property
    def mean(self) -> Array:
        """Of each input channel."""
        return np.asarray(self._sums) / self.count

    @property
    def energy(self) -> Array | None:
        """The mean square of each input channel."""
        return np.asarray(self._squares) / self.count if self.count else None

    def see(self, rows: Array, cases: int) -> None:
        """Take note of input vectors, from one of so many cases."""
        squares = np.einsum("ij,ij->j", rows, rows)
        if len(rows) and np.isfinite(squares).all():
            self._sums, self._squares = self._sums + rows.sum(0), self._squares + squares.astype(np.float64)
            self.count += len(rows)
            if "product" in self.kinds and sum(map(len, self.rows)) < _ROWS_KEPT:
                self.rows.append(rows[:: math.ceil(len(rows) / max(8, _ROWS_KEPT // cases))].copy())

    @cached_property
    def outliers(self) -> Array:
        """The input channels of a product that would coarsen the scales of all others, by their values or weights."""
        if "product" not in self.kinds or (energy := self.energy) is None or not energy.any():
            return np.zeros(0, np.int64)
        size, peaks = np.sqrt(energy), prominence(self.matrix)
        usual = np.sort(size)[: math.ceil(len(size) * (1 - _MOST_CHANNELS))].mean() or size.mean()
        score = (size / usual + 0.5) / 1.5 * np.maximum(peaks / (np.median(peaks) or 1), 1)
        first = np.argsort(-score, kind="stable")[: math.ceil(len(score) * _MOST_CHANNELS)]
        bars = np.where(np.arange(len(first)) < int(len(score) * _CHANNELS), _STANDS_OUT, _FAR_OUT)
        return np.sort(first[score[first] > bars]).astype(np.int64)

    @cached_property
    def zero(self) -> int:
        """The level for 0 that suits the inputs: low after a ReLU or a GELU, which gains them a bit."""
        rows = np.delete(np.concatenate(self.rows), self.outliers, 1)
        low, high = np.maximum(-rows.min(1), 0).sum(), np.maximum(rows.max(1), 0).sum()
        share = low / (low + high) if low + high and not self.meets_inputs else 0.5
        return int(np.clip(round(share * 8) * 32, 16, 240))


def find_weights(draft: Draft, live: Graph, excluded: Collection[str]) -> list[Weight]:
    """The weights that the `live` nodes of layers read, but for those of `excluded` ones."""
    every = Graph([], [node for mapping in draft.mappings for node in mapping.nodes], [])
    views = {n.outputs[0]: n for n in every.walk() if n.op in ("onnx.Transpose", "onnx.Identity")}
    needed = {node.outputs[0] for node in live.walk()}

    raw = {value for value in live.inputs if is_float(value.dtype)}
    for node in live.walk():
        if node.op not in (*_WEIGHTS_AT, "onnx.Shape") and not raw.isdisjoint(node.inputs):
            raw.update(value for value in node.outputs if "Norm" not in node.op)

    def stored(value: Value | None) -> Array | None:
        if value is None or (view := views.get(value)) is None:
            return None if value is None else value.const
        data = stored(view.args[0])
        return data if data is None or view.op == "onnx.Identity" else data.transpose(view.kwargs.get("perm"))

    found: dict[Hashable, list[Weight]] = {}
    for mapping in (mapping for mapping in draft.mappings if mapping.node.name not in excluded):
        for node in Graph([], list(mapping.nodes), []).walk():
            if node.op not in _WEIGHTS_AT or node.outputs[0] not in needed:
                continue
            data = [stored(arg) for arg in node.args]
            if node.op == "onnx.Gather" and not (mapping.node.subgraphs or any(t in mapping.node.op for t in _TABLES)):
                continue
            for position, kind, matrix, shape in _matrices(node, data):
                alike = found.setdefault((matrix.shape, matrix.flat[:: matrix.size // 64 + 1].tobytes()), [])
                weight = next((each for each in alike if _is_same(each.matrix, matrix)), None)
                if weight is None and matrix.min() > -_LARGEST and matrix.max() < _LARGEST:
                    alike.append(weight := Weight(matrix))
                if weight is not None:
                    weight.uses.append(Use(mapping.node.name, node, position, kind, shape))
                    weight.meets_inputs |= node.args[0] in raw
    return [weight for alike in found.values() for weight in alike]


def _is_same(one: Array, other: Array) -> bool:
    """Other exporters store a tied weight twice."""
    return memory_of(one) == memory_of(other) or np.array_equal(one, other)


def _matrices(node: Node, data: list[Array | None]) -> Iterator[tuple[int, Kind, Array, tuple[int, ...]]]:
    if all(each is not None for each, arg in zip(data, node.args, strict=True) if arg is not None):
        return
    for position in (position for position in _WEIGHTS_AT[node.op] if position < len(data)):
        weight = data[position]
        if weight is None or weight.dtype not in (np.float32, np.float16) or weight.ndim < 2 or not weight.size:
            continue
        if node.op == "onnx.Gather":
            if weight.ndim == 2 and weight.shape[1] >= 8 and not node.kwargs.get("axis"):  # each row needs a scale
                yield position, "lookup", weight, weight.shape
        elif position == 1 and weight.ndim == 2 and _is_product(node):
            yield position, "product", weight if node.kwargs.get("transB") else weight.T, weight.shape
        else:
            by_first = "Conv" in node.op or weight.shape[-1] < 16
            matrix = weight.reshape(len(weight), -1) if by_first else weight.reshape(-1, weight.shape[-1])
            yield position, "convolution" if node.op == "onnx.Conv" else "other", matrix, weight.shape


def _is_product(node: Node) -> bool:
    if node.op != f"{DOMAIN}.Attention":
        return node.op in ("onnx.MatMul", "onnx.Gemm")
    is_plain = len(node.outputs) == 1 and node.kwargs.keys() <= {"num_heads", "scale", "unidirectional"}
    return is_plain and not any(node.args[3:5]) and len(node.args) <= 6
