"""Run a captured graph in torch, one node at a time, keeping the values that are asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from convkit.formats.torch.pieces import AS_SEQUENCE, cut
from convkit.formats.torch.tensors import to_numpy, to_torch
from convkit.ir.graph import Graph, Node, Value, leaves, map_leaves
from convkit.mapping.source import Tensors
from convkit.system.errors import RunError, first_line

aten = torch.ops.aten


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
    torch.ops.higher_order.cond: lambda test, yes, no, operands: (yes if test else no)(*operands),
    torch.ops.higher_order.while_loop: _while,
    torch.ops.higher_order.scan: _scan,
    torch.ops.higher_order.map_impl: lambda body, sequences, others: _scan(body, [], sequences, others),
    AS_SEQUENCE: cut,
    aten.view.default: aten.reshape.default,  # real strides may differ from those at capture
    aten.detach_.default: aten.detach.default,
}
_UNINITIALISED = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"}


def trace(graph: Graph, feeds: Tensors, names: Collection[str]) -> Tensors:
    """The named values as arrays."""
    kept: Tensors = {}

    def keep(value: Value, result: Any) -> None:
        if value.name in names and result is not None:
            kept[value.name] = [to_numpy(item) for item in result] if value.kind == "sequence" else to_numpy(result)

    inputs = [to_torch(feeds[value.name], copy=True) for value in graph.inputs]
    for value, tensor in zip(graph.inputs, inputs, strict=True):
        keep(value, tensor)
    wanted = [index for index, node in enumerate(graph.nodes) if any(v.name in names for v in node.outputs)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        _evaluate(Graph(graph.inputs, graph.nodes[: max(wanted, default=-1) + 1], []), inputs, keep)
    return kept


def _evaluate(graph: Graph, inputs: Sequence[Any], keep: Callable[[Value, Any], None] | None = None) -> list[Any]:
    env = dict(zip(graph.inputs, inputs, strict=True))
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    for value in graph.outputs:
        last_reader.pop(value, None)

    def fetch(arg: Any) -> Any:
        if isinstance(arg, Graph):
            return lambda *operands: _evaluate(arg, operands)
        if arg.const is None:
            return env[arg]
        return arg.const.item() if arg.kind == "number" else to_torch(arg.const)

    for node in graph.nodes:
        results = _call(node, fetch)
        whole = any(value.kind == "sequence" for value in node.outputs)
        for value, result in zip(node.outputs, [results] if whole else leaves(results), strict=True):
            env[value] = result
            if keep:
                keep(value, result)
        for value in node.inputs:
            if last_reader.get(value) is node:
                env.pop(value, None)
    return [fetch(value) for value in graph.outputs]


def _call(node: Node, fetch: Callable[[Any], Any]) -> Any:
    call = node.native
    function = _STAND_INS.get(call.function, call.function)
    kwargs = {name: map_leaves(arg, fetch) for name, arg in call.kwargs.items()}
    try:
        result = function(*map_leaves(call.args, fetch), **kwargs)
    except Exception as error:
        raise RunError(f"torch failed in {node.op} at {node.origin}: {first_line(error)}") from error
    return result.zero_() if getattr(function, "_opname", "") in _UNINITIALISED else result
