"""Sources that are made of others: several side by side, or one under other names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convkit.comparison.cases import resized, sizes_of
from convkit.comparison.generation import Step, Transcript
from convkit.formats.torch.axes import Symbols
from convkit.formats.torch.source import TorchSource
from convkit.ir.assumption import Assumption
from convkit.ir.graph import Graph, Names, Node, Tensors, Value, map_leaves
from convkit.ir.part import IS_LATER, Part
from convkit.mapping.naming import Renaming, require_distinct
from convkit.mapping.source import Case, GraphSource


class SideBySide(TorchSource):
    """The graphs of `members` as one. No two of them have an input or an output of the same name."""

    def __init__(self, name: str, members: Mapping[str, TorchSource]) -> None:
        self.members = dict(members)
        graphs = [_relabelled(each.graph, {}, f"{title}.") for title, each in members.items()]
        sides = ("inputs", "nodes", "outputs", "output_names")
        GraphSource.__init__(self, name, Graph(*([x for g in graphs for x in getattr(g, side)] for side in sides)))
        self._owners: dict[Value, TorchSource] = {}
        self._last: dict[str, tuple[Tensors, list[Any]]] = {}
        self.symbols = Symbols()
        for (title, member), graph in zip(members.items(), graphs, strict=True):
            self._own(graph, member)
            self.notes += [note for note in member.notes if note not in self.notes]
            self.assumptions += [replace(each, node=f"{title}.{each.node}") for each in member.assumptions]
            self.symbols.dependent |= member.symbols.dependent
        self.require_unchanged, self.decompose = self._require_unchanged, self._decompose  # type: ignore[method-assign]

    def _require_unchanged(self) -> None:
        for member in self.members.values():
            member.require_unchanged()

    def _own(self, graph: Graph, member: TorchSource) -> None:
        self._owners.update((value, member) for node in graph.walk() for value in node.outputs)

    def adopt(self, twin: Graph) -> None:
        """Let the nodes of a relabelled copy of the graph be decomposed too."""
        for node, copy in zip(self.graph.nodes, twin.nodes, strict=True):
            self._owners.update(zip(copy.outputs, (self._owners[value] for value in node.outputs), strict=True))

    def _decompose(self, node: Node) -> Graph | None:
        """Only the member that captured a node knows what its dynamic sizes are called."""
        member = self._owners.get(node.outputs[0]) if node.outputs else None
        if member and (graph := member.decompose(node)):
            self._own(graph, member)
            return graph
        return None

    def cases(self, inputs: Any = None) -> list[Case]:
        """Each member's own cases. Those of one name run together, and a member that lacks one runs its example."""
        if inputs is not None:
            return [Case("given inputs", self.feeds(inputs))]
        own = [(member.graph.inputs, {case.name: case for case in member.cases()}) for member in self.members.values()]
        joined = []
        for name in dict.fromkeys(name for _, cases in own for name in cases):
            sizes: dict[str, int] = {}
            feeds: Tensors = {}
            for wanted, cases in sorted(own, key=lambda pair: name not in pair[1]):
                feeds |= resized(wanted, cases.get(name, cases["example"]).feeds, sizes)
                sizes |= sizes_of(wanted, feeds)
            joined.append(replace(next(cases[name] for _, cases in own if name in cases), feeds=feeds))
        return joined

    def run(self, feeds: Tensors) -> list[Any]:
        """Most cases vary one member's inputs alone, so the others are not run again."""
        for title, member in self.members.items():
            own = _feeds_of(member, feeds)
            if title not in self._last or not all(np.array_equal(own[x], self._last[title][0][x]) for x in own):
                self._last[title] = {name: data.copy() for name, data in own.items()}, member.run(own)
        return [result for title in self.members for result in self._last[title][1]]

    def broken(self, feeds: Tensors) -> Assumption | None:
        for title, member in self.members.items():
            if found := member.broken(_feeds_of(member, feeds)):
                return replace(found, node=f"{title}.{found.node}")
        return None

    @contextmanager
    def prepared(self, feeds: Tensors) -> Iterator[Callable[[], Any]]:
        """A run that does nothing but call each member, for timing them."""
        members: Any = self.members.values()
        with ExitStack() as stack:
            runs = [stack.enter_context(member.prepared(_feeds_of(member, feeds))) for member in members]
            yield lambda: [run() for run in runs]


class Renamed(TorchSource):
    """A source whose first inputs and outputs have the names that the user gave."""

    def __init__(self, inner: TorchSource, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        self.inner, renaming = inner, Renaming.of(inner, input_names, output_names)
        self._as_before, self._as_now = renaming.as_before, renaming.as_now
        self.graph = replace(_relabelled(inner.graph, renaming.inputs, ""), output_names=renaming.outputs)
        if isinstance(inner, SideBySide):
            inner.adopt(self.graph)
            self.decompose = inner.decompose  # type: ignore[method-assign]
            given = dict(zip(renaming.inputs, input_names, strict=False))
            given |= zip(inner.graph.output_names, output_names, strict=False)
            self.parts = tuple(_renamed_part(part, given) for part in inner.parts)
        for name in ("files", "notes", "write_companions", "external_data", "default_opset"):
            setattr(self, name, getattr(inner, name))

    def __getattr__(self, name: str) -> Any:
        if name == "inner":
            raise AttributeError(name)
        found = getattr(self.inner, name)
        if name == "prepared":
            return lambda feeds: found(self._as_before(feeds))
        if name == "initial_state":
            return lambda inputs=None: self._as_now(found(self._as_before(inputs)))
        return found

    def feeds(self, inputs: Any) -> Tensors:
        return self._as_now(self.inner.feeds(self._as_before(inputs)))

    def cases(self, inputs: Any = None) -> list[Case]:
        return [replace(case, feeds=self._as_now(case.feeds)) for case in self.inner.cases(self._as_before(inputs))]

    def run(self, feeds: Tensors) -> list[Any]:
        return self.inner.run(self._as_before(feeds))

    def broken(self, feeds: Tensors) -> Assumption | None:
        return self.inner.broken(self._as_before(feeds))

    def transcript(self, inputs: Any = None) -> Transcript | None:
        if not hasattr(self.inner, "transcript") or not (found := self.inner.transcript(self._as_before(inputs))):
            return None
        own = dict(zip(self.graph.output_names, self.inner.graph.output_names, strict=True))

        def replay(step: Step) -> Iterator[tuple[Tensors, Any]]:
            def as_before(part: str, feeds: Tensors) -> Tensors:
                return {own[name]: data for name, data in step(part, self._as_now(feeds)).items()}

            return ((self._as_now(feeds), logits) for feeds, logits in found.replay(as_before))

        return replace(found, replay=replay)


def _feeds_of(member: TorchSource, feeds: Tensors) -> Tensors:
    return {value.name: feeds[value.name] for value in member.graph.inputs}


def _renamed_part(part: Part, given: Mapping[str, str]) -> Part:
    """A name that the user gave is the one in the part's file too."""
    inputs, outputs = (
        {given.get(name, name): given.get(name, in_file) for name, in_file in side.items()}
        for side in (part.inputs, part.outputs)
    )
    kept = {given.get(output, output): name for output, name in part.kept.items()}
    later = [*kept.values(), IS_LATER] if kept else []
    require_distinct(f"the {part.name}", [*given.values()], [*inputs.values(), *outputs.values()])
    require_distinct(f"the {part.name}", later, [*given.values(), *later])
    return replace(part, inputs=inputs, outputs=outputs, kept=kept)


def _relabelled(graph: Graph, inputs: Mapping[str, str], prefix: str) -> Graph:
    """A copy with these inputs renamed, and `prefix` before the name of each node and of each value that it makes."""
    names = Names()
    twins = {value: replace(value, name=names.fresh(inputs.get(value.name, value.name))) for value in graph.inputs}
    made = (value for node in graph.nodes for value in node.outputs)
    twins |= {value: replace(value, name=names.fresh(prefix + value.name)) for value in made}
    swapped = partial(map_leaves, change=lambda arg: twins.get(arg, arg))
    nodes = []
    for node in graph.nodes:
        call = node.native
        call = replace(call, args=swapped(call.args), kwargs={key: swapped(arg) for key, arg in call.kwargs.items()})
        nodes.append(
            replace(node.rewritten(swapped), name=prefix + node.name, outputs=swapped(node.outputs), native=call)
        )
    return Graph(swapped(graph.inputs), nodes, swapped(graph.outputs), graph.output_names)
