"""Find each source value in a graph whose names say nothing.

A value that is right is found by its numbers. One that is wrong matches nothing, so candidates
are tried: the right one is that whose replacement by the reference makes later values match
again. From there on the file runs on reference values, so a second fault is found too.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from convkit.auditing.foreign import Foreign, Known, Wiring
from convkit.ir.graph import Array, Graph, Value, is_float
from convkit.mapping.source import Tensors
from convkit.system.errors import RunError
from convkit.system.progress import track

_NOISE = {2: 4e-3, 4: 1e-5, 8: 1e-10}
"""By float width: the relative error up to which two tensors are the same but for rounding."""
_SAMPLE = 64
_LOOKAHEAD = 10  # source layers whose match confirms a candidate
_WINDOW = 80  # of the file's nodes; an attention layer alone can be 30
_CANDIDATES = 24
_GIVE_UP = 300  # candidates in a row that restored nothing


class Alignment:
    """`pairs` maps source values to the file's."""

    def __init__(self, source: Graph, reference: Tensors, foreign: Foreign, given: Known) -> None:
        self.source, self.foreign, self.given = source, foreign, given
        self.wiring = Wiring(source)
        made = (value for node in source.nodes for value in node.outputs)
        self.reference = {v: reference[v.name] for v in made if isinstance(reference.get(v.name), np.ndarray)}
        self.ends = {source.outputs[i]: foreign.graph.outputs[j] for i, j in foreign.outputs.items()}
        self.telling = {v: None for v, data in self.reference.items() if v in self.ends or _is_telling(data)}
        self.entries = {source.inputs[j]: foreign.graph.inputs[i] for i, j in foreign.inputs.items()}
        self.pairs: dict[Value, Value] = {}
        self.lost: Value | None = None
        """The first value after which nothing could be aligned, if that happened."""
        self._failed_trials = 0
        self._stored = given | {value: value.const for value in foreign.graph.free_values() if value.const is not None}
        self.accumulated = self.current = self._stored | foreign.compute(foreign.graph.nodes, given, {})
        self._index = _Index(self.current)
        self._expected = _Index({value: self.reference[value] for value in self.telling})
        self._align()

    def replacements(self) -> dict[Value, Array]:
        """The reference for each of the file's aligned values, in the file's shape and dtype."""
        return {theirs: self._as_theirs(ours, theirs) for ours, theirs in self.pairs.items()}

    def isolated(self) -> Known:
        """The file's values with every aligned one read from the reference."""
        return self._stored | self.foreign.compute(self.foreign.graph.nodes, self.given, self.replacements())

    def _as_theirs(self, ours: Value, theirs: Value) -> Array:
        return self.reference[ours].reshape(self.current[theirs].shape).astype(self.current[theirs].dtype)

    def _align(self) -> None:
        for value in track(list(self.telling), "Aligning"):
            found = self._match(value)
            if found is None:
                later = self._later(value)
                if any(self._index.find(self.reference[other]) for other in later):
                    continue  # fused with what follows, which is right
                found = self._search(value, later)
                if found is None:
                    self.lost = self.lost or value
                    continue
                self.pairs[value] = found
                self.current = self.isolated()
                self._index = _Index(self.current)
            self.pairs[value] = found
            self.lost, self._failed_trials = None, 0

    def _match(self, value: Value) -> Value | None:
        """A layer that hardly changes its input, as adding an epsilon does, must not be taken for that input."""
        found = self._index.find(self.reference[value])
        for before in self.wiring.maker[value].inputs:
            if found is not None and self.pairs.get(before) is found:
                return found if _distance(self.reference[value], self.reference[before]) == 0 else None
        return found

    def _later(self, value: Value) -> list[Value]:
        nodes = self.wiring.after([value], 3 * _LOOKAHEAD)
        return [v for node in nodes for v in node.outputs if v in self.telling][:_LOOKAHEAD]

    def _search(self, value: Value, later: Sequence[Value]) -> Value | None:
        """The candidate whose replacement restores the most of `later`."""
        end = self.ends.get(value)
        if self._failed_trials > _GIVE_UP:
            return None
        if end in self.current and self.current[end].size == self.reference[value].size:
            return end if self._follows_aligned(value) else None
        best, score = None, 0
        for candidate in self._candidates(value):
            restored = self._restored(value, candidate, later)
            self._failed_trials += not restored
            if restored > score:
                best, score = candidate, restored
            if score == len(later):
                break
        return best

    def _follows_aligned(self, value: Value) -> bool:
        """An output has its counterpart by position, but is to blame only if little before it is unknown."""
        unknown, _ = self.wiring.before(value, self.pairs.__contains__)
        return sum(made in self.telling for node in unknown for made in node.outputs) <= _LOOKAHEAD

    def _candidates(self, value: Value) -> list[Value]:
        """The file's values of this size that follow the layer's inputs and are nothing else's."""
        known = self.entries | self.pairs
        _, sources = self.wiring.before(value, known.__contains__)
        starts = [known[source] for source in sources]
        data = self.reference[value]

        def fits(theirs: Value) -> bool:
            return theirs in self.current and _key(self.current[theirs]) == _key(data)

        # The input that is made last is the layer's own; a mask or a table feeds every layer.
        wiring = self.foreign.wiring
        starts.sort(key=lambda start: -wiring.position[wiring.maker[start]] if start in wiring.maker else 1)
        nodes = (node for start in starts for node in wiring.after([start], _WINDOW))
        nearby = dict.fromkeys(v for node in nodes for v in node.outputs)
        free = [v for v in nearby if fits(v) and self._expected.find(self.current[v]) is None][:_CANDIDATES]
        module = self.wiring.maker[value].origin.module
        free.sort(key=lambda theirs: (theirs.name != value.name, not self._mentions(theirs, module)))
        return free + [start for start in starts if fits(start)]  # the file may lack the op altogether

    def _mentions(self, theirs: Value, module: str) -> bool:
        """Whether the node's name or metadata puts it in this module."""
        proto = self.foreign.wiring.maker[theirs].native.proto
        texts = [proto.name.replace("/", "."), proto.doc_string, *(entry.value for entry in proto.metadata_props)]
        return bool(module) and any(re.search(rf"\b{re.escape(module)}\b", str(text)) for text in texts)

    def _restored(self, value: Value, candidate: Value, later: Sequence[Value]) -> int:
        wiring = self.foreign.wiring
        nodes = sorted(wiring.after([candidate], _WINDOW), key=wiring.position.__getitem__)
        trial = self._as_theirs(value, candidate)
        try:
            results = self.foreign.compute(nodes, self.current, self.replacements() | {candidate: trial})
        except (RunError, KeyError):
            return 0
        if candidate in self.ends.values():
            results[candidate] = trial
        index = _Index(results)
        return sum(index.find(self.reference[other]) is not None for other in later)


class _Index:
    """Finds a tensor with the same elements in the same order, whatever its shape."""

    def __init__(self, tensors: Known) -> None:
        self.tensors = tensors
        self.groups: dict[tuple[int, bool], list[Value]] = defaultdict(list)
        for value, data in tensors.items():
            if data.size and data.dtype.kind not in "OSUc":
                self.groups[_key(data)].append(value)
        self._samples: dict[tuple[int, bool], Array] = {}

    def find(self, data: Array) -> Value | None:
        group = self.groups.get(_key(data))
        if not group:
            return None
        if _key(data) not in self._samples:
            self._samples[_key(data)] = _sampled(self.tensors[value] for value in group)
        wanted = _sampled([data])[0]
        distances = np.abs(self._samples[_key(data)] - wanted).max(axis=1)
        best, least = None, np.inf
        for position in np.argsort(distances, kind="stable")[:6]:
            other = self.tensors[group[position]]
            noise = max(_NOISE.get(x.itemsize, 0.0) for x in (data, other)) if is_float(data.dtype) else 0.0
            if distances[position] <= 100 * noise * np.abs(wanted).max():
                error = _distance(data, other)
                if error <= noise and error < least:
                    best, least = group[position], error
        return best


def _key(data: Array) -> tuple[int, bool]:
    return data.size, is_float(data.dtype)


def _tamed(data: Array) -> Array:
    """Flat float64, with each exporter's own idea of "masked" made one small number."""
    flat = np.nan_to_num(data.ravel().astype(np.float64), nan=12345.0)
    return np.where(np.abs(flat) > 1e8, np.sign(flat) * 0.5, flat) if is_float(data.dtype) else flat


def _sampled(tensors: Iterable[Array]) -> Array:
    return np.stack([_tamed(data.flat[:: (data.size // _SAMPLE) | 1]) for data in tensors])


def _distance(one: Array, other: Array) -> float:
    ours, theirs = _tamed(one), _tamed(other)
    return float(np.abs(ours - theirs).max() / max(np.abs(ours).max(), 1e-30))


def _is_telling(data: Array) -> bool:
    """A tensor of one repeated value, or a size, matches too many others by chance."""
    if data.dtype.kind in "OSUc" or not data.size:
        return False
    if data.size == 1:
        return is_float(data.dtype) and float(data.item()) % 1 != 0
    return bool((data != data.flat[0]).any())
