"""A source against a quantized twin that somebody else made, in which no value is quite the same."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from convkit.comparison.agreement import COSINE, answers, score
from convkit.comparison.by_name import ByName, namesakes
from convkit.comparison.by_outputs import Comparison
from convkit.comparison.by_rounding import OWN_ERROR, within
from convkit.comparison.damage import RankedParity
from convkit.comparison.difference import Difference
from convkit.comparison.lookalikes import is_telling
from convkit.comparison.pairing import Differences, LayerPair, Pair, Pairs
from convkit.comparison.windows import Windows, source_values
from convkit.ir.graph import Array, Graph, Node, Tensors, Value, is_float
from convkit.ir.wiring import Wiring
from convkit.mapping.loss import IN_INT4, IN_INT8, IN_STATIC_INT8, Loss
from convkit.mapping.source import Case
from convkit.system.progress import stage

_MASKED = 9e3
_QUANTIZED = re.compile(r"Quant|Integer|QLinear|NBits|Bnb4|\.Q[A-Z]|quantize_linear")
_SAMPLE, _STRIDE = 256, 200  # elements of a value, and nodes in a run
_ALIKE = 0.5  # the relative distance up to which two samples may be of one value


def differ_in_quantization(ours: Graph, theirs: Graph, *, of_one_format: bool) -> bool:
    """Whether one is quantized and the other is not, or is with other ops."""
    one, other = ({node.op for node in graph.walk() if _quantizes(node)} for graph in (ours, theirs))
    return one != other if of_one_format else bool(one) != bool(other)


def _quantizes(node: Node) -> bool:
    """By its op, or by a weight of small integers that is no mask."""
    stored = (v.const for v in node.inputs if v.const is not None and v.const.ndim > 1 and v.const.size >= _SAMPLE)
    small = (data for data in stored if re.fullmatch(r"u?int[248]", data.dtype.name))
    return bool(_QUANTIZED.search(node.op)) or any(
        len(np.unique(data.flat[:: (data.size // _SAMPLE) | 1])) > 2 for data in small
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TwinParity(Comparison, RankedParity):
    """What `compare` returns for a quantized twin."""

    cosine: float
    """Of the output that agrees least, as one vector over all cases."""

    @property
    def verdict(self) -> str:
        verdict = super().verdict
        return verdict if COSINE in verdict else f"{verdict} The outputs' cosine is {self.cosine:.4f}."


class ByLikeness(ByName):
    """Values are paired by name where most names are kept, and else with the one that is most alike."""

    _first: Case | None = None
    _is_guess = False
    """Whether a pair may be a near miss, so that only a gross error says anything against a layer."""

    @cached_property
    def allowed(self) -> float:
        """The relative error that counts as quantization's own: what `quantize` allows for the same kind."""
        nodes = [*self.source.graph.nodes, *self.foreign.graph.nodes]
        kinds = {node.op for node in nodes} | {value.dtype.name for node in nodes for value in node.inputs}
        if any(re.search("NBits|Bnb4|int4", kind) for kind in kinds):
            return IN_INT4
        return IN_STATIC_INT8 if "onnx.QuantizeLinear" in kinds else IN_INT8

    @cached_property
    def _products(self) -> dict[str, dict[str, Array]]:
        """By output and case, the three products that a cosine is made of."""
        return defaultdict(dict)

    def result(self, *fields: Any) -> TwinParity:
        sums = (np.sum(list(self._products[name].values()), 0) for name in answers([*self._products]))
        cosines = (both / np.sqrt(one * other) if one * other else one == other for both, one, other in sums)
        cosine = float(np.nan_to_num(min(cosines, default=0.0)))
        loss = Loss(allowed=self.allowed, damage=self.damage, overflows=lambda feeds: {}, is_float=False)
        first = self._first
        damage = cache(lambda layers: self.damage(layers, first.feeds) if first else {})
        quantized = self.quantized(first) if first else frozenset()
        return TwinParity(*fields, quantized=quantized, loss=loss, measure_damage=damage, cosine=cosine)

    def quantized(self, case: Case) -> frozenset[str]:
        """The layers that either side computes with quantized values."""
        cuts = ((ours, self._own_cut(ours) + self.cut(theirs)) for ours, theirs in self.pairs(case).items())
        return frozenset(self.layer(ours).name for ours, nodes in cuts if any(map(_quantizes, nodes)))

    def layer(self, ours: Value) -> Node:
        """Of layers that the other side has merged, as a product and its bias, the one with the largest weight."""

        def weight(node: Node) -> int:
            return max((v.const.size for v in node.inputs if v.const is not None and v.const.ndim > 1), default=0)

        nodes = self._own_cut(ours)
        return (
            max(reversed(nodes), key=weight) if any(map(_quantizes, nodes + self.cut(self._pairs[ours]))) else nodes[-1]
        )

    def _own_cut(self, ours: Value) -> list[Node]:
        return self.source.wiring.before([ours], self._pairs.__contains__)[0]

    def outputs(self, case: Case) -> Pairs:
        self._first = self._first or case
        pairs = super().outputs(case)
        for name, (reference, actual, *_) in pairs.items():
            if isinstance(actual, np.ndarray) and is_float(actual.dtype) and actual.shape == np.shape(reference):
                a, b = (np.where(np.isfinite(reference), side, 0).astype(float).ravel() for side in (reference, actual))
                self._products[name][case.name] = np.array([a @ b, a @ a, b @ b])
        return {name: self._loosened(case, name, pair, self.allowed) for name, pair in pairs.items()}

    def unoptimized(self, case: Case) -> Pairs:
        return {
            name: self._loosened(case, name, pair, self.allowed) for name, pair in super().unoptimized(case).items()
        }

    def reconsider(self, case: Case, outputs: Differences, accumulated: Differences) -> Differences:
        return outputs

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        quantized = self.quantized(case)
        for each in super().layers(case, only):
            if not each.isolated or each.layer in quantized or self._is_guess:
                each = each._replace(
                    pair=self._loosened(case, "", each.pair, OWN_ERROR if each.isolated else self.allowed)
                )
            yield each

    def damage(self, layers: Sequence[str], feeds: Tensors) -> dict[str, float]:
        """What each quantized layer does to the source's answer, or its own error if the source cannot resume."""
        self.require_unchanged()
        graph, quantized, found = self.source.graph, set(layers), dict[str, float]()
        named = dict(zip(graph.output_names, graph.outputs, strict=True))
        ends = {name: named[name] for name in answers(graph.output_names)}
        plain = source_values(self.source, ends.values(), feeds)
        with closing(self), stage("Ranking layers", len(quantized)) as advance:
            for layer, value, isolated, pair in super().layers(Case("first", feeds)):
                if isolated and layer in quantized:
                    errors = [score("", pair.reference, pair.actual, feeds).relative]
                    if self.source.resumes and errors[0] < math.inf:
                        moved = source_values(self.source, ends.values(), feeds | {value: pair.actual})
                        errors = [
                            score(n, plain.get(v.name), moved.get(v.name), feeds).relative for n, v in ends.items()
                        ]
                    found[layer] = max(found.get(layer, 0.0), *errors)
                    advance()
        return found

    def pairs(self, case: Case) -> dict[Value, Value]:
        if not self._pairs:
            pairs, wirings = namesakes(self.source, self.foreign), (self.source.wiring, self.foreign.wiring)
            if self.source.format != "onnx" or 2 * len(pairs) < min(len(wiring.maker) for wiring in wirings):
                self._is_guess = True
                pairs = self._most_alike(case) | {a: b for a, b in pairs.items() if a in self.foreign.ends}
            ends = {*self.foreign.ends, *self.foreign.ends.values()}
            alike = (pair for pair in pairs.items() if is_float(pair[0].dtype) == is_float(pair[1].dtype))
            after = (
                [v if v in ends else _dequantized(v, w) for v, w in zip(pair, wirings, strict=True)] for pair in alike
            )
            self._pairs = {ours: theirs for theirs, ours in {theirs: ours for ours, theirs in after}.items()}
        return self._pairs

    def _loosened(self, case: Case, name: str, pair: Pair, allowed: float) -> Pair:
        def look(difference: Difference) -> Difference:
            return within(difference, score(name, pair.reference, pair.actual, case.feeds), allowed)

        return pair._replace(second_look=look)

    def _most_alike(self, case: Case) -> dict[Value, Value]:
        """Values of which each is the other's nearest. Of several that hold the same numbers, the first counts."""
        pairs = {}
        ours, theirs = _grouped(self._own_values(case.feeds)), _grouped(self._their_values(case.feeds))
        for shape in ours.keys() & theirs.keys():
            a, b = (np.stack(list(side[shape].values())) for side in (ours, theirs))
            squares = (a * a).sum(1)[:, None]
            distances = (squares + (b * b).sum(1) - 2 * a @ b.T) / np.maximum(squares, 1e-300)
            rows, columns = list(ours[shape]), list(theirs[shape])
            for row, column in enumerate(distances.argmin(1)):
                if distances[row, column] < _ALIKE**2 and distances[:, column].argmin() == row:
                    pairs[rows[row]] = columns[column]
        position = self.source.wiring.position
        return dict(sorted(pairs.items(), key=lambda pair: position[self.source.wiring.maker[pair[0]]]))

    def _own_values(self, known: Tensors) -> Iterator[tuple[Value, Any]]:
        nodes = self.source.graph.nodes
        for window in (windows := Windows(self.source, nodes, known)):
            made = [value for node in nodes[window] for value in node.outputs]
            known = source_values(self.source, made, known)
            yield from ((value, known.get(value.name)) for value in made)
            known = windows.carried(window, known)

    def _their_values(self, feeds: Tensors) -> Iterator[tuple[Value, Any]]:
        nodes, wiring, known = self.foreign.graph.nodes, self.foreign.wiring, self.foreign.given(feeds)
        live, varying = set(known), []
        for node in nodes:  # what follows from weights alone is large, and no layer
            if not live.isdisjoint(node.inputs):
                live.update(node.outputs)
                varying.append(node)
        for start in range(0, len(varying), _STRIDE):
            fresh = self.foreign.compute(some := varying[start : start + _STRIDE], known, {})
            yield from fresh.items()
            last = wiring.position[some[-1]]
            known = {
                v: x for v, x in (known | fresh).items() if any(wiring.position[n] > last for n in wiring.readers[v])
            }


def _dequantized(value: Value, wiring: Wiring) -> Value:
    """A quantizer leaves a Relu to the clamping of the next QuantizeLinear, so the value counts only after that."""
    if [node.op for node in wiring.readers[value]] == ["onnx.QuantizeLinear"]:
        later = wiring.readers[wiring.readers[value][0].outputs[0]]
        if [node.op for node in later] == ["onnx.DequantizeLinear"]:
            return later[0].outputs[0]
    return value


def _grouped(values: Iterator[tuple[Value, Any]]) -> dict[tuple[int, ...], dict[Value, Array]]:
    """A sample of each telling float tensor, by its shape."""
    groups: dict[tuple[int, ...], dict[bytes, tuple[Value, Array]]] = defaultdict(dict)
    for value, data in values:
        if is_telling(data) and is_float(data.dtype):
            sample = data.flat[:: (data.size // _SAMPLE) | 1].astype(np.float64)
            sample[~(np.abs(sample) < _MASKED)] = 0
            groups[data.shape].setdefault(sample.tobytes(), (value, sample))
    return {shape: dict(group.values()) for shape, group in groups.items()}
