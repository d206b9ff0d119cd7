"""At which sizes a reshape is a view. A model that writes to one side of it and reads the other depends on that."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import fx

from convkit.formats.torch.compat import computed, short_name


def as_captured(node: fx.Node, was_view: bool) -> Any:
    """The condition under which `reshape`, `flatten` or `contiguous` does as it did in the trace."""
    operand = node.all_input_nodes[0].meta["val"]
    sizes, strides = _expressions(operand.shape), _expressions(operand.stride())
    if short_name(node.target) == "contiguous":
        usual = node.kwargs.get("memory_format", torch.contiguous_format) == torch.contiguous_format
        packed = [sympy.Mul(*sizes[axis + 1 :]) for axis in range(len(sizes))]
        wanted = packed if usual else _expressions(node.meta["val"].stride())
        is_view = _all(sympy.Eq(n, 1) | _equal(*pair) for n, *pair in zip(sizes, strides, wanted, strict=True))
    else:
        is_view = _is_view(sizes, strides, _expressions(node.meta["val"].shape))
    same = is_view if was_view else ~is_view
    return sympy.Or(same, *(sympy.Eq(size, 0) for size in sizes))


def _is_view(sizes: Sequence[Any], strides: Sequence[Any], wanted: Sequence[Any]) -> Any:
    """Wherever two neighbouring axes do not continue each other in memory, the new shape must be cut too."""
    cuts = [sympy.Mul(*wanted[:end]) for end in range(1, len(wanted))]
    return _all(
        sympy.Or(
            sympy.Eq(sizes[i], 1),
            sympy.Eq(sizes[j], 1),
            *(sympy.Ne(between, 1) for between in sizes[i + 1 : j]),
            _equal(strides[i], strides[j] * sizes[j]),
            *(_equal(sympy.Mul(*sizes[: i + 1]), cut) for cut in cuts),
        )
        for i, j in itertools.combinations(range(len(sizes)), 2)
        if not _is_packed(sizes[i : j + 1], strides[i : j + 1])
    )


def _is_packed(sizes: Sequence[Any], strides: Sequence[Any]) -> bool:
    return all(_equal(strides[i - 1], strides[i] * sizes[i]) == sympy.true for i in range(1, len(sizes)))


def _all(conditions: Any) -> Any:
    return sympy.And(*conditions)


def _equal(one: Any, other: Any) -> Any:
    return sympy.true if sympy.expand(one - other) == 0 else sympy.Eq(one, other)


def _expressions(numbers: Sequence[Any]) -> list[Any]:
    """A stride takes an empty axis for one of length 1. Empty tensors do not matter here."""

    def is_at_least_one(part: Any) -> bool:
        return type(part).__name__ == "Max" and len(part.args) == 2 and 1 in part.args

    found = [number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number) for number in numbers]
    return [each.replace(is_at_least_one, lambda part: sympy.Add(*part.args) - 1) for each in found]


def add_flag(graph: fx.Graph, condition: Any, cause: fx.Node) -> bool:
    """Give `graph` a last output that computes `condition`. False if the sizes of its inputs do not tell it."""
    places = {
        size.node.expr: (node, axis)
        for node in graph.find_nodes(op="placeholder")
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    if not condition.free_symbols or not condition.free_symbols <= places.keys():
        return False
    output = graph.output_node()
    output.args = ((*output.args[0], flag_node(condition, places, output, cause.meta)),)  # type: ignore[misc]
    return True


def flag_node(condition: Any, places: dict[Any, tuple[fx.Node, int]], before: fx.Node, meta: dict[str, Any]) -> fx.Node:
    """A new node that computes `condition` from the axes that its symbols stand for."""
    graph, last = before.graph, before.prev
    tracer = fx.proxy.GraphAppendingTracer(graph)
    with graph.inserting_before(before):
        symbols = sorted(condition.free_symbols, key=str)
        nodes = {symbol: graph.call_function(torch.ops.aten.sym_size.int, places[symbol]) for symbol in symbols}
        flag: fx.Node = computed(condition, {s: fx.Proxy(node, tracer) for s, node in nodes.items()}).node
    while (last := last.next) is not before:
        args: Any = fx.map_arg(last.args, lambda node: node.meta["val"])
        is_size = last.target is torch.ops.aten.sym_size.int
        last.meta = meta | {"val": args[0].shape[args[1]] if is_size else last.target(*args)}  # type: ignore[operator]
    return flag
