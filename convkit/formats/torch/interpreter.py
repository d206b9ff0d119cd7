"""Run a captured graph in torch, one node at a time, keeping the values that are asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from convkit.formats.torch.checks import AFTER, ASSUME, assume
from convkit.formats.torch.compat import short_name
from convkit.formats.torch.pieces import AS_SEQUENCE, cut
from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.reader import any_draws
from convkit.formats.torch.tensors import tensor_of, to_numpy, to_torch
from convkit.formats.torch.turns import turn
from convkit.ir.graph import Graph, Node, Tensors, Value, leaves, map_leaves
from convkit.ir.wiring import Wiring
from convkit.system.errors import AssumptionError, RunError, first_line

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
    ASSUME: assume,
    AFTER: lambda x, gate: x,
    aten.view.default: aten.reshape.default,  # real strides may differ from those at capture
    aten.detach_.default: aten.detach.default,
}
_UNINITIALISED = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"}


def trace(wiring: Wiring, known: Tensors, names: Collection[str], *, double: bool = False) -> Tensors:
    """The named values as arrays, computed from the nearest `known` ones. With `double`, floats are float64."""
    kept = {name: known[name] for name in names if name in known}

    def keep(value: Value, result: Any) -> None:
        if value.name in names and value.name not in kept and result is not None:
            kept[value.name] = [to_numpy(item) for item in result] if value.kind == "sequence" else to_numpy(result)

    wanted = (wiring.named[name] for name in names if name in wiring.named and name not in known)
    nodes, starts = wiring.before(wanted, lambda value: value.name in known)
    with turn(), torch.no_grad(), own_generator() if any(map(any_draws, nodes)) else nullcontext():
        _evaluate(Graph(starts, nodes, []), [_given(value, known[value.name]) for value in starts], double, keep)
    return kept


def _given(value: Value, data: Any) -> Any:
    if value.kind == "sequence":
        return [to_torch(item, copy=True) for item in data]
    return data.item() if value.kind == "number" else tensor_of(value, data, copy=True)


def _evaluate(
    graph: Graph, inputs: Sequence[Any], double: bool, keep: Callable[[Value, Any], None] | None = None
) -> list[Any]:
    env = dict(zip(graph.inputs, inputs, strict=True))
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    for value in graph.outputs:
        last_reader.pop(value, None)

    def fetch(arg: Any) -> Any:
        if isinstance(arg, Graph):
            return lambda *operands: _evaluate(arg, operands, double)
        if arg.const is None:
            return env[arg]
        return arg.const.item() if arg.kind == "number" else tensor_of(arg, arg.const)

    for node in graph.nodes:
        results = _call(node, fetch, double)
        whole = any(value.kind == "sequence" for value in node.outputs)
        results = [results] if whole else list(leaves(results))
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


def _call(node: Node, fetch: Callable[[Any], Any], double: bool) -> Any:
    call = node.native
    function = _STAND_INS.get(call.function, call.function)
    kwargs = {name: map_leaves(arg, fetch) for name, arg in call.kwargs.items()}
    args = map_leaves(call.args, fetch)
    if double and function is not aten.view.dtype:
        args, kwargs = _doubled(args), {name: _doubled(arg) for name, arg in kwargs.items()}
    try:
        result = function(*args, **kwargs)
    except AssumptionError:
        raise
    except Exception as error:
        raise RunError(f"torch failed in {node.op} at {node.origin}: {first_line(error)}") from error
    return result.zero_() if short_name(function) in _UNINITIALISED else result


def _doubled(arg: Any) -> Any:
    if isinstance(arg, (list, tuple)):
        return [_doubled(item) for item in arg]
    if isinstance(arg, torch.dtype):
        return torch.float64 if arg.is_floating_point else torch.complex128 if arg.is_complex else arg
    return arg.to(_doubled(arg.dtype)) if isinstance(arg, torch.Tensor) else arg
