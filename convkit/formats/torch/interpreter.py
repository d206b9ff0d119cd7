"""Run a captured graph in torch, one node at a time, keeping the values that are asked for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from convkit.formats.torch.checks import AFTER, ASSUME, assume
from convkit.formats.torch.compat import short_name
from convkit.formats.torch.dynamic import markers
from convkit.formats.torch.pieces import AS_SEQUENCE, cut
from convkit.formats.torch.randomness import Drawn, draws, own_generator
from convkit.formats.torch.tensors import tensor_of, to_numpy, to_torch
from convkit.formats.torch.turns import turn
from convkit.ir import draws as table_draws
from convkit.ir.draws import Kind
from convkit.ir.graph import Graph, Node, Tensors, Value, leaves, map_leaves
from convkit.ir.wiring import Wiring
from convkit.system.errors import RunError, first_line

aten, COND = torch.ops.aten, torch.ops.higher_order.cond


def _while(condition: Callable[..., Any], body: Callable[..., Any], carried: Any, others: Any) -> Any:
    while condition(*carried, *others)[0]:
        carried = body(*carried, *others)
    return carried


def _scan(body: Callable[..., Any], carried: Any, sequences: Any, others: Any) -> Any:
    count, rows = len(carried), []
    for slices in zip(*sequences, strict=True):
        results = body(*carried, *slices, *others)
        carried = results[:count]
        rows.append(results[count:])
    return [*carried, *(torch.stack(column) for column in zip(*rows, strict=True))]


_STAND_INS: dict[Any, Callable[..., Any]] = {
    COND: lambda test, yes, no, operands: (yes if test else no)(*operands),
    torch.ops.higher_order.while_loop: _while,
    torch.ops.higher_order.scan: _scan,
    torch.ops.higher_order.map_impl: lambda body, sequences, others: _scan(body, [], sequences, others),
    **markers.STAND_INS,
    AS_SEQUENCE: cut,
    ASSUME: assume,
    AFTER: lambda x, gate: x,
    aten.view.default: aten.reshape.default,  # real strides may differ from those at capture
    aten.detach_.default: aten.detach.default,
}
_UNINITIALISED = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"}


def trace(wiring: Wiring, known: Tensors, names: Collection[str], run: Run | None = None) -> Tensors:
    """The named values as arrays, computed from the nearest `known` ones."""
    kept = {name: known[name] for name in names if name in known}

    def keep(value: Value, result: Any) -> None:
        if value.name in names and value.name not in kept and result is not None:
            kept[value.name] = as_arrays(value, result)

    wanted = (wiring.named[name] for name in names if name in wiring.named and name not in known)
    nodes, starts = wiring.before(wanted, lambda value: value.name in known)
    with turn(), torch.no_grad():
        (run or Run()).graph(Graph(starts, nodes, []), [given(value, known[value.name]) for value in starts], keep)
    return kept


def as_arrays(value: Value, result: Any) -> Any:
    """What torch has for a value, as NumPy has it."""
    return [to_numpy(item) for item in result] if value.kind == "sequence" else to_numpy(result)


def given(value: Value, data: Any) -> Any:
    """The other way round, as a copy."""
    if value.kind == "sequence":
        return [to_torch(item, copy=True) for item in data]
    return data.item() if value.kind == "number" else tensor_of(value, data, copy=True)


class Endless(RunError):
    """A loop goes on for far longer than on any inputs of the user's."""


class Run:
    """One run of some nodes. With `double`, floats are float64. Random numbers come from `ir.draws`."""

    def __init__(self, *, double: bool = False, most_rounds: float = math.inf) -> None:
        self.double, self.most_rounds = double, most_rounds
        self.drawn: list[Drawn] = []
        self.rounds = 0
        """Those of all loops that only their data ends."""
        self._outer: list[Node] = []
        self._rounds: list[int] = []

    def graph(self, graph: Graph, inputs: Sequence[Any], keep: Callable[[Value, Any], None] | None = None) -> list[Any]:
        """The outputs of `graph`. `keep` gets each value that its own nodes make."""
        env = dict(zip(graph.inputs, inputs, strict=True))
        last_reader = {value: node for node in graph.nodes for value in node.inputs}
        for value in graph.outputs:
            last_reader.pop(value, None)

        def fetch(value: Value) -> Any:
            if value.const is None:
                return env[value]
            return value.const.item() if value.kind == "number" else tensor_of(value, value.const)

        for node in graph.nodes:
            results = self.node(node, fetch)
            if len(node.outputs) == 1 and node.outputs[0].kind == "sequence" and not node.subgraphs:
                results = [results]
            elif not node.subgraphs:
                results = list(leaves(results))
            if len(results) != len(node.outputs):  # as with chunk, at another size
                raise RunError(f"{node.op} at {node.origin} gave {len(results)} results, not {len(node.outputs)}.")
            for value, result in zip(node.outputs, results, strict=True):
                env.setdefault(value, result)
                if keep:
                    keep(value, result)
            for value in node.inputs:
                if last_reader.get(value) is node:
                    env.pop(value, None)
        return [fetch(value) for value in graph.outputs]

    def node(self, node: Node, fetch: Callable[[Value], Any]) -> Any:
        """What one node gives."""

        def argument(arg: Value | Graph) -> Any:
            return (
                partial(self._inside, node, next(graphs), itertools.count()) if isinstance(arg, Graph) else fetch(arg)
            )

        graphs = iter(node.subgraphs)  # passes change these, and not those of the call
        call = node.native
        function = _STAND_INS.get(call.function, call.function)
        kwargs = {name: map_leaves(arg, argument) for name, arg in call.kwargs.items()}
        args = map_leaves(call.args, argument)
        if self.double and function is not aten.view.dtype:
            args, kwargs = _doubled(args), {name: _doubled(arg) for name, arg in kwargs.items()}
        try:
            with own_generator(draw=partial(self._draw, node)) if _draws(node) else nullcontext():
                result = function(*args, **kwargs)
        except RunError:
            raise
        except Exception as error:
            raise RunError(f"torch failed in {node.op} at {node.origin}: {first_line(error)}") from error
        return result.zero_() if short_name(function) in _UNINITIALISED else result

    def _inside(self, node: Node, graph: Graph, calls: Iterator[int], *operands: Any) -> list[Any]:
        self.rounds += is_unbounded(node)
        if self.rounds > self.most_rounds:
            raise Endless(f"the loop at {node.origin.location} has not ended after {self.most_rounds} rounds")
        outer, rounds = self._outer, self._rounds
        self._outer, self._rounds = [*outer, node], rounds if node.native.function is COND else [*rounds, next(calls)]
        try:
            return self.subgraph(node, graph, operands)
        finally:
            self._outer, self._rounds = outer, rounds

    def subgraph(self, node: Node, graph: Graph, operands: Sequence[Any]) -> list[Any]:
        """One run of a side or a body of `node`."""
        return self.graph(graph, operands)

    def _draw(self, node: Node, kind: Kind, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        layer = self._outer[0] if self._outer else node
        ordinal = [*filter(_draws, Graph([], [layer], []).walk())].index(node)
        numbers = torch.from_numpy(table_draws.drawn(kind, tuple(shape), layer.name, ordinal, self._rounds))
        self.drawn.append(Drawn(kind, numbers, (node.origin.file, node.origin.line)))
        return numbers.to(dtype, copy=True)


def is_unbounded(node: Node) -> bool:
    """Whether a node is a loop that only its data ends."""
    function = node.native.function
    return function is torch.ops.higher_order.while_loop or (function is markers.loop and node.args[1] is None)


def _draws(node: Node) -> bool:
    return draws(node.native.function, node.native.args, node.native.kwargs)


def _doubled(arg: Any) -> Any:
    if isinstance(arg, (list, tuple)):
        return [_doubled(item) for item in arg]
    if isinstance(arg, torch.dtype):
        return torch.float64 if arg.is_floating_point else torch.complex128 if arg.is_complex else arg
    return arg.to(_doubled(arg.dtype)) if isinstance(arg, torch.Tensor) else arg
