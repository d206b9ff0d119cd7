"""Run a branch or a loop so that the values in its subgraphs can be compared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit.comparison.probes import tests_a_size
from convkit.formats.torch.interpreter import COND, Run, as_arrays
from convkit.ir.graph import Graph, Node, Tensors, Value, leaves
from convkit.ir.wiring import Wiring
from convkit.mapping.source import Inside
from convkit.system.errors import RunError


class Watched(Run):
    """Keeps the last run of each subgraph, and tries the side that a branch on a value does not take."""

    def __init__(self, wiring: Wiring, most_rounds: float) -> None:
        """`wiring` holds the nodes of all subgraphs."""
        super().__init__(most_rounds=most_rounds)
        self.wiring, self.inside = wiring, Inside()
        self._is_trial = False

    def subgraph(self, node: Node, graph: Graph, operands: Sequence[Any]) -> list[Any]:
        values = {value.name: as_arrays(value, each) for value, each in zip(graph.inputs, operands, strict=True)}

        def keep(value: Value, result: Any) -> None:
            if result is not None:
                values[value.name] = as_arrays(value, result)

        results = self.graph(graph, operands, keep)
        if self._is_trial and not _are_finite(values):
            raise RunError("the condition was there to keep these values from that side")
        self.inside.values.update(values)
        if node.native.function is COND:
            side = node.origin, graph is node.subgraphs[0]
            self.inside.sides[side] = self.inside.sides.get(side, False) or not self._is_trial
        return results

    def node(self, node: Node, fetch: Callable[[Value], Any]) -> Any:
        results = super().node(node, fetch)
        if node.native.function is COND and isinstance(flag := node.args[0], Value):
            self._try(node, flag, not fetch(flag), fetch)
        return results

    def _try(self, node: Node, flag: Value, side: bool, fetch: Callable[[Value], Any]) -> None:
        made = (value.name for each in node.subgraphs[not side].nodes for value in each.outputs)
        is_known = (node.origin, side) in self.inside.sides and all(name in self.inside.values for name in made)
        if is_known or tests_a_size(self.wiring, flag):  # other sizes serve for a branch on a size
            return
        was_trial, self._is_trial = self._is_trial, True
        try:
            self.subgraph(
                node, node.subgraphs[not side], [fetch(x) if isinstance(x, Value) else x for x in node.args[3]]
            )
        except RunError:
            pass
        finally:
            self._is_trial = was_trial


def _are_finite(values: Tensors) -> bool:
    return all(np.isfinite(data).all() for data in leaves(list(values.values())))
