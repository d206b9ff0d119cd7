"""A graph that torch has captured, as a `Source`."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from convkit.comparison.cases import Sizes, as_feeds, resized, sizes_of, variations
from convkit.formats.torch import interpreter
from convkit.formats.torch.checks import ASSUME
from convkit.formats.torch.compat import pytree
from convkit.formats.torch.conditions import size_at
from convkit.formats.torch.decompose import Decomposer
from convkit.formats.torch.distributions import Draw
from convkit.formats.torch.inside import Watched
from convkit.formats.torch.paths import Resolved
from convkit.formats.torch.randomness import replaying
from convkit.formats.torch.reader import any_draws
from convkit.formats.torch.tensors import to_numpy, to_torch
from convkit.ir.assumption import Assumption
from convkit.ir.graph import Graph, Node, Tensors
from convkit.ir.origin import Origin
from convkit.ir.wiring import Wiring
from convkit.mapping.source import Case, GraphSource, Inside
from convkit.system.errors import AssumptionError, RunError

_SPARE_ROUNDS, _MORE_ROUNDS = 500, 20
_ELEMENTS = 2**28
"""A size is tried if all the values of a run have no more elements than this, or than four times the example's."""


class TorchSource(GraphSource):
    """A captured graph, with the examples to check it on."""

    format = "torch"
    default_target = "onnx"
    shows_inside, draws, has_scripts = True, False, False

    def __init__(self, name: str, resolved: Resolved) -> None:
        super().__init__(name, resolved.graph)
        self.symbols, self._fakes = resolved.symbols, resolved.reader.fakes
        self.draws = resolved.draws
        """Whether a run draws random numbers, used or not."""
        self.notes += resolved.notes
        self.decompose = Decomposer(resolved.reader)  # type: ignore[method-assign]
        self.inferred_at, self.has_scripts = resolved.inferred_at, resolved.has_scripts
        self.examples: list[Tensors] = []
        self._checks = [node for node in self.graph.nodes if any(_checks_in(node))]
        found: dict[str, Assumption] = {}
        for node in self._checks:
            for check in _checks_in(node):
                assumption = replace(
                    resolved.reader.assumptions.get(check.name) or Assumption(check.args[2], Origin()), node=node.name
                )
                found.setdefault(str(assumption), assumption)
        self.assumptions = list(found.values())
        self.written = [name for name in resolved.written if name]
        """The weights and buffers that the graph writes to."""
        self.suspects, self.assigns = resolved.assigned, resolved.assigns
        if "" in resolved.written:
            self.warn(f"{name} changes an input in place. The converted model leaves its inputs as they are.")

    def warn_of_state(self) -> None:
        for written in self.written:
            self.warn(
                f"{self.name} changes {written} in place. "
                "The converted model keeps no state: each call is like the first."
            )

    def feeds(self, inputs: Any) -> Tensors:
        """The user's inputs as checked arrays by name."""
        inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
        inputs = pytree.tree_map(
            lambda x: to_torch(x) if isinstance(x, np.ndarray) and x.dtype.kind == "c" else x, inputs
        )
        feeds = as_feeds(self.graph.inputs, pytree.tree_map_only(torch.Tensor, lambda t: to_numpy(t).copy(), inputs))
        if loops := {value.name for node in filter(_may_not_end, self.graph.nodes) for value in node.outputs}:
            with suppress(RunError):
                interpreter.trace(self.wiring, feeds, loops, run := interpreter.Run())
            self.most_rounds = max(self.most_rounds, _SPARE_ROUNDS + _MORE_ROUNDS * run.rounds)
        return feeds

    def cases(self, inputs: Any = None) -> list[Case]:
        if inputs is not None:
            return [Case("given inputs", self.feeds(inputs))]
        first, *others = self.examples
        cases = [Case("example", first), *(Case(f"other input {n}", feeds) for n, feeds in enumerate(others, 1))]
        made = variations(self.graph.inputs, first, self._is_served, self.symbols.settle)
        seen = [sizes_of(self.graph.inputs, case.feeds) for case in (*cases, *made)]
        for name, sizes, is_branch in self.symbols.edges(seen[0]):
            if sizes not in seen and self._affords(sizes, seen[0]):
                seen.append(sizes)
                made.append(Case(name, resized(self.graph.inputs, first, sizes), generated=True, probe=not is_branch))
        return cases + made

    def rehearse(self, feeds: Tensors, *, by_line: bool) -> Draw | None:
        """Run the graph before the model is called, which would hang where this raises, in a loop that does not end.

        The result gives a call the random numbers that the graph got.
        """
        run = self._new_run()
        if (self.draws or self.most_rounds) and hasattr(self, "graph"):
            needed = (node for node in self.graph.nodes if any_draws(node) or _may_not_end(node))
            try:
                interpreter.trace(self.wiring, feeds, {value.name for node in needed for value in node.outputs}, run)
            except interpreter.Endless:
                raise
            except RunError:
                pass  # the model's own call tells what is wrong
        return replaying(run.drawn, by_line=by_line) if run.drawn else None

    def _new_run(self, *, double: bool = False) -> interpreter.Run:
        return interpreter.Run(double=double, most_rounds=self.most_rounds or math.inf)

    def broken(self, feeds: Tensors) -> Assumption | None:
        try:
            self.trace(feeds, {node.outputs[0].name for node in self._checks})
        except AssumptionError as error:
            return next(each for each in self.assumptions if str(error).endswith(str(each)))
        except RunError:
            pass  # the model itself refuses these inputs, before it comes to a check
        return None

    def _is_served(self, feeds: Tensors) -> bool:
        return self.accepts(feeds) and not self.broken(feeds)

    def _affords(self, sizes: Sizes, example: Sizes) -> bool:
        if all(sizes[axis] <= example[axis] for axis in sizes):
            return True
        values = [*self.graph.inputs, *(value for node in self.graph.walk() for value in node.outputs)]
        shapes = {v.dims: fake.shape for v in values if isinstance(fake := self._fakes.get(v), torch.Tensor)}

        def elements(sizes: Sizes) -> int:
            point = self.symbols.point(sizes)
            counts = {dims: math.prod(size_at(size, point) for size in shape) for dims, shape in shapes.items()}
            return sum(abs(counts.get(value.dims, 0)) for value in values)

        return elements(sizes) <= max(_ELEMENTS, 4 * elements(example))

    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        return interpreter.trace(self._deep_wiring, known, names, self._new_run())

    def trace_in_float64(self, known: Tensors, names: Collection[str]) -> Tensors:
        return interpreter.trace(self._deep_wiring, known, names, self._new_run(double=True))

    def trace_inside(self, node: Node, known: Tensors) -> Inside:
        read = {value.name: known[value.name] for value in node.inputs if value.name in known}
        run = Watched(self._deep_wiring, self.most_rounds or math.inf)
        with suppress(RunError):
            interpreter.trace(self.wiring, read, {value.name for value in node.outputs}, run)
        return run.inside

    @cached_property
    def _deep_wiring(self) -> Wiring:
        return Wiring(list(self.graph.walk()))


def _may_not_end(node: Node) -> bool:
    return any(map(interpreter.is_unbounded, Graph([], [node], []).walk()))


def _checks_in(node: Node) -> list[Node]:
    return [each for each in Graph([], [node], []).walk() if each.native.function is ASSUME]
