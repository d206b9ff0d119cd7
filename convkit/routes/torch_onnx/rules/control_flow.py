"""Branches and loops that depend on a tensor's value or size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Graph, Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.rules import rule


def _truth(g: OnnxBuilder, condition: Any) -> Value:
    flag = g.cast(condition, bool)
    return g.reshape(flag, []) if flag.rank else flag


@rule(
    "higher_order.cond",
    examples=[call(literal(flag, "bool"), lambda x: x.sin(), lambda x: x * 2, (tensor(3),)) for flag in (True, False)],
)
def cond(g: OnnxBuilder, condition: Any, on_true: Graph, on_false: Graph, operands: Sequence[Any]) -> list[Value]:
    """Run one of two functions. torch passes them operands; If's branches read outer values instead."""
    _require_opset_for_lists(g)
    values = [_value(g, operand) for operand in operands]
    yes = g.subgraph([], lambda: g.inline(on_true, values))
    no = g.subgraph([], lambda: g.inline(on_false, values))
    return list(g.If(_truth(g, condition), then_branch=yes, else_branch=no, outputs=len(yes.outputs)))


@rule(
    "higher_order.while_loop",
    examples=[call(lambda x: x.sum() < 20, lambda x: (x * 2,), (tensor(3, low=low, high=9),)) for low in (0, 8)],
)
def while_loop(
    g: OnnxBuilder, condition: Graph, body: Graph, carried: Sequence[Any], others: Sequence[Any]
) -> list[Value]:
    """Apply `body` for as long as `condition` holds.

    Loop takes its condition as a value, so it is computed once before and again after each step.
    """
    start, fixed = ([_value(g, operand) for operand in operands] for operands in (carried, others))

    def holds(state: Sequence[Value]) -> Value:
        return _truth(g, g.inline(condition, [*state, *fixed])[0])

    def step(iteration: Value, going: Value, *state: Value) -> list[Value]:
        following = g.inline(body, [*state, *fixed])
        return [holds(following), *following]

    first = holds(start)
    graph = g.subgraph([Value("iteration", np.dtype(np.int64), ()), first, *start], step)
    return list(g.Loop(None, first, *start, body=graph, outputs=len(start)))


@rule("higher_order.scan", examples=[call(lambda total, x: (total + x, total * x), tensor(3), tensor(4, 3))])
def scan(
    g: OnnxBuilder, body: Graph, carried: Sequence[Any], sequences: Sequence[Value], others: Sequence[Any]
) -> list[Value]:
    """Apply `body` to each slice along the first axis, carrying a state, and stack what it gives."""
    start, fixed = ([_value(g, operand) for operand in operands] for operands in (carried, others))

    def step(iteration: Value, going: Value, *state: Value) -> list[Value]:
        return [going, *g.inline(body, [*state, *(g.Gather(each, iteration) for each in sequences), *fixed])]

    count, going = g.cast(g.size(sequences[0], 0), np.int64), g.constant(True)
    return list(g.Loop(count, going, *start, body=g.subgraph([count, going, *start], step), outputs=len(body.outputs)))


@rule("higher_order.map_impl", examples=[call(lambda x, y: x.sin() + y, tensor(4, 3), tensor(3))])
def map_(g: OnnxBuilder, body: Graph, sequences: Sequence[Value], others: Sequence[Any]) -> list[Value]:
    """Apply `body` to each slice along the first axis: a scan with no state."""
    return scan(g, body, [], sequences, others)


@rule("convkit.loop", examples=[call(tensor(4, 3), literal(count, "int64")) for count in (3, 1)])
def loop(
    g: OnnxBuilder,
    going: Value,
    limit: Int | None,
    body: Graph,
    carried: Sequence[Value],
    others: Sequence[Value],
    rows: Sequence[Sequence[Any]],
) -> list[Value]:
    """A Python `for` or `while` whose number of rounds is not fixed.

    Loop carries the variables that a round changes, and stacks the items that each round appends to a list.
    `rows` has the dtype and the sizes of those, since a Loop of no rounds cannot tell them.
    """
    _require_opset_for_lists(g)

    def step(index: Value, _: Value, *state: Value) -> list[Value]:
        following, *results = g.inline(body, [index, *state, *others])
        return [following, *results[len(rows) :], *results[: len(rows)]]

    graph = g.subgraph([body.inputs[0], going, *body.inputs[1 : 1 + len(carried)]], step)
    count = None if limit is None else g.cast(limit, np.int64)
    results = g.Loop(count, going, *carried, body=graph, outputs=len(rows) + len(carried))
    stacked = [
        g.reshape(x, [g.size(x, 0), *sizes, *[2] * (x.rank - 1 - len(sizes))])
        if None in x.shape[1:] or any(isinstance(size, Value) for size in sizes)
        else x
        for x, (_, *sizes) in zip(results[len(carried) :], rows, strict=True)
    ]
    return [*stacked, *results[: len(carried)]]


def _require_opset_for_lists(g: OnnxBuilder) -> None:
    if g.opset < 14 and any(value.kind == "sequence" for value in g.node.outputs):
        raise needs("a list that a loop or a branch changes", 14)


def _value(g: OnnxBuilder, operand: Any) -> Value:
    return operand if isinstance(operand, Value) else g.constant(operand)
