"""Find each source value in a graph whose names say nothing.

A value that is right is found by its numbers. One that is wrong matches nothing, so candidates
are tried: the right one is that whose replacement by the reference makes later values match
again. From there on the file runs on reference values, so a second fault is found too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from convkit.comparison import windows
from convkit.comparison.foreign import Foreign, Known, Layered
from convkit.comparison.lookalikes import Index, distance, is_telling, key
from convkit.comparison.rounding import kind_of
from convkit.ir.graph import Array, Graph, Node, Tensors, Value
from convkit.mapping.source import GraphSource
from convkit.mapping.target import Cut
from convkit.system.errors import RunError
from convkit.system.progress import track

_LOOKAHEAD = 10  # source layers whose match confirms a candidate
_REACH = 80  # of the file's nodes; an attention layer alone can be 30
_CANDIDATES, _STAND_INS = 24, 4
_RESHAPES = {"reshape", "view", "unsafeview", "viewas", "reshapeas", "flatten", "unflatten"}
_GIVE_UP = 300  # candidates in a row that restored nothing


class Found(NamedTuple):
    """A source value and the file's, with the data of both."""

    ours: Value
    theirs: Value
    reference: Array
    accumulated: Array
    isolated: Array


class Stop(NamedTuple):
    """A node of the file that the runtime fails on, with what it read."""

    piece: Cut
    error: RunError


class FileValues:
    """The values of a stretch of the file's nodes. It grows at one end as it is released at the other."""

    def __init__(self, foreign: Foreign, feeds: Tensors, width: int, *, may_stop: bool) -> None:
        self.may_stop = may_stop
        self.stop: Stop | None = None
        """With `may_stop`, the first node that fails. `nodes` then ends before it."""
        self.foreign, self.nodes, self.wiring = foreign, foreign.graph.nodes, foreign.wiring
        stored = {value: value.const for value in foreign.graph.free_values() if value.const is not None}
        self.accumulated: Known = foreign.given(feeds) | stored
        self.current = dict(self.accumulated)
        """As `accumulated` up to the first fault; from there on, computed from `replaced`."""
        self.replaced: Known = {}
        """The reference for each aligned value, in the file's shape and dtype."""
        self.index = Index(self.current, width)
        self.start = self.end = 0
        self.largest = 1
        """The bytes of the largest value so far, on either side."""
        self._has_fault = False
        self._bytes_before = [0]

    def position(self, value: Value) -> int:
        return self.wiring.position[self.wiring.maker[value]] if value in self.wiring.maker else -1

    def cover(self, position: int) -> None:
        """Compute what follows `position`, for half a window or more."""
        while self.end < len(self.nodes) and (
            self.end <= position or self._bytes_before[-1] - self._bytes_before[position] < windows.WINDOW_BYTES / 2
        ):
            self.extend()

    def extend(self, count: int = 0) -> None:
        nodes = self.nodes[self.end : self.end + (count or self._stride)]
        try:
            fresh = self.foreign.compute(nodes, self.accumulated, {})
        except RunError as error:
            if not self.may_stop:
                raise
            if len(nodes) > 1:
                self.extend(len(nodes) // 2)
            else:
                needed, _ = self.wiring.before(nodes[0].outputs, self.accumulated.__contains__)
                self.stop = Stop(_piece(needed, nodes[0].outputs[0], self.accumulated), error)
                self.nodes = self.nodes[: self.end]
            return
        self.accumulated |= fresh
        self._take(self.foreign.compute(nodes, self.current, self.replaced) if self._has_fault else fresh)
        for node in nodes:
            sizes = [fresh[value].nbytes for value in node.outputs if value in fresh]
            self._bytes_before.append(self._bytes_before[-1] + sum(sizes))
            self.largest = max([self.largest, *sizes])
        self.end += len(nodes)

    def mend(self, fault: Value) -> None:
        """Compute what follows a wrong value again, now that it is replaced."""
        self._has_fault = True
        nodes = self.nodes[max(self.start, self.position(fault) + 1) : self.end]
        self._take(self.foreign.compute(nodes, self.current, self.replaced))

    def cut(self, values: Sequence[Value]) -> list[Node]:
        """The nodes that make `values` from the nearest aligned ones."""
        return self.wiring.before(values, self.is_given)[0]

    def is_given(self, value: Value) -> bool:
        return value in self.replaced or (value in self.current and self.position(value) < self.start)

    def release(self, position: int) -> None:
        """Drop the values from well before `position` that no later node reads."""
        self.start = max(self.start, position - self._stride // 2)
        made = (value for value in self.current if 0 <= self.position(value) < self.start)
        gone = [v for v in made if all(self.wiring.position[node] < self.start for node in self.wiring.readers[v])]
        self.index.discard(gone)
        for value in gone:
            del self.current[value], self.accumulated[value]
            self.replaced.pop(value, None)

    @property
    def _stride(self) -> int:
        return max(1, windows.WINDOW_BYTES // 2 // self.largest)

    def _take(self, values: Known) -> None:
        self.current |= values
        self.index.add(values)


class Alignment:
    """`pairs` maps source values to the file's. It fills as the alignment is iterated, a window at a time."""

    def __init__(self, source: GraphSource, foreign: Foreign, feeds: Tensors, width: int, *, may_stop: bool) -> None:
        """`may_stop` is for inputs on which the file as a whole fails."""
        self.source, self.foreign, self.wiring = source, foreign, source.wiring
        self.file = FileValues(foreign, feeds, width, may_stop=may_stop)
        self.pairs: dict[Value, Value] = {}
        self.lost: Value | None = None
        """The first value after which nothing could be aligned, if that happened."""
        self.known = feeds
        """The source's values that are held now, by name."""
        self._telling: set[Value] = set()
        self._expected = Index({}, width)
        self._reached = self._failed_trials = 0

    def __iter__(self) -> Iterator[Found]:
        nodes = self.source.graph.nodes
        parts = windows.Windows(self.source, nodes, self.known)
        for window in parts:
            values = self._trace(nodes[window])
            self.file.largest = max([self.file.largest, *(self._data(value).nbytes for value in values)])
            shared = set()
            for value in track(values, "Aligning"):
                share = self.wiring.position[self.wiring.maker[value]] / len(nodes) if self.lost else 0
                self.file.cover(max(self._reached, int(share * len(self.file.nodes))))
                self._align(value)
                if value in self.pairs and self._repeats_an_input(value):
                    shared.add(value)
            yield from self._measured([value for value in values if value in self.pairs], shared)
            self.known = parts.carried(window, self.known)
            self._expected.discard([value for value in self._telling if value.name not in self.known])
            self.file.release(max(self._reached, self.file.end - 2 * _REACH) if self.lost else self._reached)

    def piece(self, found: Found) -> Cut:
        """The file's nodes for a value that was just found, with what feeds them."""
        return _piece(self.file.cut([found.theirs]), found.theirs, self.file.current | self.file.replaced)

    def stopped_at(self) -> Value | None:
        """Once all is aligned, the source's value that the file was making when it stopped.

        A layer that only reshapes has its input's numbers, so it counts as aligned whether the file got there or not.
        """
        if self.file.stop is None:
            return None
        node, ours = self.file.stop.piece.graph.nodes[-1], self.foreign.entries | self.pairs
        _, read = self.file.wiring.before(node.outputs, {*ours.values()}.__contains__)
        last = max(read, key=self.file.position, default=None)
        later = self.wiring.after([value for value, theirs in ours.items() if theirs is last], _LOOKAHEAD)
        made = [v for layer in later for v in layer.outputs if v.kind == "tensor" and self.pairs.get(v, last) is last]
        alike = (value for value in made if _are_alike(self.wiring.maker[value], node))
        return next(alike, None) or next((value for value in made if value not in self.pairs), None)

    def _measured(self, values: Sequence[Value], shared: set[Value]) -> Iterator[Found]:
        nodes = self.file.cut([self.pairs[value] for value in values if value not in shared])
        isolated = self.foreign.compute(nodes, self.file.current, self.file.replaced)
        for ours in values:
            theirs, reference = self.pairs[ours], self._data(ours)
            total = self.file.accumulated[theirs]
            own: Any = reference if ours in shared else isolated.get(theirs, total)
            yield Found(ours, theirs, reference, total, own)

    def _trace(self, nodes: Sequence[Node]) -> list[Value]:
        """The telling values that `nodes` make. Their data is held from here on."""
        made = [value for node in nodes for value in node.outputs]
        self.known = windows.source_values(self.source, made, self.known)
        held = (value for value in made if isinstance(self.known.get(value.name), np.ndarray))
        telling = [v for v in held if v in self._telling or v in self.foreign.ends or is_telling(self._data(v))]
        self._expected.add({value: self._data(value) for value in telling if value not in self._telling})
        self._telling.update(telling)
        return telling

    def _data(self, value: Value) -> Array:
        data: Array = self.known[value.name]
        return data

    def _as_theirs(self, ours: Value, theirs: Value) -> Array:
        like = self.file.current[theirs]
        return self._data(ours).reshape(like.shape).astype(like.dtype, copy=False)

    def _repeats_an_input(self, value: Value) -> bool:
        """Of several layers that share one of the file's values, the first computed it."""
        same = (v for v in self.wiring.maker[value].inputs if self.pairs.get(v) is self.pairs[value])
        return any(v.name in self.known and distance(self._data(v), self._data(value)) == 0 for v in same)

    def _align(self, value: Value) -> None:
        file, is_wrong = self.file, False
        if (found := self._match(value)) is None:
            self._extend_until([value], _LOOKAHEAD)
            ahead = min(3 * _LOOKAHEAD, max(_LOOKAHEAD // 2, windows.WINDOW_BYTES // file.largest))
            later = [] if self._match(value) else self._trace(self.wiring.after([value], ahead))[:_LOOKAHEAD]
            self._extend_until([value, *later], 2 * _REACH)
            if (found := self._match(value)) is None:
                found, is_wrong = self._search(value, later), True
        if found is not None:
            self.pairs[value], file.replaced[found] = found, self._as_theirs(value, found)
            self._reached = max(self._reached, file.position(found))
            self.lost, self._failed_trials = None, 0
            if is_wrong:
                file.mend(found)

    def _extend_until(self, values: Sequence[Value], reach: int) -> None:
        while self.file.end < min(len(self.file.nodes), self._reached + reach) and not self._matched(values):
            self.file.extend()

    def _matched(self, values: Sequence[Value], index: Index | None = None) -> int:
        return sum((index or self.file.index).find(self._data(value)) is not None for value in values)

    def _match(self, value: Value) -> Value | None:
        """A layer that hardly changes its input, as adding an epsilon does, must not be taken for that input."""
        found = self.file.index.find(self._data(value))
        for before in self.wiring.maker[value].inputs:
            if found is not None and self.pairs.get(before) is found and before.name in self.known:
                return found if distance(self._data(value), self._data(before)) == 0 else None
        return found

    def _search(self, value: Value, later: Sequence[Value]) -> Value | None:
        """The candidate whose replacement restores the most of `later`."""
        matched, end = self._matched(later), self.foreign.ends.get(value)
        while end is not None and self.file.end <= self.file.position(end) < len(self.file.nodes):
            self.file.extend()
        if end in self.file.current and self.file.current[end].size == self._data(value).size:
            best = end if self._follows_aligned(value) else None
        elif matched:
            return self._stand_in(value, later, matched)
        else:
            best, score = None, 0
            for candidate in self._candidates(value, or_inputs=True) if self._failed_trials <= _GIVE_UP else ():
                restored = self._restored(value, candidate, later)
                self._failed_trials += not restored
                if restored > score:
                    best, score = candidate, restored
                if score == len(later):
                    break
        if best is None and not matched:
            self.lost = self.lost or value
        return best

    def _stand_in(self, value: Value, later: Sequence[Value], matched: int) -> Value | None:
        """What follows is right, so the value was fused away; or it is wrong and that is hidden, as by an argmax.

        Then the file has another value in its place, which the reference can replace with no harm to what follows.
        """
        ours = self._data(value)
        for candidate in self._candidates(value, or_inputs=False)[:_STAND_INS]:
            if self._restored(value, candidate, later) >= matched:
                is_reordered = distance(np.sort(ours, None), np.sort(self.file.current[candidate], None)) < 1e-4
                return None if is_reordered else candidate
        return None

    def _follows_aligned(self, value: Value) -> bool:
        """An output has its counterpart by position, but is to blame only if little before it is unknown."""
        unknown, _ = self.wiring.before([value], self.pairs.__contains__)
        return sum(made in self._telling for node in unknown for made in node.outputs) <= _LOOKAHEAD

    def _candidates(self, value: Value, *, or_inputs: bool) -> list[Value]:
        """The file's values of this size that follow the layer's inputs and are nothing else's.

        The inputs themselves come last, as the file may lack the op altogether.
        """
        file, entries = self.file, self.foreign.entries
        _, sources = self.wiring.before([value], lambda each: each in self.pairs or each in entries)
        # The input that is made last is the layer's own; a mask or a table feeds every layer.
        starts = sorted((self.pairs.get(each) or entries[each] for each in sources), key=file.position, reverse=True)

        def fits(theirs: Value) -> bool:
            return theirs in file.current and key(file.current[theirs]) == key(self._data(value))

        def is_elsewhere(theirs: Value) -> bool:
            assert isinstance(self.foreign.file, Layered)
            return not (module and self.foreign.file.mentions(file.wiring.maker[theirs], module))

        nearby = dict.fromkeys(v for start in starts for n in file.wiring.after([start], _REACH) for v in n.outputs)
        free = [v for v in nearby if fits(v) and self._expected.find(file.current[v]) is None][:_CANDIDATES]
        module = self.wiring.maker[value].origin.module
        free.sort(key=lambda theirs: (theirs.name != value.name, is_elsewhere(theirs)))
        return free + [start for start in starts if or_inputs and fits(start)]

    def _restored(self, value: Value, candidate: Value, later: Sequence[Value]) -> int:
        """How many of `later` match when the reference takes the candidate's place."""
        file, trial = self.file, self._as_theirs(value, candidate)
        nodes = [node for node in file.wiring.after([candidate], _REACH) if file.wiring.position[node] < file.end]
        try:
            results = self.foreign.compute(nodes, file.current, file.replaced | {candidate: trial})
        except RunError:
            return 0
        if candidate in self.foreign.ends.values():
            results[candidate] = trial
        return self._matched(later, Index(results, file.index.width))


def _piece(nodes: list[Node], output: Value, known: Known) -> Cut:
    inputs = [value for value in Graph([], nodes, [output]).free_values() if value.const is None]
    return Cut(Graph(inputs, nodes, [output], [output.name]), {value.name: known[value] for value in inputs})


def _are_alike(ours: Node, theirs: Node) -> bool:
    return kind_of(ours).startswith(kind_of(theirs)) or {kind_of(ours), kind_of(theirs)} <= _RESHAPES
