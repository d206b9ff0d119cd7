"""Join the graphs of a branch's two sides into one, in which only what differs stands under a condition.

The graphs are lined up like two versions of a text. A node that both have, on operands of the same types, is
kept once. Where its operands differ, a `cond` node computes the one or the other.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

import torch

from convkit.formats.torch.dynamic.markers import ASKED, BEGIN, END
from convkit.formats.torch.reader import FOUND, Reader, any_draws, rewired, unmarked
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.origin import Origin
from convkit.ir.wiring import Wiring

COND = torch.ops.higher_order.cond
_MARKERS = (ASKED, BEGIN, END)
_SMALL = 1 << 16
Pair = tuple[Value, Value]


class Disagreement(Exception):
    """No one graph can stand for both sides. The message says why."""


def joined(ours: Graph, theirs: Graph, reader: Reader, expected: bool, origin: Origin) -> Graph:
    """`ours` where the last output of both is as `expected`, and else `theirs`. Both must be pruned."""
    join = _Join(ours, theirs, reader)
    flag, theirs_flag = (
        unmarked(graph.outputs[-1], each) for graph, each in zip((ours, theirs), join.wirings, strict=True)
    )
    if join.twin(theirs_flag) is not join.twin(flag):
        raise Disagreement("its condition is not computed alike in two runs")
    for one, other in zip(ours.outputs, theirs.outputs, strict=True):
        if (one.dtype, one.rank, one.kind) != (other.dtype, other.rank, other.kind):
            raise Disagreement(f"an output is {one.type} on one side and {other.type} on the other")
    return join.build(flag, expected, origin)


def _type(value: Value) -> Hashable:
    """With no name for a size that each trace names differently."""
    return value.dtype, value.kind, value.dims and tuple(None if FOUND in str(dim) else dim for dim in value.dims)


def form(arg: Any, value: Callable[[Value], Hashable]) -> Hashable:
    """A node, a graph or an argument as a key, with `value` for the values that it reads."""
    if isinstance(arg, Node):
        return arg.op, arg.refusal, len(arg.outputs), form((arg.args, sorted(arg.kwargs.items())), value)
    if isinstance(arg, Graph):
        own = {made: i for i, made in enumerate([*arg.inputs, *(v for node in arg.nodes for v in node.outputs)])}
        types = tuple(map(_type, own))
        return types, form((arg.nodes, arg.outputs), lambda each: own[each] if each in own else value(each))
    if isinstance(arg, (list, tuple)):
        return tuple(form(item, value) for item in arg)
    if isinstance(arg, Value) and arg.const is not None and arg.const.size <= _SMALL:
        return arg.type, arg.kind, arg.const.tobytes()  # each trace makes its own of a constant in the code
    return value(arg) if isinstance(arg, Value) else repr(arg)


class _Join:
    def __init__(self, ours: Graph, theirs: Graph, reader: Reader) -> None:
        self.ours, self.theirs, self.reader = ours, theirs, reader
        self.twins: dict[Value, Value] = {}
        """Our value for each of theirs that a node of both sides makes."""
        self.equal: set[Node] = set()
        """Our nodes whose results are the same on both sides."""
        self.paired: dict[Node, Node] = {}
        """Our nodes that they have too, on other operands."""
        self._pair(self._share())
        self.wirings = Wiring(ours.nodes), Wiring(theirs.nodes)
        self.common = {value for node in (*self.equal, *self.paired) for value in node.outputs}
        self.nodes: dict[Node, None] = {}
        self.done: set[Value] = set()
        self.chosen: dict[Pair, Value] = {}

    def twin(self, value: Value) -> Value:
        return self.twins.get(value, value)

    def _share(self) -> list[Node]:
        """Find the nodes that compute the same from the same, and give the rest of theirs."""
        numbers: dict[Hashable, int] = {}
        number_of: dict[Value, Hashable] = {}
        sides: list[dict[Node, int]] = [{}, {}]
        for graph, side in zip((self.ours, self.theirs), sides, strict=True):
            draws, markers = itertools.count(), 0
            for node in graph.nodes:
                # What is computed after a marker must not be taken for the same thing before it.
                markers += node.native.function in _MARKERS
                since = markers if node.outputs[0].kind != "number" else 0
                key = form(node, lambda value: number_of.get(value, value)), tuple(map(_type, node.outputs)), since
                side[node] = numbers.setdefault((key, next(draws) if any_draws(node) else None), len(numbers))
                number_of.update({value: (side[node], index) for index, value in enumerate(node.outputs)})
        ours, theirs = sides
        first = {number: node for node, number in reversed(ours.items())}
        both = first.keys() & theirs.values()
        self.equal = {node for node, number in ours.items() if number in both}
        for node, number in (ours | theirs).items():
            if number in both:
                self.twins.update(zip(node.outputs, first[number].outputs, strict=True))
        return [node for node, number in theirs.items() if number not in both]

    def _pair(self, theirs: list[Node]) -> None:
        def outline(node: Node) -> Hashable:
            operands = form(node, lambda value: _type(value) if value.const is None else value)
            return operands, node.origin, tuple(map(_type, node.outputs))

        ours = [node for node in self.ours.nodes if node not in self.equal]
        # From the end, since what follows a branch is the same more often than what starts it.
        ours, theirs = ours[::-1], theirs[::-1]
        matcher = SequenceMatcher(None, list(map(outline, ours)), list(map(outline, theirs)), autojunk=False)
        for i, j, length in matcher.get_matching_blocks():
            for one, other in zip(ours[i : i + length], theirs[j : j + length], strict=True):
                self.paired[one] = other
                self.twins.update(zip(other.outputs, one.outputs, strict=True))

    def _differing(self, ours: Sequence[Value], theirs: Sequence[Value]) -> list[Pair]:
        pairs = zip(ours, theirs, strict=True)
        return [(a, b) for a, b in pairs if form(a, self.twin) != form(b, self.twin)]

    def build(self, flag: Value, expected: bool, origin: Origin) -> Graph:
        wanted = {node: self._differing(node.inputs, other.inputs) for node, other in self.paired.items()}
        last = self._differing(self.ours.outputs, self.theirs.outputs)
        waiting = dict.fromkeys([*(pair for pairs in reversed(wanted.values()) for pair in pairs), *last])
        cones = {pair: self._cones(pair) for pair in waiting}

        def choose(pairs: list[Pair]) -> None:
            """One `cond` for these, and for all others that can be had by now."""
            if missing := [pair for pair in pairs if pair in waiting]:
                self._need([flag, *(value for pair in missing for value in cones[pair][1])])
                ready = [pair for pair in waiting if all(map(self._is_there, cones[pair][1]))]
                self._cond(flag, expected, origin, ready, [cones[pair] for pair in ready])
                for pair in ready:
                    del waiting[pair]

        for node in self.ours.nodes:
            if node in self.paired:
                choose(wanted[node])
                operands = self._chosen(node.inputs, self.paired[node].inputs)
                self._need(operands)
                self._add(rewired(node, operands))
            elif node in self.equal:
                self._add(node)
        choose(last)
        return replace(self.ours, nodes=list(self.nodes), outputs=self._chosen(self.ours.outputs, self.theirs.outputs))

    def _chosen(self, ours: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
        return [self.chosen.get(pair, pair[0]) for pair in zip(ours, theirs, strict=True)]

    def _is_there(self, value: Value) -> bool:
        return value in self.done or value not in self.wirings[0].maker

    def _add(self, node: Node) -> None:
        self.nodes[node] = None
        self.done.update(node.outputs)

    def _need(self, values: Iterable[Value]) -> None:
        """Add the equal nodes behind `values` now, which the other side may compute earlier than ours."""
        missing = [value for value in values if not self._is_there(value)]
        for node in self.wirings[0].before(missing, self._is_there)[0]:
            if node not in self.equal:
                raise Disagreement("its two sides do their work in different orders")
            self._add(node)

    def _cones(self, pair: Pair) -> tuple[list[list[Node]], list[Value]]:
        """The nodes that each side alone needs for its value, and our values that those start from."""
        sides, starts = [], []
        for value, wiring in zip(pair, self.wirings, strict=True):

            def is_outside(value: Value, wiring: Wiring = wiring) -> bool:
                return self.twin(value) in self.common or value not in wiring.maker

            nodes, known = ([], [value]) if is_outside(value) else wiring.before([value], is_outside)
            sides.append(nodes)
            starts += [self.twin(each) for each in known if each.const is None]
        return sides, starts

    def _cond(
        self,
        flag: Value,
        expected: bool,
        origin: Origin,
        pairs: list[Pair],
        cones: list[tuple[list[list[Node]], list[Value]]],
    ) -> None:
        operands = list(dict.fromkeys(value for _, starts in cones for value in starts))
        distinct = {(one, self.twin(other)): (one, other) for one, other in pairs}
        sides = []
        for side, wiring in enumerate(self.wirings):
            nodes = sorted({node for each, _ in cones for node in each[side]}, key=wiring.position.__getitem__)
            sides.append(self._closed(operands, nodes, [pair[side] for pair in distinct.values()]))
        results = {key: self._either(*pair) for key, pair in distinct.items()}
        self.chosen.update({(one, other): results[one, self.twin(other)] for one, other in pairs})
        maker = self.wirings[0].maker.get(flag)
        origin = replace(origin, module=maker.origin.module if maker else "")
        yes, no = sides if expected else sides[::-1]
        self._add(self.reader.call(COND, (flag, yes, no, operands), list(results.values()), origin))

    def _closed(self, operands: list[Value], nodes: list[Node], outputs: list[Value]) -> Graph:
        """A graph that takes all that it reads, but weights, as inputs."""

        def outer(values: Iterable[Value]) -> list[Value]:
            return [self.twin(value) if self.twin(value) in read else value for value in values]

        read = set(operands)
        return self.reader.copied(
            Graph(operands, [rewired(node, outer(node.inputs)) for node in nodes], outer(outputs)), {}
        )

    def _either(self, one: Value, other: Value) -> Value:
        result = self.reader.twin(one, "cond")
        result.dims = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
        return result
