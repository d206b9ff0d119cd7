"""Branches and loops that depend on a tensor's value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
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


def _value(g: OnnxBuilder, operand: Any) -> Value:
    return operand if isinstance(operand, Value) else g.constant(operand)
